"""Early stopping: counting the epochs without a gain, and keeping the best weights.

A score is higher when it is better, so the score of a loss is its negative.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from fusedmlp._backend.protocols import Replica
from fusedmlp._training.loop import Loop, WholeData
from fusedmlp._training.state import TrainingState
from fusedmlp._utils.typing import Parameters


class Plateau(NamedTuple):
    """The best score so far, and the number of epochs since one last beat it by the tolerance."""

    best: float = -math.inf
    epochs_without_gain: int = 0

    def after(self, score: float, tol: float, *, ties_gain: bool) -> "Plateau":
        """Count one more epoch. With `ties_gain`, as in scikit-learn, a rise of exactly `tol` is a gain."""
        needed = self.best + tol
        is_gain = score > needed or (ties_gain and score == needed > -math.inf)
        return Plateau(max(self.best, score), 0 if is_gain else self.epochs_without_gain + 1)


@dataclass(slots=True)
class BestWeights:
    """A checkpoint of the best epoch's parameters, on the device that trains. Its context restores them on exit."""

    replica: Replica
    checkpoint: Any = None

    def copy(self) -> Any:
        """Return what `checkpoint` would be for the parameters as they are now."""
        return self.replica.checkpoint()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.checkpoint is not None:
            self.replica.restore(self.checkpoint)


@dataclass(slots=True)
class BestAverage:
    """The average that goes with the best epoch's parameters. Its context restores that on exit."""

    state: TrainingState
    checkpoint: tuple[Parameters | None, float] | None = None

    def copy(self) -> tuple[Parameters | None, float] | None:
        """Return the average and its count as they are now, if training keeps one."""
        if self.state.settings.ema is None:
            return None
        optimizer = self.state.learner.get_state()
        return optimizer.average, optimizer.average_count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.checkpoint is not None:
            learner = self.state.learner
            average, count = self.checkpoint
            learner.set_state(replace(learner.get_state(), average=average, average_count=count))


class LowestLoss:
    """The trainer's rule, which follows the validation loss if there is one, and otherwise the training loss.

    The training loss of an epoch of one step belongs to the weights before that step, so those are the ones kept.
    """

    def __init__(self, loop: Loop, tol: float = 0.0, kept: Sequence[BestWeights | BestAverage] = ()) -> None:
        self.plateau = Plateau()
        self.latest = math.inf
        self._loop = loop
        self._tol = tol
        self._kept = kept
        self._at_start: list[Any] | None = None
        self._is_one_step_past_best = False

    def begin_epoch(self) -> None:
        """Copy the weights now, if the coming epoch's loss will be theirs."""
        loop = self._loop
        if self._kept and loop.validation is None and isinstance(loop.data, WholeData):
            rows = loop.data.problem.rows
            self._at_start = self._copies() if loop.state.settings.batch_rows(rows) == rows else None

    def end_epoch(self, is_whole: bool) -> None:
        """Take note of the history's last epoch."""
        history = self._loop.history
        if not (is_whole or history.validation_loss):
            return  # The loss of a few rows cannot be compared with that of all of them.
        if self._at_start is not None and history.loss == [0]:
            return  # A perceptron often starts at zero weights, where its loss is 0 although it is wrong.
        self.latest = (history.validation_loss or history.loss)[-1]
        is_best = -self.latest > self.plateau.best
        self.plateau = self.plateau.after(-self.latest, self._tol, ties_gain=False)
        self._is_one_step_past_best = is_best and self._at_start is not None
        if is_best:
            history.best_epoch = len(history.loss) - 1
            for each, copy in zip(self._kept, self._at_start or self._copies(), strict=True):
                each.checkpoint = copy

    def judge_last_step(self) -> None:
        """Keep the current weights, if no epoch has scored them and they prove to be the best."""
        state, data = self._loop.state, self._loop.data
        if self._is_one_step_past_best and isinstance(data, WholeData):
            self.latest = state.net.replicas.home.mean_loss(data.problem, state.settings.n_threads)
            if -self.latest >= self.plateau.best:
                for each in self._kept:
                    each.checkpoint = None

    def _copies(self) -> list[Any]:
        return [each.copy() for each in self._kept]

"""Early stopping: counting the epochs without a gain, and keeping the best weights.

A score is higher when it is better, so the score of a loss is its negative.
"""

import math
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

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.checkpoint is not None:
            self.replica.restore(self.checkpoint)


@dataclass(slots=True)
class BestAverage:
    """The average of the parameters as it was after the best epoch. Its context restores that on exit."""

    state: TrainingState
    _kept: tuple[Parameters | None, float] | None = None

    def keep(self) -> None:
        """Copy the average, if training has one."""
        self._kept = None
        if self.state.settings.ema is not None:
            optimizer = self.state.learner.get_state()
            self._kept = optimizer.average, optimizer.average_count

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._kept is not None:
            learner = self.state.learner
            average, count = self._kept
            learner.set_state(replace(learner.get_state(), average=average, average_count=count))


class LowestLoss:
    """The trainer's rule, which follows the validation loss if there is one, and otherwise the training loss.

    The training loss of an epoch of one step belongs to the weights before that step, so those are the ones kept.
    """

    def __init__(
        self, loop: Loop, tol: float = 0.0, weights: BestWeights | None = None, average: BestAverage | None = None
    ) -> None:
        self.plateau = Plateau()
        self.latest = math.inf
        self._loop = loop
        self._tol = tol
        self._weights = weights
        self._average = average
        self._at_start: Any = None
        self._is_one_step_past_best = False

    def begin_epoch(self) -> None:
        """Copy the weights now, if the coming epoch's loss will be theirs."""
        loop = self._loop
        if self._weights and loop.validation is None and isinstance(loop.data, WholeData):
            rows = loop.data.problem.rows
            self._at_start = (
                self._weights.replica.checkpoint() if loop.state.settings.batch_rows(rows) == rows else None
            )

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
        if is_best and self._weights:
            self._weights.checkpoint = self._weights.replica.checkpoint() if self._at_start is None else self._at_start
            if self._average:
                self._average.keep()

    def judge_last_step(self) -> None:
        """Keep the current weights, if no epoch has scored them and they prove to be the best."""
        if self._weights and self._is_one_step_past_best and isinstance(self._loop.data, WholeData):
            self.latest = self._weights.replica.mean_loss(self._loop.data.problem, self._loop.state.settings.n_threads)
            if -self.latest >= self.plateau.best:
                self._weights.checkpoint = None

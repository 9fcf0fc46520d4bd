"""Following the watched loss from epoch to epoch."""

import math
from collections.abc import Callable
from typing import Any

from fusedmlp._backend.protocols import Model
from fusedmlp._training.history import History


class BestEpoch:
    """Finds the best epoch, counts those since the last real gain and, if given a model, keeps its best weights."""

    def __init__(self, history: History, tol: float, model: Model | None) -> None:
        self.epochs_without_gain = 0
        self._history, self._tol, self._model = history, tol, model
        self._lowest = self._latest = math.inf
        self._at_start: Any = None
        self._best: Any = None
        self._step_unscored = False  # whether the current weights are one step on from the best

    def begin_epoch(self, loss_is_of_start: bool) -> None:
        """Get ready. The training loss of an epoch of one step belongs to the weights before that step."""
        self._at_start = self._model.checkpoint() if self._model is not None and loss_is_of_start else None

    def end_epoch(self, whole: bool) -> None:
        """Take note of the history's last epoch."""
        history = self._history
        if not (whole or history.validation_loss):
            return  # A few rows' loss cannot be set against that of them all.
        if self._at_start is not None and history.loss == [0]:
            return  # A perceptron's loss is 0 at zero weights, where it often starts, without its being right.
        loss = self._latest = (history.validation_loss or history.loss)[-1]
        self.epochs_without_gain = 0 if loss < self._lowest - self._tol else self.epochs_without_gain + 1
        self._step_unscored = loss < self._lowest and self._at_start is not None
        if loss < self._lowest:
            self._lowest, history.best_epoch = loss, len(history.loss) - 1
            if self._model is not None:
                self._best = self._at_start if self._step_unscored else self._model.checkpoint()

    def judge_last_step(self, current_loss: Callable[[], float]) -> None:
        """Keep the current weights if no epoch has scored them and they prove to be the best."""
        if self._step_unscored:
            self._latest = current_loss()
            if self._latest <= self._lowest:
                self._best = None

    @property
    def only_got_worse(self) -> bool:
        """Whether the training loss never beat its first value, and has more than doubled."""
        if self._history.validation_loss or self._history.best_epoch > 0:
            return False
        return self._latest - self._lowest > abs(self._lowest) > 0

    def restore(self) -> None:
        """Put the best weights back."""
        if self._model is not None and self._best is not None:
            self._model.restore(self._best)

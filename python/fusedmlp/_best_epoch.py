"""Following the watched loss from epoch to epoch."""

import math
from typing import Any

from fusedmlp._backend import Model
from fusedmlp._history import History


class BestEpoch:
    """Finds the best epoch, counts those since the last real gain and, if given a model, keeps its best weights."""

    def __init__(self, history: History, tol: float, model: Model | None) -> None:
        self.epochs_without_gain = 0
        self._history, self._tol, self._model = history, tol, model
        self._lowest = math.inf
        self._at_start: Any = None
        self._best: Any = None
        self._keep_current = True

    def begin_epoch(self, loss_is_of_start: bool) -> None:
        """Get ready. The training loss of an epoch of one step belongs to the weights before that step."""
        self._at_start = self._model.checkpoint() if self._model is not None and loss_is_of_start else None

    def end_epoch(self, whole: bool) -> None:
        """Take note of the history's last epoch."""
        if not (whole or self._history.validation_loss):
            return  # A few rows' loss cannot be set against that of them all.
        loss = (self._history.validation_loss or self._history.loss)[-1]
        self.epochs_without_gain = 0 if loss < self._lowest - self._tol else self.epochs_without_gain + 1
        self._keep_current = False
        if loss < self._lowest:
            self._lowest, self._history.best_epoch = loss, len(self._history.loss) - 1
            if self._at_start is not None:
                # Its step stands, unless a later epoch shows that it was no gain.
                self._best, self._keep_current = self._at_start, True
            elif self._model is not None:
                self._best = self._model.checkpoint()

    def restore(self) -> None:
        """Put the best weights back."""
        if self._model is not None and not self._keep_current:
            self._model.restore(self._best)

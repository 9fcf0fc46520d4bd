"""The record of a fit, and the patience rule that reads it."""

import math
from dataclasses import dataclass, field
from typing import Literal

StopReason = Literal["epochs", "converged", "patience", "time_limit", "callback"]


@dataclass
class History:
    """What happened in one call to `Trainer.fit`.

    Attributes
    ----------
    loss : list of float
        For each epoch, the mean loss of its rows as they were met, with dropout and the L2 penalty.
    validation_loss : list of float
        After each epoch, without dropout or penalty. Empty if there was no validation set.
    seconds : list of float
        When each epoch ended, counted from the start of the call.
    best_epoch : int
        The index of the lowest validation loss or, with no validation set, of the lowest training loss.
    stop_reason : {"epochs", "converged", "patience", "time_limit", "callback"} or None
        "converged" and "patience" say that the training or the validation loss stopped improving.
        None while the fit is still running.
    """

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    best_epoch: int = 0
    stop_reason: StopReason | None = None


@dataclass(slots=True)
class Plateau:
    """Counts the epochs in a row that did not beat the best loss by more than `tol`."""

    tol: float
    best: float = math.inf
    epochs: int = 0

    def is_new_best(self, loss: float) -> bool:
        """Take note of an epoch's loss."""
        self.epochs = 0 if loss < self.best - self.tol else self.epochs + 1
        improved, self.best = loss < self.best, min(loss, self.best)
        return improved

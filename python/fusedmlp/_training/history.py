"""The record of a fit."""

from dataclasses import dataclass, field
from typing import Literal

StopReason = Literal["epochs", "converged", "patience", "time_limit", "callback"]


@dataclass
class History:
    """What happened in one call to `Trainer.fit`.

    Attributes
    ----------
    loss : list of float
        For each epoch, the mean loss of its rows as they were trained on, with dropout and the L2 penalty.
    validation_loss : list of float
        After each epoch, without dropout or penalty. Infinite where it overflowed, and empty
        if there was no validation set.
    seconds : list of float
        When each epoch ended, counted from the start of the call.
    best_epoch : int
        The index of the lowest validation loss or, with no validation set, of the lowest training loss
        of a whole epoch.
    stop_reason : {"epochs", "converged", "patience", "time_limit", "callback"} or None
        "converged" and "patience" say that the training or the validation loss stopped improving.
        None while the fit is still running.
    metrics, validation_metrics : dict of list of float
        The trainer's `metrics` by name, after each epoch, on the training rows and on the validation rows.
    """

    loss: list[float] = field(default_factory=list)
    validation_loss: list[float] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    best_epoch: int = 0
    stop_reason: StopReason | None = None
    metrics: dict[str, list[float]] = field(default_factory=dict)
    validation_metrics: dict[str, list[float]] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(vars(History()) | state)  # A pickle from before the metrics has none.

"""The arguments that steer one fit, and when they say to stop."""

import inspect
import math
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fusedmlp._training.history import History, StopReason
from fusedmlp._training.progress import Progress
from fusedmlp._utils import checks


@dataclass(slots=True)
class FitOptions:
    """See `Trainer.fit`. Making one starts the clock."""

    epochs: int = 1
    patience: int | None = None
    tol: float = 0.0
    restore_best: bool | None = None
    time_limit: float | None = None
    callbacks: Sequence[Callable[[Any, History], object]] = ()
    progress: Progress = False
    start: float = field(default_factory=time.monotonic)
    validation_seconds: float = 0.0  # what the last epoch's validation took, and so the next will need

    def check(self) -> None:
        """Refuse what a user should not have passed."""
        checks.integer("epochs", self.epochs)
        self.tol = checks.number("tol", self.tol)
        if self.restore_best is not None:
            checks.flag("restore_best", self.restore_best)
        if self.patience is not None:
            checks.integer("patience", self.patience)
        if self.time_limit is not None:
            checks.number("time_limit", self.time_limit, zero=False)
        check_callbacks(self.callbacks, "trainer")
        check_progress(self.progress)
        if self.tol > 0 and self.patience is None:
            warnings.warn(f"tol={self.tol:g} has no effect without patience. Pass both to stop early.", stacklevel=3)

    @property
    def restores_best(self) -> bool:
        """Whether to end with the best epoch's weights."""
        return self.patience is not None if self.restore_best is None else self.restore_best

    @property
    def deadline(self) -> float:
        """When training must stop, on the monotonic clock."""
        return self.start + float(self.time_limit or math.inf) - self.validation_seconds

    def stop_reason(self, history: History, epochs_without_gain: int, asked: bool, whole: bool) -> StopReason | None:
        """Say why to stop after an epoch, given whether a callback asked to and whether the epoch was whole."""
        if not whole:
            return "time_limit"
        if asked:
            return "callback"
        if self.patience is not None and epochs_without_gain >= self.patience:
            return "patience" if history.validation_loss else "converged"
        if len(history.loss) == self.epochs:
            return "epochs"
        return "time_limit" if time.monotonic() >= self.deadline else None


def check_progress(progress: object) -> None:
    """Check a `progress` argument."""
    if not isinstance(progress, bool | np.bool_) and progress != "auto":
        checks.refuse("progress", progress, "True, False or 'auto'")


def check_callbacks(callbacks: Any, subject: str) -> None:
    """Check a `callbacks` argument. `subject` is what they are passed first."""
    if not checks.is_sequence(callbacks) or not all(map(_is_callback, callbacks)):
        checks.refuse("callbacks", callbacks, f"a list of functions, each taking ({subject}, history)")


def call_back(callbacks: Sequence[Callable[[Any, History], object]], subject: object, history: History) -> bool:
    """Run every callback, and return whether any asked to stop. A count returned by a write, say, does not."""
    asked = False
    for callback in callbacks:
        answer = callback(subject, history)
        asked |= answer is True or answer is np.True_
    return asked


def _is_callback(candidate: Any) -> bool:
    try:
        inspect.signature(candidate).bind("trainer", "history")
    except TypeError:
        return False
    except ValueError:  # a built-in that does not say what it takes
        pass
    return True

"""The arguments that steer one fit, and calling a user's callbacks."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusedmlp._errors import warn_caller
from fusedmlp._training.history import History
from fusedmlp._training.progress import Progress
from fusedmlp._utils import checks


@dataclass(slots=True)
class FitOptions:
    """See `Trainer.fit`. Making one checks them."""

    epochs: int
    patience: int | None
    tol: float
    restore_best: bool | None
    time_limit: float | None
    callbacks: Sequence[Callable[[Any, History], object]]
    progress: Progress

    def __post_init__(self) -> None:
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
            warn_caller(f"tol={self.tol:g} has no effect without patience. Pass both to stop early.")

    @property
    def restores_best(self) -> bool:
        """Whether to end with the best epoch's weights."""
        return self.patience is not None if self.restore_best is None else self.restore_best


def check_progress(progress: object) -> None:
    """Check a `progress` argument."""
    if not isinstance(progress, bool | np.bool_) and progress != "auto":
        checks.refuse("progress", progress, "True, False or 'auto'")


def check_callbacks(callbacks: Any, subject: str) -> None:
    """Check a `callbacks` argument. `subject` is what they are passed first."""
    if not checks.is_sequence(callbacks) or not all(map(_is_callback, callbacks)):
        checks.refuse("callbacks", callbacks, f"a list of functions, each taking ({subject}, history)")


def call_back(callbacks: Sequence[Callable[[Any, History], object]], subject: object, history: History) -> bool:
    """Run every callback, and return whether any returned True. Other values, such as a count of bytes, are ignored."""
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

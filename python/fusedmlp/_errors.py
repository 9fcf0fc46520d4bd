"""The library's own exceptions and warnings."""

import inspect
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self

_held_back: ContextVar[list[tuple[str, type[Warning]]] | None] = ContextVar("held_back", default=None)


class ArgumentError(ValueError, TypeError):
    """An argument has a value or type that cannot be used. Nothing has been changed."""


class DivergenceError(FloatingPointError, ValueError):
    """Training overflowed or only got worse. The model is as it was before the call."""

    @classmethod
    def of(cls, symptom: str, advice: str) -> Self:
        """Make one that says what was seen and what to try."""
        return cls(f"Training diverged: {symptom}. {advice}")


class DeviceError(RuntimeError):
    """The GPU that was asked for cannot be used. The message says what is missing, and what to do."""


class DeviceMemoryError(DeviceError, MemoryError):
    """The GPU has too little free memory."""


class UnusableResultError(ArgumentError):
    """The user's loss or rate function returned something unusable, as opposed to raising an error of its own."""


@contextmanager
def checking_a_result() -> Iterator[None]:
    """Mark the refusals raised inside as being about what a user's function returned."""
    try:
        yield
    except ArgumentError as error:
        raise UnusableResultError(*error.args) from None


@contextmanager
def held_back_warnings() -> Iterator[list[tuple[str, type[Warning]]]]:
    """Put this thread's calls of `warn_caller` in a list instead, for a worker to pass to its client."""
    held_back: list[tuple[str, type[Warning]]] = []
    token = _held_back.set(held_back)
    try:
        yield held_back
    finally:
        _held_back.reset(token)


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the line that called into the library, which is where Python's filters look and count repeats."""
    if (held_back := _held_back.get()) is not None:
        held_back.append((message, category))
        return
    frame = inspect.currentframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").partition(".")[0] == "fusedmlp":
        frame = frame.f_back
        level += 1
    warnings.warn(message, category, stacklevel=level)

"""The library's own exceptions."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self


class ArgumentError(ValueError, TypeError):
    """An argument has a value or type that cannot be used. Nothing has been changed."""


class DivergenceError(FloatingPointError, ValueError):
    """Training overflowed or only got worse. The model is as it was before the call."""

    symptom: str

    @classmethod
    def of(cls, symptom: str, advice: str = "") -> Self:
        """Make one that keeps its symptom apart, so that a caller with other settings can give its own advice."""
        error = cls(f"Training diverged: {symptom}. {advice}")
        error.symptom = symptom
        return error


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

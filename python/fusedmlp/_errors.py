"""The library's own exceptions."""

from collections.abc import Iterator
from contextlib import contextmanager


class ArgumentError(ValueError, TypeError):
    """An argument has a value or type that cannot be used. Nothing has been changed."""


class DivergenceError(FloatingPointError, ValueError):
    """Training overflowed or only got worse. The network and the trainer are as they were before the call."""


class UnusableResultError(ArgumentError):
    """The user's loss or rate function returned something unusable, as opposed to raising an error of its own."""


@contextmanager
def checking_a_result() -> Iterator[None]:
    """Mark the refusals raised inside as being about what a user's function returned."""
    try:
        yield
    except ArgumentError as error:
        raise UnusableResultError(*error.args) from None

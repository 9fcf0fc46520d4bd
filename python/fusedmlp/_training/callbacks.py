"""Checking and calling a user's callbacks."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fusedmlp._training.history import History
from fusedmlp._utils import checks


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

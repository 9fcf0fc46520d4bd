"""Checks of single arguments. Each returns the value in its plain Python type, or says what is wrong."""

import math
import numbers
import reprlib
from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn, TypeVar

import numpy as np

from fusedmlp._errors import ArgumentError

T = TypeVar("T")


def refuse(name: str, value: object, expected: str, remedy: str = "") -> NoReturn:
    """Raise the error for an argument that is not what was `expected`."""
    shown = reprlib.repr(value.item() if isinstance(value, np.generic) else value)
    raise ArgumentError(f"{name} must be {expected}, but is {shown}. {remedy}".rstrip())


def integer(name: str, value: Any, least: int = 1, most: float = math.inf) -> int:
    """Check a whole number."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not least <= value <= most:
        refuse(name, value, f"an integer of at least {least}" + (f" and at most {most:,}" if most < math.inf else ""))
    return int(value)


def number(name: str, value: Any, *, zero: bool = True, below: float = math.inf, most: float = math.inf) -> float:
    """Check a finite number that is not negative, nor 0 unless `zero`."""
    is_number = isinstance(value, float | numbers.Real) and not isinstance(value, bool)
    if not (is_number and 0 <= value < below and value <= most and (zero or value > 0)):
        limit = f" and below {below:g}" if below < math.inf else f" and at most {most:g}" if most < math.inf else ""
        refuse(name, value, f"a finite number {'of at least' if zero else 'above'} 0{limit}")
    return float(value)


def flag(name: str, value: object) -> bool:
    """Check True or False."""
    if not isinstance(value, (bool, np.bool_)):
        refuse(name, value, "True or False")
    return bool(value)


def choice(name: str, value: object, options: Collection[str]) -> str:
    """Check one of some names."""
    if not isinstance(value, str) or value not in options:
        refuse(name, value, "one of " + ", ".join(map(repr, options)))
    return str(value)


def seed(value: object) -> int:
    """Check a seed, and draw one from the system for None."""
    return int.from_bytes(np.random.default_rng().bytes(8)) if value is None else integer("seed", value, 0)


def is_sequence(value: object) -> bool:
    """Tell a list, tuple, range or array of values from a single value."""
    if isinstance(value, np.ndarray):
        return value.ndim > 0
    return isinstance(value, Sequence) and not isinstance(value, str | bytes)


def one_for_each(name: str, value: Any, count: int, what: str, check: Callable[[str, Any], T]) -> tuple[T, ...]:
    """Check one value for all of `count` things, or a sequence with one for each."""
    if not is_sequence(value):
        return (check(name, value),) * count
    if len(value) != count:
        refuse(name, value, f"one value, or one for each of the network's {count} {what}")
    return tuple(check(f"{name}[{i}]", item) for i, item in enumerate(value))


def set_fields(frozen: object, **values: object) -> None:
    """Store checked values in a frozen dataclass."""
    for name, value in values.items():
        object.__setattr__(frozen, name, value)

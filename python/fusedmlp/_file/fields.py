"""Reading an object from a file. A checksum proves nothing about who wrote it, so every field is checked."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fusedmlp._utils import checks
from fusedmlp._utils.typing import Array

_MOST_COUNT = 2**62  # leaves the kernels' 64-bit counters room to go on


class Fields:
    """A dict that knows its place in the file, for the messages.

    The tree of a pickle may hold more than a file can: subclasses, memory maps, and weights that have overflowed.
    """

    def __init__(self, values: object, place: str = "", *, is_pickled: bool = False) -> None:
        if not isinstance(values, dict):
            checks.refuse(place or "The content", values, "an object")
        self._values, self._prefix = values, place and f"{place}."
        self._is_pickled = is_pickled

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def name(self, key: str) -> str:
        """Return a field's full name."""
        return self._prefix + key

    def get(self, key: str, *types: type | None) -> Any:
        """Return a field that has one of these types, or any type if none is given."""
        if key not in self._values:
            raise ValueError(f"{self.name(key)} is missing.")
        value = self._values[key]
        if types and (None if value is None else type(value)) not in types and not self._is_subclass(value, types):
            checks.refuse(self.name(key), value, " or ".join("null" if t is None else t.__name__ for t in types))
        return value

    def _is_subclass(self, value: object, types: tuple[type | None, ...]) -> bool:
        return self._is_pickled and isinstance(value, tuple(filter(None, types)))

    def child(self, key: str) -> "Fields":
        """Return an object."""
        return Fields(self.get(key), self.name(key), is_pickled=self._is_pickled)

    def optional_child(self, key: str) -> "Fields | None":
        """Return an object, or None for null."""
        return None if self.get(key) is None else self.child(key)

    def children(self, key: str) -> list["Fields"]:
        """Return a list of objects."""
        items = enumerate(self.get(key, list))
        return [Fields(item, self.name(f"{key}.{i}"), is_pickled=self._is_pickled) for i, item in items]

    def integer(self, key: str, least: int = 0, most: float = _MOST_COUNT) -> int:
        """Return a whole number."""
        return checks.integer(self.name(key), self.get(key), least, most)

    def seed(self, key: str) -> int:
        """Return a whole number of any size."""
        return self.integer(key, most=math.inf)

    def number(self, key: str, *, zero: bool = True) -> float:
        """Return a finite number that is not negative."""
        return checks.number(self.name(key), self.get(key), zero=zero)

    def real(self, key: str) -> float:
        """Return a finite float."""
        value: float = self.get(key, float)
        if not math.isfinite(value):
            checks.refuse(self.name(key), value, "finite")
        return value

    def texts(self, key: str) -> tuple[str, ...]:
        """Return a list of different texts."""
        items = self.get(key, list)
        if not all(isinstance(item, str) for item in items) or len(set(items)) < len(items):
            checks.refuse(self.name(key), items, "a list of different texts")
        return tuple(items)

    def choice(self, key: str, options: Collection[str | None]) -> Any:
        """Return one of some names."""
        if (value := self.get(key, str, None)) not in options:
            checks.refuse(self.name(key), value, "one of " + ", ".join(map(repr, options)))
        return value

    def array(self, key: str, dtype: DTypeLike, shape: tuple[int | None, ...], *, finite: bool = True) -> Array:
        """Return a tensor of this type and shape, in which None stands for any length."""
        array: Array = self.get(key, np.ndarray)
        if array.dtype != dtype or not (array.shape == shape or _fits(array.shape, shape)):
            expected = f"{np.dtype(dtype)} of shape {shape}".replace("None", "any")
            raise ValueError(f"{self.name(key)} must be {expected}, but is {array.dtype} of shape {array.shape}.")
        if self._is_pickled:
            return array if type(array) is np.ndarray and array.flags.writeable else np.array(array)
        if finite and not np.isfinite(array).all():
            raise ValueError(f"{self.name(key)} must be finite.")
        return array


def _fits(shape: tuple[int, ...], pattern: tuple[int | None, ...]) -> bool:
    return len(shape) == len(pattern) and all(n in (None, m) for n, m in zip(pattern, shape, strict=True))

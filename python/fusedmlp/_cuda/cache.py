"""Buffers and graphs that outlive a call, so that the next call of the same shape allocates nothing."""

import math
import threading
from collections.abc import Callable, Hashable
from typing import Any, Generic, Protocol, TypeVar

_MOST_ITEMS = 16
_MOST_BYTES = 256 << 20


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


T = TypeVar("T", bound=_Sized)


class Buffers(list[Any]):
    """Arrays on a GPU that are lent together."""

    @property
    def nbytes(self) -> int:
        """Their size."""
        return sum(array.nbytes for array in self if array is not None)


class Cache:
    """Lends each item to one borrower at a time, and keeps the newest few. Threads may share it."""

    def __init__(self, on_growth: Callable[["Cache"], None] = lambda cache: None) -> None:
        self._on_growth = on_growth
        # For each key, a list that has the item unless it is out, and the item's size. The oldest comes first.
        self._shelves: dict[Hashable, tuple[list[Any], int]] = {}
        self._lock = threading.Lock()

    def lease(self, key: Hashable, build: Callable[[], T], most_bytes: float = math.inf) -> "Lease[T]":
        """Lend the item with this key, or else a new one, which is kept afterwards only if it is small enough."""
        try:
            shelf = self._shelves[key][0]
            return Lease(shelf, shelf.pop())
        except LookupError:
            pass
        shelf, item = [], build()
        if (size := item.nbytes) <= min(most_bytes, _MOST_BYTES):
            with self._lock:
                shelves = {other: entry for other, entry in self._shelves.items() if other != key}
                while len(shelves) >= _MOST_ITEMS or size + sum(entry[1] for entry in shelves.values()) > _MOST_BYTES:
                    del shelves[next(iter(shelves))]
                self._shelves = shelves | {key: (shelf, size)}
            self._on_growth(self)
        return Lease(shelf, item)

    @property
    def nbytes(self) -> int:
        """The size of the items, including those that are out."""
        return sum(size for _, size in self._shelves.values())

    def clear(self) -> None:
        """Drop every item. Those that are out will not be taken back."""
        with self._lock:
            self._shelves = {}


class Lease(Generic[T]):
    """The use of an item, which goes back to its cache when this is deleted."""

    _shelf: list[T] | None = None  # for the case that Ctrl-C arrives in `__init__`

    def __init__(self, shelf: list[T], item: T) -> None:
        self.item = item
        self._shelf = shelf

    def keep(self) -> T:
        """Return the item, which then never goes back."""
        self._shelf = None
        return self.item

    def __del__(self) -> None:
        if self._shelf is not None:
            self._shelf.append(self.item)

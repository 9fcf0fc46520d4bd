"""Vectors that are computed from pairs of a table's own, because a network would be slow to make them itself."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fusedmlp import _devices
from fusedmlp._utils.typing import Array

if TYPE_CHECKING:
    from fusedmlp._native.engine import KeyCoder

PRIME = 2**31 - 1
MULTIPLIERS = (1_103_515_245, 950_706_376)  # A remainder times either, and the sum of the two, fit in 63 bits.
LARGEST_WHOLE = 2.0**53  # Larger numbers are hashed as this, and a gap as its negative.


@dataclass(frozen=True)
class Difference:
    """One number minus another, in whole steps, so that the rounding of their last digits is not magnified."""

    left: int  # a feature's position
    right: int
    step: float


@dataclass(frozen=True)
class Key:
    """A category whose levels are pairs of codes or whole numbers. A feature may be paired with itself.

    Its code is 0 for an unknown level, and otherwise 1 more than the level's place in `hashes`.
    """

    left: int
    right: int
    modulus: int  # which shortens the hashes
    hashes: Array  # rising


def hashes_of(left: Array, right: Array) -> Array:
    """Hash pairs of numbers, to below `PRIME`, as the engine's `keys.pxi` does when it looks them up."""
    left, right = (
        np.minimum(np.fmax(each, -LARGEST_WHOLE), LARGEST_WHOLE).astype(np.int64) % PRIME for each in (left, right)
    )
    hashes: Array = (left * MULTIPLIERS[0] + right * MULTIPLIERS[1]) % PRIME
    return hashes


@dataclass(frozen=True)
class Derived:
    """The differences, and after them the keys. All of a kind are computed together, which suits a single row."""

    differences: tuple[Difference, ...] = ()
    keys: tuple[Key, ...] = ()

    def __len__(self) -> int:
        return len(self.differences) + len(self.keys)

    @cached_property
    def sources(self) -> Array:
        """The positions of the features that it reads, in rising order."""
        return np.unique([(each.left, each.right) for each in self.differences + self.keys]).astype(np.intp)

    def compute(self, sources: Array) -> Array:
        """Return a row of float64 for each derived vector, from one for each of the `sources`."""
        results = np.empty((len(self), sources.shape[1]))
        if count := len(self.differences):
            left, right, steps = self._difference_arrays
            with np.errstate(all="ignore"):
                np.rint((sources[left] - sources[right]) / steps, out=results[:count])
        if self.keys:
            self._coder.code(np.ascontiguousarray(sources, np.float64), results[count:])
        return results

    def _places(self, pairs: Sequence[Difference | Key]) -> tuple[Array, Array]:
        """Return where the left and the right features of these pairs are among the `sources`."""
        left, right = np.searchsorted(self.sources, [[each.left for each in pairs], [each.right for each in pairs]])
        return left, right

    @cached_property
    def _difference_arrays(self) -> tuple[Array, ...]:
        return *self._places(self.differences), np.array([[each.step] for each in self.differences])

    @cached_property
    def _coder(self) -> "KeyCoder":
        places = zip(self.keys, *self._places(self.keys), strict=True)
        keys = [(left, right, key.modulus, np.ascontiguousarray(key.hashes, np.int64)) for key, left, right in places]
        coder: KeyCoder = _devices.host_engine().KeyCoder(keys, PRIME, MULTIPLIERS, LARGEST_WHOLE)
        return coder

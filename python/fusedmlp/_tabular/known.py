"""Recognising the entities that training met, without keeping their values: a Bloom filter of their keys."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fusedmlp import _devices
from fusedmlp._utils.typing import Array

# These take about one new entity in 700 for a known one, so no search through possible values can list the known.
_HASHES = 8
_BITS_PER_ENTITY = 14
RESOLUTION = 2.0**14  # Features are rounded to so many steps a unit, so that a number's last digits do not matter.
# No code of a category reaches 2 ** 17, so these keep a hash within 63 bits.
_MOST_COLUMNS = 2**10
_MOST_MULTIPLIER = 2**21
PRIME = 2**31 - 1


@dataclass(frozen=True)
class KnownEntities:
    """A set of values of some columns of the features' matrix."""

    columns: Array
    multipliers: Array  # (columns, hashes)
    bits: Array  # booleans

    @classmethod
    def learn(cls, matrix: Array, columns: Array, rows: Array) -> Self:
        """Make the set of the values in these columns and rows."""
        columns = columns[:_MOST_COLUMNS].astype(np.int64)
        multipliers = np.random.default_rng(0).integers(_MOST_MULTIPLIER, size=(len(columns), _HASHES), dtype=np.int64)
        known = cls(columns, multipliers, np.zeros(_BITS_PER_ENTITY * len(rows), bool))
        known.bits[known._places(matrix[rows])] = True
        return known

    def contain(self, matrix: Array) -> Array:
        """Tell which rows are of known entities."""
        return np.asarray(self.bits[self._places(matrix)].all(axis=1))

    def _places(self, matrix: Array) -> Array:
        """Return each row's bits: its rounded values times the multipliers, modulo `PRIME` and the number of bits."""
        places = np.empty((len(matrix), len(self._by_hash)), np.int64)
        hash_rows = _devices.host_engine().hash_rows
        hash_rows(matrix, self.columns, self._by_hash, RESOLUTION, PRIME, len(self.bits), places)
        return places

    @cached_property
    def _by_hash(self) -> Array:
        return np.ascontiguousarray(self.multipliers.T)

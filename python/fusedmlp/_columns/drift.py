"""Noticing a batch in which a column is plainly not what it was in training."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fusedmlp._columns.categories import FIRST_LEVEL, MISSING, RARE
from fusedmlp._columns.cells import Vector
from fusedmlp._columns.rounding import roughly

FEWEST_ROWS = 20  # A smaller batch can be odd by chance, and is not judged.
PERCENTILES = (0.5, 25, 50, 75, 99.5)
_SAMPLE = 1000  # rows from which a scale is measured
_FEW_ZEROS = 0.02  # With more, 0 is a value by which a batch may have been chosen, such as the hour of midnight.
_ROWS_PER_LEVEL = 20  # With fewer, the levels name things of which an ordinary batch may have only new ones.


@dataclass(frozen=True)
class Profile:
    """What a feature was like in training, in round numbers."""

    missing: float  # the share of rows
    unseen: float = 1.0  # the share of rows whose level may be expected to be unknown
    # The PERCENTILES of the sizes of the numbers other than 0, if they have a scale.
    sizes: tuple[float, ...] = ()
    zeros: float = 1.0  # the share of rows, if the numbers have a scale

    @classmethod
    def of_codes(cls, codes: Vector, levels: int) -> Self:
        """Describe a category with this many codes."""
        is_thin = len(codes) < _ROWS_PER_LEVEL * (levels - FIRST_LEVEL) or levels == FIRST_LEVEL
        return cls(roughly(np.mean(codes == MISSING)), 1.0 if is_thin else roughly(np.mean(codes == RARE)))

    @classmethod
    def of_numbers(cls, values: Vector, has_scale: bool) -> Self:
        """Describe a number."""
        sizes = _sizes(values) if has_scale else np.empty(0)
        percentiles = _percentiles(sizes) if len(sizes) >= FEWEST_ROWS else []
        zeros = roughly(np.mean(values == 0)) if percentiles else 1.0
        return cls(roughly(np.isnan(values).mean()), sizes=tuple(map(roughly, percentiles)), zeros=zeros)

    def complaint(self, vector: Vector) -> str | None:
        """Say how a batch of at least FEWEST_ROWS differs, if it plainly does. An ordinary one costs a few look-ups."""
        probe = vector[:: len(vector) // 12].tolist()
        if vector.dtype.kind == "i":
            if max(probe) >= FIRST_LEVEL or vector.max() >= FIRST_LEVEL:
                return None
            if vector.min() == MISSING:
                return "is missing in every row" if _is_unlikely(self.missing, len(vector)) else None
            is_unlikely = _is_unlikely(self.missing + self.unseen, len(vector))
            return "has no value that training had" if is_unlikely else None
        if all(map(math.isnan, probe)) and np.isnan(vector).all():
            return "is missing in every row" if _is_unlikely(self.missing, len(vector)) else None
        if not self.sizes:
            return None
        if self.zeros < _FEW_ZEROS and not any(probe) and not vector.any():
            return "is 0 in every row"
        # On another scale, few of the values would lie between training's quartiles.
        return (
            None
            if sum(self.sizes[1] <= abs(value) <= self.sizes[3] for value in probe) > 1
            else self._other_scale(vector)
        )

    def _other_scale(self, vector: Vector) -> str | None:
        sizes = _sizes(vector)
        if len(sizes) < FEWEST_ROWS // 2:
            return None
        _, lower, median, upper, _ = _percentiles(sizes)
        least, usual_lower, usual, usual_upper, most = self.sizes
        factor = max(median / usual, usual / median)
        if factor <= 1.7:
            return None
        beyond = np.mean(sizes > most * 1.1 if median > usual else sizes < least / 1.1)
        # Other units leave the ratio of the quartiles as it was. A trend, or one end of a sorted table, does not.
        spread, usual_spread = math.log(upper / lower) + 0.1, math.log(usual_upper / usual_lower) + 0.1
        is_alike = 0.6 < spread / usual_spread < 1 / 0.6
        if (is_alike and beyond > (0.2 if factor > 7 else 0.9)) or (factor > 50 and median > 10 * most):
            return f"is on another scale, with values far {'larger' if median > usual else 'smaller'} than in training"
        return None


def _is_unlikely(share: float, rows: int) -> bool:
    """Tell whether it is a surprise that all these rows have what this share of training had."""
    return share <= 0.5 and share**rows < 1e-9


def _sizes(values: Vector) -> Vector:
    sizes = abs(values[:: -(-len(values) // _SAMPLE)])
    return np.sort(sizes[(sizes > 1e-150) & (sizes < 1e150)])


def _percentiles(sizes: Vector) -> list[float]:
    return [float(sizes[round(each / 100 * (len(sizes) - 1))]) for each in PERCENTILES]

"""Round numbers that stand in for training values in a fitted model, so that it holds no row's own number."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

_FEWEST_VALUES = 20  # of which a grid takes averages of five or more


def roundest(low: ArrayLike, high: ArrayLike) -> NDArray[Any]:
    """Return a number with few binary digits from each range, which says little about where the range ends."""
    low, high = np.asarray(low, np.float64), np.asarray(high, np.float64)
    # The range holds a multiple of the largest power of two within its width, and perhaps one of twice that.
    step = np.ldexp(1.0, np.frexp(high - low)[1] - 1)
    coarse, fine = np.ceil(low / (2 * step)) * (2 * step), np.ceil(low / step) * step
    return np.where(high > low, np.where(coarse <= high, coarse, fine), low) + 0.0


def roughly(size: float) -> float:
    """Return a round number within a sixteenth of this one."""
    return float(roundest(size - abs(size) / 16, size + abs(size) / 16))


@dataclass(frozen=True)
class Grid:
    """An origin and a unit in which to round. They come from a column's values, so its own units make no difference."""

    origin: float = 0.0
    unit: float = 1.0

    @classmethod
    def of(cls, values: NDArray[Any]) -> Self:
        """Make one for these rising values. Averages of only a few would give them away."""
        if len(values) < _FEWEST_VALUES:
            return cls()
        lower, upper = (float((part / len(part)).sum()) for part in np.array_split(values, 4)[1:3])
        # Irrational factors keep the grid off evenly spaced values.
        return cls(lower + (upper - lower) / np.pi, (upper - lower) * np.e or 1.0)

    def between(self, low: ArrayLike, high: ArrayLike) -> NDArray[Any]:
        """Return a number from each range that is round on this grid."""
        with np.errstate(all="ignore"):
            ends = (np.subtract(end, self.origin) / self.unit for end in (low, high))
            chosen = self.origin + self.unit * roundest(*ends)
        # Far from the origin's size, the grid overflows or has too few digits.
        return np.where((low <= chosen) & (chosen <= high), chosen, roundest(low, high))

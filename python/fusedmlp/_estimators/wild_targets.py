"""Noticing a few regression targets so far from the others that a squared error would heed little else."""

import numpy as np

from fusedmlp._errors import warn_caller
from fusedmlp._utils.typing import Array

_FEWEST_ROWS = 50
_LEAST_GAP = 10.0  # the ratio of a wild value's distance from the median to that of the farthest other value
_TAIL = 20  # values, from which the heaviness of the others' tail is estimated
_LEAST_SURPRISE = 12.0  # A power law, however heavy, leaves a gap of so many tail indices once in 10,000 samples.


def warn_of_wild_targets(y: Array, weights: Array | None, remedy: str = "") -> None:
    """Look at each column of y, in the rows that have a weight."""
    for column, values in enumerate(y.T if len(y) >= _FEWEST_ROWS else ()):
        if (least := _least_wild_distance(values if weights is None else values[weights > 0])) is not None:
            median, distance = least
            wild = np.flatnonzero(
                (abs(values.astype(float) / 2 - median) >= distance) & (weights is None or weights > 0)
            )
            warn_caller(
                f"y{f'[:, {column}]' * (y.shape[1] > 1)} holds {values[wild[0]]:g} in row {wild[0]} (counting from 0)"
                f"{f' and values like it in {len(wild) - 1} more' * (len(wild) > 1)}, far beyond all its other values. "
                f"That can spoil the whole model. If it is a slip or a placeholder, drop such rows.{remedy}"
            )
            return


def _least_wild_distance(values: Array) -> tuple[float, float] | None:
    """Find up to a fifth of the values beyond a gap that the tail of the others does not explain.

    Return half the median, and half the least distance of such a value from it. Halves cannot overflow.
    """
    if (count := len(values)) < _FEWEST_ROWS:
        return None
    values = np.sort(values)
    low, lower, median, upper, high = (float(values[(count - 1) * i // 4]) / 2 for i in range(5))
    if max(high - median, median - low) / _LEAST_GAP <= (upper - lower) / 2:
        return None
    sizes = abs(values.astype(float) / 2 - median)
    ordered = np.sort(sizes[sizes > 0])[::-1]
    logs = np.log(ordered[: count // 5 + _TAIL + 1])
    for last in np.flatnonzero(-np.diff(logs)[:-_TAIL] > np.log(_LEAST_GAP))[::-1]:
        tail = logs[last + 1 : last + 2 + _TAIL]
        squares = (ordered / ordered[0]) ** 2
        # Hill's estimate of the tail index sets the size of gap to expect.
        is_surprise = logs[last] - tail[0] > _LEAST_SURPRISE * np.mean(tail[:-1] - tail[-1])
        if is_surprise and squares[: last + 1].sum() > squares[last + 1 :].sum():
            return median, float(ordered[last])
    return None

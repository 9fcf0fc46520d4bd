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
    if len(y) < _FEWEST_ROWS:
        return
    rows = np.arange(len(y)) if weights is None else np.flatnonzero(weights)
    for column, values in enumerate(y.T):
        if len(wild := rows[_wild(values[rows].astype(float))]):
            warn_caller(
                f"y{f'[:, {column}]' * (y.shape[1] > 1)} holds {values[wild[0]]:g} in row {wild[0]} (counting from 0)"
                f"{f' and values like it in {len(wild) - 1} more' * (len(wild) > 1)}, far beyond all its other values. "
                f"That can spoil the whole model. If it is a slip or a placeholder, drop such rows.{remedy}"
            )
            return


def _wild(values: Array) -> Array:
    """Find up to a fifth of the values beyond a gap that the tail of the others does not explain."""
    if len(values) < _FEWEST_ROWS:
        return np.empty(0, np.intp)
    quartiles = np.arange(1, 4) * len(values) // 4
    lower, median, upper = np.partition(values, quartiles)[quartiles] / 2  # Halves cannot overflow when subtracted.
    sizes = abs(values / 2 - median)
    if sizes.max() / _LEAST_GAP <= (upper - lower) / 2:
        return np.empty(0, np.intp)
    ordered = np.sort(sizes[sizes > 0])[::-1]
    logs = np.log(ordered[: len(values) // 5 + _TAIL + 1])
    for last in np.flatnonzero(-np.diff(logs)[:-_TAIL] > np.log(_LEAST_GAP))[::-1]:
        tail = logs[last + 1 : last + 2 + _TAIL]
        squares = (ordered / ordered[0]) ** 2
        # Hill's estimate of the tail index sets the size of gap to expect.
        is_surprise = logs[last] - tail[0] > _LEAST_SURPRISE * np.mean(tail[:-1] - tail[-1])
        if is_surprise and squares[: last + 1].sum() > squares[last + 1 :].sum():
            return np.flatnonzero(sizes >= ordered[last])
    return np.empty(0, np.intp)

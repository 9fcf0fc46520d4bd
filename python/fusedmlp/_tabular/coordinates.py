"""One scale for all the coordinates of an embedding, which keeps the distances between its vectors in proportion."""

from collections.abc import Sequence

import numpy as np

from fusedmlp._columns.rounding import roughly, roundest
from fusedmlp._utils.typing import Array

_SAMPLE_ROWS = 8192
_MOST_WEIGHT = 16  # An embedding has the variance of at most this many columns, so that it does not drown the rest.


def joint_scale(coordinates: Sequence[Array], weights: Array) -> tuple[Array, float]:
    """Return a centre for each coordinate and one spread, in round numbers that give away no row's own."""
    rows = np.flatnonzero((weights > 0) & ~np.isnan(coordinates).all(axis=0))
    rows = np.random.default_rng(0).permutation(rows)[:_SAMPLE_ROWS]
    matrix = np.array([each[rows] for each in coordinates])
    centers = np.array([0.0 if np.isnan(each).all() else np.nanmedian(each) for each in matrix])
    distances = np.hypot.reduce(np.nan_to_num(abs(matrix.T - centers)), axis=1)
    typical = np.median(distances[distances > 0]) if distances.any() else 1.0
    spread = roughly(typical / min(len(matrix), _MOST_WEIGHT) ** 0.5)
    margin = typical / len(matrix) ** 0.5 / 16
    return roundest(centers - margin, centers + margin), spread

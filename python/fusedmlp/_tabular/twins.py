"""Finding columns that are nearly equal, such as two measures of profit, or a start and an end.

Their difference is lost in their common variation, and the separate transforms of the two distort it.
"""

from collections.abc import Sequence

import numpy as np

from fusedmlp._columns.rounding import roughly
from fusedmlp._tabular.derived import Difference
from fusedmlp._tabular.features import LARGEST, SMALLEST, Numeric, Transform
from fusedmlp._utils.typing import Array

_SAMPLE_ROWS, _MOST_COLUMNS, _MOST_MEASURED = 1000, 1000, 400  # which bound the time that the search takes
_FEWEST_SHARED_ROWS = 100
_MOST_SPREAD = 0.35  # of a difference, as a share of the narrower column's
_MOST_DIFFERENCES = 40
_STEP = 2.0**-16  # of that column's spread, which is usually well above the rounding of float32


def find_differences(transforms: Sequence[Transform], vectors: Sequence[Array], rows: Array) -> tuple[Difference, ...]:
    """Return those of the closest pairs of numbers in these rows. No target is involved."""
    numbers = [(i, each) for i, each in enumerate(transforms) if isinstance(each, Numeric) and len(each.knots)]
    numbers = numbers[:_MOST_COLUMNS]
    if len(numbers) < 2:
        return ()
    rows = np.random.default_rng(0).permutation(rows)[:_SAMPLE_ROWS]
    sample = np.array([vectors[i][rows] for i, _ in numbers]).clip(-LARGEST, LARGEST)
    # Twins lie on the same side of their medians in most rows. These products are whole, so every BLAS agrees on them.
    sides = np.sign(np.nan_to_num(sample - np.array([[each.median] for _, each in numbers]))).astype(np.float32)
    lefts, rights = np.triu_indices(len(numbers), 1)
    likeliest = np.argsort(-(sides @ sides.T)[lefts, rights], kind="stable")[:_MOST_MEASURED]

    found = []
    for left, right in zip(lefts[likeliest], rights[likeliest], strict=True):
        pair = sample[[left, right]]
        pair = pair[:, ~np.isnan(pair).any(axis=0)]
        if (count := pair.shape[1]) < _FEWEST_SHARED_ROWS:
            continue
        ordered = np.sort([*pair, pair[0] - pair[1]])
        *own, spread = ordered[:, 3 * count // 4] - ordered[:, count // 4]
        step = _STEP * min(own)
        if step > SMALLEST and spread < _MOST_SPREAD * min(own) and ordered[2, -1] - ordered[2, 0] > step:
            found.append((spread / min(own), Difference(numbers[left][0], numbers[right][0], roughly(step))))
    found.sort(key=lambda each: each[0])
    return tuple(difference for _, difference in found[:_MOST_DIFFERENCES])

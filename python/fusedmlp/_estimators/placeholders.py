"""Values such as -999 that stand for a missing one, and lie so far from the rest that a network cannot take them."""

from functools import partial

import numpy as np

from fusedmlp._estimators.input_matrix import InputMatrix
from fusedmlp._estimators.partitioned_matrix import PartitionedMatrix
from fusedmlp._estimators.scaling import Scaling, in_float32
from fusedmlp._utils.arrays import BLOCK_VALUES
from fusedmlp._utils.typing import Array

_FAR = 30.0  # scales from the offset. A nearer value does no harm as it is.
_MOST = 3  # in a column, such as the codes for "refused", "not known" and "not asked"
_POWERS = 10.0 ** np.arange(3, 11)
_CUSTOMARY = in_float32(np.concatenate([_POWERS - 1, 1 - _POWERS, _POWERS - 0.1, 0.1 - _POWERS, -_POWERS]))


def suspects_in(sample: Array) -> Array:
    """Tell which cells may be placeholders, even if they are most of a column. Each sorted row is a column."""
    is_large = max(-sample[:, 0].min(initial=0), sample[:, -1].max(initial=0)) >= _POWERS[0] - 1
    suspects = _are_customary(sample) if is_large else np.zeros(sample.shape, bool)
    # So may a value that fills the middle of its column, if it is far from all the others.
    rows = sample.shape[1]
    middles = sample[:, rows // 2]
    (shared,) = ((middles != 0) & ((middles == sample[:, rows // 4]) | (middles == sample[:, rows * 3 // 4]))).nonzero()
    if len(shared):
        is_middle = sample == middles[:, np.newaxis]
        values, others = sample[shared], ~is_middle[shared]
        low, high = values.min(axis=1, where=others, initial=np.inf), values.max(axis=1, where=others, initial=-np.inf)
        is_far = (high > low) & (abs(middles[shared] - low) > 3 * _FAR * (high - low))
        suspects[shared[is_far]] |= is_middle[shared[is_far]]
    return suspects


def _are_customary(values: Array) -> Array:
    """Tell which values are written as placeholders usually are, such as 999, -9999.9 and -1000."""
    result: Array = abs(values) >= _POWERS[0] - 1
    result[result] = np.isin(in_float32(values[result]), _CUSTOMARY)
    return result


def with_placeholders(scaling: Scaling, matrix: InputMatrix, columns: Array) -> Scaling:
    """Return the scaling with the placeholders that these columns show, and without any that are no longer far.

    A placeholder is a far value that is customary, or that at least a fifth of the column's far cells share.
    """
    if isinstance(matrix, PartitionedMatrix):
        found = matrix.reduce(partial(_far_cells, scaling, columns), partial(_with_those_among, scaling))
        is_same = np.array_equal(found.placeholders, scaling.placeholders, equal_nan=True)
        return scaling if is_same else found  # Callers tell a change by the object's identity.
    return _with_those_among(scaling, [_far_cells(scaling, columns, matrix)])


def _with_those_among(scaling: Scaling, far_cells: list[tuple[Array, Array]]) -> Scaling:
    known = scaling.placeholders
    table = np.full((_MOST, len(scaling.scale)), np.nan, np.float32)
    table[: len(known)] = np.where(_are_far(known, scaling, slice(None)), known, np.nan)
    places, cells = map(np.concatenate, zip(*far_cells, strict=True))
    for column in np.unique(places):
        values, counts = np.unique(cells[places == column], return_counts=True)
        is_new = np.isfinite(values) & ~np.isin(values, table[:, column])
        found = values[is_new & (_are_customary(values) | (counts >= max(2, counts.sum() / 5)))]
        for place, value in zip(np.flatnonzero(np.isnan(table[:, column])), found, strict=False):
            table[place, column] = value
    table = table[~np.isnan(table).all(axis=1)]
    return scaling if np.array_equal(table, known, equal_nan=True) else Scaling(scaling.offset, scaling.scale, table)


def _far_cells(scaling: Scaling, columns: Array, matrix: InputMatrix, weights: object = None) -> tuple[Array, Array]:
    """Return the column and the value of each far cell."""
    places, cells = [columns[:0]], [np.empty(0, np.float32)]
    rows = matrix.shape[0] if matrix.is_sparse else BLOCK_VALUES // matrix.shape[1] + 1
    for _, block in matrix.blocks(rows) if len(columns) else ():
        part = block[:, columns]
        values, at = (part.data, columns[part.indices]) if matrix.is_sparse else (part, columns)
        is_far = _are_far(values, scaling, at)
        places.append(np.broadcast_to(at, values.shape)[is_far])
        cells.append(in_float32(values[is_far]))
    return np.concatenate(places), np.concatenate(cells)


def _are_far(values: Array, scaling: Scaling, columns: Array | slice) -> Array:
    result: Array = abs(values - scaling.offset[columns]) > _FAR * scaling.scale[columns]
    return result

"""Values such as -999 that stand for a missing one, and lie so far from the rest that a network cannot take them."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fusedmlp._estimators.input_matrix import InputMatrix
from fusedmlp._estimators.partitioned_matrix import PartitionedMatrix
from fusedmlp._estimators.scaling import Scaling, in_float32
from fusedmlp._utils.arrays import BLOCK_VALUES
from fusedmlp._utils.typing import Array

_FAR = 30.0  # scales from the offset. A nearer value does no harm as it is.
MOST_CANDIDATES = 3  # in a column, such as the codes for "refused", "not known" and "not asked"
_NEAR = 3.0  # Two values are neighbours if their distances from the offset are within this factor.
_ROWS_PER_NEIGHBOUR = 10  # A placeholder must fill over so many rows for each that holds a neighbour.
_LEAST_DIFFERENCE = 1e-6  # from the offset, relatively. In float32, a nearer value would match the ordinary ones too.
_POWERS = 10.0 ** np.arange(3, 11)
_CUSTOMARY = in_float32(np.concatenate([_POWERS - 1, 1 - _POWERS, _POWERS - 0.1, 0.1 - _POWERS, -_POWERS]))


class Candidates(NamedTuple):
    """Far values that are customary or recur. Those that also stand alone, in all the rows so far, are placeholders."""

    values: Array  # float32, of shape (MOST_CANDIDATES, columns), with NaN for none
    credits: Array  # The rows that hold each value, less `_ROWS_PER_NEIGHBOUR` for each that holds a neighbour.


def suspects_in(sample: Array, known: Array) -> Array:
    """Tell which cells may be placeholders, even if they are most of a column. Each sorted row is a column."""
    is_large = max(-sample[:, 0].min(initial=0), sample[:, -1].max(initial=0)) >= _POWERS[0] - 1
    suspects = _are_customary(sample) if is_large else np.zeros(sample.shape, bool)
    for placeholders in known:
        suspects |= in_float32(sample) == placeholders[:, np.newaxis]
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


def with_placeholders(scaling: Scaling, candidates: Candidates | None) -> Scaling:
    """Return the scaling with the candidates that have credit. It is the same object if it has them already."""
    table = np.where(candidates.credits > 0, candidates.values, np.nan) if candidates else scaling.placeholders[:0]
    table = table[: np.nonzero(~np.isnan(table))[0].max(initial=-1) + 1]  # A value's row decides its stand-in.
    is_same = np.array_equal(table, scaling.placeholders, equal_nan=True)
    return scaling if is_same else Scaling(scaling.offset, scaling.scale, table)


def find_candidates(old: Candidates | None, scaling: Scaling, matrix: InputMatrix, columns: Array) -> Candidates | None:
    """Take in these columns of some more rows, and forget any candidate that is no longer far."""
    if isinstance(matrix, PartitionedMatrix):
        found: Candidates | None = matrix.reduce(
            partial(_outer_cells, scaling, columns), partial(_with_cells, old, scaling)
        )
        return found
    return _with_cells(old, scaling, [_outer_cells(scaling, columns, matrix)])


def _with_cells(old: Candidates | None, scaling: Scaling, outer_cells: list[tuple[Array, Array]]) -> Candidates | None:
    shape = MOST_CANDIDATES, len(scaling.scale)
    new = Candidates(np.full(shape, np.nan, np.float32), np.zeros(shape))
    if old is not None:
        is_far = _are_far(old.values, scaling, slice(None))
        new.values[is_far], new.credits[is_far] = old.values[is_far], old.credits[is_far]
    places, cells = map(np.concatenate, zip(*outer_cells, strict=True))
    for column in np.unique(places):
        values, counts = np.unique(cells[places == column], return_counts=True)
        candidates = new.values[:, column]
        _add_candidates(candidates, values, counts, scaling, column)
        ratios = _scores(values, scaling, column) / _scores(candidates, scaling, column)[:, np.newaxis]
        new.credits[:, column] = _credits(new.credits[:, column], values == candidates[:, np.newaxis], ratios, counts)
    return None if np.isnan(new.values).all() else new


def _add_candidates(candidates: Array, values: Array, counts: Array, scaling: Scaling, column: int) -> None:
    """Fill a column's free places with the commonest values that qualify, the nearest first."""
    is_far = _are_far(values, scaling, column)
    is_shared = counts >= max(2, counts[is_far].sum() / 5)
    qualifies = is_far & ~np.isin(values, candidates) & (is_shared | _are_customary(values))
    free = np.flatnonzero(np.isnan(candidates))
    found = values[qualifies][np.argsort(-counts[qualifies], kind="stable")[: len(free)]]
    candidates[free[: len(found)]] = found[np.argsort(abs(found - scaling.offset[column]))]


def _credits(old: Array, is_own: Array, ratios: Array, counts: Array) -> Array:
    """Update a column's credits. The matrices have a row for each candidate and a column for each value counted.

    A value among others like it is real, and to move it alone would tear it from them. Codes such as 998 and 999 are
    moved together, so a candidate counts as a neighbour only once it has failed.
    """
    are_near = (ratios > 1 / _NEAR) & (ratios < _NEAR) & ~is_own
    credits: Array = old + is_own @ counts
    most = credits
    for _ in range(MOST_CANDIDATES):
        is_moved = is_own[credits > 0].any(axis=0)
        credits = most - _ROWS_PER_NEIGHBOUR * ((are_near & ~is_moved) @ counts)
    return credits


def _outer_cells(scaling: Scaling, columns: Array, matrix: InputMatrix, weights: object = None) -> tuple[Array, Array]:
    """Return the column and the value of each cell that is far, or could be a far one's neighbour."""
    places, cells = [columns[:0]], [np.empty(0, np.float32)]
    rows = matrix.shape[0] if matrix.is_sparse else BLOCK_VALUES // matrix.shape[1] + 1
    for _, block in matrix.blocks(rows) if len(columns) else ():
        part = block[:, columns]
        values, at = (part.data, columns[part.indices]) if matrix.is_sparse else (part, columns)
        is_outer = abs(_scores(values, scaling, at)) > _FAR / _NEAR
        places.append(np.broadcast_to(at, values.shape)[is_outer])
        cells.append(in_float32(values[is_outer]))
    return np.concatenate(places), np.concatenate(cells)


def _are_far(values: Array, scaling: Scaling, columns: slice | int) -> Array:
    least = np.maximum(_FAR * scaling.scale[columns], _LEAST_DIFFERENCE * abs(values))
    result: Array = abs(values - scaling.offset[columns]) > least
    return result


def _scores(values: Array, scaling: Scaling, columns: Array | slice | int) -> Array:
    """Return the standard scores: by how many scales the values lie above the offset."""
    result: Array = (values - scaling.offset[columns]) / scaling.scale[columns]
    return result

"""Weighted statistics of each column over all the rows so far, with outliers left out."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

import numpy as np

from fusedmlp._estimators.input_matrix import InputMatrix, as_floats
from fusedmlp._estimators.partitioned_matrix import PartitionedMatrix
from fusedmlp._estimators.placeholders import suspects_in
from fusedmlp._native import runtime
from fusedmlp._utils.arrays import BLOCK_VALUES, FLOAT64
from fusedmlp._utils.typing import Array

PIVOT, REACH, FACTOR, FIRST, SECOND, MOVING, OUTLYING, STREAK = range(8)

_SAMPLE_ROWS = 256  # to choose pivots and reaches from; as few as 64 if there are many columns to sort
_FEW_ROWS = 10  # A column's scale is unknown until this many rows differ from its pivot.
# A value this near the pivot is never an outlier. It is harmless unscaled, but not if its column is then scaled up.
_LEAST_REACH = 10.0
_FAR = 20.0  # times a column's usual distance from its pivot
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # Its multiples sample evenly, even if the rows repeat with some period.


class Trim(NamedTuple):
    """Which values may prove to be outliers."""

    share: float  # of a column's distinct values, from the farthest on
    placeholders: bool  # whether those that look like placeholders may too, however many rows hold them
    known: Array  # the `Scaling.placeholders` that earlier rows showed


class Statistics(NamedTuple):
    """What a survey says of each column, outliers aside."""

    mean: Array
    centre: Array  # the mean, or 0 for columns that are not to be centred
    deviation: Array  # about the centre
    varies: Array  # by more than rounding
    share: Array  # of the weight, in rows that have a step
    step: Array  # the root mean square of those steps
    has_moved: Array  # in enough rows to show its scale: ten, or 1% of them
    drifts: Array  # whether the mean has left the pivot, as it does in a sorted stream
    rows: int


@dataclass
class Survey:
    """Running sums for each column.

    A value's *step* is its distance from the column's `PIVOT`, which lies near the median. A value whose step is
    beyond `REACH` is an outlier, and adds only its weight, to `OUTLYING`. Any other that has a step adds its weight to
    `MOVING`, and the step times `FACTOR`, which keeps squares from overflowing, to the `FIRST` and `SECOND` moments.
    `STREAK` counts by how many the latest outliers have outnumbered those.
    """

    sums: Array
    weight: float = 0.0
    rows: int = 0  # with a weight above 0

    @classmethod
    def empty(cls, columns: int) -> Self:
        """Return the survey of no rows."""
        sums = np.zeros((STREAK + 1, columns))
        sums[REACH], sums[FACTOR] = np.inf, 1
        return cls(sums)

    @classmethod
    def about_zero(cls, matrix: InputMatrix, weights: Array | None) -> Self:
        """Survey these rows in one quick pass, with every pivot at 0 and no outliers."""
        rows, weight = _size(matrix, weights)
        sums = _added(cls.empty(matrix.shape[1]).sums, matrix, weights)
        # The moments of so few values would give them away.
        sums[FIRST:OUTLYING, sums[MOVING] * rows < _FEW_ROWS / 2 * weight] = 0
        return cls(sums, weight, rows)

    def extended(self, matrix: InputMatrix, weights: Array | None, centres: bool, trim: Trim) -> tuple["Survey", bool]:
        """Return a survey that includes these rows, and whether some column has shifted in them."""
        rows, weight = _size(matrix, weights)
        if rows == 0:
            return Survey(self.sums.copy(), self.weight, self.rows), False
        sums = _added(self.sums, matrix, weights) if self.rows else self.sums
        shifted = runtime.find_shifts(self.sums, sums, weight / rows) if self.rows else range(matrix.shape[1])
        if shifted:
            # A column's pivot is free until it has a value that is no outlier.
            is_blank = centres & (self.sums[OUTLYING] >= self.weight * (1 - 1e-9))
            bounded = partial(_with_bounds, self.sums, np.array(shifted), is_blank, trim)
            sums = _added(_on_sample(matrix, weights, bounded), matrix, weights)
        return Survey(sums, self.weight + weight, self.rows + rows), bool(shifted)

    def statistics(self, centres: bool = True) -> Statistics:
        """Compute the statistics from the sums."""
        pivot, _, factor, first, second, moving, outlying, _ = self.sums
        with np.errstate(all="ignore"):
            inside = np.maximum(self.weight - outlying, np.finfo(float).tiny)
            drift, share = first / inside / factor, moving / inside
            deviation = np.sqrt(np.maximum(second / inside - (first / inside) ** 2, 0)) / factor
            step = np.sqrt(second / np.where(moving > 0, moving, 1)) / factor
        mean, drifts = pivot + drift, abs(drift) > deviation
        centre, deviation = (mean, deviation) if centres else (np.zeros_like(mean), np.hypot(mean, deviation))
        has_moved = share > min(0.01, (_FEW_ROWS - 0.5) / max(self.rows, 1))
        varies = deviation > 1e-12 * abs(centre)
        return Statistics(mean, centre, deviation, varies, share, step, has_moved, drifts, self.rows)

    def moments(self) -> Array:
        """Return four rows: the pivots, the shares of rows that have a step, and those steps' means and deviations."""
        columns, pivot = self.statistics(), self.sums[PIVOT]
        with np.errstate(all="ignore"):
            mean = (columns.mean - pivot) / np.where(columns.share > 0, columns.share, 1)
            # The product of two roots, since a square could overflow.
            deviation = np.sqrt(np.maximum(columns.step - abs(mean), 0)) * np.sqrt(columns.step + abs(mean))
        return np.nan_to_num([pivot, columns.share.clip(0, 1), mean, deviation], posinf=0, neginf=0)

    def update_reach(self, columns: Statistics) -> None:
        """Set the outlier limits for later rows from the statistics of all the rows so far."""
        steps = _known_steps(columns)
        unknown = np.where(self.sums[OUTLYING] > 0, self.sums[REACH], np.inf)  # What was left out stays out.
        self.sums[REACH] = np.where(steps < np.inf, np.maximum(_FAR * steps, _LEAST_REACH), unknown)

    @cached_property
    def bounds(self) -> Array:
        """A row for each column: its pivot, and the least size and the longest step of a value on its scale."""
        pivot, columns = self.sums[PIVOT], self.statistics()
        longest = _FAR / 2 * _known_steps(columns)
        # Where most rows hold one value, such as 0 or a sentinel, a whole batch of small values is normal.
        has_size = (longest < np.inf) & (columns.share > 0.5)
        usual_step = np.minimum(1 / self.sums[FACTOR], columns.step)  # A sparse column of small values has no factor.
        least = np.where(has_size, np.maximum(abs(pivot), usual_step) / _FAR, 0)
        return np.column_stack([pivot, least, longest])


def _known_steps(columns: Statistics) -> Array:
    return np.where(columns.share * columns.rows < _FEW_ROWS, np.inf, columns.step)


def _size(matrix: InputMatrix, weights: Array | None) -> tuple[int, float]:
    """Return the number of rows that have a weight, and the sum of the weights."""
    if isinstance(matrix, PartitionedMatrix):
        return sum(matrix.counted.values()), matrix.weight
    if weights is None:
        return matrix.shape[0], matrix.shape[0]
    return int(np.count_nonzero(weights)), float(weights.sum())


def _added(sums: Array, matrix: InputMatrix, weights: Array | None) -> Array:
    """Return a copy of the sums with these rows added."""
    sums = sums.copy()
    if isinstance(matrix, PartitionedMatrix):
        blank = sums.copy()
        blank[FIRST:STREAK] = 0
        sums[FIRST:STREAK] += matrix.reduce(partial(_added, blank), np.add.reduce)[FIRST:STREAK]
        return sums
    if matrix.is_array and matrix.values.size <= BLOCK_VALUES // 8:  # as in most of a stream
        runtime.add_rows(sums, np.ascontiguousarray(as_floats(matrix.values)), weights)
        return sums
    row_values = matrix.values.nnz // matrix.shape[0] + 1 if matrix.is_sparse else matrix.shape[1]
    is_slow_to_slice = not (matrix.is_array or matrix.is_sparse)
    block_values = BLOCK_VALUES if is_slow_to_slice else BLOCK_VALUES // 8
    for first, block in matrix.blocks(block_values // row_values + 1):
        own = None if weights is None else weights[first : first + block.shape[0]]
        if matrix.is_sparse:
            by_entry = np.repeat(np.ones(block.shape[0]) if own is None else own, np.diff(block.indptr))
            runtime.add_entries(sums, np.asarray(block.indices, np.int32), np.asarray(block.data, FLOAT64), by_entry)
        else:
            runtime.add_rows(sums, np.ascontiguousarray(as_floats(block)), own)
    return sums


def _on_sample(matrix: InputMatrix, weights: Array | None, function: Callable[[Any], Array]) -> Array:
    """Call a function with a dense or sparse matrix of rows from all over the matrix."""
    total, _ = _size(matrix, weights)
    size = _SAMPLE_ROWS if matrix.is_sparse else _SAMPLE_ROWS // min(matrix.shape[1] // 256 + 1, 4)
    rows = np.arange(min(total, size))
    if total > size:
        rows = np.unique((rows * _GOLDEN_RATIO % 1 * total).astype(np.int64))
    if isinstance(matrix, PartitionedMatrix):
        return matrix.on_rows(rows, function)
    return function(matrix.take(rows if weights is None else np.flatnonzero(weights)[rows]))


def _with_bounds(sums: Array, columns: Array, sets_pivot: Array, trim: Trim, sample: Any) -> Array:
    sums = sums.copy()
    _choose_bounds(sums, columns, sample, sets_pivot, trim)
    return sums


def _choose_bounds(sums: Array, columns: Array, sample: Any, sets_pivot: Array, trim: Trim) -> None:
    """Set these columns' reaches from a sample, and the pivots and factors that are still free."""
    sums[STREAK, columns], sums[REACH, columns] = 0, np.inf
    if is_sparse := not isinstance(sample, np.ndarray):
        sample = sample.tocsc()
        columns = columns[np.diff(sample.indptr)[columns] >= _FEW_ROWS // 2]  # This skips most columns of word counts.
        peaks = abs(sample).max(axis=0).toarray().ravel()[columns]
        sums[REACH, columns] = np.maximum(_FAR / 2 * peaks, _LEAST_REACH) if trim.share else np.inf
        columns = columns[peaks > _LEAST_REACH]  # The others have no outlier here, and need no sorting.
    rows = sample.shape[0]
    for part in np.array_split(columns, len(columns) * rows * 16 // BLOCK_VALUES + 1):
        values = np.array((sample[:, part].toarray() if is_sparse else sample[:, part]).T, FLOAT64, order="C")
        values.sort()
        with np.errstate(over="ignore"):
            # The other cells decide whether those that look like placeholders are outliers, however few they are.
            suspects = suspects_in(values, trim.known[:, part]) if trim.placeholders else np.zeros(values.shape, bool)
            pivots = _near_median(values)
            for i in np.flatnonzero(suspects.any(axis=1)):
                pivots[i] = 0 if suspects[i].all() else _near_median(values[i, ~suspects[i]])
            sums[PIVOT, part] = np.where(sets_pivot[part], pivots, sums[PIVOT, part])
            steps = abs(values - sums[PIVOT, part, np.newaxis])
            short_of_suspects = steps.min(axis=1, where=suspects, initial=np.inf) / 2
            steps[suspects] = 0
            steps.sort()
            movers = np.count_nonzero(steps, axis=1)
            median = steps[np.arange(len(part)), rows - 1 - movers // 2]
            power = np.ldexp(1.0, -np.frexp(median)[1].clip(-1000, 1000))
            sums[FACTOR, part] = np.where(sums[SECOND, part] == 0, power, sums[FACTOR, part])
            if trim.share:
                reach = _FAR / 2 * np.maximum(median, _long_step(steps, trim.share))
                reach = np.where(movers < _FEW_ROWS // 2, np.maximum(short_of_suspects, reach), reach)
                sums[REACH, part] = np.maximum(reach, _LEAST_REACH)


def _near_median(values: Array) -> Array:
    """Return the mean of two quantiles of sorted values. It equals one of them only if many share it."""
    cut = (values.shape[-1] - 1) * 45 // 100
    return np.asarray(values[..., cut] / 2 + values[..., -1 - cut] / 2)


def _long_step(steps: Array, trim: float) -> Array:
    """Return the largest value of each sorted row, after trimming this share of its distinct values from the top."""
    ranks = np.cumsum(steps[:, 1:] != steps[:, :-1], axis=1, dtype=np.int16)
    result: Array = steps[
        np.arange(len(steps)), np.count_nonzero(ranks <= np.int16(ranks[:, -1:] * (1 - trim)), axis=1)
    ]
    return result

"""Weighted statistics of each column, over all the rows met so far."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fusedmlp._architecture import Array
from fusedmlp._cpu import isa, threads
from fusedmlp._estimators.table import BLOCK_VALUES, FLOAT64, Table

_WIDEST_VECTOR = 8  # The padding suits every build, so that a saved survey does too.


@dataclass(slots=True)
class Survey:
    """The rows of `sums` are each column's mean, squares about it, low, high, and weight at low, at high and at 0."""

    columns: int
    sums: Array
    weight: float = 0.0
    rows: int = 0  # with a weight above 0

    @classmethod
    def empty(cls, columns: int) -> Self:
        """Return the survey of no rows."""
        sums = np.zeros((7, -(-columns // _WIDEST_VECTOR) * _WIDEST_VECTOR))
        sums[2], sums[3] = np.inf, -np.inf
        return cls(columns, sums)

    def extended(self, table: Table, weights: Array | None) -> tuple["Survey", bool]:
        """Return a survey that includes these rows, and whether they widened some column's range by over half."""
        rows = self.rows + (table.shape[0] if weights is None else int(np.count_nonzero(weights)))
        sums, weight, widened = np.array(self.sums), self.weight, False
        if table.is_sparse:
            weights = np.ones(table.shape[0]) if weights is None else weights
            entries = max(BLOCK_VALUES // 4, self.columns)  # at a time, on average
            for first, block in table.blocks(entries * table.shape[0] // max(table.matrix.nnz, 1) + 1):
                own = weights[first : first + block.shape[0]]
                weight, by_block = _add_sparse(sums[:, : self.columns], weight, block, own)
                widened |= by_block
            return Survey(self.columns, sums, weight, rows), widened
        engine = isa.engine(isa.selected, FLOAT64)
        for first, block in table.blocks():
            own_weights = None if weights is None else weights[first:]
            weight, by_block = engine.survey(threads.ALONE, engine.Matrix(block), own_weights, sums, weight)
            widened |= by_block
        return Survey(self.columns, sums, weight, rows), widened

    def statistics(self, about_zero: bool) -> tuple[Array, Array, Array, Array]:
        """Return each column's centre, root mean square about it, range, and share of weight off its resting value.

        The centre is the mean or else 0. The resting value is the commonest of the lowest, the highest and 0.
        """
        mean, squares, low, high, at_low, at_high, at_zero = self.sums[:, : self.columns]
        with np.errstate(all="ignore"):
            deviation = np.sqrt(squares / self.weight)
            if about_zero:
                return np.zeros_like(mean), np.hypot(deviation, mean), np.maximum(high, -low), 1 - at_zero / self.weight
            return mean, deviation, high - low, 1 - np.maximum(np.maximum(at_low, at_high), at_zero) / self.weight

    def far_rows(self) -> Array:
        """Return how many rows, each a whole range away from the rest, would give each column its variance."""
        _, squares, low, high = self.sums[:4, : self.columns]
        with np.errstate(all="ignore"):
            result: Array = squares / self.weight * self.rows / (high - low) ** 2
        return result


def _add_sparse(sums: Array, earlier: float, matrix: Any, weights: Array) -> tuple[float, bool]:
    """Do for a CSR matrix what the engine's survey does for a dense one, as far as statistics about zero need."""
    mean, squares, low, high, _, _, at_zero = sums
    added = float(weights.sum())
    if added == 0:
        return earlier, False
    entry_weights = np.repeat(weights, np.diff(matrix.indptr))
    counted = (entry_weights > 0) & (matrix.data != 0)
    columns, values, entry_weights = matrix.indices[counted], matrix.data[counted], entry_weights[counted]
    values = values.astype(FLOAT64)
    old_size, total = np.maximum(high, -low), earlier + added
    np.minimum.at(low, columns, values)
    np.maximum.at(high, columns, values)
    np.minimum(low, 0, out=low)
    np.maximum(high, 0, out=high)
    with np.errstate(all="ignore"):
        filled, first, second = (np.bincount(columns, entry_weights * values**power, len(mean)) for power in range(3))
        second = second + squares + earlier * mean**2
        mean[:] = (earlier * mean + first) / total
        squares[:] = np.maximum(second - total * mean**2, 0)
    at_zero += added - filled
    return total, bool((np.maximum(high, -low) > 1.5 * old_size).any())

"""A shift and a scale for each column, and applying them to a table."""

from typing import Any, Self

import numpy as np

from fusedmlp import _devices
from fusedmlp._estimators.table import BLOCK_VALUES, Table
from fusedmlp._utils import arrays
from fusedmlp._utils.arrays import Csr, Inputs, View
from fusedmlp._utils.typing import Array

# A column-ordered table trains faster from a compact copy. Beyond this size, one that could be used as it is will be.
_MOST_OPTIONAL_COPY_BYTES = 32 << 20


class Scaling:
    """The standardised value is ``(value - offset) / scale``."""

    __slots__ = ("factor", "is_centred", "is_identity", "offset", "scale")

    def __init__(self, offset: Array, scale: Array) -> None:
        self.offset, self.scale, self.factor = offset, scale, 1 / scale
        self.is_centred = bool(offset.any())
        self.is_identity = not self.is_centred and bool((scale == 1).all())

    @classmethod
    def identity(cls, columns: int) -> Self:
        """Return the scaling that changes nothing."""
        return cls(np.zeros(columns), np.ones(columns))

    def view(self, matrix: Array, rows: Array | None = None) -> View:
        """Standardise some rows of a dense matrix, as they are read."""
        return View(matrix, rows) if self.is_identity else View(matrix, rows, self.offset, self.factor)

    def on_gpu(self, matrix: Any, rows: Array | None, dtype: np.dtype[Any]) -> Inputs:
        """Standardise some rows of a CuPy matrix, where it lies."""
        inputs: Inputs = _devices.read_view(matrix, rows, self.offset, self.factor, dtype)
        return inputs

    def inputs(self, matrix: Any, dtype: np.dtype[Any]) -> Inputs:
        """Standardise a block of a table. A sparse one turns dense if it must be centred."""
        if isinstance(matrix, np.ndarray):
            return self.view(matrix)
        if not arrays.is_sparse(matrix):
            return self.on_gpu(matrix, None, dtype)
        if self.is_centred:
            return self.view(matrix.toarray())
        indices, starts = np.asarray(matrix.indices, np.int32), np.asarray(matrix.indptr, np.int64)
        if self.is_identity:
            return Csr(arrays.cast(matrix.data, dtype), indices, starts, matrix.shape)
        values = np.empty(len(indices), dtype)
        with np.errstate(over="ignore", under="ignore"):
            for first in range(0, len(values), BLOCK_VALUES):
                span = slice(first, first + BLOCK_VALUES)
                values[span] = matrix.data[span] * self.factor[indices[span]]
        return Csr(values, indices, starts, matrix.shape)

    def for_training(self, table: Table, subsets: list[Array | None], dtype: np.dtype[Any]) -> list[Inputs]:
        """Standardise some sets of rows for training, with at most one copy of the table between them."""
        if table.on_gpu is not None:
            return [self.on_gpu(table.on_gpu, rows, dtype) for rows in subsets]
        if table.is_sparse:
            return [self.inputs(table.matrix if rows is None else table.matrix[rows], dtype) for rows in subsets]
        if table.matrix is not None and not self._is_worth_copying(table.matrix):
            own = table.matrix.view()  # A GPU then shares its upload with no other call, which may find other values.
            return [self.view(own, rows) for rows in subsets]
        copy = np.empty(table.shape, dtype)
        for first, block in table.blocks(
            None if table.matrix is None else max(BLOCK_VALUES // 8 // table.shape[1], 64)
        ):
            copy[first : first + len(block)] = self.view(block).read(0, len(block), dtype)
        return [View(copy, rows) for rows in subsets]

    def _is_worth_copying(self, matrix: Array) -> bool:
        usable_as_it_is = self.is_identity and matrix.dtype == np.float32
        return arrays.has_scattered_rows(matrix) and not (usable_as_it_is and matrix.nbytes > _MOST_OPTIONAL_COPY_BYTES)

"""A shift and a scale for each column, and applying them to a matrix."""

from typing import Any, Self

import numpy as np

from fusedmlp._utils import arrays
from fusedmlp._utils.arrays import BLOCK_VALUES, Csr, Inputs, View
from fusedmlp._utils.typing import Array


class Scaling:
    """The standardised value is ``(value - offset) / scale``."""

    __slots__ = ("factor", "is_centred", "is_identity", "offset", "scale")

    def __init__(self, offset: Array, scale: Array) -> None:
        self.offset = offset
        self.scale = scale
        self.factor = 1 / scale
        self.is_centred = bool(offset.any())
        self.is_identity = not self.is_centred and bool((scale == 1).all())

    @classmethod
    def identity(cls, columns: int) -> Self:
        """Return the scaling that changes nothing."""
        return cls(np.zeros(columns), np.ones(columns))

    def view(self, matrix: Array, rows: Array | None = None) -> View:
        """Standardise some rows of a dense matrix, as they are read."""
        return View(matrix, rows) if self.is_identity else View(matrix, rows, self.offset, self.factor)

    def sparse(self, matrix: Any, dtype: np.dtype[Any]) -> Inputs:
        """Standardise a CSR matrix. It turns dense if it must be centred."""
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

"""A shift and a scale for each column, and applying them to a matrix."""

from typing import Any, Self

import numpy as np

from fusedmlp._utils import arrays
from fusedmlp._utils.arrays import BLOCK_VALUES, Csr, Inputs, View
from fusedmlp._utils.typing import Array

_ALL = slice(None)
_STAND_IN = 4.0  # scales from the offset: apart from nearly all real values, but of a size that a network can take


class Scaling:
    """The standardised value is ``(value - offset) / scale``, once any placeholder has given way to its stand-in."""

    __slots__ = ("factor", "is_centred", "is_identity", "offset", "placeholders", "scale")

    def __init__(self, offset: Array, scale: Array, placeholders: Array | None = None) -> None:
        self.offset = offset
        self.scale = scale
        self.factor = 1 / scale
        # Each row has one more placeholder of each column, or NaN. In float32, so that both types of float match.
        self.placeholders = np.empty((0, len(scale)), np.float32) if placeholders is None else placeholders
        self.is_centred = bool(offset.any())
        self.is_identity = not (self.is_centred or len(self.placeholders)) and bool((scale == 1).all())

    @classmethod
    def identity(cls, columns: int) -> Self:
        """Return the scaling that changes nothing."""
        return cls(np.zeros(columns), np.ones(columns))

    @property
    def stand_ins(self) -> Array:
        """What each of the placeholders is read as, in the user's units."""
        distances = _STAND_IN + np.arange(len(self.placeholders))[:, np.newaxis]  # Different codes stay apart.
        result: Array = self.offset + np.sign(self.placeholders - self.offset) * distances * self.scale
        return result

    def view(self, matrix: Array, rows: Array | None = None) -> View:
        """Standardise some rows of a dense matrix, as they are read."""
        if len(self.placeholders):
            matrix = self.replaced(matrix)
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
                values[span] = self.replaced(matrix.data[span], indices[span]) * self.factor[indices[span]]
        return Csr(values, indices, starts, matrix.shape)

    def replaced(self, values: Array, columns: Array | slice = _ALL) -> Array:
        """Return a matrix, or values from these columns, with stand-ins for the placeholders."""
        for i, placeholders in enumerate(self.placeholders):
            values = np.where(in_float32(values) == placeholders[columns], self.stand_ins[i, columns], values)
        return values


def in_float32(values: Array) -> Array:
    """Return the values as placeholders are compared."""
    return arrays.cast(values, np.dtype(np.float32))

"""Where each layer's parameters lie in one flat vector."""

from itertools import accumulate

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._utils import arrays, checks
from fusedmlp._utils.typing import Array, Parameters

_MOST_WIDTH = 1 << 30  # the kernels count a row's elements in 32 bits, with room to round up
_ALIGNMENT = 64  # elements: cuBLAS is fastest on matrices that start on a multiple of 256 bytes


def divide_up(count: int, size: int) -> int:
    """Return how many pieces of this size hold `count`."""
    return -(-count // size)


def padded(width: int) -> int:
    """Round up to whole quads, which the kernels load and store at once."""
    return 4 * divide_up(width, 4)


class Layout:
    """Each weighted layer is one row-major matrix: its weights, and then a row for any biases.

    Both sides of the weights are padded to whole quads. The padding is zero and so is its gradient, so it stays zero.
    """

    def __init__(self, architecture: Architecture) -> None:
        if (widest := max(*architecture.widths, *map(max, architecture.weight_shapes))) > _MOST_WIDTH:
            checks.refuse("Each of sizes", widest, f"at most {_MOST_WIDTH:,} on a GPU")
        self.architecture = architecture
        self.shapes = [(padded(rows) + 1, padded(columns)) for rows, columns in architecture.weight_shapes]
        extents = (_ALIGNMENT * divide_up(rows * columns, _ALIGNMENT) for rows, columns in self.shapes)
        *self.offsets, self.size = accumulate(extents, initial=0)

    def matrix(self, vector: Array, index: int) -> Array:
        """View one layer of a vector, on the host or the device."""
        (rows, columns), offset = self.shapes[index], self.offsets[index]
        return vector[offset : offset + rows * columns].reshape(rows, columns)

    def rows(self, vector: Array, name: str) -> Array:
        """View the padded rows that hold one named array."""
        layer, role, shape = self.architecture.parameters[name]
        matrix = self.matrix(vector, layer)
        return matrix[-1:] if role == "biases" else matrix[: shape[0] if len(shape) == 2 else 1]

    def pad(self, name: str, array: Array) -> Array:
        """Return one named array in the shape of its `rows`."""
        matrix = np.atleast_2d(arrays.cast(array, self.architecture.dtype))
        return np.pad(matrix, ((0, 0), (0, padded(matrix.shape[1]) - matrix.shape[1])))

    def views(self, vector: Array) -> Parameters:
        """View each named array without its padding."""
        return {
            name: self.rows(vector, name)[slice(None) if len(shape) == 2 else 0, : shape[-1]]
            for name, (_, _, shape) in self.architecture.parameters.items()
        }

"""Where each layer's parameters lie in one flat vector."""

from itertools import accumulate

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._utils import arrays, checks
from fusedmlp._utils.typing import Array, LayerArrays

_MOST_WIDTH = 1 << 30  # the kernels count a row's elements in 32 bits, with room to round up
_ALIGNMENT = 64  # elements: cuBLAS is fastest on matrices that start on a multiple of 256 bytes


def divide_up(count: int, size: int) -> int:
    """Return how many pieces of this size hold `count`."""
    return -(-count // size)


def padded(width: int) -> int:
    """Round up to whole quads, which the kernels load and store at once."""
    return 4 * divide_up(width, 4)


class Layout:
    """Each layer is one row-major matrix: its weights, then its biases as a last row. So is an encoder's group.

    Both sides of the weights are padded to whole quads. The padding is zero and so is its gradient, so it stays zero.
    """

    def __init__(self, architecture: Architecture) -> None:
        if (widest := max(map(max, architecture.group_shapes))) > _MOST_WIDTH:
            checks.refuse("Each of sizes", widest, f"at most {_MOST_WIDTH:,} on a GPU")
        self._architecture = architecture
        self.shapes = [(padded(fan_in) + 1, padded(fan_out)) for fan_in, fan_out in architecture.group_shapes]
        extents = (_ALIGNMENT * divide_up(rows * columns, _ALIGNMENT) for rows, columns in self.shapes)
        *self.offsets, self.size = accumulate(extents, initial=0)

    def matrix(self, vector: Array, index: int) -> Array:
        """View one layer of a vector, on the host or the device."""
        (rows, columns), offset = self.shapes[index], self.offsets[index]
        return vector[offset : offset + rows * columns].reshape(rows, columns)

    def views(self, vector: Array) -> LayerArrays:
        """View each layer's weights and biases, without their padding."""
        matrices = (self.matrix(vector, index) for index in range(len(self.shapes)))
        groups = zip(matrices, self._architecture.group_shapes, self._architecture.bias_counts, strict=True)
        return [(matrix[:fan_in, :fan_out], matrix[-1, :biases]) for matrix, (fan_in, fan_out), biases in groups]

    def pack(self, index: int, weights: Array, biases: Array) -> Array:
        """Return one layer's matrix."""
        (fan_in, fan_out), dtype = weights.shape, self._architecture.dtype
        matrix = np.zeros(self.shapes[index], dtype)
        matrix[:fan_in, :fan_out] = arrays.cast(weights, dtype)
        matrix[-1, : len(biases)] = arrays.cast(biases, dtype)
        return matrix

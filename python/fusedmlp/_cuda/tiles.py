"""The parameters, cut into the tiles whose gradients and updates take a block each."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fusedmlp._cuda import source
from fusedmlp._cuda.layout import Layout
from fusedmlp._cuda.plan import Plan
from fusedmlp._utils.typing import Array
from fusedmlp.layers import Dense, Embedding


class Tiles(NamedTuple):
    """The kernels' structs, in three runs: those of the gradient kernel, those of other kernels, and the frozen."""

    structs: Array
    own: int  # where the first run ends
    trained: int  # and the second


def cut_tiles(layout: Layout, plan: Plan, is_trained: Sequence[bool]) -> Tiles:
    """Cut up as many layers as `is_trained` has entries."""
    architecture = layout.architecture
    own: list[Array] = []
    others: list[Array] = []
    frozen: list[Array] = []
    for index, trains in enumerate(is_trained):
        layer = architecture.layers[index]
        if not trains:  # Its weights still count in the penalty.
            frozen.append(_tiles(layout, plan, index, False, 0))
        elif not isinstance(layer, Dense):
            others.append(_tiles(layout, plan, index, False, 1 if isinstance(layer, Embedding) else plan.parts))
        elif plan.by_cublas[index - architecture.first_dense]:
            own.append(_tiles(layout, plan, index, True, plan.parts))
            others.append(_tiles(layout, plan, index, False, 1))
        else:
            own.append(_tiles(layout, plan, index, True, plan.parts))
            own.insert(0, _tiles(layout, plan, index, False, plan.parts))  # the longer blocks start first
    none = source.new("Tile", architecture.dtype, 0)
    structs = np.concatenate([none, *own, *others, *frozen], dtype=none.dtype)
    return Tiles(structs, sum(map(len, own)), sum(map(len, own + others)))


def _tiles(layout: Layout, plan: Plan, index: int, is_bias: bool, parts: int) -> Array:
    architecture = layout.architecture
    side, is_dense = plan.gradient_tile, isinstance(architecture.layers[index], Dense)
    rows, columns = layout.shapes[index]
    first, end = (rows - 1, rows) if is_bias else (0, rows - 1)
    # Only a matrix product needs square tiles. Other layers' can be as much taller as they are narrower.
    height = side if is_dense else side * max(side // max(columns, 1), 1)
    first_rows, first_columns = np.mgrid[first:end:height, 0:columns:side].reshape(2, -1).astype(np.int64)
    return source.new(
        "Tile",
        architecture.dtype,
        len(first_rows),
        offset=layout.offsets[index] + first_rows * columns + first_columns,
        stride=columns,
        layer=index,
        output=index - architecture.first_dense + 1 if is_dense else 0,
        is_bias=is_bias,
        first_row=first_rows,
        rows=np.minimum(end - first_rows, height),
        first_column=first_columns,
        columns=np.minimum(columns - first_columns, side),
        parts=parts,
    )

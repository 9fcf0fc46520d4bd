"""The parameters, cut into the tiles whose gradients and updates take a block each."""

from typing import NamedTuple

import numpy as np

from fusedmlp._cuda import source
from fusedmlp._cuda.layout import Layout
from fusedmlp._cuda.plan import Plan
from fusedmlp._cuda.task import Task
from fusedmlp._utils.typing import Array
from fusedmlp.layers import Dense, Embedding, Periodic


class Tiles(NamedTuple):
    """The kernels' structs, in three runs: those of the gradient kernel, those of other kernels, and the frozen."""

    structs: Array
    own: int  # where the first run ends
    trained: int  # and the second


def cut_tiles(layout: Layout, plan: Plan, task: Task) -> Tiles:
    """Cut up the layers for which the task has factors."""
    architecture = layout.architecture
    stage_of = {stage.layer: i for i, stage in enumerate(plan.stages)}
    own: list[Array] = []
    others: list[Array] = []
    frozen: list[Array] = []
    for index, (rate, _, decay) in enumerate(task.factors):
        layer, stage = architecture.weighted_layers[index], stage_of.get(index, 0)
        is_lazy, is_input_layer = index == task.lazy_layer, isinstance(layer, Periodic | Embedding)
        rows = architecture.weight_shapes[index][0]
        if isinstance(layer, Embedding) and is_lazy:
            rows = task.batch_rows * len(layer.levels) if rate > 0 else 0
        parts = plan.parts if rate > 0 else 0  # A frozen layer still counts in the penalty and the average.
        members = {"layer": index, "output": stage, "parts": parts}
        weights = _tiles(layout, plan, index, 0, rows, is_square=isinstance(layer, Dense))
        is_scale = not (is_input_layer or isinstance(layer, Dense))
        source.fill(weights, **members, is_scale=is_scale, is_penalized=decay > 0, is_lazy=is_lazy)
        if is_lazy:
            weights["offset"] = layout.offsets[index] + weights["first_column"]
        if isinstance(layer, Embedding) or plan.by_cublas[stage]:
            weights["parts"] = min(parts, 1)
        if not parts:
            frozen.append(weights)
        elif is_input_layer or plan.by_cublas[stage]:
            others.append(weights)
        else:
            own.insert(0, weights)  # the longer blocks start first
        if index in architecture.biased_layers:
            biases = _tiles(layout, plan, index, layout.shapes[index][0] - 1, 1, is_square=True)
            (own if parts else frozen).append(source.fill(biases, **members, is_bias=True))
    none = source.new("Tile", architecture.dtype, 0)
    structs = np.concatenate([none, *own, *others, *frozen], dtype=none.dtype)
    return Tiles(structs, sum(map(len, own)), sum(map(len, own + others)))


def _tiles(layout: Layout, plan: Plan, index: int, first: int, rows: int, is_square: bool) -> Array:
    """Return the structs for some rows of a layer's matrix, with only their places filled in."""
    side, columns, end = plan.gradient_tile, layout.shapes[index][1], first + rows
    # Only a matrix product needs square tiles. Other layers' can be as much taller as they are narrower.
    height = side if is_square else side * max(side // max(columns, 1), 1)
    first_rows, first_columns = np.mgrid[first:end:height, 0:columns:side].reshape(2, -1).astype(np.int64)
    return source.new(
        "Tile",
        layout.architecture.dtype,
        len(first_rows),
        offset=layout.offsets[index] + first_rows * columns + first_columns,
        stride=columns,
        first_row=first_rows,
        rows=np.minimum(end - first_rows, height),
        first_column=first_columns,
        columns=np.minimum(columns - first_columns, side),
    )

"""The buffers of one pass or one run of training, and the `Job` that tells the kernels where they are.

A graph keeps no array alive, so everything that a launch points to is allocated here first, and held here.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusedmlp._architecture.architecture import InputLayers
from fusedmlp._architecture.layers import Dense, Embedding
from fusedmlp._backend.learner import lowest_delta
from fusedmlp._backend.settings import Swaps
from fusedmlp._cuda import arrays, source
from fusedmlp._cuda.arrays import address
from fusedmlp._cuda.feed import DataSet, Feed
from fusedmlp._cuda.gpu import DeviceArray, Gpu
from fusedmlp._cuda.layout import Layout, divide_up, padded
from fusedmlp._cuda.plan import make_plan
from fusedmlp._cuda.source import CODES
from fusedmlp._utils.typing import Array
from fusedmlp.losses import Loss

_KEPT_LOSSES = 4096  # of micro-batches, between two waits; a batch with more keeps them all
_VALUE_GIVES_SLOPE = ("identity", "relu", "leaky_relu", "sigmoid", "tanh", "elu")  # as `slope_from_value` has them


@dataclass(frozen=True, slots=True)
class Task:
    """What a workspace is for. With only an output, that is prediction."""

    output: str
    batch_rows: int
    batches: int = 1
    every_layer: bool = False
    loss: Loss | None = None
    weight_scale: float = 1.0
    factors: Sequence[tuple[float, float, float]] = ()  # as in `Settings`; empty for no backward pass
    input_gradient: bool = False
    dropout: tuple[float, ...] = ()
    swaps: Swaps | None = None
    clip_norm: float | None = None
    optimizer: Array | None = None  # the kernels' struct, for training


class Workspace:
    """`values` and `deltas` have an entry for each of the kernels' tensors, from the first dense layer's inputs on."""

    def __init__(
        self, gpu: Gpu, layout: Layout, parameters: DeviceArray, task: Task, data: DataSet, order: Array | None
    ) -> None:
        self.gpu, self.layout, self.parameters, self.task = gpu, layout, parameters, task
        architecture = self.architecture = layout.architecture
        self.depth = len(architecture.shapes)
        self._dtype = architecture.dtype
        self._held: list[DeviceArray] = []
        plan = self.plan = make_plan(architecture, gpu, task.batch_rows, task.batches)
        if any(plan.by_cublas):
            gpu.start_cublas()

        self.is_trained = [rate > 0 for rate, _, _ in task.factors]  # for each layer
        self.trains_input_layers = any(self.is_trained[: architecture.first_dense])
        self.lowest_delta = 0 if task.input_gradient else lowest_delta(architecture, task.factors)
        self.has_micro_batches = task.batch_rows > plan.micro_batch_rows
        if task.swaps and not architecture.input_layers:
            raise ValueError("swaps need input layers")
        self.most_steps = min(max(_KEPT_LOSSES // divide_up(task.batch_rows, plan.micro_batch_rows), 1), task.batches)
        self.is_reduced = task.optimizer is None or task.clip_norm is not None or self.has_micro_batches
        has_other_kernels = any(plan.by_cublas) or architecture.input_layers is not None
        self.updates_from_registers = not (self.is_reduced or plan.parts > 1 or has_other_kernels)

        # The tiles come in three runs: those of the gradient kernel, those of other kernels, and the frozen.
        runs = self._cut_tiles()
        self.own_tiles, self.trained_tiles, self.tile_count = np.cumsum([sum(map(len, run)) for run in runs]).tolist()
        tiles = np.concatenate([self._struct("Tile", 0), *runs[0], *runs[1], *runs[2]], dtype=self._struct_type("Tile"))

        capacity = min(plan.window_length * plan.micro_batch_rows, data.rows)
        self.feed = Feed(self.gpu, data, order, capacity, self._dtype)
        self.steps = self.gpu.empty((plan.window_length, self._struct_type("Step").itemsize), np.uint8)
        self.job = self._struct(
            "Job",
            depth=self.depth,
            layer_count=len(task.factors),
            lowest_delta=max(self.lowest_delta, plan.narrow.lowest_delta if plan.narrow else 0),
            tile_count=self.tile_count,
            tensors=self._upload(self._tensors()),
            tiles=self._upload(tiles) if self.tile_count else 0,
            steps=address(self.steps),
            parameters=address(parameters),
            data=self.feed.describe(task.weight_scale),
            objective=self._objective(),
        )
        if architecture.input_layers:
            self.job["input_layers"] = self._input_layers(architecture.input_layers)
        if task.factors:
            self.job["gradient"] = self._gradient()
        if task.optimizer is not None:
            self.job["optimizer"] = task.optimizer
            self.job["optimizer"]["factors"] = self._upload(np.array(task.factors, np.float64))
            self.job["optimizer"]["coefficients"] = self._upload(self._struct("Coefficients", 2 * len(task.factors)))

    def fade_dropout(self, fades: Array) -> None:
        """Apply these shares of the dropout in a window's first micro-batches. Only a change is sent."""
        if any(self.task.dropout) and not np.array_equal(fades, self._fades[: len(fades)]):
            self._fades[: len(fades)] = fades
            rates = np.outer(self.task.dropout, self._fades)
            self.gpu.send(self._dropouts, np.dstack([rates, 1 / (1 - rates)]).astype(self._dtype))

    def _tensors(self) -> Array:
        architecture, task, plan = self.architecture, self.task, self.plan
        sizes, activations = architecture.sizes, ("identity", *architecture.activations, "identity")
        dropout = np.array((0, *(task.dropout or (0,) * (self.depth - 1)), 0))
        self._fades = np.full(plan.window_length, np.nan)  # none sent yet
        self._dropouts = self.gpu.empty((len(task.dropout), plan.window_length, 2), self._dtype)

        def buffers(needed: list[bool]) -> list[DeviceArray]:
            shapes = ((plan.micro_batch_rows, padded(size)) for size in sizes)
            return [self.gpu.empty(s, self._dtype) if need else None for s, need in zip(shapes, needed, strict=True)]

        keeps_all = plan.narrow is None or task.every_layer or bool(task.factors) or bool(architecture.input_layers)
        has_deltas = [self.lowest_delta <= i < self.depth for i in range(self.depth + 1)]
        self.values = buffers([keeps_all] * self.depth + [True])
        self.deltas = [*buffers(has_deltas)[:-1], self.values[-1]]
        self._slopes = buffers(
            [need and (activations[i] not in _VALUE_GIVES_SLOPE or dropout[i] > 0) for i, need in enumerate(has_deltas)]
        )
        matrices = [self.layout.matrix(self.parameters, architecture.first_dense + i) for i in range(self.depth)]
        return self._struct(
            "Tensor",
            self.depth + 1,
            width=sizes,
            activation=[CODES["Activation"][name] for name in activations],
            weights=[address(None), *map(address, matrices)],
            biases=[address(None), *(address(matrix[-1]) for matrix in matrices)],
            values=list(map(address, self.values)),
            slopes=list(map(address, self._slopes)),
            deltas=list(map(address, self.deltas)),
            dropouts=[address(self._dropouts[i - 1] if rate > 0 else None) for i, rate in enumerate(dropout)],
        )

    def _input_layers(self, layers: InputLayers) -> Array:
        shapes, swaps = self.architecture.weight_shapes, self.task.swaps
        weights = {
            name: self._struct("Weights", offset=offset, stride=padded(columns), rows=rows, columns=columns)
            for name, offset, (rows, columns) in zip(layers._fields, self.layout.offsets, shapes, strict=False)
        }
        return self._struct(
            "InputLayers",
            level_starts=self._upload(np.cumsum([0, *layers.embedding.levels], dtype=np.int32)),
            plain=layers.periodic.first,
            unscaled=self._hold(self.gpu.empty(self.values[0].shape, self._dtype)) if self.trains_input_layers else 0,
            swap_owners=self._upload(np.array(swaps.owners, np.int32)) if swaps else 0,
            swap_rate=swaps.rate if swaps else 0,
            **weights,
        )

    def _cut_tiles(self) -> tuple[list[Array], list[Array], list[Array]]:
        own: list[Array] = []
        others: list[Array] = []
        frozen: list[Array] = []
        for index, is_trained in enumerate(self.is_trained):
            layer = self.architecture.layers[index]
            if not is_trained:  # Its weights still count in the penalty.
                frozen.append(self._tiles(index, False, 0))
            elif not isinstance(layer, Dense):
                others.append(self._tiles(index, False, 1 if isinstance(layer, Embedding) else self.plan.parts))
            elif self.plan.by_cublas[index - self.architecture.first_dense]:
                own.append(self._tiles(index, True, self.plan.parts))
                others.append(self._tiles(index, False, 1))
            else:
                own.append(self._tiles(index, True, self.plan.parts))
                own.insert(0, self._tiles(index, False, self.plan.parts))  # the longer blocks start first
        return own, others, frozen

    def _tiles(self, index: int, is_bias: bool, parts: int) -> Array:
        side, is_dense = self.plan.gradient_tile, isinstance(self.architecture.layers[index], Dense)
        rows, columns = self.layout.shapes[index]
        first, end = (rows - 1, rows) if is_bias else (0, rows - 1)
        # Only a matrix product needs square tiles. Other layers' can be as much taller as they are narrower.
        height = side if is_dense else side * max(side // max(columns, 1), 1)
        first_rows, first_columns = np.mgrid[first:end:height, 0:columns:side].reshape(2, -1).astype(np.int64)
        return self._struct(
            "Tile",
            len(first_rows),
            offset=self.layout.offsets[index] + first_rows * columns + first_columns,
            stride=columns,
            layer=index,
            output=index - self.architecture.first_dense + 1 if is_dense else 0,
            is_bias=is_bias,
            first_row=first_rows,
            rows=np.minimum(end - first_rows, height),
            first_column=first_columns,
            columns=np.minimum(columns - first_columns, side),
            parts=parts,
        )

    def _objective(self) -> Array:
        task, plan = self.task, self.plan
        objective = self._struct("Objective", output=CODES["Activation"][task.output], lanes=plan.lanes)
        if task.loss is None:
            self.overflowed = self.gpu.zeros(1, np.int32)
            return source.fill(objective, loss=CODES["Loss"]["no_loss"], overflowed=address(self.overflowed))
        row_terms = divide_up(plan.micro_batch_rows, plan.scored_rows)
        term_count = row_terms + self.tile_count
        self.losses = self.gpu.empty(self.most_steps * divide_up(task.batch_rows, plan.micro_batch_rows), np.float64)
        with np.errstate(over="ignore"):
            settings = np.full(self.architecture.sizes[-1], task.loss.setting, self._dtype)
        return source.fill(
            objective,
            loss=CODES["Loss"][task.loss.name],
            settings=self._upload(settings),
            row_terms=row_terms,
            term_count=term_count,
            terms=self._hold(self.gpu.zeros(plan.window_length * term_count, np.float64)),
            losses=address(self.losses),
        )

    def _gradient(self) -> Array:
        gpu, plan, size = self.gpu, self.plan, self.layout.size
        self.parts = gpu.zeros((0 if self.updates_from_registers else plan.parts, size), self._dtype)
        return self._struct(
            "Gradient",
            parts=address(self.parts),
            vector_size=size,
            part_rows=divide_up(plan.micro_batch_rows, plan.parts),
            is_reduced=self.is_reduced,
            wide_total=self._hold(gpu.empty(size, np.float64)) if self.has_micro_batches else 0,
            squares=self._hold(gpu.empty(self.tile_count + 1, np.float64)) if self.task.clip_norm else 0,
            clip_norm=self.task.clip_norm or 0,
        )

    def _struct_type(self, name: str) -> np.dtype[np.void]:
        return source.structs(self._dtype)[name]

    def _struct(self, name: str, count: int = 1, /, **members: Any) -> Array:
        return source.new(name, self._dtype, count, **members)

    def _hold(self, array: DeviceArray) -> np.uint64:
        self._held.append(array)
        return address(array)

    def _upload(self, array: Array) -> np.uint64:
        return self._hold(arrays.upload(self.gpu, array))

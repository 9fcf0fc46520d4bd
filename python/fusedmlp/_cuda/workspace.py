"""The buffers of one pass or one run of training, and the `Job` that tells the kernels where they are.

A graph keeps no array alive, so everything that a launch points to is allocated here first, and held here.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fusedmlp._architecture.architecture import InputLayers
from fusedmlp._backend.settings import Swaps
from fusedmlp._cuda import arrays, source
from fusedmlp._cuda.arrays import address
from fusedmlp._cuda.feed import Feed, Table
from fusedmlp._cuda.gpu import DeviceArray
from fusedmlp._cuda.layout import divide_up, padded
from fusedmlp._cuda.plan import make_plan
from fusedmlp._cuda.source import CODES
from fusedmlp._utils.typing import Array
from fusedmlp.losses import Loss

if TYPE_CHECKING:
    from fusedmlp._cuda.model import CudaModel

_KEPT_LOSSES = 4096  # of chunks, between two waits; a batch with more keeps them all
_SAVED_SLOPES = ("gelu", "silu")  # the others follow from the values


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
    """Layers are numbered as in the kernels, with 0 for the inputs."""

    def __init__(self, model: CudaModel, task: Task, table: Table, order: Array | None = None) -> None:
        self.model, self.task = model, task
        self._gpu, self._dtype, self.depth = model.gpu, model.architecture.dtype, len(model.architecture.shapes)
        self._held: list[DeviceArray] = []
        plan = self.plan = make_plan(model.architecture, model.gpu, task.batch_rows, task.batches)
        if any(plan.by_cublas):
            model.gpu.start_cublas()

        self.is_trained = [rate > 0 for rate, _, _ in task.factors]
        self.trains_encoder = any(self.is_trained[self.depth :])
        trained = (i for i, is_trained in enumerate(self.is_trained, 1) if is_trained)
        self.lowest_delta = 0 if task.input_gradient or self.trains_encoder else next(trained, self.depth)
        self.is_chunked = task.batch_rows > plan.chunk_rows
        if task.swaps and not model.architecture.input_layers:
            raise ValueError("swaps need an encoder")
        self.most_steps = min(max(_KEPT_LOSSES // divide_up(task.batch_rows, plan.chunk_rows), 1), task.batches)
        self.is_settled = task.optimizer is None or task.clip_norm is not None or self.is_chunked
        has_other_kernels = any(plan.by_cublas) or model.architecture.input_layers is not None
        self.updates_from_registers = not (self.is_settled or plan.parts > 1 or has_other_kernels)

        # The tiles come in three runs: those of the gradient kernel, those of cuBLAS or an encoder, and the frozen.
        runs = self._cut_tiles()
        self.own_tiles, self.trained_tiles, self.tile_count = np.cumsum([sum(map(len, run)) for run in runs]).tolist()
        tiles = np.concatenate([self._struct("Tile", 0), *runs[0], *runs[1], *runs[2]], dtype=self._layout("Tile"))

        capacity = min(plan.window_chunks * plan.chunk_rows, table.rows)
        self.feed = Feed(self._gpu, table, order, capacity, self._dtype)
        self.steps = self._gpu.empty((plan.window_chunks, self._layout("Step").itemsize), np.uint8)
        self.job = self._struct(
            "Job",
            depth=self.depth,
            groups=len(task.factors),
            lowest_delta=max(self.lowest_delta, plan.narrow.lowest_delta if plan.narrow else 0),
            tile_count=self.tile_count,
            layers=self._upload(self._layers()),
            tiles=self._upload(tiles) if self.tile_count else 0,
            steps=address(self.steps),
            parameters=address(model.parameters),
            data=self.feed.describe(task.weight_scale),
            objective=self._objective(),
        )
        if model.architecture.input_layers:
            self.job["encoder"] = self._encoder(model.architecture.input_layers)
        if task.factors:
            self.job["gradient"] = self._gradient()
        if task.optimizer is not None:
            self.job["optimizer"] = task.optimizer
            self.job["optimizer"]["factors"] = self._upload(np.array(task.factors, np.float64))
            self.job["optimizer"]["coefficients"] = self._upload(self._struct("Coefficients", 2 * len(task.factors)))

    def fade_dropout(self, fades: Array) -> None:
        """Apply these shares of the dropout in the first slots. Only a change is sent."""
        if any(self.task.dropout) and not np.array_equal(fades, self._fades[: len(fades)]):
            self._fades[: len(fades)] = fades
            rates = np.outer(self.task.dropout, self._fades)
            self._gpu.send(self._dropouts, np.dstack([rates, 1 / (1 - rates)]).astype(self._dtype))

    def _layers(self) -> Array:
        model, task, plan = self.model, self.task, self.plan
        sizes, activations = model.architecture.sizes, ("identity", *model.architecture.activations, "identity")
        dropout = np.array((0, *(task.dropout or (0,) * (self.depth - 1)), 0))
        self._fades = np.full(plan.window_chunks, np.nan)  # none sent yet
        self._dropouts = self._gpu.empty((len(task.dropout), plan.window_chunks, 2), self._dtype)

        def buffers(needed: list[bool]) -> list[DeviceArray]:
            shapes = ((plan.chunk_rows, padded(size)) for size in sizes)
            return [self._gpu.empty(s, self._dtype) if need else None for s, need in zip(shapes, needed, strict=True)]

        keeps_all = (
            plan.narrow is None or task.every_layer or bool(task.factors) or bool(model.architecture.input_layers)
        )
        has_deltas = [self.lowest_delta <= i < self.depth for i in range(self.depth + 1)]
        self.values = buffers([keeps_all] * self.depth + [True])
        self.deltas = [*buffers(has_deltas)[:-1], self.values[-1]]
        self._slopes = buffers(
            [need and (activations[i] in _SAVED_SLOPES or dropout[i] > 0) for i, need in enumerate(has_deltas)]
        )
        matrices = [model.layout.matrix(model.parameters, index) for index in range(self.depth)]
        return self._struct(
            "Layer",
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

    def _encoder(self, layers: InputLayers) -> Array:
        shapes = [self.model.architecture.weight_shapes[i] for i in (2, 0, 1)]
        scales, waves, table = (
            self._struct("Group", offset=offset, stride=padded(columns), rows=rows)
            for offset, (rows, columns) in zip(self.model.layout.offsets[self.depth :], shapes, strict=True)
        )
        swaps = self.task.swaps
        return self._struct(
            "Encoder",
            table_starts=self._upload(np.cumsum([0, *layers.embedding.levels], dtype=np.int32)),
            plain=layers.periodic.first,
            periodic=layers.periodic.columns,
            embedding=layers.embedding.width,
            scales=scales,
            waves=waves,
            table=table,
            unscaled=self._hold(self._gpu.empty(self.values[0].shape, self._dtype)) if self.trains_encoder else 0,
            swap_owners=self._upload(np.array(swaps.owners, np.int32)) if swaps else 0,
            swap_rate=swaps.rate if swaps else 0,
        )

    def _cut_tiles(self) -> tuple[list[Array], list[Array], list[Array]]:
        own: list[Array] = []
        others: list[Array] = []
        frozen: list[Array] = []
        for index, is_trained in enumerate(self.is_trained):
            if not is_trained:  # Its weights still count in the penalty.
                frozen.append(self._tiles(index, False, 0))
            elif index >= self.depth:
                is_table = index == len(self.is_trained) - 1
                others.append(self._tiles(index, False, 1 if is_table else self.plan.parts))
            elif self.plan.by_cublas[index]:
                own.append(self._tiles(index, True, self.plan.parts))
                others.append(self._tiles(index, False, 1))
            else:
                own.append(self._tiles(index, True, self.plan.parts))
                own.insert(0, self._tiles(index, False, self.plan.parts))  # the longer blocks start first
        return own, others, frozen

    def _tiles(self, index: int, is_bias: bool, parts: int) -> Array:
        layout, side = self.model.layout, self.plan.gradient_tile
        rows, columns = layout.shapes[index]
        first, end = (rows - 1, rows) if is_bias else (0, rows - 1)
        # An encoder's tile is no product's, so a narrow one can be tall.
        height = side if index < self.depth else side * max(side // max(columns, 1), 1)
        first_rows, first_columns = np.mgrid[first:end:height, 0:columns:side].reshape(2, -1).astype(np.int64)
        return self._struct(
            "Tile",
            len(first_rows),
            offset=layout.offsets[index] + first_rows * columns + first_columns,
            stride=columns,
            layer=index + 1,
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
            self.overflowed = self._gpu.zeros(1, np.int32)
            return source.fill(objective, loss=CODES["Loss"]["no_loss"], overflowed=address(self.overflowed))
        row_terms = divide_up(plan.chunk_rows, plan.scored_rows)
        slot_terms = row_terms + self.tile_count
        self.losses = self._gpu.empty(self.most_steps * divide_up(task.batch_rows, plan.chunk_rows), np.float64)
        with np.errstate(over="ignore"):
            settings = np.full(self.model.architecture.sizes[-1], task.loss.setting, self._dtype)
        return source.fill(
            objective,
            loss=CODES["Loss"][task.loss.name],
            settings=self._upload(settings),
            row_terms=row_terms,
            slot_terms=slot_terms,
            terms=self._hold(self._gpu.zeros(plan.window_chunks * slot_terms, np.float64)),
            losses=address(self.losses),
        )

    def _gradient(self) -> Array:
        gpu, plan, size = self._gpu, self.plan, self.model.layout.size
        self.parts = gpu.zeros((0 if self.updates_from_registers else plan.parts, size), self._dtype)
        return self._struct(
            "Gradient",
            parts=address(self.parts),
            vector_size=size,
            part_rows=divide_up(plan.chunk_rows, plan.parts),
            is_settled=self.is_settled,
            wide_total=self._hold(gpu.empty(size, np.float64)) if self.is_chunked else 0,
            squares=self._hold(gpu.empty(self.tile_count + 1, np.float64)) if self.task.clip_norm else 0,
            clip_norm=self.task.clip_norm or 0,
        )

    def _layout(self, name: str) -> np.dtype[np.void]:
        return source.structs(self._dtype)[name]

    def _struct(self, name: str, count: int = 1, /, **members: Any) -> Array:
        return source.new(name, self._dtype, count, **members)

    def _hold(self, array: DeviceArray) -> np.uint64:
        self._held.append(array)
        return address(array)

    def _upload(self, array: Array) -> np.uint64:
        return self._hold(arrays.upload(self._gpu, array))

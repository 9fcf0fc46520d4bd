"""The buffers of a pass or of training, and the `Job` that tells the kernels where they are.

A graph keeps no array alive, so everything that a launch points to is allocated here first, and held here. The
exceptions are the parameters, the optimizer's state and the data, which the caller holds.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusedmlp._backend.learner import lowest_tensor
from fusedmlp._cuda import arrays, source
from fusedmlp._cuda import plan as _plan
from fusedmlp._cuda.arrays import address
from fusedmlp._cuda.cache import Buffers
from fusedmlp._cuda.control import Control
from fusedmlp._cuda.gpu import DeviceArray, Gpu
from fusedmlp._cuda.layout import Layout, divide_up, padded
from fusedmlp._cuda.source import CODES
from fusedmlp._cuda.stages import Stage, stage_of
from fusedmlp._cuda.task import Task
from fusedmlp._cuda.tiles import cut_tiles
from fusedmlp._utils.typing import Array
from fusedmlp.layers import Embedding, Periodic

_KEPT_LOSSES = 4096  # of micro-batches, between two waits; a batch with more keeps them all
_VALUE_GIVES_SLOPE = ("identity", "relu", "leaky_relu", "sigmoid", "tanh", "elu")  # as `slope_from_value` has them


class Workspace:
    """For one network, or for several of one architecture. The first axis of each buffer runs over them.

    `values` and `deltas` have an entry for each of the kernels' tensors.
    """

    def __init__(
        self, gpu: Gpu, layout: Layout, parameters: Sequence[DeviceArray], task: Task, tf32: bool = False
    ) -> None:
        self.gpu, self.layout, self.task, self.tf32 = gpu, layout, task, tf32
        self.members = len(parameters)
        self.first_parameters = parameters[0]  # The others' are not held, or they would outlive their networks.
        architecture = self.architecture = layout.architecture
        self._dtype = architecture.dtype
        self._held = Buffers()
        plan = self.plan = _plan.make_plan(
            architecture, gpu, task.batch_rows, task.batches, self.members, task.every_layer, task.has_tangents
        )
        self.depth = len(plan.stages) - 1
        if any(plan.by_cublas):
            gpu.start_cublas()
            self.cublas_scratch = self._allocate((_plan.CUBLAS_SCRATCH_BYTES,), np.uint8)

        self.is_trained = [rate > 0 for rate, _, _ in task.factors]  # for each layer
        layers = architecture.weighted_layers
        trained = [layer for layer, trains in zip(layers, self.is_trained, strict=False) if trains]
        self.trained_periodic = next((layer for layer in trained if isinstance(layer, Periodic)), None)
        self.trained_embedding = next((layer for layer in trained if isinstance(layer, Embedding)), None)
        self.clears_gradient = self.trained_embedding is not None and task.lazy_layer is None
        if task.input_gradient or task.has_tangents:
            self.lowest_delta = 0
        elif task.factors and not task.is_gradient_given:
            self.lowest_delta = stage_of(plan.stages, lowest_tensor(architecture, task.factors))
        else:
            self.lowest_delta = self.depth
        encodes = plan.stages[1].kind == "encode"
        if task.swaps and not encodes:
            raise ValueError("swaps need input layers")
        pieces = divide_up(task.batch_rows, plan.micro_batch_rows)
        self.most_steps = max(_KEPT_LOSSES // pieces, 1) if task.batches > 1 else 1
        self.most_losses = self.most_steps * pieces
        self.is_reduced = task.rule is None or task.clip_norm is not None or pieces > 1
        has_other_kernels = any(plan.by_cublas) or encodes or task.is_gradient_given
        self.updates_from_registers = not (self.is_reduced or plan.parts > 1 or has_other_kernels)
        tiles, self.own_tiles, self.trained_tiles = cut_tiles(layout, plan, task)
        self.tile_count = len(tiles)

        self.control = Control(gpu, task, plan, self.members, self._dtype)
        self._held.append(self.control.on_device)
        vectors = np.array(list(map(address, parameters)), np.uint64)
        jobs = source.fill(
            self.control.jobs,
            depth=self.depth,
            layer_count=len(task.factors),
            first_held=plan.narrow.first_held if plan.narrow else 0,
            lowest_delta=max(self.lowest_delta, plan.narrow.lowest_delta if plan.narrow else 0),
            tile_count=self.tile_count,
            tensors=self._addresses(self._upload(self._tensors(vectors))),
            tiles=address(self._upload(tiles)) if self.tile_count else 0,
            parameters=vectors,
        )
        self._describe_objective(jobs["objective"])
        if encodes:
            self._describe_input_layers(jobs["input_layers"])
        if task.factors:
            self._describe_gradient(jobs["gradient"], has_micro_batches=pieces > 1)
        if task.rule:
            coefficient_bytes = 2 * len(task.factors) * source.structs(self._dtype)["Coefficients"].itemsize
            source.fill(
                jobs["optimizer"],
                factors=address(self._upload(np.array(task.factors, np.float64))),
                coefficients=self._addresses(self._allocate((coefficient_bytes,), np.uint8)),
                **task.rule._asdict(),
            )
        self.nbytes = self._held.nbytes

    def _tensors(self, vectors: Array) -> Array:
        """Return the kernels' structs, with a row for each of these vectors of parameters."""
        task, plan = self.task, self.plan
        keeps_all = not plan.narrow or plan.narrow.first_held or task.every_layer or task.factors or task.input_gradient
        self.values: list[DeviceArray] = []
        self.deltas: list[DeviceArray] = []
        tensors = source.fill(self._struct("Tensor", (self.members, self.depth + 1)), first_adder=-1, next_adder=-1)
        streams = {tensor: k for k, tensor in enumerate(self.architecture.dropout_tensors[: len(task.dropout)])}
        for i, (tensor, stage) in enumerate(zip(tensors.T, plan.stages, strict=True)):
            shape, is_last = (plan.micro_batch_rows, padded(stage.width)), i == self.depth
            stream = streams.get(stage.tensor)
            drops = stream is not None and task.dropout[stream] > 0
            has_values = is_last or (keeps_all and not (i == 0 and plan.stages[1].kind == "encode"))
            has_deltas = i >= self.lowest_delta and (task.has_tangents or not is_last)
            has_slopes = has_deltas and (stage.activation not in _VALUE_GIVES_SLOPE or drops)
            self.values.append(self._allocate(shape) if has_values else None)
            self.deltas.append(self._allocate(shape) if has_deltas else self.values[i] if is_last else None)
            source.fill(
                tensor,
                width=stage.width,
                activation=CODES["Activation"][stage.activation],
                values=self._addresses(self.values[i]),
                deltas=self._addresses(self.deltas[i]),
                slopes=self._addresses(self._allocate(shape) if has_slopes else None),
                skip=stage.skip,
                epsilon=stage.epsilon,
            )
            if drops and stream is not None:
                source.fill(tensor, dropouts=self.control.dropouts_of(stream), dropout_stream=stream)
            if stage.skip >= 0:
                tensor["next_adder"] = tensors["first_adder"][:, stage.skip]
                tensors["first_adder"][:, stage.skip] = i
            if stage.kind == "encode":
                embedding = self.architecture.embedding
                embedded = len(embedding.levels) * embedding.width if embedding and stage.embeds else 0
                tensor["first_embedded"] = stage.width - embedded
            if stage.layer >= 0:
                self._describe_parameters(tensor, stage, vectors)
            self._keep_unscaled(tensor, stage, i)
        return tensors

    def _describe_parameters(self, tensor: Array, stage: Stage, vectors: Array) -> None:
        (rows, columns), size = self.layout.shapes[stage.layer], self._dtype.itemsize
        tensor["weights"] = vectors + self.layout.offsets[stage.layer] * size
        if stage.layer in self.architecture.biased_layers:
            tensor["biases"] = tensor["weights"] + (rows - 1) * columns * size

    def _keep_unscaled(self, tensor: Array, stage: Stage, i: int) -> None:
        """Point a tensor at what the derivatives of its normalisation and its scale read."""
        is_trained = stage.layer >= 0 and bool(self.is_trained) and self.is_trained[stage.layer]
        shape = self.plan.micro_batch_rows, padded(stage.width)
        if stage.epsilon and (is_trained or i > self.lowest_delta):
            tensor["inverse_deviations"] = self._addresses(self._allocate(shape[:1]))
            tensor["unscaled"] = self._addresses(self._allocate(shape))
        elif stage.kind != "dense" and is_trained:
            tensor["unscaled"] = self._addresses(self.values[i - 1] if stage.kind == "rows" else self._allocate(shape))

    def _describe_input_layers(self, struct: Array) -> None:
        architecture, task, swaps = self.architecture, self.task, self.task.swaps
        levels = architecture.embedding.levels if architecture.embedding else ()
        for index, layer in enumerate(architecture.weighted_layers):
            if isinstance(layer, Periodic | Embedding):
                (rows, columns), offset = architecture.weight_shapes[index], self.layout.offsets[index]
                weights = struct["periodic" if isinstance(layer, Periodic) else "embedding"]
                source.fill(weights, offset=offset, stride=padded(columns), rows=rows, columns=columns)
            if isinstance(layer, Periodic):
                struct["first_periodic"] = layer.first
        source.fill(
            struct,
            first_code=architecture.inputs - len(levels),
            categories=len(levels),
            level_starts=address(self._upload(np.cumsum([0, *levels], dtype=np.int32))),
            clears_gradient=self.clears_gradient,
            swap_stream=len(architecture.dropout_tensors) + 1,
            swap_owners=address(self._upload(np.array(swaps.owners, np.int32))) if swaps else 0,
            swap_rate=swaps.rate if swaps else 0,
        )
        if self.trained_embedding and task.lazy_layer is not None:
            struct["new_levels"] = self._addresses(self._allocate((task.batch_rows, len(levels)), np.int32))
            struct["first_rows"] = self._addresses(self._allocate((sum(levels),), np.int32, is_zero=True))

    def _describe_objective(self, objective: Array) -> None:
        task, plan = self.task, self.plan
        self.overflowed = self._allocate((1,), np.int32, is_zero=True)
        source.fill(objective, output=CODES["Activation"][task.output], lanes=plan.lanes)
        if task.loss is None:
            self.loss_addresses = self._addresses(None)
            source.fill(objective, loss=CODES["Loss"]["no_loss"], overflowed=self._addresses(self.overflowed))
            return
        row_terms = divide_up(plan.micro_batch_rows, plan.scored_rows)
        term_count = row_terms + self.tile_count
        # In training, the flag for an overflow comes before the losses, so that one download fetches both.
        self.losses = self._allocate((1 + self.most_losses,), np.float64, is_zero=True)
        self.loss_addresses = self._addresses(self.losses) + 8
        with np.errstate(over="ignore"):
            settings = np.full(self.architecture.sizes[-1], task.loss.setting, self._dtype)
        source.fill(
            objective,
            loss=CODES["Loss"][task.loss.name],
            settings=address(self._upload(settings)),
            overflowed=self._addresses(self.losses if task.rule else None),
            row_terms=row_terms,
            term_count=term_count,
            terms=self._addresses(self._allocate((plan.window_length, term_count), np.float64, is_zero=True)),
        )

    def _describe_gradient(self, gradient: Array, has_micro_batches: bool) -> None:
        plan, size, clip_norm = self.plan, self.layout.size, self.task.clip_norm
        self.parts: DeviceArray = (
            None if self.updates_from_registers else self._allocate((plan.parts, size), is_zero=True)
        )
        source.fill(
            gradient,
            parts=self._addresses(self.parts),
            vector_size=size,
            part_rows=divide_up(plan.micro_batch_rows, plan.parts),
            is_reduced=self.is_reduced,
            wide_total=self._addresses(self._allocate((size,), np.float64) if has_micro_batches else None),
            squares=self._addresses(self._allocate((self.tile_count + 1,), np.float64) if clip_norm else None),
            clip_norm=clip_norm or 0,
        )

    def _struct(self, name: str, shape: tuple[int, ...]) -> Array:
        return np.zeros(shape, source.structs(self._dtype)[name])

    def _allocate(self, shape: tuple[int, ...], dtype: Any = None, is_zero: bool = False) -> DeviceArray:
        """Return a buffer of this shape for each network, by default of their float type."""
        self._held.append((self.gpu.zeros if is_zero else self.gpu.empty)((self.members, *shape), dtype or self._dtype))
        return self._held[-1]

    def _upload(self, array: Array) -> DeviceArray:
        self._held.append(arrays.upload(self.gpu, array))
        return self._held[-1]

    def _addresses(self, buffer: DeviceArray | None) -> Array:
        """Return the address of each network's share of a buffer, which is null for None."""
        step = 0 if buffer is None else buffer.nbytes // self.members
        return address(buffer) + step * np.arange(self.members, dtype=np.uint64)

"""The training step, and the passes that are parts of it, as a list of launches over a workspace's buffers."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fusedmlp._architecture.architecture import InputLayers
from fusedmlp._cuda import arrays
from fusedmlp._cuda.cublas import Gemm
from fusedmlp._cuda.gpu import DeviceArray, Launch
from fusedmlp._cuda.layout import divide_up, padded
from fusedmlp._cuda.plan import SUM_BYTES, product_shared_bytes
from fusedmlp._cuda.source import CONSTANTS, THREADS
from fusedmlp._cuda.workspace import Workspace

Calls = Iterator[Launch | Gemm]


class Launches:
    """Makes the lists for a workspace. Each kernel serves all of its networks at once."""

    def __init__(self, space: Workspace) -> None:
        self._space, self._plan = space, space.plan
        self._layout = self._space.layout
        architecture = self._layout.architecture
        self._sizes, self._dtype = architecture.sizes, architecture.dtype
        self._input_layers, self._first_dense = architecture.input_layers, architecture.first_dense

    def of_window(self, rows: Sequence[int], ends_batch: Sequence[bool]) -> list[Launch | Gemm]:
        """Return the calls for consecutive micro-batches of these sizes."""
        calls = [call for i, count in enumerate(rows) for call in self._micro_batch(i, count, ends_batch[i])]
        if self._space.task.loss is not None:
            calls.append(self._launch("record_losses", len(rows), SUM_BYTES))
        return calls

    def _micro_batch(self, micro: int, rows: int, ends_batch: bool) -> Calls:
        """`micro` is the micro-batch's place in its window."""
        space, narrow = self._space, self._plan.narrow
        ends_step = space.task.rule is not None and bool(ends_batch)
        scoring_blocks = divide_up(rows, self._plan.scored_rows) + ends_step  # one more prepares the update
        if self._input_layers:
            yield self._forward_input_layers(micro, rows, self._input_layers)
        elif not narrow or narrow.first_held:
            yield self._launch("gather", self._quad_blocks(rows, 0), 0, micro)
        for i in range(1, (narrow.first_held if narrow else space.depth) + 1):
            yield from self._forward(micro, rows, i)
        if narrow:
            yield self._launch(
                "propagate_narrow", scoring_blocks, narrow.shared_bytes, micro, narrow.groups, narrow.pitch
            )
        else:
            yield self._launch("score", scoring_blocks, SUM_BYTES, micro)
        for i in reversed(range(space.lowest_delta, narrow.lowest_delta if narrow else space.depth)):
            yield from self._backward(micro, rows, i)

        if space.updates_from_registers:
            yield self._product("gradient", self._plan.gradient_tile, space.tile_count, micro, True)
            return
        if space.trained_tiles:
            yield from self._gradient(micro, rows)
        if ends_step:
            if space.task.clip_norm is not None:
                yield self._launch("find_clip_scale", 1, SUM_BYTES, space.trained_tiles)
            yield self._launch("update", space.tile_count, SUM_BYTES, micro)

    def _forward_input_layers(self, micro: int, rows: int, layers: InputLayers) -> Launch:
        embedding_quads = padded(sum(layers.embedding.levels)) * padded(layers.embedding.width) // 4
        threads = max(rows * padded(self._sizes[0]), embedding_quads if self._space.trains_input_layers else 0)
        return self._launch("forward_input_layers", divide_up(threads, THREADS), 0, micro)

    def _input_layer_gradient(self, micro: int, layers: InputLayers) -> Launch:
        embedding_blocks = len(layers.embedding.levels) * layers.embedding.width
        warps = self._sizes[0] + layers.periodic.cosines * layers.periodic.columns
        blocks = embedding_blocks + divide_up(warps * CONSTANTS["WARP"], THREADS)
        shared = THREADS * (self._dtype.itemsize + 4)  # a term and a level for each thread
        return self._launch("input_layer_gradient", blocks, shared, micro, embedding_blocks, parts=self._plan.parts)

    def _forward(self, micro: int, rows: int, i: int) -> Calls:
        if self._plan.by_cublas[i - 1]:
            space = self._space
            weights = self._weights(space.first_parameters, i)
            yield self._gemm("NN", space.values[i - 1][0, :rows], weights, space.values[i][0, :rows])
            yield self._launch("finish_forward", self._quad_blocks(rows, i), 0, micro, i)
        else:
            yield self._product("forward", self._plan.tiles[i], self._tile_blocks(rows, i), micro, i)

    def _backward(self, micro: int, rows: int, i: int) -> Calls:
        if self._plan.by_cublas[i]:
            space = self._space
            weights = self._weights(space.first_parameters, i + 1)
            yield self._gemm("NT", space.deltas[i + 1][0, :rows], weights, space.deltas[i][0, :rows])
            yield self._launch("finish_backward", self._quad_blocks(rows, i), 0, micro, i)
        else:
            yield self._product("backward", self._plan.tiles[i], self._tile_blocks(rows, i), micro, i)

    def _gradient(self, micro: int, rows: int) -> Calls:
        plan = self._plan
        if self._space.own_tiles:
            yield self._product("gradient", plan.gradient_tile, self._space.own_tiles, micro, False, parts=plan.parts)
        if self._input_layers and self._space.trains_input_layers:
            yield self._input_layer_gradient(micro, self._input_layers)
        space = self._space
        for i, by_cublas in enumerate(plan.by_cublas, 1):
            if by_cublas and space.is_trained[self._first_dense + i - 1]:
                result = self._weights(space.parts[0, 0], i)
                yield self._gemm("TN", space.values[i - 1][0, :rows], space.deltas[i][0, :rows], result)
        if self._space.is_reduced:
            yield self._launch("reduce_parts", self._space.trained_tiles, SUM_BYTES, micro)

    def _gemm(self, transposes: str, left: DeviceArray, right: DeviceArray, result: DeviceArray) -> Gemm:
        return Gemm(transposes, left, right, result, self._space.cublas_scratch, self._space.tf32)

    def _weights(self, vector: DeviceArray, i: int) -> DeviceArray:
        """View the weights that produce tensor i."""
        return self._layout.matrix(vector, self._first_dense + i - 1)[:-1]

    def _quad_blocks(self, rows: int, i: int) -> int:
        return divide_up(rows * padded(self._sizes[i]) // 4, THREADS)

    def _tile_blocks(self, rows: int, i: int) -> int:
        return divide_up(rows, self._plan.tiles[i]) * divide_up(self._sizes[i], self._plan.tiles[i])

    def _product(self, name: str, tile: int, blocks: int, *arguments: Any, parts: int = 1) -> Launch:
        kernel = f"{name}_{'small' if tile == CONSTANTS['SMALL_TILE'] else 'large'}"
        return self._launch(kernel, blocks, product_shared_bytes(tile, self._dtype.itemsize), *arguments, parts=parts)

    def _launch(self, kernel: str, blocks: int, shared_bytes: int, *arguments: Any, parts: int = 1) -> Launch:
        """Every kernel of a step takes the jobs first, and its whole numbers as `int`."""
        typed = (np.int32(argument) if isinstance(argument, int) else argument for argument in arguments)
        jobs = arrays.address(self._space.control.on_device)
        return Launch(kernel, (blocks, parts, self._space.members), shared_bytes, (jobs, *typed))

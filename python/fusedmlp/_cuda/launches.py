"""The training step, and the passes that are parts of it, as a list of launches over a workspace's buffers."""

from collections.abc import Iterator, Sequence

import numpy as np

from fusedmlp._cuda import arrays
from fusedmlp._cuda.cublas import Gemm
from fusedmlp._cuda.gpu import DeviceArray, Launch
from fusedmlp._cuda.layout import divide_up, padded
from fusedmlp._cuda.plan import SUM_BYTES, lanes_for, product_shared_bytes
from fusedmlp._cuda.source import CODES, CONSTANTS, THREADS
from fusedmlp._cuda.workspace import Workspace

Calls = Iterator[Launch | Gemm]

_VALUES, _TANGENTS, _DELTAS = (CODES["Pass"][name] for name in ("values", "tangents", "deltas"))


class Launches:
    """Makes the lists for a workspace. Each kernel serves all of its networks at once.

    Below, `micro` is a micro-batch's place in its window, and i is a stage or the tensor that it writes.
    """

    def __init__(self, space: Workspace) -> None:
        self._space, self._plan, self._stages = space, space.plan, space.plan.stages
        self._itemsize = space.architecture.dtype.itemsize

    def of_window(self, sizes: Sequence[tuple[int, int]]) -> list[Launch | Gemm]:
        """Return the calls for consecutive micro-batches, from each one's rows and whether it ends its batch."""
        calls = [call for micro, size in enumerate(sizes) for call in self._micro_batch(micro, *size)]
        if self._space.task.loss is not None:
            calls.append(self._launch("record_losses", len(sizes), SUM_BYTES))
        return calls

    def _micro_batch(self, micro: int, rows: int, ends_batch: int) -> Calls:
        space, task = self._space, self._space.task
        ends_step = task.rule is not None and bool(ends_batch)
        if task.is_gradient_given:
            yield self._launch("start_update", 1, 0, micro)
        else:
            yield from self._propagate(micro, rows, ends_step)
        if space.updates_from_registers:
            yield self._product("gradient", self._plan.gradient_tile, space.tile_count, micro, True)
            return
        if space.trained_tiles and not task.is_gradient_given:
            yield from self._gradient(micro, rows)
        if space.trained_tiles and space.is_reduced:
            yield self._launch("reduce_parts", space.trained_tiles, SUM_BYTES, micro)
        if ends_step:
            if task.clip_norm is not None:
                yield self._launch("find_clip_scale", 1, SUM_BYTES, space.trained_tiles)
            yield self._launch("update", space.tile_count, SUM_BYTES, micro)
            if task.has_average and task.lazy_layer is not None and self._embedding_quads():
                yield self._launch("average_embedding", divide_up(self._embedding_quads(), THREADS), 0, micro)

    def _propagate(self, micro: int, rows: int, ends_step: bool) -> Calls:
        """Take the rows forward, and then any deltas back or any tangents forward."""
        space, narrow = self._space, self._plan.narrow
        scoring_blocks = divide_up(rows, self._plan.scored_rows) + ends_step  # one more prepares the update
        if self._stages[1].kind != "encode" and (not narrow or narrow.first_held):
            yield self._launch("gather", self._quad_blocks(rows, 0), 0, micro)
        for i in range(1, (narrow.first_held if narrow else space.depth) + 1):
            yield from self._forward(micro, rows, i, _VALUES)
        if space.task.has_tangents:
            yield self._launch("gather_tangents", self._quad_blocks(rows, 0), 0, micro)
            for i in range(1, space.depth + 1):
                yield from self._forward(micro, rows, i, _TANGENTS)
            yield self._launch("finish_tangents", scoring_blocks, 0, micro)
            return
        if narrow:
            shape = narrow.groups, narrow.pitch
            yield self._launch("propagate_narrow", scoring_blocks, narrow.shared_bytes, micro, *shape)
        else:
            yield self._launch("score", scoring_blocks, SUM_BYTES, micro)
        for i in reversed(range(space.lowest_delta, narrow.lowest_delta if narrow else space.depth)):
            yield from self._backward(micro, rows, i)

    def _forward(self, micro: int, rows: int, i: int, finds: int) -> Calls:
        space, stage = self._space, self._stages[i]
        if stage.kind == "encode":
            threads = max(rows * padded(stage.width), self._embedding_quads() * space.clears_gradient)
            yield self._launch("forward_input_layers", divide_up(threads, THREADS), 0, micro, i, finds)
        elif stage.kind == "rows":
            yield self._by_rows(micro, rows, i, finds)
        elif self._plan.by_cublas[i]:
            buffers, weights = space.values if finds == _VALUES else space.deltas, self._weights(i)
            yield self._gemm("NN", buffers[i - 1][0, :rows], weights, buffers[i][0, :rows])
            yield self._launch("finish_product", self._quad_blocks(rows, i), 0, micro, i, finds)
        else:
            yield self._product("forward", self._plan.tiles[i], self._tile_blocks(rows, i), micro, i, finds)

    def _backward(self, micro: int, rows: int, i: int) -> Calls:
        deltas, above = self._space.deltas, self._stages[i + 1]
        if above.kind == "encode":
            yield self._launch(
                "backward_input_layers", divide_up(rows * padded(self._stages[i].width), THREADS), 0, micro
            )
        elif above.kind == "rows":
            yield self._by_rows(micro, rows, i, _DELTAS)
        elif self._plan.by_cublas[i + 1]:
            yield self._gemm("NT", deltas[i + 1][0, :rows], self._weights(i + 1), deltas[i][0, :rows])
            yield self._launch("finish_product", self._quad_blocks(rows, i), 0, micro, i, _DELTAS)
        else:
            yield self._product("backward", self._plan.tiles[i], self._tile_blocks(rows, i), micro, i)

    def _gradient(self, micro: int, rows: int) -> Calls:
        space, plan = self._space, self._plan
        if space.own_tiles:
            yield self._product("gradient", plan.gradient_tile, space.own_tiles, micro, False, parts=plan.parts)
        periodic, embedding = space.trained_periodic, space.trained_embedding
        embedding_blocks = len(embedding.levels) * embedding.width if embedding else 0
        warps = periodic.cosines * periodic.columns if periodic else 0
        if blocks := embedding_blocks + divide_up(warps * CONSTANTS["WARP"], THREADS):
            shared = THREADS * (self._itemsize + 4)  # a term and a level for each thread
            yield self._launch("input_layer_gradient", blocks, shared, micro, embedding_blocks, parts=plan.parts)
        for i, stage in enumerate(self._stages):
            if plan.by_cublas[i] and space.is_trained[stage.layer]:
                result = space.layout.matrix(space.parts[0, 0], stage.layer)[:-1]
                yield self._gemm("TN", space.values[i - 1][0, :rows], space.deltas[i][0, :rows], result)

    def _by_rows(self, micro: int, rows: int, i: int, finds: int) -> Launch:
        lanes = lanes_for(padded(self._stages[i].width) // 4)
        blocks = divide_up(rows * lanes, THREADS)
        if finds == _VALUES:
            return self._launch("forward_rows", blocks, 0, micro, i, lanes)
        return self._launch("differentiate_rows", blocks, 0, micro, i, lanes, finds)

    def _gemm(self, transposes: str, left: DeviceArray, right: DeviceArray, result: DeviceArray) -> Gemm:
        return Gemm(transposes, left, right, result, self._space.cublas_scratch, self._space.tf32)

    def _weights(self, i: int) -> DeviceArray:
        return self._space.layout.matrix(self._space.first_parameters, self._stages[i].layer)[:-1]

    def _embedding_quads(self) -> int:
        embedding = self._space.architecture.embedding
        return sum(embedding.levels) * padded(embedding.width) // 4 if embedding else 0

    def _quad_blocks(self, rows: int, i: int) -> int:
        return divide_up(rows * padded(self._stages[i].width) // 4, THREADS)

    def _tile_blocks(self, rows: int, i: int) -> int:
        return divide_up(rows, self._plan.tiles[i]) * divide_up(self._stages[i].width, self._plan.tiles[i])

    def _product(self, name: str, tile: int, blocks: int, *arguments: int, parts: int = 1) -> Launch:
        kernel = f"{name}_{'small' if tile == CONSTANTS['SMALL_TILE'] else 'large'}"
        return self._launch(kernel, blocks, product_shared_bytes(tile, self._itemsize), *arguments, parts=parts)

    def _launch(self, kernel: str, blocks: int, shared_bytes: int, *arguments: int, parts: int = 1) -> Launch:
        """Every kernel of a step takes the jobs, and then numbers of 32 bits."""
        jobs = arrays.address(self._space.control.on_device)
        return Launch(kernel, (blocks, parts, self._space.members), shared_bytes, (jobs, *map(np.int32, arguments)))

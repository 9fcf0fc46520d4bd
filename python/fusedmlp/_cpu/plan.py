"""How rows are cut up and shared among threads.

The order of a sum follows the micro-batches and their parts, so only the shapes may decide those. The rest of a plan
changes no result.
"""

import math
from typing import NamedTuple, TypeGuard

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.problem import Problem
from fusedmlp._cpu import threads
from fusedmlp._utils.arrays import Csr, Inputs
from fusedmlp.losses import Loss

_MICRO_BATCH_BYTES = 4 << 20  # of workspace, which should stay in the last-level cache
_MOST_MICRO_BATCH_BYTES = 256 << 20
_MOST_MICRO_BATCH_WORK = 1 << 31  # multiply-adds in a forward pass; Ctrl-C is seen only between micro-batches
_LEAST_MICRO_BATCH_ROWS = 512  # With fewer, each of many threads would get only a tile or two.
_MOST_MICRO_BATCH_ROWS = 4096
_MOST_PART_ROWS = 256  # the engine's DEPTH_BLOCK
_LEAST_PART_ROWS = 32  # with fewer, storing and adding the parts' gradients shows in the time
_MOST_PARTS = 32
_MOST_RUNNING_TERMS = 64  # parts that may be added up in the network's own float type
_LEAST_SPLIT_WEIGHTS = 16_384  # for each thread, to pay for two more loops a step
_UNITS_PER_ROW = 8  # of the first layer, for prediction to share it out by units
_AMPLE_PART_ROWS = 64  # Below this many rows a part, use at most two parts.
# What other work costs, in multiply-adds: updating a weight, and a row's gathering and scoring in each of three passes.
_UPDATE_WORK, _ROW_WORK = 16, 500
READING_ROWS = 5  # Loading the weights into the cache adds about this many rows' time to a pass.
_BLOCK_WEIGHTS = 64 * 64  # in a task of the update, roughly
_TUNING_RANGE = 8  # The best thread count may be this many times higher or lower than the estimate.
_LEAST_TUNED_EPOCH = 20_000_000  # multiply-adds; in a shorter epoch, starting the spare threads would cost too much
_ROW_SHARE = 0.6  # of a step's time that goes to the row tasks, roughly; the rest goes to the blocks of weights


class Plan(NamedTuple):
    """The engine's `Job` explains the terms."""

    threads: int
    micro_batch_rows: int
    part_rows: int
    gradient_by_part: bool = False  # each row task finds its part's gradient, and the weight tasks only add them up
    private_rows: bool = False  # each thread reuses its own slots
    first_layer_by_units: bool = False
    wide_total: bool = False
    tuned_from: int = 0  # the count to start from, if it is to be tuned up to `threads`

    @property
    def for_engine(self) -> tuple[int, ...]:
        """The last arguments of the engine's workspaces."""
        return self[:-1]


class Planner:
    """Makes plans for one architecture."""

    def __init__(self, architecture: Architecture, panel_width: int) -> None:
        sizes, widths, itemsize = architecture.sizes, architecture.widths, architecture.dtype.itemsize
        weights = list(map(math.prod, architecture.weight_shapes))
        embedding = architecture.embedding
        self._embedded = sum(embedding.levels) * embedding.width if embedding else 0  # No row reads all of these.
        self._weights = sum(weights) - self._embedded
        self._first_weights, self._first_width = sizes[0] * sizes[1], sizes[1]  # of the first dense layer
        self._reads_sparse = architecture.reads_sparse
        self._panel_width = panel_width
        self._row_values = 2 * sum(sizes) - sizes[0] - sizes[-1]  # the values and deltas that a gradient reads
        self._dense_micro_batch = _micro_batch_rows(sum(widths) * itemsize, self._weights)
        self._sparse_micro_batch = _micro_batch_rows(sum(widths[1:]) * itemsize, sum(weights[1:]))
        self._short_plans: dict[tuple[int, int], Plan] = {}  # cached, since planning would slow so short a call
        # So few rows need no plan: they fit in one micro-batch, and are not worth a second thread.
        worth_one_thread = 2 * threads.WORK_PER_THREAD_IN_A_CALL // (self._weights + _ROW_WORK) - READING_ROWS
        self.few_rows = min(worth_one_thread, self._dense_micro_batch, _MOST_PART_ROWS)

    def forward(self, inputs: Inputs, n_threads: int | None) -> Plan:
        """Plan a forward pass. It sums nothing over rows, so only Ctrl-C bounds its micro-batches."""
        rows, row_work = inputs.shape[0], self._row_work(inputs)
        count = threads.choose(n_threads, (rows + READING_ROWS) * row_work / threads.WORK_PER_THREAD_IN_A_CALL)
        if rows <= _MOST_PART_ROWS and rows <= self._dense_micro_batch and not self._stays_sparse(inputs):
            if (rows, count) not in self._short_plans:
                # Every core can cache weights that do not change, so a split by units pays only for few rows.
                few = rows * _UNITS_PER_ROW <= self._first_width * (count - 1)
                by_units = few and self._splits_by_units(rows, count)
                self._short_plans[rows, count] = Plan(count, rows, rows, first_layer_by_units=by_units)
            return self._short_plans[rows, count]
        size = self._micro_batch(inputs, rows)
        if size >= _MOST_PART_ROWS:  # Then there is room for each thread to have that many slots.
            size = min(max(int(count * _MOST_MICRO_BATCH_WORK / row_work), size), rows)
        return Plan(count, size, size, private_rows=size > count * _MOST_PART_ROWS)

    def derivatives(self, inputs: Inputs, directions: int, n_threads: int | None) -> Plan:
        """Plan a forward pass, and then a pass in each of so many directions."""
        rows, row_work = inputs.shape[0], (1 + directions) * (self._weights + _ROW_WORK)
        count = threads.choose(n_threads, (rows + READING_ROWS) * row_work / threads.WORK_PER_THREAD_IN_A_CALL)
        interruptible = max(_MOST_MICRO_BATCH_WORK // row_work, 1)
        size = min(rows, self._dense_micro_batch, count * min(interruptible, _MOST_PART_ROWS))
        return Plan(count, size, size)

    def update_threads(self, n_threads: int | None) -> int:
        """Choose the threads for an update by itself."""
        work = _UPDATE_WORK * (self._weights + self._embedded)
        return threads.choose(n_threads, work / threads.WORK_PER_THREAD_IN_A_CALL)

    def loss(self, problem: Problem, n_threads: int | None) -> Plan:
        """Plan a forward pass with a loss."""
        count, size = self.forward(problem.inputs, n_threads).threads, self._micro_batch(problem.inputs, problem.rows)
        return Plan(count, size, size, private_rows=isinstance(problem.loss, Loss) and size > count * _MOST_PART_ROWS)

    def gradient(self, problem: Problem, n_threads: int | None) -> Plan:
        """Plan the gradient of all the rows."""
        worthwhile = self._micro_batch_work(problem.inputs, problem.rows, False) / threads.WORK_PER_THREAD_IN_A_CALL
        return self._backward(problem, problem.rows, threads.choose(n_threads, worthwhile), False)

    def steps(self, problem: Problem, batch_rows: int, n_threads: int | None, lazy: bool = False) -> Plan:
        """Plan training on batches of this size, with or without a lazy layer."""
        work = self._micro_batch_work(problem.inputs, batch_rows, lazy)
        worthwhile = work / threads.WORK_PER_THREAD_IN_A_STEP
        plan = self._backward(problem, batch_rows, threads.choose(n_threads, worthwhile), lazy)
        if n_threads is None and work * (problem.rows // batch_rows) >= _LEAST_TUNED_EPOCH:
            most = threads.choose(None, worthwhile * _TUNING_RANGE)
            if most > max(worthwhile / _TUNING_RANGE, 1):
                return plan._replace(threads=most, tuned_from=plan.threads)
        return plan

    def _backward(self, problem: Problem, batch_rows: int, count: int, lazy: bool) -> Plan:
        size = self._micro_batch(problem.inputs, batch_rows)
        if self._stays_sparse(problem.inputs):
            plan = Plan(count, size, min(size, _MOST_PART_ROWS))
        else:
            # A loss in Python and a lazy layer's gradient each need the rows of the whole micro-batch at once.
            may_be_private = isinstance(problem.loss, Loss) and not lazy
            plan = self._share_out(size, count, self._weights + (0 if lazy else self._embedded), may_be_private)
        return plan._replace(wide_total=True) if batch_rows > _MOST_RUNNING_TERMS * plan.part_rows else plan

    def _share_out(self, size: int, count: int, weights: int, may_be_private: bool) -> Plan:
        # Threads must pass one another either their rows' values or their parts' gradients. From this many
        # rows a part, the gradients are the smaller.
        least_rows = max(weights / self._row_values, _LEAST_PART_ROWS)
        parts = 2 if size >= 2 * least_rows else 1
        while parts < _MOST_PARTS and size >= 2 * parts * max(least_rows, _AMPLE_PART_ROWS):
            parts *= 2
        part_rows = min(-(-size // parts), _MOST_PART_ROWS)
        parts = -(-size // part_rows)
        if parts > 1 and size >= parts * least_rows and _parts_keep_threads_busy(parts, count, weights):
            return Plan(count, size, part_rows, gradient_by_part=True, private_rows=may_be_private)
        return Plan(count, size, part_rows, first_layer_by_units=self._splits_by_units(size, count))

    def _splits_by_units(self, size: int, count: int) -> bool:
        """Tell whether it pays to pass the rows between threads, and leave the first layer's weights where they are."""
        busiest = -(-self._first_width // (count * self._panel_width)) * self._panel_width
        return (
            count > 1
            and self._first_weights >= count * _LEAST_SPLIT_WEIGHTS
            and size <= min(self._first_width, _MOST_PART_ROWS)
            and busiest <= 1.15 * self._first_width / count
        )

    def _stays_sparse(self, inputs: Inputs) -> TypeGuard[Csr]:
        return isinstance(inputs, Csr) and self._reads_sparse

    def _micro_batch(self, inputs: Inputs, rows: int) -> int:
        return min(self._sparse_micro_batch if self._stays_sparse(inputs) else self._dense_micro_batch, rows)

    def _micro_batch_work(self, inputs: Inputs, batch_rows: int, lazy: bool) -> float:
        passes = self._micro_batch(inputs, batch_rows) * self._row_work(inputs)
        return 3 * passes + _UPDATE_WORK * (min(self._weights, passes) if lazy else self._weights + self._embedded)

    def _row_work(self, inputs: Inputs) -> float:
        """Return the multiply-adds of one row's forward pass."""
        if not self._stays_sparse(inputs):
            return self._weights + _ROW_WORK
        absent = inputs.shape[1] - int(inputs.starts[-1]) / inputs.shape[0]
        return self._weights + _ROW_WORK - absent * self._first_width


def _parts_keep_threads_busy(parts: int, count: int, weights: int) -> bool:
    """Compare the busiest thread's share of a step with what it would be if blocks of weights were shared out."""
    blocks = weights // _BLOCK_WEIGHTS + 1
    by_blocks = _ROW_SHARE / count + (1 - _ROW_SHARE) * -(-blocks // count) / blocks
    return -(-parts // count) / parts <= 1.1 * by_blocks


def _micro_batch_rows(value_bytes: int, weights: int) -> int:
    row_bytes = 2 * value_bytes  # with the deltas
    efficient = min(
        max(_MICRO_BATCH_BYTES // row_bytes // _LEAST_MICRO_BATCH_ROWS, 1) * _LEAST_MICRO_BATCH_ROWS,
        _MOST_MICRO_BATCH_ROWS,
    )
    interruptible = max(_MOST_MICRO_BATCH_WORK // max(weights, 1), _LEAST_PART_ROWS)
    return max(min(efficient, interruptible, _MOST_MICRO_BATCH_BYTES // row_bytes), 1)

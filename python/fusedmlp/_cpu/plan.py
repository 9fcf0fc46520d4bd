"""How rows are cut up and shared among threads.

Sums follow the chunks and their parts, so only the shapes may decide those. The rest of a plan changes no result.
"""

from typing import NamedTuple

from fusedmlp._architecture import Architecture
from fusedmlp._arrays import Csr, Inputs
from fusedmlp._cpu import threads
from fusedmlp._problem import Problem
from fusedmlp.losses import Loss

_CHUNK_BYTES = 4 << 20  # of workspace, which should stay in the last-level cache
_MOST_CHUNK_BYTES = 256 << 20
_MOST_CHUNK_WORK = 1 << 30  # multiply-adds in a forward pass; Ctrl-C is seen only between chunks
_MOST_CHUNK_ROWS = 4096
_MOST_PART_ROWS = 256  # the engine's DEPTH_BLOCK
_LEAST_PART_ROWS = 32  # with fewer, storing and adding the parts' gradients shows in the time
_MOST_PARTS = 32
_MOST_RUNNING_TERMS = 64  # parts that may be added up in the network's own float type
_LEAST_SPLIT_WEIGHTS = 16_384  # for each thread, to pay for two more loops a step
_UPDATE_ROWS = 8  # updating a weight costs about as much as this many multiply-adds


class Plan(NamedTuple):
    """The engine's `Job` explains the terms."""

    threads: int
    chunk_rows: int
    part_rows: int
    gradient_by_part: bool = False  # each row task finds its part's gradient, and the weight tasks only add them up
    private_rows: bool = False  # each thread reuses its own slots
    first_layer_by_units: bool = False
    wide_total: bool = False


class Planner:
    """Makes plans for one architecture."""

    def __init__(self, architecture: Architecture, panel_width: int) -> None:
        sizes, weights = architecture.sizes, [fan_in * fan_out for fan_in, fan_out in architecture.shapes]
        self._weights, self._first_weights, self._first_width = sum(weights), weights[0], sizes[1]
        self._panel_width = panel_width
        self._row_values = 2 * sum(sizes) - sizes[0] - sizes[-1]  # the values and deltas that a gradient reads
        self._dense_chunk = _chunk_rows(sum(sizes) * architecture.dtype.itemsize, sum(weights))
        self._sparse_chunk = _chunk_rows(sum(sizes[1:]) * architecture.dtype.itemsize, sum(weights[1:]))
        # So few rows need no plan: they fit in one chunk, and are not worth a second thread.
        self.few_rows = min(2 * threads.WORK_PER_THREAD_IN_A_CALL // self._weights, self._dense_chunk, _MOST_PART_ROWS)

    def forward(self, inputs: Inputs, n_threads: int | None) -> Plan:
        """Plan a forward pass."""
        rows = inputs.shape[0]
        count = threads.choose(n_threads, rows * self._row_work(inputs) / threads.WORK_PER_THREAD_IN_A_CALL)
        chunk = self._chunk(inputs, rows)
        return Plan(count, chunk, chunk, private_rows=chunk > count * _MOST_PART_ROWS)

    def loss(self, problem: Problem, n_threads: int | None) -> Plan:
        """Plan a forward pass with a loss."""
        plan = self.forward(problem.inputs, n_threads)
        return plan if isinstance(problem.loss, Loss) else plan._replace(private_rows=False)

    def gradient(self, problem: Problem, batch_rows: int, n_threads: int | None, work_per_thread: float) -> Plan:
        """Plan the gradient of batches of this size."""
        chunk = self._chunk(problem.inputs, batch_rows)
        work = 3 * chunk * self._row_work(problem.inputs) + _UPDATE_ROWS * self._weights
        count = threads.choose(n_threads, work / work_per_thread)
        plan = self._share_out(chunk, count, isinstance(problem.inputs, Csr), isinstance(problem.loss, Loss))
        return plan._replace(wide_total=True) if batch_rows > _MOST_RUNNING_TERMS * plan.part_rows else plan

    def _share_out(self, chunk: int, count: int, sparse: bool, built_in_loss: bool) -> Plan:
        if sparse:
            return Plan(count, chunk, min(chunk, _MOST_PART_ROWS))

        # Threads must pass one another either their rows' values or their parts' gradients. From this many
        # rows a part, the gradients are the smaller.
        least_rows = max(self._weights / self._row_values, _LEAST_PART_ROWS)
        parts = 1
        while parts < _MOST_PARTS and chunk >= 2 * parts * least_rows:
            parts *= 2
        part_rows = min(-(-chunk // parts), _MOST_PART_ROWS)
        keeps_threads_busy = parts % count == 0 or parts >= 4 * count
        if parts > 1 and part_rows >= least_rows and keeps_threads_busy:
            # A loss in Python comes between the forward and backward passes of the whole chunk.
            return Plan(count, chunk, part_rows, gradient_by_part=True, private_rows=built_in_loss)
        return Plan(count, chunk, part_rows, first_layer_by_units=self._splits_by_units(chunk, count))

    def _splits_by_units(self, chunk: int, count: int) -> bool:
        """Tell whether it pays to pass the rows between threads, and leave the first layer's weights where they are."""
        busiest = -(-self._first_width // (count * self._panel_width)) * self._panel_width
        return (
            count > 1
            and self._first_weights >= count * _LEAST_SPLIT_WEIGHTS
            and chunk <= min(self._first_width, _MOST_PART_ROWS)
            and busiest <= 1.15 * self._first_width / count
        )

    def _chunk(self, inputs: Inputs, rows: int) -> int:
        return min(self._sparse_chunk if isinstance(inputs, Csr) else self._dense_chunk, rows)

    def _row_work(self, inputs: Inputs) -> float:
        """Return the multiply-adds of one row's forward pass."""
        if not isinstance(inputs, Csr):
            return self._weights
        absent = inputs.shape[1] - int(inputs.starts[-1]) / inputs.shape[0]
        return self._weights - absent * self._first_width


def _chunk_rows(value_bytes: int, weights: int) -> int:
    row_bytes = 2 * value_bytes  # with the deltas
    efficient = min(max(_CHUNK_BYTES // row_bytes // _MOST_PART_ROWS, 1) * _MOST_PART_ROWS, _MOST_CHUNK_ROWS)
    interruptible = max(_MOST_CHUNK_WORK // max(weights, 1), _LEAST_PART_ROWS)
    return max(min(efficient, interruptible, _MOST_CHUNK_BYTES // row_bytes), 1)

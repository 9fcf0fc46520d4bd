"""Takes batches through a workspace, a window of micro-batches at a time."""

import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import lru_cache

import numpy as np

from fusedmlp._backend.protocols import Steps
from fusedmlp._cuda import source
from fusedmlp._cuda.feed import Feed
from fusedmlp._cuda.launches import Launches
from fusedmlp._cuda.workspace import Workspace
from fusedmlp._utils.typing import Array

_MOST_GRAPHS = 64


class Runner:
    """A window runs launch by launch when its shape is new, and as a graph from then on."""

    def __init__(self, space: Workspace) -> None:
        self.space, self.control, self.nbytes = space, space.control, space.nbytes
        self.recorded = 0  # the micro-batches whose losses have yet to be read
        self.has_overflowed = False  # whether a step, up to the last wait, may have left a number that is not finite
        self._launches = Launches(space)
        self._graphs: dict[Hashable, Callable[[], None] | None] = {}  # None for a shape that has come up once

    def cut(self, rows: int, batch_rows: int, steps: Steps | None = None, count: int = 1) -> Array:
        """Return the kernels' `Step` for each micro-batch of `count` of these steps, or else of the first batch."""
        first = 0 if steps is None else steps.first_position
        entries, step = _cut(rows, batch_rows, self.space.plan.micro_batch_rows, first, count)
        if steps is not None:
            entries = np.ndarray(len(entries), entries.dtype, bytearray(entries.tobytes()))  # quicker than `copy`
            entries["rate"] = steps.rates[step]
            entries["l2"] = steps.l2[step]
            entries["dropout_key"] = steps.dropout_key
            if steps.fades is not None:
                entries["fade"] = steps.fades[step]
        return entries

    def windows(self, feed: Feed, entries: Array, order: Array | None = None) -> Iterator[slice]:
        """Enqueue these micro-batches, for every network. After each window, yield its rows' positions."""
        length = self.space.plan.window_length
        for start in range(0, len(entries), length):
            window = entries[start : start + length] if len(entries) > length else entries
            positions = rows_of(window)
            rows = range(positions.start, positions.stop) if order is None else order[positions]
            self.load(range(self.space.members), feed, window, rows)
            self.enqueue(len(window))
            yield positions

    def load(self, members: Iterable[int], feed: Feed, window: Array, rows: range | Array) -> None:
        """Give some networks the micro-batches of the next window, which read these rows of their data."""
        if feed.is_streamed:
            feed.bring(rows)
        order = None if feed.is_streamed or isinstance(rows, range) else rows
        for member in members:
            self.control.set_steps(member, window, order, feed.is_streamed or order is not None)

    def enqueue(self, length: int) -> None:
        """Enqueue a window of this many micro-batches, once the control has every network's."""
        space, control = self.space, self.control
        control.send(space.loss_addresses, self.recorded)
        if space.task.loss is not None:
            self.recorded += length
        # For a group, one graph serves every mixture of sizes, since a block with nothing to do returns at once.
        shape = control.sizes[0, :length].tobytes() if space.members == 1 else length
        if graph := self._graphs.get(shape):
            graph()
            return
        sizes = (
            control.sizes[0, :length].tolist() if space.members == 1 else [(space.plan.micro_batch_rows, 1)] * length
        )
        calls, dtype = self._launches.of_window(sizes), space.architecture.dtype
        if shape in self._graphs:
            self._graphs[shape] = graph = space.gpu.capture(calls, dtype)
            graph()
        else:
            space.gpu.run(calls, dtype)
            if len(self._graphs) < _MOST_GRAPHS:
                self._graphs[shape] = None

    def sum_losses(self, loss: float = 0.0) -> float:
        """Wait for the windows so far. Add their losses to `loss` one by one, so that no split changes a bit."""
        space, count = self.space, self.recorded
        self.recorded = 0
        # A download must be contiguous, so a group's buffer comes whole.
        is_whole = space.members > 1 or space.most_losses == count
        [fetched] = space.gpu.download(space.losses if is_whole else space.losses[:, : 1 + count])
        self.has_overflowed = any(fetched[:, 0].tobytes())
        for terms in fetched[:, 1 : 1 + count].tolist():
            for term in terms:
                loss += term
        return loss


class Pace:
    """Enqueued steps cannot be cancelled. So as many go between two waits as fit the time, going by those before."""

    def __init__(self) -> None:
        self._seconds_a_step = math.inf
        self._start = 0.0

    def start(self, seconds: float, most: int, window: int) -> int:
        """Return how many steps to enqueue now: whole windows, at least one."""
        self._start = time.perf_counter()
        return max(int(min(max(seconds, 0) / self._seconds_a_step, most)) // window, 1) * window

    def stop(self, steps: int) -> None:
        """Take note that this many have ended."""
        self._seconds_a_step = (time.perf_counter() - self._start) / steps


def rows_of(window: Array) -> slice:
    """Return the rows that some consecutive micro-batches read."""
    firsts = window["first_row"]
    return slice(firsts.item(0), firsts.item(-1) + window["micro"]["rows"].item(-1))


@lru_cache(32)
def _cut(rows: int, batch_rows: int, micro_batch_rows: int, first_position: int, count: int) -> tuple[Array, Array]:
    """Return a `Step` for each micro-batch of `count` batches, and the number of its batch."""
    starts = first_position + batch_rows * np.arange(count)
    sizes = np.minimum(rows - starts, batch_rows)
    step, piece = np.nonzero(np.arange(0, batch_rows, micro_batch_rows) < sizes[:, None])
    done = piece * micro_batch_rows
    left, positions = sizes[step] - done, starts[step] + done
    # Neither struct has a member of the network's float type.
    entries = source.new("Step", np.dtype(np.float64), len(step), position=positions, first_row=positions, fade=1)
    source.fill(
        entries["micro"],
        batch_rows=sizes[step],
        rows=np.minimum(left, micro_batch_rows),
        rows_before=done,
        ends_batch=left <= micro_batch_rows,
    )
    entries.flags.writeable = False
    return entries, step

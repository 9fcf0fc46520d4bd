"""Takes batches through a workspace, a window of micro-batches at a time."""

from collections.abc import Callable, Iterator

import numpy as np

from fusedmlp._backend.protocols import Steps
from fusedmlp._cuda import source
from fusedmlp._cuda.gpu import Gemm, Launch
from fusedmlp._cuda.launches import Launches
from fusedmlp._cuda.workspace import Workspace
from fusedmlp._utils.typing import Array


class Runner:
    """A window runs launch by launch when its shape is new, and as a graph from then on."""

    def __init__(self, space: Workspace, rows: int) -> None:
        self._space, self._rows, self._launches = space, rows, Launches([space])
        self._gpu, self._dtype = space.gpu, space.architecture.dtype
        self._calls: dict[bytes, list[Launch | Gemm]] = {}
        self._graphs: dict[bytes, Callable[[], None]] = {}

    def windows(self, steps: Steps | None = None) -> Iterator[slice]:
        """Enqueue these steps, or else all the rows as one batch. After each window, yield its rows' positions."""
        space = self._space
        micro_batches, all_entries = self.cut(steps or Steps(0, np.zeros(1), np.zeros(1), 0))
        for start in range(0, len(micro_batches), space.plan.window_length):
            window, entries = (
                array[start : start + space.plan.window_length] for array in (micro_batches, all_entries)
            )
            positions = self.upload(window, entries)
            self._enqueue(window)
            yield positions

    def upload(self, window: Array, entries: Array) -> slice:
        """Send what changes between replays of a window: its rows or their order, and its steps."""
        first, end = int(entries["position"][0]), int(entries["position"][-1] + window["rows"][-1])
        entries["first_row"] = entries["position"] + (self._space.feed.bring(first, end) - first)
        self._space.fade_dropout(entries["fade"])
        self._gpu.send(self._space.steps[: len(entries)], entries.view(np.uint8).reshape(len(entries), -1))
        return slice(first, end)

    def sum_losses(self, windows: list[slice], loss: float = 0.0) -> float:
        """Wait for these windows, and add their losses to `loss` one by one, so that no split changes a bit."""
        count = sum(len(range(w.start, w.stop, self._space.plan.micro_batch_rows)) for w in windows)
        with np.errstate(all="ignore"):
            return float(np.cumsum(np.r_[loss, self._space.losses[:count].get()])[-1])

    def cut(self, steps: Steps) -> tuple[Array, Array]:
        """Return the kernels' `MicroBatch` and `Step` for each micro-batch of these steps."""
        plan, batch_rows = self._space.plan, self._space.task.batch_rows
        starts = steps.first_position + batch_rows * np.arange(len(steps.rates))
        sizes = np.minimum(self._rows - starts, batch_rows)
        step, piece = np.nonzero(np.arange(0, batch_rows, plan.micro_batch_rows) < sizes[:, None])
        done, index = piece * plan.micro_batch_rows, np.arange(len(step))
        left = sizes[step] - done
        micro_batches = source.new(
            "MicroBatch",
            self._dtype,
            len(step),
            batch_rows=sizes[step],
            rows=np.minimum(left, plan.micro_batch_rows),
            index=index % plan.window_length,
            starts_batch=piece == 0,
            ends_batch=left <= plan.micro_batch_rows,
        )
        all_entries = source.new(
            "Step",
            self._dtype,
            len(step),
            position=starts[step] + done,
            record=index,
            rate=steps.rates[step],
            l2=steps.l2[step],
            fade=1 if steps.fades is None else steps.fades[step],
            dropout_key=np.uint64(steps.dropout_key),
        )
        return micro_batches, all_entries

    def _enqueue(self, window: Array) -> None:
        shape = window.tobytes()
        if shape not in self._calls:
            self._calls[shape] = self._launches.of_window(window)
        elif shape not in self._graphs and not any(self._space.plan.by_cublas):
            self._graphs[shape] = self._gpu.capture(self._calls[shape], self._dtype)
        if shape in self._graphs:
            self._graphs[shape]()
        else:
            self._gpu.run(self._calls[shape], self._dtype)

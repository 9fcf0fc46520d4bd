"""All that a graph reads and that may change between its replays, in one block, so that one upload sends it."""

from typing import Any

import numpy as np

from fusedmlp._cuda import source
from fusedmlp._cuda.arrays import address
from fusedmlp._cuda.feed import DataSet, Feed
from fusedmlp._cuda.gpu import DeviceArray, Gpu
from fusedmlp._cuda.plan import Plan
from fusedmlp._cuda.task import Task
from fusedmlp._utils.typing import Array


class Control:
    """For each network, its `Job`, and a window's steps, dropout and order of rows. The arrays are the host's copy.

    It remembers what it was given last, so that a call like the one before sends nothing.
    """

    def __init__(self, gpu: Gpu, task: Task, plan: Plan, members: int, dtype: np.dtype[Any]) -> None:
        structs, length = source.structs(dtype), plan.window_length
        fields: list[Any] = [
            ("jobs", structs["Job"], (members,)),
            ("steps", structs["Step"], (members, length)),
            ("dropouts", structs["Dropout"], (members, len(task.dropout), length)),
            ("order", np.int64, (members, plan.window_rows if task.is_shuffled else 0)),
        ]
        self._gpu = gpu
        self._dropout = task.dropout if any(task.dropout) else None
        self._block = np.zeros((), np.dtype(fields, align=True))
        self._bytes = self._block.reshape(1).view(np.uint8)
        self.on_device = gpu.empty(len(self._bytes), np.uint8)
        self.jobs, self.steps, self._dropouts, self._order = (self._block[name] for name, _, _ in fields)
        self._orders = self.addresses(self._order) * task.is_shuffled
        self.jobs["steps"] = self.addresses(self.steps)
        self._losses = self.jobs["objective"]["losses"]
        # Each micro-batch's `rows` and `ends_batch`, which are neighbours in the struct.
        rows = self.steps["micro"]["rows"]
        self.sizes = np.lib.stride_tricks.as_strided(rows, (*rows.shape, 2), (*rows.strides, rows.itemsize))
        self._first_rows, self._step_fades = self.steps["first_row"], self.steps["fade"]
        self._step_bytes = self.steps.view(np.uint8)  # NumPy copies bytes much faster than structs.
        self._given: dict[tuple[str, int], Any] = {}
        self._is_sent = False

    def addresses(self, view: Array) -> Array:
        """Return where each network's share of a view of the host's copy lies on the device."""
        offset = view.ctypes.data - self._bytes.ctypes.data
        return address(self.on_device) + offset + view.strides[0] * np.arange(len(view), dtype=np.uint64)

    def dropouts_of(self, stream: int) -> Array:
        """Return the address of one tensor's dropouts, for each network."""
        return self.addresses(self._dropouts[:, stream])

    def set_data(self, member: int, feed: Feed, weight_scale: float = 1.0) -> None:
        """Say where a network's rows are."""
        if self._is_new("data", member, (feed.description, feed.is_streamed, weight_scale)):
            members = dict(zip(DataSet._fields, feed.description, strict=True))
            order = 0 if feed.is_streamed else self._orders[member]
            source.fill(self.jobs["data"][member, ...], **members, order=order, weight_scale=weight_scale)

    def set_state(self, member: int, state: dict[str, DeviceArray]) -> None:
        """Say where a network's optimizer keeps its state, by the names that the kernels' `Optimizer` has."""
        pointers = [0 if array is None else array.data.ptr for array in state.values()]
        if self._is_new("state", member, pointers):
            source.fill(self.jobs["optimizer"][member, ...], **dict(zip(state, pointers, strict=True)))

    def set_steps(
        self, member: int, steps: Array, order: Array | None = None, counts_from_window: bool = False
    ) -> None:
        """Give a network its next micro-batches, and any order for their rows. It idles in the rest of the window."""
        if order is not None:
            self._order[member, : len(order)] = order
            self._is_sent = False
        data = steps.tobytes()
        if not self._is_new("steps", member, (data, counts_from_window)):
            return
        self._step_bytes[member].data[: len(data)] = data
        if len(steps) < self.steps.shape[1]:
            self.sizes[member, len(steps) :] = 0
        if counts_from_window and (first := self._first_rows.item(member, 0)):
            self._first_rows[member] -= first
        if self._dropout and self._is_new("fades", member, self._step_fades[member].tobytes()):
            rates = np.outer(self._dropout, self._step_fades[member])
            source.fill(self._dropouts[member], rate=rates, scale=1 / (1 - rates))

    def send(self, first_losses: Array, recorded: int) -> None:
        """Upload the block. Each network's losses will follow this many others from its address."""
        if self._is_new("recorded", 0, recorded):
            self._losses[:] = first_losses + 8 * recorded
        if not self._is_sent:
            self._gpu.send(self.on_device, self._bytes)
            self._is_sent = True

    def _is_new(self, part: str, member: int, value: object) -> bool:
        if self._given.get((part, member)) == value:
            return False
        self._given[part, member], self._is_sent = value, False
        return True

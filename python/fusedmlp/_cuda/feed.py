"""How a data set's rows reach the kernels: all at once, or a window at a time."""

from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from fusedmlp._backend.problem import Problem
from fusedmlp._cuda import arrays, source
from fusedmlp._cuda.gpu import DeviceArray, Gpu
from fusedmlp._utils import arrays as _arrays
from fusedmlp._utils.arrays import View
from fusedmlp._utils.typing import Array

_BLOCK_BYTES = 16 << 20  # converted on the host at a time
_MOST_OF_FREE_MEMORY = 0.75  # the rest is for the workspace and the checkpoints


class DataSet(NamedTuple):
    """What the kernels read for each row. Each field is None, an array on the host or the device, or a `View`."""

    inputs: Any
    labels: Any = None
    targets: Any = None
    sample_weights: Any = None
    input_rows: Any = None  # each row's place in `inputs`, if that is a matrix on the device that others share

    @classmethod
    def of(cls, problem: Problem) -> Self:
        """Take a problem's arrays."""
        labels, targets = (problem.targets, None) if problem.targets.ndim == 1 else (None, problem.targets)
        return cls(problem.inputs, labels, targets, problem.sample_weight)

    @property
    def rows(self) -> int:
        """The number of rows."""
        rows: int = (self.inputs if self.input_rows is None else self.input_rows).shape[0]
        return rows

    def types(self, dtype: np.dtype[Any]) -> tuple[np.dtype[Any], ...]:
        """Return the type that the kernels read each array in."""
        return dtype, np.dtype(np.int32), dtype, np.dtype(np.float64), np.dtype(np.int64)


def is_on_host(array: object) -> bool:
    """Tell an array that has yet to go to the device."""
    return isinstance(array, np.ndarray | View)


def upload_if_it_fits(gpu: Gpu, data: DataSet, dtype: np.dtype[Any]) -> DataSet:
    """Return the data on the device, or else as it was."""
    rows, pairs = data.rows, zip(data, data.types(dtype), strict=True)
    size = sum(int(np.prod(array.shape)) * kind.itemsize for array, kind in pairs if is_on_host(array))
    if is_on_host(data.inputs) and size > _MOST_OF_FREE_MEMORY * gpu.free_bytes():
        return data
    uploaded = _make_room(gpu, data, rows, dtype)
    _send(gpu, uploaded, data, range(rows))
    return uploaded


class Feed:
    """Readies up to `capacity` rows at a time, in the order given, if any. That order may change between calls."""

    def __init__(self, gpu: Gpu, data: DataSet, order: Array | None, capacity: int, dtype: np.dtype[Any]) -> None:
        self._gpu = gpu
        self._data = data
        self._order = order
        self._is_streamed = is_on_host(data.inputs)
        self._readable = _make_room(gpu, data, capacity, dtype) if self._is_streamed else data
        self._readable_order = None if order is None or self._is_streamed else gpu.empty(capacity, np.int64)

    def describe(self, weight_scale: float) -> Array:
        """Return the kernels' `Data`."""
        inputs, *others = self._readable
        pointers = dict(zip(DataSet._fields[1:], map(arrays.address, others), strict=True))
        order, matrix = arrays.address(self._readable_order), arrays.as_matrix(inputs)
        return source.new("Data", inputs.dtype, inputs=matrix, order=order, weight_scale=weight_scale, **pointers)

    def bring(self, first: int, end: int) -> int:
        """Ready the rows at these positions, and return where the kernels will find the first."""
        if self._is_streamed:
            rows = range(first, end) if self._order is None else self._order[first:end]
            _send(self._gpu, self._readable, self._data, rows)
        elif self._order is not None and self._readable_order is not None:
            self._gpu.send(self._readable_order[: end - first], self._order[first:end])
        else:
            return first
        return 0


def _make_room(gpu: Gpu, data: DataSet, rows: int, dtype: np.dtype[Any]) -> DataSet:
    pairs = zip(data, data.types(dtype), strict=True)
    return DataSet(*(gpu.empty((rows, *c.shape[1:]), kind) if is_on_host(c) else c for c, kind in pairs))


def _send(gpu: Gpu, targets: DataSet, data: DataSet, rows: range | Array) -> None:
    """Copy these rows of the host's arrays to the start of the device's."""
    for target, array in zip(targets, data, strict=True):
        if is_on_host(array):
            block_rows = max(_BLOCK_BYTES * len(target) // target.nbytes, 1)
            for first in range(0, len(rows), block_rows):
                _send_block(gpu, target[first:], array, rows[first : first + block_rows])


def _send_block(gpu: Gpu, target: DeviceArray, array: Array | View, rows: range | Array) -> None:
    if isinstance(array, np.ndarray):
        block = _arrays.cast(array[rows.start : rows.stop] if isinstance(rows, range) else array[rows], target.dtype)
    elif isinstance(rows, range):
        block = array.read(rows.start, rows.stop, target.dtype)
    else:
        block = replace(array, rows=rows if array.rows is None else array.rows[rows]).read(0, len(rows), target.dtype)
    gpu.send(target[: len(rows)], block)

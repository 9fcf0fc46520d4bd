"""How a data set's rows reach the kernels: all at once, or a window at a time."""

import math
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from fusedmlp._backend.problem import Problem
from fusedmlp._cuda import arrays
from fusedmlp._cuda.cache import Buffers, Cache
from fusedmlp._cuda.gpu import Gpu
from fusedmlp._utils import arrays as _arrays
from fusedmlp._utils.arrays import View
from fusedmlp._utils.typing import Array

_BLOCK_BYTES = 4 << 20  # converted on the host at a time
_MOST_CACHED_BYTES = 16 << 20  # The room for a larger data set is freed with its problem.
_LABEL, _WEIGHT, _ROW = map(np.dtype, (np.int32, np.float64, np.int64))
_ON_HOST = (np.ndarray, View)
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
        return dtype, _LABEL, dtype, _WEIGHT, _ROW


def is_on_host(array: object) -> bool:
    """Tell an array that has yet to go to the device."""
    return isinstance(array, _ON_HOST)


class Feed:
    """A data set, and the arrays on the device from which the kernels read it.

    The host's arrays get room there for `capacity` rows, which it holds. With fewer than all, the data is streamed.
    """

    __slots__ = ("_data", "_gpu", "_lease", "description", "is_streamed", "readable")

    def __init__(self, gpu: Gpu, cache: Cache, data: DataSet, dtype: np.dtype[Any], capacity: int | None) -> None:
        self._gpu = gpu
        self._data = data
        self.is_streamed = capacity is not None
        rows = data.rows if capacity is None else capacity
        shapes = tuple([(rows, *array.shape[1:]) if isinstance(array, _ON_HOST) else None for array in data])

        def allocate() -> Buffers:
            needs = list(zip(shapes, data.types(dtype), strict=True))
            size = sum(math.prod(shape) * kind.itemsize for shape, kind in needs if shape)
            if capacity is None and shapes[0] and size > _MOST_OF_FREE_MEMORY * gpu.free_bytes():
                raise _NoRoomError
            return Buffers(gpu.empty(shape, kind) if shape else None for shape, kind in needs)

        self._lease = cache.lease(shapes, allocate, _MOST_CACHED_BYTES)
        room = self._lease.item
        inputs, *others = self.readable = [array if room[i] is None else room[i] for i, array in enumerate(data)]
        # These are members of the kernels' `Data`, which are named like the fields of a `DataSet`.
        self.description = arrays.as_matrix(inputs), *[0 if array is None else array.data.ptr for array in others]

    def bring(self, rows: range | Array) -> None:
        """Copy these rows of the host's arrays to the start of their room."""
        for target, array in zip(self._lease.item, self._data, strict=True):
            if target is None:
                continue
            if target.nbytes <= _BLOCK_BYTES:
                self._gpu.send(target, _read(array, rows, target.dtype))
                continue
            block_rows = max(_BLOCK_BYTES * len(target) // target.nbytes, 1)
            for first in range(0, len(rows), block_rows):
                self._gpu.send(target[first:], _read(array, rows[first : first + block_rows], target.dtype))


class _NoRoomError(Exception):
    """A data set is too large to be on the device all at once."""


def upload_if_it_fits(gpu: Gpu, cache: Cache, data: DataSet, dtype: np.dtype[Any]) -> Feed | DataSet:
    """Return a feed that has all the data on the device, or else the data as it was."""
    try:
        feed = Feed(gpu, cache, data, dtype, None)
    except _NoRoomError:
        return data
    feed.bring(range(data.rows))
    return feed


def _read(array: Array | View, rows: range | Array, dtype: np.dtype[Any]) -> Array:
    if isinstance(array, np.ndarray):
        return _arrays.cast(array[rows.start : rows.stop] if isinstance(rows, range) else array[rows], dtype)
    if isinstance(rows, range):
        return array.read(rows.start, rows.stop, dtype)
    return replace(array, rows=rows if array.rows is None else array.rows[rows]).read(0, len(rows), dtype)

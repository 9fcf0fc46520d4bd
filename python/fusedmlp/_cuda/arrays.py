"""Plain arrays on a GPU: moving, copying and scanning them. Call these inside `Gpu.active`."""

from typing import Any

import numpy as np

from fusedmlp._cuda import source
from fusedmlp._cuda.cache import Buffers
from fusedmlp._cuda.gpu import DeviceArray, Gpu, Launch
from fusedmlp._cuda.layout import divide_up
from fusedmlp._utils.typing import Array


def address(array: DeviceArray | None) -> int:
    """Return a pointer, which is null for None. It does not keep the array alive."""
    return 0 if array is None else int(array.data.ptr)


def as_matrix(array: DeviceArray) -> tuple[int, int, int]:
    """Describe an array of two dimensions, with any strides, by the members of the kernels' `Matrix`."""
    row_step, column_step = array.strides
    return array.data.ptr, row_step // array.itemsize, column_step // array.itemsize


def upload(gpu: Gpu, array: Array) -> DeviceArray:
    """Copy an array to the device. Structs arrive as bytes."""
    plain = np.ascontiguousarray(array.view(np.uint8) if array.dtype.names else array)
    copy = gpu.empty(array.shape if plain.dtype == array.dtype else plain.shape, plain.dtype)
    gpu.send(copy, plain)
    return copy


def duplicate(gpu: Gpu, array: DeviceArray) -> DeviceArray:
    """Copy a contiguous array."""
    copy = gpu.empty(array.shape, array.dtype)
    gpu.copy(copy, array)
    return copy


def for_each(gpu: Gpu, count: int, kernel: str, dtype: np.dtype[Any], *arguments: Any) -> None:
    """Launch a kernel on this many threads, rounded up to whole blocks."""
    if count:
        gpu.run([Launch(kernel, (divide_up(count, source.THREADS), 1, 1), 0, arguments)], dtype)


def copy_matrix(gpu: Gpu, target: DeviceArray, matrix: DeviceArray) -> None:
    """Copy a matrix with any strides into one with contiguous rows."""
    into = address(target), target.strides[0] // target.itemsize
    for_each(gpu, matrix.size, "copy_matrix", matrix.dtype, *as_matrix(matrix), *into, *matrix.shape)


def contiguous(gpu: Gpu, view: DeviceArray) -> DeviceArray:
    """Copy a matrix, or a contiguous vector, out of a larger array."""
    if view.ndim == 1:
        return duplicate(gpu, view)
    copy = gpu.empty(view.shape, view.dtype)
    copy_matrix(gpu, copy, view)
    return copy


def read_view(
    gpu: Gpu, matrix: DeviceArray, rows: Array | None, offset: Array, factor: Array, dtype: np.dtype[Any]
) -> DeviceArray:
    """Return what a `View` of this matrix would read. The other arrays are on the host."""
    wide = matrix.astype(np.result_type(matrix.dtype, dtype), copy=False)
    target = gpu.empty((len(matrix if rows is None else rows), matrix.shape[1]), wide.dtype)
    uploaded = [None if array is None else upload(gpu, array) for array in (rows, offset, factor)]
    arguments = *as_matrix(wide), *map(address, (*uploaded, target)), *target.shape
    for_each(gpu, target.size, "read_view", wide.dtype, *arguments)
    return target.astype(dtype, copy=False)


def is_finite(gpu: Gpu, *arrays: DeviceArray) -> bool:
    """Return whether these matrices, or contiguous vectors, are free of NaN and infinity."""
    lease = gpu.cache.lease("flag", lambda: Buffers([gpu.zeros(1, np.int32)]))
    [flag] = lease.item
    for array in arrays:
        matrix = (*as_matrix(array), *array.shape) if array.ndim == 2 else (address(array), 0, 1, 1, array.size)
        for_each(gpu, array.size, "find_overflow", array.dtype, *matrix, address(flag))
    if is_set := gpu.download(flag)[0][0]:
        lease.keep()  # The next borrower needs one that is clear.
    return not is_set

"""Plain arrays on a GPU: moving, copying and scanning them. Call these inside `Gpu.active`."""

from typing import Any

import numpy as np

from fusedmlp._cuda import source
from fusedmlp._cuda.gpu import DeviceArray, Gpu, Launch
from fusedmlp._cuda.layout import divide_up
from fusedmlp._utils.typing import Array


def address(array: DeviceArray | None) -> np.uint64:
    """Return a pointer, which is null for None. It does not keep the array alive."""
    return np.uint64(0 if array is None else array.data.ptr)


def as_matrix(array: DeviceArray) -> Array:
    """Describe an array of two dimensions, with any strides, as the kernels' `Matrix`."""
    row_step, column_step = (stride // array.itemsize for stride in array.strides)
    return source.new("Matrix", array.dtype, data=address(array), row_step=row_step, column_step=column_step)


def upload(gpu: Gpu, array: Array) -> DeviceArray:
    """Copy an array to the device. Structs arrive as bytes."""
    plain = array.view(np.uint8) if array.dtype.names else array
    copy = gpu.empty(plain.shape, plain.dtype)
    copy.set(plain)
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
    counts = map(np.int64, (target.strides[0] // target.itemsize, *matrix.shape))
    for_each(gpu, matrix.size, "copy_matrix", matrix.dtype, as_matrix(matrix), address(target), *counts)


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
    arguments = as_matrix(wide), *map(address, (*uploaded, target)), *map(np.int64, target.shape)
    for_each(gpu, target.size, "read_view", wide.dtype, *arguments)
    return target.astype(dtype, copy=False)


def is_finite(gpu: Gpu, *arrays: DeviceArray) -> bool:
    """Return whether these matrices, or contiguous vectors, are free of NaN and infinity."""
    found = gpu.zeros(1, np.int32)
    for array in arrays:
        matrix = array if array.ndim == 2 else array.reshape(1, -1)
        counts = map(np.int64, matrix.shape)
        for_each(gpu, matrix.size, "find_overflow", matrix.dtype, as_matrix(matrix), *counts, address(found))
    return not found.get()[0]

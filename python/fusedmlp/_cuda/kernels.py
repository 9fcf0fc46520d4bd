"""`fusedmlp.kernels` on a GPU. Arguments are checked arrays, on the host or the device.

A result is on the device if any argument is.
"""

from typing import Any

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._cuda import arrays
from fusedmlp._cuda.feed import is_on_host
from fusedmlp._cuda.gpu import DeviceArray, Gpu
from fusedmlp._cuda.plan import lanes_for
from fusedmlp._cuda.replica import CudaReplica
from fusedmlp._cuda.source import CODES
from fusedmlp._utils import arrays as _arrays
from fusedmlp._utils.typing import Array


def matmul(gpu: Gpu, left: Array, right: Array, dtype: np.dtype[Any]) -> Array:
    """Multiply two matrices, as the forward pass of one layer whose weights are `right`."""
    with gpu.active():
        if not (is_on_host(left) and is_on_host(right)):
            left = _on_device(gpu, left, dtype, "K")
        if left.size == 0 or right.size == 0:
            shape = len(left), right.shape[1]
            return np.zeros(shape, dtype) if is_on_host(left) else gpu.zeros(shape, dtype)
        layer = CudaReplica(Architecture.dense(right.shape, (), "identity", dtype), gpu)
        arrays.copy_matrix(gpu, layer.layout.matrix(layer.parameters, 0), _on_device(gpu, right, dtype, "K"))
    results = layer.forward(left, "identity", False, None, ieee=True)
    assert results is not None
    return results[0]


def activation(gpu: Gpu, name: str, x: Array, derivative: bool) -> Array:
    """Apply an activation, or its derivative."""
    settings = np.int64(x.size), np.int32(CODES["Activation"][name]), np.int32(derivative)
    return _map(gpu, "apply_activation", x.size, x, *settings)


def softmax(gpu: Gpu, x: Array) -> Array:
    """Apply the softmax along the last axis."""
    columns = max(x.shape[-1], 1)
    rows, lanes = x.size // columns, lanes_for(columns)
    return _map(gpu, "apply_softmax", rows * lanes, x, np.int64(rows), np.int32(columns), np.int32(lanes))


def _map(gpu: Gpu, kernel: str, threads: int, x: Array, *settings: Any) -> Array:
    dtype = np.result_type(x.dtype, np.float32)
    with gpu.active():
        source, target = _on_device(gpu, x, dtype, "C"), gpu.empty(x.shape, dtype)
        arrays.for_each(gpu, threads, kernel, dtype, arrays.address(source), arrays.address(target), *settings)
        gpu.wait()  # The library that lent `x` may reuse its memory on a stream of its own.
        result: Array = target.get() if is_on_host(x) else target
    return result


def _on_device(gpu: Gpu, array: Any, dtype: np.dtype[Any], order: str) -> DeviceArray:
    if is_on_host(array):
        return arrays.upload(gpu, _arrays.cast(array, dtype))
    return array.astype(dtype, order=order, copy=False)

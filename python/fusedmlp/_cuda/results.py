"""The arrays that a pass returns, which lie where its inputs did. Call these inside `Gpu.active`."""

from typing import Any

import numpy as np

from fusedmlp._cuda import arrays
from fusedmlp._cuda.feed import is_on_host
from fusedmlp._cuda.gpu import DeviceArray, Gpu
from fusedmlp._utils import machine
from fusedmlp._utils.typing import Array


def new_result(gpu: Gpu, inputs: object, rows: int, columns: int, dtype: np.dtype[Any]) -> Any:
    """Return an empty matrix."""
    if not is_on_host(inputs):
        return gpu.empty((rows, columns), dtype)
    if (size := rows * columns * dtype.itemsize) > machine.SURELY_FITS:
        machine.require_memory(size, f"A result of shape {rows, columns}", "Pass fewer rows.")
    return np.empty((rows, columns), dtype)


def export(gpu: Gpu, positions: slice, pairs: list[tuple[Any, DeviceArray]], flags: DeviceArray) -> bool:
    """Copy a workspace's buffers to these rows of their results. With the same wait, tell whether a flag is set."""
    rows = positions.stop - positions.start
    if isinstance(pairs[0][0], np.ndarray):
        fetched, *buffers = gpu.download(flags, *[buffer for _, buffer in pairs])
        for (result, _), buffer in zip(pairs, buffers, strict=True):
            result[..., positions, :] = buffer[:, :rows, : result.shape[-1]]
    else:
        for result, buffer in pairs:
            arrays.copy_matrix(gpu, result[positions], buffer[0, :rows, : result.shape[1]])
        [fetched] = gpu.download(flags)
    return any(fetched.tobytes())


def fill_with_nan(gpu: Gpu, result: Array | DeviceArray) -> None:
    """Mark a result as overflowed."""
    if isinstance(result, np.ndarray):
        result.fill(np.nan)
    else:
        result.data.memset_async(0xFF, result.nbytes)
        gpu.wait()

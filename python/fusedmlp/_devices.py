"""Devices by name, and the way into each backend. The CUDA backend loads when it is first asked for."""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.protocols import Learner, Replica
from fusedmlp._cpu import isa, threads
from fusedmlp._cpu import replica as cpu_replica
from fusedmlp._cpu.learner import CpuLearner
from fusedmlp._errors import ArgumentError
from fusedmlp._utils import arrays as _arrays
from fusedmlp._utils import checks
from fusedmlp._utils.typing import Array

if TYPE_CHECKING:
    from fusedmlp._cuda.gpu import Gpu

_TRAININGS_ON_A_GPU = 32  # A step of a small network fills only a few of its multiprocessors.


def full_name(device: object) -> str:
    """Check a `device` argument, without looking for the device. Return "cpu" or a name such as "cuda:0"."""
    name = _spelt_in_full(device) if isinstance(device, str) else None
    if name is None:
        checks.refuse("device", device, "'cpu', 'cuda' or a numbered GPU such as 'cuda:1'")
    return name


@lru_cache(64)  # The pattern would show in the time of a short call.
def _spelt_in_full(device: str) -> str | None:
    match = re.fullmatch(r"cpu|cuda(?::([0-9]{1,9}))?", device)
    return None if match is None else "cpu" if device == "cpu" else f"cuda:{int(match[1] or 0)}"


def find_gpu(device: str) -> Gpu | None:
    """Return the GPU that `device` names, or None for the CPU. Raise `DeviceError` if it cannot be used."""
    return None if isinstance(device, str) and device == "cpu" else _require_gpu(device)


def numeric(name: str, value: Any, device: str) -> Any:
    """Return an array of real numbers: a CuPy view if `value` lies on this GPU, and otherwise NumPy's."""
    array = _view_on_gpu(name, value, device)
    return _arrays.numeric(name, value) if array is None else array


def as_inputs(name: str, value: Any, architecture: Architecture, device: str) -> _arrays.Inputs:
    """Check the shape and type of an input matrix, which may lie on this GPU."""
    # This is the fast path. The full checks would dominate the time of a prediction for one row.
    if type(value) is np.ndarray and value.dtype is architecture.dtype:
        _arrays.require_shape(name, value, architecture.inputs)
        return value
    if device == "cpu" or (matrix := _view_on_gpu(name, value, device)) is None:
        if not takes_sparse(device) and _arrays.is_sparse(value):
            raise ArgumentError(_arrays.SPARSE_ON_A_GPU)
        return _arrays.as_inputs(name, value, architecture.inputs, architecture.dtype)
    _arrays.require_shape(name, matrix, architecture.inputs)
    inputs: Array = matrix
    if matrix.dtype != architecture.dtype:
        with _require_gpu(device).active():
            inputs = matrix.astype(architecture.dtype, copy=False)
    return inputs


def require_finite(name: str, inputs: Any, dtype: np.dtype[Any]) -> None:
    """Raise for the first element of an input matrix that is not finite, wherever the matrix lies."""
    _arrays.require_finite(name, inputs if _arrays.gpu_holding(inputs) is None else inputs.get(), dtype)


def is_surely_finite(array: Any, dtype: np.dtype[Any], n_threads: int | None) -> bool:
    """Return True if a quick look shows every value to be finite in `dtype`. False leaves the question open.

    An array on a GPU must be CuPy's, and of that type.
    """
    if isinstance(array, np.ndarray):
        return cpu_replica.is_surely_finite(array, dtype, n_threads)
    if (index := _arrays.gpu_holding(array)) is None:
        return False
    gpu = _cuda("gpu").open_gpu(index)
    with gpu.active():
        return bool(_cuda("arrays").is_finite(gpu, array))


def to_host(name: str, value: Any, device: str) -> Any:
    """Bring targets or weights from this GPU to the host, where they are checked. Leave anything else as it is."""
    array = _view_on_gpu(name, value, device)
    return value if array is None else array.get()


def overwrite(array: Any, values: Array, device: str) -> None:
    """Copy values from the host into a contiguous result of their shape and type, which may be on this GPU."""
    if isinstance(array, np.ndarray):
        array[:] = values
        return
    gpu = _require_gpu(device)
    with gpu.active():
        gpu.send(array, np.ascontiguousarray(values))
        gpu.wait()


def read_view(matrix: Any, rows: Array | None, offset: Array, factor: Array, dtype: np.dtype[Any]) -> Any:
    """Choose rows and scale columns of a CuPy matrix, on its own GPU. If that changes nothing, it is not copied."""
    from fusedmlp._cuda import arrays

    gpu = _require_gpu(f"cuda:{_arrays.gpu_holding(matrix)}")
    with gpu.active():
        if rows is None and not offset.any() and (factor == 1).all():
            return matrix.astype(dtype, copy=False)
        return arrays.read_view(gpu, matrix, rows, offset, factor, dtype)


def _view_on_gpu(name: str, value: Any, device: str) -> Any:
    if device == "cpu" or (index := _arrays.gpu_holding(value)) is None:
        return None
    gpu = _require_gpu(device)
    if index != gpu.index:
        raise ArgumentError(f"{name} is on 'cuda:{index}', but device is {device!r}. Move it, or change the device.")
    with gpu.active():
        try:
            array = gpu.view(value)
        except (BufferError, TypeError, ValueError, RuntimeError) as error:
            raise ArgumentError(f"{name} cannot be shared through DLPack: {error}") from error
    if array.dtype.kind not in "biuf":
        raise ArgumentError(f"{name} must hold real numbers, but holds {array.dtype}. Convert it to float32.")
    return array


def _require_gpu(device: str) -> Gpu:
    gpu: Gpu = _cuda("gpu").open_gpu(int(full_name(device).removeprefix("cuda:")))
    return gpu


@cache
def _cuda(module: str) -> Any:
    """Return one of the CUDA backend's modules, more quickly than an import statement would."""
    return import_module(f"fusedmlp._cuda.{module}")


def new_gpu_replica(architecture: Architecture, device: str) -> Replica:
    """Return parameters of zero on this GPU."""
    from fusedmlp._cuda.replica import CudaReplica

    return CudaReplica(architecture, _require_gpu(device))


def new_learner(replica: Replica) -> Learner:
    """Return a new optimizer state for a replica, on its device."""
    if isinstance(replica, cpu_replica.CpuReplica):
        return CpuLearner(replica)
    from fusedmlp._cuda.learner import CudaLearner
    from fusedmlp._cuda.replica import CudaReplica

    assert isinstance(replica, CudaReplica)
    return CudaLearner(replica)


def takes_sparse(device: object) -> bool:
    """Tell whether a device can read sparse inputs."""
    return device == "cpu"


def softmax_in_place(matrix: Array) -> None:
    """Replace each row of a C-ordered matrix on the host with its softmax."""
    isa.engine(isa.selected, matrix.dtype).apply_softmax(matrix, matrix)


def host_engine() -> Any:
    """Return the float32 engine, whose work on tables is done on the host whatever the device."""
    return isa.engine(isa.selected, np.dtype(np.float32))


def core_count(n_threads: int | None) -> int:
    """Return `n_threads`, or by default the number of cores that this process may use."""
    return threads.choose(n_threads, 2**31)


def concurrent_trainings(device: str, n_threads: int | None) -> int:
    """Return how many small networks should train at once on a device."""
    return core_count(n_threads) if device == "cpu" else _TRAININGS_ON_A_GPU


def thread_initializer(device: str) -> Callable[[], None] | None:
    """Return what another thread must call to use a device as this one does, which on a GPU means on its stream."""
    gpu = find_gpu(device)
    return gpu.stream_setter() if gpu else None

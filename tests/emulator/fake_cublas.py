"""The part of cuBLAS's C interface that the backend uses, written in NumPy. Each function returns a status.

It reads its matrices as cuBLAS does, by columns from bare addresses, and in TF32 it drops each factor's last 13 bits.
"""

import ctypes
from enum import IntEnum
from types import SimpleNamespace

import numpy as np

from emulator import fake_cupy

Operation = IntEnum("Operation", {"N": 0, "T": 1})
ComputeType = IntEnum("ComputeType", {"COMPUTE_32F": 68, "COMPUTE_64F": 70, "COMPUTE_32F_FAST_TF32": 77})
GemmAlgo = IntEnum("GemmAlgo", {"DEFAULT": -1})
DATA_TYPES = {0: np.dtype(np.float32), 1: np.dtype(np.float64)}

_handles = {}


def cublasCreate_v2(handle):
    assert fake_cupy.get_current_stream().captured is None
    handle.value = len(_handles) + 1
    _handles[handle.value] = SimpleNamespace(device=fake_cupy.machine.threads.device, stream=0, workspace=None)
    return fake_cupy.machine.handle_status


def cublasSetStream_v2(handle, stream):
    _handles[handle.value].stream, _handles[handle.value].workspace = stream, None
    return 0


def cublasSetWorkspace_v2(handle, workspace, size):
    assert workspace % 256 == 0
    _handles[handle.value].workspace = workspace
    return 0


def _matrix(address, dtype, rows, columns, leading):
    assert leading >= rows
    memory = (ctypes.c_char * (((columns - 1) * leading + rows) * dtype.itemsize)).from_address(address)
    return np.ndarray((rows, columns), dtype, memory, strides=(dtype.itemsize, leading * dtype.itemsize))


def cublasGemmEx(
    handle, transa, transb, m, n, k, alpha, a, atype, lda, b, btype, ldb, beta, c, ctype, ldc, compute_type, algo
):
    state, stream, dtype = _handles[handle.value], fake_cupy.get_current_stream(), DATA_TYPES[ctype]
    assert (state.device, state.stream) == (fake_cupy.machine.threads.device, stream.ptr)
    assert state.workspace, "cuBLAS would allocate"
    assert atype == btype == ctype
    transa, transb, compute_type, _ = Operation(transa), Operation(transb), ComputeType(compute_type), GemmAlgo(algo)
    assert (compute_type == ComputeType.COMPUTE_64F) == (dtype == np.float64)
    assert [_matrix(scalar, dtype, 1, 1, 1).item() for scalar in (alpha, beta)] == [1, 0]
    if fake_cupy.machine.gemm_status:
        return fake_cupy.machine.gemm_status

    def multiply():
        left = _matrix(a, dtype, k, m, lda).T if transa else _matrix(a, dtype, m, k, lda)
        right = _matrix(b, dtype, n, k, ldb).T if transb else _matrix(b, dtype, k, n, ldb)
        if compute_type == ComputeType.COMPUTE_32F_FAST_TF32:
            left, right = ((each.view(np.int32) >> 13 << 13).view(dtype) for each in (left, right))
        with np.errstate(all="ignore"):
            _matrix(c, dtype, m, n, ldc)[...] = left @ right

    fake_cupy.enqueue(stream, "gemm", None, multiply)
    return 0

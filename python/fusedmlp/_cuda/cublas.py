"""cuBLAS's matrix product, through its C interface, because CuPy's bindings refuse to be captured in a graph."""

import ctypes
import threading
from ctypes import POINTER, c_int, c_size_t, c_void_p
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from fusedmlp._utils.typing import Array

_MATRIX = (c_void_p, c_int, c_int)  # its address, its type and its leading dimension
ARGUMENT_TYPES = {
    "cublasCreate_v2": (POINTER(c_void_p),),
    "cublasSetStream_v2": (c_void_p, c_void_p),
    "cublasSetWorkspace_v2": (c_void_p, c_void_p, c_size_t),
    "cublasGemmEx": (c_void_p, *[c_int] * 5, c_void_p, *_MATRIX, *_MATRIX, c_void_p, *_MATRIX, c_int, c_int),
}
_OPERATIONS = {"N": 0, "T": 1}
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_32F_FAST_TF32 = 68, 70, 77
_DEFAULT_ALGORITHM = -1
_OUT_OF_MEMORY = (1, 3)  # "not initialized", as making a handle on a full GPU reports, and "allocation failed"
_DATA_TYPES = {4: 0, 8: 1}  # CUDA_R_32F and CUDA_R_64F, by the bytes of a number
_ONE_AND_ZERO: dict[int, Array] = {4: np.array([1, 0], np.float32), 8: np.array([1, 0], np.float64)}


class Gemm(NamedTuple):
    """A product of contiguous, row-major matrices on a GPU. `transposes` has "N" or "T" for each operand."""

    transposes: str
    left: Any
    right: Any
    result: Any
    scratch: Any  # Without memory of ours, cuBLAS would put allocations in the graph.
    tf32: bool


class CublasError(Exception):
    """cuBLAS returned an error, which `is_full` says was for lack of memory."""

    def __init__(self, function: str, status: int) -> None:
        super().__init__(f"{function} returned status {status}")
        self.is_full = status in _OUT_OF_MEMORY


def load_library() -> Any:
    """Return the same cuBLAS that CuPy would load. CuPy depends on the package that finds it."""
    return ctypes.CDLL(import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas").abs_path)


class Cublas:
    """A handle on the current GPU, which threads take turns to use."""

    def __init__(self) -> None:
        self._library = load_library()
        for name, types in ARGUMENT_TYPES.items():
            getattr(self._library, name).argtypes = types
        self._lock = threading.Lock()
        self._handle = c_void_p()
        self._call("cublasCreate_v2")

    def enqueue(self, gemm: Gemm, stream: int) -> None:
        """Put a product on a stream."""
        size = gemm.result.itemsize
        arithmetic = _COMPUTE_64F if size == 8 else _COMPUTE_32F_FAST_TF32 if gemm.tf32 else _COMPUTE_32F
        one = _ONE_AND_ZERO[size].ctypes.data
        left, right, result = ((each.data.ptr, _DATA_TYPES[size], each.shape[1]) for each in gemm[1:4])
        rows, columns = gemm.result.shape
        depth = gemm.left.shape[gemm.transposes[0] == "N"]
        # cuBLAS reads a row-major matrix as its transpose, so the operands change places.
        operations = [_OPERATIONS[letter] for letter in reversed(gemm.transposes)]
        operands = (one, *right, *left, one + size, *result)
        with self._lock:
            self._call("cublasSetStream_v2", stream)  # which forgets the workspace
            self._call("cublasSetWorkspace_v2", gemm.scratch.data.ptr, gemm.scratch.nbytes)
            self._call("cublasGemmEx", *operations, columns, rows, depth, *operands, arithmetic, _DEFAULT_ALGORITHM)

    def _call(self, function: str, *arguments: int) -> None:
        if status := getattr(self._library, function)(self._handle, *arguments):
            raise CublasError(function, status)

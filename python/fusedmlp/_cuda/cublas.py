"""cuBLAS's matrix product, through NVIDIA's own bindings, because CuPy's refuse to be captured in a graph."""

import threading
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from fusedmlp._utils.typing import Array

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

    def __init__(self, error: Any) -> None:
        super().__init__(str(error))
        self.is_full = error.status in _OUT_OF_MEMORY


class Cublas:
    """A handle on the current GPU, which threads take turns to use."""

    def __init__(self) -> None:
        self._api = import_module("nvmath.bindings.cublas")
        self._lock = threading.Lock()
        try:
            self._handle = self._api.create()
        except self._api.cuBLASError as error:
            raise CublasError(error) from error

    def enqueue(self, gemm: Gemm, stream: int) -> None:
        """Put a product on a stream."""
        api, size = self._api, gemm.result.itemsize
        types = api.ComputeType
        arithmetic = types.COMPUTE_64F if size == 8 else types.COMPUTE_32F_FAST_TF32 if gemm.tf32 else types.COMPUTE_32F
        one = _ONE_AND_ZERO[size].ctypes.data
        left, right, result = ((each.data.ptr, _DATA_TYPES[size], each.shape[1]) for each in gemm[1:4])
        rows, columns = gemm.result.shape
        depth = gemm.left.shape[gemm.transposes[0] == "N"]
        # cuBLAS reads a row-major matrix as its transpose, so the operands change places.
        operations = [api.Operation[letter] for letter in reversed(gemm.transposes)]
        operands = (one, *right, *left, one + size, *result)
        try:
            with self._lock:
                api.set_stream(self._handle, stream)  # which forgets the workspace
                api.set_workspace(self._handle, gemm.scratch.data.ptr, gemm.scratch.nbytes)
                api.gemm_ex(
                    self._handle, *operations, columns, rows, depth, *operands, arithmetic, api.GemmAlgo.DEFAULT
                )
        except api.cuBLASError as error:
            raise CublasError(error) from error

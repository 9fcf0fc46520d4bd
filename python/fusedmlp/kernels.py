"""The engine's matrix product and activations, on their own.

Results are float32 where NumPy would promote the arguments and float32 to float32, and float64 otherwise.
NaN, infinity and subnormal numbers behave as they do in NumPy, except that a GPU treats subnormal float32 numbers
as zero. `device` is "cpu", "cuda" or a numbered GPU such as "cuda:1". If an argument is already on that GPU, it is
read in place and the result is a CuPy array.
"""

from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fusedmlp import _devices
from fusedmlp._backend.settings import thread_count
from fusedmlp._cpu import isa, threads
from fusedmlp._cpu.plan import READING_ROWS
from fusedmlp._errors import ArgumentError
from fusedmlp._utils import arrays, checks

__all__ = [
    "elu",
    "exp",
    "gelu",
    "identity",
    "leaky_relu",
    "matmul",
    "mish",
    "relu",
    "sigmoid",
    "silu",
    "sine",
    "softmax",
    "softplus",
    "step",
    "tanh",
]

_FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
# What an element costs, in multiply-adds: where an activation only moves memory, and where it takes an exponential.
_COPYING_WORK, _EXPONENTIAL_WORK = 5, 40
_WORK_PER_THREAD = 450_000  # These calls make no plan or workspace, so a thread pays sooner than in a prediction.


def matmul(a: ArrayLike, b: ArrayLike, *, n_threads: int | None = None, device: str = "cpu") -> NDArray[Any]:
    """Multiply two matrices.

    Parameters
    ----------
    a : array-like of shape (m, k)
    b : array-like of shape (k, n)
    n_threads : int, optional
        By default, chosen from the work and the cores allowed. It never changes the result.
    device : str, default "cpu"
        Where to compute.

    Returns
    -------
    ndarray of shape (m, n)
    """
    if n_threads is None and device == "cpu" and _is_ready(a, True) and _is_ready(b, True):  # noqa: SIM102
        if a.ndim == b.ndim == 2 and a.dtype is b.dtype and a.shape[1] == len(b) and a.size * b.size:
            return _multiply(a, b, None)
    gpu, n_threads = _devices.find_gpu(device), thread_count(n_threads)
    left, right = _devices.numeric("a", a, device), _devices.numeric("b", b, device)
    if left.ndim != 2 or right.ndim != 2 or left.shape[1] != right.shape[0]:
        raise ArgumentError(f"a and b must have shapes (m, k) and (k, n), but have {left.shape} and {right.shape}.")
    dtype = np.result_type(left.dtype, right.dtype, np.float32)
    if gpu is not None:
        from fusedmlp._cuda import kernels

        return kernels.matmul(gpu, left, right, dtype)
    if left.size == 0 or right.size == 0:
        return np.zeros((len(left), right.shape[1]), dtype)
    return _multiply(_contiguous(left, dtype), _contiguous(right, dtype), n_threads)


def _is_ready(x: object, by_columns_too: bool = False) -> TypeGuard[NDArray[Any]]:
    """Tell an array that needs no converting. The full checks take longer than a small call's arithmetic."""
    if type(x) is not np.ndarray or not x.ndim or x.dtype not in _FLOATS:
        return False
    flags = x.flags
    return flags.carray or (by_columns_too and flags.forc and flags.aligned)


def _contiguous(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Cast a matrix, and keep it by columns if it lies that way."""
    return arrays.cast(array.T, dtype).T if array.flags.f_contiguous else arrays.cast(array, dtype)


def _multiply(a: NDArray[Any], b: NDArray[Any], n_threads: int | None) -> NDArray[Any]:
    result = np.empty((len(a), b.shape[1]), a.dtype)
    work = (len(a) + READING_ROWS) * b.size
    _run(isa.engine(isa.selected, a.dtype).multiply_matrices, n_threads, work, a, b, result)
    return result


def _run(kernel: Callable[..., None], n_threads: int | None, work: float, *arguments: Any) -> None:
    if (count := threads.choose(n_threads, work / _WORK_PER_THREAD)) == 1:
        kernel(threads.ALONE, *arguments)
    else:
        with threads.Team(count) as team:
            kernel(team, *arguments)


def softmax(x: ArrayLike, *, device: str = "cpu") -> NDArray[Any]:
    """Compute ``exp(x) / exp(x).sum()`` along the last axis, without overflow.

    Parameters
    ----------
    x : array-like with at least one dimension
    device : str, default "cpu"
        Where to compute.

    Returns
    -------
    ndarray
        Shaped like `x`.
    """
    if device == "cpu" and _is_ready(x):
        return _softmax(x)
    gpu, array = _devices.find_gpu(device), _devices.numeric("x", x, device)
    if array.ndim == 0:
        checks.refuse("x", x, "an array with at least one dimension")
    if gpu is not None:
        from fusedmlp._cuda import kernels

        return kernels.softmax(gpu, array)
    return _softmax(_floats(array))


def _softmax(source: NDArray[Any]) -> NDArray[Any]:
    result = np.empty_like(source)
    if source.size:
        isa.engine(isa.selected, source.dtype).apply_softmax(source.reshape(-1, source.shape[-1]), result)
    return result


def _floats(array: NDArray[Any]) -> NDArray[Any]:
    return arrays.cast(array, np.result_type(array.dtype, np.float32))


def _elementwise(name: str, formula: str, element_work: int) -> Callable[..., NDArray[Any]]:
    def function(
        x: ArrayLike, *, derivative: bool = False, n_threads: int | None = None, device: str = "cpu"
    ) -> NDArray[Any]:
        if type(derivative) is bool and n_threads is None and device == "cpu" and _is_ready(x):
            return on_the_cpu(x, derivative, None)
        gpu, array = _devices.find_gpu(device), _devices.numeric("x", x, device)
        derivative, n_threads = checks.flag("derivative", derivative), thread_count(n_threads)
        if gpu is not None:
            from fusedmlp._cuda import kernels

            return kernels.activation(gpu, name, array, derivative)
        return on_the_cpu(_floats(array), derivative, n_threads)

    def on_the_cpu(x: NDArray[Any], derivative: bool, n_threads: int | None) -> NDArray[Any]:
        result, apply = np.empty(x.shape, x.dtype), isa.engine(isa.selected, x.dtype).apply_activation
        _run(apply, n_threads, x.size * element_work, name, x, result, derivative)
        return result

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"""Compute {formula}, element by element.

    Parameters
    ----------
    x : array-like
    derivative : bool, default False
        Return the slope that backpropagation uses instead.
    n_threads : int, optional
        By default, chosen from the work and the cores allowed.
    device : str, default "cpu"
        Where to compute.

    Returns
    -------
    ndarray
        Shaped like `x`.
    """
    return function


identity = _elementwise("identity", "``x``", _COPYING_WORK)
sigmoid = _elementwise("sigmoid", "``1 / (1 + exp(-x))``", _EXPONENTIAL_WORK)
tanh = _elementwise("tanh", "the hyperbolic tangent", _EXPONENTIAL_WORK)
relu = _elementwise("relu", "``max(x, 0)``", _COPYING_WORK)
leaky_relu = _elementwise("leaky_relu", "``max(x, 0.01 * x)``", _COPYING_WORK)
gelu = _elementwise("gelu", "``x`` times the normal distribution function of ``x``", _EXPONENTIAL_WORK)
silu = _elementwise("silu", "``x * sigmoid(x)``", _EXPONENTIAL_WORK)
sine = _elementwise("sine", "``sin(x)``", _EXPONENTIAL_WORK)
softplus = _elementwise("softplus", "``log(1 + exp(x))``", _EXPONENTIAL_WORK)
elu = _elementwise("elu", "``x`` above 0 and otherwise ``exp(x) - 1``", _EXPONENTIAL_WORK)
mish = _elementwise("mish", "``x * tanh(softplus(x))``", _EXPONENTIAL_WORK)
exp = _elementwise("exp", "the exponential", _EXPONENTIAL_WORK)
step = _elementwise("step", "1 above 0 and otherwise 0", _COPYING_WORK)

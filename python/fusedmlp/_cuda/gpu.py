"""One GPU, through CuPy. This is the glue that only hardware can run for real.

All work goes to CuPy's current stream, so it is in order with whatever made the caller's arrays.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cache
from importlib import import_module
from typing import Any, NamedTuple, NoReturn, Self
from weakref import WeakSet

import numpy as np

from fusedmlp._cuda import source
from fusedmlp._cuda.cache import Cache
from fusedmlp._cuda.cublas import Cublas, CublasError, Gemm
from fusedmlp._cuda.staging import Staging
from fusedmlp._errors import DeviceError, DeviceMemoryError
from fusedmlp._utils.typing import Array

# A cupy.ndarray. The other files use only its attributes and views, and `get` and `astype`.
DeviceArray = Any

_INSTALL = "Install 'fusedmlp[cuda12]' or 'fusedmlp[cuda13]', to match the CUDA version that nvidia-smi shows"
_OR_CPU = "or use device='cpu'."
_OUT_OF_MEMORY = 2
_PROBLEMS = {  # by CUDA's error code
    _OUT_OF_MEMORY: "it has too little free memory. Free some",
    3: "CUDA could not start, as happens after a fork. Start processes with 'spawn'",
    35: "there is no NVIDIA driver, or it is too old for this CuPy. Install a current one",
    100: "the driver finds none. Check nvidia-smi and CUDA_VISIBLE_DEVICES",
}
# From sm_90 on, a cubin lists this much static shared memory for each kernel, though the source declares none.
STATIC_SHARED_BYTES = 1024
_MOST_CACHED_BYTES = 1 << 30  # by all the models on one GPU, of which an ensemble has dozens


class Launch(NamedTuple):
    """A call of one of our kernels. CuPy checks no argument, and passes a Python integer in 64 bits."""

    kernel: str
    grid: tuple[int, int, int]
    shared_bytes: int
    arguments: tuple[Any, ...]


class _PerThread(threading.local):
    def __init__(self, cuda: Any) -> None:
        self.staging = Staging(cuda)


class Gpu:
    """Get one from `open_gpu`, and call its other methods inside `active`."""

    def __init__(self, cupy: Any, index: int) -> None:
        self._cupy, self._device, self.index = cupy, cupy.cuda.Device(index), index
        self._kernels: dict[tuple[str, np.dtype[Any]], Any] = {}
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.name: str = properties["name"].decode()
        self.memory_bytes: int = properties["totalGlobalMem"]
        self.multiprocessors: int = properties["multiProcessorCount"]
        self._block_shared_bytes: int = properties["sharedMemPerBlockOptin"]
        self.shared_bytes = self._block_shared_bytes - STATIC_SHARED_BYTES  # that a launch may ask for
        self._thread = _PerThread(cupy.cuda)
        self._cublas: Cublas | None = None
        self._caches: WeakSet[Cache] = WeakSet()
        self._caches_lock = threading.Lock()
        self.cache = self.new_cache()  # for what belongs to no model

    def new_cache(self) -> Cache:
        """Return a cache that is emptied when memory runs short, and when a call fails and may leave work half done."""
        cache = Cache(self._bound_caches)
        with self._caches_lock:
            self._caches.add(cache)
        return cache

    def clear_caches(self) -> None:
        """Free what every model keeps between calls."""
        for each in self._living_caches():
            each.clear()

    def _bound_caches(self, grown: Cache) -> None:
        others = [each for each in self._living_caches() if each is not grown]
        excess = grown.nbytes + sum(each.nbytes for each in others) - _MOST_CACHED_BYTES
        while excess > 0 and others:
            excess -= others[-1].nbytes
            others.pop().clear()

    def _living_caches(self) -> list[Cache]:
        with self._caches_lock:
            return list(self._caches)

    def active(self) -> Self:
        """Return a context that makes this the current device, and turns CuPy's errors into ours."""
        return self

    def __enter__(self) -> None:
        try:
            # Leaving the block sets the previous device, which makes a context there. A thread that has used no GPU
            # counts as being on the first, which may be full or someone else's, so it stays on this one.
            if not self._cupy.cuda.driver.ctxGetCurrent():
                self._device.use()
            self._device.__enter__()
        except Exception as error:
            self._fail(error)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            self._device.__exit__(kind, error, traceback)
        except Exception as later:
            error = error or later
        if error is not None:
            self._fail(error)

    def _fail(self, error: BaseException) -> NoReturn:
        cuda = self._cupy.cuda
        self.clear_caches()
        if isinstance(error, cuda.memory.OutOfMemoryError):
            raise DeviceMemoryError(
                f"cuda:{self.index} ({self.name}, {self.memory_bytes / 2**30:,.1f} GiB) has too little free memory. "
                f"{error} Free some, use smaller layers or batches, {_OR_CPU}"
            ) from None
        if isinstance(error, CublasError):
            is_full = error.is_full
            problem = _PROBLEMS[_OUT_OF_MEMORY] if is_full else "cuBLAS reports an error. Check nvidia-smi"
            explanation = f"{problem}, {_OR_CPU} ({error})"
        elif isinstance(error, cuda.runtime.CUDARuntimeError | cuda.driver.CUDADriverError):
            is_full, explanation = error.status == _OUT_OF_MEMORY, _explain(error)
        else:
            raise error
        raise (DeviceMemoryError if is_full else DeviceError)(f"cuda:{self.index} failed: {explanation}") from error

    def free_bytes(self) -> int:
        """Return how much more CuPy's pool can give out."""
        pool = self._cupy.get_default_memory_pool()
        free: int = self._device.mem_info[0] + pool.free_bytes()
        return min(free, pool.get_limit() - pool.used_bytes()) if pool.get_limit() else free

    def empty(self, shape: int | tuple[int, ...], dtype: Any) -> DeviceArray:
        try:
            return self._cupy.empty(shape, dtype)
        except self._cupy.cuda.memory.OutOfMemoryError:
            self.clear_caches()
        return self._cupy.empty(shape, dtype)

    def zeros(self, shape: int | tuple[int, ...], dtype: Any) -> DeviceArray:
        array = self.empty(shape, dtype)
        self.clear(array)
        return array

    def clear(self, array: DeviceArray) -> None:
        """Fill a contiguous array with zeros."""
        array.data.memset_async(0, array.nbytes)

    def copy(self, target: DeviceArray, array: DeviceArray) -> None:
        """Copy between contiguous arrays of one size."""
        target.data.copy_from_device_async(array.data, array.nbytes)

    def send(self, target: DeviceArray, array: Array) -> None:
        """Enqueue the upload of a contiguous array to the start of another, which has its type."""
        self._thread.staging.send(target.data, array)

    def download(self, *arrays: DeviceArray) -> list[Array]:
        """Fetch contiguous arrays with one wait. The results hold only until this thread's next copy."""
        return self._thread.staging.download(*arrays)

    def stream_setter(self) -> Callable[[], None]:
        """Return a function that gives this thread's current stream to the thread that calls it."""
        stream = self._cupy.cuda.get_current_stream(self.index)

        def use_stream() -> None:
            with self.active():
                stream.use()

        return use_stream

    def view(self, array: Any) -> DeviceArray:
        """View another library's array. DLPack makes our stream wait for whatever is writing it."""
        return array if isinstance(array, self._cupy.ndarray) else self._cupy.from_dlpack(array)

    def wait(self) -> None:
        self._thread.staging.wait()

    def run(self, calls: Sequence[Launch | Gemm], dtype: np.dtype[Any]) -> None:
        """Enqueue these calls, without waiting for them."""
        for call in calls:
            if isinstance(call, Gemm):
                self.start_cublas().enqueue(call, self._cupy.cuda.get_current_stream().ptr)
            else:
                kernel = self._kernels.get((call.kernel, dtype)) or self._load(call.kernel, dtype)
                kernel(call.grid, (source.THREADS, 1, 1), call.arguments, shared_mem=call.shared_bytes)

    def capture(self, calls: Sequence[Launch | Gemm], dtype: np.dtype[Any]) -> Callable[[], None]:
        """Return a function that enqueues these calls as one graph. They must have run before."""
        callers = self._cupy.cuda.get_current_stream()
        stream = self._cupy.cuda.Stream(non_blocking=True)  # The default stream cannot be captured.
        try:
            stream.use()  # Leaving a `with` block would not go back to a stream that the caller chose by `use`.
            stream.begin_capture()
            try:
                self.run(calls, dtype)
            finally:
                graph = stream.end_capture()
        finally:
            callers.use()
        replay: Callable[[], None] = graph.launch
        return replay

    def compile(self, dtype: np.dtype[Any]) -> Any:
        """Return the module of kernels for a float type. CuPy keeps it, in memory and on disk."""
        cuda = self._cupy.cuda
        module = self._cupy.RawModule(code=source.text(dtype), options=source.OPTIONS)
        try:
            module.compile()
        except (cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError):
            raise  # These are RuntimeErrors too, but not the compiler's, and `active` explains them.
        except (RuntimeError, OSError, cuda.compiler.CompileException) as error:
            raise DeviceError(f"CuPy could not compile or load the kernels: {error}\n{_INSTALL}, {_OR_CPU}") from error
        return module

    def start_cublas(self) -> Cublas:
        """Return the handle. Ask for it before a step, in the middle of which a failure would lose work."""
        if self._cublas is None:
            try:
                self._cublas = Cublas()
            except (ImportError, OSError, RuntimeError) as error:
                raise DeviceError(f"Layers this large need cuBLAS: {error}\n{_INSTALL}, {_OR_CPU}") from error
            except CublasError:
                self.clear_caches()
                self._cupy.get_default_memory_pool().free_all_blocks()  # The handle's memory cannot come from the pool.
                self._cublas = Cublas()
        return self._cublas

    def _load(self, name: str, dtype: np.dtype[Any]) -> Any:
        kernel = self.compile(dtype).get_function(name)
        kernel.max_dynamic_shared_size_bytes = self._block_shared_bytes - kernel.shared_size_bytes
        self._kernels[name, dtype] = kernel
        return kernel


def find_gpus() -> tuple[Any, int]:
    """Return CuPy and the number of GPUs, or raise an error that says what is missing."""
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        problem = "is not installed" if error.name == "cupy" else f"failed to load ({str(error).strip()})"
        raise DeviceError(f"A GPU needs CuPy, which {problem}. {_INSTALL}, {_OR_CPU}") from None
    try:
        return cupy, cupy.cuda.runtime.getDeviceCount()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        raise DeviceError(f"There is no GPU to use: {_explain(error)}") from None


def _explain(error: Any) -> str:
    return f"{_PROBLEMS.get(error.status, 'CUDA reports an error. Check nvidia-smi')}, {_OR_CPU} ({error})"


@cache
def open_gpu(index: int) -> Gpu:
    """Return the GPU that "cuda:index" names."""
    cupy, count = find_gpus()
    if index >= count:
        names = ", ".join(f"'cuda:{i}'" for i in range(count))
        raise DeviceError(f"There is no GPU 'cuda:{index}'. Choose from {names}, {_OR_CPU}")
    return Gpu(cupy, index)

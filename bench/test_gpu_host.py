"""The host's share of a short call on a GPU. CuPy is replaced with one that does nothing, so this needs no GPU."""

import sys
import time
from contextlib import nullcontext
from types import SimpleNamespace

import fusedmlp as fm
import numpy as np
import pytest
from fusedmlp._cuda.gpu import open_gpu

SIZES, ROWS = (54, 100, 7), 200
ROUNDS, CALLS = 21, 200


def nothing(*arguments, **options):
    pass


class _Pointer:
    ptr = 256
    copy_from_device_async = copy_from_host_async = memset_async = nothing

    def copy_to_host_async(self, mem, size):
        """Every flag and loss arrives as 0."""
        start = mem - PINNED.ptr
        PINNED[start : start + size] = bytes(size)


class _Array:
    data = _Pointer()

    def __init__(self, view):
        self._view = view
        self.shape, self.dtype, self.strides, self.ndim = view.shape, view.dtype, view.strides, view.ndim
        self.size, self.itemsize, self.nbytes = view.size, view.itemsize, view.nbytes

    def __getitem__(self, key):
        return _Array(self._view[key])

    def __dlpack_device__(self):
        return 2, 0

    def reshape(self, *shape):
        return _Array(self._view.reshape(*shape))

    def astype(self, dtype, copy):
        return self

    def get(self):
        return np.zeros_like(self._view)


class _Pinned(bytearray):
    ptr = 0


class _Stream:
    synchronize = use = begin_capture = launch = nothing

    def __init__(self, non_blocking=False):
        pass

    def end_capture(self):
        return self


class _Kernel:
    shared_size_bytes = 0
    __call__ = nothing


class _Device(nullcontext):
    mem_info = (80 << 30, 80 << 30)


PINNED, STREAM = _Pinned(4 << 20), _Stream()
PROPERTIES = {"name": b"", "totalGlobalMem": 80 << 30, "multiProcessorCount": 132, "sharedMemPerBlockOptin": 227 << 10}
IDLE_CUPY = SimpleNamespace(
    ndarray=_Array,
    empty=lambda shape, dtype: _Array(np.empty(shape, dtype)),
    RawModule=lambda code, options: SimpleNamespace(compile=nothing, get_function=lambda name: _Kernel()),
    get_default_memory_pool=lambda: SimpleNamespace(free_bytes=int, get_limit=int),
    cuda=SimpleNamespace(
        Device=_Device,
        Stream=_Stream,
        alloc_pinned_memory=lambda size: PINNED,
        get_current_stream=lambda: STREAM,
        driver=SimpleNamespace(ctxGetCurrent=lambda: 1),
        runtime=SimpleNamespace(getDeviceCount=lambda: 1, getDeviceProperties=lambda index: PROPERTIES),
    ),
)


@pytest.fixture
def idle_gpu(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", IDLE_CUPY)
    open_gpu.cache_clear()
    yield
    open_gpu.cache_clear()


def time_calls(work, place):
    """Return the seconds of a call in each round."""
    X, y = np.ones((ROWS, SIZES[0]), np.float32), np.zeros(ROWS, np.int64)
    inputs = X if place == "host" else _Array(X)
    net = fm.Network(SIZES)
    trainer = fm.Trainer(net, batch_size=ROWS, device="cuda")
    calls = {
        "predict": lambda: net.predict(inputs, device="cuda"),
        "partial_fit": lambda: trainer.partial_fit(inputs, y),
    }
    seconds = []
    for _ in range(ROUNDS + 1):
        start = time.perf_counter()
        for _ in range(CALLS):
            calls[work]()
        seconds.append((time.perf_counter() - start) / CALLS)
    return seconds[1:]


@pytest.mark.parametrize("place", ["host", "GPU"])
@pytest.mark.parametrize("work", ["predict", "partial_fit"])
def test_host_time(record, idle_gpu, work, place):
    seconds = time_calls(work, place)
    label = f"`{work}` of {ROWS} rows on the {place}, on 54-100-7, with a CuPy that does nothing"
    record(label, "fusedmlp", seconds, suite="findings", result=f"{np.median(seconds) * 1e6:.0f} µs of the host's time")

"""The part of CuPy that the backend uses, with the emulator for a GPU.

It refuses what CuPy or the driver refuses, as read from CuPy 14's source, and test_cuda_compile.py compares its names
and signatures with CuPy's. Work runs at once, so it cannot show a race between streams. It does check that the source
of an upload stays alive and unchanged until something has waited for it, and a download arrives only then.
"""

import ctypes
import math
import mmap
import threading
import weakref
import zlib
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np

from emulator import library, memory

DLPACK_CUDA = 2
DEFAULT_SHARED_BYTES = 48 << 10
STATIC_SHARED_BYTES = 1024  # as a cubin for sm_90 lists for each kernel


class Event(NamedTuple):
    kind: str  # allocation, upload, download, copy, memset, wait, kernel, graph or gemm
    detail: object  # the bytes moved, or a kernel's name
    device: int
    stream: object


class Machine:
    """What tests set and watch. By default, two H100s."""

    def __init__(self):
        self.devices, self.multiprocessors, self.shared_bytes = 2, 132, 227 << 10
        self.memory_bytes, self.used_bytes, self.pool_limit = 80 << 30, 0, 0
        self.driver_status = 0
        self.loader_status = 0  # the driver's, when it loads a module
        self.handle_status = 0  # cuBLAS's, when it makes a handle, until the pool gives up its free blocks
        self.gemm_status = 0
        self.contexts = set()  # the devices that have one
        self.threads = Current()
        self.pending = set()  # the copies from and to pinned memory that nothing has waited for
        self.skipped_barrier = ("", 0)
        self.events = []

    def count(self, kind):
        return sum(event.kind == kind for event in self.events)

    def release(self, size):
        self.used_bytes -= size


class Current(threading.local):
    """What CUDA and CuPy keep for each thread. Each device has its own current stream."""

    def __init__(self):
        self.device = 0
        self.has_context = False
        self.outer_devices = []
        self.streams = {}
        self.entered = {}  # for each device, the streams of the `with` blocks


@dataclass(eq=False)
class Transfer:
    stream: object
    pinned: weakref.ref
    place: slice
    checksum: int  # of the pinned bytes, which must not change meanwhile
    arriving: bytes | None  # for a download
    thread: int


machine = Machine()


def set_device(device):
    """Since CUDA 12 this makes a context, which takes hundreds of megabytes."""
    machine.threads.device = device
    machine.threads.has_context = True
    machine.contexts.add(device)


def finish(transfers):
    for transfer in transfers:
        pinned = transfer.pinned()
        if transfer not in machine.pending:  # Another thread has finished it, and may since have freed its memory.
            continue
        assert pinned is not None, "pinned memory was freed during a copy"
        assert zlib.crc32(pinned[transfer.place]) == transfer.checksum, "pinned memory was changed during a copy"
        if transfer.arriving is not None:
            pinned[transfer.place] = transfer.arriving
        machine.pending.discard(transfer)


def unfinished(stream):
    return [each for each in list(machine.pending) if each.stream is stream and each.thread == threading.get_ident()]


def note(kind, detail=None):
    """Record work that a stream cannot capture."""
    if machine.driver_status:
        raise CUDARuntimeError(machine.driver_status)
    if get_current_stream().captured is not None:
        raise RuntimeError(f"a {kind} during stream capture")
    set_device(machine.threads.device)
    machine.events.append(Event(kind, detail, machine.threads.device, get_current_stream()))


class StatusError(RuntimeError):
    def __init__(self, status):
        super().__init__(f"CUDA error {status}")
        self.status = status


class CUDARuntimeError(StatusError):
    pass


class CUDADriverError(StatusError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class CompileException(Exception):
    pass


class MemoryPointer:
    def __init__(self, host):
        self._host, self.ptr = host, host.ctypes.data

    def __add__(self, offset):
        return MemoryPointer(self._bytes(offset, self._host.nbytes - offset))

    def copy_from_device_async(self, src, size, stream=None):
        note("copy", size)
        self._bytes(0, size)[:] = src._bytes(0, size)

    def copy_from_host_async(self, mem, size, stream=None):
        note("upload", size)
        self._bytes(0, size)[:] = np.frombuffer(start_transfer(mem, size, None), np.uint8)

    def copy_to_host_async(self, mem, size, stream=None):
        note("download", size)
        start_transfer(mem, size, self._bytes(0, size).tobytes())

    def memset_async(self, value, size, stream=None):
        note("memset", size)
        self._bytes(0, size)[:] = value

    def _bytes(self, offset, size):
        assert self._host.flags.c_contiguous
        assert 0 <= size <= self._host.nbytes - offset, "a copy goes past the end of an array"
        return self._host.reshape(-1).view(np.uint8)[offset : offset + size]


class PinnedMemory(mmap.mmap):
    pass


pinned_blocks = weakref.WeakValueDictionary()  # by their addresses


def alloc_pinned_memory(size):
    note("allocation", size)
    pinned = PinnedMemory(-1, size, flags=mmap.MAP_PRIVATE)
    pinned.ptr = ctypes.addressof(ctypes.c_char.from_buffer(pinned))
    pinned_blocks[pinned.ptr] = pinned
    return pinned


def start_transfer(address, size, arriving):
    """Return the pinned bytes at an address, and keep watch over them."""
    assert type(address) is int
    blocks = filter(None, (each() for each in pinned_blocks.valuerefs()))
    [pinned] = [block for block in blocks if block.ptr <= address <= block.ptr + len(block) - size]
    place = slice(address - pinned.ptr, address - pinned.ptr + size)
    data, thread = pinned[place], threading.get_ident()
    machine.pending.add(Transfer(get_current_stream(), weakref.ref(pinned), place, zlib.crc32(data), arriving, thread))
    return data


class ndarray:
    def __init__(self, host, device):
        self._host, self.device, self.data = host, device, MemoryPointer(host)
        for name in ("shape", "dtype", "strides", "ndim", "size", "itemsize", "nbytes", "flags"):
            setattr(self, name, getattr(host, name))

    def __len__(self):
        return len(self._host)

    def __getitem__(self, key):
        view = self._host[key]
        assert view.size == 0 or np.may_share_memory(view, self._host), "this would launch one of CuPy's kernels"
        return ndarray(view, self.device)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __dlpack_device__(self):
        return DLPACK_CUDA, self.device.id

    def __dlpack__(self, *, stream=None):
        return self

    def reshape(self, *shape):
        assert self.flags.c_contiguous, "this would launch one of CuPy's kernels"
        return ndarray(self._host.reshape(*shape), self.device)

    def transpose(self, *axes):
        return ndarray(self._host.transpose(*axes), self.device)

    def astype(self, dtype, order="K", casting=None, subok=None, copy=True):
        with np.errstate(over="ignore"):
            converted = self._host.astype(dtype, order, copy=copy)
        if converted is self._host:
            return self
        note("copy", converted.nbytes)
        result = empty(self.shape, dtype)
        result._host[...] = converted
        return result

    def get(self):
        note("download", self.nbytes)
        get_current_stream().synchronize()
        return self._host.copy()

    def set(self, arr):
        """The library never calls this. Tests do, to overwrite an array as a user would."""
        assert (arr.shape, arr.dtype) == (self.shape, self.dtype)
        get_current_stream().synchronize()
        self._host[...] = arr

    def tolist(self):
        return self.get().tolist()


def empty(shape, dtype):
    size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
    assert get_current_stream().captured is None, "a graph would not keep this array alive"
    if machine.used_bytes + size > (machine.pool_limit or machine.memory_bytes):
        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes (allocated so far: {machine.used_bytes:,}).")
    machine.events.append(Event("allocation", size, machine.threads.device, get_current_stream()))
    room = memory.allocate(size)
    machine.used_bytes += size
    weakref.finalize(room.base, machine.release, size)
    return ndarray(room.view(dtype).reshape(shape), Device(machine.threads.device))


def zeros(shape, dtype):
    array = empty(shape, dtype)
    array._host[...] = 0
    return array


def asarray(a):
    """For tests to make inputs with."""
    array = empty(np.shape(a), np.asarray(a).dtype)
    array._host[...] = a
    return array


def from_dlpack(array):
    return array.__dlpack__(stream=get_current_stream().ptr or 1)  # DLPack calls the default stream 1


class Device:
    def __init__(self, device):
        self.id = device

    def __enter__(self):
        machine.threads.outer_devices.append(machine.threads.device)
        self.use()

    def __exit__(self, *error):
        set_device(machine.threads.outer_devices.pop())

    def use(self):
        set_device(self.id)

    @property
    def mem_info(self):
        return machine.memory_bytes - machine.used_bytes, machine.memory_bytes


class MemoryPool:
    def free_bytes(self):
        return 0

    def free_all_blocks(self):
        if machine.handle_status == 1:  # as a lack of memory is reported
            machine.handle_status = 0

    def used_bytes(self):
        return machine.used_bytes

    def get_limit(self):
        return machine.pool_limit


class Stream:
    def __init__(self, null=False, non_blocking=False):
        self.ptr, self.captured = 0 if null else id(self), None
        self._device = None if null else machine.threads.device

    def __enter__(self):
        machine.threads.entered.setdefault(machine.threads.device, [NULL_STREAM]).append(self)
        return self.use()

    def __exit__(self, *error):
        """Go back to the stream of the enclosing block. As in CuPy, one that was chosen by `use` is forgotten."""
        entered = machine.threads.entered[machine.threads.device]
        entered.pop()
        entered[-1].use()

    def use(self):
        if self._device not in (None, machine.threads.device):
            raise RuntimeError("The device that the stream is created on does not match with the current device")
        machine.threads.streams[machine.threads.device] = self
        return self

    def record(self):
        return StreamEvent(unfinished(self))

    def synchronize(self):
        note("wait")
        finish(unfinished(self))

    def begin_capture(self):
        if self.ptr == 0:
            raise RuntimeError("cannot capture on the default (legacy) stream")
        self.captured = []

    def end_capture(self):
        graph, self.captured = Graph(self.captured), None
        return graph


class StreamEvent:
    """As late as a GPU's can be: it is done only once something has waited."""

    def __init__(self, transfers):
        self._transfers = transfers

    @property
    def done(self):
        return not self._unfinished()

    def synchronize(self):
        note("wait")
        finish(self._unfinished())

    def _unfinished(self):
        return [each for each in self._transfers if each in machine.pending]


NULL_STREAM = Stream(null=True)


def get_current_stream(device_id=-1):
    return machine.threads.streams.get(machine.threads.device if device_id == -1 else device_id, NULL_STREAM)


class Graph:
    """As on a GPU, it holds the bytes of its arguments and none of the arrays that they point to."""

    def __init__(self, launches):
        self._launches = launches

    def launch(self):
        note("graph", len(self._launches))
        for launch in self._launches:
            launch()


class RawModule:
    def __init__(self, *, code, options=()):
        assert "--fmad=false" in options, "the emulator never contracts"
        self._code = code

    def compile(self):
        if machine.loader_status:
            raise CUDADriverError(machine.loader_status)
        library.load(self._code)

    def get_function(self, name):
        return RawKernel(self._code, name)


class RawKernel:
    num_regs = 0
    shared_size_bytes = STATIC_SHARED_BYTES

    def __init__(self, code, name):
        assert get_current_stream().captured is None, "a module is loaded during stream capture"
        self._library, self._name = library.load(code), name
        self._flushes = "#define FM_FLOAT64 0" in code  # CuPy compiles with -ftz=true, which affects only float32
        self._most_shared_bytes = DEFAULT_SHARED_BYTES - self.shared_size_bytes

    @property
    def max_dynamic_shared_size_bytes(self):
        return self._most_shared_bytes

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, size):
        if size + self.shared_size_bytes > machine.shared_bytes:
            raise CUDADriverError(1)
        self._most_shared_bytes = size

    def __call__(self, grid, block, args, *, shared_mem=0):
        assert isinstance(args, tuple)
        assert block[1:] == (1, 1)
        # CuPy would turn a 0 into a 1.
        assert all(1 <= count <= most for count, most in zip(grid, (2**31 - 1, 65535, 65535), strict=True))
        assert shared_mem <= self.max_dynamic_shared_size_bytes
        # Like CuPy, this passes a Python int or float as 64 bits, and a NumPy array of one element by value.
        values = [np.asarray(argument) for argument in args]
        assert all(value.size == 1 and value.dtype.kind in "iufV" for value in values)
        launch = (self._library, self._name, grid, block[0], shared_mem, [v.tobytes() for v in values], self._flushes)
        enqueue(get_current_stream(), "kernel", self._name, lambda: library.launch(*launch, machine.skipped_barrier))


def enqueue(stream, kind, detail, work):
    """Do work that a graph can hold, or else capture it."""
    if stream.captured is not None:
        stream.captured.append(work)
    else:
        note(kind, detail)
        work()


def getDeviceCount():
    if machine.driver_status:
        raise CUDARuntimeError(machine.driver_status)
    return machine.devices


def deviceSynchronize():
    note("wait")


def ctxGetCurrent():
    return int(machine.threads.has_context)


def getDeviceProperties(device):
    return {
        "name": b"Emulated GPU",
        "totalGlobalMem": machine.memory_bytes,
        "multiProcessorCount": machine.multiprocessors,
        "sharedMemPerBlockOptin": machine.shared_bytes,
    }


def get_default_memory_pool():
    return MemoryPool()


__version__ = "14 (emulated)"
cuda = SimpleNamespace(
    Device=Device,
    Event=StreamEvent,
    Graph=Graph,
    MemoryPointer=MemoryPointer,
    MemoryPool=MemoryPool,
    Stream=Stream,
    alloc_pinned_memory=alloc_pinned_memory,
    get_current_stream=get_current_stream,
    set_allocator=lambda allocator: None,  # There is no pool to turn off.
    compiler=SimpleNamespace(CompileException=CompileException),
    driver=SimpleNamespace(CUDADriverError=CUDADriverError, ctxGetCurrent=ctxGetCurrent),
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(
        CUDARuntimeError=CUDARuntimeError,
        deviceSynchronize=deviceSynchronize,
        getDeviceCount=getDeviceCount,
        getDeviceProperties=getDeviceProperties,
    ),
)
__all__ = [
    "RawKernel",
    "RawModule",
    "asarray",
    "cuda",
    "empty",
    "from_dlpack",
    "get_default_memory_pool",
    "ndarray",
    "zeros",
]

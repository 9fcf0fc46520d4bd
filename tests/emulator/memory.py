"""Memory in which a stray address faults, and a read before any write gives NaN."""

import ctypes
import mmap

import numpy as np

GUARD = 16 * mmap.PAGESIZE
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


def allocate(size):
    """Return bytes that end where unreadable pages begin. They become unreadable too when their last view goes."""
    pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + 2 * GUARD, flags=mmap.MAP_PRIVATE), np.uint8)
    assert _mprotect(memory.ctypes.data, GUARD, 0) == _mprotect(memory.ctypes.data + GUARD + pages, GUARD, 0) == 0
    memory[GUARD:-GUARD] = 0xFF
    return memory[-GUARD - size : -GUARD]

"""Memory in which a stray address faults, and a read before any write gives NaN."""

import ctypes
import mmap
import sys

import numpy as np

GUARD = 16 * mmap.PAGESIZE
WINDOWS = sys.platform == "win32"
_system = ctypes.WinDLL("kernel32") if WINDOWS else ctypes.CDLL(None)


def _forbid(address):
    span = ctypes.c_void_p(address), ctypes.c_size_t(GUARD)
    if WINDOWS:
        no_access, before = 1, ctypes.c_ulong()
        assert _system.VirtualProtect(*span, no_access, ctypes.byref(before))
    else:
        assert _system.mprotect(*span, 0) == 0


def allocate(size):
    """Return bytes that end where unreadable pages begin. They become unreadable too when their last view goes."""
    pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, pages + 2 * GUARD, access=mmap.ACCESS_COPY), np.uint8)
    _forbid(memory.ctypes.data)
    _forbid(memory.ctypes.data + GUARD + pages)
    memory[GUARD:-GUARD] = 0xFF
    return memory[-GUARD - size : -GUARD]

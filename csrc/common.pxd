# What the runtime module and every build of the engine share.
from libc.stdint cimport uint64_t


cdef extern from "runtime/platform.h" nogil:
    const uint64_t FLUSHING_FLOAT_MODE
    uint64_t get_float_mode()
    void set_float_mode(uint64_t mode)
    void spin_pause()
    double monotonic_seconds()
    void FORBID(const void* start, size_t size)


ctypedef void (*Task)(void* context, Py_ssize_t index, int thread) noexcept nogil

cdef struct Team:
    int size
    # Calls task(context, index, thread) once for each index below count, in the caller's floating-point
    # mode, and returns when all have finished. `thread` is below `size` and says whose scratch memory to use.
    void (*run)(Team* team, Task task, void* context, Py_ssize_t count) noexcept nogil


cdef inline uint64_t random_bits(uint64_t key, uint64_t counter) noexcept nogil:
    """Output number `counter` of the SplitMix64 generator seeded with `key`."""
    cdef uint64_t x = key + (counter + 1) * 0x9E3779B97F4A7C15ULL
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL
    return x ^ (x >> 31)

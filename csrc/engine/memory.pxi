# Keeping memory alive for code that runs without the GIL.
#
# Uses: layout.

cdef extern from "Python.h":
    const bint PY_LITTLE_ENDIAN


@cython.final
@cython.internal
cdef class Buffer:
    cdef Py_buffer view

    def __cinit__(self, array, int flags):
        PyObject_GetBuffer(array, &self.view, flags | PyBUF_FORMAT)

    def __dealloc__(self):
        PyBuffer_Release(&self.view)

    cdef char code(self) noexcept:
        """The element type, as the struct module spells it."""
        cdef char code = self.view.format[1] if strchr(b"@=<>^", self.view.format[0]) else self.view.format[0]
        # On Windows and Apple's processors a long double is a double, and NumPy takes the two types for equal.
        return c"d" if code == c"g" and self.view.itemsize == sizeof(double) else code

    cdef bint is_swapped(self) noexcept:
        return self.view.format[0] == (c">" if PY_LITTLE_ENDIAN else c"<")


@cython.final
@cython.internal
cdef class Memory:
    """Owns allocations and holds on to arrays, for as long as it lives."""

    cdef void* newest  # each allocation starts with a pointer to the one before
    cdef list buffers

    def __cinit__(self):
        self.buffers = []

    def __dealloc__(self):
        cdef void* older
        while self.newest != NULL:
            older = (<void**>self.newest)[0]
            PyMem_RawFree(self.newest)
            self.newest = older

    cdef void* allocate(self, Py_ssize_t count, size_t itemsize) except NULL:
        """Uninitialised, and sharing a cache line with nothing else."""
        cdef char* block = <char*>PyMem_RawMalloc(count * itemsize + 2 * CACHE_LINE)
        if block == NULL:
            raise MemoryError(f"could not allocate {count * itemsize:,} bytes of working memory")
        (<void**>block)[0], self.newest = self.newest, block
        cdef size_t before = CACHE_LINE - <uintptr_t>block % CACHE_LINE
        # Otherwise an overrun could hide in the slack.
        FORBID(block + sizeof(void*), before - sizeof(void*))
        FORBID(block + before + count * itemsize, 2 * CACHE_LINE - before)
        return block + before

    cdef void* zeros(self, Py_ssize_t count, size_t itemsize) except NULL:
        return memset(self.allocate(count, itemsize), 0, count * itemsize)

    cdef void* copy(self, const void* source, Py_ssize_t count, size_t itemsize) except NULL:
        return memcpy(self.allocate(count, itemsize), source, count * itemsize)

    cdef void* borrow(self, array, Py_ssize_t count, size_t itemsize, const char* codes, bint writable) except? NULL:
        """The data of a contiguous array of at least `count` elements; NULL for None."""
        if array is None:
            return NULL
        cdef Buffer buffer = Buffer(array, PyBUF_C_CONTIGUOUS | (PyBUF_WRITABLE if writable else 0))
        if <size_t>buffer.view.itemsize != itemsize or not strchr(codes, buffer.code()) or buffer.is_swapped():
            raise TypeError(f"expected elements of {itemsize} bytes and kind {codes!r}, not {buffer.view.format!r}")
        if <size_t>buffer.view.len < count * itemsize:
            raise ValueError(f"expected at least {count} elements, not {buffer.view.len // itemsize}")
        self.buffers.append(buffer)
        return buffer.view.buf

    cdef const real* reals(self, array, Py_ssize_t count) except? NULL:
        return <real*>self.borrow(array, count, sizeof(real), b"fd", False)

    cdef real* writable_reals(self, array, Py_ssize_t count) except? NULL:
        return <real*>self.borrow(array, count, sizeof(real), b"fd", True)

    cdef const double* doubles(self, array, Py_ssize_t count) except? NULL:
        return <double*>self.borrow(array, count, 8, b"d", False)

    cdef const int32_t* int32s(self, array, Py_ssize_t count) except? NULL:
        return <int32_t*>self.borrow(array, count, 4, b"il", False)

    cdef const int64_t* int64s(self, array, Py_ssize_t count) except? NULL:
        return <int64_t*>self.borrow(array, count, 8, b"lq", False)


cdef struct Arena:  # arrays that lie one after another in one allocation
    real* start  # NULL while they are only being measured
    Py_ssize_t used


cdef inline real* carve(Arena* arena, Py_ssize_t count) noexcept nogil:
    """The next array. A spare cache line follows it, in which AddressSanitizer sees an overrun."""
    cdef Py_ssize_t first = arena.used, line = CACHE_LINE // sizeof(real)
    arena.used += round_up(count, line) + line
    if arena.start == NULL:
        return NULL
    FORBID(arena.start + first + count, (arena.used - first - count) * sizeof(real))
    return arena.start + first

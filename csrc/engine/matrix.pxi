# The user's matrices, read where they lie: any strides, number type and byte order, converted a row at a time.
# Choosing rows and scaling columns happen on the way in too, so that neither needs a copy.
#
# Uses: layout, product, memory.

cdef enum Element:
    FLOAT16, FLOAT32, FLOAT64
    INT8, INT16, INT32, INT64
    UINT8, UINT16, UINT32, UINT64

cdef struct Scaling:  # a value is read as (value - offset) * factor, in float64
    const double* offsets  # one for each column, or NULL for no scaling
    const double* factors

cdef struct Source:
    Py_ssize_t rows, columns
    const char* data  # NULL if sparse
    Py_ssize_t row_bytes, column_bytes, itemsize
    Element element
    bint aligned, swapped  # swapped: in the other byte order
    bint plain  # whether a row is read by copying it
    const int64_t* chosen  # row i is stored row chosen[i]; NULL for all of them
    Scaling scaling
    Csr sparse

ctypedef fused Number:
    float
    double
    int8_t
    int16_t
    int32_t
    int64_t
    uint8_t
    uint16_t
    uint32_t
    uint64_t


cdef inline real scaled(double value, Scaling scaling, Py_ssize_t column) noexcept nogil:
    return <real>(value if scaling.offsets == NULL else (value - scaling.offsets[column]) * scaling.factors[column])


cdef inline void convert(const Number* source, Py_ssize_t step, Py_ssize_t count, Scaling scaling,
                         real* target) noexcept nogil:
    cdef Py_ssize_t i
    if step != sizeof(Number):
        for i in range(count):
            target[i] = scaled((<const Number*>(<const char*>source + i * step))[0], scaling, i)
    elif scaling.offsets != NULL:
        for i in range(count):
            target[i] = scaled(source[i], scaling, i)
    else:
        for i in range(count):
            target[i] = <real>source[i]


cdef inline real from_float16(uint16_t bits) noexcept nogil:
    cdef int exponent = (bits >> 10) & 31, fraction = bits & 1023
    cdef real size = <real>(fraction + 1024 if exponent else 2 * fraction) * <real>(1U << exponent) / <real>(1 << 25)
    if exponent == 31:
        size = NAN if fraction else INFINITY
    return -size if bits >> 15 else size


cdef inline const char* start_of(const Source* source, Py_ssize_t row) noexcept nogil:
    return source.data + (row if source.chosen == NULL else source.chosen[row]) * source.row_bytes


cdef inline void read_row(const Source* source, Py_ssize_t row, real* target) noexcept nogil:
    if source.plain:
        copy_values(<const real*>start_of(source, row), target, source.columns)
    else:
        convert_row(source, start_of(source, row), target)


cdef void convert_row(const Source* source, const char* data, real* target) noexcept nogil:
    cdef Scaling scaling = source.scaling
    if source.aligned and not source.swapped:
        read_elements(source.element, data, source.column_bytes, source.columns, scaling, target)
        return
    cdef uint64_t aligned[64]
    cdef char* copied = <char*>&aligned[0]
    cdef Py_ssize_t first, count, i, byte, size = source.itemsize
    for first in range(0, source.columns, 64):
        count = min(64, source.columns - first)
        for i in range(count):
            for byte in range(size):
                copied[i * size + (size - 1 - byte if source.swapped else byte)] = data[byte]
            data += source.column_bytes
        read_elements(source.element, copied, size, count, scaling, target + first)
        if scaling.offsets != NULL:
            scaling = Scaling(scaling.offsets + count, scaling.factors + count)


cdef void read_elements(Element element, const char* data, Py_ssize_t step, Py_ssize_t count, Scaling scaling,
                        real* target) noexcept nogil:
    cdef Py_ssize_t i
    if element == FLOAT32:
        convert(<const float*>data, step, count, scaling, target)
    elif element == FLOAT64:
        convert(<const double*>data, step, count, scaling, target)
    elif element == INT8:
        convert(<const int8_t*>data, step, count, scaling, target)
    elif element == INT16:
        convert(<const int16_t*>data, step, count, scaling, target)
    elif element == INT32:
        convert(<const int32_t*>data, step, count, scaling, target)
    elif element == INT64:
        convert(<const int64_t*>data, step, count, scaling, target)
    elif element == UINT8:
        convert(<const uint8_t*>data, step, count, scaling, target)
    elif element == UINT16:
        convert(<const uint16_t*>data, step, count, scaling, target)
    elif element == UINT32:
        convert(<const uint32_t*>data, step, count, scaling, target)
    elif element == UINT64:
        convert(<const uint64_t*>data, step, count, scaling, target)
    else:
        for i in range(count):
            target[i] = scaled(from_float16((<const uint16_t*>(data + i * step))[0]), scaling, i)


cdef inline void prefetch_row(const Source* source, Py_ssize_t row) noexcept nogil:
    """Fetch the start of a row. The processor's own prefetcher follows on from there."""
    cdef const char* data = start_of(source, row)
    cdef Py_ssize_t at
    for at from 0 <= at < min(source.columns * source.column_bytes, 8 * CACHE_LINE) + CACHE_LINE - 1 by CACHE_LINE:
        prefetch(data + at)


cdef Element element_of(Buffer buffer) except *:
    cdef int doublings = (buffer.view.itemsize > 1) + (buffer.view.itemsize > 2) + (buffer.view.itemsize > 4)
    if strchr(b"efd", buffer.code()):
        return <Element>(<int>FLOAT16 + doublings - 1)
    if strchr(b"bhilq", buffer.code()):
        return <Element>(<int>INT8 + doublings)
    if strchr(b"?BHILQ", buffer.code()):
        return <Element>(<int>UINT8 + doublings)
    raise TypeError(f"cannot read elements of format {buffer.view.format!r}")


@cython.final
cdef class Matrix:
    """A 2-D array, or the (data, indices, indptr) of a valid CSR matrix with its number of columns."""

    cdef Source source
    cdef object owner
    cdef Memory view_memory

    def __cinit__(self, values, indices=None, starts=None, Py_ssize_t columns=0):
        cdef Buffer buffer
        cdef Memory memory
        if starts is None:
            self.owner = buffer = Buffer(values, PyBUF_STRIDES)
            if buffer.view.ndim != 2:
                raise ValueError(f"expected 2 dimensions, not {buffer.view.ndim}")
            self.source.rows, self.source.columns = buffer.view.shape[0], buffer.view.shape[1]
            self.source.row_bytes, self.source.column_bytes = buffer.view.strides[0], buffer.view.strides[1]
            self.source.data, self.source.element = <const char*>buffer.view.buf, element_of(buffer)
            self.source.itemsize, self.source.swapped = buffer.view.itemsize, buffer.is_swapped()
            self.source.aligned = (
                <Py_ssize_t>buffer.view.buf | self.source.row_bytes | self.source.column_bytes
            ) % buffer.view.itemsize == 0
            self.source.plain = (
                self.source.element == (FLOAT64 if FM_FLOAT64 else FLOAT32) and self.source.aligned
                and not self.source.swapped and (self.source.column_bytes == sizeof(real) or self.source.columns == 1)
            )
        else:
            self.owner = memory = Memory()
            self.source.rows, self.source.columns = len(starts) - 1, columns
            self.source.sparse.starts = memory.int64s(starts, 1)
            self.source.sparse.capacity = starts[self.source.rows]
            self.source.sparse.values = memory.reals(values, self.source.sparse.capacity)
            self.source.sparse.indices = memory.int32s(indices, self.source.sparse.capacity)

    def set_view(self, rows, offsets, factors):
        """Read only these rows of a dense matrix, and scale its columns. None leaves either as it is."""
        cdef Memory memory = Memory()
        self.view_memory = memory
        if rows is not None:
            self.source.rows, self.source.chosen = len(rows), memory.int64s(rows, 0)
        if offsets is not None:
            self.source.plain = False
            self.source.scaling = Scaling(
                memory.doubles(offsets, self.source.columns), memory.doubles(factors, self.source.columns)
            )

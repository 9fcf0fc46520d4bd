# Finding the values that are not zero. A mask has a bit for each value of a segment, and the first is the lowest.
#
# Uses: layout.

cdef inline uint64_t mask_of(const real* values, Py_ssize_t count) noexcept nogil:
    """Of 1 to SEGMENT values, which are padded to whole vectors."""
    cdef uint64_t mask = 0
    cdef Py_ssize_t at
    if count == SEGMENT:  # A constant count unrolls the loop.
        for at from 0 <= at < SEGMENT by LANES:
            mask |= vnonzeros(vload(values + at)) << at
        return mask
    for at from 0 <= at < count by LANES:
        mask |= vnonzeros(vload(values + at)) << at
    return mask & ((<uint64_t>1 << count) - 1)


cdef void mask_rows(const real* values, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t columns,
                    uint64_t* masks) noexcept nogil:
    """Make a mask for each row, of at most SEGMENT columns."""
    cdef Py_ssize_t row
    for row in range(rows):
        masks[row] = mask_of(values + row * stride, columns)


cdef void mask_columns(const real* values, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t columns,
                       uint64_t* masks) noexcept nogil:
    """Make a mask for each column, of at most SEGMENT rows. Empty masks follow, up to a multiple of SEGMENT."""
    cdef Py_ssize_t first
    for first from 0 <= first < columns by SEGMENT:
        mask_rows(values + first, stride, rows, min(<Py_ssize_t>SEGMENT, columns - first), masks + first)
        memset(masks + first + rows, 0, (SEGMENT - rows) * sizeof(uint64_t))
        transpose_bits(masks + first)


cdef inline void transpose_bits(uint64_t* masks) noexcept nogil:
    """Transpose a square of 64 by 64 bits in place, in the way that `vtranspose` does values."""
    swap_bit_blocks(masks, 32, 0x00000000FFFFFFFFULL)
    swap_bit_blocks(masks, 16, 0x0000FFFF0000FFFFULL)
    swap_bit_blocks(masks, 8, 0x00FF00FF00FF00FFULL)
    swap_bit_blocks(masks, 4, 0x0F0F0F0F0F0F0F0FULL)
    swap_bit_blocks(masks, 2, 0x3333333333333333ULL)
    swap_bit_blocks(masks, 1, 0x5555555555555555ULL)


cdef inline void swap_bit_blocks(uint64_t* masks, Py_ssize_t size, uint64_t left_halves) noexcept nogil:
    """Swap the two off-diagonal blocks of every square of twice this size."""
    cdef Py_ssize_t square, i
    cdef uint64_t difference
    cdef uint64_t* upper
    for square in range(SEGMENT // (2 * size)):
        upper = masks + 2 * size * square
        for i in range(size):
            difference = ((upper[i] >> size) ^ upper[i + size]) & left_halves
            upper[i] ^= difference << size
            upper[i + size] ^= difference


cdef double estimate_density(const real* values, Py_ssize_t stride, Py_ssize_t rows, Py_ssize_t columns,
                             Py_ssize_t samples) noexcept nogil:
    """The values that are not zero, padding included, over rows times columns. It looks at `samples` vectors."""
    cdef uint64_t vectors = divide_up(columns, LANES)
    cdef uint32_t down = 0, across = 0
    cdef Py_ssize_t found = 0
    for _ in range(samples):
        # Steps of 1/p and 1/p^2 of the way, where p is the plastic number, spread any count of points evenly.
        down += 0xC13FA9A9U
        across += 0x91E10DA5U
        found += count_bits(vnonzeros(vload(
            values + (down * <uint64_t>rows >> 32) * stride + (across * vectors >> 32) * LANES
        )))
    return <double>(found * <Py_ssize_t>vectors) / (samples * columns)

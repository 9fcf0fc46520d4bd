# How the kernels' matrices lie in memory, and plain passes over them.
#
# Every row is padded to whole vectors, so no kernel needs a masked load. There are two layouts:
#   rows    row after row, `stride` elements apart. Activations, deltas, and all that belongs to an embedding.
#   panels  PANEL columns at a time, each panel's `height` rows back to back; the last may be narrower.
#           Other weights, their gradients and the optimizer's moments. The padding is zero and stays zero.

cdef enum:
    CACHE_LINE = 64
    LINE_OF_DOUBLES = CACHE_LINE // 8

cdef struct Layout:
    Py_ssize_t stride  # 0 for panels
    Py_ssize_t height, width

cdef struct Span:
    Py_ssize_t first, end


cdef inline Py_ssize_t divide_up(Py_ssize_t count, Py_ssize_t unit) noexcept nogil:
    return (count + unit - 1) // unit


cdef inline Py_ssize_t round_up(Py_ssize_t count, Py_ssize_t unit) noexcept nogil:
    return divide_up(count, unit) * unit


cdef inline Py_ssize_t even_block(Py_ssize_t count, Py_ssize_t most, Py_ssize_t unit) noexcept nogil:
    """The multiple of `unit` that cuts `count` into the fewest, most equal blocks of about `most` or less."""
    return round_up(count if count <= most else divide_up(count, divide_up(count, most)), unit)


cdef inline Layout in_rows(Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t stride = round_up(width, LANES)
    # Going down a column, a stride of many cache lines would fall in few cache sets unless it is odd.
    if stride * sizeof(real) % (4 * CACHE_LINE) == 0 and stride > PANEL:
        stride += CACHE_LINE // sizeof(real)
    return Layout(stride, 0, width)


cdef inline Layout in_panels(Py_ssize_t height, Py_ssize_t width) noexcept nogil:
    return Layout(0, height, width)


cdef inline Py_ssize_t panel_width(const Layout* layout, Py_ssize_t column) noexcept nogil:
    """The padded width of the panel that starts at `column`."""
    return min(<Py_ssize_t>PANEL, round_up(layout.width - column, LANES))


cdef inline Py_ssize_t row_step(const Layout* layout, Py_ssize_t column) noexcept nogil:
    return layout.stride if layout.stride else panel_width(layout, column)


cdef inline Py_ssize_t offset_of(const Layout* layout, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    """Where a row of the panel that starts at `column` begins."""
    return row * row_step(layout, column) + (column if layout.stride else column * layout.height)


cdef void transpose(const real* source, Py_ssize_t source_step, Py_ssize_t rows, Py_ssize_t columns,
                    real* target, Py_ssize_t target_step) noexcept nogil:
    """target[j][i] = source[i][j], with each row of the target padded with zeros."""
    cdef Py_ssize_t row, column
    for row from 0 <= row < rows by LANES:
        for column from 0 <= column < columns by LANES:
            if row + LANES <= rows and column + LANES <= columns:  # constant sizes leave no branch
                transpose_square(source + row * source_step + column, source_step, LANES, LANES,
                                 target + column * target_step + row, target_step)
            else:
                transpose_square(source + row * source_step + column, source_step, rows - row, columns - column,
                                 target + column * target_step + row, target_step)


cdef inline void transpose_square(const real* source, Py_ssize_t source_step, Py_ssize_t rows, Py_ssize_t columns,
                                  real* target, Py_ssize_t target_step) noexcept nogil:
    cdef vec square[LANES]
    cdef int i
    for i in range(LANES):
        square[i] = vload(source + i * source_step) if i < rows else vset(0)
    vtranspose(square)
    for i in range(LANES):
        if i < columns:
            vstore(target + i * target_step, square[i])


cdef inline void copy_values(const real* source, real* target, Py_ssize_t count) noexcept nogil:
    """A memcpy for rows that may be too short to be worth a call. It touches nothing beyond them."""
    cdef Py_ssize_t at
    if count < LANES:
        for at in range(LANES - 1):
            if at < count:
                target[at] = source[at]
        return
    for at from 0 <= at < count - LANES by LANES:
        vstore(target + at, vload(source + at))
    vstore(target + count - LANES, vload(source + count - LANES))


cdef bint rows_are_finite(const real* values, const Layout* layout, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    """Their padding is looked at too."""
    cdef vec x
    cdef vbits found = visnan(vset(0))
    cdef Py_ssize_t row, at
    for row in range(first, end):
        for at from 0 <= at < layout.width by LANES:
            x = vload(values + row * layout.stride + at)
            found = found | visnan(x - x)
    cdef real lanes[LANES]
    vstore(lanes, vwhere(found, vset(1), vset(0)))
    return all_within(lanes, LANES, 0)


cdef vec column_sums(const real* source, Py_ssize_t step, Py_ssize_t rows) noexcept nogil:
    """The sum of one vector from each row, in four chains that hide the adder's latency."""
    cdef vec totals[4]
    cdef Py_ssize_t row, i
    for i in range(4):
        totals[i] = vset(0)
    for row in range(0, rows, 4):
        for i in range(4):
            if row + i < rows:
                totals[i] = totals[i] + vload(source + (row + i) * step)
    return (totals[0] + totals[1]) + (totals[2] + totals[3])


cdef double sum_of_squares(const real* values, Py_ssize_t count) noexcept nogil:
    """In float64, where the square of an exploding float32 gradient still fits."""
    cdef double totals[16]
    cdef double total = 0
    cdef Py_ssize_t at, i, whole = count - count % 16
    for i in range(16):
        totals[i] = 0
    for at in range(0, whole, 16):
        for i in range(16):
            totals[i] += <double>values[at + i] * values[at + i]
    for at in range(whole, count):
        total += <double>values[at] * values[at]
    for i in range(16):
        total += totals[i]
    return total


cdef bint all_within(const real* values, Py_ssize_t count, real limit) noexcept nogil:
    """False for any NaN. With no early exit, the loop vectorises."""
    cdef int within = 1
    cdef Py_ssize_t i
    for i in range(count):
        within &= (values[i] <= limit) & (values[i] >= -limit)
    return within

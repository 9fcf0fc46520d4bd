# The description of a matrix product, C = epilogue(A B + addend), which all three passes of training use.
#
# Each element of C adds its terms in index order, in blocks that the depth alone fixes. It is therefore the same to
# the bit in whichever tile or thread it falls, and whether or not the terms that are zero are skipped.
#
# There are two forms. Going forward or back, A and C are in rows and B is in panels. For the gradient, A is
# transposed, B is in rows, C is in panels, and the depth is one block.
#
# Uses: layout.

cdef struct Dense:
    const real* values
    Py_ssize_t row_step, depth_step
    # A tile starts at its first row times this. It differs from `row_step` only after `pack_tiles`.
    Py_ssize_t tile_step

cdef struct Csr:  # compressed sparse rows, which may be the user's memory and so may change at any time
    const real* values  # NULL where A is dense
    const int32_t* indices
    const int64_t* starts
    Py_ssize_t capacity  # of `values` and `indices`
    # Row i of A is stored row order[shift + i], or shift + i if `order` is NULL.
    const int64_t* order
    Py_ssize_t shift

cdef struct PrefetchQueue:  # rows that will be needed later, which a kernel fetches one by one while it works
    const char** next_row
    const char** end_row
    Py_ssize_t row_bytes

cdef struct Product:
    Dense a
    Csr csr_a
    const real* b
    Layout b_layout
    bint b_transposed  # whether B is the transpose of `b`
    Py_ssize_t depth
    # The part of C to compute. Columns start on a panel, and a gradient's rows on a vector.
    Py_ssize_t first_row, end_row, first_column, end_column
    Layout c_layout
    real* partial  # laid out like C: holds the sums between depth blocks
    bint resume  # whether the addend is what `partial` holds
    const real* bias  # otherwise the addend of each row, or NULL
    real* scratch
    PrefetchQueue* upcoming  # or NULL

cdef Product NO_PRODUCT  # Copying these zeros is quicker than the string instruction that memset becomes.
cdef real NO_BIAS[STRIPE]


cdef inline bint is_gradient(const Product* p) noexcept nogil:
    return p.c_layout.stride == 0


cdef inline Py_ssize_t depth_block(Py_ssize_t depth) noexcept nogil:
    # A segment is whole panels in every build, so a transposed block starts on one and all builds sum alike.
    return even_block(depth, DEPTH_BLOCK, SEGMENT)


cdef inline const real* bias_from(const Product* p, Py_ssize_t column) noexcept nogil:
    return p.bias + column if p.bias != NULL else &NO_BIAS[0]


cdef inline Span entries_of(const Csr* a, Py_ssize_t stored_row) noexcept nogil:
    """Where a row's entries lie, kept within the arrays whatever `starts` holds."""
    return Span(max(a.starts[stored_row], 0), min(a.starts[stored_row + 1], a.capacity))


cdef inline Py_ssize_t column_of(const Csr* a, Py_ssize_t entry, Py_ssize_t columns) noexcept nogil:
    """An entry's column, kept within the matrix whatever `indices` holds."""
    return min(<Py_ssize_t><uint32_t>a.indices[entry], columns - 1)


cdef void transpose_panel(const Product* p, Py_ssize_t k, Py_ssize_t depth, Py_ssize_t column,
                          real* target) noexcept nogil:
    """Make `depth` rows of a panel of B, from row k, where `b` holds its transpose."""
    cdef Py_ssize_t j, step = panel_width(&p.c_layout, column)
    for j from k <= j < k + depth by PANEL:
        transpose(p.b + offset_of(&p.b_layout, column, j), row_step(&p.b_layout, j),
                  min(<Py_ssize_t>PANEL, p.b_layout.height - column), min(<Py_ssize_t>PANEL, k + depth - j),
                  target + (j - k) * step, step)


cdef inline void prefetch_next(PrefetchQueue* upcoming) noexcept nogil:
    cdef Py_ssize_t at
    if upcoming != NULL and upcoming.next_row != upcoming.end_row:
        for at from 0 <= at < upcoming.row_bytes + CACHE_LINE - 1 by CACHE_LINE:
            prefetch_far(upcoming.next_row[0] + at)
        upcoming.next_row += 1

# The kernel that takes every term of a product.
#
# A tile of TILE_ROWS x PANEL sums stays in registers while rows of B are loaded as vectors and elements of A
# are broadcast.
#
# Uses: layout, optimizers, epilogues, product.

cdef struct Strip:  # one panel of a product, for one block of its depth
    PrefetchQueue* upcoming
    bint transposed
    Dense a
    const real* b
    const real* addend
    Py_ssize_t b_step, addend_step, c_step
    Py_ssize_t depth, first_row, end_row, vectors
    Py_ssize_t at  # the offset of the panel's row 0 in C

cdef enum:
    PACKING_GAP = 8  # keeps packed tiles from starting in the same cache set
    PACKING_AHEAD = 10
    FEW_ROWS_SPAN = 4  # rows times panels, in a tile of one or two rows


cdef void multiply_dense(Product* p, const Epilogue* epilogue) noexcept nogil:
    cdef Store carry = Store(p.partial)
    cdef Strip strip
    cdef Py_ssize_t k, column, block = depth_block(p.depth)
    # Packing pays where A is spread over more than the L1 cache, and many panels read it.
    if Epilogue is Store or Epilogue is Sgd or Epilogue is Adam:
        if p.depth * p.a.depth_step * sizeof(real) > 65536 and is_gradient(p):
            if p.end_column - p.first_column > 6 * PANEL:
                pack_tiles(p)
    if Epilogue is Store or Epilogue is Relu:
        if p.bias != NULL and p.end_row - p.first_row <= 2:
            p.first_column = multiply_few_rows(p, epilogue, block)
    for k from 0 <= k < p.depth by block:
        for column from p.first_column <= column < p.end_column by PANEL:
            cut_strip(&strip, p, k, min(block, p.depth - k), column)
            if k + block < p.depth:
                multiply_strip(&strip, &carry)
            else:
                multiply_strip(&strip, epilogue)


cdef void cut_strip(Strip* s, const Product* p, Py_ssize_t k, Py_ssize_t depth, Py_ssize_t column) noexcept nogil:
    s.first_row, s.end_row, s.depth = p.first_row, p.end_row, depth
    s.upcoming, s.transposed = p.upcoming, is_gradient(p)
    s.vectors = panel_width(&p.c_layout, column) // LANES
    s.at, s.c_step = offset_of(&p.c_layout, 0, column), row_step(&p.c_layout, column)
    s.a = Dense(p.a.values + k * p.a.depth_step, p.a.row_step, p.a.depth_step, p.a.tile_step)
    if p.b_transposed:
        s.b, s.b_step = p.scratch, s.vectors * LANES
        transpose_panel(p, k, depth, column, p.scratch)
    else:
        s.b, s.b_step = p.b + offset_of(&p.b_layout, k, column), row_step(&p.b_layout, column)

    if k > 0 or p.resume:
        s.addend, s.addend_step = p.partial + s.at, s.c_step
    else:
        s.addend, s.addend_step = bias_from(p, column), 0


cdef void pack_tiles(Product* p) noexcept nogil:
    """Copy a transposed A so that each tile reads one stream, where it would take a cache line at every step."""
    cdef Py_ssize_t k, row, rows = p.end_row - p.first_row, whole = rows - rows % TILE_ROWS
    cdef Py_ssize_t step = p.depth + PACKING_GAP, depth_step = p.a.depth_step
    cdef const real* source = p.a.values + p.first_row
    cdef real* scratch = p.scratch
    for k in range(p.depth):
        for row from 0 <= row < rows by CACHE_LINE // sizeof(real):
            prefetch(source + (k + PACKING_AHEAD) * depth_step + row)
        for row from 0 <= row < whole by TILE_ROWS:
            memcpy(scratch + row * step + k * TILE_ROWS, source + k * depth_step + row, TILE_ROWS * sizeof(real))
        for row in range(whole, rows):
            scratch[whole * step + k * TILE_ROWS + row - whole] = source[k * depth_step + row]
    p.a = Dense(scratch - p.first_row * step, 1, TILE_ROWS, step)


cdef inline void add_products(vec* sums, const real* a, Py_ssize_t a_row_step, const real* b,
                              int rows, int vectors) noexcept nogil:
    """Add the outer product of a column of A and a row of B."""
    cdef vec b_row[TILE_VECTORS]
    cdef vec a_element
    cdef int i, j
    for j in range(vectors):
        b_row[j] = vload(b + j * LANES)
    for i in range(rows):
        a_element = vset(a[i * a_row_step])
        for j in range(vectors):
            sums[i * TILE_VECTORS + j] = vaccumulate(sums[i * TILE_VECTORS + j], a_element, b_row[j])


cdef inline void multiply_tile(const Strip* s, const Epilogue* epilogue, Py_ssize_t row,
                               bint transposed, int rows, int vectors) noexcept nogil:
    """The micro-kernel. The last three arguments must be constants, or the sums leave the registers."""
    cdef vec sums[TILE_ROWS * TILE_VECTORS]
    cdef Py_ssize_t a_row_step = 1 if transposed else s.a.row_step, a_step = s.a.depth_step if transposed else 1
    cdef Py_ssize_t b_step = s.b_step if transposed else vectors * LANES
    cdef const real* a = s.a.values + row * s.a.tile_step
    cdef const real* b = s.b
    cdef Py_ssize_t left = s.depth, at = s.at + row * s.c_step
    cdef int i, j
    for i in range(rows):
        for j in range(vectors):
            sums[i * TILE_VECTORS + j] = vset(0)

    while UNROLL > 1 and rows == TILE_ROWS and not transposed and left >= UNROLL:
        for _ in range(UNROLL):
            add_products(sums, a, a_row_step, b, rows, vectors)
            a, b = a + a_step, b + b_step
        left -= UNROLL
    for _ in range(left):
        add_products(sums, a, a_row_step, b, rows, vectors)
        a, b = a + a_step, b + b_step

    for i in range(rows):
        for j in range(vectors):
            finish(epilogue, sums[i * TILE_VECTORS + j] + vload(s.addend + (row + i) * s.addend_step + j * LANES),
                   at + i * s.c_step + j * LANES)


cdef inline void multiply_tiles(const Strip* s, const Epilogue* epilogue, bint transposed, int vectors) noexcept nogil:
    cdef Py_ssize_t rows, row = s.first_row
    while row < s.end_row:
        prefetch_next(s.upcoming)
        rows = s.end_row - row
        # A tile under four rows waits on the FMA's latency, so the last two share what is left, unless packed.
        if rows > TILE_ROWS:
            rows = TILE_ROWS if rows >= TILE_ROWS + 4 or s.a.tile_step != s.a.row_step else (rows + 1) // 2
        if rows == TILE_ROWS:
            multiply_tile(s, epilogue, row, transposed, TILE_ROWS, vectors)
        elif rows == 5:
            multiply_tile(s, epilogue, row, transposed, 5, vectors)
        elif rows == 4:
            multiply_tile(s, epilogue, row, transposed, 4, vectors)
        elif rows == 3:
            multiply_tile(s, epilogue, row, transposed, 3, vectors)
        elif rows == 2:
            multiply_tile(s, epilogue, row, transposed, 2, vectors)
        else:
            rows = 1
            multiply_tile(s, epilogue, row, transposed, 1, vectors)
        row += rows


cdef inline void multiply_panel(const Strip* s, const Epilogue* epilogue, bint transposed) noexcept nogil:
    if s.vectors == TILE_VECTORS:
        multiply_tiles(s, epilogue, transposed, TILE_VECTORS)
    elif TILE_VECTORS > 3 and s.vectors == 3:
        multiply_tiles(s, epilogue, transposed, 3)
    elif TILE_VECTORS > 2 and s.vectors == 2:
        multiply_tiles(s, epilogue, transposed, 2)
    else:
        multiply_tiles(s, epilogue, transposed, 1)


cdef void multiply_strip(const Strip* s, const Epilogue* shared) noexcept nogil:
    # No store can change a local copy, so the compiler need not read its fields again after each one.
    cdef Epilogue epilogue = shared[0]
    # An optimizer follows only the gradient's product, and an activation or a slope never does.
    if Epilogue is Adam or Epilogue is Sgd or (Epilogue is Store and s.transposed):
        multiply_panel(s, &epilogue, True)
    else:
        multiply_panel(s, &epilogue, False)


cdef Py_ssize_t multiply_few_rows(const Product* p, const Epilogue* epilogue, Py_ssize_t block) noexcept nogil:
    """Going forward, one or two rows would wait on the FMA's latency, so take several panels at once.

    Return the first column that is left.
    """
    cdef Store carry = Store(p.partial)
    cdef Strip s
    cdef Py_ssize_t k, column = p.first_column, panel_size = p.b_layout.height * PANEL
    cdef int rows = p.end_row - p.first_row, panels = FEW_ROWS_SPAN // rows
    while column + panels * PANEL <= min(p.end_column, p.c_layout.width):
        for k from 0 <= k < p.depth by block:
            cut_strip(&s, p, k, min(block, p.depth - k), column)
            if k + block < p.depth:
                multiply_panels(&s, &carry, panel_size, rows)
            else:
                multiply_panels(&s, epilogue, panel_size, rows)
        column += panels * PANEL
    return column


cdef inline void multiply_panels(const Strip* s, const Epilogue* epilogue, Py_ssize_t panel_size,
                                 int rows) noexcept nogil:
    if rows == 1:
        multiply_wide_tile(s, epilogue, panel_size, 1, FEW_ROWS_SPAN)
    else:
        multiply_wide_tile(s, epilogue, panel_size, 2, FEW_ROWS_SPAN // 2)


cdef inline void multiply_wide_tile(const Strip* s, const Epilogue* epilogue, Py_ssize_t panel_size,
                                    int rows, int panels) noexcept nogil:
    cdef vec sums[TILE_ROWS * TILE_VECTORS]
    cdef const real* a = s.a.values + s.first_row * s.a.row_step
    cdef Py_ssize_t k, row, column
    cdef int i, panel
    for i in range(panels * rows * TILE_VECTORS):
        sums[i] = vset(0)
    for k in range(s.depth):
        for panel in range(panels):
            add_products(&sums[panel * rows * TILE_VECTORS], a + k, s.a.row_step,
                         s.b + panel * panel_size + k * PANEL, rows, TILE_VECTORS)
    for i in range(panels * rows * TILE_VECTORS):
        row = s.first_row + i // TILE_VECTORS % rows
        column = i // (rows * TILE_VECTORS) * PANEL + i % TILE_VECTORS * LANES
        finish(epilogue, sums[i] + vload(s.addend + row * s.addend_step + column), s.at + row * s.c_step + column)

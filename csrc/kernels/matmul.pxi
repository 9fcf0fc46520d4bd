# The matrix product, C = epilogue(A B + addend), which all three passes of training use.
#
# A tile of TILE_ROWS x PANEL sums stays in registers while rows of B are loaded as vectors and elements of A
# are broadcast. Each element of C adds its products in index order, in blocks that the depth alone fixes. It is
# therefore the same to the bit in whichever tile or thread it falls.
#
# There are two forms. Going forward or back, A and C are in rows and B is in panels. For the gradient, A is
# transposed, B is in rows and C is in panels.

cdef struct Dense:
    const real* values
    Py_ssize_t row_step, depth_step
    # A tile starts at its first row times this. It differs from `row_step` only after `pack_tiles`.
    Py_ssize_t tile_step

cdef struct Sparse:  # compressed rows
    const real* values  # NULL where A is dense
    const int32_t* indices
    const int64_t* starts
    # Row i of A is stored row order[shift + i], or shift + i if `order` is NULL.
    const int64_t* order
    Py_ssize_t shift

cdef struct Errand:  # rows that will be needed later, of which each tile fetches one while it works
    const char** next_row
    const char** end_row
    Py_ssize_t row_bytes

cdef struct Product:
    Errand* errand  # or NULL
    Dense a
    Sparse sparse_a
    const real* b
    Layout b_layout
    real* transposed_panel  # if not NULL, B is the transpose of `b`, turned here a panel at a time
    Py_ssize_t depth
    # The part of C to compute. Columns start on a panel.
    Py_ssize_t first_row, end_row, first_column, end_column
    Layout c_layout
    real* partial  # laid out like C: holds the sums between depth blocks
    bint resume  # whether the addend is what `partial` holds
    const real* bias  # otherwise the addend of each row, or NULL

cdef struct Strip:  # one panel of a product, for one block of its depth
    Errand* errand
    bint transposed
    Dense a
    const real* b
    const real* addend
    Py_ssize_t b_step, addend_step, c_step
    Py_ssize_t depth, first_row, end_row, column, vectors
    Py_ssize_t at  # the offset of the panel's row 0 in C

cdef enum:
    PACKING_GAP = 8  # keeps packed tiles from starting in the same cache set
    PACKING_AHEAD = 10
    FEW_ROWS_SPAN = 4  # rows times panels, in a tile of one or two rows

cdef real NO_ADDEND[PANEL]


cdef void multiply(const Product* p, const Epilogue* epilogue) noexcept nogil:
    cdef Store carry = Store(p.partial)
    cdef Strip strip
    cdef Py_ssize_t k, column
    # A transposed block starts on a panel, and 64 suits every build's panels, so all builds sum alike.
    cdef Py_ssize_t block = even_block(p.depth, DEPTH_BLOCK, 16 if p.transposed_panel == NULL else 64)
    if p.sparse_a.values != NULL:
        block = p.depth
    cdef Py_ssize_t first_single = p.first_column
    if Epilogue is Store or Epilogue is Relu or Epilogue is Activate:
        if p.bias != NULL and p.sparse_a.values == NULL and p.end_row - p.first_row <= 2:
            first_single = multiply_few_rows(p, epilogue, block)
    for k from 0 <= k < p.depth by block:
        for column from first_single <= column < p.end_column by PANEL:
            cut_strip(&strip, p, k, min(block, p.depth - k), column)
            if p.sparse_a.values != NULL:
                multiply_sparse_strip(&p.sparse_a, &strip, epilogue)
            elif k + block < p.depth:
                multiply_strip(&strip, &carry)
            else:
                multiply_strip(&strip, epilogue)


cdef void cut_strip(Strip* s, const Product* p, Py_ssize_t k, Py_ssize_t depth, Py_ssize_t column) noexcept nogil:
    s.first_row, s.end_row, s.column, s.depth = p.first_row, p.end_row, column, depth
    s.errand, s.transposed = p.errand, p.c_layout.stride == 0
    s.vectors = panel_width(&p.c_layout, column) // LANES
    s.at, s.c_step = offset_of(&p.c_layout, 0, column), row_step(&p.c_layout, column)
    if p.sparse_a.values == NULL:
        s.a = Dense(p.a.values + k * p.a.depth_step, p.a.row_step, p.a.depth_step, p.a.tile_step)

    cdef Py_ssize_t j
    if p.transposed_panel == NULL:
        s.b, s.b_step = p.b + offset_of(&p.b_layout, k, column), row_step(&p.b_layout, column)
    else:
        s.b, s.b_step = p.transposed_panel, s.vectors * LANES
        for j from k <= j < k + depth by PANEL:
            transpose(p.b + offset_of(&p.b_layout, column, j), row_step(&p.b_layout, j),
                      min(<Py_ssize_t>PANEL, p.b_layout.height - column), min(<Py_ssize_t>PANEL, k + depth - j),
                      p.transposed_panel + (j - k) * s.b_step, s.b_step)

    if k > 0 or p.resume:
        s.addend, s.addend_step = p.partial + s.at, s.c_step
    else:
        s.addend, s.addend_step = p.bias + column if p.bias != NULL else &NO_ADDEND[0], 0


cdef void pack_tiles(Product* p, real* scratch) noexcept nogil:
    """Copy a transposed A so that each tile reads one stream, where it would take a cache line at every step."""
    cdef Py_ssize_t k, row, rows = p.end_row - p.first_row, whole = rows - rows % TILE_ROWS
    cdef Py_ssize_t step = p.depth + PACKING_GAP, depth_step = p.a.depth_step
    cdef const real* source = p.a.values + p.first_row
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
                   at + i * s.c_step + j * LANES, row + i, s.column + j * LANES)


cdef inline void run_errand(Errand* errand) noexcept nogil:
    cdef Py_ssize_t at
    if errand != NULL and errand.next_row != errand.end_row:
        for at from 0 <= at < errand.row_bytes + CACHE_LINE - 1 by CACHE_LINE:
            prefetch_far(errand.next_row[0] + at)
        errand.next_row += 1


cdef inline void multiply_tiles(const Strip* s, const Epilogue* epilogue, bint transposed, int vectors) noexcept nogil:
    cdef Py_ssize_t rows, row = s.first_row
    while row < s.end_row:
        run_errand(s.errand)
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
        finish(epilogue, sums[i] + vload(s.addend + row * s.addend_step + column),
               s.at + row * s.c_step + column, row, s.column + column)


cdef void multiply_sparse_strip(const Sparse* a, const Strip* s, const Epilogue* epilogue) noexcept nogil:
    cdef vec sums[TILE_VECTORS]
    cdef Py_ssize_t row, stored, entry
    cdef int j
    for row in range(s.first_row, s.end_row):
        stored = a.order[a.shift + row] if a.order != NULL else a.shift + row
        for j in range(TILE_VECTORS):
            sums[j] = vset(0)
        for entry in range(a.starts[stored], a.starts[stored + 1]):
            for j in range(TILE_VECTORS):
                if j < s.vectors:
                    sums[j] = vfma(vset(a.values[entry]), vload(s.b + a.indices[entry] * s.b_step + j * LANES), sums[j])
        for j in range(TILE_VECTORS):
            if j < s.vectors:
                finish(epilogue, sums[j] + vload(s.addend + row * s.addend_step + j * LANES),
                       s.at + row * s.c_step + j * LANES, row, s.column + j * LANES)

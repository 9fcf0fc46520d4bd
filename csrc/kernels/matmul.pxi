# The matrix product, C = epilogue(A B + addend), which all three passes of training use.
#
# A tile of TILE_ROWS x PANEL sums stays in registers while rows of B are loaded as vectors and elements of A
# are broadcast, so A may have any strides. Each element of C adds its products in index order, in blocks
# that the depth alone fixes. It is therefore the same to the bit in whichever tile or thread it falls.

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

cdef struct Product:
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
    Dense a
    const real* b
    const real* addend
    Py_ssize_t b_step, addend_step, c_step
    Py_ssize_t depth, first_row, end_row, column, vectors
    Py_ssize_t at  # the offset of the panel's row 0 in C

cdef enum:
    PACKING_GAP = 8  # keeps packed tiles from starting in the same cache set
    PACKING_AHEAD = 10

cdef real NO_ADDEND[PANEL]


cdef void multiply(const Product* p, const Epilogue* epilogue) noexcept nogil:
    cdef Store carry = Store(p.partial)
    cdef Strip strip
    cdef Py_ssize_t k, column
    # A transposed block starts on a panel, and 64 suits every build's panels, so all builds sum alike.
    cdef Py_ssize_t block = even_block(p.depth, DEPTH_BLOCK, 16 if p.transposed_panel == NULL else 64)
    if p.sparse_a.values != NULL:
        block = p.depth
    for k from 0 <= k < p.depth by block:
        for column from p.first_column <= column < p.end_column by PANEL:
            cut_strip(&strip, p, k, min(block, p.depth - k), column)
            if p.sparse_a.values != NULL:
                multiply_sparse_strip(&p.sparse_a, &strip, epilogue)
            elif k + block < p.depth:
                multiply_strip(&strip, &carry)
            else:
                multiply_strip(&strip, epilogue)


cdef void cut_strip(Strip* s, const Product* p, Py_ssize_t k, Py_ssize_t depth, Py_ssize_t column) noexcept nogil:
    s.first_row, s.end_row, s.column, s.depth = p.first_row, p.end_row, column, depth
    s.vectors = panel_width(&p.c_layout, column) // LANES
    s.at, s.c_step = offset_of(&p.c_layout, 0, column), row_step(&p.c_layout, column)
    if p.sparse_a.values == NULL:
        s.a = Dense(p.a.values + k * p.a.depth_step, p.a.row_step, p.a.depth_step, p.a.tile_step)

    cdef Py_ssize_t j
    if p.transposed_panel == NULL:
        s.b, s.b_step = p.b + offset_of(&p.b_layout, k, column), row_step(&p.b_layout, column)
    else:
        s.b, s.b_step = p.transposed_panel, PANEL
        for j from k <= j < k + depth by PANEL:
            transpose(p.b + offset_of(&p.b_layout, column, j), row_step(&p.b_layout, j),
                      min(<Py_ssize_t>PANEL, p.b_layout.height - column), min(<Py_ssize_t>PANEL, k + depth - j),
                      p.transposed_panel + (j - k) * PANEL, PANEL)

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


cdef inline void multiply_tile(const Strip* s, const Epilogue* epilogue, Py_ssize_t row,
                               int rows, int vectors) noexcept nogil:
    """The micro-kernel. `rows` and `vectors` must be constants, or the sums leave the registers."""
    cdef vec sums[TILE_ROWS][TILE_VECTORS]
    cdef vec b_row[TILE_VECTORS]
    cdef vec a_element
    # An optimizer follows only the gradient's product, whose A is transposed. The constant frees five registers.
    cdef Py_ssize_t a_row_step = 1 if Epilogue is Adam or Epilogue is Sgd else s.a.row_step
    cdef const real* a = s.a.values + row * s.a.tile_step
    cdef const real* b = s.b
    cdef Py_ssize_t at = s.at + row * s.c_step
    cdef int i, j
    for i in range(rows):
        for j in range(vectors):
            sums[i][j] = vset(0)

    for _ in range(s.depth):
        for j in range(vectors):
            b_row[j] = vload(b + j * LANES)
        for i in range(rows):
            a_element = vset(a[i * a_row_step])
            for j in range(vectors):
                sums[i][j] = vfma(a_element, b_row[j], sums[i][j])
        a += s.a.depth_step
        b += s.b_step

    for i in range(rows):
        for j in range(vectors):
            finish(epilogue, sums[i][j] + vload(s.addend + (row + i) * s.addend_step + j * LANES),
                   at + i * s.c_step + j * LANES, row + i, s.column + j * LANES)


cdef inline void multiply_tiles(const Strip* s, const Epilogue* epilogue, int vectors) noexcept nogil:
    cdef Py_ssize_t rows, row = s.first_row
    while row < s.end_row:
        rows = s.end_row - row
        # A tile under four rows waits on the FMA's latency, so the last two share what is left, unless packed.
        if rows > TILE_ROWS:
            rows = TILE_ROWS if rows >= TILE_ROWS + 4 or s.a.tile_step != s.a.row_step else (rows + 1) // 2
        if rows == TILE_ROWS:
            multiply_tile(s, epilogue, row, TILE_ROWS, vectors)
        elif rows == 5:
            multiply_tile(s, epilogue, row, 5, vectors)
        elif rows == 4:
            multiply_tile(s, epilogue, row, 4, vectors)
        elif rows == 3:
            multiply_tile(s, epilogue, row, 3, vectors)
        elif rows == 2:
            multiply_tile(s, epilogue, row, 2, vectors)
        else:
            rows = 1
            multiply_tile(s, epilogue, row, 1, vectors)
        row += rows


cdef void multiply_strip(const Strip* s, const Epilogue* shared) noexcept nogil:
    # No store can change a local copy, so the compiler need not read its fields again after each one.
    cdef Epilogue own = shared[0]
    cdef const Epilogue* epilogue = &own
    if s.vectors == TILE_VECTORS:
        multiply_tiles(s, epilogue, TILE_VECTORS)
    elif TILE_VECTORS > 3 and s.vectors == 3:
        multiply_tiles(s, epilogue, 3)
    elif TILE_VECTORS > 2 and s.vectors == 2:
        multiply_tiles(s, epilogue, 2)
    else:
        multiply_tiles(s, epilogue, 1)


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

# The product of two plain matrices. Unlike a layer's weights, B is not in panels already, so each task packs its own.

cdef enum:
    PRODUCT_COLUMNS = 256  # at most, of one task: one depth block of them stays in the L2 cache
    PRODUCT_ROWS = 48  # taken through those columns at a time
    PACKED_STRIDE = DEPTH_BLOCK + 16

cdef struct Matrices:  # C-ordered
    const real* a
    const real* b
    real* c
    real* padded_c  # `c` itself if its rows are whole vectors
    Py_ssize_t rows, depth, columns
    Py_ssize_t row_tasks, task_columns
    real* scratch
    Py_ssize_t scratch_size


cdef void pack_panels(const real* source, Py_ssize_t stride, const Layout* layout, real* target) noexcept nogil:
    cdef Py_ssize_t row, column, j, whole = layout.width - layout.width % PANEL
    cdef Py_ssize_t height = layout.height, rest = layout.width - whole, rest_step = round_up(rest, LANES)
    for row in range(height):
        for column from 0 <= column < whole by PANEL:
            for j from 0 <= j < PANEL by LANES:
                vstore(target + column * height + row * PANEL + j, vload(source + row * stride + column + j))
        if rest:
            vstore(target + whole * height + (row + 1) * rest_step - LANES, vset(0))
            copy_values(source + row * stride + whole, target + whole * height + row * rest_step, rest)


cdef PrefetchQueue next_band(const Matrices* m, Py_ssize_t first, Py_ssize_t end, Py_ssize_t k, Py_ssize_t column,
                      const char** starts) noexcept nogil:
    """These rows' stretches of A and C, which in large matrices are too far apart for the processor to foresee."""
    cdef Py_ssize_t i, count = max(end - first, 0)
    for i in range(count):
        starts[2 * i] = <const char*>(m.a + (first + i) * m.depth + k)
        starts[2 * i + 1] = <const char*>(m.padded_c + (first + i) * round_up(m.columns, LANES) + column)
    return PrefetchQueue(starts, starts + 2 * count, DEPTH_BLOCK * sizeof(real))


cdef void product_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Matrices* m = <Matrices*>context
    cdef Py_ssize_t k, row, i, share = index % m.row_tasks, column = index // m.row_tasks * m.task_columns
    cdef Py_ssize_t first = m.rows * share // m.row_tasks, end = m.rows * (share + 1) // m.row_tasks
    cdef Py_ssize_t block = depth_block(m.depth), stride = round_up(m.columns, LANES)
    cdef Py_ssize_t band = even_block(end - first, PRODUCT_ROWS, TILE_ROWS)
    cdef real* packed_a = m.scratch + thread * m.scratch_size
    cdef real* packed_b = packed_a + PRODUCT_ROWS * PACKED_STRIDE
    cdef const char* later_rows[2 * PRODUCT_ROWS]
    cdef PrefetchQueue upcoming
    cdef Store store
    cdef Product p
    memset(&p, 0, sizeof(Product))
    p.b, p.end_column = packed_b, min(m.task_columns, m.columns - column)
    p.c_layout, p.upcoming = Layout(stride, 0, p.end_column), &upcoming if m.depth > DEPTH_BLOCK else NULL
    for k from 0 <= k < m.depth by block:
        p.depth, p.resume = min(block, m.depth - k), k > 0
        p.b_layout = in_panels(p.depth, p.end_column)
        pack_panels(m.b + k * m.columns + column, m.columns, &p.b_layout, packed_b)
        for row from first <= row < end by band:
            p.a, p.end_row = Dense(m.a + row * m.depth + k, m.depth, 1, m.depth), min(band, end - row)
            if m.depth * sizeof(real) % 2048 == 0:  # Such rows would all fall in the same few cache sets.
                for i in range(p.end_row):
                    copy_values(p.a.values + i * m.depth, packed_a + i * PACKED_STRIDE, p.depth)
                p.a = Dense(packed_a, PACKED_STRIDE, 1, PACKED_STRIDE)
            upcoming = next_band(m, row + band, min(row + 2 * band, end), k, column, later_rows)
            p.partial = store.target = m.padded_c + row * stride + column
            multiply_dense(&p, &store)
    if m.padded_c != m.c:
        for row in range(first, end):
            copy_values(m.padded_c + row * stride + column, m.c + row * m.columns + column, p.end_column)


def multiply_matrices(team, a, b, c):
    """Set c to a times b. All three are C-ordered, and none is empty."""
    cdef Memory memory = Memory()
    cdef Team* threads = team_in(team)
    cdef Matrices m
    m.rows, (m.depth, m.columns) = len(a), b.shape
    m.a, m.b = memory.reals(a, m.rows * m.depth), memory.reals(b, m.depth * m.columns)
    m.padded_c = m.c = memory.writable_reals(c, m.rows * m.columns)
    if m.columns % LANES:
        m.padded_c = <real*>memory.allocate(m.rows * round_up(m.columns, LANES), sizeof(real))

    # Tasks that share columns each pack them, so the columns are shared out first.
    cdef Py_ssize_t column_tasks = divide_up(m.columns, PRODUCT_COLUMNS)
    if m.columns >= 4 * PANEL * threads.size:
        column_tasks = round_up(column_tasks, threads.size)
    m.task_columns = round_up(divide_up(m.columns, column_tasks), PANEL)
    column_tasks = divide_up(m.columns, m.task_columns)
    m.row_tasks = divide_up(m.rows, 512)
    while m.row_tasks < m.rows and m.row_tasks * column_tasks % threads.size:
        m.row_tasks += 1
    m.scratch_size = PRODUCT_ROWS * PACKED_STRIDE + min(m.depth, <Py_ssize_t>DEPTH_BLOCK) * m.task_columns
    m.scratch = <real*>memory.allocate(threads.size * m.scratch_size, sizeof(real))
    with nogil:
        threads.run(threads, product_task, &m, m.row_tasks * column_tasks)

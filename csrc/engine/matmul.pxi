# The product of two plain matrices. Unlike a layer's weights, B is not in panels already, so each task packs its own.
#
# Uses: layout, epilogues, product, dense, memory, caller.

cdef enum:
    PRODUCT_COLUMNS = 256  # at most, of one task: one depth block of them stays in the L2 cache
    PRODUCT_ROWS = 48  # taken through those columns at a time
    PACKED_STRIDE = DEPTH_BLOCK + 16
    UNPACKED_ROWS = 3  # With no more than these, packing B would cost more than it saves.
    STREAMS = 8  # rows of an unpacked B that are read side by side

cdef struct Operand:  # with no padding
    const real* values
    Py_ssize_t stride
    bint by_columns

cdef struct Matrices:
    Operand a, b
    real* c  # in rows
    real* last_panel  # of C, with padding, if C's rows are not whole vectors. Otherwise NULL.
    Py_ssize_t rows, depth, columns
    Py_ssize_t row_tasks, task_columns
    real* scratch
    Py_ssize_t scratch_size


cdef inline const real* element_of_operand(const Operand* x, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    return x.values + (column * x.stride + row if x.by_columns else row * x.stride + column)


cdef void transpose_unpadded(const real* source, Py_ssize_t source_step, Py_ssize_t rows, Py_ssize_t columns,
                             real* target, Py_ssize_t target_step) noexcept nogil:
    """As `transpose`, but it reads nothing past a row's end."""
    cdef Py_ssize_t row, column, whole = columns - columns % LANES
    transpose(source, source_step, rows, whole, target, target_step)
    for column in range(whole, columns):
        for row in range(round_up(rows, LANES)):
            target[column * target_step + row] = source[row * source_step + column] if row < rows else 0


cdef void pack_b(const Operand* b, Py_ssize_t k, Py_ssize_t first, const Layout* layout, real* target) noexcept nogil:
    """Copy the block that starts at row k and column `first` into panels."""
    cdef const real* source = element_of_operand(b, k, first)
    cdef Py_ssize_t row, column, j, stride = b.stride, whole = layout.width - layout.width % PANEL
    cdef Py_ssize_t height = layout.height, rest = layout.width - whole, rest_step = round_up(rest, LANES)
    if b.by_columns:
        for column from 0 <= column < layout.width by PANEL:
            transpose_unpadded(source + column * stride, stride, min(<Py_ssize_t>PANEL, layout.width - column), height,
                               target + column * height, panel_width(layout, column))
        return
    for row in range(height):
        for column from 0 <= column < whole by PANEL:
            prefetch(source + (row + 4) * stride + column)
            for j from 0 <= j < PANEL by LANES:
                vstore(target + column * height + row * PANEL + j, vload(source + row * stride + column + j))
        if rest:
            vstore(target + whole * height + (row + 1) * rest_step - LANES, vset(0))
            copy_values(source + row * stride + whole, target + whole * height + row * rest_step, rest)


cdef Dense band_of(const Operand* a, Py_ssize_t row, Py_ssize_t rows, Py_ssize_t k, Py_ssize_t depth,
                   real* packed) noexcept nogil:
    """Some rows of A, from column k, copied into `packed` if they cannot be read well where they are."""
    cdef const real* source = element_of_operand(a, row, k)
    cdef Py_ssize_t i
    if a.by_columns:
        transpose_unpadded(source, a.stride, depth, rows, packed, PACKED_STRIDE)
    elif a.stride * sizeof(real) % 2048 == 0:  # Such rows would all fall in the same few cache sets.
        for i in range(rows):
            copy_values(source + i * a.stride, packed + i * PACKED_STRIDE, depth)
    else:
        return Dense(source, a.stride, 1, a.stride)
    return Dense(packed, PACKED_STRIDE, 1, PACKED_STRIDE)


cdef PrefetchQueue next_band(const Matrices* m, Py_ssize_t first, Py_ssize_t end, Py_ssize_t k, Py_ssize_t column,
                             const char** starts) noexcept nogil:
    """These rows' stretches of A and C, which in large matrices are too far apart for the processor to foresee."""
    cdef Py_ssize_t i, count = max(end - first, 0) if m.depth > DEPTH_BLOCK else 0
    for i in range(count):
        starts[2 * i] = <const char*>element_of_operand(&m.a, first + i, k)
        starts[2 * i + 1] = <const char*>(m.c + (first + i) * m.columns + column)
    return PrefetchQueue(starts, starts + 2 * count, DEPTH_BLOCK * sizeof(real))


cdef inline void multiply_into(Product* p, Py_ssize_t first, Py_ssize_t end, real* c, Py_ssize_t stride) noexcept nogil:
    cdef Store store = Store(c)
    p.first_column, p.end_column, p.partial, p.c_layout = first, end, c, Layout(stride, 0, end)
    multiply_dense(p, &store)


cdef void product_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Matrices* m = <Matrices*>context
    cdef Py_ssize_t k, row, share = index % m.row_tasks, column = index // m.row_tasks * m.task_columns
    cdef Py_ssize_t first = m.rows * share // m.row_tasks, end = m.rows * (share + 1) // m.row_tasks
    cdef Py_ssize_t block = depth_block(m.depth), band = even_block(end - first, PRODUCT_ROWS, TILE_ROWS)
    cdef Py_ssize_t width = min(m.task_columns, m.columns - column)
    cdef Py_ssize_t in_place = width - width % PANEL if width % LANES else width
    cdef real* packed_a = m.scratch + thread * m.scratch_size
    cdef real* packed_b = packed_a + PRODUCT_ROWS * PACKED_STRIDE
    cdef const char* later_rows[2 * PRODUCT_ROWS]
    cdef PrefetchQueue upcoming
    cdef Product p = NO_PRODUCT
    p.b, p.upcoming = packed_b, &upcoming
    for k from 0 <= k < m.depth by block:
        p.depth, p.resume = min(block, m.depth - k), k > 0
        p.b_layout = in_panels(p.depth, width)
        pack_b(&m.b, k, column, &p.b_layout, packed_b)
        for row from first <= row < end by band:
            p.end_row = min(band, end - row)
            p.a = band_of(&m.a, row, p.end_row, k, p.depth, packed_a)
            upcoming = next_band(m, row + band, min(row + 2 * band, end), k, column, later_rows)
            multiply_into(&p, 0, in_place, m.c + row * m.columns + column, m.columns)
            if in_place < width:
                multiply_into(&p, in_place, width, m.last_panel + row * PANEL - in_place, PANEL)
    if in_place < width:
        for row in range(first, end):
            copy_values(m.last_panel + row * PANEL, m.c + row * m.columns + column + in_place, width - in_place)


cdef void unpacked_product_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    """For a few rows of A, read B once where it lies and keep the sums in memory. They add up in the usual order."""
    cdef const Matrices* m = <Matrices*>context
    cdef Py_ssize_t column = index * m.task_columns, end_column = min(column + m.task_columns, m.columns)
    column = min(column, m.columns - LANES)  # Each task reads at least a vector, but writes only its own columns.
    cdef Py_ssize_t first, k, end, row, j, width = end_column - column, stride = round_up(width, LANES)
    cdef Py_ssize_t block = depth_block(m.depth)
    cdef real* sums = m.scratch + thread * m.scratch_size
    cdef real* totals = sums + m.rows * stride
    memset(totals, 0, m.rows * stride * sizeof(real))
    for first from 0 <= first < m.depth by block:
        memset(sums, 0, m.rows * stride * sizeof(real))
        end = min(first + block, m.depth)
        for k from first <= k < end - (end - first) % STREAMS by STREAMS:
            for row in range(m.rows):
                add_rows_of_b(m, row, k, STREAMS, column, width, sums + row * stride)
        for k in range(end - (end - first) % STREAMS, end):
            for row in range(m.rows):
                add_rows_of_b(m, row, k, 1, column, width, sums + row * stride)
        for j in range(m.rows * stride):
            totals[j] += sums[j]
    for row in range(m.rows):
        for j in range(index * m.task_columns - column, width):
            k = j if j < stride - LANES else j + stride - width
            m.c[row * m.columns + column + j] = totals[row * stride + k]


cdef inline void add_rows_of_b(const Matrices* m, Py_ssize_t row, Py_ssize_t k, int count, Py_ssize_t column,
                               Py_ssize_t width, real* sums) noexcept nogil:
    """The last vector of `sums` holds the last columns, and so may repeat some of the one before."""
    cdef const real* b = element_of_operand(&m.b, k, column)
    cdef Py_ssize_t j, stride = m.b.stride
    cdef vec total
    cdef vec a[STREAMS]
    cdef int i
    for i in range(count):
        a[i] = vset(element_of_operand(&m.a, row, k + i)[0])
    for j from 0 <= j < width by LANES:
        total = vload(sums + j)
        for i in range(count):
            total = vfma(a[i], vload(b + i * stride + min(j, width - LANES)), total)
        vstore(sums + j, total)


cdef Operand operand_of(Buffer buffer) except *:
    if buffer.view.ndim != 2 or buffer.view.itemsize != sizeof(real):
        raise TypeError("expected a matrix of the engine's float type")
    cdef bint by_columns = not PyBuffer_IsContiguous(&buffer.view, c"C")
    return Operand(<const real*>buffer.view.buf, buffer.view.shape[0 if by_columns else 1], by_columns)


def multiply_matrices(team, a, b, c):
    """Set c to a times b. None is empty, c is C-ordered, and the others are contiguous in either order."""
    cdef Memory memory = Memory()
    cdef Team* threads = team_in(team)
    cdef Buffer left = Buffer(a, PyBUF_ANY_CONTIGUOUS), right = Buffer(b, PyBUF_ANY_CONTIGUOUS)
    cdef Matrices m
    m.a, m.b = operand_of(left), operand_of(right)
    m.rows, m.depth, m.columns = left.view.shape[0], left.view.shape[1], right.view.shape[1]
    if right.view.shape[0] != m.depth:
        raise ValueError("the matrices do not fit")
    m.c = memory.writable_reals(c, m.rows * m.columns)
    m.last_panel = <real*>memory.allocate(m.rows * PANEL, sizeof(real)) if m.columns % LANES else NULL

    cdef bint unpacked = m.rows <= UNPACKED_ROWS and m.columns >= LANES and not m.b.by_columns
    cdef Py_ssize_t column_tasks = divide_up(m.columns, 4 * PRODUCT_COLUMNS if unpacked else PRODUCT_COLUMNS)
    # Tasks that share columns each pack them, and tasks that share rows take cache lines of C from one another.
    if m.columns >= 4 * PANEL * threads.size and m.rows < PRODUCT_ROWS * threads.size:
        column_tasks = round_up(column_tasks, threads.size)
    m.task_columns = round_up(divide_up(m.columns, column_tasks), PANEL)
    column_tasks = divide_up(m.columns, m.task_columns)
    m.row_tasks = divide_up(m.rows, 512)
    while not unpacked and m.row_tasks < m.rows and m.row_tasks * column_tasks % threads.size:
        m.row_tasks += 1
    m.scratch_size = PRODUCT_ROWS * PACKED_STRIDE + min(m.depth, <Py_ssize_t>DEPTH_BLOCK) * m.task_columns
    m.scratch = <real*>memory.allocate(threads.size * m.scratch_size, sizeof(real))
    with nogil:
        threads.run(threads, unpacked_product_task if unpacked else product_task, &m, m.row_tasks * column_tasks)

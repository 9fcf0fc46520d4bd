# Blocks of weights, and how a block's gradient is summed over the parts of a chunk.

cdef enum:
    # A multiple of the tile's rows and of a cache line, by a multiple of two of any build's panels.
    BLOCK_ROWS = 48
    BLOCK_COLUMNS = 128

cdef struct Span:
    Py_ssize_t first, end


cdef inline Span span_of(const Layer* layer, const Block* block, Py_ssize_t column) noexcept nogil:
    """Where one panel's part of a block lies among its layer's weights."""
    return Span(offset_of(&layer.layout, block.first_row, column), offset_of(&layer.layout, block.end_row, column))


cdef Py_ssize_t cut_blocks(const Layer* layers, int depth, int groups, Block* blocks) noexcept nogil:
    """Cut the weights into blocks by their shape alone, and return the count. With NULL, only count."""
    cdef Py_ssize_t row, column, height, width, count = 0
    cdef int i
    for i in range(groups):
        height = even_block(layers[i].fan_in, BLOCK_ROWS, TILE_ROWS)
        if i >= depth:  # whole waves, and no more than the scratch holds
            height = 4 * WAVE_ROWS if i == depth + WAVES else DEPTH_BLOCK
        width = BLOCK_COLUMNS if layers[i].fan_in > 2 * BLOCK_ROWS else BLOCK_COLUMNS // 2  # enough to share out
        # Columns outermost: a thread then updates the units that it took forward, and their weights stay with it.
        for column from 0 <= column < layers[i].fan_out by width:
            for row from 0 <= row < layers[i].fan_in by height:
                if blocks != NULL:
                    blocks[count] = Block(i, row, min(row + height, layers[i].fan_in),
                                          column, min(column + width, layers[i].fan_out), row == 0 and i < depth)
                count += 1
    return count


cdef void chunk_gradient(const Job* job, const Block* block, int thread,
                         const Epilogue* on_weights, const Epilogue* on_biases) noexcept nogil:
    """Add the parts' gradients in order to that of the earlier chunks, and hand the total to the epilogues."""
    cdef real* earlier = job.gradient if job.continues_batch and job.wide_total == NULL else NULL
    if job.part_gradients != NULL:
        sum_vectors(job, block, earlier, job.part_gradients, job.parts, 1, on_weights, on_biases)
        return
    cdef Slots slots = Slots(0, 0, job.first_position, scratch_of(job, thread), NULL)
    cdef Py_ssize_t part
    cdef bint sparse = block.layer == 0 and job.inputs.data == NULL  # then the chunk was transposed as one part
    for part in range(1, 1 if sparse else job.parts):
        slots.end = job.rows * part // job.parts
        store_gradient(job, block, slots, earlier, job.gradient)
        slots.first, earlier = slots.end, job.gradient
    slots.end = job.rows
    parameter_gradient(job, block, slots, earlier, on_weights, on_biases)


cdef void part_gradient(const Job* job, Py_ssize_t part, Slots slots) noexcept nogil:
    """Find a part's whole gradient at once, while its rows are in this thread's cache."""
    cdef real* vector = job.part_gradients + part * job.vector_size
    cdef Py_ssize_t i
    for i in range(job.block_count):
        if not is_frozen(job, job.blocks[i].layer):
            store_gradient(job, &job.blocks[i], slots, NULL, vector)


cdef void store_gradient(const Job* job, const Block* block, Slots slots, real* earlier, real* vector) noexcept nogil:
    cdef const Layer* layer = &job.layers[block.layer]
    cdef Store weights = Store(vector + layer.weights), biases = Store(vector + layer.biases)
    parameter_gradient(job, block, slots, earlier, &weights, &biases)


cdef inline void sum_vectors(const Job* job, const Block* block, const real* earlier, const real* vectors,
                             Py_ssize_t count, real scale,
                             const Epilogue* on_weights, const Epilogue* on_biases) noexcept nogil:
    """Hand the epilogues `scale` times the block's sum over `earlier`, unless NULL, and `count` vectors."""
    cdef const Layer* layer = &job.layers[block.layer]
    cdef Span span
    cdef Py_ssize_t column, at
    for column from block.first_column <= column < block.end_column by PANEL:
        span = span_of(layer, block, column)
        for at from span.first <= at < span.end by LANES:
            finish(on_weights, vset(scale) * sum_at(job, layer.weights + at, earlier, vectors, count), at, 0, 0)
    if block.has_biases:
        for at from block.first_column <= at < block.end_column by LANES:
            finish(on_biases, vset(scale) * sum_at(job, layer.biases + at, earlier, vectors, count), at, 0, 0)


cdef inline vec sum_at(const Job* job, Py_ssize_t at, const real* earlier, const real* vectors,
                       Py_ssize_t count) noexcept nogil:
    cdef vec total = vload(earlier + at) if earlier != NULL else vset(0)
    cdef Py_ssize_t i
    for i in range(count):
        total = total + vload(vectors + i * job.vector_size + at)
    return total


cdef void widen_block(const Job* job, const Block* block) noexcept nogil:
    """Add the chunk's gradient to the wide total. At the batch's end, move that total into the gradient."""
    cdef const Layer* layer = &job.layers[block.layer]
    cdef Span span
    cdef Py_ssize_t column
    for column from block.first_column <= column < block.end_column by PANEL:
        span = span_of(layer, block, column)
        widen(job, layer.weights + span.first, layer.weights + span.end)
    if block.has_biases:
        widen(job, layer.biases + block.first_column, layer.biases + block.end_column)


cdef inline void widen(const Job* job, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    cdef Py_ssize_t at
    for at in range(first, end):
        job.wide_total[at] += job.gradient[at]
    if job.ends_batch:
        for at in range(first, end):
            job.gradient[at], job.wide_total[at] = <real>job.wide_total[at], 0


cdef double block_squares(const Job* job, const Block* block, const real* vector, bint with_biases) noexcept nogil:
    cdef const Layer* layer = &job.layers[block.layer]
    cdef double total = 0
    cdef Span span
    cdef Py_ssize_t column
    for column from block.first_column <= column < block.end_column by PANEL:
        span = span_of(layer, block, column)
        total += sum_of_squares(vector + layer.weights + span.first, span.end - span.first)
    if with_biases and block.has_biases:
        total += sum_of_squares(vector + layer.biases + block.first_column, block.end_column - block.first_column)
    return total

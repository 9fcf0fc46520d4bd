# Blocks of weights, and how a block's gradient is summed over the parts of a micro-batch.
#
# Uses: layout, epilogues, memory, parameters, job, input_layers, backprop.

cdef enum:
    LARGEST_BLOCK = 256  # rows or columns
    SHARES = 64
    LAZY_BLOCKS = 8  # at most, since each looks through the whole batch for its rows
    LAZY_BLOCK_WEIGHTS = 2048  # at least, in the rows that an embedding's block expects to update


cdef inline Span span_of(const Layer* layer, const Block* block, Py_ssize_t column) noexcept nogil:
    """Where one panel's part of a block lies among its layer's weights.

    A layer that lies in rows has blocks of its whole width, which count as lying in their first panel.
    """
    if layer.layout.stride and column > 0:
        return Span(0, 0)
    return Span(offset_of(&layer.layout, block.first_row, column), offset_of(&layer.layout, block.end_row, column))


cdef Py_ssize_t lazy_block_count(const Job* job) noexcept nogil:
    cdef const Layer* layer = job.lazy.layer
    cdef Py_ssize_t weights = job.micro_batch_rows * job.operations[layer.input].categories * layer.columns
    return min(divide_up(weights, LAZY_BLOCK_WEIGHTS), <Py_ssize_t>LAZY_BLOCKS) or LAZY_BLOCKS


cdef Block first_block(const Job* job, int index, bint for_one_thread) noexcept nogil:
    """A layer's top left block. Larger ones spend less on masks and packing; smaller ones keep more threads busy."""
    cdef const Layer* layer = &job.layers[index]
    cdef Py_ssize_t weights = layer.rows * layer.columns
    cdef Py_ssize_t height = 256 if weights >= 1 << 19 else 128 if weights >= 1 << 17 else 64
    cdef Py_ssize_t width = 128 if layer.rows > 96 else 64
    if for_one_thread:
        height = width = LARGEST_BLOCK
    if layer.kind != DENSE_OPERATION:  # whole cosines, and no more rows than the scratch holds
        height = 4 * COSINE_ROWS if layer.kind == PERIODIC_OPERATION else DEPTH_BLOCK
    if layer.layout.stride:
        width = layer.columns
    if layer == job.lazy.layer:
        height, width = max(divide_up(layer.rows, lazy_block_count(job)), <Py_ssize_t>LARGEST_BLOCK), layer.columns
    return Block(index, layer.kind, 0, height, 0, width, False, layer == job.lazy.layer)


cdef Block* cut_blocks(const Job* job, bint for_one_thread, Memory memory, Py_ssize_t* count) except NULL:
    """Cut the weights into blocks by their shape alone.

    Every stretch of the list has the same share of each layer, column by column. A thread then updates the units that
    it took forward, so that their weights stay in its cache, and its part of a loop is as long as the others'.
    """
    cdef Block size
    cdef const Layer* layer
    cdef Py_ssize_t share, down, total, i, row, column
    cdef int index
    count[0] = 0
    for index in range(job.layer_count):
        size, layer = first_block(job, index, for_one_thread), &job.layers[index]
        count[0] += divide_up(layer.rows, size.end_row) * divide_up(layer.columns, size.end_column)
    cdef Block* blocks = <Block*>memory.allocate(count[0], sizeof(Block))
    cdef Py_ssize_t filled = 0, shares = min(count[0], <Py_ssize_t>SHARES)
    for share in range(shares):
        for index in range(job.layer_count):
            size, layer = first_block(job, index, for_one_thread), &job.layers[index]
            down = divide_up(layer.rows, size.end_row)
            total = down * divide_up(layer.columns, size.end_column)
            for i in range((total * share + shares // 2) // shares, (total * (share + 1) + shares // 2) // shares):
                row, column = i % down * size.end_row, i // down * size.end_column
                blocks[filled] = Block(index, layer.kind, row, min(row + size.end_row, layer.rows), column,
                                       min(column + size.end_column, layer.columns), row == 0 and layer.bias_count > 0,
                                       size.is_lazy)
                filled += 1
    return blocks


cdef void micro_batch_gradient(const Job* job, const Block* block, int thread,
                               const Epilogue* on_weights, const Epilogue* on_biases) noexcept nogil:
    """Add the parts' gradients in order to that of the earlier micro-batches, and hand the total to the epilogues."""
    cdef real* earlier = job.gradient if job.continues_batch and job.wide_total == NULL else NULL
    if job.part_gradients != NULL:
        sum_vectors(job, block, earlier, job.part_gradients, job.parts, 1, on_weights, on_biases)
        return
    cdef Slots slots = Slots(0, 0, job.first_position, scratch_of(job, thread), NULL)
    cdef Py_ssize_t part
    cdef bint sparse = block.layer == 0 and job.stays_sparse  # Then the micro-batch was transposed as one part.
    for part in range(1, 1 if sparse else job.parts):
        slots.end = job.rows * part // job.parts
        store_gradient(job, block, slots, earlier, job.gradient)
        slots.first = slots.end
        earlier = job.gradient
    slots.end = job.rows
    parameter_gradient(job, block, slots, earlier, on_weights, on_biases)


cdef void part_gradient(const Job* job, Py_ssize_t part, Slots slots) noexcept nogil:
    """Find a part's whole gradient at once, while its rows are in this thread's cache."""
    cdef real* vector = job.part_gradients + part * job.part_step
    cdef Py_ssize_t i
    for i in range(job.part_block_count):
        if not (is_frozen(job, job.part_blocks[i].layer) or job.part_blocks[i].is_lazy):
            store_gradient(job, &job.part_blocks[i], slots, NULL, vector)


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
            finish(on_weights, vset(scale) * sum_at(job, layer.weights + at, earlier, vectors, count), at)
    if block.has_biases:
        for at from block.first_column <= at < block.end_column by LANES:
            finish(on_biases, vset(scale) * sum_at(job, layer.biases + at, earlier, vectors, count), at)


cdef inline vec sum_at(const Job* job, Py_ssize_t at, const real* earlier, const real* vectors,
                       Py_ssize_t count) noexcept nogil:
    cdef vec total = vload(earlier + at) if earlier != NULL else vset(0)
    cdef Py_ssize_t i
    for i in range(count):
        total = total + vload(vectors + i * job.part_step + at)
    return total


cdef void widen_block(const Job* job, const Block* block) noexcept nogil:
    """Add the micro-batch's gradient to the wide total. At the batch's end, move that total into the gradient."""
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

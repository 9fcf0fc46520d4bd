# A lazy layer, of which a step changes only the rows of weights that its batch reads.
#
# Each of the layer's blocks lists those rows. The gradient of the nth listed row lies where that of the block's nth row
# would, so that it stays in the cache however large the layer is.
#
# Uses: layout, epilogues, product, rowwise, parameters, job, input_layers, rows, backprop, blocks.

cdef inline Block gradient_block(const Job* job, Py_ssize_t index) noexcept nogil:
    """The part of the gradient vector that any block uses."""
    cdef Block block = job.blocks[index]
    if block.is_lazy:
        block.end_row = block.first_row + job.lazy.counts[index]
    return block


cdef void add_lazy_gradient(const Job* job, Py_ssize_t index) noexcept nogil:
    """Add the micro-batch to a block's gradient in memory."""
    cdef Block block = gradient_block(job, index)
    cdef const Layer* layer = &job.layers[block.layer]
    cdef Py_ssize_t column, count = job.lazy.counts[index]
    cdef Span span
    cdef bint adds = job.continues_batch and job.wide_total == NULL
    if not job.continues_batch:
        count = 0
    elif not adds:
        for column from 0 <= column < layer.columns by PANEL:
            span = span_of(layer, &block, column)
            memset(job.gradient + layer.weights + span.first, 0, (span.end - span.first) * sizeof(real))
    if block.kind == EMBEDDING_OPERATION:
        job.lazy.counts[index] = add_embedded_rows(job, &job.blocks[index], count)
    else:
        job.lazy.counts[index] = add_sparse_rows(job, &job.blocks[index], count)
    cdef Store biases = Store(job.gradient + layer.biases)
    if block.has_biases:
        bias_gradient(job, &block, Slots(0, job.rows, 0, NULL, NULL), job.gradient if adds else NULL, &biases)


cdef Py_ssize_t add_embedded_rows(const Job* job, const Block* block, Py_ssize_t count) noexcept nogil:
    cdef int i = job.layers[block.layer].input
    cdef const Operation* embedding = &job.operations[i]
    cdef Py_ssize_t category, slot, level, first
    for category in range(embedding.categories):
        if not has_levels_in(embedding, category, block):
            continue
        first = embedding.first + category * embedding.layer.columns
        for slot in range(job.rows):
            level = level_of(embedding, row_of(job, i, job.tensors[i].values, slot), category)
            if block.first_row <= level < block.end_row:
                count = add_to_row(job, block, count, level, 1,
                                   row_of(job, i + 1, job.tensors[i + 1].deltas, slot) + first)
    return count


cdef Py_ssize_t add_sparse_rows(const Job* job, const Block* block, Py_ssize_t count) noexcept nogil:
    cdef const Csr* inputs = &job.inputs.sparse
    cdef Py_ssize_t slot, entry, row
    cdef Span entries
    for slot in range(job.rows):
        entries = entries_of(inputs, data_row(job, job.first_position + slot))
        for entry in range(entries.first, entries.end):
            row = column_of(inputs, entry, job.inputs.columns)
            # A stored zero reads nothing, so that the result depends on the matrix and not on how it is stored.
            if block.first_row <= row < block.end_row and inputs.values[entry] != 0:
                count = add_to_row(job, block, count, row, inputs.values[entry],
                                   row_of(job, 1, job.tensors[1].deltas, slot))
    return count


cdef inline Py_ssize_t add_to_row(const Job* job, const Block* block, Py_ssize_t count, Py_ssize_t row, real factor,
                                  const real* deltas) noexcept nogil:
    """Add a multiple of some deltas to a row's gradient. Return how many rows the block has now listed."""
    cdef const Layer* layer = &job.layers[block.layer]
    # A number counts only if the list confirms it, so none need be cleared (Briggs and Torczon's sparse set, 1993).
    cdef Py_ssize_t number = job.lazy.numbers[row]
    cdef bint is_new = number >= count or job.lazy.rows[block.first_row + number] != row
    cdef Py_ssize_t column, place = block.first_row + (count if is_new else number)
    cdef real* gradient
    cdef vec total
    if is_new:
        job.lazy.numbers[row] = count
        job.lazy.rows[place] = row
    for column from 0 <= column < layer.columns by LANES:
        gradient = job.gradient + layer.weights + vector_at(layer, place, column)
        total = vfma(vset(factor), vload(deltas + column), vset(0) if is_new else vload(gradient))
        vstore(gradient, vwhere(first_lanes(layer.columns - column), total, vset(0)))
    return count + is_new


cdef inline void update_lazy_block(const Job* job, Py_ssize_t index,
                                   const Epilogue* on_weights, const Epilogue* on_biases) noexcept nogil:
    cdef Block block = gradient_block(job, index)
    cdef const Layer* layer = &job.layers[block.layer]
    cdef const real* gradient = job.gradient + layer.weights
    cdef Py_ssize_t column = 0, place, at, first, width, row
    cdef vec scale = vset(job.optimizer.clip_scale)
    while column < layer.columns:
        first, width = offset_of(&layer.layout, 0, column), row_step(&layer.layout, column)
        column += width
        for place in range(block.first_row, block.end_row):
            row = job.lazy.rows[min(place + ROWS_AHEAD, block.end_row - 1)]
            prefetch_state(job, layer.weights + first + row * width, width)
            row = job.lazy.rows[place]
            for at from first <= at < first + width by LANES:
                finish(on_weights, scale * vload(gradient + at + place * width), at + row * width)
    block.end_row = block.first_row
    sum_vectors(job, &block, NULL, job.gradient, 1, job.optimizer.clip_scale, on_weights, on_biases)


cdef inline void prefetch_state(const Job* job, Py_ssize_t first, Py_ssize_t count) noexcept nogil:
    """The rows that a batch reads are scattered, so the update would wait for each in turn."""
    cdef Py_ssize_t at
    for at from first <= at < first + count by CACHE_LINE // sizeof(real):
        prefetch(job.parameters + at)
        if job.optimizer.first_moment != NULL:
            prefetch(job.optimizer.first_moment + at)
        if job.optimizer.second_moment != NULL:
            prefetch(job.optimizer.second_moment + at)


cdef void add_lazy_l2_gradient(const Job* job, Py_ssize_t index) noexcept nogil:
    cdef Block block = gradient_block(job, index)
    cdef const Layer* layer = &job.layers[block.layer]
    cdef Py_ssize_t column, place
    cdef real* gradient
    for place in range(block.first_row, block.end_row):
        for column from 0 <= column < layer.columns by LANES:
            gradient = job.gradient + layer.weights + vector_at(layer, place, column)
            vstore(gradient, vfma(vset(job.optimizer.l2), load_weights(job, layer, job.lazy.rows[place], column),
                                  vload(gradient)))


cdef double lazy_weight_squares(const Job* job, Py_ssize_t index) noexcept nogil:
    cdef Block row = job.blocks[index]
    cdef const Py_ssize_t* listed = job.lazy.rows + row.first_row
    cdef Py_ssize_t i
    cdef double total = 0
    for i in range(job.lazy.counts[index]):
        row.first_row, row.end_row = listed[i], listed[i] + 1
        total += block_squares(job, &row, job.parameters, False)
    return total

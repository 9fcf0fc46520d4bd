# The gradient of a lazy layer, of which a step changes only the rows of weights that its batch reads.
#
# Each of the layer's blocks lists those rows, and sums their gradient in place. The rest of the step then takes the
# block in pieces: its biases, and each listed row. Any other block is one piece.
#
# Uses: epilogues, product, rowwise, parameters, job, input_layers, backprop.

cdef inline Py_ssize_t piece_count(const Job* job, Py_ssize_t index) noexcept nogil:
    return 1 + job.lazy.counts[index] if job.blocks[index].is_lazy else 1


cdef inline Block piece_of(const Job* job, Py_ssize_t index, Py_ssize_t number) noexcept nogil:
    cdef Block piece = job.blocks[index]
    if piece.is_lazy and number == 0:
        piece.end_row = piece.first_row
    elif piece.is_lazy:
        piece.first_row = job.lazy.rows[piece.first_row + number - 1]
        piece.end_row, piece.has_biases = piece.first_row + 1, False
    return piece


cdef void add_lazy_gradient(const Job* job, Py_ssize_t index) noexcept nogil:
    """Add the micro-batch to a block's gradient in memory."""
    cdef const Block* block = &job.blocks[index]
    cdef const Layer* layer = &job.layers[block.layer]
    cdef Py_ssize_t i, count = job.lazy.counts[index]
    cdef Py_ssize_t* rows = job.lazy.rows + block.first_row
    cdef bint adds = job.continues_batch and job.wide_total == NULL
    if not job.continues_batch:
        for i in range(count):
            job.lazy.is_listed[rows[i]] = False
        count = 0
    if not adds:
        for i in range(count):
            clear_row(job, layer, rows[i])
    if block.kind == EMBEDDING_OPERATION:
        job.lazy.counts[index] = add_embedded_rows(job, block, count)
    else:
        job.lazy.counts[index] = add_sparse_rows(job, block, count)
    cdef Store biases = Store(job.gradient + layer.biases)
    if block.has_biases:
        bias_gradient(job, block, Slots(0, job.rows, 0, NULL, NULL), job.gradient if adds else NULL, &biases)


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
    cdef bint is_new = not job.lazy.is_listed[row]
    cdef Py_ssize_t column, at
    cdef vec total
    if is_new:
        job.lazy.is_listed[row], job.lazy.rows[block.first_row + count] = True, row
    for column from 0 <= column < layer.columns by LANES:
        at = layer.weights + vector_at(layer, row, column)
        if is_new:
            prefetch_state(job, at)
        total = vfma(vset(factor), vload(deltas + column), vset(0) if is_new else vload(job.gradient + at))
        vstore(job.gradient + at, vwhere(first_lanes(layer.columns - column), total, vset(0)))
    return count + is_new


cdef inline void prefetch_state(const Job* job, Py_ssize_t at) noexcept nogil:
    """The rows that a batch reads are scattered, so the update would wait for each in turn."""
    prefetch_far(job.parameters + at)
    if job.optimizer.first_moment != NULL:
        prefetch_far(job.optimizer.first_moment + at)
    if job.optimizer.second_moment != NULL:
        prefetch_far(job.optimizer.second_moment + at)


cdef inline void clear_row(const Job* job, const Layer* layer, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t column
    for column from 0 <= column < layer.columns by LANES:
        vstore(job.gradient + layer.weights + vector_at(layer, row, column), vset(0))

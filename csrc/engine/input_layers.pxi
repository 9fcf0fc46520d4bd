# The layers that read columns of X: Periodic and Embedding, as `layers.py` defines them.
#
# A vector holds neighbouring columns, wherever they start. The tensors here have a spare vector at the end of each row,
# so a load or a store may run past a group of columns. Stores go from left to right, so each overwrites the last one's
# excess.
#
# Uses: layout, elementary, parameters, job.

cdef enum:
    AMPLITUDES = 3
    COSINE_ROWS = 2 + AMPLITUDES
    CACHED_WEIGHTS = 1 << 16  # An embedding with no more is likely to stay in the L2 cache.
cdef enum:
    FREQUENCY, PHASE, FIRST_AMPLITUDE  # the order of a cosine's rows


cdef inline vec load_weights(const Job* job, const Layer* layer, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    return vload(job.parameters + layer.weights + vector_at(layer, row, column))


cdef inline real* append(real* target, const real* source, Py_ssize_t count) noexcept nogil:
    """Copy some columns, and return where the next belong."""
    cdef Py_ssize_t column
    for column from 0 <= column < count by LANES:
        vstore(target + column, vload(source + column))
    return target + count


cdef inline Py_ssize_t level_of(const Operation* embedding, const real* row, Py_ssize_t category) noexcept nogil:
    """The row of the weights for a category's code, or -1 if it is not the code of a level."""
    cdef real code = row[embedding.first + category]
    cdef const Py_ssize_t* starts = embedding.level_starts + category
    if 0 <= code < starts[1] - starts[0] and code == <Py_ssize_t>code:
        return starts[0] + <Py_ssize_t>code
    return -1


cdef void prefetch_levels(const Job* job, Slots slots, int i) noexcept nogil:
    """Ask for all the rows' levels at once, so that the waits for them overlap."""
    cdef const Operation* embedding = &job.operations[i]
    cdef const Layer* layer = embedding.layer
    cdef Py_ssize_t slot, column, category, level
    for slot in range(slots.first, slots.end):
        for category in range(embedding.categories):
            level = max(level_of(embedding, row_of(job, i, job.tensors[i].values, slot), category), 0)
            for column from 0 <= column < layer.columns by CACHE_LINE // sizeof(real):
                prefetch_far(job.parameters + layer.weights + level * layer.layout.stride + column)
            if layer == job.lazy.layer:
                prefetch_far(job.lazy.numbers + level)


cdef void forward_embedding(const Job* job, Slots slots, int i) noexcept nogil:
    cdef const Operation* embedding = &job.operations[i]
    cdef const Layer* layer = embedding.layer
    cdef Py_ssize_t slot, column, category, level
    cdef const real* source
    cdef real* target
    if layer.rows * layer.columns > CACHED_WEIGHTS:
        prefetch_levels(job, slots, i)
    for slot in range(slots.first, slots.end):
        source = row_of(job, i, job.tensors[i].values, slot)
        target = append(row_of(job, i + 1, job.tensors[i + 1].values, slot), source, embedding.first)
        for category in range(embedding.categories):
            level = level_of(embedding, source, category)
            for column from 0 <= column < layer.columns by LANES:
                vstore(target + column, load_weights(job, layer, level, column) if level >= 0 else vset(NAN))
            target += layer.columns
        vstore(target, vset(0))


cdef void through_embedding(const Job* job, Slots slots, int i, int source, int target) noexcept nogil:
    """Pass deltas from the tensor on one side of an embedding to that on the other. None passes through a code."""
    cdef Py_ssize_t slot, column, first = job.operations[i].first
    cdef real* row
    for slot in range(slots.first, slots.end):
        row = row_of(job, target, job.tensors[target].deltas, slot)
        append(row, row_of(job, source, job.tensors[source].deltas, slot), first)
        for column from first <= column <= job.tensors[target].layout.width by LANES:
            vstore(row + column, vset(0))


cdef inline void sum_cosines(const Job* job, const Layer* layer, const real* numbers, bint slopes,
                             real* sums) noexcept nogil:
    """Leave in `sums` a padded row for each amplitude, with the numbers' sums of cosines or else their slopes."""
    cdef Py_ssize_t column, row, step, width = round_up(layer.columns, LANES)
    cdef const real* w
    cdef vec x, turns, cosine
    cdef vec totals[AMPLITUDES]
    cdef int k
    for column from 0 <= column < width by LANES:
        x, step = vload(numbers + column), panel_width(&layer.layout, column - column % PANEL)
        w = job.parameters + layer.weights + vector_at(layer, 0, column)
        for k in range(AMPLITUDES):
            totals[k] = vset(0)
        for row from 0 <= row < layer.rows by COSINE_ROWS:
            turns = vfma(vload(w + FREQUENCY * step), x, vload(w + PHASE * step))
            if slopes:
                cosine = cosine_of_turns(turns + vset(0.25)) * (vload(w + FREQUENCY * step) * vset(2 * M_PI))
            else:
                cosine = cosine_of_turns(turns)
            for k in range(AMPLITUDES):
                totals[k] = vfma(cosine, vload(w + (FIRST_AMPLITUDE + k) * step), totals[k])
            w += COSINE_ROWS * step
        for k in range(AMPLITUDES):
            vstore(sums + k * width + column, totals[k])


cdef void forward_periodic(const Job* job, Slots slots, bint tangents) noexcept nogil:
    """Take tensor 0's values to tensor 1, or else the tangents in its deltas."""
    cdef const Layer* layer = job.operations[0].layer
    cdef Py_ssize_t slot, column, first = job.operations[0].first, width = round_up(layer.columns, LANES)
    cdef const real* source
    cdef real* target
    cdef real* sums
    cdef int k
    for slot in range(slots.first, slots.end):
        source = row_of(job, 0, job.tensors[0].values, slot)
        if tangents:
            sum_cosines(job, layer, source + first, True, slots.scratch)
            source = row_of(job, 0, job.tensors[0].deltas, slot)
        else:
            sum_cosines(job, layer, source + first, False, slots.scratch)
        target = row_of(job, 1, job.tensors[1].deltas if tangents else job.tensors[1].values, slot)
        target = append(target, source, first)
        for k in range(AMPLITUDES):
            sums = slots.scratch + k * width
            if tangents:
                for column from 0 <= column < width by LANES:
                    vstore(sums + column, vload(sums + column) * vload(source + first + column))
            target = append(target, sums, layer.columns)
        target = append(target, source + first + layer.columns, job.inputs.columns - first - layer.columns)
        vstore(target, vset(0))


cdef void backward_periodic(const Job* job, Slots slots) noexcept nogil:
    cdef const Layer* layer = job.operations[0].layer
    cdef Py_ssize_t slot, column, first = job.operations[0].first, width = round_up(layer.columns, LANES)
    cdef const real* source
    cdef real* target
    cdef vec total
    cdef int k
    for slot in range(slots.first, slots.end):
        sum_cosines(job, layer, row_of(job, 0, job.tensors[0].values, slot) + first, True, slots.scratch)
        source = row_of(job, 1, job.tensors[1].deltas, slot)
        target = append(row_of(job, 0, job.tensors[0].deltas, slot), source, first)
        for column from 0 <= column < width by LANES:
            total = vset(0)
            for k in range(AMPLITUDES):
                total = vfma(vload(slots.scratch + k * width + column),
                             vload(source + first + k * layer.columns + column), total)
            vstore(target + column, total)
        append(target + layer.columns, source + first + AMPLITUDES * layer.columns,
               job.inputs.columns - first - layer.columns)


cdef void cosine_gradient(const Job* job, Py_ssize_t row, Py_ssize_t column, Slots slots, real* result) noexcept nogil:
    """Leave in `result` a vector for each of one cosine's rows."""
    cdef const Layer* layer = job.operations[0].layer
    cdef Py_ssize_t slot, first = job.operations[0].first + column
    cdef Rows numbers = rows_of(job, 0, job.tensors[0].values, slots)
    cdef Rows deltas = rows_of(job, 1, job.tensors[1].deltas, slots)
    cdef vec frequency = load_weights(job, layer, row + FREQUENCY, column)
    cdef vec phase = load_weights(job, layer, row + PHASE, column)
    cdef vec x, turns, cosine, delta, for_cosine, for_turns
    cdef vec amplitudes[AMPLITUDES]
    cdef vec totals[COSINE_ROWS]
    cdef int i
    for i in range(COSINE_ROWS):
        totals[i] = vset(0)
    for i in range(AMPLITUDES):
        amplitudes[i] = load_weights(job, layer, row + FIRST_AMPLITUDE + i, column)
    for slot in range(slots.end - slots.first):
        x = vload(numbers.first + slot * numbers.stride + first)
        turns = vfma(frequency, x, phase)
        cosine, for_cosine = cosine_of_turns(turns), vset(0)
        for i in range(AMPLITUDES):
            delta = vload(deltas.first + slot * deltas.stride + first + i * layer.columns)
            totals[FIRST_AMPLITUDE + i] = vfma(delta, cosine, totals[FIRST_AMPLITUDE + i])
            for_cosine = vfma(delta, amplitudes[i], for_cosine)
        for_turns = for_cosine * cosine_of_turns(turns + vset(0.25))
        totals[FREQUENCY], totals[PHASE] = vfma(for_turns, x, totals[FREQUENCY]), totals[PHASE] + for_turns
    for i in range(COSINE_ROWS):
        vstore(result + i * LANES, totals[i] * vset(2 * M_PI) if i < FIRST_AMPLITUDE else totals[i])


cdef inline bint has_levels_in(const Operation* embedding, Py_ssize_t category, const Block* block) noexcept nogil:
    return embedding.level_starts[category] < block.end_row and embedding.level_starts[category + 1] > block.first_row


cdef void embedding_gradient(const Job* job, const Block* block, Py_ssize_t column, Slots slots) noexcept nogil:
    """Leave in the scratch a vector for each of the block's rows."""
    cdef int i = job.layers[block.layer].input
    cdef const Operation* embedding = &job.operations[i]
    cdef Py_ssize_t category, slot, level, first
    cdef real* total
    memset(slots.scratch, 0, (block.end_row - block.first_row) * LANES * sizeof(real))
    for category in range(embedding.categories):
        if not has_levels_in(embedding, category, block):
            continue
        first = embedding.first + category * embedding.layer.columns + column
        for slot in range(slots.first, slots.end):
            level = level_of(embedding, row_of(job, i, job.tensors[i].values, slot), category)
            if block.first_row <= level < block.end_row:
                total = slots.scratch + (level - block.first_row) * LANES
                vstore(total, vload(total) + vload(row_of(job, i + 1, job.tensors[i + 1].deltas, slot) + first))

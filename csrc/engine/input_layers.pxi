# The layers that suit a table's columns: Periodic, Embedding and Scale, as `_architecture/layers.py` defines them.
#
# A vector holds neighbouring columns, wherever they start. The rows here have a spare vector at their end, so a load
# or a store may run past a group of columns. Stores go from left to right, so each overwrites the last one's excess.
#
# Uses: layout, elementary, epilogues, parameters, job.

cdef enum:
    AMPLITUDES = 3
    COSINE_ROWS = 2 + AMPLITUDES
cdef enum:
    FREQUENCY, PHASE, FIRST_AMPLITUDE  # the order of a cosine's rows


cdef inline Py_ssize_t vector_at(const Layer* layer, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    """Where a vector lies among a layer's weights."""
    return offset_of(&layer.layout, row, column - column % PANEL) + column % PANEL


cdef inline vec load_weights(const Job* job, const Layer* layer, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    return vload(job.parameters + layer.weights + vector_at(layer, row, column))


cdef inline Py_ssize_t level_of(const InputLayers* layers, const real* raw, Py_ssize_t category) noexcept nogil:
    """The row of the embedding for a category's code. Any other value counts as code 0."""
    cdef real code = raw[layers.plain + layers.periodic.columns + category]
    cdef const Py_ssize_t* starts = layers.level_starts + category
    return starts[0] + (<Py_ssize_t>code if 0 <= code < starts[1] - starts[0] else 0)


cdef void forward_input_layers(const Job* job, Slots slots) noexcept nogil:
    """From the raw rows to tensor 0."""
    cdef const InputLayers* layers = job.input_layers
    cdef const Layer* embedding = layers.embedding
    cdef const Layer* scale = layers.scale
    cdef Py_ssize_t slot, column, category, level, stride = job.tensors[0].layout.stride
    cdef const real* raw
    cdef real* target
    for slot in range(slots.first, slots.end):
        raw, target = job.raw.values + slot * job.raw.layout.stride, job.unscaled + slot * stride
        for column from 0 <= column < layers.plain by LANES:
            vstore(target + column, vload(raw + column))
        forward_periodic(job, layers.periodic, raw + layers.plain, target + layers.plain, slots.scratch)
        target += layers.plain + AMPLITUDES * layers.periodic.columns
        for category in range(layers.categories):
            level = level_of(layers, raw, category)
            for column from 0 <= column < embedding.columns by LANES:
                vstore(target + column, load_weights(job, embedding, level, column))
            target += embedding.columns
        vstore(target, vset(0))
    # The scale has a loop of its own, since a load that spans several recent stores would wait for them.
    for slot in range(slots.first, slots.end):
        for column from 0 <= column < scale.columns by LANES:
            vstore(job.tensors[0].values + slot * stride + column,
                   vload(job.unscaled + slot * stride + column) * load_weights(job, scale, 0, column))


cdef inline void forward_periodic(const Job* job, const Layer* layer, const real* numbers, real* target,
                                  real* scratch) noexcept nogil:
    cdef Py_ssize_t column, row, step, width = round_up(layer.columns, LANES)
    cdef const real* w
    cdef vec x, cosine
    cdef vec sums[AMPLITUDES]
    cdef int k
    for column from 0 <= column < width by LANES:
        x, step = vload(numbers + column), panel_width(&layer.layout, column - column % PANEL)
        w = job.parameters + layer.weights + vector_at(layer, 0, column)
        for k in range(AMPLITUDES):
            sums[k] = vset(0)
        for row from 0 <= row < layer.rows by COSINE_ROWS:
            cosine = cosine_of_turns(vfma(vload(w + FREQUENCY * step), x, vload(w + PHASE * step)))
            for k in range(AMPLITUDES):
                sums[k] = vfma(cosine, vload(w + (FIRST_AMPLITUDE + k) * step), sums[k])
            w += COSINE_ROWS * step
        for k in range(AMPLITUDES):
            vstore(scratch + k * width + column, sums[k])
    for k in range(AMPLITUDES):
        for column from 0 <= column < width by LANES:
            vstore(target + k * layer.columns + column, vload(scratch + k * width + column))


cdef void backward_scale(const Job* job, Slots slots) noexcept nogil:
    """Take tensor 0's deltas back through the scale, and leave each row's term of its gradient in `unscaled`.

    This cannot wait for the gradient's loop, where one task may have updated the scale before another reads it.
    """
    cdef const Layer* scale = job.input_layers.scale
    cdef Py_ssize_t slot, column, at
    cdef vec delta
    for slot in range(slots.first, slots.end):
        for column from 0 <= column < scale.columns by LANES:
            at = slot * job.tensors[0].layout.stride + column
            delta = vload(job.tensors[0].deltas + at)
            vstore(job.unscaled + at, delta * vload(job.unscaled + at))
            vstore(job.tensors[0].deltas + at, delta * load_weights(job, scale, 0, column))


cdef void input_layer_gradient(const Job* job, const Block* block, Slots slots, const real* earlier,
                               const Epilogue* epilogue) noexcept nogil:
    """As `parameter_gradient`. Each kind of layer leaves a vector in the scratch for each of the block's rows."""
    cdef const Layer* layer = &job.layers[block.layer]
    cdef Py_ssize_t column, row, at, stride = job.tensors[0].layout.stride
    cdef vec total, lane_numbers = vtop_24_bits(vcount_from(0) << 8)  # 0, 1, 2...
    cdef vbits exists
    for column from block.first_column <= column < block.end_column by LANES:
        if block.kind == SCALE_LAYER:
            vstore(slots.scratch, column_sums(job.unscaled + slots.first * stride + column, stride,
                                              slots.end - slots.first))
        elif block.kind == PERIODIC_LAYER:
            for row from block.first_row <= row < block.end_row by COSINE_ROWS:
                cosine_gradient(job, row, column, slots, slots.scratch + (row - block.first_row) * LANES)
        elif block.kind == EMBEDDING_LAYER:
            embedding_gradient(job, block, column, slots)
        exists = vless(lane_numbers, vset(layer.columns - column))  # The padding's gradient must stay zero.
        for row in range(block.first_row, block.end_row):
            at = vector_at(layer, row, column)
            total = vwhere(exists, vload(slots.scratch + (row - block.first_row) * LANES), vset(0))
            finish(epilogue, total + vload(earlier + layer.weights + at) if earlier != NULL else total, at, 0, 0)


cdef void cosine_gradient(const Job* job, Py_ssize_t row, Py_ssize_t column, Slots slots, real* result) noexcept nogil:
    cdef const Layer* layer = job.input_layers.periodic
    cdef Py_ssize_t slot, first = job.input_layers.plain + column, stride = job.tensors[0].layout.stride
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
    for slot in range(slots.first, slots.end):
        x = vload(job.raw.values + slot * job.raw.layout.stride + first)
        turns = vfma(frequency, x, phase)
        cosine, for_cosine = cosine_of_turns(turns), vset(0)
        for i in range(AMPLITUDES):
            delta = vload(job.tensors[0].deltas + slot * stride + first + i * layer.columns)
            totals[FIRST_AMPLITUDE + i] = vfma(delta, cosine, totals[FIRST_AMPLITUDE + i])
            for_cosine = vfma(delta, amplitudes[i], for_cosine)
        for_turns = for_cosine * cosine_of_turns(turns + vset(0.25))
        totals[FREQUENCY], totals[PHASE] = vfma(for_turns, x, totals[FREQUENCY]), totals[PHASE] + for_turns
    for i in range(COSINE_ROWS):
        vstore(result + i * LANES, totals[i] * vset(2 * M_PI) if i < FIRST_AMPLITUDE else totals[i])


cdef void embedding_gradient(const Job* job, const Block* block, Py_ssize_t column, Slots slots) noexcept nogil:
    cdef const InputLayers* layers = job.input_layers
    cdef Py_ssize_t category, slot, level, first, stride = job.tensors[0].layout.stride
    cdef real* total
    memset(slots.scratch, 0, (block.end_row - block.first_row) * LANES * sizeof(real))
    for category in range(layers.categories):
        if layers.level_starts[category] >= block.end_row or layers.level_starts[category + 1] <= block.first_row:
            continue
        first = layers.plain + AMPLITUDES * layers.periodic.columns + category * layers.embedding.columns + column
        for slot in range(slots.first, slots.end):
            level = level_of(layers, job.raw.values + slot * job.raw.layout.stride, category)
            if block.first_row <= level < block.end_row:
                total = slots.scratch + (level - block.first_row) * LANES
                vstore(total, vload(total) + vload(job.tensors[0].deltas + slot * stride + first))

# The trainable stage before the first layer, for tables. `_encoder.py` defines it.
#
# A vector holds neighbouring columns, wherever they start. The rows here have a spare vector at their end, so a load
# or a store may run past a stretch of columns; stores go from left to right, and each mends the one before.

cdef enum:
    FREQUENCY, PHASE, FIRST_MIX  # the order of a wave's rows

cdef inline Py_ssize_t vector_at(const Layer* group, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    """Where a vector lies among a group's weights."""
    return offset_of(&group.layout, row, column - column % PANEL) + column % PANEL


cdef inline vec load_weights(const Job* job, const Layer* group, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    return vload(job.parameters + group.weights + vector_at(group, row, column))


cdef inline Py_ssize_t level_of(const Encoder* encoder, const real* raw, Py_ssize_t category) noexcept nogil:
    """The row of the table for a category's code. Any other value counts as code 0."""
    cdef real code = raw[encoder.plain + encoder.periodic + category]
    cdef const Py_ssize_t* starts = encoder.table_starts + category
    return starts[0] + (<Py_ssize_t>code if 0 <= code < starts[1] - starts[0] else 0)


cdef void encode(const Job* job, Slots slots) noexcept nogil:
    """From the raw rows to stage 0."""
    cdef const Encoder* e = job.encoder
    cdef const Layer* groups = job.layers + job.depth
    cdef Py_ssize_t slot, column, category, level, stride = job.stages[0].layout.stride
    cdef const real* raw
    cdef real* target
    for slot in range(slots.first, slots.end):
        raw, target = job.raw.values + slot * job.raw.layout.stride, job.unscaled + slot * stride
        for column from 0 <= column < e.plain by LANES:
            vstore(target + column, vload(raw + column))
        embed_numbers(job, raw + e.plain, target + e.plain, slots.scratch)
        target += e.plain + MIXES * e.periodic
        for category in range(e.categories):
            level = level_of(e, raw, category)
            for column from 0 <= column < groups[TABLE].fan_out by LANES:
                vstore(target + column, load_weights(job, &groups[TABLE], level, column))
            target += groups[TABLE].fan_out
        vstore(target, vset(0))
    # Apart, since a load across several recent stores would wait for them.
    for slot in range(slots.first, slots.end):
        for column from 0 <= column < groups[SCALES].fan_out by LANES:
            vstore(job.stages[0].values + slot * stride + column,
                   vload(job.unscaled + slot * stride + column) * load_weights(job, &groups[SCALES], 0, column))


cdef inline void embed_numbers(const Job* job, const real* numbers, real* target, real* scratch) noexcept nogil:
    cdef const Layer* waves = &job.layers[job.depth + WAVES]
    cdef Py_ssize_t column, row, step, width = round_up(waves.fan_out, LANES)
    cdef const real* w
    cdef vec x, cosine
    cdef vec sums[MIXES]
    cdef int mix
    for column from 0 <= column < width by LANES:
        x, step = vload(numbers + column), panel_width(&waves.layout, column - column % PANEL)
        w = job.parameters + waves.weights + vector_at(waves, 0, column)
        for mix in range(MIXES):
            sums[mix] = vset(0)
        for row from 0 <= row < waves.fan_in by WAVE_ROWS:
            cosine = cosine_of_turns(vfma(vload(w + FREQUENCY * step), x, vload(w + PHASE * step)))
            for mix in range(MIXES):
                sums[mix] = vfma(cosine, vload(w + (FIRST_MIX + mix) * step), sums[mix])
            w += WAVE_ROWS * step
        for mix in range(MIXES):
            vstore(scratch + mix * width + column, sums[mix])
    for mix in range(MIXES):
        for column from 0 <= column < width by LANES:
            vstore(target + mix * waves.fan_out + column, vload(scratch + mix * width + column))


cdef void back_through_scales(const Job* job, Slots slots) noexcept nogil:
    """Leave each row's term of the scales' gradient in `unscaled`, and in the deltas what passes the scales.

    This cannot wait for the gradient's loop, where one task may have updated the scales before another reads them.
    """
    cdef const Layer* scales = &job.layers[job.depth + SCALES]
    cdef Py_ssize_t slot, column, at
    cdef vec delta
    for slot in range(slots.first, slots.end):
        for column from 0 <= column < scales.fan_out by LANES:
            at = slot * job.stages[0].layout.stride + column
            delta = vload(job.stages[0].deltas + at)
            vstore(job.unscaled + at, delta * vload(job.unscaled + at))
            vstore(job.stages[0].deltas + at, delta * load_weights(job, scales, 0, column))


cdef void encoder_gradient(const Job* job, const Block* block, Slots slots, const real* earlier,
                           const Epilogue* epilogue) noexcept nogil:
    """As `parameter_gradient`. Each kind of group leaves a vector in the scratch for each of the block's rows."""
    cdef const Layer* group = &job.layers[block.layer]
    cdef Py_ssize_t column, row, at, stride = job.stages[0].layout.stride
    cdef vbits exists
    cdef vec total
    for column from block.first_column <= column < block.end_column by LANES:
        if block.layer == job.depth + SCALES:
            vstore(slots.scratch, column_sums(job.unscaled + slots.first * stride + column, stride,
                                              slots.end - slots.first))
        elif block.layer == job.depth + WAVES:
            for row from block.first_row <= row < block.end_row by WAVE_ROWS:
                wave_gradient(job, row, column, slots, slots.scratch + (row - block.first_row) * LANES)
        else:
            table_gradient(job, block, column, slots)
        exists = vless(vtop_24_bits(vcount_from(0) << 8), vset(group.fan_out - column))
        for row in range(block.first_row, block.end_row):
            at = vector_at(group, row, column)
            total = vwhere(exists, vload(slots.scratch + (row - block.first_row) * LANES), vset(0))
            finish(epilogue, total + vload(earlier + group.weights + at) if earlier != NULL else total, at, 0, 0)


cdef void wave_gradient(const Job* job, Py_ssize_t row, Py_ssize_t column, Slots slots, real* result) noexcept nogil:
    cdef const Layer* waves = &job.layers[job.depth + WAVES]
    cdef Py_ssize_t slot, first = job.encoder.plain + column, stride = job.stages[0].layout.stride
    cdef vec frequency = load_weights(job, waves, row + FREQUENCY, column)
    cdef vec phase = load_weights(job, waves, row + PHASE, column)
    cdef vec x, turns, cosine, delta, for_cosine, for_turns
    cdef vec mixes[MIXES]
    cdef vec totals[WAVE_ROWS]
    cdef int i
    for i in range(WAVE_ROWS):
        totals[i] = vset(0)
    for i in range(MIXES):
        mixes[i] = load_weights(job, waves, row + FIRST_MIX + i, column)
    for slot in range(slots.first, slots.end):
        x = vload(job.raw.values + slot * job.raw.layout.stride + first)
        turns = vfma(frequency, x, phase)
        cosine, for_cosine = cosine_of_turns(turns), vset(0)
        for i in range(MIXES):
            delta = vload(job.stages[0].deltas + slot * stride + first + i * waves.fan_out)
            totals[FIRST_MIX + i] = vfma(delta, cosine, totals[FIRST_MIX + i])
            for_cosine = vfma(delta, mixes[i], for_cosine)
        for_turns = for_cosine * cosine_of_turns(turns + vset(0.25))
        totals[FREQUENCY], totals[PHASE] = vfma(for_turns, x, totals[FREQUENCY]), totals[PHASE] + for_turns
    for i in range(WAVE_ROWS):
        vstore(result + i * LANES, totals[i] * vset(2 * M_PI) if i < FIRST_MIX else totals[i])


cdef void table_gradient(const Job* job, const Block* block, Py_ssize_t column, Slots slots) noexcept nogil:
    cdef const Encoder* e = job.encoder
    cdef Py_ssize_t category, slot, level, first, stride = job.stages[0].layout.stride
    cdef real* total
    memset(slots.scratch, 0, (block.end_row - block.first_row) * LANES * sizeof(real))
    for category in range(e.categories):
        if e.table_starts[category] >= block.end_row or e.table_starts[category + 1] <= block.first_row:
            continue
        first = e.plain + MIXES * e.periodic + category * job.layers[block.layer].fan_out + column
        for slot in range(slots.first, slots.end):
            level = level_of(e, job.raw.values + slot * job.raw.layout.stride, category)
            if block.first_row <= level < block.end_row:
                total = slots.scratch + (level - block.first_row) * LANES
                vstore(total, vload(total) + vload(job.stages[0].deltas + slot * stride + first))

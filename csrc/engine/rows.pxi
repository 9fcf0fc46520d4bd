# Before and after the layers: gathering the rows, and scoring or exporting their outputs.
#
# Uses: layout, activations, losses, product, matrix, job.

cdef enum:
    ROWS_AHEAD = 6  # the prefetch distance for shuffled rows
    SHORT_ROW_BYTES = 1024


cdef void gather(const Job* job, Slots slots) noexcept nogil:
    """Copy the rows into tensor 0, as `real`, unless they stay sparse."""
    cdef Source inputs = job.inputs  # a local copy, which the compiler need not reload after each store
    cdef Py_ssize_t slot, position, stride = job.tensors[0].layout.stride
    cdef real* values = job.tensors[0].values
    if inputs.data == NULL:
        if not job.stays_sparse:
            expand_sparse_rows(job, slots)
        return
    for slot in range(slots.first, slots.end):
        position = slot + slots.to_position
        if job.order != NULL:
            if slot + ROWS_AHEAD < slots.end:
                prefetch_row(&inputs, job.order[position + ROWS_AHEAD])
            prefetch_target(&job.objective, job.order[position])
        vstore(values + slot * stride + round_up(inputs.columns, LANES) - LANES, vset(0))
        read_row(&inputs, data_row(job, position), values + slot * stride)
    if job.swaps.owners != NULL:
        swap_features(job, slots)


cdef void expand_sparse_rows(const Job* job, Slots slots) noexcept nogil:
    cdef const Csr* rows = &job.inputs.sparse
    cdef Py_ssize_t slot, entry
    cdef Span entries
    cdef real* values
    for slot in range(slots.first, slots.end):
        values = row_of(job, 0, job.tensors[0].values, slot)
        memset(values, 0, job.tensors[0].layout.stride * sizeof(real))
        entries = entries_of(rows, data_row(job, slot + slots.to_position))
        for entry in range(entries.first, entries.end):
            values[column_of(rows, entry, job.inputs.columns)] = rows.values[entry]


cdef void swap_features(const Job* job, Slots slots) noexcept nogil:
    """Give each gathered row some features of a donor. The choices are a hash, so they depend on no thread."""
    cdef Py_ssize_t slot, column, donor
    cdef double threshold = job.swaps.rate * job.optimizer.fade * 16777216
    cdef uint64_t bits
    cdef real* values
    for slot in range(slots.first, slots.end):
        bits = random_bits(job.swaps.key, slot + slots.to_position)
        donor = bits % <uint64_t>job.batch_rows
        values = row_of(job, 0, job.tensors[0].values, slot)
        read_row(&job.inputs, data_row(job, job.batch_first + donor), slots.scratch)
        for column in range(job.inputs.columns):
            if <int64_t>(random_bits(bits, job.swaps.owners[column]) >> 40) < threshold:
                values[column] = slots.scratch[column]


cdef PrefetchQueue rows_to_prefetch(const Job* job, Slots slots, const char** starts) noexcept nogil:
    """The rows that this task will gather next time, if they are short and shuffled and so would miss the cache."""
    cdef Py_ssize_t i, first = slots.first + slots.to_position + job.rows, count = 0
    cdef Py_ssize_t row_bytes = job.inputs.columns * job.inputs.column_bytes
    if job.order != NULL and 0 < row_bytes <= SHORT_ROW_BYTES:
        count = max(min(slots.end - slots.first, job.inputs.rows - first, <Py_ssize_t>DEPTH_BLOCK), 0)
    for i in range(count):
        starts[i] = start_of(&job.inputs, job.order[first + i])
    return PrefetchQueue(starts, starts + count, row_bytes)


cdef inline void prefetch_target(const Objective* objective, Py_ssize_t row) noexcept nogil:
    if objective.labels != NULL:
        prefetch(objective.labels + row)
    elif objective.targets.data != NULL:
        prefetch_row(&objective.targets, row)
    if objective.sample_weights != NULL:
        prefetch(objective.sample_weights + row)


cdef void transpose_sparse_rows(Job* job) noexcept nogil:
    """Sort the micro-batch's entries by column, counting first, which is how the weight gradient reads them."""
    cdef const Csr* rows = &job.inputs.sparse
    cdef int64_t* starts = <int64_t*>job.transposed_inputs.starts
    cdef Py_ssize_t slot, entry, column, place, columns = job.inputs.columns
    cdef Span entries
    memset(starts, 0, (columns + 1) * sizeof(int64_t))
    for slot in range(job.rows):
        entries = entries_of(rows, data_row(job, job.first_position + slot))
        for entry in range(entries.first, entries.end):
            starts[column_of(rows, entry, columns)] += 1
    for column in range(columns):
        starts[column + 1] += starts[column]
    # Each start now stands at its column's end, and filling backwards brings it to the beginning.
    for slot in reversed(range(job.rows)):
        entries = entries_of(rows, data_row(job, job.first_position + slot))
        for entry in range(entries.first, entries.end):
            column = column_of(rows, entry, columns)
            place = starts[column] = starts[column] - 1
            if 0 <= place < job.transposed_inputs.capacity:  # false only if the user has changed the matrix
                (<real*>job.transposed_inputs.values)[place] = rows.values[entry]
                (<int32_t*>job.transposed_inputs.indices)[place] = slot


cdef void score(const Job* job, Slots slots) noexcept nogil:
    """From the raw outputs, each row's loss and, if there is a backward pass, the last tensor's deltas."""
    cdef const Objective* objective = &job.objective
    cdef const Tensor* tensor = &job.tensors[job.depth]
    cdef Py_ssize_t first, position, count, lane, outputs = tensor.layout.width, stride = tensor.layout.stride
    cdef real* z = slots.scratch
    cdef real* y = z + stride * LANES
    cdef real scales[LANES]
    cdef real losses[LANES]
    cdef double per_row = 1.0 / job.batch_rows
    for first from slots.first <= first < slots.end by LANES:
        position, count = first + slots.to_position, min(<Py_ssize_t>LANES, slots.end - first)
        load_targets(job, position, count, y, z)
        for lane in range(LANES):
            scales[lane] = row_weight(job, position + lane) * per_row if lane < count else 0
        transpose(tensor.values + first * stride, stride, count, outputs, z, LANES)
        vstore(losses, row_losses(objective.loss, objective.output, objective.settings, z, y, outputs, vload(scales)))
        if tensor.deltas != NULL:
            transpose(z, LANES, outputs, count, tensor.deltas + first * stride, stride)
        if objective.callback == NULL:
            for lane in range(count):
                objective.row_losses[position - job.first_position + lane] = losses[lane]


cdef double part_loss(const Job* job, Py_ssize_t part) noexcept nogil:
    """The weighted sum of the losses that `score` left for one part's rows."""
    cdef double weight, total = 0
    cdef Py_ssize_t i
    for i in range(job.rows * part // job.parts, job.rows * (part + 1) // job.parts):
        weight = row_weight(job, job.first_position + i)
        if weight > 0:
            total += weight * job.objective.row_losses[i]
    return total


cdef inline void load_targets(const Job* job, Py_ssize_t first, Py_ssize_t count, real* y, real* spare) noexcept nogil:
    """Set y[output][lane] for `count` rows from position `first`."""
    cdef const Objective* objective = &job.objective
    cdef Py_ssize_t lane, j, outputs = job.tensors[job.depth].layout.width, stride = round_up(outputs, LANES)
    if objective.labels != NULL:
        for j in range(outputs):
            vstore(y + j * LANES, vset(0))
        for lane in range(count):
            y[objective.labels[data_row(job, first + lane)] * LANES + lane] = 1
        return
    for lane in range(count):
        if objective.callback != NULL:
            memcpy(spare + lane * stride, objective.exchange + (first - job.first_position + lane) * outputs,
                   outputs * sizeof(real))
        else:
            read_row(&objective.targets, data_row(job, first + lane), spare + lane * stride)
    transpose(spare, stride, count, outputs, y, LANES)


cdef void apply_output(const Job* job, Slots slots) noexcept nogil:
    """Turn the raw outputs into predictions, in place."""
    cdef const Tensor* tensor = &job.tensors[job.depth]
    cdef Py_ssize_t first, count, at, outputs = tensor.layout.width, stride = tensor.layout.stride
    cdef vec slope
    if job.objective.output == SOFTMAX:
        for first from slots.first <= first < slots.end by LANES:
            count = min(<Py_ssize_t>LANES, slots.end - first)
            transpose(tensor.values + first * stride, stride, count, outputs, slots.scratch, LANES)
            softmax(slots.scratch, outputs, largest_of(slots.scratch, outputs))
            transpose(slots.scratch, LANES, outputs, count, tensor.values + first * stride, stride)
    elif job.objective.output != IDENTITY:
        for first from slots.first * stride <= first < slots.end * stride by stride:
            for at from first <= at < first + outputs by LANES:
                vstore(tensor.values + at, activate(job.objective.output, vload(tensor.values + at), &slope))


cdef void flag_overflow(const Job* job, int i, Slots slots, int thread) noexcept nogil:
    cdef const Tensor* tensor = &job.tensors[i]
    if tensor.values != NULL:
        if not rows_are_finite(tensor.values, &tensor.layout, slots.first, slots.end):
            job.overflowed[thread] = True


cdef void copy_rows(const real* source, const Layout* layout, Slots slots, real* target) noexcept nogil:
    """From the workspace to consecutive rows of an unpadded array."""
    cdef Py_ssize_t slot, width = layout.width, stride = layout.stride
    for slot in range(slots.first, slots.end):
        copy_values(source + slot * stride, target + (slot - slots.first) * width, width)


cdef inline void export(const Tensor* tensor, const real* source, Slots slots) noexcept nogil:
    cdef Py_ssize_t position = slots.first + slots.to_position
    if tensor.exported != NULL:
        copy_rows(source, &tensor.layout, slots, tensor.exported + position * tensor.layout.width)

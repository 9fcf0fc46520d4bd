# The derivatives of the outputs by the inputs. A task takes its rows forward once, and then takes a direction at a time
# through the same tensors: from the inputs in forward mode, or from the outputs in reverse mode.
#
# Uses: layout, activations, rowwise, matrix, job, rows, backprop, private, row_tasks.

cdef void jvp_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job copy
    cdef Job* job = with_own_rows(<Job*>context, thread, &copy)
    cdef Slots slots = slots_of(job, index, thread)
    cdef const Tensor* last = &job.tensors[job.depth]
    cdef Py_ssize_t slot
    linearize(job, slots, thread)
    clear_deltas(job, 0, slots)
    for slot in range(slots.first, slots.end):
        read_row(&job.tangents, slot + slots.to_position, row_of(job, 0, job.tensors[0].deltas, slot))
    push_forward(job, slots)
    copy_rows(last.deltas, &last.layout, slots, job.derivatives + (slots.first + slots.to_position) * last.layout.width)


cdef void jacobian_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job copy
    cdef Job* job = with_own_rows(<Job*>context, thread, &copy)
    cdef Slots slots = slots_of(job, index, thread)
    cdef Py_ssize_t k, slot, output, inputs = job.inputs.columns, outputs = job.tensors[job.depth].layout.width
    cdef const real* source
    cdef real* target
    cdef int i
    linearize(job, slots, thread)
    if inputs < outputs:
        for k in range(inputs):
            seed_deltas(job, 0, slots, k)
            push_forward(job, slots)
            for slot in range(slots.first, slots.end):
                source = row_of(job, job.depth, job.tensors[job.depth].deltas, slot)
                target = job.derivatives + (slot + slots.to_position) * outputs * inputs + k
                for output in range(outputs):
                    target[output * inputs] = source[output]
    else:
        for k in range(outputs):
            seed_deltas(job, job.depth, slots, k)
            through_output(job, slots)
            for i in reversed(range(job.depth)):
                backward(job, slots, i)
            for slot in range(slots.first, slots.end):
                copy_values(row_of(job, 0, job.tensors[0].deltas, slot),
                            job.derivatives + ((slot + slots.to_position) * outputs + k) * inputs, inputs)


cdef void linearize(const Job* job, Slots slots, int thread) noexcept nogil:
    """Find every slope. The last tensor ends up with a softmax's probabilities, or another output's slopes."""
    cdef const Tensor* last = &job.tensors[job.depth]
    cdef Py_ssize_t first, at, stride = last.layout.stride
    cdef vec slope
    forward_pass(job, slots)
    flag_overflow(job, job.depth, slots, thread)
    if job.objective.output == SOFTMAX:
        apply_output(job, slots)
    elif job.objective.output != IDENTITY:
        for first from slots.first * stride <= first < slots.end * stride by stride:
            for at from first <= at < first + last.layout.width by LANES:
                activate(job.objective.output, vload(last.values + at), &slope)
                vstore(last.values + at, slope)


cdef void push_forward(const Job* job, Slots slots) noexcept nogil:
    cdef int i
    for i in range(job.depth):
        forward_tangent(job, slots, i)
    through_output(job, slots)


cdef void through_output(const Job* job, Slots slots) noexcept nogil:
    """Multiply the last deltas by the output function's Jacobian, which is symmetric."""
    cdef const Tensor* last = &job.tensors[job.depth]
    cdef Py_ssize_t slot, at, width = last.layout.width
    cdef real* values
    cdef real* deltas
    cdef vec mean
    if job.objective.output == IDENTITY:
        return
    for slot in range(slots.first, slots.end):
        values, deltas = row_of(job, job.depth, last.values, slot), row_of(job, job.depth, last.deltas, slot)
        mean = vset(row_sum(values, deltas, width) if job.objective.output == SOFTMAX else 0)
        for at from 0 <= at < width by LANES:
            vstore(deltas + at, vload(values + at) * (vload(deltas + at) - mean))


cdef inline void clear_deltas(const Job* job, int i, Slots slots) noexcept nogil:
    cdef Rows deltas = rows_of(job, i, job.tensors[i].deltas, slots)
    memset(deltas.first, 0, (slots.end - slots.first) * deltas.stride * sizeof(real))


cdef void seed_deltas(const Job* job, int i, Slots slots, Py_ssize_t column) noexcept nogil:
    cdef Py_ssize_t slot
    clear_deltas(job, i, slots)
    for slot in range(slots.first, slots.end):
        row_of(job, i, job.tensors[i].deltas, slot)[column] = 1

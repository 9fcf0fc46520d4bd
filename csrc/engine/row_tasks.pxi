# The tasks that each take some of the micro-batch's rows.
#
# Uses: layout, activations, job, dense_layers, rows, backprop, blocks, private.

cdef void propagate_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job copy
    cdef Job* job = with_own_rows(<Job*>context, thread, &copy)
    cdef Slots slots = slots_of(job, index, thread)
    cdef const char* later_rows[DEPTH_BLOCK]
    cdef PrefetchQueue upcoming = rows_to_prefetch(job, slots, later_rows)
    if upcoming.next_row != upcoming.end_row:
        slots.upcoming = &upcoming
    forward_pass(job, slots)
    backward_pass(job, index, slots)


cdef void forward_pass(const Job* job, Slots slots) noexcept nogil:
    cdef int i
    if not job.first_layer_by_units:
        gather(job, slots)
    for i in range(job.first_dense + 1 if job.first_layer_by_units else 0, job.depth):
        forward(job, slots, i)


cdef void backward_pass(Job* job, Py_ssize_t index, Slots slots) noexcept nogil:
    cdef int i
    score(job, slots)
    for i in reversed(range(job.lowest_delta, job.depth)):
        backward(job, slots, i)
    export(&job.tensors[0], job.tensors[0].deltas, slots)
    if job.part_gradients != NULL:
        part_gradient(job, index, slots)
        job.part_losses[index * LINE_OF_DOUBLES] = part_loss(job, index)
    if index == 0 and job.transposed_inputs.values != NULL and not is_frozen(job, 0):
        transpose_sparse_rows(job)


cdef void gather_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    """Take some rows as far as the first dense layer."""
    cdef Job* job = <Job*>context
    cdef Slots slots = slots_of(job, index, thread)
    cdef int i
    gather(job, slots)
    for i in range(job.first_dense):
        forward(job, slots, i)


cdef void first_layer_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    """Unlike the other tasks, this takes all the rows, through some of the first dense layer's units."""
    cdef Job* job = <Job*>context
    cdef Py_ssize_t first = index * job.task_units
    forward_dense(job, Slots(0, job.rows, job.first_position, scratch_of(job, thread), NULL), job.first_dense,
                  first, min(first + job.task_units, job.operations[job.first_dense].width))


cdef void before_callback_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Slots slots = slots_of(job, index, thread)
    forward_pass(job, slots)
    cdef const Tensor* raw = &job.tensors[job.depth]
    copy_rows(raw.values, &raw.layout, slots, job.objective.exchange + slots.first * raw.layout.width)


cdef void after_callback_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    backward_pass(<Job*>context, index, slots_of(<Job*>context, index, thread))


cdef void predict_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job copy
    cdef Job* job = with_own_rows(<Job*>context, thread, &copy)
    cdef Slots slots = slots_of(job, index, thread)
    cdef int i
    forward_pass(job, slots)
    flag_overflow(job, 0, slots, thread)
    flag_overflow(job, job.depth, slots, thread)
    apply_output(job, slots)
    if job.objective.output == EXP:
        flag_overflow(job, job.depth, slots, thread)
    for i in range(1, job.depth + 1):
        export(&job.tensors[i], job.tensors[i].values, slots)

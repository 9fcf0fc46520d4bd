# The tasks that each take some of the chunk's rows.

cdef void propagate_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job copy
    cdef Job* job = with_own_rows(<Job*>context, thread, &copy)
    cdef Slots slots = slots_of(job, index, thread)
    cdef const char* later_rows[DEPTH_BLOCK]
    cdef PrefetchQueue upcoming = next_chunks_rows(job, slots, later_rows)
    if upcoming.next_row != upcoming.end_row:
        slots.upcoming = &upcoming
    go_forward(job, slots)
    go_back(job, index, slots)


cdef void go_forward(const Job* job, Slots slots) noexcept nogil:
    cdef int i
    if not job.first_layer_by_units:
        gather(job, slots)
        forward(job, slots, 0, 0, job.layers[0].fan_out)
    for i in range(1, job.depth):
        forward(job, slots, i, 0, job.layers[i].fan_out)


cdef void go_back(Job* job, Py_ssize_t index, Slots slots) noexcept nogil:
    cdef int i
    score(job, slots)
    for i in reversed(range(job.lowest_delta, job.depth)):
        backward(job, slots, i)
    if job.encoder != NULL and job.lowest_delta == 0:
        back_through_scales(job, slots)
    export(&job.stages[0], job.stages[0].deltas, slots)
    if job.part_gradients != NULL:
        part_gradient(job, index, slots)
        job.part_losses[index * LINE_OF_DOUBLES] = part_loss(job, index)
    if index == 0 and job.transposed_inputs.values != NULL and not is_frozen(job, 0):
        transpose_sparse_rows(job)


cdef void gather_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    gather(<Job*>context, slots_of(<Job*>context, index, thread))


cdef void first_layer_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    """The exception: all the rows, through some of the units."""
    cdef Job* job = <Job*>context
    cdef Py_ssize_t first = index * job.task_units
    forward(job, Slots(0, job.rows, job.first_position, scratch_of(job, thread), NULL), 0,
            first, min(first + job.task_units, job.layers[0].fan_out))


cdef void before_callback_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Slots slots = slots_of(job, index, thread)
    go_forward(job, slots)
    cdef const Stage* raw = &job.stages[job.depth]
    copy_rows(raw.values, &raw.layout, slots, job.objective.exchange + slots.first * raw.layout.width)


cdef void after_callback_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    go_back(<Job*>context, index, slots_of(<Job*>context, index, thread))


cdef void predict_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job copy
    cdef Job* job = with_own_rows(<Job*>context, thread, &copy)
    cdef Slots slots = slots_of(job, index, thread)
    cdef int i
    go_forward(job, slots)
    watch_for_overflow(job, 0, slots, thread)
    watch_for_overflow(job, job.depth, slots, thread)
    apply_output(job, slots)
    if job.objective.output == EXP:
        watch_for_overflow(job, job.depth, slots, thread)
    for i in range(1, job.depth + 1):
        export(&job.stages[i], job.stages[i].values, slots)

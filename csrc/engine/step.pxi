# The training step, and the other walks through rows: gradients, the loss alone, prediction.
#
# A step is two parallel loops. First each task takes some rows forward and back through all the layers;
# then each takes a block of weights through its gradient and update.

cdef enum:
    TASK_ROWS = 192  # at most: one depth block of this many rows stays in the L2 cache


cdef double train_step(Job* job, Caller* caller, Py_ssize_t first, Py_ssize_t rows) except? -1 nogil:
    """Take one step on the batch at these positions. Return its rows' summed loss, penalty included."""
    cdef double loss = 0
    cdef bint clipping = job.optimizer.clip_norm > 0
    cdef Py_ssize_t position
    for position from first <= position < first + rows by job.chunk_rows:
        begin_chunk(job, caller, position, first, rows)
        loss += propagate(job, caller)
        if clipping or not job.ends_batch:
            run(caller, gradient_task, job, job.block_count)
    if clipping:
        job.optimizer.clip_scale = clip_scale(job)
    advance_beta_powers(job)
    run(caller, update_task, job, job.block_count)
    return loss + rows * penalty(job)


cdef void propagate_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Slots slots = slots_of(job, index, thread)
    gather(job, slots)
    forward(job, slots)
    score_and_go_back(job, index, slots)


cdef inline void score_and_go_back(Job* job, Py_ssize_t index, Slots slots) noexcept nogil:
    score(job, slots)
    backward(job, slots)
    export(&job.stages[0], job.stages[0].deltas, slots)
    if job.part_gradients != NULL:
        part_gradient(job, index, slots)
    if index == 0 and job.transposed_inputs.values != NULL and not is_frozen(job, 0):
        transpose_sparse_rows(job)


cdef double propagate(Job* job, Caller* caller) except? -1 nogil:
    """Take the chunk forward and back, and return the weighted sum of its losses."""
    cdef double total = 0, weight
    cdef Py_ssize_t i
    if job.objective.callback == NULL:
        run(caller, propagate_task, job, job.row_tasks)
    else:
        run(caller, before_callback_task, job, job.row_tasks)
        call_back(caller, job.objective.callback, job.first_position, job.rows)
        run(caller, after_callback_task, job, job.row_tasks)
    for i in range(job.rows):
        weight = row_weight(job, job.first_position + i)
        if weight > 0:
            total += weight * job.objective.row_losses[i]
    return total


cdef void before_callback_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Slots slots = slots_of(job, index, thread)
    gather(job, slots)
    forward(job, slots)
    cdef const Stage* raw = &job.stages[job.depth]
    copy_rows(raw.values, &raw.layout, slots, job.objective.exchange + slots.first * raw.layout.width)


cdef void after_callback_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    score_and_go_back(<Job*>context, index, slots_of(<Job*>context, index, thread))


cdef double clip_scale(const Job* job) noexcept nogil:
    cdef double squares = 0
    cdef Py_ssize_t i
    for i in range(job.block_count):
        squares += job.squares[i].gradient
    if not isfinite(squares):
        return NAN  # A scale of 0 would hide the divergence.
    return job.optimizer.clip_norm / max(sqrt(squares), job.optimizer.clip_norm)


cdef double penalty(const Job* job) noexcept nogil:
    cdef double squares = 0
    cdef Py_ssize_t i
    if job.optimizer.l2 > 0:
        for i in range(job.block_count):
            squares += job.squares[i].weights
    return job.optimizer.l2 / 2 * squares


cdef void advance_beta_powers(Job* job) noexcept nogil:
    cdef int i
    for i in range(job.depth):
        if job.optimizer.adam and not is_frozen(job, i):
            job.optimizer.beta_powers[2 * i] *= job.optimizer.beta1
            job.optimizer.beta_powers[2 * i + 1] *= job.optimizer.beta2


cdef double sum_losses(Job* job, Caller* caller) except? -1 nogil:
    """Over all the rows, as one batch. Where the job has a gradient vector, fill it."""
    cdef double loss = 0
    cdef Py_ssize_t position
    for position from 0 <= position < job.inputs.rows by job.chunk_rows:
        begin_chunk(job, caller, position, 0, job.inputs.rows)
        loss += propagate(job, caller)
        run(caller, gradient_task, job, job.block_count)
    return loss


cdef int predict(Job* job, Caller* caller) except -1 nogil:
    cdef Py_ssize_t position
    for position from 0 <= position < job.inputs.rows by job.chunk_rows:
        begin_chunk(job, caller, position, 0, job.inputs.rows)
        run(caller, predict_task, job, job.row_tasks)
    return 0


cdef void predict_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef Job* job = <Job*>context
    cdef Slots slots = slots_of(job, index, thread)
    cdef int i
    gather(job, slots)
    forward(job, slots)
    if job.overflowed != NULL:
        if not rows_are_finite(&job.stages[job.depth], slots) or (
            job.inputs.data != NULL and not rows_are_finite(&job.stages[0], slots)
        ):
            job.overflowed[thread] = True
    apply_output(job, slots)
    for i in range(1, job.depth + 1):
        export(&job.stages[i], job.stages[i].values, slots)


cdef int begin_chunk(Job* job, Caller* caller, Py_ssize_t position,
                     Py_ssize_t batch_first, Py_ssize_t batch_rows) except -1 nogil:
    job.first_position, job.rows = position, min(job.chunk_rows, batch_first + batch_rows - position)
    job.batch_rows = batch_rows
    job.continues_batch, job.ends_batch = position > batch_first, position + job.rows == batch_first + batch_rows
    job.parts = divide_up(job.rows, job.part_rows)
    if job.part_gradients != NULL:
        job.row_tasks = job.parts
    else:  # Rows do not affect one another, so this split may follow the thread count.
        job.row_tasks = min(round_up(divide_up(job.rows, TASK_ROWS), caller.team.size), divide_up(job.rows, TILE_ROWS))
    # Nothing is updated before a batch's last chunk, so an interrupt here leaves a whole model.
    return keep_in_touch(caller, job.rows * <double>job.layers[job.depth - 1].biases)

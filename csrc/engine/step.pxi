# The training step, and the other passes over rows: gradients, the loss alone, prediction.
#
# A step is two parallel loops. First each task takes some rows forward and back through all the layers;
# then each takes a block of weights through its gradient and update.
#
# Uses: layout, caller, job, rows, update, row_tasks.

cdef enum:
    TASK_ROWS = 256  # at most: one depth block of this many rows stays in the L2 cache


cdef double train_step(Job* job, Caller* caller, Py_ssize_t first, Py_ssize_t rows) except? -1 nogil:
    """Take one step on the batch at these positions. Return its rows' summed loss, penalty included."""
    cdef double loss = 0
    cdef Py_ssize_t position
    for position from first <= position < first + rows by job.micro_batch_rows:
        begin_micro_batch(job, caller, position, first, rows)
        loss += propagate(job, caller)
        if is_stored_first(job) or not job.ends_batch:
            run(caller, gradient_task, job, job.block_count)
    update(job, caller)
    return loss + rows * penalty(job)


cdef void update(Job* job, Caller* caller) noexcept nogil:
    job.optimizer.clip_scale = clip_scale(job)
    advance_counts(job)
    run(caller, update_task, job, job.block_count)


cdef inline void fade_to(Job* job, double fade) noexcept nogil:
    """Apply this share of the dropout, the swaps and the weight decay from now on."""
    cdef double rate
    cdef int i
    if fade != job.optimizer.fade:
        job.optimizer.fade = fade
        for i in range(1, job.depth):
            rate = job.tensors[i].dropout_rate * fade
            job.tensors[i].dropout.rate, job.tensors[i].dropout.scale = rate, 1 / (1 - rate)


cdef double propagate(Job* job, Caller* caller) except? -1 nogil:
    """Take the micro-batch forward and back, and return the weighted sum of its losses."""
    cdef double total = 0
    cdef Py_ssize_t i
    split_first_layer(job, caller)
    if job.objective.callback == NULL:
        run(caller, propagate_task, job, job.row_tasks)
    else:
        run(caller, before_callback_task, job, job.row_tasks)
        call_back(caller, job.objective.callback, job.first_position, job.rows)
        run(caller, after_callback_task, job, job.row_tasks)
    for i in range(job.parts):
        total += job.part_losses[i * LINE_OF_DOUBLES] if job.part_gradients != NULL else part_loss(job, i)
    return total


cdef inline void split_first_layer(Job* job, Caller* caller) noexcept nogil:
    cdef Py_ssize_t units = job.operations[job.first_dense].width
    if job.first_layer_by_units:
        run(caller, gather_task, job, job.row_tasks)
        job.task_units = round_up(divide_up(units, caller.team.size), PANEL)
        run(caller, first_layer_task, job, divide_up(units, job.task_units))


cdef double sum_losses(Job* job, Caller* caller) except? -1 nogil:
    """Over all the rows, as one batch. Where the job has a gradient vector, fill it."""
    cdef double loss = 0
    cdef Py_ssize_t position
    for position from 0 <= position < job.inputs.rows by job.micro_batch_rows:
        begin_micro_batch(job, caller, position, 0, job.inputs.rows)
        loss += propagate(job, caller)
        run(caller, gradient_task, job, job.block_count)
    return loss


cdef int run_on_rows(Job* job, Caller* caller, Task task) except -1 nogil:
    """Take all the rows through a task that begins with a forward pass and sums nothing over them."""
    cdef Py_ssize_t position
    for position from 0 <= position < job.inputs.rows by job.micro_batch_rows:
        begin_micro_batch(job, caller, position, 0, job.inputs.rows)
        split_first_layer(job, caller)
        run(caller, task, job, job.row_tasks)
    return 0


cdef int begin_micro_batch(Job* job, Caller* caller, Py_ssize_t position,
                           Py_ssize_t batch_first, Py_ssize_t batch_rows) except -1 nogil:
    job.first_position, job.rows = position, min(job.micro_batch_rows, batch_first + batch_rows - position)
    job.batch_first, job.batch_rows = batch_first, batch_rows
    job.continues_batch = position > batch_first
    job.ends_batch = position + job.rows == batch_first + batch_rows
    job.parts = divide_up(job.rows, job.part_rows)
    if job.part_gradients != NULL:
        job.row_tasks = job.parts
    else:  # Rows do not affect one another, so this split may follow the thread count.
        job.row_tasks = min(round_up(divide_up(job.rows, TASK_ROWS), caller.team.size), divide_up(job.rows, TILE_ROWS))
    # Nothing is updated before a batch's last micro-batch, so an interrupt here leaves the parameters consistent.
    return check_signals(caller, job.rows * <double>job.vector_size)

# The tasks that each take one block of weights: its gradient, its update, or both at once.
#
# Uses: optimizers, epilogues, parameters, job, blocks, lazy.

cdef void update_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    """Update a block. Unless it was stored first, the gradient goes from the registers straight to the optimizer."""
    cdef Job* job = <Job*>context
    cdef const Block* block = &job.blocks[index]
    cdef Adam adam[2]
    cdef Sgd sgd[2]
    cdef bint frozen = is_frozen(job, block.layer)
    if block.is_lazy and not (frozen or is_stored_first(job)):
        add_lazy_gradient(job, index)
    if job.optimizer.l2 > 0:
        job.squares[index].weights = weight_squares(job, index) if has_l2(job, block) else 0
    if not frozen and job.optimizer.adam:
        adam[0], adam[1] = adam_for(job, block, True), adam_for(job, block, False)
        update_block(job, index, thread, &adam[0], &adam[1])
    elif not frozen:
        sgd[0], sgd[1] = sgd_for(job, block, True), sgd_for(job, block, False)
        update_block(job, index, thread, &sgd[0], &sgd[1])
    if job.optimizer.average != NULL:
        average_block(job, block)


cdef inline void update_block(const Job* job, Py_ssize_t index, int thread,
                              const Epilogue* on_weights, const Epilogue* on_biases) noexcept nogil:
    cdef const Block* block = &job.blocks[index]
    if block.is_lazy:
        update_lazy_block(job, index, on_weights, on_biases)
    elif is_stored_first(job):
        sum_vectors(job, block, NULL, job.gradient, 1, job.optimizer.clip_scale, on_weights, on_biases)
    else:
        micro_batch_gradient(job, block, thread, on_weights, on_biases)


cdef void average_block(const Job* job, const Block* block) noexcept nogil:
    """Move the exponential average towards a block's new parameters, while they are in this thread's cache."""
    cdef const Layer* layer = &job.layers[block.layer]
    cdef Span span
    cdef Py_ssize_t column
    for column from block.first_column <= column < block.end_column by PANEL:
        span = span_of(layer, block, column)
        average_span(job, layer.weights + span.first, layer.weights + span.end)
    if block.has_biases:
        average_span(job, layer.biases + block.first_column, layer.biases + block.end_column)


cdef inline void average_span(const Job* job, Py_ssize_t first, Py_ssize_t end) noexcept nogil:
    cdef real* average = job.optimizer.average
    cdef const real* parameters = job.parameters
    cdef vec share = vset(1 / job.optimizer.average_count[0])
    cdef Py_ssize_t at
    for at from first <= at < end by LANES:
        vstore(average + at, vfma(share, vload(parameters + at) - vload(average + at), vload(average + at)))


cdef void gradient_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    """Add the micro-batch to a block's gradient in memory. For clipping, complete it and measure it."""
    cdef Job* job = <Job*>context
    cdef const Block* block = &job.blocks[index]
    cdef const Layer* layer = &job.layers[block.layer]
    if is_frozen(job, block.layer):
        return
    cdef Store weights = Store(job.gradient + layer.weights), biases = Store(job.gradient + layer.biases)
    if block.is_lazy:
        add_lazy_gradient(job, index)
    elif not job.gradient_is_given:
        micro_batch_gradient(job, block, thread, &weights, &biases)
    cdef Block used = gradient_block(job, index)
    if job.wide_total != NULL:
        widen_block(job, &used)
    if job.ends_batch and job.optimizer.clip_norm > 0:
        if has_l2(job, block) and block.is_lazy:
            add_lazy_l2_gradient(job, index)
        elif has_l2(job, block):
            add_l2_gradient(job, block)
        job.squares[index].gradient = block_squares(job, &used, job.gradient, True)


cdef void add_l2_gradient(const Job* job, const Block* block) noexcept nogil:
    cdef const Layer* layer = &job.layers[block.layer]
    cdef Span span
    cdef Py_ssize_t column, at
    for column from block.first_column <= column < block.end_column by PANEL:
        span = span_of(layer, block, column)
        for at from layer.weights + span.first <= at < layer.weights + span.end by LANES:
            vstore(job.gradient + at,
                   vfma(vset(job.optimizer.l2), vload(job.parameters + at), vload(job.gradient + at)))


cdef double weight_squares(const Job* job, Py_ssize_t index) noexcept nogil:
    if job.blocks[index].is_lazy:
        return lazy_weight_squares(job, index)
    return block_squares(job, &job.blocks[index], job.parameters, False)


cdef inline bint has_l2(const Job* job, const Block* block) noexcept nogil:
    return job.optimizer.l2 > 0 and job.optimizer.factors[block.layer].decay > 0


cdef inline double unapplied_l2(const Job* job, const Block* block, bint weights) noexcept nogil:
    """Biases have no penalty, and a clipped gradient includes it already."""
    return job.optimizer.l2 if weights and has_l2(job, block) and job.optimizer.clip_norm == 0 else 0


cdef inline double rate_of(const Optimizer* o, int layer, bint weights) noexcept nogil:
    return o.rate * (o.factors[layer].weights if weights else o.factors[layer].biases)


cdef inline Sgd sgd_for(const Job* job, const Block* block, bint weights) noexcept nogil:
    cdef const Optimizer* o = &job.optimizer
    cdef int layer = block.layer
    cdef Py_ssize_t at = job.layers[layer].weights if weights else job.layers[layer].biases
    cdef real* velocity = o.first_moment + at if o.first_moment != NULL else NULL
    return Sgd(
        parameters=job.parameters + at, velocity=velocity,
        l2=unapplied_l2(job, block, weights), rate=rate_of(o, layer, weights), momentum=o.beta1, nesterov=o.nesterov,
    )


cdef inline Adam adam_for(const Job* job, const Block* block, bint weights) noexcept nogil:
    cdef const Optimizer* o = &job.optimizer
    cdef int layer = block.layer
    cdef Py_ssize_t at = job.layers[layer].weights if weights else job.layers[layer].biases
    cdef double rate = rate_of(o, layer, weights)
    cdef double count = o.beta_sums[2 * layer], root_count = sqrt(o.beta_sums[2 * layer + 1])
    cdef double epsilon = o.epsilon / sqrt(1 - o.beta2) if o.epsilon_before_correction else o.epsilon * root_count
    return Adam(
        parameters=job.parameters + at, total=o.first_moment + at, total_square=o.second_moment + at,
        l2=unapplied_l2(job, block, weights),
        decay=rate * o.weight_decay * o.factors[layer].decay * o.fade if weights else 0,
        rate=rate * root_count / count,
        epsilon=max(epsilon, <double>FLT_MIN),  # flushed to zero, it would make 0 / 0
        beta1=o.beta1, beta2=o.beta2,
    )


cdef double clip_scale(const Job* job) noexcept nogil:
    cdef double squares = 0
    cdef Py_ssize_t i
    if job.optimizer.clip_norm == 0:
        return 1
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


cdef void advance_counts(Job* job) noexcept nogil:
    cdef double* sums = job.optimizer.beta_sums
    cdef int i
    if job.optimizer.average != NULL:
        job.optimizer.average_count[0] = job.optimizer.average_decay * job.optimizer.average_count[0] + 1
    for i in range(job.layer_count):
        if job.optimizer.adam and not is_frozen(job, i):
            sums[2 * i] = job.optimizer.beta1 * sums[2 * i] + 1
            sums[2 * i + 1] = job.optimizer.beta2 * sums[2 * i + 1] + 1

# The tasks that each take one block of weights: its gradient, its update, or both at once.

cdef enum:
    # A multiple of the tile's rows and of a cache line, by a multiple of every build's panel.
    BLOCK_ROWS = 48
    BLOCK_COLUMNS = 64

cdef struct Span:
    Py_ssize_t first, end


cdef inline Span span_of(const Layer* layer, const Block* block, Py_ssize_t column) noexcept nogil:
    """Where one panel's part of a block lies among its layer's weights."""
    return Span(offset_of(&layer.layout, block.first_row, column), offset_of(&layer.layout, block.end_row, column))


cdef Py_ssize_t cut_blocks(const Layer* layers, int depth, Block* blocks) noexcept nogil:
    """Cut the weights into blocks by their shape alone, and return the count. With NULL, only count."""
    cdef Py_ssize_t row, column, height, count = 0
    cdef int i
    for i in range(depth):
        height = even_block(layers[i].fan_in, BLOCK_ROWS, TILE_ROWS)
        for row from 0 <= row < layers[i].fan_in by height:
            for column from 0 <= column < layers[i].fan_out by BLOCK_COLUMNS:
                if blocks != NULL:
                    blocks[count] = Block(i, row, min(row + height, layers[i].fan_in),
                                          column, min(column + BLOCK_COLUMNS, layers[i].fan_out))
                count += 1
    return count


cdef void update_task(void* context, Py_ssize_t index, int _thread) noexcept nogil:
    """Update a block. Unless it has been clipped, the gradient goes from the registers straight to the optimizer."""
    cdef Job* job = <Job*>context
    cdef const Block* block = &job.blocks[index]
    cdef Adam adam[2]
    cdef Sgd sgd[2]
    if job.optimizer.l2 > 0:
        job.squares[index].weights = block_squares(job, block, job.parameters, False)
    if is_frozen(job, block.layer):
        return
    if job.optimizer.adam:
        adam[0], adam[1] = adam_for(job, block.layer, True), adam_for(job, block.layer, False)
        update_block(job, block, &adam[0], &adam[1])
    else:
        sgd[0], sgd[1] = sgd_for(job, block.layer, True), sgd_for(job, block.layer, False)
        update_block(job, block, &sgd[0], &sgd[1])


cdef inline void update_block(const Job* job, const Block* block,
                              const Epilogue* on_weights, const Epilogue* on_biases) noexcept nogil:
    if job.optimizer.clip_norm == 0:
        chunk_gradient(job, block, on_weights, on_biases)
    else:
        sum_vectors(job, block, NULL, job.gradient, 1, job.optimizer.clip_scale, on_weights, on_biases)


cdef void chunk_gradient(const Job* job, const Block* block,
                         const Epilogue* on_weights, const Epilogue* on_biases) noexcept nogil:
    """Add the parts' gradients in order to that of the earlier chunks, and hand the total to the epilogues."""
    cdef real* earlier = job.gradient if job.continues_batch else NULL
    if job.part_gradients != NULL:
        sum_vectors(job, block, earlier, job.part_gradients, job.parts, 1, on_weights, on_biases)
        return
    cdef Py_ssize_t part, first = 0, end
    for part in range(1, job.parts):
        end = job.rows * part // job.parts
        store_gradient(job, block, first, end, earlier, job.gradient)
        first, earlier = end, job.gradient
    parameter_gradient(job, block, first, job.rows, earlier, on_weights, on_biases)


cdef void part_gradient(const Job* job, Py_ssize_t part, Slots slots) noexcept nogil:
    """Find a part's whole gradient at once, while its rows are in this thread's cache."""
    cdef Py_ssize_t i
    for i in range(job.block_count):
        if not is_frozen(job, job.blocks[i].layer):
            store_gradient(job, &job.blocks[i], slots.first, slots.end, NULL, job.part_gradients + part * job.vector_size)


cdef void store_gradient(const Job* job, const Block* block, Py_ssize_t first, Py_ssize_t end,
                         real* earlier, real* vector) noexcept nogil:
    cdef const Layer* layer = &job.layers[block.layer]
    cdef Store weights = Store(vector + layer.weights), biases = Store(vector + layer.biases)
    parameter_gradient(job, block, first, end, earlier, &weights, &biases)


cdef inline void sum_vectors(const Job* job, const Block* block, const real* earlier, const real* vectors,
                             Py_ssize_t count, real scale,
                             const Epilogue* on_weights, const Epilogue* on_biases) noexcept nogil:
    """Hand the epilogues `scale` times the block's sum over `earlier`, unless NULL, and `count` vectors."""
    cdef const Layer* layer = &job.layers[block.layer]
    cdef Span span
    cdef Py_ssize_t column, at
    for column from block.first_column <= column < block.end_column by PANEL:
        span = span_of(layer, block, column)
        for at from span.first <= at < span.end by LANES:
            finish(on_weights, vset(scale) * sum_at(job, layer.weights + at, earlier, vectors, count), at, 0, 0)
    if block.first_row == 0:
        for at from block.first_column <= at < block.end_column by LANES:
            finish(on_biases, vset(scale) * sum_at(job, layer.biases + at, earlier, vectors, count), at, 0, 0)


cdef inline vec sum_at(const Job* job, Py_ssize_t at, const real* earlier, const real* vectors,
                       Py_ssize_t count) noexcept nogil:
    cdef vec total = vload(earlier + at) if earlier != NULL else vset(0)
    cdef Py_ssize_t i
    for i in range(count):
        total = total + vload(vectors + i * job.vector_size + at)
    return total


cdef void gradient_task(void* context, Py_ssize_t index, int _thread) noexcept nogil:
    """Add the chunk to a block's gradient in memory. For clipping, complete it and measure it."""
    cdef Job* job = <Job*>context
    cdef const Block* block = &job.blocks[index]
    cdef const Layer* layer = &job.layers[block.layer]
    if is_frozen(job, block.layer):
        return
    cdef Store weights = Store(job.gradient + layer.weights), biases = Store(job.gradient + layer.biases)
    chunk_gradient(job, block, &weights, &biases)
    if not (job.ends_batch and job.optimizer.clip_norm > 0):
        return

    cdef Span span
    cdef Py_ssize_t column, at
    if job.optimizer.l2 > 0:
        for column from block.first_column <= column < block.end_column by PANEL:
            span = span_of(layer, block, column)
            for at from layer.weights + span.first <= at < layer.weights + span.end by LANES:
                vstore(job.gradient + at,
                       vfma(vset(job.optimizer.l2), vload(job.parameters + at), vload(job.gradient + at)))
    job.squares[index].gradient = block_squares(job, block, job.gradient, True)


cdef double block_squares(const Job* job, const Block* block, const real* vector, bint with_biases) noexcept nogil:
    cdef const Layer* layer = &job.layers[block.layer]
    cdef double total = 0
    cdef Span span
    cdef Py_ssize_t column
    for column from block.first_column <= column < block.end_column by PANEL:
        span = span_of(layer, block, column)
        total += sum_of_squares(vector + layer.weights + span.first, span.end - span.first)
    if with_biases and block.first_row == 0:
        total += sum_of_squares(vector + layer.biases + block.first_column, block.end_column - block.first_column)
    return total


cdef inline double unapplied_l2(const Optimizer* o, bint weights) noexcept nogil:
    """Biases have no penalty, and a clipped gradient includes it already."""
    return o.l2 if weights and o.clip_norm == 0 else 0


cdef inline Sgd sgd_for(const Job* job, int layer, bint weights) noexcept nogil:
    cdef const Optimizer* o = &job.optimizer
    cdef Py_ssize_t at = job.layers[layer].weights if weights else job.layers[layer].biases
    cdef real* velocity = o.first_moment + at if o.first_moment != NULL else NULL
    return Sgd(
        parameters=job.parameters + at, velocity=velocity,
        l2=unapplied_l2(o, weights), rate=o.rate * o.layer_rates[layer], momentum=o.beta1, nesterov=o.nesterov,
    )


cdef inline Adam adam_for(const Job* job, int layer, bint weights) noexcept nogil:
    cdef const Optimizer* o = &job.optimizer
    cdef Py_ssize_t at = job.layers[layer].weights if weights else job.layers[layer].biases
    cdef double rate = o.rate * o.layer_rates[layer]
    cdef double mean_bias = 1 - o.beta_powers[2 * layer], root_bias = sqrt(1 - o.beta_powers[2 * layer + 1])
    return Adam(
        parameters=job.parameters + at, mean=o.first_moment + at, mean_square=o.second_moment + at,
        l2=unapplied_l2(o, weights), decay=rate * o.weight_decay if weights else 0,
        rate=rate * root_bias / mean_bias,
        epsilon=max(o.epsilon * root_bias, <double>FLT_MIN),  # flushed to zero, it would make 0 / 0
        beta1=o.beta1, beta1_rest=1 - o.beta1, beta2=o.beta2, beta2_rest=1 - o.beta2,
    )

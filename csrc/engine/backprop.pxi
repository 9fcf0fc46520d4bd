# What each kind of operation does going forward, going back, and for the gradient of its parameters.
#
# Uses: layout, epilogues, rowwise, parameters, job, input_layers, dense_layers.

cdef void forward(const Job* job, Slots slots, int i) noexcept nogil:
    """From the values of tensor i to those of tensor i + 1."""
    cdef const Operation* operation = &job.operations[i]
    cdef const Tensor* above = &job.tensors[i + 1]
    if operation.kind == DENSE_OPERATION:
        forward_dense(job, slots, i, 0, operation.width)
        return
    cdef Rows source = rows_of(job, i, job.tensors[i].values, slots), target = rows_of(job, i + 1, above.values, slots)
    cdef Py_ssize_t count = slots.end - slots.first
    if operation.kind == ACTIVATE_OPERATION:
        apply_activation_and_dropout(above, source, slots, 0, operation.width)
    elif operation.kind == NORMALIZE_OPERATION:
        normalize_rows(source, target, above.inverse_deviations + slots.first, operation.epsilon, count,
                       operation.width)
    elif operation.kind == SCALE_OPERATION:
        scale_rows(source, job.parameters + operation.layer.weights, biases_of(job, operation.layer), target, count,
                   operation.width)
    elif operation.kind == ADD_OPERATION:
        add_rows(source, rows_of(job, operation.skip, job.tensors[operation.skip].values, slots), target, count,
                 operation.width)
    elif operation.kind == PERIODIC_OPERATION:
        forward_periodic(job, slots, False)
    elif operation.kind == EMBEDDING_OPERATION:
        forward_embedding(job, slots, i)


cdef void backward(const Job* job, Slots slots, int i) noexcept nogil:
    """From the deltas of tensor i + 1, and of every sum that a skip from tensor i enters, to those of tensor i."""
    cdef const Operation* operation = &job.operations[i]
    cdef int adder = operation.first_adder
    if operation.kind == DENSE_OPERATION and adder < 0:
        through_dense(job, slots, i, i + 1, i, True)
        return
    pass_deltas(job, slots, i, i + 1, i)
    cdef Rows deltas = rows_of(job, i, job.tensors[i].deltas, slots)
    while adder >= 0:
        add_rows(deltas, rows_of(job, adder + 1, job.tensors[adder + 1].deltas, slots), deltas,
                 slots.end - slots.first, job.operations[adder].width)
        adder = job.operations[adder].next_adder
    apply_slopes(&job.tensors[i], slots)


cdef void forward_tangent(const Job* job, Slots slots, int i) noexcept nogil:
    """Forward mode: from the tangents of tensor i's values, which lie in its deltas, to those of tensor i + 1."""
    cdef const Operation* operation = &job.operations[i]
    if operation.kind == DENSE_OPERATION:
        through_dense(job, slots, i, i, i + 1, True)
        return
    pass_deltas(job, slots, i, i, i + 1)
    cdef Rows tangents = rows_of(job, i + 1, job.tensors[i + 1].deltas, slots)
    if operation.kind == ADD_OPERATION:
        add_rows(tangents, rows_of(job, operation.skip, job.tensors[operation.skip].deltas, slots), tangents,
                 slots.end - slots.first, operation.width)
    apply_slopes(&job.tensors[i + 1], slots)


cdef void pass_deltas(const Job* job, Slots slots, int i, int source, int target) noexcept nogil:
    """Take deltas through operation i in either direction, leaving out its activation and its skip."""
    cdef const Operation* operation = &job.operations[i]
    cdef const Tensor* above = &job.tensors[i + 1]
    cdef Rows given = rows_of(job, source, job.tensors[source].deltas, slots)
    cdef Rows result = rows_of(job, target, job.tensors[target].deltas, slots)
    cdef Py_ssize_t count = slots.end - slots.first
    if operation.kind == DENSE_OPERATION:
        through_dense(job, slots, i, source, target, False)
    elif operation.kind == NORMALIZE_OPERATION:
        through_normalization(given, rows_of(job, i + 1, above.values, slots), above.inverse_deviations + slots.first,
                              result, count, operation.width)
    elif operation.kind == SCALE_OPERATION:
        scale_rows(given, job.parameters + operation.layer.weights, NULL, result, count, operation.width)
    elif operation.kind == PERIODIC_OPERATION and target > source:
        forward_periodic(job, slots, True)
    elif operation.kind == PERIODIC_OPERATION:
        backward_periodic(job, slots)
    elif operation.kind == EMBEDDING_OPERATION:
        through_embedding(job, slots, i, source, target)
    else:
        copy_padded_rows(given, result, count, operation.width)


cdef void apply_slopes(const Tensor* tensor, Slots slots) noexcept nogil:
    cdef Slope slope = Slope(tensor.activation, tensor.values, tensor.slopes, tensor.deltas)
    cdef Py_ssize_t first, at, stride = tensor.layout.stride, width = tensor.layout.width
    if has_activation(tensor):
        for first from slots.first * stride <= first < slots.end * stride by stride:
            for at from first <= at < first + width by LANES:
                finish(&slope, vload(slope.deltas + at), at)


cdef void parameter_gradient(const Job* job, const Block* block, Slots slots, real* earlier,
                             const Epilogue* on_weights, const Epilogue* on_biases) noexcept nogil:
    """Hand the epilogues a block's gradient, summed over one part's slots, plus the vector `earlier` unless NULL."""
    if block.kind == DENSE_OPERATION:
        dense_gradient(job, block, slots, earlier, on_weights)
    else:
        columnwise_gradient(job, block, slots, earlier, on_weights)
    if block.has_biases:
        bias_gradient(job, block, slots, earlier, on_biases)


cdef void columnwise_gradient(const Job* job, const Block* block, Slots slots, const real* earlier,
                              const Epilogue* epilogue) noexcept nogil:
    """For a vector of columns at a time, each kind of layer leaves a vector in the scratch for each of the rows."""
    cdef const Layer* layer = &job.layers[block.layer]
    cdef int i = layer.input
    cdef Py_ssize_t column, row, at
    cdef vec total
    for column from block.first_column <= column < block.end_column by LANES:
        if block.kind == SCALE_OPERATION:
            vstore(slots.scratch, column_products(rows_of(job, i, job.tensors[i].values + column, slots),
                                                  rows_of(job, i + 1, job.tensors[i + 1].deltas + column, slots),
                                                  slots.end - slots.first))
        elif block.kind == PERIODIC_OPERATION:
            for row from block.first_row <= row < block.end_row by COSINE_ROWS:
                cosine_gradient(job, row, column, slots, slots.scratch + (row - block.first_row) * LANES)
        elif block.kind == EMBEDDING_OPERATION:
            embedding_gradient(job, block, column, slots)
        for row in range(block.first_row, block.end_row):
            at = vector_at(layer, row, column)
            total = vload(slots.scratch + (row - block.first_row) * LANES)
            total = vwhere(first_lanes(layer.columns - column), total, vset(0))  # The padding must stay zero.
            finish(epilogue, total + vload(earlier + layer.weights + at) if earlier != NULL else total, at)


cdef inline void bias_gradient(const Job* job, const Block* block, Slots slots, const real* earlier,
                               const Epilogue* epilogue) noexcept nogil:
    cdef const Layer* layer = &job.layers[block.layer]
    cdef Rows deltas = rows_of(job, layer.input + 1, job.tensors[layer.input + 1].deltas, slots)
    cdef Py_ssize_t column
    cdef vec total
    for column from block.first_column <= column < block.end_column by LANES:
        total = column_sums(deltas.first + column, deltas.stride, slots.end - slots.first)
        if earlier != NULL:
            total = total + vload(earlier + layer.biases + column)
        finish(epilogue, total, column)

# Backpropagation: three matrix products for each dense layer, each with its elementwise work as the epilogue.
#
# Uses: layout, activations, epilogues, product, multiply, parameters, job, input_layers.

cdef void forward(const Job* job, Slots slots, int i, Py_ssize_t first_unit, Py_ssize_t end_unit) noexcept nogil:
    """values[i + 1] = activation(values[i] weights[i] + biases[i]), for some of the units, from a panel's start."""
    cdef const Tensor* above = &job.tensors[i + 1]
    cdef Product product = through_weights(job, i, slots, &job.tensors[i], job.tensors[i].values, above, above.values)
    product.first_column, product.end_column = first_unit, end_unit
    product.bias = job.parameters + job.dense[i].biases
    if i == 0 and job.inputs.data == NULL:
        product.csr_a = job.inputs.sparse
        product.csr_a.order, product.csr_a.shift = job.order, slots.to_position

    cdef Store store = Store(above.values)
    cdef Relu rectify = Relu(above.values)
    cdef Activate activation = Activate(job.dense[i].activation, above.values, above.slopes, above.dropout)
    activation.dropout.first_row = slots.to_position
    if above.slopes == NULL and activation.kind == IDENTITY:
        multiply(&product, &store)
    elif above.slopes == NULL and activation.kind == RELU:
        multiply(&product, &rectify)
    else:
        multiply(&product, &activation)


cdef void backward(const Job* job, Slots slots, int i) noexcept nogil:
    """deltas[i] = (deltas[i + 1] weights[i]^T) * slopes[i]."""
    cdef const Tensor* below = &job.tensors[i]
    cdef Product product = through_weights(job, i, slots, below + 1, below[1].deltas, below, below.deltas)
    product.b_transposed = True

    cdef Activation kind = job.dense[i - 1].activation if i > 0 else IDENTITY
    cdef ReluSlope rectify = ReluSlope(below.values, below.deltas)
    cdef Slope slope = Slope(kind, below.values, below.slopes, below.deltas)
    cdef Store store = Store(below.deltas)
    if below.slopes == NULL and kind == IDENTITY:
        multiply(&product, &store)
    elif below.slopes == NULL and kind == RELU:
        multiply(&product, &rectify)
    else:
        multiply(&product, &slope)


cdef void parameter_gradient(const Job* job, const Block* block, Slots slots, real* earlier,
                             const Epilogue* on_weights, const Epilogue* on_biases) noexcept nogil:
    """values[i]^T deltas[i + 1] for the weights, and the column sums of deltas[i + 1] for the biases.

    The sums run over one part's slots. The vector `earlier`, unless NULL, is added to them.
    """
    if block.kind != DENSE_LAYER:
        input_layer_gradient(job, block, slots, earlier, on_weights)
        return
    cdef const Layer* layer = &job.layers[block.layer]
    cdef const Tensor* below = &job.tensors[layer.input]
    cdef const Tensor* above = below + 1
    cdef Py_ssize_t first = slots.first, end = slots.end
    cdef Product product = new_product(slots)
    if below.values != NULL:
        product.a = Dense(below.values + first * below.layout.stride, 1, below.layout.stride, 1)
    else:
        product.csr_a = job.transposed_inputs
    product.b, product.b_layout = above.deltas + first * above.layout.stride, above.layout
    product.depth = end - first
    product.c_layout = layer.layout
    product.first_row, product.end_row = block.first_row, block.end_row
    product.first_column, product.end_column = block.first_column, block.end_column
    if earlier != NULL:
        product.partial, product.resume = earlier + layer.weights, True
    multiply(&product, on_weights)

    cdef vec total
    cdef Py_ssize_t column
    if block.has_biases:
        for column from block.first_column <= column < block.end_column by LANES:
            total = column_sums(product.b + column, above.layout.stride, end - first)
            if earlier != NULL:
                total = total + vload(earlier + layer.biases + column)
            finish(on_biases, total, column, 0, column)


cdef inline Product through_weights(const Job* job, int layer, Slots slots, const Tensor* source, const real* rows,
                                    const Tensor* target, real* result) noexcept nogil:
    """The product that takes some rows from one tensor to its neighbour."""
    cdef Product product = new_product(slots)
    product.a, product.depth = Dense(rows, source.layout.stride, 1, source.layout.stride), source.layout.width
    product.b, product.b_layout = job.parameters + job.dense[layer].weights, job.dense[layer].layout
    product.first_row, product.end_row, product.end_column = slots.first, slots.end, target.layout.width
    product.c_layout, product.partial = target.layout, result
    return product


cdef inline Product new_product(Slots slots) noexcept nogil:
    cdef Product product = NO_PRODUCT
    product.scratch, product.upcoming = slots.scratch, slots.upcoming
    return product

# A dense layer's matrix products, and the activations that follow them.
#
# Uses: activations, epilogues, product, multiply, rowwise, parameters, job.

cdef void forward_dense(const Job* job, Slots slots, int i, Py_ssize_t first_unit, Py_ssize_t end_unit) noexcept nogil:
    """values[i + 1] = activation(values[i] weights + biases), for some of the units, from a panel's start."""
    cdef const Tensor* above = &job.tensors[i + 1]
    cdef Product product = through_weights(job, i, slots, &job.tensors[i], job.tensors[i].values, above, above.values)
    product.first_column, product.end_column = first_unit, end_unit
    product.bias = biases_of(job, job.operations[i].layer)
    if job.tensors[i].values == NULL:
        product.csr_a = job.inputs.sparse
        product.csr_a.order, product.csr_a.shift = job.order, slots.to_position

    cdef Store store = Store(above.values)
    cdef Relu rectify = Relu(above.values)
    if above.slopes == NULL and above.activation == RELU:
        multiply(&product, &rectify)
        return
    multiply(&product, &store)
    # As an epilogue, a longer activation would push the tile's sums out of the registers.
    if has_activation(above):
        apply_activation_and_dropout(above, rows_of(job, i + 1, above.values, slots), slots, first_unit, end_unit)


cdef void apply_activation_and_dropout(const Tensor* tensor, Rows sums, Slots slots, Py_ssize_t first_unit,
                                       Py_ssize_t end_unit) noexcept nogil:
    """Set some of a tensor's values from their sums, and its slopes if it keeps them."""
    cdef Py_ssize_t at = slots.first * tensor.layout.stride + first_unit, count = slots.end - slots.first
    cdef Rows values = Rows(tensor.values + at, tensor.layout.stride)
    cdef real* slopes = tensor.slopes + at if tensor.slopes != NULL else NULL
    sums.first += first_unit
    activate_rows(tensor.activation, sums, values, slopes, count, end_unit - first_unit)
    if tensor.dropout.rate > 0:
        drop_out_rows(tensor.dropout, slots.first + slots.to_position, first_unit, values, slopes, count,
                      end_unit - first_unit)


cdef void through_dense(const Job* job, Slots slots, int i, int source, int target, bint with_slopes) noexcept nogil:
    """Multiply the deltas on one side of the layer by its weights or their transpose, and then by the slopes."""
    cdef const Tensor* result = &job.tensors[target]
    cdef Product product = through_weights(job, i, slots, &job.tensors[source], job.tensors[source].deltas,
                                           result, result.deltas)
    product.b_transposed = target < source

    cdef ReluSlope rectify = ReluSlope(result.values, result.deltas)
    cdef Slope slope = Slope(result.activation, result.values, result.slopes, result.deltas)
    cdef Store store = Store(result.deltas)
    if not (with_slopes and has_activation(result)):
        multiply(&product, &store)
    elif result.slopes == NULL and result.activation == RELU:
        multiply(&product, &rectify)
    else:
        multiply(&product, &slope)


cdef inline void dense_gradient(const Job* job, const Block* block, Slots slots, real* earlier,
                                const Epilogue* epilogue) noexcept nogil:
    """values[i]^T deltas[i + 1], as in `parameter_gradient`."""
    cdef const Layer* layer = &job.layers[block.layer]
    cdef const Tensor* below = &job.tensors[layer.input]
    cdef const Tensor* above = below + 1
    cdef Product product = new_product(slots)
    if below.values != NULL:
        product.a = Dense(below.values + slots.first * below.layout.stride, 1, below.layout.stride, 1)
    else:
        product.csr_a = job.transposed_inputs
    product.b, product.b_layout = above.deltas + slots.first * above.layout.stride, above.layout
    product.depth = slots.end - slots.first
    product.c_layout = layer.layout
    product.first_row, product.end_row = block.first_row, block.end_row
    product.first_column, product.end_column = block.first_column, block.end_column
    if earlier != NULL:
        product.partial, product.resume = earlier + layer.weights, True
    multiply(&product, epilogue)


cdef inline Product through_weights(const Job* job, int i, Slots slots, const Tensor* source, const real* rows,
                                    const Tensor* target, real* result) noexcept nogil:
    """The product that takes some rows from one tensor to its neighbour."""
    cdef const Layer* layer = job.operations[i].layer
    cdef Product product = new_product(slots)
    product.a, product.depth = Dense(rows, source.layout.stride, 1, source.layout.stride), source.layout.width
    product.b, product.b_layout = job.parameters + layer.weights, layer.layout
    product.first_row, product.end_row, product.end_column = slots.first, slots.end, target.layout.width
    product.c_layout, product.partial = target.layout, result
    return product


cdef inline Product new_product(Slots slots) noexcept nogil:
    cdef Product product = NO_PRODUCT
    product.scratch, product.upcoming = slots.scratch, slots.upcoming
    return product

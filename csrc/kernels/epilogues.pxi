# What happens to a product's sums while they are still in registers.
#
# An epilogue is a struct and a branch of `finish`. Its arrays are laid out like the product's result,
# so one offset, `at`, finds the same element in all of them.
#
# Uses: activations, dropout, optimizers.

cdef extern from *:
    ctypedef void never_inlined "__attribute__((noinline)) void"

cdef struct Store:
    real* target

cdef struct Relu:
    real* values

cdef struct Activate:
    Activation kind
    real* values
    real* slopes  # NULL unless the backward pass needs them
    Dropout dropout

cdef struct ReluSlope:
    const real* values
    real* deltas

cdef struct Slope:
    Activation kind
    const real* values
    const real* slopes  # NULL if the values give them
    real* deltas

ctypedef fused Epilogue:
    Store
    Relu
    Activate
    ReluSlope
    Slope
    Sgd
    Adam


cdef inline void finish(const Epilogue* e, vec total, Py_ssize_t at, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    if Epilogue is Store:
        vstore(e.target + at, total)
    elif Epilogue is Relu:
        vstore(e.values + at, relu(total))
    elif Epilogue is Activate:
        finish_activation(e, total, at, row, column)
    elif Epilogue is ReluSlope:
        vstore(e.deltas + at, vwhere(vless(vset(0), vload(e.values + at)), total, vset(0)))
    elif Epilogue is Slope:
        if e.slopes != NULL:
            vstore(e.deltas + at, total * vload(e.slopes + at))
        else:
            vstore(e.deltas + at, total * slope_from_value(e.kind, vload(e.values + at)))
    elif Epilogue is Sgd:
        sgd_update(e, total, at)
    elif Epilogue is Adam:
        adam_update(e, total, at)


# Not inlined: a copy of every activation for each vector of each tile would swamp the instruction cache.
cdef void finish_activation(const Activate* e, vec z, Py_ssize_t at, Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    if e.kind == SINE:
        finish_sine(e, z, at, row, column)
    else:
        store_activation(e, e.kind, z, at, row, column)


# The sine may call the C library. The stack frame for that would cost the other activations 3% of a step.
cdef never_inlined finish_sine(const Activate* e, vec z, Py_ssize_t at, Py_ssize_t row,
                               Py_ssize_t column) noexcept nogil:
    store_activation(e, SINE, z, at, row, column)


cdef inline void store_activation(const Activate* e, Activation kind, vec z, Py_ssize_t at, Py_ssize_t row,
                                  Py_ssize_t column) noexcept nogil:
    cdef vec slope, mask
    cdef vec value = activate(kind, z, &slope)
    if e.dropout.rate > 0:
        mask = dropout_mask(&e.dropout, row, column)
        value, slope = value * mask, slope * mask
    vstore(e.values + at, value)
    if e.slopes != NULL:
        vstore(e.slopes + at, slope)

# What happens to a product's sums while they are still in registers.
#
# An epilogue is a struct and a branch of `finish`. Its arrays are laid out like the product's result,
# so one offset, `at`, finds the same element in all of them.
#
# Uses: activations, optimizers.

cdef struct Store:
    real* target

cdef struct Relu:
    real* values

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
    ReluSlope
    Slope
    Sgd
    Adam


cdef inline void finish(const Epilogue* e, vec total, Py_ssize_t at) noexcept nogil:
    if Epilogue is Store:
        vstore(e.target + at, total)
    elif Epilogue is Relu:
        vstore(e.values + at, relu(total))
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

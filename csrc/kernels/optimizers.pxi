# One step of each optimizer on one vector of parameters. The engine works out the coefficients.

cdef struct Sgd:
    real* parameters
    real* velocity  # NULL without momentum
    real l2, rate, momentum
    bint nesterov

cdef struct Adam:
    real* parameters
    real* mean
    real* mean_square
    real l2
    real decay  # the share of a weight that the step removes
    real rate, epsilon  # both with the bias corrections folded in
    real beta1, beta1_rest, beta2, beta2_rest


cdef inline void sgd_update(const Sgd* o, vec gradient, Py_ssize_t at) noexcept nogil:
    cdef vec velocity, weight = vload(o.parameters + at)
    cdef vec change = vfma(vset(o.l2), weight, gradient) * vset(-o.rate)
    if o.velocity != NULL:
        velocity = vfma(vset(o.momentum), vload(o.velocity + at), change)
        vstore(o.velocity + at, velocity)
        change = vfma(vset(o.momentum), velocity, change) if o.nesterov else velocity
    vstore(o.parameters + at, weight + change)


cdef inline void adam_update(const Adam* o, vec gradient, Py_ssize_t at) noexcept nogil:
    cdef vec weight = vload(o.parameters + at)
    gradient = vfma(vset(o.l2), weight, gradient)
    cdef vec mean = vfma(vset(o.beta1), vload(o.mean + at), vset(o.beta1_rest) * gradient)
    cdef vec mean_square = vfma(vset(o.beta2), vload(o.mean_square + at), vset(o.beta2_rest) * gradient * gradient)
    cdef vec change = vset(o.rate) * mean / (vsqrt(mean_square) + vset(o.epsilon))
    vstore(o.mean + at, mean)
    vstore(o.mean_square + at, mean_square)
    vstore(o.parameters + at, weight - vfma(vset(o.decay), weight, change))

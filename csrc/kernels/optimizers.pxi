# One step of each optimizer on one vector of parameters. The engine works out the coefficients.

cdef struct Sgd:
    real* parameters
    real* velocity  # NULL without momentum
    real l2, rate, momentum
    bint nesterov

cdef struct Adam:
    real* parameters
    # Decaying sums of the gradient and of its square. Leaving their division into means to `rate` and
    # `epsilon` saves two multiplications a weight.
    real* total
    real* total_square
    real l2
    real decay  # the share of a weight that the step removes
    real rate, epsilon
    real beta1, beta2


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
    cdef vec total = vfma(vset(o.beta1), vload(o.total + at), gradient)
    cdef vec total_square = vfma(vset(o.beta2), vload(o.total_square + at), gradient * gradient)
    cdef vec direction = total / (vsqrt(total_square) + vset(o.epsilon))
    weight = weight - vfma(vset(o.rate), direction, vset(o.decay) * weight)
    vstore(o.total + at, total)
    vstore(o.total_square + at, total_square)
    vstore(o.parameters + at, weight)

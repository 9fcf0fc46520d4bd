# Activations and their slopes. A new one needs a code, a name and a branch of `activate`.
#
# Uses: elementary.

cdef enum Activation:
    IDENTITY
    RELU
    LEAKY_RELU
    SIGMOID
    TANH
    GELU
    SILU
    SINE
    SOFTPLUS
    ELU
    MISH
    # For the output layer alone.
    EXP
    STEP
    SOFTMAX

ACTIVATIONS = {
    "identity": IDENTITY, "relu": RELU, "leaky_relu": LEAKY_RELU, "sigmoid": SIGMOID, "tanh": TANH,
    "gelu": GELU, "silu": SILU, "sine": SINE, "softplus": SOFTPLUS, "elu": ELU, "mish": MISH,
    "exp": EXP, "step": STEP, "softmax": SOFTMAX,
}


cdef inline vec activate(Activation kind, vec z, vec* slope) noexcept nogil:
    """Return the activation of z and set its derivative there."""
    cdef vec value = z
    if kind == GELU:
        return gelu(z, slope)
    elif kind == SILU:
        return silu(z, slope)
    elif kind == SINE:
        return vsincos(z, slope)
    elif kind == SOFTPLUS:
        return softplus(z, slope)
    elif kind == MISH:
        return mish(z, slope)
    elif kind == ELU:
        value = elu(z)
    elif kind == RELU:
        value = relu(z)
    elif kind == LEAKY_RELU:
        value = vmax(z * leak(), z)
    elif kind == SIGMOID:
        value = sigmoid(z)
    elif kind == TANH:
        value = vtanh(z)
    elif kind == EXP:
        value = vexp(z)
    elif kind == STEP:
        value = vwhere(visnan(z), z, step(z))
    slope[0] = slope_from_value(kind, value)
    return value


cdef inline bint value_gives_slope(Activation kind) noexcept nogil:
    """Whether the backward pass can do without a saved slope."""
    return kind in (IDENTITY, RELU, LEAKY_RELU, SIGMOID, TANH, ELU)


cdef inline vec slope_from_value(Activation kind, vec value) noexcept nogil:
    if kind == RELU:
        return step(value)
    elif kind == LEAKY_RELU:
        return vwhere(vless(vset(0), value), vset(1), leak())
    elif kind == SIGMOID:
        return value * (vset(1) - value)
    elif kind == TANH:
        return (vset(1) - value) * (vset(1) + value)
    elif kind == ELU:
        return vmin(vset(0), value) + vset(1)
    elif kind == EXP:
        return value
    elif kind == STEP:
        return vset(0)
    return vset(1)


cdef inline vec leak() noexcept nogil:
    return vset(0.01)


cdef inline vec relu(vec z) noexcept nogil:
    return vmax(vset(0), z)


cdef inline vec step(vec z) noexcept nogil:
    return vwhere(vless(vset(0), z), vset(1), vset(0))


cdef inline vec sigmoid(vec z) noexcept nogil:
    cdef vec small = unlift(lifted_exp(-vabs(z)))
    return vwhere(vless(z, vset(0)), small, vset(1)) / (vset(1) + small)


cdef inline vec elu(vec z) noexcept nogil:
    return relu(z) + vexpm1(vmax(vset(-40), vmin(vset(0), z)))  # From -40 down it rounds to -1.


cdef inline vec softplus(vec z, vec* slope) noexcept nogil:
    """log(1 + exp(z)), whose slope is the sigmoid."""
    cdef vec small = unlift(lifted_exp(-vabs(z)))
    slope[0] = vwhere(vless(z, vset(0)), small, vset(1)) / (vset(1) + small)
    return relu(z) + vlog1p(small)


cdef inline vec mish(vec z, vec* slope) noexcept nogil:
    """z tanh(softplus(z)). With s = exp(-|z|), it is -|z| t below zero and z (1 - t) above, for a rational t.

    Below zero t = s (s + 2) / (s (s + 2) + 2), and above it t = 2 s^2 / (2 s (s + 1) + 1).
    """
    cdef vbits below = vless(z, vset(0))
    cdef vec size = vmin(vset(EXP_LIMIT), vabs(z)), lifted = lifted_exp(-size), s = unlift(lifted)
    cdef vec factor = vwhere(below, s + vset(2), s + s)
    cdef vec inverse = vset(1) / vfma(s, factor, vwhere(below, vset(2), factor + vset(1)))
    cdef vec lifted_tail = lifted * factor * inverse
    cdef vec lifted_density = lifted * vwhere(below, vset(4), vset(4) * s) * (s + vset(1)) * inverse * inverse
    slope[0] = mirror_slope(z, unlift(lifted_tail - size * lifted_density))
    return relu(z) - unlift(size * lifted_tail)


cdef inline vec silu(vec z, vec* slope) noexcept nogil:
    """z sigmoid(z). With t = sigmoid(-|z|), it is -|z| t below zero and z (1 - t) above."""
    cdef vec size = vmin(vset(EXP_LIMIT), vabs(z)), lifted = lifted_exp(-size)
    cdef vec complement = vset(1) / (vset(1) + unlift(lifted)), lifted_tail = lifted * complement
    slope[0] = mirror_slope(z, unlift(lifted_tail * (vset(1) - size * complement)))
    return relu(z) - unlift(size * lifted_tail)


cdef inline vec gelu(vec z, vec* slope) noexcept nogil:
    """z Phi(z), the exact form. With t = Phi(-|z|), it is -|z| t below zero and z (1 - t) above."""
    cdef vec lifted_density, size = vmin(vset(TAIL_LIMIT), vabs(z))
    cdef vec lifted_tail = lifted_normal_tail(size, &lifted_density)
    slope[0] = mirror_slope(z, unlift(lifted_tail - size * lifted_density))
    return relu(z) - unlift(size * lifted_tail)


cdef inline vec mirror_slope(vec z, vec tail_slope) noexcept nogil:
    """The slope of relu(z) - a t(a) at a = |z|, from the derivative of a t(a)."""
    return vwhere(vless(z, vset(0)), tail_slope, vset(1) - tail_slope)


cdef inline vec largest_of(const real* z, Py_ssize_t count) noexcept nogil:
    cdef vec largest = vload(z)
    cdef Py_ssize_t j
    for j in range(1, count):
        largest = vmax(largest, vload(z + j * LANES))
    return largest


cdef vec softmax(real* z, Py_ssize_t count, vec largest) noexcept nogil:
    """Softmax in place across `count` vectors, a row to a lane. Return the sum of exp(z - largest)."""
    cdef vec term, total = vset(0), subtotal = vset(0)
    cdef Py_ssize_t j
    for j in range(count):
        term = unlift(lifted_exp(vload(z + j * LANES) - largest))
        vstore(z + j * LANES, term)
        subtotal = subtotal + term
        if j % 32 == 31:  # Thousands of small terms would be lost, added one by one to a large sum.
            total, subtotal = total + subtotal, vset(0)
    total = total + subtotal
    for j in range(count):
        vstore(z + j * LANES, vload(z + j * LANES) / total)
    return total

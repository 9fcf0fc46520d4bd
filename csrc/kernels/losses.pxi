# Losses and their gradients. A vector holds one output of LANES different rows, so narrow outputs waste
# no lanes and softmax needs no sum across them. A new loss needs a code, a name and a branch.
#
# Uses: elementary, activations.

cdef enum Loss:
    CROSS_ENTROPY
    POISSON
    PERCEPTRON
    SQUARED_ERROR
    ABSOLUTE_ERROR
    HUBER
    QUANTILE
    LINEAR  # target times prediction: how a gradient from outside enters

LOSSES = {
    "cross_entropy": CROSS_ENTROPY, "poisson": POISSON, "perceptron": PERCEPTRON, "squared_error": SQUARED_ERROR,
    "absolute_error": ABSOLUTE_ERROR, "huber": HUBER, "quantile": QUANTILE, "linear": LINEAR,
}


cdef vec row_losses(Loss loss, Activation output, const double* settings, real* z, const real* y,
                    Py_ssize_t outputs, vec scale) noexcept nogil:
    """Return each row's loss, and replace the raw outputs z with `scale` times its gradient."""
    if output == SOFTMAX:
        return softmax_loss(loss, z, y, outputs, scale)
    cdef vec gradient, total = vset(0)
    cdef Py_ssize_t j
    for j in range(outputs):
        total = total + output_loss(
            loss, output, vset(settings[j] if settings != NULL else 0), vload(z + j * LANES), vload(y + j * LANES),
            &gradient,
        )
        vstore(z + j * LANES, weigh(gradient, scale))
    return total


cdef inline vec weigh(vec x, vec scale) noexcept nogil:
    """x times a scale that is not negative. A row of weight 0 gives 0, even where its output overflowed."""
    return vwhere(vless(vset(0), scale), x * scale, vset(0))


cdef inline vec output_loss(Loss loss, Activation output, vec setting, vec z, vec y, vec* gradient) noexcept nogil:
    """The loss of one raw output z, and its derivative in z."""
    cdef vec prediction, slope, value
    # The first three belong to one output function each, and are stable only when worked out from z.
    if loss == CROSS_ENTROPY:
        gradient[0] = sigmoid(z) - y
        return (step(z) - y) * z + vlog1p(unlift(lifted_exp(-vabs(z))))
    elif loss == POISSON:  # half the deviance
        gradient[0] = vexp(z) - y
        return gradient[0] + y * (vlog(vwhere(vless(vset(0), y), y, vset(1))) - z)
    elif loss == PERCEPTRON:
        gradient[0] = step(z) - y
        return gradient[0] * z
    prediction = activate(output, z, &slope)
    value = prediction_loss(loss, setting, prediction, y, gradient)
    gradient[0] = gradient[0] * slope
    return value


cdef inline vec prediction_loss(Loss loss, vec setting, vec prediction, vec y, vec* gradient) noexcept nogil:
    """The loss of one prediction, and its derivative in the prediction."""
    cdef vec error = prediction - y
    if loss == SQUARED_ERROR:
        gradient[0] = error
        return vset(0.5) * error * error
    elif loss == ABSOLUTE_ERROR:
        gradient[0] = step(error) - step(-error)
        return vabs(error)
    elif loss == HUBER:
        gradient[0] = vmin(setting, vmax(-setting, error))
        return gradient[0] * (error - vset(0.5) * gradient[0])
    elif loss == QUANTILE:
        gradient[0] = step(error) * (vset(1) - setting) - step(-error) * setting
        return gradient[0] * error
    gradient[0] = y
    return y * prediction


cdef inline vec softmax_loss(Loss loss, real* z, const real* y, Py_ssize_t outputs, vec scale) noexcept nogil:
    cdef vec largest = largest_of(z, outputs), mass = vset(0), total = vset(0)
    cdef Py_ssize_t at
    if loss == LINEAR:
        softmax(z, outputs, largest)
        for at from 0 <= at < outputs * LANES by LANES:
            total = vfma(vload(y + at), vload(z + at), total)
        for at from 0 <= at < outputs * LANES by LANES:
            vstore(z + at, weigh(vload(z + at) * (vload(y + at) - total), scale))
        return total

    # Cross-entropy. Using the targets' own sum keeps the gradient exact where they were rounded.
    for at from 0 <= at < outputs * LANES by LANES:
        mass = mass + vload(y + at)
        total = vfma(vload(y + at), largest - vload(z + at), total)
    total = vfma(mass, vlog(softmax(z, outputs, largest)), total)
    for at from 0 <= at < outputs * LANES by LANES:
        vstore(z + at, weigh(vload(z + at) * mass - vload(y + at), scale))
    return total

# Losses and their gradients. A vector holds one output of LANES different rows, so narrow outputs waste
# no lanes and softmax needs no sum across them. A new loss needs a code, a name and a branch.
#
# Uses: elementary, activations.

cdef enum Loss:
    CROSS_ENTROPY
    POISSON
    GAMMA
    TWEEDIE
    PERCEPTRON
    SQUARED_ERROR
    ABSOLUTE_ERROR
    HUBER
    QUANTILE
    LINEAR  # target times prediction: how a gradient from outside enters

LOSSES = {
    "cross_entropy": CROSS_ENTROPY, "poisson": POISSON, "gamma": GAMMA, "tweedie": TWEEDIE, "perceptron": PERCEPTRON,
    "squared_error": SQUARED_ERROR, "absolute_error": ABSOLUTE_ERROR, "huber": HUBER, "quantile": QUANTILE,
    "linear": LINEAR,
}


cdef vec row_losses(Loss loss, Activation output, const double* settings, real* z, real* y,
                    Py_ssize_t outputs, vec scale) noexcept nogil:
    """Return each row's loss, and replace the raw outputs z with `scale` times its gradient. y is used up."""
    if loss == CROSS_ENTROPY and settings != NULL:
        smooth_labels(y, outputs, settings[0], outputs if output == SOFTMAX else 2)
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


cdef inline void smooth_labels(real* y, Py_ssize_t outputs, double share, Py_ssize_t classes) noexcept nogil:
    """Spread a share of each target evenly over the classes."""
    cdef Py_ssize_t j
    for j in range(outputs):
        vstore(y + j * LANES, vfma(vload(y + j * LANES), vset(1 - share), vset(share / classes)))


cdef inline vec weigh(vec x, vec scale) noexcept nogil:
    """x times a scale that is not negative. A row of weight 0 gives 0, even where its output overflowed."""
    return vwhere(vless(vset(0), scale), x * scale, vset(0))


cdef inline vec output_loss(Loss loss, Activation output, vec setting, vec z, vec y, vec* gradient) noexcept nogil:
    """The loss of one raw output z, and its derivative in z."""
    cdef vec prediction, slope, value
    # The first two belong to one output function each, and are stable only when worked out from z.
    if loss == CROSS_ENTROPY:
        gradient[0] = sigmoid(z) - y
        return (step(z) - y) * z + vlog1p(unlift(lifted_exp(-vabs(z))))
    elif loss == PERCEPTRON:
        gradient[0] = step(z) - y
        return gradient[0] * z
    elif loss in (POISSON, GAMMA, TWEEDIE):
        value = half_deviance(loss, setting, log_prediction(output, z, &slope), y, gradient)
    else:
        prediction = activate(output, z, &slope)
        value = prediction_loss(loss, setting, prediction, y, gradient)
    gradient[0] = gradient[0] * slope
    return value


cdef inline vec log_prediction(Activation output, vec z, vec* slope) noexcept nogil:
    """Return the logarithm of exp(z) or softplus(z), and set its derivative."""
    slope[0] = vset(1)
    if output == EXP:
        return z
    cdef vec gate, mean = softplus(z, &gate)
    cdef vbits is_tiny = vless(z, vset(-40))  # There softplus(z) rounds to exp(z), which may underflow.
    slope[0] = vwhere(is_tiny, vset(1), gate / mean)
    return vwhere(is_tiny, z, vlog(mean))


cdef inline vec half_deviance(Loss loss, vec power, vec log_mean, vec y, vec* gradient) noexcept nogil:
    """The loss of a predicted mean m, and its derivative in log(m)."""
    cdef vbits is_positive = vless(vset(0), y)
    cdef vec log_y = vlog(vwhere(is_positive, y, vset(1))), log_ratio = log_mean - log_y
    if loss == POISSON:
        gradient[0] = vexp(log_mean) - y
        return gradient[0] - y * log_ratio
    elif loss == GAMMA:
        gradient[0] = vset(1) - vexp(-log_ratio)
        return log_ratio - gradient[0]
    # With a = 2 - power and b = 1 - power, Tweedie's is (m^a - y^a) / a - (y m^b - y^a) / b.
    cdef vec a = vset(2) - power, b = vset(1) - power
    cdef vec of_mean = vexp(a * log_mean), of_y = vexp(a * log_y)
    cdef vec of_both = vwhere(is_positive, vexp(vfma(b, log_mean, log_y)), vset(0))
    gradient[0] = of_mean - of_both
    return vwhere(
        is_positive, growth_over(a, of_y, of_mean, log_ratio) - growth_over(b, of_y, of_both, log_ratio), of_mean / a
    )


cdef inline vec growth_over(vec rate, vec start, vec end, vec t) noexcept nogil:
    """(end - start) / rate, where end = start exp(rate t). It keeps its digits as the rate goes to 0."""
    cdef vec r = rate * t
    cdef vec series = start * t * vfma(r, polynomial(EXPM1_REST, EXPM1_REST_TERMS, r), vset(1))
    return vwhere(vless(vabs(r), vset(0.34)), series, (end - start) / rate)  # The polynomial holds that far.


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

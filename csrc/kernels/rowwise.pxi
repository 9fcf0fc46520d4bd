# The kernels that need no product: activations, dropout, sums of tensors, scales and normalisation.
#
# Each takes `count` rows of `width` values. A source's padding may hold any finite number.
#
# Uses: activations, dropout.

cdef enum:
    CHAINS = 16  # A row's sum has this many chains in every build, so that all builds round alike.
    CHAIN_VECTORS = CHAINS // LANES

cdef struct Rows:
    real* first
    Py_ssize_t stride


cdef inline vbits first_lanes(Py_ssize_t count) noexcept nogil:
    return vless(vtop_24_bits(vcount_from(0) << 8), vset(count))  # The first is 0, 1, 2...


cdef void activate_rows(Activation kind, Rows sums, Rows values, real* slopes, Py_ssize_t count,
                        Py_ssize_t width) noexcept nogil:
    """`slopes` is NULL or laid out like `values`. The common kinds have loops of their own, with no branch."""
    if kind == RELU:
        activate_each(RELU, sums, values, slopes, count, width)
    elif kind == LEAKY_RELU:
        activate_each(LEAKY_RELU, sums, values, slopes, count, width)
    elif kind == SIGMOID:
        activate_each(SIGMOID, sums, values, slopes, count, width)
    elif kind == TANH:
        activate_each(TANH, sums, values, slopes, count, width)
    elif kind == GELU:
        activate_each(GELU, sums, values, slopes, count, width)
    elif kind == SILU:
        activate_each(SILU, sums, values, slopes, count, width)
    elif kind == SINE:
        activate_each(SINE, sums, values, slopes, count, width)
    else:
        activate_each(kind, sums, values, slopes, count, width)


cdef inline void activate_each(Activation kind, Rows sums, Rows values, real* slopes, Py_ssize_t count,
                               Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t row, at
    cdef const real* z
    cdef real* value
    cdef vec slope
    for row in range(count):
        z, value = sums.first + row * sums.stride, values.first + row * values.stride
        if slopes == NULL:  # The compiler then leaves out their arithmetic.
            for at from 0 <= at < width by LANES:
                vstore(value + at, activate(kind, vload(z + at), &slope))
        else:
            for at from 0 <= at < width by LANES:
                vstore(value + at, activate(kind, vload(z + at), &slope))
                vstore(slopes + row * values.stride + at, slope)


cdef void drop_out_rows(Dropout dropout, Py_ssize_t first_position, Py_ssize_t first_unit, Rows values, real* slopes,
                        Py_ssize_t count, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t row, unit, at
    cdef vec mask
    for row in range(count):
        for unit from 0 <= unit < width by LANES:
            at, mask = row * values.stride + unit, dropout_mask(&dropout, first_position + row, first_unit + unit)
            vstore(values.first + at, vload(values.first + at) * mask)
            vstore(slopes + at, vload(slopes + at) * mask)


cdef void copy_padded_rows(Rows source, Rows target, Py_ssize_t count, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t row, at
    if source.first != target.first:
        for row in range(count):
            for at from 0 <= at < width by LANES:
                vstore(target.first + row * target.stride + at, vload(source.first + row * source.stride + at))


cdef void add_rows(Rows a, Rows b, Rows target, Py_ssize_t count, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t row, at
    for row in range(count):
        for at from 0 <= at < width by LANES:
            vstore(target.first + row * target.stride + at,
                   vload(a.first + row * a.stride + at) + vload(b.first + row * b.stride + at))


cdef void scale_rows(Rows source, const real* weights, const real* biases, Rows target, Py_ssize_t count,
                     Py_ssize_t width) noexcept nogil:
    """Multiply each column by its weight, and add its bias unless those are NULL."""
    cdef Py_ssize_t row, at
    cdef vec x
    for row in range(count):
        for at from 0 <= at < width by LANES:
            x = vload(source.first + row * source.stride + at) * vload(weights + at)
            vstore(target.first + row * target.stride + at, x + vload(biases + at) if biases != NULL else x)


cdef vec column_products(Rows a, Rows b, Py_ssize_t count) noexcept nogil:
    """The sum over the rows of one vector of `a` times one of `b`, in chains as in `column_sums`."""
    cdef vec totals[4]
    cdef Py_ssize_t row, i
    for i in range(4):
        totals[i] = vset(0)
    for row in range(0, count, 4):
        for i in range(4):
            if row + i < count:
                totals[i] = vfma(vload(a.first + (row + i) * a.stride), vload(b.first + (row + i) * b.stride),
                                 totals[i])
    return (totals[0] + totals[1]) + (totals[2] + totals[3])


cdef inline real row_sum(const real* a, const real* b, Py_ssize_t width) noexcept nogil:
    """The sum of a row, or of its products with the row `b` unless that is NULL."""
    cdef vec totals[CHAIN_VECTORS]
    cdef real chains[CHAINS]
    cdef Py_ssize_t at, whole = width - width % CHAINS
    cdef int i, half
    for i in range(CHAIN_VECTORS):
        totals[i] = vset(0)
    for at from 0 <= at < whole by CHAINS:
        for i in range(CHAIN_VECTORS):
            totals[i] = with_term(totals[i], a, b, at + i * LANES)
    for i in range(CHAIN_VECTORS):
        at = whole + i * LANES
        if at < width:
            totals[i] = vwhere(first_lanes(width - at), with_term(totals[i], a, b, at), totals[i])
        vstore(&chains[i * LANES], totals[i])
    for half in range(4):
        for i in range(CHAINS // 2 >> half):
            chains[i] += chains[i + (CHAINS // 2 >> half)]
    return chains[0]


cdef inline vec with_term(vec total, const real* a, const real* b, Py_ssize_t at) noexcept nogil:
    return total + vload(a + at) if b == NULL else vfma(vload(a + at), vload(b + at), total)


cdef void normalize_rows(Rows source, Rows target, real* inverse_deviations, double epsilon, Py_ssize_t count,
                         Py_ssize_t width) noexcept nogil:
    """Give each row a mean of 0 and a variance of 1. The passes are apart, so that no row waits for its own sum."""
    cdef Py_ssize_t row, at
    cdef real* x
    cdef real* y
    cdef double variance, share = 1.0 / width
    for row in range(count):
        inverse_deviations[row] = <real>(row_sum(source.first + row * source.stride, NULL, width) * share)
    for row in range(count):
        x, y = source.first + row * source.stride, target.first + row * target.stride
        for at from 0 <= at < width by LANES:
            vstore(y + at, vload(x + at) - vset(inverse_deviations[row]))
        variance = row_sum(y, y, width) * share
        # A variance that has overflowed would turn the row into zeros, and so hide the fault.
        inverse_deviations[row] = <real>(1 / sqrt(variance + epsilon)) if isfinite(variance) else NAN
    for row in range(count):
        y = target.first + row * target.stride
        for at from 0 <= at < width by LANES:
            vstore(y + at, vload(y + at) * vset(inverse_deviations[row]))
        clear_padding(y, width)


cdef void through_normalization(Rows source, Rows normalized, const real* inverse_deviations, Rows target,
                                Py_ssize_t count, Py_ssize_t width) noexcept nogil:
    """Multiply rows by the Jacobian of `normalize_rows`. It is symmetric, so this serves in both directions."""
    cdef Py_ssize_t row, at
    cdef real* x
    cdef real* n
    cdef real* y
    cdef real share = <real>(1.0 / width)
    cdef vec mean, projection, factor
    for row in range(count):
        x, n = source.first + row * source.stride, normalized.first + row * normalized.stride
        y = target.first + row * target.stride
        mean, projection = vset(row_sum(x, NULL, width) * share), vset(-row_sum(x, n, width) * share)
        factor = vset(inverse_deviations[row])
        for at from 0 <= at < width by LANES:
            vstore(y + at, vfma(projection, vload(n + at), vload(x + at) - mean) * factor)
        clear_padding(y, width)


cdef inline void clear_padding(real* row, Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t whole = width - width % LANES
    if whole < width:
        vstore(row + whole, vwhere(first_lanes(width - whole), vload(row + whole), vset(0)))

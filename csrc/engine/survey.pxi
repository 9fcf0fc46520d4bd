# Running statistics of a matrix's columns, from which the estimators choose their scaling.

cdef enum:  # the rows of the table, as `Survey` in _estimators/survey.py describes them
    MEAN, SQUARES, LOW, HIGH, AT_LOW, AT_HIGH, AT_ZERO, STATISTICS


cdef inline void survey_vector(real* table, Py_ssize_t width, vec x, vec weight, vec share) noexcept nogil:
    """Welford's update, which loses nothing to cancellation, and the weight met at the extremes and at zero."""
    cdef vec zero = vset(0), low = vload(table + LOW * width), high = vload(table + HIGH * width)
    cdef vec step = x - vload(table + MEAN * width), mean = vload(table + MEAN * width) + step * share
    cdef vec at_low = vwhere(vless(x, low), zero, vload(table + AT_LOW * width))
    cdef vec at_high = vwhere(vless(high, x), zero, vload(table + AT_HIGH * width))
    vstore(table + MEAN * width, mean)
    vstore(table + SQUARES * width, vload(table + SQUARES * width) + weight * step * (x - mean))
    vstore(table + LOW * width, vmin(low, x))
    vstore(table + HIGH * width, vmax(high, x))
    vstore(table + AT_LOW * width, at_low + vwhere(vless(low, x), zero, weight))
    vstore(table + AT_HIGH * width, at_high + vwhere(vless(x, high), zero, weight))
    vstore(table + AT_ZERO * width, vload(table + AT_ZERO * width) + vwhere(vless(zero, vabs(x)), zero, weight))


def survey(team, Matrix matrix not None, weights, table, double total):
    """Add a dense matrix's rows to `table`, whose own rows are padded to whole vectors, and their weights to `total`.

    Return that total, and whether the range of some column has grown by more than half.
    """
    cdef Memory memory = Memory()
    cdef const Source* source = &matrix.source
    cdef Py_ssize_t row, column, width = table.shape[1]
    if width < source.columns or width % LANES:
        raise ValueError("the table does not fit the matrix")
    cdef const double* row_weights = memory.doubles(weights, source.rows)
    cdef real* sums = memory.writable_reals(table, STATISTICS * width)
    cdef real* values = <real*>memory.zeros(2 * width, sizeof(real))
    cdef real* old_ranges = values + width
    cdef double weight
    cdef bint widened = False
    cdef Caller caller = enter(team, False)
    with nogil:
        for column in range(source.columns):
            old_ranges[column] = sums[HIGH * width + column] - sums[LOW * width + column]
        for row in range(source.rows):
            keep_in_touch(&caller, 32 * width)
            weight = row_weights[row] if row_weights != NULL else 1
            if weight > 0:
                total += weight
                read_row(source, row, values)
                for column from 0 <= column < width by LANES:
                    survey_vector(sums + column, width, vload(values + column), vset(weight), vset(weight / total))
        for column in range(source.columns):
            widened |= sums[HIGH * width + column] - sums[LOW * width + column] > 1.5 * old_ranges[column]
    return total, widened

# Running sums of a matrix's columns, from which the estimators choose their scaling.
from cython cimport floating
from libc.math cimport fabs


cdef extern from *:
    ctypedef double* unaliased "double* __restrict"

cdef enum:  # the rows of `sums`, as `Survey` in _estimators/survey.py describes them
    PIVOT, REACH, FACTOR, FIRST, SECOND, MOVING, OUTLYING, STREAK, STATISTICS

cdef enum:
    LONG_STREAK = 8  # So many more values beyond the reach than within it are a shift, and no longer outliers.


cdef int require_fit(const double[:, ::1] sums, Py_ssize_t columns) except -1:
    if sums.shape[0] != STATISTICS or sums.shape[1] != columns:
        raise ValueError("the sums do not fit the matrix")
    return 0


cdef void add_values(
    const floating* values, Py_ssize_t count, double weight, const double* sums, Py_ssize_t width,
    unaliased first, unaliased second, unaliased moving, unaliased outlying,
) noexcept nogil:
    """Add a value to each of `count` columns. The compiler vectorises this only if it knows the results to be apart."""
    cdef Py_ssize_t i
    cdef double step, outlier, mover
    for i in range(count):
        step = values[i] - sums[PIVOT * width + i]
        outlier = weight if fabs(step) > sums[REACH * width + i] else 0
        mover = (weight if step != 0 else 0) - outlier
        step *= sums[FACTOR * width + i]
        first[i] += mover * step
        second[i] += mover * step * step
        moving[i] += mover
        outlying[i] += outlier


cdef inline void add_from(
    double* sums, Py_ssize_t width, const floating* values, Py_ssize_t count, double weight
) noexcept nogil:
    if weight > 0:
        add_values(
            values, count, weight, sums, width,
            sums + FIRST * width, sums + SECOND * width, sums + MOVING * width, sums + OUTLYING * width,
        )


def add_rows(double[:, ::1] sums, const floating[:, ::1] rows, const double[::1] weights):
    """Add dense rows to the sums. With None for `weights`, each weighs 1."""
    cdef Py_ssize_t row, width = rows.shape[1]
    require_fit(sums, width)
    if weights is not None and weights.shape[0] != rows.shape[0]:
        raise ValueError("the weights do not fit the matrix")
    with nogil:
        for row in range(rows.shape[0]):
            add_from(&sums[0, 0], width, &rows[row, 0], width, 1 if weights is None else weights[row])


def add_entries(double[:, ::1] sums, const int[::1] columns, const double[::1] values, const double[::1] weights):
    """Add the entries of a sparse matrix to sums whose pivots are 0."""
    cdef Py_ssize_t entry, column, width = sums.shape[1]
    require_fit(sums, width)
    with nogil:
        for entry in range(min(columns.shape[0], values.shape[0], weights.shape[0])):
            column = columns[entry]
            if 0 <= column < width:
                add_from(&sums[0, column], width, &values[entry], 1, weights[entry])


def find_shifts(const double[:, ::1] old, double[:, ::1] new, double row_weight):
    """Update the streaks, and list the columns whose new values outgrow their reach or quadruple their squares."""
    cdef Py_ssize_t i
    cdef double lead
    require_fit(old, new.shape[1])
    require_fit(new, old.shape[1])
    shifted = []
    for i in range(new.shape[1]):
        lead = (new[OUTLYING, i] - old[OUTLYING, i]) - (new[MOVING, i] - old[MOVING, i])
        new[STREAK, i] = max(old[STREAK, i] + lead / row_weight, 0.0)
        if new[STREAK, i] >= LONG_STREAK or new[SECOND, i] > 4 * old[SECOND, i]:
            shifted.append(i)
    return shifted


def find_off_scale(const floating[:, :] rows, const double[:, ::1] bounds):
    """List the columns in which most values are out of bounds. `Survey.bounds` describes those."""
    cdef Py_ssize_t i, row, lead
    cdef double value, pivot
    if bounds.shape[0] != rows.shape[1] or bounds.shape[1] != 3:
        raise ValueError("the bounds do not fit the matrix")
    found = []
    for i in range(rows.shape[1]):
        pivot = bounds[i, 0]
        lead = 0
        for row in range(rows.shape[0]):
            value = rows[row, i]
            if value != 0 and value != pivot:
                lead += 1 if fabs(value) < bounds[i, 1] or fabs(value - pivot) > bounds[i, 2] else -2
                if lead < -LONG_STREAK:  # An ordinary column is done with in five rows.
                    break
        if lead >= LONG_STREAK:
            found.append(i)
    return found

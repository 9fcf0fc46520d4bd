# From a table's numbers and category codes to the rows that input layers read, as `_tabular/features.py` defines them.
#
# Uses: memory.

cdef enum:
    NUMBER_ROWS = 32

cdef struct NumberLimits:
    double smallest, largest, farthest, soft_limit

cdef struct Transform:
    Py_ssize_t column  # the first that it writes
    Py_ssize_t levels  # of a category; 0 for a number
    # Of a category.
    const double* table  # (levels, width), or NULL if the code itself is written
    Py_ssize_t width
    # Of a number.
    double median, spread
    bint flags_gaps
    const double* knots
    const double* ranks
    Py_ssize_t knot_count, periodic_column


@cython.final
cdef class FeatureWriter:
    """The transforms of a table's features. Once they are set, any number of callers may use it at once."""

    cdef Memory memory
    cdef Transform* transforms
    cdef NumberLimits limits
    cdef Py_ssize_t count, capacity, columns

    def __init__(self, Py_ssize_t features, Py_ssize_t columns, double smallest, double largest, double farthest,
                 double soft_limit):
        self.memory = Memory()
        self.transforms = <Transform*>self.memory.zeros(features, sizeof(Transform))
        self.count, self.capacity, self.columns = 0, features, columns
        self.limits = NumberLimits(smallest, largest, farthest, soft_limit)

    def add_number(self, Py_ssize_t column, Py_ssize_t periodic_column, double median, double spread,
                   bint flags_gaps, knots, ranks):
        cdef Transform each
        memset(&each, 0, sizeof(Transform))
        each.column, each.periodic_column = column, periodic_column
        each.median, each.spread, each.flags_gaps = median, spread, flags_gaps
        each.knot_count = len(knots)
        each.knots = self.memory.doubles(knots, each.knot_count)
        each.ranks = self.memory.doubles(ranks, each.knot_count)
        each.width = 1 + flags_gaps + (each.knot_count > 0)
        if each.knot_count and not 0 <= periodic_column < self.columns:
            raise ValueError("the feature does not fit the matrix")
        self.add(each)

    def add_category(self, Py_ssize_t column, Py_ssize_t levels, table):
        """Write a code's row of the table or, if that is None, the code."""
        cdef Transform each
        memset(&each, 0, sizeof(Transform))
        each.column, each.levels = column, levels
        each.width = 1 if table is None else table.shape[1]
        each.table = self.memory.doubles(table, levels * each.width)
        self.add(each)

    cdef add(self, Transform each):
        if self.count == self.capacity or not 0 <= each.column <= self.columns - each.width:
            raise ValueError("the feature does not fit the matrix")
        self.transforms[self.count] = each
        self.count += 1

    def write(self, Py_ssize_t first, Py_ssize_t count, vectors, matrix):
        """Write the columns of `count` features from the `first`. `vectors` is float64, of shape (count, rows)."""
        if not 0 <= first <= first + count <= self.count:
            raise ValueError("there are no such features")
        cdef Memory memory = Memory()
        cdef Py_ssize_t i, rows = len(matrix)
        cdef const double* values = memory.doubles(vectors, count * rows)
        cdef real* target = memory.writable_reals(matrix, rows * self.columns)
        cdef const Transform* each
        cdef bint are_known = True
        with nogil:
            for i in range(count):
                each = &self.transforms[first + i]
                if each.levels:
                    are_known &= write_codes(each, values + i * rows, rows, target, self.columns)
                else:
                    write_numbers(each, self.limits, values + i * rows, rows, target, self.columns)
        if not are_known:
            raise ValueError("a code is not one of its category's")


cdef bint write_codes(const Transform* category, const double* codes, Py_ssize_t rows, real* matrix,
                      Py_ssize_t stride) noexcept nogil:
    cdef Py_ssize_t row, j
    cdef real* target
    for row in range(rows):
        if not 0 <= codes[row] < category.levels:
            return False
        target = matrix + row * stride + category.column
        if category.table == NULL:
            target[0] = <real>codes[row]
        else:
            for j in range(category.width):
                target[j] = <real>category.table[<Py_ssize_t>codes[row] * category.width + j]
    return True


cdef void write_numbers(const Transform* number, NumberLimits limits, const double* values, Py_ssize_t rows,
                        real* matrix, Py_ssize_t stride) noexcept nogil:
    """The rows go a few at a time through each stage, so that none waits for its own divisions and search."""
    cdef Py_ssize_t first, i, count
    cdef double value, distance, share
    cdef double tamed[NUMBER_ROWS]
    cdef real distances[NUMBER_ROWS]
    cdef Py_ssize_t below[NUMBER_ROWS]
    cdef real* target
    for first from 0 <= first < rows by NUMBER_ROWS:
        count = min(<Py_ssize_t>NUMBER_ROWS, rows - first)
        for i in range(count):
            value = values[first + i]
            value = number.median if value != value else value
            value = 0 if fabs(value) < limits.smallest else value
            tamed[i] = within(value, limits.largest)
        for i in range(count):
            distance = within((tamed[i] - number.median) / number.spread, limits.farthest)
            share = distance / limits.soft_limit
            distances[i] = <real>(distance / sqrt(1 + share * share))
        find_knots(number, tamed, count, below)
        for i in range(count):
            target = matrix + (first + i) * stride
            target[number.column] = distances[i]
            if number.flags_gaps:
                target[number.column + 1] = values[first + i] != values[first + i]
            if number.knot_count:
                target[number.periodic_column] = <real>rank_of(number, tamed[i], below[i])
                target[number.column + number.width - 1] = target[number.periodic_column]


cdef inline double within(double value, double limit) noexcept nogil:
    return min(max(value, -limit), limit)


cdef inline void find_knots(const Transform* number, const double* values, Py_ssize_t count,
                            Py_ssize_t* below) noexcept nogil:
    """For each value, the last knot that is no greater, or else the first. There is no branch to mispredict."""
    cdef Py_ssize_t i, half, candidates = number.knot_count
    for i in range(count):
        below[i] = 0
    while candidates > 1:
        half = candidates >> 1
        for i in range(count):
            below[i] += half * (number.knots[below[i] + half] <= values[i])
        candidates -= half


cdef inline double rank_of(const Transform* number, double value, Py_ssize_t below) noexcept nogil:
    """Interpolate between two knots."""
    cdef const double* knots = number.knots
    cdef const double* ranks = number.ranks
    if value <= knots[below] or below == number.knot_count - 1:
        return ranks[below]
    return (ranks[below + 1] - ranks[below]) / (knots[below + 1] - knots[below]) * (value - knots[below]) + ranks[below]

# From the raw outputs of a tabular ensemble's members to their weighted mean, as `_tabular/ensemble.py` defines it.
#
# The arithmetic is in float64, and a row's result does not depend on the other rows.
#
# Uses: layout, activations, memory.

cdef enum:
    BLEND_VALUES = 512  # in the rows that are blended together, which stay in the L1 cache

cdef struct BlendStage:
    Py_ssize_t members
    double inverse_temperature
    double share  # of each member that counts


@cython.final
cdef class Blend:
    """Weighs the members of some stages. Any number of callers may use it at once.

    `offsets` and `scales` have a row for each member, and `stages` are (members, inverse temperature, share).
    """

    cdef Memory memory
    cdef BlendStage* stages
    cdef const double* offsets
    cdef const double* scales
    cdef Activation output
    cdef Py_ssize_t stage_count, members, outputs
    cdef readonly Py_ssize_t width  # of a prediction
    cdef double least_probability
    cdef bint trims

    def __init__(self, str output, offsets, scales, stages, bint trims, double least_probability):
        cdef BlendStage* stage
        cdef Py_ssize_t i
        self.memory = Memory()
        self.output, self.trims, self.least_probability = ACTIVATIONS[output], trims, least_probability
        self.stage_count = len(stages)
        self.stages = <BlendStage*>self.memory.allocate(self.stage_count, sizeof(BlendStage))
        self.members = 0
        for i in range(self.stage_count):
            stage = &self.stages[i]
            stage.members, stage.inverse_temperature, stage.share = stages[i]
            if stage.members <= 2 * trims:
                raise ValueError("a stage has too few members")
            stage.share /= stage.members - 2 * trims
            self.members += stage.members
        self.outputs = offsets.shape[1]
        if self.output == SIGMOID and self.outputs != 1:
            raise ValueError("two classes take one output")
        self.width = self.outputs + (self.output == SIGMOID)
        self.offsets = self.memory.doubles(offsets, self.members * self.outputs)
        self.scales = self.memory.doubles(scales, self.members * self.outputs)

    def apply(self, raw, blend):
        """Fill `blend`, of shape (rows, width), from `raw`, of shape (members, rows, outputs)."""
        cdef Memory memory = Memory()
        cdef Py_ssize_t row, rows = len(blend), block = divide_up(BLEND_VALUES, self.width)
        cdef const real* source = memory.reals(raw, self.members * rows * self.outputs)
        cdef double* target = <double*>memory.borrow(blend, rows * self.width, 8, b"d", True)
        cdef double* scratch = <double*>memory.allocate(3 * min(block, rows) * self.width, sizeof(double))
        with nogil:
            for row from 0 <= row < rows by block:
                self.blend_rows(source + row * self.outputs, rows * self.outputs, min(block, rows - row),
                                target + row * self.width, scratch)

    cdef void blend_rows(self, const real* raw, Py_ssize_t member_step, Py_ssize_t rows, double* total,
                         double* scratch) noexcept nogil:
        cdef Py_ssize_t i, j, member, first = 0, size = rows * self.width
        cdef double* values = scratch
        cdef double* lowest = scratch + size
        cdef double* highest = scratch + 2 * size
        cdef BlendStage stage
        memset(total, 0, size * sizeof(double))
        for i in range(self.stage_count):
            stage = self.stages[i]
            for j in range(size if self.trims else 0):
                lowest[j], highest[j] = INFINITY, -INFINITY
            for member in range(first, first + stage.members):
                self.predict_member(member, raw + member * member_step, rows, stage.inverse_temperature, values)
                for j in range(size):
                    total[j] += stage.share * values[j]
                for j in range(size if self.trims else 0):
                    lowest[j], highest[j] = min(lowest[j], values[j]), max(highest[j], values[j])
            for j in range(size if self.trims else 0):
                total[j] = total[j] - stage.share * lowest[j] - stage.share * highest[j]
            first += stage.members

    cdef void predict_member(self, Py_ssize_t member, const real* raw, Py_ssize_t rows, double inverse_temperature,
                             double* values) noexcept nogil:
        """One member's targets or probabilities."""
        cdef Py_ssize_t row, j, outputs = self.outputs
        cdef const double* scales = self.scales + member * outputs
        cdef const double* offsets = self.offsets + member * outputs
        cdef double value
        for row in range(rows):
            for j in range(outputs):
                value = exp(raw[row * outputs + j]) if self.output == EXP else <double>raw[row * outputs + j]
                values[row * self.width + j] = value * scales[j] + offsets[j]
        if self.output == SIGMOID:
            for row in range(rows):
                two_probabilities(values + 2 * row, inverse_temperature, self.least_probability)
        elif self.output == SOFTMAX:
            for row in range(rows):
                many_probabilities(values + row * outputs, outputs, inverse_temperature, self.least_probability)


cdef inline void two_probabilities(double* values, double inverse_temperature, double least) noexcept nogil:
    """From the second class's logit, which is the first value. No branch asks which class is the likelier."""
    cdef double logit = inverse_temperature * values[0], odds = exp(-fabs(logit)), larger = 1 / (1 + odds)
    cdef int likelier = logit > 0
    values[likelier], values[1 - likelier] = larger, max(odds * larger, least)


cdef inline void many_probabilities(double* values, Py_ssize_t classes, double inverse_temperature,
                                    double least) noexcept nogil:
    cdef double largest = -INFINITY, total = 0
    cdef Py_ssize_t j
    for j in range(classes):
        values[j] *= inverse_temperature
        largest = max(largest, values[j])
    for j in range(classes):
        values[j] = exp(values[j] - largest)
        total += values[j]
    for j in range(classes):
        values[j] = max(values[j] / total, least)

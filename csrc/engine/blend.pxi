# From the raw outputs of a tabular ensemble's members to their weighted mean, as `_tabular/ensemble.py` defines it.
#
# The arithmetic is in float64, a row at a time, so a row's result does not depend on the other rows.
#
# Uses: activations, memory.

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
        self.width = self.outputs + (self.output == SIGMOID)
        self.offsets = self.memory.doubles(offsets, self.members * self.outputs)
        self.scales = self.memory.doubles(scales, self.members * self.outputs)

    def apply(self, raw, blend):
        """Fill `blend`, of shape (rows, width), from `raw`, of shape (members, rows, outputs)."""
        cdef Memory memory = Memory()
        cdef Py_ssize_t row, rows = len(blend)
        cdef const real* source = memory.reals(raw, self.members * rows * self.outputs)
        cdef double* target = <double*>memory.borrow(blend, rows * self.width, 8, b"d", True)
        cdef double* scratch = <double*>memory.allocate(3 * self.width, sizeof(double))
        with nogil:
            for row in range(rows):
                self.blend_row(source + row * self.outputs, rows * self.outputs, target + row * self.width, scratch)

    cdef void blend_row(self, const real* raw, Py_ssize_t member_step, double* total, double* scratch) noexcept nogil:
        cdef double* values = scratch
        cdef double* lowest = scratch + self.width
        cdef double* highest = scratch + 2 * self.width
        cdef Py_ssize_t i, j, member, first = 0
        cdef BlendStage stage
        memset(total, 0, self.width * sizeof(double))
        for i in range(self.stage_count):
            stage = self.stages[i]
            for j in range(self.width):
                lowest[j], highest[j] = INFINITY, -INFINITY
            for member in range(first, first + stage.members):
                self.predict_member(member, raw + member * member_step, stage.inverse_temperature, values)
                for j in range(self.width):
                    total[j] += stage.share * values[j]
                    lowest[j], highest[j] = min(lowest[j], values[j]), max(highest[j], values[j])
            if self.trims:
                for j in range(self.width):
                    total[j] = total[j] - stage.share * lowest[j] - stage.share * highest[j]
            first += stage.members

    cdef inline void predict_member(self, Py_ssize_t member, const real* raw, double inverse_temperature,
                                    double* values) noexcept nogil:
        """One member's targets or probabilities."""
        cdef Py_ssize_t j, at = member * self.outputs
        cdef double* own = values + self.width - self.outputs
        cdef double largest = -INFINITY, total = 0
        values[0] = 0  # the logit of the first of two classes
        for j in range(self.outputs):
            own[j] = exp(raw[j]) if self.output == EXP else <double>raw[j]
            own[j] = own[j] * self.scales[at + j] + self.offsets[at + j]
        if self.output != SIGMOID and self.output != SOFTMAX:
            return
        for j in range(self.width):
            values[j] *= inverse_temperature
            largest = max(largest, values[j])
        for j in range(self.width):
            values[j] = exp(values[j] - largest)
            total += values[j]
        for j in range(self.width):
            values[j] = max(values[j] / total, self.least_probability)

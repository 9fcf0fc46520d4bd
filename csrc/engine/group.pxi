# The members of a tabular ensemble, which predict the same rows in one call.
#
# A task takes a block of rows through every member. What the members have in common is done once for the block.
#
# The first dense layer reads each input as its difference from that of a usual row, whose own part is folded into the
# biases. A cell that holds its usual value is then a zero: its cosines are not computed, and the product may skip it.
# The usual row belongs to the model, so a row's result does not depend on the other rows.
#
# Uses: layout, elementary, activations, epilogues, product, sparse, multiply, rowwise, memory, caller, parameters,
# input_layers.
from libc.float cimport DBL_MAX, FLT_MAX

cdef real LARGEST_REAL = DBL_MAX if FM_FLOAT64 else FLT_MAX

cdef enum:
    GROUP_ROWS = 144  # at most, of a task: they and a member's weights stay in the L2 cache
    GROUP_TASKS = 8  # for each thread, between looks for Ctrl-C

cdef struct GroupMember:
    const Operation* operations  # periodic, embedding, scale, and then the dense ones
    int depth
    const real* parameters
    real* first_weights  # of the first dense layer, times the scales
    real* first_biases  # with the usual row's part
    real* usual_sums  # of cosines: (periodic columns, AMPLITUDES)

cdef enum:
    PERIODIC_STEP, EMBEDDING_STEP, SCALE_STEP, FIRST_DENSE_STEP

cdef struct GroupMemory:  # of one thread
    real* inputs  # of the first dense layer
    real* hidden[2]
    real* scratch
    real* one_row  # its periodic numbers, and then their sums for each amplitude
    # For each periodic column, the cells that do not hold its usual value.
    Py_ssize_t* counts
    int32_t* slots
    real* numbers
    bint overflowed

cdef struct GroupJob:
    const GroupMember* members
    Py_ssize_t member_count
    Py_ssize_t columns, plain, periodic, outputs
    Py_ssize_t input_stride, hidden_stride
    const real* usual
    # Of one call.
    const real* matrix
    real* results
    Py_ssize_t rows, task_rows, list_size, first_row
    GroupMemory* private


@cython.final
cdef class Group:
    """Made from each network's layout and parameters, and a usual row. Any number of callers may use it at once.

    The parameters must not change afterwards.
    """

    cdef GroupJob job
    cdef Memory memory
    cdef tuple layouts
    cdef readonly Py_ssize_t row_work  # about how many multiply-adds one row takes

    def __init__(self, layouts, vectors, usual):
        cdef GroupJob* job = &self.job
        cdef ParameterLayout layout = <ParameterLayout?>layouts[0]
        cdef Py_ssize_t i
        self.memory, self.layouts = Memory(), tuple(layouts)
        cdef GroupMember* members = <GroupMember*>self.memory.zeros(len(layouts), sizeof(GroupMember))
        require_input_layers(layout)
        job.members, job.member_count = members, len(layouts)
        job.columns, job.plain, job.periodic, job.outputs = group_shape(layout)
        job.usual = self.memory.reals(usual, job.columns)
        for i in range(job.member_count):
            layout = <ParameterLayout?>layouts[i]
            require_input_layers(layout)
            if group_shape(layout) != (job.columns, job.plain, job.periodic, job.outputs):
                raise ValueError("the networks differ in their inputs or outputs")
            members[i].operations, members[i].depth = layout.operations, layout.depth
            members[i].parameters = self.memory.reals(vectors[i], layout.size)
            self.fold_inputs(&members[i])
            self.make_room(&members[i])

    cdef fold_inputs(self, GroupMember* member):
        """Move the scales into the first dense layer's weights, and the usual row into its biases."""
        cdef const GroupJob* job = &self.job
        cdef const Layer* scale = member.operations[SCALE_STEP].layer
        cdef const Layer* dense = member.operations[FIRST_DENSE_STEP].layer
        cdef Py_ssize_t row, column, at, width = round_up(dense.columns, LANES)
        cdef real* usual = <real*>self.memory.zeros(dense.rows, sizeof(real))
        cdef double* biases = <double*>self.memory.zeros(width, sizeof(double))
        cdef real sums[AMPLITUDES * LANES]
        cdef int k
        member.usual_sums = <real*>self.memory.allocate(job.periodic * AMPLITUDES, sizeof(real))
        memcpy(usual, job.usual, job.plain * sizeof(real))
        for column in range(job.periodic):
            sum_column_cosines(member, column, vset(job.usual[job.plain + column]), sums)
            for k in range(AMPLITUDES):
                member.usual_sums[column * AMPLITUDES + k] = sums[k * LANES]
                usual[job.plain + k * job.periodic + column] = sums[k * LANES]

        member.first_weights = <real*>self.memory.copy(member.parameters + dense.weights, dense.rows * width,
                                                       sizeof(real))
        member.first_biases = <real*>self.memory.allocate(width, sizeof(real))
        for row in range(dense.rows):
            for column in range(dense.columns):
                at = vector_at(dense, row, column)
                member.first_weights[at] *= member.parameters[scale.weights + vector_at(scale, 0, row)]
                biases[column] += <double>usual[row] * member.first_weights[at]
        for column in range(width):
            member.first_biases[column] = <real>(biases[column] + member.parameters[dense.biases + column])

    cdef make_room(self, const GroupMember* member):
        cdef GroupJob* job = &self.job
        cdef const Layer* layer = member.operations[FIRST_DENSE_STEP].layer
        cdef int i
        job.input_stride = max(job.input_stride, in_rows(layer.rows + LANES).stride)  # A spare vector, for embeddings.
        for i in range(FIRST_DENSE_STEP, member.depth):
            layer = member.operations[i].layer
            job.hidden_stride = max(job.hidden_stride, in_rows(layer.columns).stride)
            self.row_work += layer.rows * layer.columns

    def predict(self, team, matrix, results):
        """Fill `results`, of shape (networks, rows, outputs). Return whether inputs and outputs were finite."""
        cdef GroupJob job = self.job
        cdef Memory memory = Memory()
        cdef int thread, threads = team_in(team).size
        job.rows = len(matrix)
        job.matrix = memory.reals(matrix, job.rows * job.columns)
        job.results = memory.writable_reals(results, job.member_count * job.rows * job.outputs)
        if job.rows == 0:
            return True
        job.task_rows = divide_up(job.rows, round_up(divide_up(job.rows, GROUP_ROWS), threads))
        job.task_rows = min(round_up(job.task_rows, TILE_ROWS), job.rows)
        job.list_size = round_up(job.task_rows + 1, LANES) + LANES
        job.private = <GroupMemory*>memory.zeros(threads, sizeof(GroupMemory))
        for thread in range(threads):
            allocate_group_memory(&job, &job.private[thread], memory)

        cdef Py_ssize_t first, rows, step = job.task_rows * threads * GROUP_TASKS
        cdef Caller caller = enter(team)
        try:
            with nogil:
                for first from 0 <= first < job.rows by step:
                    job.first_row, rows = first, min(step, job.rows - first)
                    check_signals(&caller, rows * <double>self.row_work)
                    run(&caller, group_task, &job, divide_up(rows, job.task_rows))
        finally:
            leave(&caller)
        for thread in range(threads):
            if job.private[thread].overflowed:
                return False
        return True


cdef require_input_layers(ParameterLayout layout):
    kinds = [layout.operations[i].kind for i in range(layout.depth)]
    expected = [PERIODIC_OPERATION, EMBEDDING_OPERATION, SCALE_OPERATION]
    if kinds != expected + [DENSE_OPERATION] * max(layout.depth - FIRST_DENSE_STEP, 1):
        raise ValueError("a network must have a periodic layer, an embedding, scales, and then only dense layers")
    _, plain, periodic, _ = group_shape(layout)
    if plain + periodic + layout.operations[EMBEDDING_STEP].categories != layout.inputs:
        raise ValueError("a network's codes must follow its periodic columns")


cdef tuple group_shape(ParameterLayout layout):
    """The numbers of input columns, of plain and of periodic ones, and of outputs."""
    cdef const Operation* periodic = &layout.operations[PERIODIC_STEP]
    return layout.inputs, periodic.first, periodic.layer.columns, layout.operations[layout.depth - 1].width


cdef allocate_group_memory(const GroupJob* job, GroupMemory* own, Memory memory):
    cdef int i
    own.inputs = <real*>memory.allocate(job.task_rows * job.input_stride, sizeof(real))
    for i in range(2):
        own.hidden[i] = <real*>memory.allocate(job.task_rows * job.hidden_stride, sizeof(real))
    own.scratch = <real*>memory.allocate(sparse_scratch_size(job.task_rows), sizeof(real))
    own.one_row = <real*>memory.zeros((1 + AMPLITUDES) * round_up(job.periodic, LANES), sizeof(real))
    own.counts = <Py_ssize_t*>memory.allocate(job.periodic, sizeof(Py_ssize_t))
    own.slots = <int32_t*>memory.allocate(job.periodic * job.list_size, sizeof(int32_t))
    own.numbers = <real*>memory.allocate(job.periodic * job.list_size, sizeof(real))


cdef void group_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const GroupJob* job = <GroupJob*>context
    cdef GroupMemory* own = &job.private[thread]
    cdef Py_ssize_t i, slot, first = job.first_row + index * job.task_rows, rows = min(job.task_rows, job.rows - first)
    cdef const real* matrix = job.matrix + first * job.columns
    cdef bint is_finite = all_within(matrix, rows * job.columns, LARGEST_REAL)
    cdef real* results
    cdef Rows outputs
    subtract_usual_row(job, matrix, rows, own.inputs)
    cdef bint is_sparse = 2 * list_unusual_cells(job, matrix, rows, own) < rows * job.periodic
    for i in range(job.member_count):
        if rows == 1:
            write_one_rows_cosines(job, &job.members[i], matrix, own)
        else:
            write_cosines(job, &job.members[i], own)
        write_embeddings(job, &job.members[i], matrix, rows, own.inputs)
        outputs = through_dense_layers(job, &job.members[i], rows, is_sparse, own)
        results = job.results + (i * job.rows + first) * job.outputs
        for slot in range(rows):
            copy_values(outputs.first + slot * outputs.stride, results + slot * job.outputs, job.outputs)
        is_finite &= all_within(results, rows * job.outputs, LARGEST_REAL)
    if not is_finite:
        own.overflowed = True


cdef void subtract_usual_row(const GroupJob* job, const real* matrix, Py_ssize_t rows, real* inputs) noexcept nogil:
    """Write the plain columns, which serve every member, and zeros in the rest."""
    cdef Py_ssize_t slot, column
    memset(inputs, 0, rows * job.input_stride * sizeof(real))
    for slot in range(rows):
        for column in range(job.plain):
            inputs[slot * job.input_stride + column] = matrix[slot * job.columns + column] - job.usual[column]


cdef Py_ssize_t list_unusual_cells(const GroupJob* job, const real* matrix, Py_ssize_t rows,
                                   GroupMemory* own) noexcept nogil:
    """Return how many there are, in all the periodic columns."""
    cdef Py_ssize_t column, slot, count, total = 0
    cdef real number
    cdef real* numbers
    for column in range(job.periodic):
        count, numbers = 0, own.numbers + column * job.list_size
        for slot in range(rows):
            number = matrix[slot * job.columns + job.plain + column]
            numbers[count], own.slots[column * job.list_size + count] = number, slot
            count += number != job.usual[job.plain + column]
        vstore(numbers + count, vset(0))
        own.counts[column] = count
        total += count
    return total


cdef void write_cosines(const GroupJob* job, const GroupMember* member, GroupMemory* own) noexcept nogil:
    cdef Py_ssize_t column, first, lane, at, periodic = job.periodic, stride = job.input_stride
    cdef real sums[AMPLITUDES * LANES]
    cdef real* target
    cdef int k
    for column in range(periodic):
        for first from 0 <= first < own.counts[column] by LANES:
            at = column * job.list_size + first
            sum_column_cosines(member, column, vload(own.numbers + at), sums)
            for k in range(AMPLITUDES):
                vstore(&sums[k * LANES], vload(&sums[k * LANES]) - vset(member.usual_sums[column * AMPLITUDES + k]))
            for lane in range(min(<Py_ssize_t>LANES, own.counts[column] - first)):
                target = own.inputs + own.slots[at + lane] * stride + job.plain + column
                for k in range(AMPLITUDES):
                    target[k * periodic] = sums[k * LANES + lane]


cdef void write_one_rows_cosines(const GroupJob* job, const GroupMember* member, const real* row,
                                 GroupMemory* own) noexcept nogil:
    """A single row fills the vectors better with its columns. A usual cell comes to exactly 0 here too."""
    cdef Py_ssize_t column, width = round_up(job.periodic, LANES)
    cdef real* sums = own.one_row + width
    cdef Job network  # of which `sum_cosines` reads only the parameters
    cdef int k
    network.parameters = <real*>member.parameters
    memcpy(own.one_row, row + job.plain, job.periodic * sizeof(real))
    sum_cosines(&network, member.operations[PERIODIC_STEP].layer, own.one_row, False, sums)
    for k in range(AMPLITUDES):
        for column in range(job.periodic):
            own.inputs[job.plain + k * job.periodic + column] = (
                sums[k * width + column] - member.usual_sums[column * AMPLITUDES + k]
            )


cdef inline void sum_column_cosines(const GroupMember* member, Py_ssize_t column, vec x, real* sums) noexcept nogil:
    """As `sum_cosines`, but the vector holds several rows of one column. Leave a vector for each amplitude."""
    cdef const Layer* layer = member.operations[PERIODIC_STEP].layer
    cdef const real* w = member.parameters + layer.weights + vector_at(layer, 0, column)
    cdef Py_ssize_t step = panel_width(&layer.layout, column - column % PANEL)
    cdef vec cosine
    cdef vec totals[AMPLITUDES]
    cdef int k
    for k in range(AMPLITUDES):
        totals[k] = vset(0)
    for _ in range(layer.rows // COSINE_ROWS):
        cosine = cosine_of_turns(vfma(vset(w[FREQUENCY * step]), x, vset(w[PHASE * step])))
        for k in range(AMPLITUDES):
            totals[k] = vfma(cosine, vset(w[(FIRST_AMPLITUDE + k) * step]), totals[k])
        w += COSINE_ROWS * step
    for k in range(AMPLITUDES):
        vstore(sums + k * LANES, totals[k])


cdef void write_embeddings(const GroupJob* job, const GroupMember* member, const real* matrix, Py_ssize_t rows,
                           real* inputs) noexcept nogil:
    cdef const Operation* embedding = &member.operations[EMBEDDING_STEP]
    cdef const Layer* layer = embedding.layer
    cdef const real* weights = member.parameters + layer.weights
    cdef Py_ssize_t slot, category, column, level
    cdef real* target
    # `level_of` counts from the periodic layer's output, which is wider than the matrix.
    cdef Operation in_matrix = embedding[0]
    in_matrix.first = job.plain + job.periodic
    for slot in range(rows if embedding.categories else 0):
        target = inputs + slot * job.input_stride + embedding.first
        for category in range(embedding.categories):
            level = level_of(&in_matrix, matrix + slot * job.columns, category)
            for column from 0 <= column < layer.columns by LANES:
                vstore(target + column, vload(weights + vector_at(layer, level, column)) if level >= 0 else vset(NAN))
            target += layer.columns


cdef Rows through_dense_layers(const GroupJob* job, const GroupMember* member, Py_ssize_t rows, bint is_sparse,
                               GroupMemory* own) noexcept nogil:
    """Return the raw outputs."""
    cdef Rows values = Rows(own.inputs, job.input_stride)
    cdef const Layer* layer
    cdef Product product
    cdef Store store
    cdef int i
    for i in range(FIRST_DENSE_STEP, member.depth):
        layer, product = member.operations[i].layer, NO_PRODUCT
        product.a, product.depth = Dense(values.first, values.stride, 1, values.stride), layer.rows
        product.b, product.bias = member.parameters + layer.weights, member.parameters + layer.biases
        if i == FIRST_DENSE_STEP:
            product.b, product.bias = member.first_weights, member.first_biases
        product.b_layout, product.c_layout = layer.layout, in_rows(layer.columns)
        product.end_row, product.end_column = rows, layer.columns
        product.partial, product.scratch = own.hidden[i % 2], own.scratch
        store, values = Store(product.partial), Rows(product.partial, product.c_layout.stride)
        # For so few rows `multiply` would not look for zeros, and loading the weights is most of the time.
        if i == FIRST_DENSE_STEP and is_sparse and rows <= 2:
            multiply_masked(&product, &store)
        else:
            multiply(&product, &store)
        if member.operations[i].activation == SILU:
            apply_quick_silu(values, rows, layer.columns)
        elif member.operations[i].activation != IDENTITY:
            activate_rows(member.operations[i].activation, values, values, NULL, rows, layer.columns)
    return values


cdef void apply_quick_silu(Rows values, Py_ssize_t rows, Py_ssize_t width) noexcept nogil:
    """z / (1 + exp(-z)). It takes half the time of `silu`, which also keeps the last digits of a vanishing result."""
    cdef Py_ssize_t row, at
    cdef real* first
    cdef vec z, x, twos, r, exponential
    for row in range(rows):
        first = values.first + row * values.stride
        for at from 0 <= at < width by LANES:
            z = vmax(vset(-80), vload(first + at))
            x = vmin(vset(80), z)
            twos = vfma(x, vset(-M_LOG2E), vset(ROUNDER)) - vset(ROUNDER)
            r = vfma(twos, vset(-1 / M_LOG2E), -x)
            exponential = vfma(vfma(polynomial(EXPM1_REST, EXPM1_REST_TERMS, r), r, vset(1)), r, vset(1))
            vstore(first + at, z / vfma(exponential, vpow2(twos), vset(1)))

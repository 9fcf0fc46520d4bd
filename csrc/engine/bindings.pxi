# The classes through which Python sets up a job and runs it. They check sizes and types, so that no
# mistake above reaches outside an array; the values (labels, orders, sparse indices) are Python's to check.
#
# Uses: layout, activations, product, memory, caller, matrix, parameters, job, blocks, private, update, row_tasks,
# derivatives, step, tuner.

cdef class Forward:
    """A workspace for taking one matrix through one network. It serves one caller at a time.

    The numbers and flags are a plan, whose terms `Job` explains. By default one thread takes all the rows at once.
    """

    cdef Job job
    cdef Memory memory
    cdef ParameterLayout layout
    cdef Matrix inputs
    cdef int threads
    cdef bint gradient_by_part

    def __init__(self, ParameterLayout layout not None, parameters, Matrix inputs not None, str output,
                 int threads=1, Py_ssize_t micro_batch_rows=0, Py_ssize_t part_rows=0, bint gradient_by_part=False,
                 bint private_rows=False, bint first_layer_by_units=False, bint wide_total=False):
        if inputs.source.columns != layout.inputs:
            raise ValueError("the inputs do not fit the network")
        cdef Job* job = &self.job
        self.memory = Memory()
        self.layout, self.inputs, self.threads = layout, inputs, threads
        job.layers, job.layer_count = layout.layers, layout.layer_count
        job.operations, job.depth, job.first_dense = layout.operations, layout.depth, layout.first_dense
        job.lowest_delta = job.depth + 1
        job.parameters = self.memory.writable_reals(parameters, layout.size)
        job.vector_size = layout.size
        job.inputs = inputs.source
        job.stays_sparse = job.inputs.data == NULL and job.first_dense == 0 and job.operations[0].first_adder < 0
        job.objective.output = ACTIVATIONS[output]
        self.describe_tensors()

        job.micro_batch_rows = micro_batch_rows or job.inputs.rows
        job.part_rows = part_rows or job.inputs.rows
        job.first_layer_by_units = first_layer_by_units
        self.gradient_by_part = gradient_by_part
        if wide_total:
            job.wide_total = <double*>self.memory.zeros(job.vector_size, sizeof(double))
        if private_rows:
            job.private_rows = job.part_rows if gradient_by_part else min(job.micro_batch_rows, <Py_ssize_t>TASK_ROWS)

    cdef describe_tensors(self):
        cdef Job* job = &self.job
        cdef int i
        job.tensors = <Tensor*>self.memory.zeros(job.depth + 1, sizeof(Tensor))
        for i in range(job.depth + 1):
            job.tensors[i].layout = in_rows(job.operations[i - 1].width if i else job.inputs.columns)
            job.tensors[i].layout.stride += LANES * has_spare_vector(job, i)
            job.tensors[i].activation = job.operations[i - 1].activation if i else IDENTITY

    cdef allocate(self):
        """Make room for the rows at the first use, when it is known which arrays the job needs."""
        if self.job.private == NULL:
            if self.gradient_by_part:
                self.allocate_parts()
            allocate_workspace(&self.job, self.threads, self.memory)

    cdef allocate_parts(self):
        """A lazy embedding's gradient is not found by part, and a copy of it for each part might not fit in memory."""
        cdef Job* job = &self.job
        cdef Py_ssize_t parts = divide_up(job.micro_batch_rows, job.part_rows)
        cdef Py_ssize_t size = job.vector_size
        if job.lazy.layer != NULL and job.lazy.layer.kind == EMBEDDING_OPERATION:
            size = self.layout.size_before_embedding
        job.part_step = size + PREFETCH_GAP // sizeof(real)
        job.part_gradients = <real*>self.memory.allocate(parts * job.part_step, sizeof(real))
        job.part_losses = <double*>self.memory.allocate(parts, CACHE_LINE)

    cdef require_unused(self):
        if self.job.private != NULL:
            raise ValueError("the workspace is in use already")

    cdef Caller begin(self, team) except *:
        if team_in(team).size > self.threads:
            raise ValueError("the team is larger than the workspace")
        self.allocate()
        return enter(team)

    def predict(self, team, results):
        """Fill `results`, an array or None for each of the last tensors. Return whether all was finite."""
        cdef Job* job = &self.job
        cdef int i
        for i in range(max(job.depth + 1 - len(results), 1), job.depth + 1):
            job.tensors[i].exported = self.memory.writable_reals(
                results[len(results) - 1 - job.depth + i], job.inputs.rows * job.tensors[i].layout.width
            )
        return self.run_on_all_rows(team, predict_task)

    def differentiate(self, team, result, Matrix tangents):
        """Fill `result` with each row's Jacobian, times its tangent unless None. Return whether all was finite."""
        cdef Job* job = &self.job
        cdef Py_ssize_t size = job.inputs.rows * job.tensors[job.depth].layout.width
        self.require_unused()
        job.lowest_delta = 0
        job.derivatives = self.memory.writable_reals(result, size * job.inputs.columns if tangents is None else size)
        if tangents is None:
            return self.run_on_all_rows(team, jacobian_task)
        job.tangents = tangents.source
        if not job.tangents.data or job.tangents.rows != job.inputs.rows or job.tangents.columns != job.inputs.columns:
            raise ValueError("the tangents do not fit the inputs")
        return self.run_on_all_rows(team, jvp_task)

    cdef run_on_all_rows(self, team, Task task):
        cdef Job* job = &self.job
        job.overflowed = <char*>self.memory.zeros(self.threads, 1)
        cdef Caller caller = self.begin(team)
        try:
            with nogil:
                run_on_rows(job, &caller, task)
        finally:
            leave(&caller)
        return memchr(job.overflowed, True, self.threads) == NULL


cdef class Backward(Forward):
    """A workspace for losses and gradients."""

    cdef tuple held

    def set_loss(self, loss, settings, labels, Matrix targets, row_losses):
        """Score against class `labels` or else `targets`. `row_losses` is float64, as long as a micro-batch."""
        cdef Objective* objective = &self.job.objective
        cdef Py_ssize_t rows = self.job.inputs.rows, outputs = self.job.tensors[self.job.depth].layout.width
        objective.loss = LOSSES[loss]
        objective.settings = self.memory.doubles(settings, outputs)
        objective.labels = self.memory.int32s(labels, rows)
        objective.row_losses = <double*>self.memory.borrow(row_losses, self.job.micro_batch_rows, 8, b"d", True)
        if targets is not None:
            if targets.source.data == NULL or (targets.source.rows, targets.source.columns) != (rows, outputs):
                raise ValueError("the targets do not fit the network")
            objective.targets = targets.source
        self.held = (targets,)

    def set_callback(self, callback, exchange, row_losses):
        """Score by callback(first_position, rows), which turns `exchange` from raw outputs into their gradient."""
        self.set_loss("linear", None, None, None, row_losses)
        self.job.objective.output = IDENTITY
        self.job.objective.callback = <void*>callback
        self.job.objective.exchange = self.memory.writable_reals(
            exchange, self.job.micro_batch_rows * self.job.tensors[self.job.depth].layout.width
        )
        self.held = (callback,)

    def set_weights(self, sample_weights, double scale):
        """Weigh each row by `scale`, times its sample weight unless those are None."""
        self.job.objective.sample_weights = self.memory.doubles(sample_weights, self.job.inputs.rows)
        self.job.objective.weight_scale = scale

    def set_gradient(self, gradient, int lowest_delta, input_gradient=None):
        """Go back as far as a tensor, with a vector for the gradient wherever it must be kept."""
        cdef Job* job = &self.job
        self.require_unused()
        if job.part_rows > DEPTH_BLOCK:
            raise ValueError("a part must fit in one depth block")
        job.gradient = self.memory.writable_reals(gradient, self.layout.size)
        job.lowest_delta = lowest_delta
        if lowest_delta == 0:
            job.tensors[0].exported = self.memory.writable_reals(input_gradient, job.inputs.rows * job.inputs.columns)
        job.blocks = cut_blocks(job, False, self.memory, &job.block_count)
        job.squares = <Squares*>self.memory.zeros(job.block_count, sizeof(Squares))
        if self.gradient_by_part:
            job.part_blocks = cut_blocks(job, True, self.memory, &job.part_block_count)
        if job.lazy.layer != NULL:
            job.lazy.counts = <Py_ssize_t*>self.memory.zeros(job.block_count, sizeof(Py_ssize_t))
        if job.stays_sparse and job.lazy.layer == NULL:
            self.make_room_to_transpose()

    cdef make_room_to_transpose(self):
        cdef const int64_t* starts = self.job.inputs.sparse.starts
        cdef Py_ssize_t row, fullest = 0
        for row in range(self.job.inputs.rows):
            fullest = max(fullest, starts[row + 1] - starts[row])
        cdef Py_ssize_t entries = min(fullest * self.job.micro_batch_rows, starts[self.job.inputs.rows])
        self.job.transposed_inputs = Csr(
            <real*>self.memory.allocate(entries, sizeof(real)), <int32_t*>self.memory.allocate(entries, 4),
            <int64_t*>self.memory.allocate(self.job.inputs.columns + 1, 8), entries, NULL, 0,
        )

    def sum_losses(self, team):
        """Return the weighted sum of all the rows' losses. After `set_gradient`, find the gradient of their mean."""
        return self.sum_losses_of(&self.job, team)

    cdef double sum_losses_of(self, Job* job, team) except? -1:
        cdef double loss
        cdef Caller caller = self.begin(team)
        try:
            with nogil:
                loss = sum_losses(job, &caller)
        finally:
            leave(&caller)
        return loss


@cython.final
cdef class Training(Backward):
    """A workspace for training steps."""

    cdef int dropout_count

    def set_order(self, order):
        """Take the row at each position from this array, as it stands at the time."""
        self.job.order = self.memory.int64s(order, self.job.inputs.rows)

    def set_lazy(self, int index):
        """Make an embedding, or a first layer that reads sparse inputs, lazy. Call this before `set_gradient`."""
        cdef Job* job = &self.job
        if not 0 <= index < job.layer_count or job.blocks != NULL or job.private_rows:
            raise ValueError("a lazy layer needs the rows of a whole micro-batch, and blocks of its own")
        cdef const Layer* layer = &job.layers[index]
        if not (layer.kind == EMBEDDING_OPERATION or (index == 0 and job.stays_sparse)):
            raise ValueError("this layer cannot be lazy")
        job.lazy = Lazy(layer, <uint32_t*>self.memory.allocate(layer.rows, sizeof(uint32_t)),
                        <Py_ssize_t*>self.memory.allocate(layer.rows, sizeof(Py_ssize_t)), NULL)

    def set_dropout(self, tensors, rates):
        """Give each of these tensors its rate."""
        cdef int i, number
        self.require_unused()
        for number, i in enumerate(tensors):
            if not 0 < i < self.job.depth:
                raise IndexError(i)
            self.job.tensors[i].dropout_rate, self.job.tensors[i].dropout_number = rates[number], number
        self.dropout_count = len(tensors)
        self.job.optimizer.fade = NAN  # which equals no fade, so that the first step sets the dropout

    def set_swaps(self, double rate, owners):
        """Swap features between the rows of a batch. `owners` is int64, with the feature of each raw column."""
        self.require_unused()
        if self.job.inputs.data == NULL:
            raise ValueError("swaps need dense inputs")
        self.job.swaps.rate = rate
        self.job.swaps.owners = self.memory.int64s(owners, self.job.inputs.columns)

    def set_sgd(self, velocity, double momentum, bint nesterov):
        self.job.optimizer.first_moment = self.memory.writable_reals(velocity, self.layout.size)
        self.job.optimizer.beta1, self.job.optimizer.nesterov = momentum, nesterov

    def set_adam(self, first, second, beta_sums, double beta1, double beta2, double epsilon, double weight_decay,
                 bint epsilon_before_correction):
        cdef Optimizer* o = &self.job.optimizer
        o.epsilon_before_correction = epsilon_before_correction
        o.adam, o.beta1, o.beta2, o.epsilon, o.weight_decay = True, beta1, beta2, epsilon, weight_decay
        o.first_moment = self.memory.writable_reals(first, self.layout.size)
        o.second_moment = self.memory.writable_reals(second, self.layout.size)
        o.beta_sums = <double*>self.memory.borrow(beta_sums, 2 * self.job.layer_count, 8, b"d", True)

    def set_average(self, average, count, double decay):
        """Keep an exponential average of the parameters. `count` is one float64."""
        cdef Optimizer* o = &self.job.optimizer
        o.average, o.average_decay = self.memory.writable_reals(average, self.layout.size), decay
        o.average_count = <double*>self.memory.borrow(count, 1, 8, b"d", True)

    def set_limits(self, layer_factors, double clip_norm):
        """Give each layer its three `Factors`, and clip the gradient's norm unless `clip_norm` is 0."""
        cdef Factors* factors = <Factors*>self.memory.allocate(self.job.layer_count, sizeof(Factors))
        cdef int i
        for i in range(self.job.layer_count):
            factors[i].weights, factors[i].biases, factors[i].decay = layer_factors[i]
        self.job.optimizer.factors = factors
        self.job.optimizer.clip_norm = clip_norm

    def first_rows_loss(self, team, Py_ssize_t rows):
        """Return the summed loss of the data's first rows as prediction would find it, and change nothing."""
        self.allocate()
        cdef Job job = self.job
        cdef Memory memory = Memory()
        cdef int i
        job.tensors = <Tensor*>memory.copy(job.tensors, job.depth + 1, sizeof(Tensor))
        for i in range(1, job.depth):
            job.tensors[i].dropout.rate = 0
        job.inputs.rows = min(rows, job.inputs.rows)
        job.order = NULL
        job.swaps.owners = NULL
        job.lowest_delta, job.transposed_inputs.values = job.depth, NULL  # There is no backward pass.
        job.block_count = job.part_block_count = 0
        return self.sum_losses_of(&job, team)

    def apply_gradient(self, team, double rate, double l2):
        """Take one step on the gradient that is in the vector already."""
        cdef Job* job = &self.job
        if job.gradient == NULL or job.lazy.layer != NULL:
            raise ValueError("this step needs a whole gradient")
        job.gradient_is_given = job.ends_batch = True
        job.optimizer.rate, job.optimizer.l2, job.optimizer.fade = rate, l2, 1
        cdef Caller caller = self.begin(team)
        with nogil:
            if job.optimizer.clip_norm > 0:
                run(&caller, gradient_task, job, job.block_count)
            update(job, &caller)
        leave(&caller)

    def train(self, team, Py_ssize_t first, Py_ssize_t batch_size, rates, l2, fades, uint64_t dropout_key,
              double loss, double seconds, Tuner tuner):
        """Take a step for each rate, l2 and fade, from position `first`, adding the rows' losses to `loss`.

        Stop early once `seconds` have passed or the loss is not finite. Return the steps taken and the loss.
        The tuner, unless None, says how much of the team to use. With None for `fades`, nothing fades.
        """
        cdef Job* job = &self.job
        cdef Memory memory = Memory()
        cdef Py_ssize_t step = 0, steps = len(rates)
        cdef const double* step_rates = memory.doubles(rates, steps)
        cdef const double* step_l2 = memory.doubles(l2, steps)
        cdef const double* step_fades = memory.doubles(fades, steps)
        if first < 0 or batch_size < 1 or first + (steps - 1) * batch_size >= job.inputs.rows:
            raise ValueError("the steps run past the last row")
        if job.gradient == NULL and (batch_size > job.part_rows or is_stored_first(job) or job.lazy.layer != NULL):
            raise ValueError("these steps need a gradient vector")
        cdef int i
        for i in range(1, job.depth):
            job.tensors[i].dropout.key = random_bits(dropout_key, job.tensors[i].dropout_number)
        job.swaps.key = random_bits(dropout_key, self.dropout_count + 1)

        cdef Caller caller = self.begin(team)
        cdef int team_size = caller.team.size
        cdef Py_ssize_t steps_then = 0
        cdef double now, then = monotonic_seconds(), deadline = then + seconds
        try:
            with nogil:
                if tuner is not None:
                    caller.team.size = min(tuner.threads, team_size)
                while step < steps and isfinite(loss):
                    job.optimizer.rate, job.optimizer.l2 = step_rates[step], step_l2[step]
                    fade_to(job, step_fades[step] if step_fades != NULL else 1)
                    loss += train_step(job, &caller, first, min(batch_size, job.inputs.rows - first))
                    first += batch_size
                    step += 1
                    if caller.worth_timing or step == steps:
                        caller.worth_timing = False
                        now = monotonic_seconds()
                        if tuner is not None:
                            caller.team.size = min(tuner.next_count(step - steps_then, now - then), team_size)
                            steps_then, then = step, now
                        if now > deadline:
                            break
        finally:
            caller.team.size = team_size
            leave(&caller)
        return step, loss

# Everything that the threads share while they work through rows.
#
# A batch passes through in micro-batches, and a micro-batch's gradient is the sum of its parts' gradients, in order.
# The shape alone fixes both, so no result depends on the threads. A row's `slot` is its place in the workspace, its
# `position` is its place in the epoch, and `order` turns a position into a row of the user's data.
#
# Uses: layout, activations, losses, dropout, product, matrix, parameters.

cdef struct Tensor:  # Tensor i is the input of dense layer i. The last holds the raw outputs.
    Layout layout
    real* values
    real* slopes  # of the activation, dropout included; NULL if the values give them
    real* deltas  # the gradient of the loss before the activation
    real* exported  # the caller's array for this tensor's values or deltas, or NULL
    Dropout dropout
    double dropout_rate  # before it fades

cdef struct Objective:
    Loss loss
    Activation output
    const double* settings  # one for each output, or NULL
    const int32_t* labels  # class indices, or NULL
    Source targets  # otherwise
    const double* sample_weights  # or NULL
    double weight_scale  # 1 / the mean weight
    # A loss in Python: called with the raw outputs in `exchange`, it leaves their gradient there.
    void* callback
    real* exchange
    double* row_losses  # of the micro-batch's rows, unweighted

cdef struct Swaps:  # as `_backend/settings.py` defines them
    const int64_t* owners  # NULL for no swaps
    double rate  # before it fades
    uint64_t key  # of the seed and the epoch

cdef struct Block:  # a rectangle of one layer's weights
    int layer
    LayerKind kind  # of that layer
    Py_ssize_t first_row, end_row, first_column, end_column
    bint has_biases  # those of its columns

cdef struct Factors:  # of one layer: on the rate for its weights and for its biases, and on the weight decay
    double weights, biases, decay

cdef struct Squares:  # summed over a block
    double weights, gradient

cdef struct Optimizer:
    bint adam, nesterov, epsilon_before_correction
    double beta1, beta2, epsilon, weight_decay  # SGD's momentum is beta1
    double clip_norm  # 0 for none
    const Factors* factors
    real* first_moment
    real* second_moment
    double* beta_sums  # two for each layer: 1 + beta + beta^2 + ..., with a term for each step that it took
    # Of the current step.
    double rate, l2, fade, clip_scale

cdef struct ThreadMemory:
    real* scratch
    # Where rows are private, these replace the job's fields of the same names. Otherwise `tensors` is NULL.
    Tensor* tensors
    real* raw_values
    real* unscaled

cdef struct Job:
    const Layer* layers
    const Layer* dense  # the last `depth` of those
    int layer_count, depth
    real* parameters
    Tensor* tensors
    Py_ssize_t micro_batch_rows
    # Where no later loop needs a row's values, each thread reuses this many slots of its own.
    Py_ssize_t private_rows  # 0 if the workspace holds the whole micro-batch
    # Where the first dense layer's weights are larger than the rows, threads split it by units, in a loop of its own.
    bint first_layer_by_units
    Py_ssize_t task_units
    Source inputs
    Tensor raw  # where the inputs are gathered: tensor 0, unless there are input layers
    const InputLayers* input_layers  # or NULL
    real* unscaled  # the values that their `Scale` takes, laid out like tensor 0
    Swaps swaps
    Objective objective
    ThreadMemory* private  # for each thread

    # For the backward pass.
    int lowest_delta  # the lowest tensor whose deltas anything needs
    real* gradient
    double* wide_total  # sums the micro-batches where there are so many that a sum in `real` would drift; or NULL
    Py_ssize_t part_rows
    real* part_gradients  # a vector for each part, if the row tasks find them; else NULL
    double* part_losses  # likewise, each in a cache line of its own
    Py_ssize_t vector_size, part_step
    Block* part_blocks  # larger than `blocks`, since one thread takes them all
    Py_ssize_t part_block_count
    Block* blocks
    Squares* squares  # apart from the blocks, which every thread reads
    Py_ssize_t block_count
    Csr transposed_inputs  # of the micro-batch
    Optimizer optimizer

    # For prediction.
    char* overflowed  # a flag for each thread

    # The current micro-batch.
    const int64_t* order  # or NULL
    Py_ssize_t first_position, rows, row_tasks, parts
    Py_ssize_t batch_first, batch_rows
    bint continues_batch, ends_batch

cdef struct Slots:  # one task's rows
    Py_ssize_t first, end
    Py_ssize_t to_position  # what to add to a slot
    real* scratch
    PrefetchQueue* upcoming  # or NULL


cdef inline real* scratch_of(const Job* job, int thread) noexcept nogil:
    return job.private[thread].scratch


cdef inline Slots slots_of(const Job* job, Py_ssize_t task, int thread) noexcept nogil:
    cdef Py_ssize_t first = job.rows * task // job.row_tasks, end = job.rows * (task + 1) // job.row_tasks
    cdef Py_ssize_t slot = 0 if job.private_rows else first
    return Slots(slot, slot + end - first, job.first_position + first - slot, scratch_of(job, thread), NULL)


cdef inline Py_ssize_t data_row(const Job* job, Py_ssize_t position) noexcept nogil:
    return job.order[position] if job.order != NULL else position


cdef inline double row_weight(const Job* job, Py_ssize_t position) noexcept nogil:
    cdef const Objective* objective = &job.objective
    if objective.sample_weights == NULL:
        return objective.weight_scale
    return objective.sample_weights[data_row(job, position)] * objective.weight_scale


cdef inline bint is_stored_first(const Job* job) noexcept nogil:
    """Whether the batch's gradient must be complete, in memory, before any of it is applied."""
    return job.optimizer.clip_norm > 0 or job.wide_total != NULL


cdef inline bint is_frozen(const Job* job, int layer) noexcept nogil:
    return job.optimizer.factors != NULL and job.optimizer.factors[layer].weights == 0

# Everything that the threads share while they work through rows.
#
# A batch passes through in micro-batches, and a micro-batch's gradient is the sum of its parts' gradients, in order.
# The shape alone fixes both, so no result depends on the threads. A row's `slot` is its place in the workspace, its
# `position` is its place in the epoch, and `order` turns a position into a row of the user's data.
#
# Uses: layout, activations, losses, dropout, product, rowwise, matrix, parameters.

cdef struct Tensor:  # Tensor i is the input of operation i. The last holds the raw outputs.
    Layout layout
    Activation activation  # of the operation that writes it
    real* values  # NULL for inputs that stay sparse
    real* slopes  # of the activation, dropout included; NULL if the values give them
    real* deltas  # the gradient of the loss before the activation
    real* inverse_deviations  # of each row, if a normalisation writes it
    real* exported  # the caller's array for this tensor's values or deltas, or NULL
    Dropout dropout
    double dropout_rate  # before it fades
    int dropout_number  # among the tensors that may have dropout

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
    OperationKind kind  # of that layer
    Py_ssize_t first_row, end_row, first_column, end_column
    bint has_biases  # those of its columns
    bint is_lazy

cdef struct Lazy:  # as `lazy.pxi` explains
    const Layer* layer  # or NULL
    uint32_t* numbers  # for each row of its weights, its number in its block's list; or anything, if it is not listed
    Py_ssize_t* rows  # A block's list starts at the place of its first row.
    Py_ssize_t* counts  # for each block

cdef struct Factors:  # of one layer, as `_backend/settings.py` defines them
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
    real* average  # of the parameters, or NULL
    double* average_count  # a sum like those of the betas
    double average_decay
    # Of the current step.
    double rate, l2, fade, clip_scale

cdef struct ThreadMemory:
    real* scratch
    Tensor* tensors  # Where rows are private, these replace the job's. Otherwise this is NULL.

cdef struct Job:
    const Layer* layers
    const Operation* operations
    int layer_count, depth, first_dense
    real* parameters
    Tensor* tensors
    Py_ssize_t micro_batch_rows
    # Where no later loop needs a row's values, each thread reuses this many slots of its own.
    Py_ssize_t private_rows  # 0 if the workspace holds the whole micro-batch
    # Where the first dense layer's weights are larger than the rows, threads split it by units, in a loop of its own.
    bint first_layer_by_units
    Py_ssize_t task_units
    Source inputs
    bint stays_sparse  # whether the first layer reads sparse inputs where they lie
    Swaps swaps
    Objective objective
    ThreadMemory* private  # for each thread

    # For the backward pass.
    int lowest_delta  # the lowest tensor whose deltas anything needs, or `depth + 1` for none
    real* gradient
    bint gradient_is_given
    Lazy lazy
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

    # For prediction, and for the derivatives by the inputs.
    char* overflowed  # a flag for each thread
    Source tangents
    real* derivatives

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


cdef inline real* row_of(const Job* job, int tensor, real* array, Py_ssize_t slot) noexcept nogil:
    """A row of one of a tensor's arrays."""
    return array + slot * job.tensors[tensor].layout.stride


cdef inline Rows rows_of(const Job* job, int tensor, real* array, Slots slots) noexcept nogil:
    return Rows(row_of(job, tensor, array, slots.first), job.tensors[tensor].layout.stride)


cdef inline const real* biases_of(const Job* job, const Layer* layer) noexcept nogil:
    return job.parameters + layer.biases if layer.bias_count else NULL


cdef inline bint has_activation(const Tensor* tensor) noexcept nogil:
    """Dropout counts as one."""
    return tensor.activation != IDENTITY or tensor.dropout_rate > 0


cdef inline Py_ssize_t data_row(const Job* job, Py_ssize_t position) noexcept nogil:
    return job.order[position] if job.order != NULL else position


cdef inline double row_weight(const Job* job, Py_ssize_t position) noexcept nogil:
    cdef const Objective* objective = &job.objective
    if objective.sample_weights == NULL:
        return objective.weight_scale
    return objective.sample_weights[data_row(job, position)] * objective.weight_scale


cdef inline bint is_stored_first(const Job* job) noexcept nogil:
    """Whether the batch's gradient must be complete, in memory, before any of it is applied."""
    return job.optimizer.clip_norm > 0 or job.wide_total != NULL or job.gradient_is_given


cdef inline bint is_frozen(const Job* job, int layer) noexcept nogil:
    return job.optimizer.factors != NULL and job.optimizer.factors[layer].weights == 0

# Everything that the threads share while they work through rows.
#
# Rows pass through in chunks. A row's `slot` is its place in the chunk, and so in the workspace; its
# `position` is its place in the epoch; `order` turns a position into a row of the user's data.

cdef struct Stage:  # Stage i is the input of layer i. The last holds the raw outputs.
    Layout layout
    real* values
    real* slopes  # of the activation, dropout included; NULL if the values give them
    real* deltas  # the gradient of the loss before the activation
    real* exported  # the caller's array for this stage's values or deltas, or NULL
    Dropout dropout

cdef struct Objective:
    Loss loss
    Activation output
    const double* settings  # one for each output, or NULL
    const int64_t* labels  # class indices, or NULL
    Source targets  # otherwise
    const double* sample_weights  # or NULL
    double weight_scale  # 1 / the mean weight
    # A loss in Python: called with the raw outputs in `exchange`, it leaves their gradient there.
    void* callback
    real* exchange
    double* row_losses  # by slot, unweighted

cdef struct Block:  # a rectangle of one layer's weights; those with row 0 take their columns' biases along
    int layer
    Py_ssize_t first_row, end_row, first_column, end_column
    double weight_squares, gradient_squares

cdef struct Optimizer:
    bint adam, nesterov
    double beta1, beta2, epsilon, weight_decay  # SGD's momentum is beta1
    double clip_norm  # 0 for none
    const double* layer_rates
    real* first_moment
    real* second_moment
    double* beta_powers  # two a layer: each beta to the power of the steps that the layer has taken
    # Of the current step.
    double rate, l2, clip_scale

cdef struct Job:
    int depth
    const Layer* layers
    real* parameters
    Stage* stages
    Py_ssize_t chunk_rows
    Source inputs
    Objective objective
    real* scratch  # `scratch_size` elements for each thread
    Py_ssize_t scratch_size

    # For the backward pass.
    int lowest_delta  # the lowest stage whose deltas anything needs
    real* gradient
    Block* blocks
    Py_ssize_t block_count
    Sparse transposed_inputs  # of the chunk
    Optimizer optimizer

    # For prediction.
    char* overflowed  # a flag for each thread, or NULL to look for no NaN or infinity

    # The current chunk.
    const int64_t* order  # or NULL
    Py_ssize_t first_position, rows, row_tasks
    Py_ssize_t batch_rows
    bint continues_batch, ends_batch

cdef struct Slots:  # one task's part of the chunk
    Py_ssize_t first, end
    real* scratch


cdef inline Slots slots_of(const Job* job, Py_ssize_t task, int thread) noexcept nogil:
    return Slots(job.rows * task // job.row_tasks, job.rows * (task + 1) // job.row_tasks,
                 job.scratch + thread * job.scratch_size)


cdef inline Py_ssize_t data_row(const Job* job, Py_ssize_t slot) noexcept nogil:
    return job.order[job.first_position + slot] if job.order != NULL else job.first_position + slot


cdef inline double row_weight(const Job* job, Py_ssize_t slot) noexcept nogil:
    cdef const Objective* objective = &job.objective
    if objective.sample_weights == NULL:
        return objective.weight_scale
    return objective.sample_weights[data_row(job, slot)] * objective.weight_scale


cdef inline bint is_frozen(const Job* job, int layer) noexcept nogil:
    return job.optimizer.layer_rates != NULL and job.optimizer.layer_rates[layer] == 0

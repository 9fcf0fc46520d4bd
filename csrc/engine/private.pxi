# The memory that each thread has to itself.
#
# A processor's prefetchers run dozens of rows past the end of an array. If another thread's rows lay there, they would
# keep taking its cache lines away, so each thread's arrays lie together in an arena, with a gap after them.
#
# Uses: layout, activations, dense, sparse, memory, parameters, job, input_layers.

cdef enum:
    PREFETCH_GAP = 4096  # bytes


cdef inline Py_ssize_t slot_count(const Job* job) noexcept nogil:
    return job.private_rows or job.micro_batch_rows


cdef Py_ssize_t longest_side(const Block* blocks, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, side = 0
    for i in range(count):
        if not blocks[i].is_lazy:
            side = max(side, blocks[i].end_row - blocks[i].first_row, blocks[i].end_column - blocks[i].first_column)
    return round_up(side, LANES)


cdef Py_ssize_t scratch_size(const Job* job) noexcept nogil:
    """The most that any kernel of the job needs."""
    cdef Py_ssize_t block_side = max(longest_side(job.blocks, job.block_count),
                                     longest_side(job.part_blocks, job.part_block_count))
    cdef Py_ssize_t i, rows_of_sums = block_side
    for i in range(job.depth + 1):
        if job.tensors[i].layout.width > SEGMENT:  # Then its rows' sums are kept from one segment to the next.
            rows_of_sums = max(block_side, slot_count(job))
    cdef Py_ssize_t size = max(
        <Py_ssize_t>DEPTH_BLOCK * PANEL,  # a transposed panel
        sparse_scratch_size(rows_of_sums),
        (block_side + TILE_ROWS) * (min(job.part_rows, <Py_ssize_t>DEPTH_BLOCK) + PACKING_GAP),  # packed tiles
        2 * LANES * job.tensors[job.depth].layout.stride,  # a vector of rows of the outputs and of the targets
    )
    if job.operations[0].kind == PERIODIC_OPERATION:  # A row's sums of cosines.
        size = max(size, AMPLITUDES * round_up(job.layers[0].columns, LANES))
    if job.swaps.owners != NULL:  # A donor.
        size = max(size, round_up(job.inputs.columns, LANES))
    return size


cdef allocate_workspace(Job* job, int threads, Memory memory):
    """Give each thread one arena. The job's own rows lie in the first, so only the others need private tensors."""
    cdef Arena arena
    cdef ThreadMemory* private
    cdef int thread
    job.private = <ThreadMemory*>memory.zeros(threads, sizeof(ThreadMemory))
    for thread in range(threads):
        private = &job.private[thread]
        if thread == 0:
            private.tensors = job.tensors
        elif job.private_rows:
            private.tensors = <Tensor*>memory.copy(job.tensors, job.depth + 1, sizeof(Tensor))
        arena = Arena(NULL, 0)
        lay_out(job, private, &arena)
        arena = Arena(<real*>memory.allocate(arena.used + PREFETCH_GAP // sizeof(real), sizeof(real)), 0)
        lay_out(job, private, &arena)
    job.private[0].tensors = NULL


cdef void lay_out(const Job* job, ThreadMemory* private, Arena* arena) noexcept nogil:
    cdef Py_ssize_t size
    cdef Tensor* tensor
    cdef int i
    if private.tensors != NULL:
        for i in range(job.depth + 1):
            tensor = &private.tensors[i]
            size = slot_count(job) * job.tensors[i].layout.stride
            if is_sum_in_place(job, i):
                tensor.values = private.tensors[i - 1].values
            elif i > 0 or not job.stays_sparse:
                tensor.values = carve(arena, size)
            if is_sum_in_place(job, i) and i > job.lowest_delta:
                tensor.deltas = private.tensors[i - 1].deltas
            elif i >= job.lowest_delta:
                tensor.deltas = carve(arena, size)
            if has_slopes(job, i):
                tensor.slopes = carve(arena, size)
            if i > 0 and job.operations[i - 1].kind == NORMALIZE_OPERATION:
                tensor.inverse_deviations = carve(arena, slot_count(job))
            if has_spare_vector(job, i):  # That vector is read before it is written.
                clear(tensor.values, size)
                clear(tensor.deltas, size)
    private.scratch = carve(arena, scratch_size(job))


cdef inline void clear(real* values, Py_ssize_t count) noexcept nogil:
    if values != NULL:
        memset(values, 0, count * sizeof(real))


cdef inline bint has_spare_vector(const Job* job, int tensor) noexcept nogil:
    """Whether a periodic layer or an embedding reads or writes the tensor."""
    cdef OperationKind kind = job.operations[max(tensor - 1, 0)].kind
    return kind == PERIODIC_OPERATION or kind == EMBEDDING_OPERATION


cdef inline bint is_sum_in_place(const Job* job, int i) noexcept nogil:
    """A residual block's sum can share the arrays of its last layer, unless that layer's derivative needs them."""
    if i == 0 or job.operations[i - 1].kind != ADD_OPERATION:
        return False
    return not has_activation(&job.tensors[i - 1]) and job.operations[i - 2].kind != NORMALIZE_OPERATION


cdef inline bint has_slopes(const Job* job, int i) noexcept nogil:
    cdef const Tensor* tensor = &job.tensors[i]
    return tensor.dropout_rate > 0 or (i >= job.lowest_delta and not value_gives_slope(tensor.activation))


cdef inline Job* with_own_rows(Job* job, int thread, Job* copy) noexcept nogil:
    """The job as one thread sees it."""
    cdef const ThreadMemory* private = &job.private[thread]
    cdef int i
    if private.tensors == NULL:
        return job
    copy[0] = job[0]
    copy.tensors = private.tensors
    for i in range(job.depth + 1):
        copy.tensors[i].dropout, copy.tensors[i].exported = job.tensors[i].dropout, job.tensors[i].exported
    return copy

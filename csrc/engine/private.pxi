# The memory that each thread has to itself.
#
# A processor's prefetchers run dozens of rows past the end of an array. If another thread's rows lay there, they would
# keep taking its cache lines away, so each thread's arrays lie together in an arena, with a gap after them.
#
# Uses: layout, activations, dense, sparse, memory, job, input_layers.

cdef enum:
    PREFETCH_GAP = 4096  # bytes


cdef inline Py_ssize_t slot_count(const Job* job) noexcept nogil:
    return job.private_rows or job.micro_batch_rows


cdef Py_ssize_t longest_side(const Block* blocks, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i, side = 0
    for i in range(count):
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
    if job.input_layers != NULL:  # A row's sums of cosines, or a donor of swaps.
        size = max(size, AMPLITUDES * round_up(job.input_layers.periodic.columns, LANES),
                   round_up(job.inputs.columns, LANES))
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
    job.raw.values, job.unscaled = job.private[0].raw_values, job.private[0].unscaled
    job.private[0].tensors = NULL


cdef void lay_out(const Job* job, ThreadMemory* private, Arena* arena) noexcept nogil:
    cdef Py_ssize_t size
    cdef Tensor* tensor
    cdef int i
    if private.tensors != NULL:
        for i in range(job.depth + 1):
            tensor = &private.tensors[i]
            size = slot_count(job) * job.tensors[i].layout.stride
            if i > 0 or job.inputs.data != NULL:
                tensor.values = carve(arena, size)
            if has_deltas(job, i):
                tensor.deltas = carve(arena, size)
            if has_slopes(job, i):
                tensor.slopes = carve(arena, size)
        private.raw_values = private.tensors[0].values
        if job.input_layers != NULL:
            private.unscaled = carve(arena, slot_count(job) * job.tensors[0].layout.stride)
            private.raw_values = carve(arena, slot_count(job) * job.raw.layout.stride)
            if private.raw_values != NULL:  # The input layers read a vector past a row's end.
                memset(private.raw_values, 0, slot_count(job) * job.raw.layout.stride * sizeof(real))
    private.scratch = carve(arena, scratch_size(job))


cdef inline bint has_deltas(const Job* job, int tensor) noexcept nogil:
    return job.blocks != NULL and tensor >= job.lowest_delta


cdef inline bint has_slopes(const Job* job, int tensor) noexcept nogil:
    if tensor == 0 or tensor == job.depth:
        return False
    if job.tensors[tensor].dropout_rate > 0:
        return True
    return has_deltas(job, tensor) and not value_gives_slope(job.dense[tensor - 1].activation)


cdef inline Job* with_own_rows(Job* job, int thread, Job* copy) noexcept nogil:
    """The job as one thread sees it."""
    cdef const ThreadMemory* private = &job.private[thread]
    cdef int i
    if private.tensors == NULL:
        return job
    copy[0] = job[0]
    copy.tensors, copy.raw.values, copy.unscaled = private.tensors, private.raw_values, private.unscaled
    for i in range(job.depth + 1):
        copy.tensors[i].dropout, copy.tensors[i].exported = job.tensors[i].dropout, job.tensors[i].exported
    return copy

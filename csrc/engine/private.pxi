# The memory that each thread has to itself.
#
# A processor's prefetchers run dozens of rows past the end of an array. If another thread's rows lay there, they would
# keep taking its cache lines away, so each thread's arrays lie together in an arena, with a gap after them.

cdef enum:
    PREFETCH_GAP = 4096  # bytes


cdef inline Py_ssize_t slot_count(const Job* job) noexcept nogil:
    return job.private_rows or job.chunk_rows


cdef Py_ssize_t scratch_size(const Job* job) noexcept nogil:
    """The most that any kernel of the job needs."""
    cdef Py_ssize_t block_side = 0
    cdef int i
    for i in range(job.depth + 1 if job.blocks != NULL else 0):
        block_side = min(max(block_side, job.stages[i].layout.stride), <Py_ssize_t>LARGEST_BLOCK)
    cdef Py_ssize_t size = max(
        <Py_ssize_t>DEPTH_BLOCK * PANEL,  # a transposed panel
        sparse_scratch_size(max(slot_count(job), block_side)),
        (block_side + TILE_ROWS) * (min(job.part_rows, <Py_ssize_t>DEPTH_BLOCK) + PACKING_GAP),  # packed tiles
        2 * LANES * job.stages[job.depth].layout.stride,  # a vector of rows of the outputs and of the targets
    )
    if job.encoder != NULL:  # The mixes of a row's waves, or a donor of swaps.
        size = max(size, MIXES * round_up(job.encoder.periodic, LANES), round_up(job.inputs.columns, LANES))
    return size


cdef allocate_workspace(Job* job, int threads, Memory memory):
    """Give each thread one arena. The job's own rows lie in the first, so only the others need private stages."""
    cdef Arena arena
    cdef Private* private
    cdef int thread
    job.private = <Private*>memory.zeros(threads, sizeof(Private))
    for thread in range(threads):
        private = &job.private[thread]
        if thread == 0:
            private.stages = job.stages
        elif job.private_rows:
            private.stages = <Stage*>memory.copy(job.stages, job.depth + 1, sizeof(Stage))
        arena = Arena(NULL, 0)
        lay_out(job, private, &arena)
        arena = Arena(<real*>memory.allocate(arena.used + PREFETCH_GAP // sizeof(real), sizeof(real)), 0)
        lay_out(job, private, &arena)
    job.raw.values, job.unscaled = job.private[0].raw_values, job.private[0].unscaled
    job.private[0].stages = NULL


cdef void lay_out(const Job* job, Private* private, Arena* arena) noexcept nogil:
    cdef Py_ssize_t size
    cdef Stage* stage
    cdef int i
    if private.stages != NULL:
        for i in range(job.depth + 1):
            stage, size = &private.stages[i], slot_count(job) * job.stages[i].layout.stride
            if i > 0 or job.inputs.data != NULL:
                stage.values = carve(arena, size)
            if has_deltas(job, i):
                stage.deltas = carve(arena, size)
            if has_slopes(job, i):
                stage.slopes = carve(arena, size)
        private.raw_values = private.stages[0].values
        if job.encoder != NULL:
            private.unscaled = carve(arena, slot_count(job) * job.stages[0].layout.stride)
            private.raw_values = carve(arena, slot_count(job) * job.raw.layout.stride)
            if private.raw_values != NULL:  # The encoder reads a vector past a row's end.
                memset(private.raw_values, 0, slot_count(job) * job.raw.layout.stride * sizeof(real))
    private.scratch = carve(arena, scratch_size(job))


cdef inline bint has_deltas(const Job* job, int stage) noexcept nogil:
    return job.blocks != NULL and stage >= job.lowest_delta


cdef inline bint has_slopes(const Job* job, int stage) noexcept nogil:
    if stage == 0 or stage == job.depth:
        return False
    if job.stages[stage].dropout_rate > 0:
        return True
    return has_deltas(job, stage) and not value_gives_slope(job.layers[stage - 1].activation)


cdef inline Job* with_own_rows(Job* job, int thread, Job* copy) noexcept nogil:
    """The job as one thread sees it."""
    cdef const Private* private = &job.private[thread]
    cdef int i
    if private.stages == NULL:
        return job
    copy[0] = job[0]
    copy.stages, copy.raw.values, copy.unscaled = private.stages, private.raw_values, private.unscaled
    for i in range(job.depth + 1):
        copy.stages[i].dropout, copy.stages[i].exported = job.stages[i].dropout, job.stages[i].exported
    return copy

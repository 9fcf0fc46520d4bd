# Several networks that predict the same rows, in one call.
#
# Uses: memory, caller, job, row_tasks, step, bindings.

def predict_group(team, workspaces, vectors, results):
    """Take the rows through each workspace, with the parameters in the matching vector.

    Networks of one architecture may share a workspace. `results` has shape (networks, rows, outputs).
    Return whether inputs and outputs were finite.
    """
    cdef Forward workspace = <Forward?>workspaces[0]
    cdef Memory memory = Memory()
    cdef Py_ssize_t i, count = len(workspaces), size = output_size(&workspace.job)
    cdef int threads = workspace.threads
    cdef real* exported = memory.writable_reals(results, count * size)
    cdef char* overflowed = <char*>memory.zeros(threads, 1)
    cdef Job** jobs = <Job**>memory.allocate(count, sizeof(Job*))
    cdef real** parameters = <real**>memory.allocate(count, sizeof(real*))
    for i in range(count):
        workspace = <Forward?>workspaces[i]
        if output_size(&workspace.job) != size or workspace.threads != threads:
            raise ValueError("the workspaces differ")
        workspace.allocate()
        jobs[i] = &workspace.job
        parameters[i] = workspace.memory.writable_reals(vectors[i], workspace.layout.size)

    cdef Caller caller = workspace.begin(team)
    try:
        with nogil:
            # Each network takes all the rows in turn, so that its weights stay in the cache.
            for i in range(count):
                jobs[i].parameters, jobs[i].overflowed = parameters[i], overflowed
                jobs[i].tensors[jobs[i].depth].exported = exported + i * size
                run_on_rows(jobs[i], &caller, predict_task)
    finally:
        leave(&caller)
    return memchr(overflowed, True, threads) == NULL


cdef inline Py_ssize_t output_size(const Job* job) noexcept nogil:
    return job.inputs.rows * job.tensors[job.depth].layout.width

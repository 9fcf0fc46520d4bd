# Passes over a flat array: the activations on their own, and the search for NaN.

cdef enum:
    ELEMENTS_PER_TASK = 16384

cdef struct Mapping:
    Activation kind
    const real* source
    real* target
    Py_ssize_t count
    bint derivative

cdef struct Search:
    const real* values
    Py_ssize_t count
    real limit
    char* found  # a flag for each thread


cdef void search_task(void* context, Py_ssize_t index, int thread) noexcept nogil:
    cdef const Search* search = <Search*>context
    cdef Py_ssize_t first = index * ELEMENTS_PER_TASK
    if not all_within(search.values + first, min(<Py_ssize_t>ELEMENTS_PER_TASK, search.count - first), search.limit):
        search.found[thread] = True


def is_within(team, values, real limit):
    """Return whether every value of a flat, contiguous array is a number of at most this size."""
    cdef Memory memory = Memory()
    cdef Search search = Search(memory.reals(values, len(values)), len(values), limit, NULL)
    cdef Team* threads = team_in(team)
    search.found = <char*>memory.zeros(threads.size, 1)
    with nogil:
        threads.run(threads, search_task, &search, divide_up(search.count, ELEMENTS_PER_TASK))
    return memchr(search.found, True, threads.size) == NULL


cdef void mapping_task(void* context, Py_ssize_t index, int _thread) noexcept nogil:
    cdef Mapping mapping = (<Mapping*>context)[0]
    cdef Py_ssize_t at, end = min(mapping.count, (index + 1) * ELEMENTS_PER_TASK), whole = end - end % LANES
    cdef real tail[LANES]
    for at from index * ELEMENTS_PER_TASK <= at < whole by LANES:
        vstore(mapping.target + at, mapped(&mapping, vload(mapping.source + at)))
    if whole < end:  # through a copy, so as not to touch memory past either array
        vstore(tail, vset(0))
        memcpy(tail, mapping.source + whole, (end - whole) * sizeof(real))
        vstore(tail, mapped(&mapping, vload(tail)))
        memcpy(mapping.target + whole, tail, (end - whole) * sizeof(real))


cdef inline vec mapped(const Mapping* mapping, vec z) noexcept nogil:
    cdef vec slope
    if not mapping.derivative:
        return activate(mapping.kind, z, &slope)
    activate(mapping.kind, z, &slope)
    return vwhere(visnan(z), z, slope)


def apply_activation(team, name, source, target, bint derivative):
    """Set `target` to the activation of `source`, or to its derivative. Both are flat and contiguous."""
    cdef Memory memory = Memory()
    cdef Py_ssize_t count = len(source)
    cdef Mapping mapping = Mapping(
        ACTIVATIONS[name], memory.reals(source, count), memory.writable_reals(target, count), count, derivative
    )
    cdef Caller caller = enter(team, False)
    with nogil:
        run(&caller, mapping_task, &mapping, divide_up(count, ELEMENTS_PER_TASK))
    leave(&caller)


def apply_softmax(source, target):
    """Set `target` to the softmax of each row of `source`. Both are contiguous."""
    cdef Memory memory = Memory()
    cdef Py_ssize_t rows = source.shape[0], columns = source.shape[1], first, lane, lanes, j
    cdef const real* z = memory.reals(source, rows * columns)
    cdef real* p = memory.writable_reals(target, rows * columns)
    cdef real* turned = <real*>memory.zeros(columns * LANES, sizeof(real))
    with nogil:
        for first from 0 <= first < rows by LANES:
            lanes = min(<Py_ssize_t>LANES, rows - first)
            for j in range(columns):
                for lane in range(lanes):
                    turned[j * LANES + lane] = z[(first + lane) * columns + j]
            softmax(turned, columns, largest_of(turned, columns))
            for j in range(columns):
                for lane in range(lanes):
                    p[(first + lane) * columns + j] = turned[j * LANES + lane]

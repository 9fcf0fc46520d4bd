# Passes over a flat array: the activations on their own, and the search for NaN.
#
# Uses: layout, activations, memory, caller.

cdef enum:
    ELEMENTS_PER_TASK = 8192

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
    cdef const Mapping* mapping = <Mapping*>context
    cdef Py_ssize_t first = index * ELEMENTS_PER_TASK, count = min(<Py_ssize_t>ELEMENTS_PER_TASK, mapping.count - first)
    cdef real padded[LANES]
    cdef real result[LANES]
    if count >= LANES:
        map_values(mapping.kind, mapping.derivative, mapping.source + first, mapping.target + first, count)
    else:  # through a copy, so as not to touch memory past either array
        vstore(padded, vset(0))
        memcpy(padded, mapping.source + first, count * sizeof(real))
        map_values(mapping.kind, mapping.derivative, padded, result, LANES)
        memcpy(mapping.target + first, result, count * sizeof(real))


cdef void map_values(Activation kind, bint derivative, const real* source, real* target,
                     Py_ssize_t count) noexcept nogil:
    """The common activations have loops of their own, with no branch and with their constants in registers."""
    if derivative:
        map_vectors(kind, True, source, target, count)
    elif kind == IDENTITY:
        map_vectors(IDENTITY, False, source, target, count)
    elif kind == RELU:
        map_vectors(RELU, False, source, target, count)
    elif kind == LEAKY_RELU:
        map_vectors(LEAKY_RELU, False, source, target, count)
    elif kind == SIGMOID:
        map_vectors(SIGMOID, False, source, target, count)
    elif kind == GELU:
        map_vectors(GELU, False, source, target, count)
    elif kind == SILU:
        map_vectors(SILU, False, source, target, count)
    else:
        map_vectors(kind, False, source, target, count)


cdef inline void map_vectors(Activation kind, bint derivative, const real* source, real* target,
                             Py_ssize_t count) noexcept nogil:
    """The first and last vectors overlap their neighbours, so that no other store crosses a cache line."""
    cdef Py_ssize_t at, aligned = -<uintptr_t>target // sizeof(real) % LANES
    vstore(target, mapped(kind, derivative, vload(source)))
    for at from aligned <= at < count - LANES by LANES:
        vstore(target + at, mapped(kind, derivative, vload(source + at)))
    vstore(target + count - LANES, mapped(kind, derivative, vload(source + count - LANES)))


cdef inline vec mapped(Activation kind, bint derivative, vec z) noexcept nogil:
    cdef vec slope
    cdef vec value = activate(kind, z, &slope)
    return vwhere(visnan(z), z, slope) if derivative else value


def apply_activation(team, name, source, target, bint derivative):
    """Set `target` to the activation of `source`, or to its derivative. Both are C-ordered, and do not overlap."""
    cdef Memory memory = Memory()
    cdef Py_ssize_t count = source.size
    cdef Mapping mapping = Mapping(
        ACTIVATIONS[name], memory.reals(source, count), memory.writable_reals(target, count), count, derivative
    )
    cdef Team* threads = team_in(team)
    with nogil:
        threads.run(threads, mapping_task, &mapping, divide_up(count, ELEMENTS_PER_TASK))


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

# Gaussian elimination with greedy pivots, by which `_tabular/narrowing.py` chooses the hidden units to keep.
#
# Uses: memory.

def eliminate_best_unit(system, is_chosen):
    """Choose the unit that explains most of the effects, take it out of every row, and return it.

    `system` is float64, with a row for each unit: its covariances, its effects, and as many more numbers.
    """
    cdef Memory memory = Memory()
    cdef Py_ssize_t i, j, best = -1, units = len(system), stride = 3 * units
    cdef double* rows = <double*>memory.borrow(system, units * stride, 8, b"d", True)
    cdef char* chosen = <char*>memory.borrow(is_chosen, units, 1, b"?", True)
    cdef double* pivot = <double*>memory.allocate(stride, sizeof(double))
    cdef double* row
    cdef double gain, factor, most = 0
    for i in range(units):
        if chosen[i]:
            continue
        row, gain = rows + i * stride, 0
        for j in range(units):
            gain += row[j] * row[units + j]
        if best < 0 or gain / row[i] > most:
            best, most = i, gain / row[i]
    if best < 0:
        raise ValueError("no unit is left")

    for j in range(stride):
        pivot[j] = rows[best * stride + j] / rows[best * stride + best]
    for i in range(units):
        if not chosen[i]:  # The rows of those are zero already.
            row = rows + i * stride
            factor = row[best]
            for j in range(stride):
                row[j] -= factor * pivot[j]
    chosen[best] = True
    return best

# The hashes by which `_tabular/known.py` recognises the entities that training met.
#
# Uses: memory.
from libc.math cimport rint


def hash_rows(matrix, columns, multipliers, real resolution, int64_t prime, int64_t size, places):
    """Fill `places`, of shape (rows, hashes), with numbers below `size`. `multipliers` are (hashes, columns)."""
    cdef Memory memory = Memory()
    cdef Py_ssize_t row, i, j, rows = len(matrix), width = matrix.shape[1]
    cdef Py_ssize_t hashes = len(multipliers), count = len(columns)
    cdef const real* values = memory.reals(matrix, rows * width)
    cdef const int64_t* chosen = memory.int64s(columns, count)
    cdef const uint64_t* factors = <const uint64_t*>memory.int64s(multipliers, hashes * count)
    cdef int64_t* target = <int64_t*>memory.borrow(places, rows * hashes, 8, b"lq", True)
    cdef int64_t* steps = <int64_t*>memory.allocate(count, sizeof(int64_t))
    cdef uint64_t total  # unsigned, so that the multipliers of a damaged file can only make it wrap round
    cdef int64_t rest
    if prime <= 0 or size <= 0:
        raise ValueError("the hashes need a range")
    for j in range(count):
        if not 0 <= chosen[j] < width:
            raise ValueError("there is no such column")
    with nogil:
        for row in range(rows):
            for j in range(count):
                steps[j] = <int64_t>rint(values[row * width + chosen[j]] * resolution)
            for i in range(hashes):
                total = 0
                for j in range(count):
                    total += <uint64_t>steps[j] * factors[i * count + j]
                rest = <int64_t>total % prime
                target[row * hashes + i] = (rest + prime * (rest < 0)) % size

# Random orders that depend on a key alone, so the only state to save is a seed and a count of epochs.
from libc.stdint cimport int64_t, uint64_t

from common cimport random_bits


cdef extern from * nogil:
    """
    #define scale_below(bits, bound) ((uint64_t)((unsigned __int128)(bits) * (uint64_t)(bound) >> 64))
    """
    uint64_t scale_below(uint64_t bits, uint64_t bound)


def derive_key(uint64_t key, uint64_t counter):
    """Return a key independent of those of other counters."""
    return random_bits(key, counter)


def shuffle(int64_t[::1] order, Py_ssize_t first, Py_ssize_t end, uint64_t key):
    """Settle order[first:end] by Fisher and Yates's method. A `first` of 0 starts a new permutation.

    Shuffling a stretch at a time gives the same order as all at once, and keeps Ctrl-C prompt.
    """
    cdef Py_ssize_t i, other, rows = order.shape[0]
    with nogil:
        if first == 0:
            for i in range(rows):
                order[i] = i
        for i in range(first, min(end, rows)):
            other = i + <Py_ssize_t>scale_below(random_bits(key, i), rows - i)
            order[i], order[other] = order[other], order[i]

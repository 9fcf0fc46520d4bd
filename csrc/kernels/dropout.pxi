# Dropout masks are a hash of (key, the row's position in the epoch, unit), so they depend on no thread or float type.

cdef struct Dropout:
    real rate
    real scale  # 1 / (1 - rate)
    uint64_t key  # of the seed, the epoch and the layer


cdef inline vec dropout_mask(const Dropout* dropout, Py_ssize_t position, Py_ssize_t first_unit) noexcept nogil:
    """0 for the dropped units and `scale` for the rest."""
    cdef uint64_t bits = random_bits(dropout.key, position)
    # The multipliers and shifts are those of MurmurHash3's 32-bit finaliser.
    cdef vuint x = vcount_from(<uint32_t>(bits + first_unit))
    x = (x ^ (x >> 16)) * 0x85EBCA6BU
    x = (x ^ (x >> 13) ^ <uint32_t>(bits >> 32)) * 0xC2B2AE35U
    return vwhere(vless(vtop_24_bits(x), vset(dropout.rate * 16777216)), vset(0), vset(dropout.scale))

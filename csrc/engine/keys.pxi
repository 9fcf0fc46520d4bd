# The codes of keys, whose levels are pairs of whole numbers, as `_tabular/derived.py` defines them.
#
# Uses: memory.

cdef struct Level:
    int32_t hash, code  # The code is 0 in an empty place.

cdef struct Key:
    Py_ssize_t left, right  # rows of the sources
    uint32_t modulus
    Level* levels  # a hash table with open addressing, at most a quarter full
    uint64_t places  # a power of two


@cython.final
cdef class KeyCoder:
    """Made from each key's (left, right, modulus, hashes). Any number of callers may use it at once."""

    cdef Memory memory
    cdef Key* keys
    cdef Py_ssize_t count, sources
    cdef uint64_t prime, left_multiplier, right_multiplier
    cdef double largest

    def __init__(self, keys, uint64_t prime, multipliers, double largest):
        cdef Key* key
        cdef const int64_t* hashes
        cdef Py_ssize_t i, level
        self.memory, self.count = Memory(), len(keys)
        self.prime, self.largest = prime, largest
        self.left_multiplier, self.right_multiplier = multipliers
        self.keys = <Key*>self.memory.zeros(self.count, sizeof(Key))
        for i in range(self.count):
            key = &self.keys[i]
            key.left, key.right, key.modulus, array = keys[i]
            if min(key.left, key.right) < 0 or key.modulus == 0:
                raise ValueError("a key needs two sources and a modulus")
            self.sources = max(self.sources, key.left + 1, key.right + 1)
            hashes, key.places = self.memory.int64s(array, len(array)), 1 << (4 * len(array)).bit_length()
            key.levels = <Level*>self.memory.zeros(key.places, sizeof(Level))
            for level in reversed(range(len(array))):
                level_with(key, <int32_t>hashes[level])[0] = Level(<int32_t>hashes[level], level + 1)

    def code(self, sources, codes):
        """Fill `codes`, of shape (keys, rows), from `sources`, of shape (sources, rows). Both are float64."""
        cdef Memory memory = Memory()
        cdef Py_ssize_t i, row, rows = sources.shape[1]
        cdef const double* values = memory.doubles(sources, self.sources * rows)
        cdef double* target = <double*>memory.borrow(codes, self.count * rows, 8, b"d", True)
        cdef uint32_t* remainders = <uint32_t*>memory.allocate(self.sources * rows, sizeof(uint32_t))
        cdef const Key* key
        cdef uint64_t joined
        with nogil:
            for i in range(self.sources * rows):
                remainders[i] = self.remainder(values[i])
            for i in range(self.count):
                key = &self.keys[i]
                for row in range(rows):
                    joined = (remainders[key.left * rows + row] * self.left_multiplier
                              + remainders[key.right * rows + row] * self.right_multiplier)
                    target[i * rows + row] = level_with(key, <uint32_t>(joined % self.prime) % key.modulus).code

    cdef inline uint32_t remainder(self, double value) noexcept nogil:
        """Never negative, as in Python. A gap counts as the least number."""
        cdef int64_t whole = <int64_t>(min(value, self.largest) if value > -self.largest else -self.largest)
        cdef int64_t rest = whole % <int64_t>self.prime
        return <uint32_t>(rest + self.prime * (rest < 0))


cdef inline Level* level_with(const Key* key, int32_t hash) noexcept nogil:
    """The level that has this hash, or else the empty place where it would be."""
    cdef uint64_t place = (<uint64_t>hash * 0x9E3779B97F4A7C15ULL >> 32) & (key.places - 1)
    while (key.levels[place].hash != hash) & (key.levels[place].code != 0):
        place = (place + 1) & (key.places - 1)
    return &key.levels[place]

# The headers in simd/, as Cython sees them. Vectors are declared as numbers so that operators work on them.
from libc.stdint cimport uint32_t, uint64_t


cdef extern from * nogil:
    """
    #include FM_SIMD_HEADER
    """
    ctypedef double real
    ctypedef double vec
    ctypedef unsigned int vbits
    ctypedef unsigned int vuint

    enum:
        FM_FLOAT64
        LANES
        TILE_ROWS
        TILE_VECTORS
        PANEL
        DEPTH_BLOCK
        UNROLL
        STRIPE_VECTORS
        STRIPE
        SEGMENT

    const real ROUNDER
    const double SPARSE_COST

    const real* in_register(const real* address)
    vec vload(const real* source)
    void vstore(real* target, vec x)
    vec vset(real x)
    vec vfma(vec a, vec b, vec c)
    vec vaccumulate(vec total, vec a, vec b)
    vec vsqrt(vec x)
    vec vmin(vec a, vec b)
    vec vmax(vec a, vec b)
    vbits vless(vec a, vec b)
    vbits visnan(vec x)
    uint64_t vnonzeros(vec x)
    vec vwhere(vbits mask, vec yes, vec no)
    vec vabs(vec x)
    vec vwith_sign_of(vec positive, vec x)
    vec vleading_half(vec x)
    vec vpow2(vec n)
    vec vexponent(vec x)
    vec vmantissa(vec x)
    vuint vcount_from(uint32_t first)
    vec vtop_24_bits(vuint x)
    void vtranspose(vec* rows)

    int lowest_bit "__builtin_ctzll"(uint64_t mask)
    int count_bits "__builtin_popcountll"(uint64_t mask)
    void prefetch "__builtin_prefetch"(const void* address)
    void prefetch_far(const void* address)

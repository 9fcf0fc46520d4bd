/* The vector type and every operation that the compiler's vector extensions can express.
 *
 * An instruction set's header defines VECTOR_BYTES and TILE_VECTORS, includes this file, and adds
 * vfma, vsqrt, vmin, vmax and vnonzeros. FM_FLOAT64 chooses the float type. The operators + - * / work on `vec`.
 *
 * vmin(a, b) and vmax(a, b) return b when either is NaN. Callers put the data second, so NaN spreads.
 * vnonzeros(x) has bit i set unless lane i is zero, so NaN counts.
 */
#pragma once
#include <float.h>
#include <stdint.h>

#define VECTOR_OP static inline __attribute__((always_inline))

#if FM_FLOAT64
typedef double real;
typedef uint64_t real_bits;
#define LANES (VECTOR_BYTES / 8)
#define MANTISSA_BITS 52
#define EXPONENT_BIAS 1023
#else
typedef float real;
typedef uint32_t real_bits;
#define LANES (VECTOR_BYTES / 4)
#define MANTISSA_BITS 23
#define EXPONENT_BIAS 127
#endif

/* Block sizes. A register tile is TILE_ROWS x PANEL; one pass over it sums at most DEPTH_BLOCK products. */
#define TILE_ROWS 6
#define PANEL (TILE_VECTORS * LANES)
#define DEPTH_BLOCK 256
/* Skipping zeros, the sums in registers are one row of a stripe: enough to hide the latency of two FMA units. One pass
 * over it takes a segment of the depth, which is a 64-bit mask of A, and few enough rows of B to stay in the L1 cache. */
#define STRIPE_VECTORS 8
#define STRIPE (STRIPE_VECTORS * LANES)
#define SEGMENT 64
#ifndef SPARSE_COST /* The time of a multiply-add there, over one in a tile. This cautious figure is not measured. */
#define SPARSE_COST 1.5
#endif
#ifndef UNROLL /* A header that unrolls the tile's loop also supplies vaccumulate. */
#define UNROLL 1
#define vaccumulate(total, a, b) vfma(a, b, total)
#endif

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real unaligned_vec __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));
typedef real_bits vbits __attribute__((vector_size(VECTOR_BYTES)));
/* 32 bits a lane for both float types, so that they draw the same random numbers. */
typedef uint32_t vuint __attribute__((vector_size(4 * LANES)));
typedef int32_t vint __attribute__((vector_size(4 * LANES)));

#define LANES_2(f, x, i) f(x, i), f(x, i + 1)
#define LANES_4(f, x, i) LANES_2(f, x, i), LANES_2(f, x, i + 2)
#define LANES_8(f, x, i) LANES_4(f, x, i), LANES_4(f, x, i + 4)
#if LANES == 2
#define EACH_LANE(f, x) LANES_2(f, x, 0)
#elif LANES == 4
#define EACH_LANE(f, x) LANES_4(f, x, 0)
#elif LANES == 8
#define EACH_LANE(f, x) LANES_8(f, x, 0)
#elif LANES == 16
#define EACH_LANE(f, x) LANES_8(f, x, 0), LANES_8(f, x, 8)
#endif
#define SAME(x, lane) (x)
#define COUNTING(x, lane) ((x) + (lane))

VECTOR_OP void prefetch_far(const void *address) { __builtin_prefetch(address, 0, 2); /* into the L2 cache */ }

/* Returns its argument. The compiler must then keep it in a register, and cannot fold it into a longer sum. */
VECTOR_OP const real *in_register(const real *address) {
    __asm__("" : "+r"(address));
    return address;
}

VECTOR_OP vec vload(const real *from) { return *(const unaligned_vec *)from; }
VECTOR_OP void vstore(real *to, vec x) { *(unaligned_vec *)to = x; }
VECTOR_OP vec vset(real x) { return (vec){EACH_LANE(SAME, x)}; }

VECTOR_OP vbits vless(vec a, vec b) { return (vbits)(a < b); }
VECTOR_OP vbits visnan(vec x) { return (vbits)(x != x); }
VECTOR_OP vec vwhere(vbits mask, vec yes, vec no) { return (vec)((mask & (vbits)yes) | (~mask & (vbits)no)); }
VECTOR_OP vec vabs(vec x) { return (vec)((vbits)x & ~(vbits)vset(-0.0)); }
VECTOR_OP vec vwith_sign_of(vec positive, vec x) { return (vec)((vbits)positive | ((vbits)x & (vbits)vset(-0.0))); }

/* x cut to under half of its digits, so that its square is exact. */
VECTOR_OP vec vleading_half(vec x) { return (vec)((vbits)x >> (MANTISSA_BITS / 2 + 1) << (MANTISSA_BITS / 2 + 1)); }

/* Adding this rounds a small number to an integer, which lands in the low bits of the sum. */
#define ROUNDER ((real)((real_bits)3 << (MANTISSA_BITS - 1)))

/* 2^n, for a whole n within the normal exponents. */
VECTOR_OP vec vpow2(vec n) { return (vec)((vbits)(n + (ROUNDER + EXPONENT_BIAS)) << MANTISSA_BITS); }

/* floor(log2(x)), for a positive normal x. */
VECTOR_OP vec vexponent(vec x) {
    return (vec)((vbits)x >> MANTISSA_BITS | (vbits)vset(ROUNDER)) - (ROUNDER + EXPONENT_BIAS);
}

/* x / 2^vexponent(x), in [1, 2). */
VECTOR_OP vec vmantissa(vec x) { return (vec)(((vbits)x & (((real_bits)1 << MANTISSA_BITS) - 1)) | (vbits)vset(1)); }

VECTOR_OP vuint vcount_from(uint32_t first) { return (vuint){EACH_LANE(COUNTING, first)}; }

/* The top 24 bits of each lane, which both float types hold exactly. */
VECTOR_OP vec vtop_24_bits(vuint x) { return __builtin_convertvector((vint)(x >> 8), vec); }

#ifdef __clang__
#define SHUFFLE(a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(a, b, ...) __builtin_shuffle(a, b, (vbits){__VA_ARGS__})
#endif
#define UPPER_ROW(size, lane) ((lane) & (size) ? LANES + (lane) - (size) : (lane))
#define LOWER_ROW(size, lane) ((lane) & (size) ? LANES + (lane) : (lane) + (size))
#define SWAP_OFF_DIAGONAL_BLOCKS(rows, size)                                   \
    for (int i = 0; i < LANES; i++)                                            \
        if (!(i & size)) {                                                     \
            vec upper = rows[i], lower = rows[i + size];                       \
            rows[i] = SHUFFLE(upper, lower, EACH_LANE(UPPER_ROW, size));       \
            rows[i + size] = SHUFFLE(upper, lower, EACH_LANE(LOWER_ROW, size)); \
        }

/* Transposes LANES vectors in place. */
VECTOR_OP void vtranspose(vec *rows) {
    SWAP_OFF_DIAGONAL_BLOCKS(rows, 1)
#if LANES > 2
    SWAP_OFF_DIAGONAL_BLOCKS(rows, 2)
#endif
#if LANES > 4
    SWAP_OFF_DIAGONAL_BLOCKS(rows, 4)
#endif
#if LANES > 8
    SWAP_OFF_DIAGONAL_BLOCKS(rows, 8)
#endif
}

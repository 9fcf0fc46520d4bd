/* Any CPU that GCC or Clang targets: SSE2 on x86-64, NEON on Arm.
 *
 * A test build sets VECTOR_BYTES and TILE_VECTORS to run another instruction set's geometry.
 */
#pragma once
#include <math.h>

#ifndef VECTOR_BYTES
#define VECTOR_BYTES 16
#ifdef __aarch64__
#define TILE_VECTORS 4 /* 32 registers */
#else
#define TILE_VECTORS 2
#endif
#endif
#include "vector.h"

#if FM_FLOAT64
#define SCALAR(name) name
#define NEON(name) name##q_f64
#else
#define SCALAR(name) name##f
#define NEON(name) name##q_f32
#endif

#if defined(__aarch64__) && VECTOR_BYTES == 16
#include <arm_neon.h>
VECTOR_OP vec vfma(vec a, vec b, vec c) { return NEON(vfma)(c, a, b); }
#else
/* Rounds twice. No kernel relies on a single rounding. */
VECTOR_OP vec vfma(vec a, vec b, vec c) { return a * b + c; }
#endif

#define ROOT(x, lane) SCALAR(sqrt)(x[lane])
VECTOR_OP vec vsqrt(vec x) { return (vec){EACH_LANE(ROOT, x)}; }
VECTOR_OP vec vmin(vec a, vec b) { return vwhere(vless(a, b), a, b); }
VECTOR_OP vec vmax(vec a, vec b) { return vwhere(vless(b, a), a, b); }

#define OWN_BIT(x, lane) ((real_bits)(x) << (lane))
VECTOR_OP uint64_t vnonzeros(vec x) {
    vbits bits = (vbits)(x != 0) & (vbits){EACH_LANE(OWN_BIT, 1)};
    uint64_t mask = 0;
    for (int lane = 0; lane < LANES; lane++) mask |= bits[lane];
    return mask;
}

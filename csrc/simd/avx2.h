/* AVX2 with FMA. Of its 16 registers, a tile takes 12, a row of the panel 2 and the broadcast 1. */
#pragma once
#include <immintrin.h>

#define VECTOR_BYTES 32
#define TILE_VECTORS 2
/* Where both of a core's hardware threads are busy, a tile's counting and stepping take turns from its arithmetic. */
#define UNROLL 4
#define SPARSE_COST 1.2 /* measured on Zen 3 */
#include "vector.h"

#if FM_FLOAT64
#define INTRINSIC(name) _mm256_##name##_pd
#define SUFFIX "pd"
#else
#define INTRINSIC(name) _mm256_##name##_ps
#define SUFFIX "ps"
#endif

VECTOR_OP vec vfma(vec a, vec b, vec c) { return INTRINSIC(fmadd)(a, b, c); }
VECTOR_OP vec vsqrt(vec x) { return INTRINSIC(sqrt)(x); }
VECTOR_OP vec vmin(vec a, vec b) { return INTRINSIC(min)(a, b); }
VECTOR_OP vec vmax(vec a, vec b) { return INTRINSIC(max)(a, b); }
VECTOR_OP uint64_t vnonzeros(vec x) { return (unsigned)INTRINSIC(movemask)(INTRINSIC(cmp)(x, vset(0), _CMP_NEQ_UQ)); }

/* In place and in the order written. Left to choose among the FMA's forms, GCC spills an unrolled tile. */
VECTOR_OP vec vaccumulate(vec total, vec a, vec b) {
    __asm__ volatile("vfmadd231" SUFFIX " %2, %1, %0" : "+x"(total) : "x"(a), "x"(b));
    return total;
}

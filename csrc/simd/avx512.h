/* AVX-512 F and DQ. Of its 32 registers, a tile takes 24, a row of the panel 4 and the broadcast 1. */
#pragma once
#include <immintrin.h>

#define VECTOR_BYTES 64
#define TILE_VECTORS 4
#include "vector.h"

#if FM_FLOAT64
#define INTRINSIC(name) _mm512_##name##_pd
#define COMPARE _mm512_cmp_pd_mask
#else
#define INTRINSIC(name) _mm512_##name##_ps
#define COMPARE _mm512_cmp_ps_mask
#endif

VECTOR_OP vec vfma(vec a, vec b, vec c) { return INTRINSIC(fmadd)(a, b, c); }
VECTOR_OP vec vsqrt(vec x) { return INTRINSIC(sqrt)(x); }
VECTOR_OP vec vmin(vec a, vec b) { return INTRINSIC(min)(a, b); }
VECTOR_OP vec vmax(vec a, vec b) { return INTRINSIC(max)(a, b); }
VECTOR_OP uint64_t vnonzeros(vec x) { return COMPARE(x, vset(0), _CMP_NEQ_UQ); }

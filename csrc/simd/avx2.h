/* AVX2 with FMA. Of its 16 registers, a tile takes 12, a row of the panel 2 and the broadcast 1. */
#pragma once
#include <immintrin.h>

#define VECTOR_BYTES 32
#define TILE_VECTORS 2
#include "vector.h"

#if FM_FLOAT64
#define INTRINSIC(name) _mm256_##name##_pd
#else
#define INTRINSIC(name) _mm256_##name##_ps
#endif

VECTOR_OP vec vfma(vec a, vec b, vec c) { return INTRINSIC(fmadd)(a, b, c); }
VECTOR_OP vec vsqrt(vec x) { return INTRINSIC(sqrt)(x); }
VECTOR_OP vec vmin(vec a, vec b) { return INTRINSIC(min)(a, b); }
VECTOR_OP vec vmax(vec a, vec b) { return INTRINSIC(max)(a, b); }

/* Multiply-adds and nothing else, on the widest vectors that the compiler finds here. */
#if defined __AVX512F__
#define LANES 16
#elif defined __AVX__
#define LANES 8
#else
#define LANES 4
#endif
#if defined __AVX512F__ || defined __aarch64__
#define CHAINS 24
#else
#define CHAINS 12 /* enough to hide the latency, and few enough for 16 registers */
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));

/* Returns the floating-point operations done, and leaves a result so that they cannot be left out. */
double multiply_add(long rounds, float factor, float *result) {
    vec sums[CHAINS], each = (vec){0} + factor;
    for (int i = 0; i < CHAINS; i++) sums[i] = each * (float)i;
    for (long round = 0; round < rounds; round++)
#pragma GCC unroll 24 /* By itself GCC stops at 16, and leaves the sums in memory. */
        for (int i = 0; i < CHAINS; i++) sums[i] = sums[i] * each + each;
    for (int i = 1; i < CHAINS; i++) sums[0] += sums[i];
    for (int lane = 0; lane < LANES; lane++) *result += sums[0][lane];
    return 2.0 * rounds * CHAINS * LANES;
}

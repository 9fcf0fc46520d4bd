/* Which of the engine's instruction sets this CPU can run. Safe on any CPU. */
#pragma once

#ifdef __x86_64__
#include <cpuid.h>

/* __builtin_cpu_supports would need a library that clang-cl does not link, and Windows has no call that reports FMA,
 * BMI or AVX-512 DQ. */
enum {
    AVX_STATE = 0x06,    /* the bits of XCR0 for the XMM and YMM registers */
    AVX512_STATE = 0xE6, /* those, the masks, and both halves of the ZMM registers */
};

static inline int has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

/* Whether the CPU has FMA and these features of CPUID's leaf 7, and the system saves these registers. */
static inline int cpu_has(unsigned features, unsigned registers) {
    unsigned eax, ebx, ecx, edx;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || !has_all(ecx, bit_OSXSAVE | bit_AVX | bit_FMA)) return 0;
    __asm__ volatile("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    return has_all(eax, registers) && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && has_all(ebx, features);
}

static inline int cpu_has_avx2(void) { return cpu_has(bit_AVX2 | bit_BMI, AVX_STATE); }
static inline int cpu_has_avx512(void) {
    return cpu_has(bit_AVX2 | bit_BMI | bit_AVX512F | bit_AVX512DQ, AVX512_STATE);
}
#else
static inline int cpu_has_avx2(void) { return 0; }
static inline int cpu_has_avx512(void) { return 0; }
#endif

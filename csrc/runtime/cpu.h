/* Which of the engine's instruction sets this CPU can run. Safe on any CPU.
 *
 * __builtin_cpu_supports would need a library that clang-cl does not link, <cpuid.h> clashes with Microsoft's
 * <intrin.h>, and Windows has no call that reports FMA, BMI or AVX-512 DQ.
 */
#pragma once

#ifdef __x86_64__
enum {
    CPU_FMA_AVX_OSXSAVE = 1 << 12 | 1 << 28 | 1 << 27, /* in ECX of CPUID's leaf 1 */
    CPU_AVX2_BMI = 1 << 5 | 1 << 3,                    /* in EBX of its leaf 7 */
    CPU_AVX512_F_DQ = 1 << 16 | 1 << 17,               /* likewise */
    SAVES_YMM = 0x06,                                  /* in XCR0, which says what registers the system saves */
    SAVES_ZMM_AND_MASKS = 0xE6,
};

typedef struct { unsigned eax, ebx, ecx, edx; } CpuidLeaf;

static inline CpuidLeaf read_cpuid(unsigned number) {
    CpuidLeaf leaf;
    __asm__ volatile("cpuid" : "=a"(leaf.eax), "=b"(leaf.ebx), "=c"(leaf.ecx), "=d"(leaf.edx) : "a"(number), "c"(0));
    return leaf;
}

static inline int has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static inline int cpu_has(unsigned features, unsigned registers) {
    unsigned saved;
    if (read_cpuid(0).eax < 7 || !has_all(read_cpuid(1).ecx, CPU_FMA_AVX_OSXSAVE)) return 0;
    __asm__ volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
    return has_all(saved, registers) && has_all(read_cpuid(7).ebx, features);
}

static inline int cpu_has_avx2(void) { return cpu_has(CPU_AVX2_BMI, SAVES_YMM); }
static inline int cpu_has_avx512(void) { return cpu_has(CPU_AVX2_BMI | CPU_AVX512_F_DQ, SAVES_ZMM_AND_MASKS); }
#else
static inline int cpu_has_avx2(void) { return 0; }
static inline int cpu_has_avx512(void) { return 0; }
#endif

/* What the kernels need from the processor and the system, apart from vectors. Safe on any CPU. */
#pragma once
#include <stdint.h>
#include <time.h>
#ifdef _WIN32
#define WIN32_LEAN_AND_MEAN
#include <windows.h>
#endif

/* FORBID has AddressSanitizer report any access to these bytes, until they are freed. */
#ifdef FM_SANITIZE
#include <sanitizer/asan_interface.h>
#define FORBID(start, bytes) ASAN_POISON_MEMORY_REGION(start, bytes)
#else
#define FORBID(start, bytes) ((void)0)
#endif

/* The floating-point mode belongs to a thread. The flushing mode rounds to nearest, traps nothing and
 * treats subnormal numbers as zero. */
#if defined(__x86_64__)
#include <xmmintrin.h>
#define FLUSHING_FLOAT_MODE 0x9FC0 /* MXCSR: flush to zero, all exceptions masked, denormals are zero */
static inline uint64_t get_float_mode(void) { return _mm_getcsr(); }
static inline void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
static inline void spin_pause(void) { _mm_pause(); }
#elif defined(__aarch64__)
#define FLUSHING_FLOAT_MODE (1 << 24) /* FPCR.FZ */
static inline uint64_t get_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
static inline void spin_pause(void) { __asm__ volatile("yield"); }
#else
#define FLUSHING_FLOAT_MODE 0
static inline uint64_t get_float_mode(void) { return 0; }
static inline void set_float_mode(uint64_t mode) { (void)mode; }
static inline void spin_pause(void) {}
#endif

static inline double monotonic_seconds(void) {
#ifdef _WIN32
    LARGE_INTEGER ticks, per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&per_second);
    return (double)ticks.QuadPart / (double)per_second.QuadPart;
#else
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
#endif
}

// As much of CUDA C++ as the kernels use, in terms of scheduler.h.
#pragma once
#include <algorithm>
#include <cmath>

#include "scheduler.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __builtin_assume(condition)

// This turns `extern __shared__ T shared[];` into a pointer, which the scheduler aims at guarded memory.
#define __shared__
#define shared (*emulated_shared)
#define DEFINE_SHARED decltype(emulated_shared) emulated_shared;

#define __syncthreads() emulator::barrier(__FILE__, __LINE__)
#define __shfl_xor_sync(mask, x, distance) decltype(x)(emulator::shuffle(mask, x, distance, __FILE__, __LINE__))

using std::copysign, std::fabs, std::fma, std::fmax, std::log, std::log1p, std::min, std::remainder, std::rint, std::sqrt;

inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline int __float_as_int(float x) { return __builtin_bit_cast(int, x); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }

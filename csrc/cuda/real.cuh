// The float type. The kernels are compiled once for each, from all these files joined in the order that
// `_cuda/source.py` gives. They include nothing, so compiling them needs no CUDA headers.

#if FM_FLOAT64
typedef double real;
constexpr real REAL_MAX = 0x1.fffffffffffffp1023;
#else
typedef float real;
constexpr real REAL_MAX = 0x1.fffffep127f;
#endif

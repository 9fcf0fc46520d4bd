// Wide loads and stores, and sums across threads. Every sum has one fixed order, and nothing is atomic.

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS)
// One that may have all the registers. Left to itself, the compiler spills some to fit a second block.
#define HEAVY_KERNEL extern "C" __global__ void __launch_bounds__(THREADS, 1)
// One that may have half of them in float32, so that two blocks fit on a multiprocessor.
#define PAIRED_KERNEL extern "C" __global__ void __launch_bounds__(THREADS, FM_FLOAT64 ? 1 : 2)
// The same in float32, where NVRTC 13.0 would spill to fit a third block. In float64, 0 leaves it to the compiler.
#define SMALL_TILE_KERNEL extern "C" __global__ void __launch_bounds__(THREADS, FM_FLOAT64 ? 0 : 2)

struct alignas(16) Quad {
    real at[4];
};

extern __shared__ Quad shared[];

INLINE int padded(int width) { return (width + 3) & ~3; }
INLINE int divide_up(int a, int b) { return (a + b - 1) / b; }
INLINE long long thread_in_grid() { return (long long)blockIdx.x * THREADS + threadIdx.x; }

INLINE MicroBatch micro_batch(const Job& job, int index) {
    MicroBatch micro = job.steps[index].micro;
    micro.index = index;
    return micro;
}

// A pointer that was itself read from memory could point anywhere, and the compiler would emit slower, generic loads.
template <typename T>
INLINE T* global(T* pointer) {
    __builtin_assume(__isGlobal(pointer));
    return pointer;
}

INLINE Quad load(const real* from) { return *global(reinterpret_cast<const Quad*>(from)); }
INLINE void store(real* to, Quad quad) { *global(reinterpret_cast<Quad*>(to)) = quad; }

INLINE void add(Quad& total, Quad term) {
#pragma unroll
    for (int i = 0; i < 4; i++) total.at[i] += term.at[i];
}

INLINE Quad times(Quad quad, Quad factor) {
#pragma unroll
    for (int i = 0; i < 4; i++) quad.at[i] *= factor.at[i];
    return quad;
}

INLINE bool is_finite(real x) { return x - x == 0; }

// Neighbouring threads of one warp. All of them must make each call, and all get its result.
struct Team {
    int size, lane;
    unsigned mask;

    INLINE explicit Team(int lanes)
        : size(lanes), lane(threadIdx.x & (lanes - 1)), mask(~0u >> (WARP - lanes) << (threadIdx.x % WARP - lane)) {}

    // Calls visit(j) for this thread's share of a row: every size-th element, from its lane on.
    template <typename Visit>
    INLINE void for_each(int count, Visit visit) const {
#pragma unroll 1
        for (int j = lane; j < count; j += size) visit(j);
    }

    INLINE double sum(double x) const {
        for (int distance = size / 2; distance > 0; distance /= 2) x += __shfl_xor_sync(mask, x, distance);
        return x;
    }

    INLINE real largest(real x) const {
        for (int distance = size / 2; distance > 0; distance /= 2) x = fmax(x, __shfl_xor_sync(mask, x, distance));
        return x;
    }
};

// The sum over the block, for thread 0 alone. It takes the first 64 bytes of shared memory.
INLINE double block_sum(double x) {
    double* warp_sums = reinterpret_cast<double*>(shared);
    x = Team(WARP).sum(x);
    if (threadIdx.x % WARP == 0) warp_sums[threadIdx.x / WARP] = x;
    __syncthreads();
    if (threadIdx.x == 0)
        for (int warp = 1; warp < THREADS / WARP; warp++) x += warp_sums[warp];
    return x;
}

// The rest of shared memory, for a kernel that also calls block_sum.
INLINE Quad* shared_after_sums() { return shared + THREADS / WARP * sizeof(double) / sizeof(Quad); }

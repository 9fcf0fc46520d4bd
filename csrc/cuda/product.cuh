// One tile of a matrix product, for one block.
//
// The operands pass through shared memory a slab at a time, while the next slab is on its way into registers. Four
// groups of 64 threads each take a quarter of every slab's depth, and each thread holds (4 SPAN)^2 sums. Splitting the
// depth keeps 256 threads busy on a tile small enough that a small batch still fills the device.

// `lines` are the rows of the left operand or the columns of the right one, from the tile's first on.
struct Operand {
    const real* data;
    int stride;
    int lines;
};

enum Contiguous { ALONG_DEPTH, ALONG_LINES };

template <int SPAN>
struct Product {
    static constexpr int TILE = SMALL_TILE * SPAN, TILE_QUADS = TILE / 4;
    static constexpr int SLAB_DEPTH = SLAB_SIZE / TILE, FETCHES = SLAB_SIZE / 4 / THREADS;
    static constexpr int PITCH = TILE_QUADS + 1;  // the extra quad spreads a transposing store over the banks
    static constexpr int GROUPS = 4, GROUP_THREADS = THREADS / GROUPS, GROUP_DEPTH = SLAB_DEPTH / GROUPS;
    static constexpr int DEPTH_BLOCK = 512;  // the sums start afresh this often, which bounds their rounding error

    Quad* const totals = shared_after_sums();  // (TILE, TILE_QUADS)
    Quad* const left_slab = totals + TILE * TILE_QUADS;  // (SLAB_DEPTH, PITCH)
    Quad* const right_slab = left_slab + SLAB_DEPTH * PITCH;
    const int group = threadIdx.x / GROUP_THREADS, down = threadIdx.x % GROUP_THREADS / 8, across = threadIdx.x % 8;

    // One operand's way into shared memory.
    template <Contiguous ORDER>
    struct Fetch {
        Quad quads[FETCHES];

        // Along the depth, pairs of threads read whole 32-byte sectors.
        static INLINE int line_of(int n) { return ORDER == ALONG_DEPTH ? n / 2 % TILE : n % TILE_QUADS * 4; }
        static INLINE int depth_of(int n) {
            return ORDER == ALONG_DEPTH ? n / (2 * TILE) * 8 + n % 2 * 4 : n / TILE_QUADS;
        }

        INLINE void read(Operand from, int first, int depth) {
#pragma unroll
            for (int i = 0; i < FETCHES; i++) {
                const int line = line_of(threadIdx.x + i * THREADS), k = first + depth_of(threadIdx.x + i * THREADS);
                const long long stride = from.stride, at = ORDER == ALONG_DEPTH ? line * stride + k : k * stride + line;
                quads[i] = line < from.lines && k < depth ? load(from.data + at) : Quad{};
            }
        }

        INLINE void write(Quad* slab) const {
#pragma unroll
            for (int i = 0; i < FETCHES; i++) {
                const int line = line_of(threadIdx.x + i * THREADS), k = depth_of(threadIdx.x + i * THREADS);
                if (ORDER == ALONG_LINES) {
                    slab[k * PITCH + line / 4] = quads[i];
                } else {
#pragma unroll
                    for (int j = 0; j < 4; j++) slab[(k + j) * PITCH + line / 4].at[line % 4] = quads[i].at[j];
                }
            }
        }
    };

    // Fills `totals`. All threads call it, and all may read the result when it returns.
    template <Contiguous LEFT, Contiguous RIGHT>
    INLINE void multiply(Operand left, Operand right, int depth) const {
        Fetch<LEFT> left_fetch;
        Fetch<RIGHT> right_fetch;
        left_fetch.read(left, 0, depth);
        right_fetch.read(right, 0, depth);
        int done = 0;
        do {
            Quad sums[4 * SPAN][SPAN] = {};
            const bool is_first = done == 0;
            do {
                left_fetch.write(left_slab);
                right_fetch.write(right_slab);
                __syncthreads();
                left_fetch.read(left, done + SLAB_DEPTH, depth);
                right_fetch.read(right, done + SLAB_DEPTH, depth);
                if (done + group * GROUP_DEPTH < depth) multiply_slab(sums);
                __syncthreads();
                done += SLAB_DEPTH;
            } while (done < depth && done % DEPTH_BLOCK != 0);
            add_to_totals(sums, is_first);
        } while (done < depth);
    }

    INLINE void multiply_slab(Quad (&sums)[4 * SPAN][SPAN]) const {
#pragma unroll
        for (int k = 0; k < GROUP_DEPTH; k++) {
            Quad left[SPAN], right[SPAN];
#pragma unroll
            for (int s = 0; s < SPAN; s++) {
                left[s] = left_slab[(group * GROUP_DEPTH + k) * PITCH + 8 * s + down];
                right[s] = right_slab[(group * GROUP_DEPTH + k) * PITCH + 8 * s + across];
            }
#pragma unroll
            for (int i = 0; i < 4 * SPAN; i++)
#pragma unroll
                for (int j = 0; j < 4 * SPAN; j++) {
                    real& sum = sums[i][j / 4].at[j % 4];
                    sum = fma(left[i / 4].at[i % 4], right[j / 4].at[j % 4], sum);
                }
        }
    }

    // The groups take turns, which fixes the order of the sum.
    INLINE void add_to_totals(Quad (&sums)[4 * SPAN][SPAN], bool is_first) const {
#pragma unroll 1
        for (int turn = 0; turn < GROUPS; turn++) {
            if (turn == group) {
#pragma unroll
                for (int i = 0; i < 4 * SPAN; i++)
#pragma unroll
                    for (int s = 0; s < SPAN; s++) {
                        Quad& total = totals[(i / 4 * SMALL_TILE + 4 * down + i % 4) * TILE_QUADS + 8 * s + across];
                        if (turn > 0 || !is_first) add(sums[i][s], total);
                        total = sums[i][s];
                    }
            }
            __syncthreads();
        }
    }

    // Fills the first row of `totals` with the sums of a matrix's columns, after multiplying it by any `factors`.
    INLINE void sum_columns(Operand matrix, const real* factors, int rows) const {
        constexpr int SHARES = THREADS / TILE_QUADS;
        const int column = threadIdx.x % TILE_QUADS * 4;
        double sums[4] = {};
        if (column < matrix.lines) {
#pragma unroll 8
            for (int row = threadIdx.x / TILE_QUADS; row < rows; row += SHARES) {
                const long long at = (long long)row * matrix.stride + column;
                const Quad terms = factors ? times(load(matrix.data + at), load(factors + at)) : load(matrix.data + at);
#pragma unroll
                for (int j = 0; j < 4; j++) sums[j] += terms.at[j];
            }
        }
        left_slab[threadIdx.x] = {real(sums[0]), real(sums[1]), real(sums[2]), real(sums[3])};
        __syncthreads();
        if (threadIdx.x < TILE_QUADS) {
            Quad total = {};
            for (int share = 0; share < SHARES; share++) add(total, left_slab[share * TILE_QUADS + threadIdx.x]);
            totals[threadIdx.x] = total;  // which `for_each_total` gives to this same thread
        }
    }

    // Calls finish(sums, row, column) for each quad of the tile that lies inside the result.
    template <typename Finish>
    INLINE void for_each_total(int rows, int columns, Finish finish) const {
#pragma unroll 1
        for (int n = threadIdx.x; n < TILE * TILE_QUADS; n += THREADS) {
            const int row = n / TILE_QUADS, column = n % TILE_QUADS * 4;
            if (row < rows && column < columns) finish(totals[n], row, column);
        }
    }
};

// A micro-batch's forward and backward passes in one launch, for dense layers so narrow that launches would dominate.
//
// A block keeps a few rows in shared memory and takes them through every layer. The weights stream from the L2 cache
// into registers, each read once by the block. A thread holds the sums of THREAD_ROWS rows by one quad of columns.
// Where that leaves threads over, they split the depth.

constexpr int THREAD_ROWS = NARROW_ROW_BYTES / sizeof(real);
constexpr int MOST_SPLITS = 16;  // more would take longer to add up than they save

struct RowBlock {
    int groups;  // of THREAD_ROWS rows. Row r is in group r % groups, so that a warp's rows fall in different banks.
    int pitch;   // quads from row to row
    int rows;    // that exist. The others are multiplied too, but never used.
    Quad* const partial_sums = shared_after_sums();                // (THREAD_ROWS, NARROW_PLANE)
    Quad* const held = partial_sums + THREAD_ROWS * NARROW_PLANE;  // (groups THREAD_ROWS, pitch)

    // Calls visit(row, quad) for each quad of the rows.
    template <typename Visit>
    INLINE void for_each_quad(int width, Visit visit) const {
        const int quads = padded(width) / 4;
        for (int n = threadIdx.x; n < rows * quads; n += THREADS) visit(n / quads, n % quads);
    }

    // Replaces the rows with finish(sums, row, column) of their product with the weights, or with their transpose.
    template <bool TRANSPOSED, typename Finish>
    INLINE void multiply(const real* weights, int depth, int width, Finish finish) const {
        const int depth_quads = padded(depth) / 4, quads = padded(width) / 4;
        const int splits = min(THREADS / (quads * groups), min(depth_quads, MOST_SPLITS));
        const int team = splits * groups, team_pitch = team | 1;  // odd, to spread the reads below over the banks
        const int own_quad = threadIdx.x / team, member = threadIdx.x % team;
        if (own_quad < quads) {
            Quad sums[THREAD_ROWS] = {};
            multiply_share<TRANSPOSED>(sums, weights, depth_quads, quads, own_quad, member, splits);
#pragma unroll
            for (int i = 0; i < THREAD_ROWS; i++)
                partial_sums[i * NARROW_PLANE + own_quad * team_pitch + member] = sums[i];
        }
        __syncthreads();
        for_each_quad(width, [&](int row, int quad) {
            const Quad* shares = partial_sums + row / groups * NARROW_PLANE + quad * team_pitch + row % groups;
            Quad sums = shares[0];
            for (int split = 1; split < splits; split++) add(sums, shares[split * groups]);
            held[row * pitch + quad] = finish(sums, row, 4 * quad);
        });
        __syncthreads();
    }

    // One thread's sums, over every splits-th quad of the depth, from four by four weights at a time.
    template <bool TRANSPOSED>
    INLINE void multiply_share(Quad (&sums)[THREAD_ROWS], const real* weights, int depth_quads, int quads, int quad,
                               int member, int splits) const {
        const int stride = 4 * (TRANSPOSED ? depth_quads : quads);
        const Quad* own_rows = held + member % groups * pitch;
        Quad next[4];
        const auto fetch = [&](int k) {
            const real* corner = weights + 4 * (TRANSPOSED ? quad * stride + k : k * stride + quad);
#pragma unroll
            for (int j = 0; j < 4; j++) next[j] = load(corner + j * stride);
        };
        fetch(member / groups);
#pragma unroll 1  // or the registers would spill
        for (int k = member / groups; k < depth_quads; k += splits) {
            const Quad square[4] = {next[0], next[1], next[2], next[3]};
            if (k + splits < depth_quads) fetch(k + splits);
#pragma unroll
            for (int i = 0; i < THREAD_ROWS; i++) {
                const Quad x = own_rows[i * groups * pitch + k];
#pragma unroll
                for (int d = 0; d < 4; d++)
#pragma unroll
                    for (int j = 0; j < 4; j++)
                        sums[i].at[j] = fma(x.at[d], TRANSPOSED ? square[j].at[d] : square[d].at[j], sums[i].at[j]);
            }
        }
    }
};

// A block beyond the rows prepares the update.
PAIRED_KERNEL propagate_narrow(const Job* __restrict__ jobs, int index, int groups, int pitch) {
    const Job& job = jobs[blockIdx.z];
    const MicroBatch micro = micro_batch(job, index);
    const int first_row = blockIdx.x * groups * THREAD_ROWS;
    if (first_row >= micro.rows) return prepare_update_if_spare(job, micro, groups * THREAD_ROWS);
    const RowBlock block{groups, pitch, min(groups * THREAD_ROWS, micro.rows - first_row)};
    const Step& step = job.steps[micro.index];
    const Tensor* tensors = global(job.tensors);

    if (job.first_held > 0) {  // an earlier launch has found these values
        const Tensor& first = tensors[job.first_held];
        block.for_each_quad(first.width, [&](int row, int quad) {
            block.held[row * pitch + quad] = load(first.values + offset_in(first, first_row + row, 4 * quad));
        });
    } else {
        block.for_each_quad(tensors[0].width, [&](int row, int quad) {
            block.held[row * pitch + quad] = gather_inputs(job, tensors[0], step, first_row + row, 4 * quad);
        });
    }
    __syncthreads();

    for (int i = job.first_held + 1; i <= job.depth; i++) {
        const Tensor &below = tensors[i - 1], &tensor = tensors[i];
        block.multiply<false>(tensor.weights, below.width, tensor.width, [&](Quad sums, int row, int column) {
            return finish_values(job, micro, tensor, sums, first_row + row, column);
        });
    }

    const Tensor& last = tensors[job.depth];
    // Reading the micro-batch again is cheaper than holding it in registers through the products.
    score_rows(job, micro_batch(job, index), reinterpret_cast<real*>(block.held), 4 * pitch, first_row, block.rows);
    __syncthreads();
    block.for_each_quad(last.width, [&](int row, int quad) {
        store(last.values + offset_in(last, first_row + row, 4 * quad), block.held[row * pitch + quad]);
    });

    for (int i = job.depth - 1; i >= job.lowest_delta; i--) {
        const Tensor &tensor = tensors[i], &above = tensors[i + 1];
        block.multiply<true>(above.weights, above.width, tensor.width, [&](Quad sums, int row, int column) {
            return finish_deltas(tensor, sums, first_row + row, column);
        });
    }
}

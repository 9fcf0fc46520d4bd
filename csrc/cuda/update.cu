// The second half of a step: every layer's gradient and update together, a block to each tile of the parameters.

INLINE long long offset_in(const Tile& tile, int row, int column) {
    return tile.offset + (long long)row * tile.stride + column;
}

// The rows of part blockIdx.y.
struct Part {
    int first_row, rows;

    INLINE Part(const Gradient& gradient, MicroBatch micro)
        : first_row(min(blockIdx.y * gradient.part_rows, (unsigned)micro.rows)),
          rows(min(gradient.part_rows, micro.rows - first_row)) {}
};

INLINE real* own_part(const Gradient& gradient) { return gradient.parts + blockIdx.y * gradient.vector_size; }

// values[i - 1]^T deltas[i] for weights, or column sums for biases and scales, over one part's rows.
// If `updates`, that is the whole gradient, and it goes to the optimizer without reaching memory.
template <int SPAN>
INLINE void gradient(const Job& job, int index, bool updates) {
    const MicroBatch micro = micro_batch(job, index);
    if (micro.rows == 0) return;
    const Tile tile = job.tiles[blockIdx.x];
    const Tensor below = job.tensors[tile.output - 1], tensor = job.tensors[tile.output];
    const Product<SPAN> product{};
    const auto [first_row, rows] = Part(job.gradient, micro);
    if (tile.parts > 0) {
        const long long corner = offset_in(tensor, first_row, tile.first_column);
        const Operand deltas{tensor.deltas + corner, tile.stride, tile.columns};
        if (tile.is_bias || tile.is_scale) {
            product.sum_columns(deltas, tile.is_scale ? tensor.unscaled + corner : nullptr, rows);
        } else {
            const real* values = below.values + offset_in(below, first_row, tile.first_row);
            product.template multiply<ALONG_LINES, ALONG_LINES>({values, padded(below.width), tile.rows}, deltas, rows);
        }
    }

    if (updates) {
        Update update(job, micro, tile);
        product.for_each_total(tile.rows, tile.columns, [&](const Quad& sums, int row, int column) {
            update.apply(offset_in(tile, row, column), tile.parts > 0 ? sums : Quad{});
        });
        update.finish();
    } else {
        real* part = own_part(job.gradient);
        product.for_each_total(tile.rows, tile.columns, [&](Quad sums, int row, int column) {
            store(part + offset_in(tile, row, column), sums);
        });
    }
}

SMALL_TILE_KERNEL gradient_small(const Job* __restrict__ jobs, int index, int updates) {
    gradient<1>(jobs[blockIdx.z], index, updates);
}
#if !FM_FLOAT64
HEAVY_KERNEL gradient_large(const Job* __restrict__ jobs, int index, int updates) {
    gradient<2>(jobs[blockIdx.z], index, updates);
}
#endif

// The level that a lazy tile has in one of its rows, or -1 for none.
INLINE int level_in(const Job& job, MicroBatch micro, const Tile& tile, int row) {
    const InputLayers& layers = job.input_layers;
    return tile.first_row + row < micro.batch_rows * layers.categories ? layers.new_levels[tile.first_row + row] : -1;
}

// Calls visit(offset, sums) for each quad of a tile, with the sums of the first `parts` parts of its gradient.
template <typename Visit>
INLINE void for_each_sum(const Job& job, MicroBatch micro, const Tile& tile, int parts, Visit visit) {
    const Gradient& gradient = job.gradient;
    const int quads = tile.columns / 4;
    for (int n = threadIdx.x; n < tile.rows * quads; n += THREADS) {
        const int row = tile.is_lazy ? level_in(job, micro, tile, n / quads) : n / quads;
        if (row < 0) continue;
        const long long at = offset_in(tile, row, n % quads * 4);
        double sums[4] = {};
#pragma unroll 4
        for (int part = 0; part < parts; part++) {
            const Quad terms = load(gradient.parts + part * gradient.vector_size + at);
#pragma unroll
            for (int j = 0; j < 4; j++) sums[j] += terms.at[j];
        }
        visit(at, sums);
    }
}

// Leaves the batch's gradient so far in the first part. For clipping, it also adds the penalty's and measures the sum.
KERNEL reduce_parts(const Job* __restrict__ jobs, int index) {
    const Job& job = jobs[blockIdx.z];
    const MicroBatch micro = micro_batch(job, index);
    if (micro.rows == 0) return;
    const Gradient& gradient = job.gradient;
    const Tile tile = job.tiles[blockIdx.x];
    if (tile.is_lazy && !micro.ends_batch) return;  // Its gradient adds up in the first part, over all micro-batches.
    const bool measures = micro.ends_batch && gradient.clip_norm > 0;
    const real l2 = measures && tile.is_penalized ? job.steps[micro.index].l2 : 0;
    double squares = 0;
    for_each_sum(job, micro, tile, tile.parts, [&](long long at, double (&sums)[4]) {
        const Quad weights = l2 > 0 ? load(job.parameters + at) : Quad{};
        Quad total;
#pragma unroll
        for (int j = 0; j < 4; j++) {
            if (micro.rows_before > 0 && !tile.is_lazy) sums[j] += gradient.wide_total[at + j];
            if (!micro.ends_batch) gradient.wide_total[at + j] = sums[j];
            total.at[j] = fma(l2, weights.at[j], real(sums[j]));
            squares += (double)total.at[j] * total.at[j];
        }
        store(gradient.parts + at, total);
    });
    if (!measures) return;
    squares = block_sum(squares);
    if (threadIdx.x == 0) gradient.squares[blockIdx.x] = squares;
}

// One block, over the tiles that are trained, which come first.
KERNEL find_clip_scale(const Job* __restrict__ jobs, int trained_tiles) {
    const Job& job = jobs[blockIdx.z];
    const Gradient& gradient = job.gradient;
    double squares = 0;
    for (int n = threadIdx.x; n < trained_tiles; n += THREADS) squares += gradient.squares[n];
    squares = block_sum(squares);
    const double scale = gradient.clip_norm / fmax(sqrt(squares), gradient.clip_norm);
    // The second term is NaN after an overflow, which a scale of 0 would hide.
    if (threadIdx.x == 0) gradient.squares[job.tile_count] = scale + (squares - squares);
}

KERNEL update(const Job* __restrict__ jobs, int index) {
    const Job& job = jobs[blockIdx.z];
    const MicroBatch micro = micro_batch(job, index);
    if (!micro.ends_batch) return;
    const Gradient& gradient = job.gradient;
    const Tile tile = job.tiles[blockIdx.x];
    const real scale = gradient.clip_norm > 0 ? gradient.squares[job.tile_count] : 1;
    Update update(job, micro, tile);
    const int parts = gradient.is_reduced ? min(tile.parts, 1) : tile.parts;
    for_each_sum(job, micro, tile, parts, [&](long long at, double (&sums)[4]) {
        update.apply(at, {real(sums[0]) * scale, real(sums[1]) * scale, real(sums[2]) * scale, real(sums[3]) * scale});
        if (tile.is_lazy) store(gradient.parts + at, {});
    });
    update.finish();
}

// An average moves even where a lazy embedding's weights do not, so it takes a pass over all of them.
KERNEL average_embedding(const Job* __restrict__ jobs, int index) {
    const Job& job = jobs[blockIdx.z];
    const Weights& embedding = job.input_layers.embedding;
    const long long n = 4 * thread_in_grid(), at = embedding.offset + n;
    if (micro_batch(job, index).ends_batch && n < (long long)embedding.rows * embedding.stride)
        update_average(job, newest_share(job.optimizer), at, load(job.parameters + at));
}

// Begins a step whose gradient was given.
KERNEL start_update(const Job* __restrict__ jobs, int index) {
    prepare_update(jobs[blockIdx.z], micro_batch(jobs[blockIdx.z], index));
}

// After a run of micro-batches, a block to each: adds up its terms into its loss, and clears them.
KERNEL record_losses(const Job* __restrict__ jobs) {
    const Job& job = jobs[blockIdx.z];
    const Objective& objective = job.objective;
    double* terms = objective.terms + (long long)blockIdx.x * objective.term_count;
    double loss = 0;
    for (int n = threadIdx.x; n < objective.term_count; n += THREADS) {
        loss += terms[n];
        terms[n] = 0;
    }
    loss = block_sum(loss);
    if (threadIdx.x == 0) objective.losses[blockIdx.x] = loss;
}

// A chunk's way forward and back, with one launch for each layer. This serves networks of any shape.

// Where a block's tile starts in one layer's matrix.
struct Corner {
    int row, column;

    INLINE Corner(const Layer& layer, int tile) {
        const int across = divide_up(layer.width, tile);
        row = blockIdx.x / across * tile;
        column = blockIdx.x % across * tile;
    }
};

// values[i] = activation(values[i - 1] weights[i] + biases[i])
template <int SPAN>
INLINE void forward(const Job& job, Chunk chunk, int i) {
    const Layer below = job.layers[i - 1], layer = job.layers[i];
    const Product<SPAN> product{};
    const Corner corner(layer, product.TILE);
    const int rows = chunk.rows - corner.row, columns = layer.width - corner.column;
    product.template multiply<ALONG_DEPTH, ALONG_LINES>(
        {below.values + offset_in(below, corner.row, 0), padded(below.width), rows},
        {layer.weights + corner.column, padded(layer.width), columns}, below.width);
    product.for_each_total(rows, columns, [&](Quad sums, int row, int column) {
        finish_values(job, chunk, layer, i, sums, corner.row + row, corner.column + column);
    });
}

// deltas[i] = (deltas[i + 1] weights[i + 1]^T) * slopes[i]
template <int SPAN>
INLINE void backward(const Job& job, Chunk chunk, int i) {
    const Layer layer = job.layers[i], above = job.layers[i + 1];
    const Product<SPAN> product{};
    const Corner corner(layer, product.TILE);
    const int rows = chunk.rows - corner.row, columns = layer.width - corner.column;
    product.template multiply<ALONG_DEPTH, ALONG_DEPTH>(
        {above.deltas + offset_in(above, corner.row, 0), padded(above.width), rows},
        {above.weights + offset_in(above, corner.column, 0), padded(above.width), columns}, above.width);
    product.for_each_total(rows, columns, [&](Quad sums, int row, int column) {
        finish_deltas(layer, sums, corner.row + row, corner.column + column);
    });
}

SMALL_TILE_KERNEL forward_small(const Job* __restrict__ jobs, Chunk chunk, int i) {
    forward<1>(jobs[blockIdx.z], chunk, i);
}
KERNEL backward_small(const Job* __restrict__ jobs, Chunk chunk, int i) { backward<1>(jobs[blockIdx.z], chunk, i); }
#if !FM_FLOAT64  // where a large tile would outgrow the registers
HEAVY_KERNEL forward_large(const Job* __restrict__ jobs, Chunk chunk, int i) {
    forward<2>(jobs[blockIdx.z], chunk, i);
}
HEAVY_KERNEL backward_large(const Job* __restrict__ jobs, Chunk chunk, int i) {
    backward<2>(jobs[blockIdx.z], chunk, i);
}
#endif

// Calls visit(row, column) if one of the quads of this layer's matrix falls to this thread.
template <typename Visit>
INLINE void for_own_quad(const Layer& layer, Chunk chunk, Visit visit) {
    const unsigned quads = padded(layer.width) / 4, n = thread_in_grid();  // the plan keeps a chunk within 32 bits
    if (n / quads < chunk.rows) visit(n / quads, n % quads * 4);
}

KERNEL gather(const Job* __restrict__ jobs, Chunk chunk) {
    const Job& job = jobs[blockIdx.z];
    const Layer layer = job.layers[0];
    for_own_quad(layer, chunk, [&](int row, int column) {
        gather_inputs(job, layer, job.steps[chunk.slot], row, column);
    });
}

// The epilogue of a forward product that cuBLAS has left in the values.
KERNEL finish_forward(const Job* __restrict__ jobs, Chunk chunk, int i) {
    const Job& job = jobs[blockIdx.z];
    const Layer layer = job.layers[i];
    for_own_quad(layer, chunk, [&](int row, int column) {
        finish_values(job, chunk, layer, i, load(layer.values + offset_in(layer, row, column)), row, column);
    });
}

// Likewise for a backward product, in the deltas.
KERNEL finish_backward(const Job* __restrict__ jobs, Chunk chunk, int i) {
    const Layer layer = jobs[blockIdx.z].layers[i];
    for_own_quad(layer, chunk, [&](int row, int column) {
        finish_deltas(layer, load(layer.deltas + offset_in(layer, row, column)), row, column);
    });
}

// Between the two passes. A block beyond the rows prepares the update.
KERNEL score(const Job* __restrict__ jobs, Chunk chunk) {
    const Job& job = jobs[blockIdx.z];
    const Layer last = job.layers[job.depth];
    const int block_rows = THREADS / job.objective.lanes, first_row = blockIdx.x * block_rows;
    if (first_row >= chunk.rows) return prepare_update(job, chunk);
    const int rows = min(block_rows, chunk.rows - first_row);
    score_rows(job, chunk, last.values + offset_in(last, first_row, 0), padded(last.width), first_row, rows);
}

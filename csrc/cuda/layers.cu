// A micro-batch's forward and backward passes, with one launch for each stage. These are for dense layers of any size.

// Where a block's tile starts in one tensor.
struct Corner {
    int row, column;

    INLINE Corner(const Tensor& tensor, int tile) {
        const int across = divide_up(tensor.width, tile);
        row = blockIdx.x / across * tile;
        column = blockIdx.x % across * tile;
    }
};

// values[i] = activation(values[i - 1] weights[i] + biases[i]), or the tangents of that
template <int SPAN>
INLINE void forward(const Job& job, int index, int i, Pass pass) {
    const MicroBatch micro = micro_batch(job, index);
    const Tensor below = job.tensors[i - 1], tensor = job.tensors[i];
    const Product<SPAN> product{};
    const Corner corner(tensor, product.TILE);
    const int rows = micro.rows - corner.row, columns = tensor.width - corner.column;
    product.template multiply<ALONG_DEPTH, ALONG_LINES>(
        {(pass == VALUES ? below.values : below.deltas) + offset_in(below, corner.row, 0), padded(below.width), rows},
        {tensor.weights + corner.column, padded(tensor.width), columns}, below.width);
    product.for_each_total(rows, columns, [&](Quad sums, int row, int column) {
        finish_stage(job, micro, i, pass, sums, corner.row + row, corner.column + column);
    });
}

// deltas[i] = (deltas[i + 1] weights[i + 1]^T) * slopes[i]
template <int SPAN>
INLINE void backward(const Job& job, int index, int i) {
    const MicroBatch micro = micro_batch(job, index);
    const Tensor tensor = job.tensors[i], above = job.tensors[i + 1];
    const Product<SPAN> product{};
    const Corner corner(tensor, product.TILE);
    const int rows = micro.rows - corner.row, columns = tensor.width - corner.column;
    product.template multiply<ALONG_DEPTH, ALONG_DEPTH>(
        {above.deltas + offset_in(above, corner.row, 0), padded(above.width), rows},
        {above.weights + offset_in(above, corner.column, 0), padded(above.width), columns}, above.width);
    product.for_each_total(rows, columns, [&](Quad sums, int row, int column) {
        finish_stage(job, micro, i, DELTAS, sums, corner.row + row, corner.column + column);
    });
}

SMALL_TILE_KERNEL forward_small(const Job* __restrict__ jobs, int index, int i, Pass pass) {
    forward<1>(jobs[blockIdx.z], index, i, pass);
}
KERNEL backward_small(const Job* __restrict__ jobs, int index, int i) {
    backward<1>(jobs[blockIdx.z], index, i);
}
#if !FM_FLOAT64  // where a large tile would outgrow the registers
HEAVY_KERNEL forward_large(const Job* __restrict__ jobs, int index, int i, Pass pass) {
    forward<2>(jobs[blockIdx.z], index, i, pass);
}
HEAVY_KERNEL backward_large(const Job* __restrict__ jobs, int index, int i) {
    backward<2>(jobs[blockIdx.z], index, i);
}
#endif

// Calls visit(row, column) if one of the quads of this tensor falls to this thread.
template <typename Visit>
INLINE void for_own_quad(const Tensor& tensor, MicroBatch micro, Visit visit) {
    const unsigned quads = padded(tensor.width) / 4, n = thread_in_grid();  // the plan keeps this within 32 bits
    if (n / quads < micro.rows) visit(n / quads, n % quads * 4);
}

KERNEL gather(const Job* __restrict__ jobs, int index) {
    const Job& job = jobs[blockIdx.z];
    const MicroBatch micro = micro_batch(job, index);
    const Tensor tensor = job.tensors[0];
    for_own_quad(tensor, micro, [&](int row, int column) {
        gather_inputs(job, tensor, job.steps[micro.index], row, column);
    });
}

// The epilogue of a product that cuBLAS has left in tensor i.
KERNEL finish_product(const Job* __restrict__ jobs, int index, int i, Pass pass) {
    const Job& job = jobs[blockIdx.z];
    const MicroBatch micro = micro_batch(job, index);
    const Tensor& tensor = job.tensors[i];
    for_own_quad(tensor, micro, [&](int row, int column) {
        const Quad sums = load((pass == VALUES ? tensor.values : tensor.deltas) + offset_in(tensor, row, column));
        finish_stage(job, micro, i, pass, sums, row, column);
    });
}

// Between the two passes. A block beyond the rows prepares the update.
PAIRED_KERNEL score(const Job* __restrict__ jobs, int index) {
    const Job& job = jobs[blockIdx.z];
    const MicroBatch micro = micro_batch(job, index);
    const Tensor last = job.tensors[job.depth];
    const int block_rows = THREADS / job.objective.lanes, first_row = blockIdx.x * block_rows;
    if (first_row >= micro.rows) return prepare_update_if_spare(job, micro, block_rows);
    const int rows = min(block_rows, micro.rows - first_row);
    score_rows(job, micro, last.values + offset_in(last, first_row, 0), padded(last.width), first_row, rows);
}

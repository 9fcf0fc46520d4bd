// The layers that suit a table's columns: Periodic, Embedding and Scale, as `layers.py` defines them.
//
// Each one's gradient reads the parameters of the others. So it goes to memory, and a later launch updates them all.

enum CosineRow { FREQUENCY, PHASE, FIRST_AMPLITUDE, COSINE_ROWS = FIRST_AMPLITUDE + AMPLITUDES };

INLINE long long offset_in(const Weights& weights, int row, int column) {
    return weights.offset + (long long)row * weights.stride + column;
}

INLINE real parameter(const Job& job, const Weights& weights, int row, int column) {
    return global(job.parameters)[offset_in(weights, row, column)];
}

// The row that supplies a column: this one or, after a swap, its donor. The choices are the CPU's, except that a
// row's donor comes from its own micro-batch, since the rest of the batch may not be on the device.
INLINE int supplier_of(const Job& job, MicroBatch micro, int row, int column) {
    const Step& step = job.steps[micro.index];
    const unsigned long long bits = random_bits(random_bits(step.dropout_key, job.depth), step.position + row);
    const double draw = double(random_bits(bits, job.input_layers.swap_owners[column]) >> 40);
    return draw < job.input_layers.swap_rate * step.fade * 16777216 ? int(bits % micro.rows) : row;
}

INLINE real raw_input(const Job& job, MicroBatch micro, int row, int column) {
    if (job.input_layers.swap_owners) row = supplier_of(job, micro, row, column);
    const real x = inputs_of(job.data, job.steps[micro.index], row)[column * job.data.inputs.column_step];
    flag_overflow(job.objective, x);
    return x;
}

// The row of the embedding for a category's code. Any other value counts as code 0.
INLINE int level_of(const Job& job, MicroBatch micro, int row, int category) {
    const InputLayers& layers = job.input_layers;
    const real code = raw_input(job, micro, row, layers.plain + layers.periodic.columns + category);
    const int* starts = layers.level_starts + category;
    return starts[0] + (code >= 0 && code < starts[1] - starts[0] ? (int)code : 0);
}

// One of a row's outputs, before its scale.
INLINE real unscaled_output(const Job& job, MicroBatch micro, int row, int column) {
    const InputLayers& layers = job.input_layers;
    const int summed = column - layers.plain, embedded = summed - AMPLITUDES * layers.periodic.columns;
    if (summed < 0) return raw_input(job, micro, row, column);
    if (embedded >= 0) {
        const int level = level_of(job, micro, row, embedded / layers.embedding.columns);
        return parameter(job, layers.embedding, level, embedded % layers.embedding.columns);
    }
    const int k = summed / layers.periodic.columns, number = summed % layers.periodic.columns;
    const real x = raw_input(job, micro, row, layers.plain + number);
    real sum = 0;
    for (int first = 0; first < layers.periodic.rows; first += COSINE_ROWS) {
        const auto weight = [&](int i) { return parameter(job, layers.periodic, first + i, number); };
        sum = fma(cosine_of_turns(fma(weight(FREQUENCY), x, weight(PHASE))), weight(FIRST_AMPLITUDE + k), sum);
    }
    return sum;
}

// Finds values[0], with a thread for each. If these layers are trained, each thread also clears a quad of the
// embedding's gradient, since `embedding_gradient` visits only the levels that it meets.
KERNEL forward_input_layers(const Job* __restrict__ jobs, int index) {
    const Job& job = jobs[blockIdx.z];
    const MicroBatch micro = micro_batch(job, index);
    const InputLayers& layers = job.input_layers;
    const Tensor& tensor = job.tensors[0];
    const long long n = thread_in_grid();
    if (layers.unscaled && 4 * n < (long long)layers.embedding.rows * layers.embedding.stride)
        store(job.gradient.parts + layers.embedding.offset + 4 * n, {});
    if (n >= offset_in(tensor, micro.rows, 0)) return;

    const int row = (unsigned)n / padded(tensor.width), column = (unsigned)n % padded(tensor.width);
    const real unscaled = column < tensor.width ? unscaled_output(job, micro, row, column) : 0;
    if (layers.unscaled) layers.unscaled[n] = unscaled;
    tensor.values[n] = unscaled * parameter(job, layers.scale, 0, column);
}

// The gradient of the loss in an unscaled output.
INLINE real unscaled_delta(const Job& job, int row, int column) {
    const Tensor& tensor = job.tensors[0];
    return global(tensor.deltas)[offset_in(tensor, row, column)] * parameter(job, job.input_layers.scale, 0, column);
}

// A block finds one column of one category's embedding, THREADS rows at a time, at no cost for unused levels.
// Of the threads that have the same level, the first adds up the terms of all, in order.
INLINE void embedding_gradient(const Job& job, MicroBatch micro, int embedded) {
    const InputLayers& layers = job.input_layers;
    real* terms = reinterpret_cast<real*>(shared);
    int* levels = reinterpret_cast<int*>(terms + THREADS);
    const int own = threadIdx.x, tensor_column = layers.plain + AMPLITUDES * layers.periodic.columns + embedded;
    const int category = embedded / layers.embedding.columns, column = embedded % layers.embedding.columns;
    for (int first = 0; first < micro.rows; first += THREADS) {
        const int rows = min(THREADS, micro.rows - first);
        if (own < rows) {
            levels[own] = level_of(job, micro, first + own, category);
            terms[own] = unscaled_delta(job, first + own, tensor_column);
        }
        __syncthreads();
        if (own < rows) {
            const int level = levels[own];
            bool is_first = true;
            real sum = 0;
            for (int other = 0; other < rows; other++) {
                if (levels[other] != level) continue;
                is_first &= other >= own;
                sum += terms[other];
            }
            if (is_first) job.gradient.parts[offset_in(layers.embedding, level, column)] += sum;
        }
        __syncthreads();
    }
}

// A warp finds the gradient of one cosine of one number, over a part's rows.
INLINE void cosine_gradient(const Job& job, MicroBatch micro, Part part, int first, int number) {
    const InputLayers& layers = job.input_layers;
    const auto weight = [&](int i) { return parameter(job, layers.periodic, first + i, number); };
    const Team warp(WARP);
    double sums[COSINE_ROWS] = {};
    warp.for_each(part.rows, [&](int j) {
        const int row = part.first_row + j, column = layers.plain + number;
        const real x = raw_input(job, micro, row, column), turns = fma(weight(FREQUENCY), x, weight(PHASE));
        const real cosine = cosine_of_turns(turns);
        real for_cosine = 0;
#pragma unroll
        for (int k = 0; k < AMPLITUDES; k++) {
            const real delta = unscaled_delta(job, row, column + k * layers.periodic.columns);
            sums[FIRST_AMPLITUDE + k] += delta * cosine;
            for_cosine = fma(delta, weight(FIRST_AMPLITUDE + k), for_cosine);
        }
        const real for_turns = for_cosine * cosine_of_turns(turns + real(0.25)) * real(6.283185307179586);  // 2 pi
        sums[FREQUENCY] += for_turns * x;
        sums[PHASE] += for_turns;
    });
#pragma unroll
    for (int i = 0; i < COSINE_ROWS; i++) {
        const real sum = warp.sum(sums[i]);
        if (warp.lane == 0) own_part(job.gradient)[offset_in(layers.periodic, first + i, number)] = sum;
    }
}

// Likewise for one scale.
INLINE void scale_gradient(const Job& job, Part part, int column) {
    const Tensor& tensor = job.tensors[0];
    const Team warp(WARP);
    double sum = 0;
    warp.for_each(part.rows, [&](int j) {
        const long long at = offset_in(tensor, part.first_row + j, column);
        sum += tensor.deltas[at] * job.input_layers.unscaled[at];
    });
    sum = warp.sum(sum);
    if (warp.lane == 0) own_part(job.gradient)[offset_in(job.input_layers.scale, 0, column)] = sum;
}

// The first blocks take the embedding, which has one part. The warps of the rest take the scale, and then the cosines.
KERNEL input_layer_gradient(const Job* __restrict__ jobs, int index, int embedding_blocks) {
    const Job& job = jobs[blockIdx.z];
    const MicroBatch micro = micro_batch(job, index);
    if (blockIdx.x < embedding_blocks) {
        if (blockIdx.y == 0) embedding_gradient(job, micro, blockIdx.x);
        return;
    }
    const Part part(job.gradient, micro);
    const int column = thread_in_grid() / WARP - embedding_blocks * (THREADS / WARP);
    const int cosine = column - job.tensors[0].width, cosines = job.input_layers.periodic.rows / COSINE_ROWS;
    if (cosine < 0)
        scale_gradient(job, part, column);
    else if (cosine < cosines * job.input_layers.periodic.columns)
        cosine_gradient(job, micro, part, cosine % cosines * COSINE_ROWS, cosine / cosines);
}

// The stage that encodes raw columns: Periodic, Embedding and any Scale straight after, as `layers.py` defines them.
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
    const unsigned long long key = random_bits(step.dropout_key, job.input_layers.swap_stream);
    const unsigned long long bits = random_bits(key, step.position + row);
    const double draw = double(random_bits(bits, job.input_layers.swap_owners[column]) >> 40);
    return draw < job.input_layers.swap_rate * step.fade * 16777216 ? int(bits % micro.rows) : row;
}

INLINE real raw_input(const Job& job, MicroBatch micro, int row, int column) {
    if (job.input_layers.swap_owners) row = supplier_of(job, micro, row, column);
    const real x = inputs_of(job.data, job.steps[micro.index], row)[column * job.data.inputs.column_step];
    flag_overflow(job.objective, x);
    return x;
}

// The row of the embedding for a category's code, or -1 for any other value.
INLINE int level_of(const Job& job, MicroBatch micro, int row, int category) {
    const InputLayers& layers = job.input_layers;
    const real code = raw_input(job, micro, row, layers.first_code + category);
    const int* starts = layers.level_starts + category;
    return code >= 0 && code < starts[1] - starts[0] && code == rint(code) ? starts[0] + (int)code : -1;
}

// The derivative of cos(2 pi turns).
INLINE real cosine_slope(real turns) { return cosine_of_turns(turns + real(0.25)) * real(6.283185307179586); }

// Sum k of one of the periodic layer's numbers, or else its derivative in the number.
INLINE real periodic_sum(const Job& job, int number, int k, real x, bool is_slope) {
    real sum = 0;
    for (int first = 0; first < job.input_layers.periodic.rows; first += COSINE_ROWS) {
        const auto weight = [&](int i) { return parameter(job, job.input_layers.periodic, first + i, number); };
        const real turns = fma(weight(FREQUENCY), x, weight(PHASE));
        const real wave = is_slope ? cosine_slope(turns) * weight(FREQUENCY) : cosine_of_turns(turns);
        sum = fma(wave, weight(FIRST_AMPLITUDE + k), sum);
    }
    return sum;
}

// One of a row's outputs, or its tangent, before any scale.
INLINE real encode(const Job& job, MicroBatch micro, const Tensor& tensor, Pass pass, int row, int column) {
    const InputLayers& layers = job.input_layers;
    if (const int embedded = column - tensor.first_embedded; embedded >= 0) {
        if (pass == TANGENTS) return 0;
        const int level = level_of(job, micro, row, embedded / layers.embedding.columns);
        if (level >= 0) return parameter(job, layers.embedding, level, embedded % layers.embedding.columns);
        return __int_as_float(0x7FC00000);  // NaN
    }
    const int numbers = layers.periodic.columns, summed = column - layers.first_periodic;
    const bool is_sum = summed >= 0 && summed < AMPLITUDES * numbers;
    const int raw = is_sum ? column - summed / numbers * numbers : column - (summed < 0 ? 0 : AMPLITUDES - 1) * numbers;
    const real x = raw_input(job, micro, row, raw);
    const real tangent = pass == TANGENTS ? job.tensors[0].deltas[offset_in(job.tensors[0], row, raw)] : 1;
    if (is_sum) return tangent * periodic_sum(job, summed % numbers, summed / numbers, x, pass == TANGENTS);
    return pass == TANGENTS ? tangent : x;
}

// Finds the values or tangents of tensor i, with a thread for each. A thread may also clear a quad of the embedding's
// gradient, since `embedding_gradient` visits only the levels that it meets.
KERNEL forward_input_layers(const Job* __restrict__ jobs, int index, int i, Pass pass) {
    const Job& job = jobs[blockIdx.z];
    const MicroBatch micro = micro_batch(job, index);
    const InputLayers& layers = job.input_layers;
    const Tensor& tensor = job.tensors[i];
    const long long n = thread_in_grid();
    if (layers.clears_gradient && 4 * n < (long long)layers.embedding.rows * layers.embedding.stride)
        store(job.gradient.parts + layers.embedding.offset + 4 * n, {});
    if (n >= offset_in(tensor, micro.rows, 0)) return;

    const int row = (unsigned)n / padded(tensor.width), column = (unsigned)n % padded(tensor.width);
    const real unscaled = column < tensor.width ? encode(job, micro, tensor, pass, row, column) : 0;
    if (tensor.unscaled) tensor.unscaled[n] = unscaled;
    (pass == VALUES ? tensor.values : tensor.deltas)[n] = tensor.weights ? unscaled * tensor.weights[column] : unscaled;
}

// The gradient of the loss in an unscaled output. Wherever there are deltas, these layers are one stage, the first.
INLINE real unscaled_delta(const Job& job, int row, int column) {
    const Tensor& tensor = job.tensors[1];
    const real delta = global(tensor.deltas)[offset_in(tensor, row, column)];
    return tensor.weights ? delta * global(tensor.weights)[column] : delta;
}

// Finds deltas[0], with a thread for each.
KERNEL backward_input_layers(const Job* __restrict__ jobs, int index) {
    const Job& job = jobs[blockIdx.z];
    const MicroBatch micro = micro_batch(job, index);
    const InputLayers& layers = job.input_layers;
    const Tensor& tensor = job.tensors[0];
    const long long n = thread_in_grid();
    if (n >= offset_in(tensor, micro.rows, 0)) return;
    const int row = (unsigned)n / padded(tensor.width), column = (unsigned)n % padded(tensor.width);
    const int numbers = layers.periodic.columns, number = column - layers.first_periodic;
    real delta = 0;
    if (number >= 0 && number < numbers) {
        const real x = raw_input(job, micro, row, column);
        for (int k = 0; k < AMPLITUDES; k++)
            delta = fma(unscaled_delta(job, row, column + k * numbers), periodic_sum(job, number, k, x, true), delta);
    } else if (column < layers.first_code) {
        delta = unscaled_delta(job, row, column + (number < 0 ? 0 : AMPLITUDES - 1) * numbers);
    }
    tensor.deltas[n] = delta;
}

// Fills the slot of a lazy embedding for one code. `level` is -1 if one of the rows from `settled` on had it first.
// Nothing needs clearing between batches: an entry of `first_rows` holds only if its slot, in this batch, agrees.
INLINE void list_level(const InputLayers& layers, int settled, int row, int category, int level) {
    int* slots = layers.new_levels + category;
    if (level >= 0) {
        const int first = layers.first_rows[level];
        if (first < settled && slots[(long long)first * layers.categories] == level)
            level = -1;
        else
            layers.first_rows[level] = row;
    }
    slots[(long long)row * layers.categories] = level;
}

// A block finds one column of one category's embedding, THREADS rows at a time, at no cost for unused levels.
// Of the threads that have the same level, the first adds up the terms of all, in order.
INLINE void embedding_gradient(const Job& job, MicroBatch micro, int embedded) {
    const InputLayers& layers = job.input_layers;
    real* terms = reinterpret_cast<real*>(shared);
    int* levels = reinterpret_cast<int*>(terms + THREADS);
    const int own = threadIdx.x, tensor_column = job.tensors[1].first_embedded + embedded;
    const int category = embedded / layers.embedding.columns, column = embedded % layers.embedding.columns;
    for (int first = 0; first < micro.rows; first += THREADS) {
        const int rows = min(THREADS, micro.rows - first), settled = micro.rows_before + first;
        if (own < rows) {
            levels[own] = level_of(job, micro, first + own, category);
            terms[own] = unscaled_delta(job, first + own, tensor_column);
        }
        __syncthreads();
        if (own < rows) {
            const int level = levels[own];
            bool is_first = level >= 0;
            real sum = 0;
            for (int other = 0; other < rows; other++) {
                if (levels[other] != level) continue;
                is_first &= other >= own;
                sum += terms[other];
            }
            if (is_first) job.gradient.parts[offset_in(layers.embedding, level, column)] += sum;
            if (layers.new_levels && column == 0)
                list_level(layers, settled, settled + own, category, is_first ? level : -1);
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
        const int row = part.first_row + j, column = layers.first_periodic + number;
        const real x = raw_input(job, micro, row, column), turns = fma(weight(FREQUENCY), x, weight(PHASE));
        const real cosine = cosine_of_turns(turns);
        real for_cosine = 0;
#pragma unroll
        for (int k = 0; k < AMPLITUDES; k++) {
            const real delta = unscaled_delta(job, row, column + k * layers.periodic.columns);
            sums[FIRST_AMPLITUDE + k] += delta * cosine;
            for_cosine = fma(delta, weight(FIRST_AMPLITUDE + k), for_cosine);
        }
        const real for_turns = for_cosine * cosine_slope(turns);
        sums[FREQUENCY] += for_turns * x;
        sums[PHASE] += for_turns;
    });
#pragma unroll
    for (int i = 0; i < COSINE_ROWS; i++) {
        const real sum = warp.sum(sums[i]);
        if (warp.lane == 0) own_part(job.gradient)[offset_in(layers.periodic, first + i, number)] = sum;
    }
}

// The first blocks take the embedding, which has one part. The warps of the rest take the cosines.
KERNEL input_layer_gradient(const Job* __restrict__ jobs, int index, int embedding_blocks) {
    const Job& job = jobs[blockIdx.z];
    const MicroBatch micro = micro_batch(job, index);
    if (blockIdx.x < embedding_blocks) {
        if (blockIdx.y == 0) embedding_gradient(job, micro, blockIdx.x);
        return;
    }
    const int cosine = thread_in_grid() / WARP - embedding_blocks * (THREADS / WARP);
    const int cosines = job.input_layers.periodic.rows / COSINE_ROWS;
    if (cosine < cosines * job.input_layers.periodic.columns)
        cosine_gradient(job, micro, Part(job.gradient, micro), cosine % cosines * COSINE_ROWS, cosine / cosines);
}

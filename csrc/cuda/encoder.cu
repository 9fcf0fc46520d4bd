// The trainable stage before the first layer, for tables. `_encoder.py` defines it.
//
// Each group's gradient reads the parameters of the others. So it goes to memory, and a later launch updates them all.

enum WaveRow { FREQUENCY, PHASE, FIRST_MIX, WAVE_ROWS = FIRST_MIX + MIXES };

INLINE long long offset_in(const Group& group, int row, int column) {
    return group.offset + (long long)row * group.stride + column;
}

INLINE real parameter(const Job& job, const Group& group, int row, int column) {
    return global(job.parameters)[offset_in(group, row, column)];
}

// The row that supplies a column: this one or, after a swap, its donor. The choices are the CPU's, except that a
// batch of several chunks finds its donors within each, since the others may not be on the device.
INLINE int supplier_of(const Job& job, Chunk chunk, int row, int column) {
    const Step& step = job.steps[chunk.slot];
    const unsigned long long bits = random_bits(random_bits(step.dropout_key, job.depth), step.position + row);
    const double draw = double(random_bits(bits, job.encoder.swap_owners[column]) >> 40);
    return draw < job.encoder.swap_rate * step.fade * 16777216 ? int(bits % chunk.rows) : row;
}

INLINE real raw_input(const Job& job, Chunk chunk, int row, int column) {
    if (job.encoder.swap_owners) row = supplier_of(job, chunk, row, column);
    const real x = inputs_of(job.data, job.steps[chunk.slot], row)[column * job.data.inputs.column_step];
    watch(job.objective, x);
    return x;
}

// The row of the table for a category's code. Any other value counts as code 0.
INLINE int level_of(const Job& job, Chunk chunk, int row, int category) {
    const Encoder& encoder = job.encoder;
    const real code = raw_input(job, chunk, row, encoder.plain + encoder.periodic + category);
    const int* starts = encoder.table_starts + category;
    return starts[0] + (code >= 0 && code < starts[1] - starts[0] ? (int)code : 0);
}

// One of a row's outputs, before its scale.
INLINE real unscaled_output(const Job& job, Chunk chunk, int row, int column) {
    const Encoder& encoder = job.encoder;
    const int mixed = column - encoder.plain, embedded = mixed - MIXES * encoder.periodic;
    if (mixed < 0) return raw_input(job, chunk, row, column);
    if (embedded >= 0) {
        const int level = level_of(job, chunk, row, embedded / encoder.embedding);
        return parameter(job, encoder.table, level, embedded % encoder.embedding);
    }
    const int mix = mixed / encoder.periodic, number = mixed % encoder.periodic;
    const real x = raw_input(job, chunk, row, encoder.plain + number);
    real sum = 0;
    for (int first = 0; first < encoder.waves.rows; first += WAVE_ROWS) {
        const auto wave = [&](int i) { return parameter(job, encoder.waves, first + i, number); };
        sum = fma(cosine_of_turns(fma(wave(FREQUENCY), x, wave(PHASE))), wave(FIRST_MIX + mix), sum);
    }
    return sum;
}

// values[0] = the encoded inputs, a thread to each. If the encoder is trained, each also clears a quad of the table's
// gradient, of which `table_gradient` visits only the levels that it meets.
KERNEL encode(const Job* __restrict__ jobs, Chunk chunk) {
    const Job& job = jobs[blockIdx.z];
    const Encoder& encoder = job.encoder;
    const Layer& layer = job.layers[0];
    const long long n = thread_in_grid();
    if (encoder.unscaled && 4 * n < (long long)encoder.table.rows * encoder.table.stride)
        store(job.gradient.parts + encoder.table.offset + 4 * n, {});
    if (n >= offset_in(layer, chunk.rows, 0)) return;

    const int row = (unsigned)n / padded(layer.width), column = (unsigned)n % padded(layer.width);
    const real unscaled = column < layer.width ? unscaled_output(job, chunk, row, column) : 0;
    if (encoder.unscaled) encoder.unscaled[n] = unscaled;
    layer.values[n] = unscaled * parameter(job, encoder.scales, 0, column);
}

// The gradient of the loss in an unscaled output.
INLINE real unscaled_delta(const Job& job, int row, int column) {
    const Layer& layer = job.layers[0];
    return global(layer.deltas)[offset_in(layer, row, column)] * parameter(job, job.encoder.scales, 0, column);
}

// A block finds one column of one category's table, THREADS rows at a time, so that the levels cost nothing.
// Of the threads that have the same level, the first adds up the terms of all, in order.
INLINE void table_gradient(const Job& job, Chunk chunk, int embedded) {
    const Encoder& encoder = job.encoder;
    real* terms = reinterpret_cast<real*>(shared);
    int* levels = reinterpret_cast<int*>(terms + THREADS);
    const int own = threadIdx.x, category = embedded / encoder.embedding, column = embedded % encoder.embedding;
    for (int first = 0; first < chunk.rows; first += THREADS) {
        const int rows = min(THREADS, chunk.rows - first);
        if (own < rows) {
            levels[own] = level_of(job, chunk, first + own, category);
            terms[own] = unscaled_delta(job, first + own, encoder.plain + MIXES * encoder.periodic + embedded);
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
            if (is_first) job.gradient.parts[offset_in(encoder.table, level, column)] += sum;
        }
        __syncthreads();
    }
}

// A warp finds one wave of one number, over a part's rows.
INLINE void wave_gradient(const Job& job, Chunk chunk, Part part, int first, int number) {
    const Encoder& encoder = job.encoder;
    const auto wave = [&](int i) { return parameter(job, encoder.waves, first + i, number); };
    const Team warp(WARP);
    double sums[WAVE_ROWS] = {};
    warp.for_each(part.rows, [&](int j) {
        const int row = part.first_row + j, column = encoder.plain + number;
        const real x = raw_input(job, chunk, row, column), turns = fma(wave(FREQUENCY), x, wave(PHASE));
        const real cosine = cosine_of_turns(turns);
        real for_cosine = 0;
#pragma unroll
        for (int mix = 0; mix < MIXES; mix++) {
            const real delta = unscaled_delta(job, row, column + mix * encoder.periodic);
            sums[FIRST_MIX + mix] += delta * cosine;
            for_cosine = fma(delta, wave(FIRST_MIX + mix), for_cosine);
        }
        const real for_turns = for_cosine * cosine_of_turns(turns + real(0.25)) * real(6.283185307179586);  // 2 pi
        sums[FREQUENCY] += for_turns * x;
        sums[PHASE] += for_turns;
    });
#pragma unroll
    for (int i = 0; i < WAVE_ROWS; i++) {
        const real sum = warp.sum(sums[i]);
        if (warp.lane == 0) own_part(job.gradient)[offset_in(encoder.waves, first + i, number)] = sum;
    }
}

// Likewise for one scale.
INLINE void scale_gradient(const Job& job, Part part, int column) {
    const Layer& layer = job.layers[0];
    const Team warp(WARP);
    double sum = 0;
    warp.for_each(part.rows, [&](int j) {
        const long long at = offset_in(layer, part.first_row + j, column);
        sum += layer.deltas[at] * job.encoder.unscaled[at];
    });
    sum = warp.sum(sum);
    if (warp.lane == 0) own_part(job.gradient)[offset_in(job.encoder.scales, 0, column)] = sum;
}

// The first blocks take the table, which has one part. The warps of the rest take the scales, and then the waves.
KERNEL encoder_gradient(const Job* __restrict__ jobs, Chunk chunk, int table_blocks) {
    const Job& job = jobs[blockIdx.z];
    if (blockIdx.x < table_blocks) {
        if (blockIdx.y == 0) table_gradient(job, chunk, blockIdx.x);
        return;
    }
    const Part part(job.gradient, chunk);
    const int column = thread_in_grid() / WARP - table_blocks * (THREADS / WARP);
    const int wave = column - job.layers[0].width, waves = job.encoder.waves.rows / WAVE_ROWS;
    if (wave < 0)
        scale_gradient(job, part, column);
    else if (wave < waves * job.encoder.periodic)
        wave_gradient(job, chunk, part, wave % waves * WAVE_ROWS, wave / waves);
}

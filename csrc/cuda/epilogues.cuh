// The elementwise stages of backpropagation, on one quad of one row. Each stores its result and returns it.

// Output number `counter` of the SplitMix64 generator seeded with `key`.
INLINE unsigned long long random_bits(unsigned long long key, unsigned long long counter) {
    unsigned long long x = key + (counter + 1) * 0x9E3779B97F4A7C15ULL;
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9ULL;
    x = (x ^ (x >> 27)) * 0x94D049BB133111EBULL;
    return x ^ (x >> 31);
}

// The CPU's mask, bit for bit. The multipliers and shifts are those of MurmurHash3's 32-bit finaliser.
INLINE real dropout_mask(Dropout dropout, unsigned long long row_bits, int unit) {
    unsigned x = (unsigned)row_bits + unit;
    x = (x ^ (x >> 16)) * 0x85EBCA6BU;
    x = (x ^ (x >> 13) ^ (unsigned)(row_bits >> 32)) * 0xC2B2AE35U;
    return real(x >> 8) < dropout.rate * 16777216 ? 0 : dropout.scale;
}

INLINE long long offset_in(const Layer& layer, int row, int column) {
    return (long long)row * padded(layer.width) + column;
}

INLINE const real* inputs_of(const Data& data, const Step& step, int row) {
    const long long source = source_row(data, step, row);
    return global(data.inputs.data) + (data.input_rows ? data.input_rows[source] : source) * data.inputs.row_step;
}

// values[0] = the inputs
INLINE Quad gather_inputs(const Job& job, const Layer& layer, const Step& step, int row, int column) {
    const Matrix& inputs = job.data.inputs;
    const real* source = inputs_of(job.data, step, row);
    Quad values;
#pragma unroll
    for (int j = 0; j < 4; j++) values.at[j] = column + j < layer.width ? source[(column + j) * inputs.column_step] : 0;
#pragma unroll
    for (int j = 0; j < 4; j++) watch(job.objective, values.at[j]);
    if (layer.values) store(layer.values + offset_in(layer, row, column), values);
    return values;
}

// values[i] = activation(sums + biases[i]), with dropout
INLINE Quad finish_values(const Job& job, Chunk chunk, const Layer& layer, int i, Quad sums, int row, int column) {
    add(sums, load(layer.biases + column));
    Quad values, slopes;
#pragma unroll
    for (int j = 0; j < 4; j++) {
        values.at[j] = activate(layer.activation, sums.at[j], slopes.at[j]);
        if (column + j >= layer.width) values.at[j] = slopes.at[j] = 0;
    }
    if (layer.dropouts) {
        const Step& step = job.steps[chunk.slot];
        const Dropout dropout = layer.dropouts[chunk.slot];
        const unsigned long long row_bits = random_bits(random_bits(step.dropout_key, i - 1), step.position + row);
#pragma unroll
        for (int j = 0; j < 4; j++) {
            const real mask = dropout_mask(dropout, row_bits, column + j);
            values.at[j] *= mask;
            slopes.at[j] *= mask;
        }
    }
    if (layer.values) store(layer.values + offset_in(layer, row, column), values);
    if (layer.slopes) store(layer.slopes + offset_in(layer, row, column), slopes);
    return values;
}

// deltas[i] = sums * slopes[i]
INLINE Quad finish_deltas(const Layer& layer, Quad sums, int row, int column) {
    const long long at = offset_in(layer, row, column);
    const Quad saved = load((layer.slopes ? layer.slopes : layer.values) + at);
#pragma unroll
    for (int j = 0; j < 4; j++)
        sums.at[j] *= layer.slopes ? saved.at[j] : slope_from_value(layer.activation, saved.at[j]);
    store(layer.deltas + at, sums);
    return sums;
}

// The elementwise parts of backpropagation, on one quad of one row. Each stores its result and returns it.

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

INLINE long long offset_in(const Tensor& tensor, int row, int column) {
    return (long long)row * padded(tensor.width) + column;
}

INLINE const real* inputs_of(const Data& data, const Step& step, int row) {
    const long long source = source_row(data, step, row);
    return global(data.inputs.data) + (data.input_rows ? data.input_rows[source] : source) * data.inputs.row_step;
}

// values[0] = the inputs
INLINE Quad gather_inputs(const Job& job, const Tensor& tensor, const Step& step, int row, int column) {
    const Matrix& inputs = job.data.inputs;
    const real* source = inputs_of(job.data, step, row);
    Quad values;
#pragma unroll
    for (int j = 0; j < 4; j++)
        values.at[j] = column + j < tensor.width ? source[(column + j) * inputs.column_step] : 0;
#pragma unroll
    for (int j = 0; j < 4; j++) flag_overflow(job.objective, values.at[j]);
    if (tensor.values) store(tensor.values + offset_in(tensor, row, column), values);
    return values;
}

// values[i] = activation(sums + biases[i]), with dropout
INLINE Quad finish_values(const Job& job, MicroBatch micro, const Tensor& tensor, Quad sums, int row, int column) {
    if (tensor.biases) add(sums, load(tensor.biases + column));
    Quad values, slopes;
#pragma unroll
    for (int j = 0; j < 4; j++) {
        values.at[j] = activate(tensor.activation, sums.at[j], slopes.at[j]);
        if (column + j >= tensor.width) values.at[j] = slopes.at[j] = 0;
    }
    if (tensor.dropouts) {
        const Step& step = job.steps[micro.index];
        const Dropout dropout = tensor.dropouts[micro.index];
        const unsigned long long key = random_bits(step.dropout_key, tensor.dropout_stream);
        const unsigned long long row_bits = random_bits(key, step.position + row);
#pragma unroll
        for (int j = 0; j < 4; j++) {
            const real mask = dropout_mask(dropout, row_bits, column + j);
            values.at[j] *= mask;
            slopes.at[j] *= mask;
        }
    }
    if (tensor.values) store(tensor.values + offset_in(tensor, row, column), values);
    if (tensor.slopes) store(tensor.slopes + offset_in(tensor, row, column), slopes);
    return values;
}

// deltas[i] = sums * slopes[i]
INLINE Quad finish_deltas(const Tensor& tensor, Quad sums, int row, int column) {
    const long long at = offset_in(tensor, row, column);
    const Quad saved = load((tensor.slopes ? tensor.slopes : tensor.values) + at);
#pragma unroll
    for (int j = 0; j < 4; j++)
        sums.at[j] *= tensor.slopes ? saved.at[j] : slope_from_value(tensor.activation, saved.at[j]);
    store(tensor.deltas + at, sums);
    return sums;
}

// The end of any stage, with its skips. Going back, a tensor gets the deltas of all that added it.
INLINE void finish_stage(const Job& job, MicroBatch micro, int i, Pass pass, Quad sums, int row, int column) {
    const Tensor* tensors = global(job.tensors);
    const Tensor& tensor = tensors[i];
    const long long at = offset_in(tensor, row, column);
    if (pass == DELTAS) {
        for (int j = tensor.first_adder; j >= 0; j = tensors[j].next_adder) add(sums, load(tensors[j].deltas + at));
    } else if (tensor.skip >= 0) {
        add(sums, load((pass == VALUES ? tensors[tensor.skip].values : tensors[tensor.skip].deltas) + at));
    }
    if (pass == VALUES)
        finish_values(job, micro, tensor, sums, row, column);
    else
        finish_deltas(tensor, sums, row, column);
}

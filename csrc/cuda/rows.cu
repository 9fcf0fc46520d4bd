// The stages that take each row by itself: LayerNorm, Scale, and a skip or an activation that follows no dense layer.
// A team of threads shares a row.

struct Row {
    const Team team;
    const int index, width;

    INLINE Row(const Tensor& tensor, int lanes) : team(lanes), index(thread_in_grid() / lanes), width(tensor.width) {}

    // Calls visit(column) for each of this thread's quads.
    template <typename Visit>
    INLINE void for_each_quad(Visit visit) const {
        team.for_each(padded(width) / 4, [&](int quad) { visit(4 * quad); });
    }

    // The mean over the row of a function that gives a quad, whose padding must be zero.
    template <typename Terms>
    INLINE double mean(Terms terms) const {
        double total = 0;
        for_each_quad([&](int column) {
            const Quad quad = terms(column);
            total += (quad.at[0] + quad.at[1]) + (quad.at[2] + quad.at[3]);
        });
        return team.sum(total) / width;
    }

    // (quad - centre) * factor, with zeros for padding
    INLINE Quad standardize(Quad quad, int column, real centre, real factor) const {
#pragma unroll
        for (int j = 0; j < 4; j++) quad.at[j] = column + j < width ? (quad.at[j] - centre) * factor : 0;
        return quad;
    }
};

INLINE Quad scaled(const Tensor& tensor, Quad quad, int column) {
    return tensor.weights ? times(quad, load(tensor.weights + column)) : quad;
}

// values[i] = activation(normalize(values[i - 1]) * weights[i] + biases[i] + values[skip]), where each part is optional
KERNEL forward_rows(const Job* __restrict__ jobs, int index, int i, int lanes) {
    const Job& job = jobs[blockIdx.z];
    const MicroBatch micro = micro_batch(job, index);
    const Tensor& tensor = job.tensors[i];
    const Row row(tensor, lanes);
    if (row.index >= micro.rows) return;
    const long long start = offset_in(tensor, row.index, 0);
    const real* x = job.tensors[i - 1].values + start;

    real mean = 0, factor = 1;
    if (tensor.epsilon > 0) {
        mean = row.mean([&](int column) { return load(x + column); });
        const double variance = row.mean([&](int column) {
            const Quad deviations = row.standardize(load(x + column), column, mean, 1);
            return times(deviations, deviations);
        });
        // The second term is NaN after an overflow, which a factor of 0 would hide.
        factor = real(1 / sqrt(variance + tensor.epsilon)) + (real(variance) - real(variance));
        if (tensor.inverse_deviations && row.team.lane == 0) tensor.inverse_deviations[row.index] = factor;
    }
    row.for_each_quad([&](int column) {
        const Quad normal = row.standardize(load(x + column), column, mean, factor);
        if (tensor.inverse_deviations) store(tensor.unscaled + start + column, normal);
        finish_stage(job, micro, i, VALUES, scaled(tensor, normal, column), row.index, column);
    });
}

// Takes tangents forward into tensor i, or deltas back into it. The Jacobian of the normalisation is symmetric, so the
// two differ only in whether the scale comes after it or before.
PAIRED_KERNEL differentiate_rows(const Job* __restrict__ jobs, int index, int i, int lanes, Pass pass) {
    const Job& job = jobs[blockIdx.z];
    const MicroBatch micro = micro_batch(job, index);
    const Tensor& stage = job.tensors[pass == DELTAS ? i + 1 : i];
    const Row row(stage, lanes);
    if (row.index >= micro.rows) return;
    const long long start = offset_in(stage, row.index, 0);
    const real* source = job.tensors[pass == DELTAS ? i + 1 : i - 1].deltas + start;
    const auto incoming = [&](int column) {
        return pass == DELTAS ? scaled(stage, load(source + column), column) : load(source + column);
    };
    const auto normal = [&](int column) { return load(stage.unscaled + start + column); };

    real mean = 0, along_normal = 0;
    if (stage.epsilon > 0) {
        mean = row.mean(incoming);
        along_normal = row.mean([&](int column) { return times(incoming(column), normal(column)); });
    }
    row.for_each_quad([&](int column) {
        Quad quad = incoming(column);
        if (stage.epsilon > 0) {
            add(quad, row.standardize(normal(column), column, 0, -along_normal));
            quad = row.standardize(quad, column, mean, stage.inverse_deviations[row.index]);
        }
        finish_stage(job, micro, i, pass, pass == DELTAS ? quad : scaled(stage, quad, column), row.index, column);
    });
}

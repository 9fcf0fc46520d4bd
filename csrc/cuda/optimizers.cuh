// One step of SGD or Adam, with the CPU's roundings.

constexpr double SMALLEST_NORMAL_FLOAT = 0x1p-126;

// Counts the step and works out each layer's coefficients, with one block.
INLINE void prepare_update(const Job& job, MicroBatch micro) {
    const Optimizer& optimizer = job.optimizer;
    if (optimizer.average && threadIdx.x == 0)
        *optimizer.average_count = optimizer.average_decay * *optimizer.average_count + 1;
    const Step& step = job.steps[micro.index];
    for (int i = threadIdx.x; i < job.layer_count; i += THREADS) {
        const Factors factors = optimizer.factors[i];
        if (factors.weights == 0) continue;
        double count = 1, root_count = 1, epsilon = 0;
        if (optimizer.second_moment) {
            double* sums = optimizer.beta_sums + 2 * i;
            count = sums[0] = optimizer.beta1 * sums[0] + 1;
            root_count = sqrt(sums[1] = optimizer.beta2 * sums[1] + 1);
            epsilon = optimizer.epsilon_before_correction ? optimizer.epsilon / sqrt(1 - optimizer.beta2)
                                                          : optimizer.epsilon * root_count;
            epsilon = fmax(epsilon, SMALLEST_NORMAL_FLOAT);  // flushed to zero, it would make 0 / 0
        }
        const double rate = step.rate * factors.weights, bias_rate = step.rate * factors.biases;
        const double decay = rate * optimizer.weight_decay * factors.decay * step.fade;
        optimizer.coefficients[2 * i] = {real(rate * root_count / count), real(epsilon), real(decay)};
        optimizer.coefficients[2 * i + 1] = {real(bias_rate * root_count / count), real(epsilon), 0};
    }
}

// In a step, the first block that has no rows to score does that while the others work.
INLINE void prepare_update_if_spare(const Job& job, MicroBatch micro, int block_rows) {
    if (job.optimizer.coefficients && micro.ends_batch && blockIdx.x == divide_up(micro.rows, block_rows))
        prepare_update(job, micro);
}

// Looking at the numbers now spares a pass over them after each call. An overflow in a first moment shows in these.
INLINE void keep(const Job& job, real* to, Quad quad) {
    store(to, quad);
    flag_overflow(job.objective, quad.at[0] + quad.at[1] + quad.at[2] + quad.at[3]);
}

INLINE real newest_share(const Optimizer& optimizer) { return optimizer.average ? 1 / *optimizer.average_count : 0; }

// Moves the average of some parameters towards their new values.
INLINE void update_average(const Job& job, real share, long long at, Quad weights) {
    Quad average = load(job.optimizer.average + at);
#pragma unroll
    for (int j = 0; j < 4; j++) average.at[j] = fma(weights.at[j] - average.at[j], share, average.at[j]);
    keep(job, job.optimizer.average + at, average);
}

// The update of one tile. Its threads pass it their quads, and then all call `finish`.
struct Update {
    const Job& job;
    const MicroBatch micro;
    const bool is_frozen;
    Coefficients coefficients = {};
    double penalty;  // l2, where there is one
    real l2;         // the same, unless clipping has added it to the gradient already
    real share;      // of the new weights in their average, or 0 if that is not for this tile to keep
    real squares = 0;

    INLINE Update(const Job& job, MicroBatch micro, const Tile& tile)
        : job(job), micro(micro), is_frozen(tile.parts == 0) {
        if (!is_frozen) coefficients = job.optimizer.coefficients[2 * tile.layer + tile.is_bias];
        penalty = tile.is_penalized ? job.steps[micro.index].l2 : 0;
        share = tile.is_lazy ? 0 : newest_share(job.optimizer);
        l2 = job.gradient.clip_norm > 0 ? 0 : penalty;
    }

    INLINE void apply(long long at, Quad gradient) {
        Quad weights = load(job.parameters + at);
#pragma unroll
        for (int j = 0; j < 4; j++) {
            squares = fma(weights.at[j], weights.at[j], squares);
            gradient.at[j] = fma(l2, weights.at[j], gradient.at[j]);
        }
        if (!is_frozen) {
            weights = job.optimizer.second_moment ? adam(at, weights, gradient) : sgd(at, weights, gradient);
            keep(job, job.parameters + at, weights);
        }
        if (share > 0) update_average(job, share, at, weights);
    }

    INLINE Quad sgd(long long at, Quad weights, Quad gradient) const {
        const Optimizer& optimizer = job.optimizer;
        const real momentum = optimizer.beta1;
        Quad velocity = optimizer.first_moment ? load(optimizer.first_moment + at) : Quad{};
#pragma unroll
        for (int j = 0; j < 4; j++) {
            const real change = gradient.at[j] * -coefficients.rate;
            velocity.at[j] = fma(momentum, velocity.at[j], change);
            weights.at[j] += optimizer.nesterov ? fma(momentum, velocity.at[j], change) : velocity.at[j];
        }
        if (optimizer.first_moment) store(optimizer.first_moment + at, velocity);
        return weights;
    }

    INLINE Quad adam(long long at, Quad weights, Quad gradient) const {
        const Optimizer& optimizer = job.optimizer;
        const real beta1 = optimizer.beta1, beta2 = optimizer.beta2;
        Quad total = load(optimizer.first_moment + at), total_square = load(optimizer.second_moment + at);
#pragma unroll
        for (int j = 0; j < 4; j++) {
            total.at[j] = fma(beta1, total.at[j], gradient.at[j]);
            total_square.at[j] = fma(beta2, total_square.at[j], gradient.at[j] * gradient.at[j]);
            const real direction = total.at[j] / (sqrt(total_square.at[j]) + coefficients.epsilon);
            weights.at[j] -= fma(coefficients.rate, direction, coefficients.decay * weights.at[j]);
        }
        store(optimizer.first_moment + at, total);
        keep(job, optimizer.second_moment + at, total_square);
        return weights;
    }

    // Records the penalty of the weights as they were before the update.
    INLINE void finish() const {
        if (penalty == 0) return;
        const Objective& objective = job.objective;
        const double total = block_sum(squares);
        const long long term = (long long)micro.index * objective.term_count + objective.row_terms + blockIdx.x;
        if (threadIdx.x == 0) objective.terms[term] = micro.batch_rows * penalty / 2 * total;
    }
};

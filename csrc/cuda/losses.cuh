// What follows the last layer: the output function, or a loss and its gradient. A team of threads takes each row.
// A new loss needs a code in arguments.cuh and a case here.

struct Targets {
    const real* values;  // null if the row has a class index
    int label;
    real kept = 1;  // Label smoothing keeps this share of each target,
    real even = 0;  // and adds this to it.

    INLINE real operator[](int j) const { return fma(values ? values[j] : real(j == label), kept, even); }
};

// A row of weight 0 gives 0, even where its output overflowed.
INLINE real weigh(real x, real scale) { return scale > 0 ? x * scale : 0; }

// The loss of one prediction, and its derivative in the prediction.
INLINE real prediction_loss(Loss loss, real setting, real prediction, real y, real& gradient) {
    const real error = prediction - y;
    switch (loss) {
        case SQUARED_ERROR:
            gradient = error;
            return real(0.5) * error * error;
        case ABSOLUTE_ERROR:
            gradient = step(error) - step(-error);
            return fabs(error);
        case HUBER:
            gradient = at_most(setting, at_least(-setting, error));
            return gradient * (error - real(0.5) * gradient);
        case QUANTILE:
            gradient = step(error) * (1 - setting) - step(-error) * setting;
            return gradient * error;
        default:  // LINEAR: how a gradient from outside enters
            gradient = y;
            return y * prediction;
    }
}

// Returns the logarithm of exp(z) or softplus(z), and sets its derivative.
INLINE real log_prediction(Activation output, real z, real& slope) {
    slope = 1;
    if (output == EXP || z < -40) return z;  // There softplus(z) rounds to exp(z), which may underflow.
    const real mean = softplus(z, slope);
    slope /= mean;
    return log(mean);
}

// (end - start) / rate, where end = start exp(rate t). It keeps its digits as the rate goes to 0.
INLINE real growth_over(real rate, real start, real end, real t) {
    const real r = rate * t;
    return fabs(r) < real(0.34) ? start * t * fma(r, polynomial(EXPM1_REST, r), real(1)) : (end - start) / rate;
}

// The loss of a predicted mean m, and its derivative in log(m).
INLINE real half_deviance(Loss loss, real power, real log_mean, real y, real& gradient) {
    const real log_y = log(y > 0 ? y : real(1)), log_ratio = log_mean - log_y;
    if (loss == POISSON) {
        gradient = exponential(log_mean) - y;
        return gradient - y * log_ratio;
    }
    if (loss == GAMMA) {
        gradient = 1 - exponential(-log_ratio);
        return log_ratio - gradient;
    }
    // With a = 2 - power and b = 1 - power, Tweedie's is (m^a - y^a) / a - (y m^b - y^a) / b.
    const real a = 2 - power, b = 1 - power, of_mean = exponential(a * log_mean);
    gradient = of_mean;
    if (y == 0) return of_mean / a;
    const real of_y = exponential(a * log_y), of_both = exponential(fma(b, log_mean, log_y));
    gradient -= of_both;
    return growth_over(a, of_y, of_mean, log_ratio) - growth_over(b, of_y, of_both, log_ratio);
}

// The loss of one raw output z, and its derivative in z.
INLINE real output_loss(Loss loss, Activation output, real setting, real z, real y, real& gradient) {
    real slope, value;
    // The first two belong to one output function each, and are stable only when worked out from z.
    switch (loss) {
        case CROSS_ENTROPY:
            gradient = sigmoid(z) - y;
            return (step(z) - y) * z + log1p(small_exp(-fabs(z)));
        case PERCEPTRON:
            gradient = step(z) - y;
            return gradient * z;
        case POISSON:
        case GAMMA:
        case TWEEDIE:
            value = half_deviance(loss, setting, log_prediction(output, z, slope), y, gradient);
            break;
        default:
            value = prediction_loss(loss, setting, activate(output, z, slope), y, gradient);
    }
    gradient *= slope;
    return value;
}

// Like `row_loss`, after a softmax.
INLINE double softmax_loss(Loss loss, real* z, Targets y, int outputs, real scale, Team team) {
    const Softmax softmax(z, outputs, team);
    double share = 0;
    if (loss == LINEAR) {
        team.for_each(outputs, [&](int j) { share += y[j] * softmax.of(z[j]); });
        const real mean = team.sum(share);
        team.for_each(outputs, [&](int j) { z[j] = weigh(softmax.of(z[j]) * (y[j] - mean), scale); });
        return share;
    }

    // Cross-entropy. Using the targets' own sum keeps the gradient exact where they were rounded.
    real mass = 1;
    if (y.values) {
        double own_mass = 0;
        team.for_each(outputs, [&](int j) { own_mass += y[j]; });
        mass = team.sum(own_mass);
    }
    const real log_total = log(softmax.total);
    team.for_each(outputs, [&](int j) {
        share += y[j] * (softmax.largest - z[j] + log_total);
        z[j] = weigh(softmax.of(z[j]) * mass - y[j], scale);
    });
    return share;
}

// Returns this thread's share of a row's loss, and replaces the raw outputs z with `scale` times its gradient.
INLINE double row_loss(const Objective& objective, real* z, Targets y, int outputs, real scale, Team team) {
    if (objective.loss == CROSS_ENTROPY) {
        y.kept = 1 - objective.settings[0];
        y.even = objective.settings[0] / (objective.output == SOFTMAX ? outputs : 2);
    }
    if (objective.output == SOFTMAX) return softmax_loss(objective.loss, z, y, outputs, scale, team);
    double share = 0;
    team.for_each(outputs, [&](int j) {
        real gradient;
        share += output_loss(objective.loss, objective.output, objective.settings[j], z[j], y[j], gradient);
        z[j] = weigh(gradient, scale);
    });
    return share;
}

INLINE void flag_overflow(const Objective& objective, real x) {
    if (objective.overflowed && !is_finite(x)) *objective.overflowed = 1;
}

// Replaces a row's raw outputs with its predictions.
INLINE void apply_output(const Objective& objective, real* z, int outputs, Team team) {
    team.for_each(outputs, [&](int j) { flag_overflow(objective, z[j]); });
    if (objective.output == SOFTMAX) {
        const Softmax softmax(z, outputs, team);
        team.for_each(outputs, [&](int j) { z[j] = softmax.of(z[j]); });
        return;
    }
    team.for_each(outputs, [&](int j) {
        real slope;
        z[j] = activate(objective.output, z[j], slope);
        flag_overflow(objective, z[j]);
    });
}

// Where a row of the micro-batch is in the data.
INLINE long long source_row(const Data& data, const Step& step, int row) {
    return data.order ? data.order[step.first_row + row] : step.first_row + row;
}

INLINE Targets targets_of(const Data& data, long long source, int width) {
    return {data.labels ? nullptr : data.targets + source * width, data.labels ? data.labels[source] : 0};
}

// Turns a block's rows of raw outputs into predictions, or else into deltas and one term of the loss.
INLINE void score_rows(const Job& job, MicroBatch micro, real* raw, long long stride, int first_row, int rows) {
    const Objective& objective = job.objective;
    const Data& data = job.data;
    const Team team(objective.lanes);
    const int row = threadIdx.x / team.size, outputs = job.tensors[job.depth].width;
    if (objective.loss == NO_LOSS) {
        if (row < rows) apply_output(objective, raw + row * stride, outputs, team);
        return;
    }

    double loss = 0;
    if (row < rows) {
        const long long source = source_row(data, job.steps[micro.index], first_row + row);
        const Targets y = targets_of(data, source, outputs);
        const double weight = data.weight_scale * (data.sample_weights ? data.sample_weights[source] : 1);
        const double share = row_loss(objective, raw + row * stride, y, outputs, weight / micro.batch_rows, team);
        if (weight > 0) loss = weight * share;
    }
    loss = block_sum(loss);
    if (threadIdx.x == 0) objective.terms[(long long)micro.index * objective.term_count + blockIdx.x] = loss;
}

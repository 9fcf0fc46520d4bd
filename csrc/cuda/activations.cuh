// Activations and their slopes. A new one needs a code in arguments.cuh and a case in `activate`.
//
// These are the CPU's formulas and coefficients (csrc/kernels/elementary.pxi explains them), not CUDA's library's.
// They use only IEEE arithmetic, so the errors that the tests measure on the emulator are those of the hardware.
// The one exception is the library's log1p in `softplus`, which is within 1 ULP on both.

#if FM_FLOAT64
INLINE real power_of_two(int n) { return __longlong_as_double((unsigned long long)(n + 1023) << 52); }
INLINE real leading_half(real x) { return __longlong_as_double(__double_as_longlong(x) >> 27 << 27); }
#else
INLINE real power_of_two(int n) { return __int_as_float((unsigned)(n + 127) << 23); }
INLINE real leading_half(real x) { return __int_as_float(__float_as_int(x) >> 12 << 12); }
#endif

constexpr int LIFT = 100;  // tiny exponentials are carried times 2^LIFT, so that they keep their digits
constexpr real LEAK = 0.01;

// Unlike fmax and fmin, these let a NaN through.
INLINE real at_least(real bound, real x) { return x < bound ? bound : x; }
INLINE real at_most(real bound, real x) { return x > bound ? bound : x; }

INLINE real step(real z) { return z > 0 ? 1 : 0; }
INLINE real relu(real z) { return at_least(0, z); }
INLINE real unlift(real x) { return x * power_of_two(-LIFT); }

template <int TERMS>
INLINE real polynomial(const real (&coefficients)[TERMS], real x) {
    real total = coefficients[0];
#pragma unroll
    for (int i = 1; i < TERMS; i++) total = fma(total, x, coefficients[i]);
    return total;
}

// Returns r and sets `twos` so that exp(x) = 2^twos exp(r), with |r| at most log(2) / 2.
INLINE real split_exp(real x, int& twos) {
    const real whole = rint(x * real(1.4426950408889634));  // 1 / log(2)
    twos = x == x ? (int)whole : 0;
    return fma(whole, real(-LN2_LOW), fma(whole, real(-LN2_HIGH), x));
}

INLINE real small_expm1(real r) { return fma(r * r, polynomial(EXPM1_REST, r), r); }

// exp(x) 2^shift, which must be a normal number.
INLINE real scaled_exp(real x, int shift) {
    int twos;
    const real rest = small_expm1(split_exp(x, twos)), scale = power_of_two(twos + shift);
    return fma(rest, scale, scale);
}

INLINE real lifted_exp(real x) { return scaled_exp(at_least(-EXP_LIMIT, x), LIFT); }  // for x <= 0
INLINE real small_exp(real x) { return unlift(lifted_exp(x)); }                       // likewise

INLINE real exponential(real x) {
    const int shift = x < 0 ? LIFT : -LIFT;
    return scaled_exp(at_most(EXP_LIMIT, at_least(-EXP_LIMIT, x)), shift) * power_of_two(-shift);
}

INLINE real sigmoid(real z) {
    const real small = small_exp(-fabs(z));
    return (z < 0 ? small : 1) / (1 + small);
}

// exp(x) - 1, for |x| <= 40.
INLINE real exp_minus_one(real x) {
    int twos;
    const real rest = small_expm1(split_exp(x, twos)), scale = power_of_two(twos);
    return fma(rest, scale, scale - 1);
}

// tanh |z| = t / (t + 2) with t = exp(2 |z|) - 1, which is accurate near 0. From 20 on it rounds to 1.
INLINE real hyperbolic_tangent(real z) {
    const real t = exp_minus_one(2 * at_most(20, fabs(z)));
    return copysign(t / (t + 2), z);
}

// cos(2 pi turns), within a few roundings of 1. Counting in turns makes the reduction exact.
INLINE real cosine_of_turns(real turns) {
    const real a = real(0.25) - fabs(turns - rint(turns));
    return a * polynomial(TURN_SINE, a * a);
}

// With z = n pi + r, the sine and the cosine are those of r, negated if n is odd.
INLINE real sine(real z, real& cosine) {
    // CUDA's own sine needs a stack frame, which every kernel would pay for. Taking whole turns away in float64 moves
    // z by less than one rounding of it.
    if (fabs(z) > SINE_LIMIT) z = remainder(double(z), 6.283185307179586);
    const real n = rint(z * real(0.3183098861837907));  // 1 / pi
    real r = z;
#pragma unroll
    for (int i = 0; i < PI_PARTS_TERMS; i++) r = fma(n, -PI_PARTS[i], r);
    const real sign = n == 2 * rint(n / 2) ? 1 : -1, square = r * r;
    cosine = sign * fma(square, polynomial(COSINE_REST, square), real(1));
    return sign * at_most(1, at_least(-1, fma(r * square, polynomial(SINE_REST, square), r)));
}

INLINE real elu(real z) { return z < 0 ? exp_minus_one(at_least(-40, z)) : z; }

INLINE real softplus(real z, real& slope) {
    slope = sigmoid(z);
    return relu(z) + log1p(small_exp(-fabs(z)));
}

// relu(z) - a t(a) at a = |z|, and its slope. The arguments are a, t(a) and the derivative of a t(a).
INLINE real gated(real z, real size, real lifted_tail, real lifted_slope, real& slope) {
    slope = z < 0 ? unlift(lifted_slope) : 1 - unlift(lifted_slope);
    return relu(z) - unlift(size * lifted_tail);
}

INLINE real silu(real z, real& slope) {
    const real size = at_most(EXP_LIMIT, fabs(z)), lifted = lifted_exp(-size);
    const real complement = 1 / (1 + unlift(lifted)), lifted_tail = lifted * complement;
    return gated(z, size, lifted_tail, lifted_tail * (1 - size * complement), slope);
}

INLINE real mish(real z, real& slope) {
    const real size = at_most(EXP_LIMIT, fabs(z)), lifted = lifted_exp(-size), s = unlift(lifted);
    const real factor = z < 0 ? s + 2 : s + s, inverse = 1 / fma(s, factor, z < 0 ? 2 : factor + 1);
    const real lifted_tail = lifted * factor * inverse;
    const real lifted_density = lifted * (z < 0 ? 4 : 4 * s) * (s + 1) * inverse * inverse;
    const real value = gated(z, size, lifted_tail, lifted_tail - size * lifted_density, slope);
    return z < 0 ? value : z * (1 - unlift(lifted_tail));  // For a tiny z, the GPU would flush z t to 0.
}

INLINE real gelu(real z, real& slope) {
    // A rounded square would cost size^2 / 2 ULP in the exponential, so it enters in two parts.
    int twos;
    const real size = at_most(TAIL_LIMIT, fabs(z)), high = leading_half(size);
    const real r = split_exp(high * high * real(-0.5), twos), low = (high - size) * (high + size) * real(0.5);
    const real scale = power_of_two(twos + LIFT), bell = fma(small_expm1(r + low), scale, scale);
    const real inverse = 1 / (size + TAIL_PIVOT), density = bell * real(0.3989422804014327);  // 1 / sqrt(2 pi)
    const real lifted_tail = bell * inverse * polynomial(NORMAL_TAIL, fma(size, inverse, real(-0.5)));
    return gated(z, size, lifted_tail, lifted_tail - size * density, slope);
}

// The slopes of the activations that `activate` returns from at once must be saved instead.
INLINE real slope_from_value(Activation kind, real value) {
    switch (kind) {
        case RELU: return step(value);
        case LEAKY_RELU: return value > 0 ? 1 : LEAK;
        case SIGMOID: return value * (1 - value);
        case TANH: return (1 - value) * (1 + value);
        case ELU: return at_most(0, value) + 1;
        case EXP: return value;
        case STEP: return 0;
        default: return 1;
    }
}

// Returns the activation of z and sets its derivative there.
INLINE real activate(Activation kind, real z, real& slope) {
    real value = z;
    switch (kind) {
        case GELU: return gelu(z, slope);
        case SILU: return silu(z, slope);
        case SINE: return sine(z, slope);
        case SOFTPLUS: return softplus(z, slope);
        case MISH: return mish(z, slope);
        case ELU: value = elu(z); break;
        case RELU: value = relu(z); break;
        case LEAKY_RELU: value = z < 0 ? z * LEAK : z; break;
        case SIGMOID: value = sigmoid(z); break;
        case TANH: value = hyperbolic_tangent(z); break;
        case EXP: value = exponential(z); break;
        case STEP: value = z == z ? step(z) : z; break;
        default: break;
    }
    slope = slope_from_value(kind, value);
    return value;
}

// The softmax of one row.
struct Softmax {
    real largest, total;

    INLINE Softmax(const real* z, int count, Team team) {
        real own_largest = -REAL_MAX;
        team.for_each(count, [&](int j) { own_largest = fmax(own_largest, z[j]); });
        largest = team.largest(own_largest);
        double own_total = 0;  // wide, or thousands of small terms would be lost beside a large one
        team.for_each(count, [&](int j) { own_total += small_exp(z[j] - largest); });
        total = team.sum(own_total);
    }

    INLINE real of(real z) const { return small_exp(z - largest) / total; }
};

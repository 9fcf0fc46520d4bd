// Activations and their slopes. A new one needs a code in arguments.cuh and a case in `activate`.
//
// These are the CPU's formulas and coefficients (csrc/kernels/elementary.pxi explains them), not CUDA's library's.
// They use only IEEE arithmetic, so the errors that the tests measure on the emulator are those of the hardware.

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

// tanh |z| = t / (t + 2) with t = exp(2 |z|) - 1, which is accurate near 0. From 20 on it rounds to 1.
INLINE real hyperbolic_tangent(real z) {
    int twos;
    const real rest = small_expm1(split_exp(2 * at_most(20, fabs(z)), twos)), scale = power_of_two(twos);
    const real t = fma(rest, scale, scale - 1);
    return copysign(t / (t + 2), z);
}

// cos(2 pi turns), within a few roundings of 1. Counting in turns makes the reduction exact.
INLINE real cosine_of_turns(real turns) {
    const real a = real(0.25) - fabs(turns - rint(turns));
    return a * polynomial(TURN_SINE, a * a);
}

// z F(z) and its slope, for a distribution function F with F(-z) = 1 - F(z). The arguments are F and the slope at -|z|.
INLINE real gated(real z, real size, real lifted_tail, real lifted_slope, real& slope) {
    slope = z < 0 ? unlift(lifted_slope) : 1 - unlift(lifted_slope);
    return relu(z) - unlift(size * lifted_tail);
}

INLINE real silu(real z, real& slope) {
    const real size = at_most(EXP_LIMIT, fabs(z)), lifted = lifted_exp(-size);
    const real complement = 1 / (1 + unlift(lifted)), lifted_tail = lifted * complement;
    return gated(z, size, lifted_tail, lifted_tail * (1 - size * complement), slope);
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

// For all but GELU and SiLU, whose slopes must be saved.
INLINE real slope_from_value(Activation kind, real value) {
    switch (kind) {
        case RELU: return step(value);
        case LEAKY_RELU: return value > 0 ? 1 : LEAK;
        case SIGMOID: return value * (1 - value);
        case TANH: return (1 - value) * (1 + value);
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

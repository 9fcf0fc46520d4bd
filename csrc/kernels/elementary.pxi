# exp, log and their relatives, on vectors. NaN in gives NaN out.

cdef extern from "kernels/coefficients.h" nogil:
    const real LN2_HIGH, LN2_LOW, EXP_LIMIT, TAIL_LIMIT, TAIL_PIVOT, SINE_LIMIT
    const real* EXPM1_REST
    const real* LOG_REST
    const real* NORMAL_TAIL
    const real* TURN_SINE
    const real* PI_PARTS
    const real* SINE_REST
    const real* COSINE_REST
    enum:
        EXPM1_REST_TERMS
        LOG_REST_TERMS
        NORMAL_TAIL_TERMS
        TURN_SINE_TERMS
        PI_PARTS_TERMS
        SINE_REST_TERMS
        COSINE_REST_TERMS

cdef extern from "<math.h>" nogil:
    const double M_LOG2E, M_PI, M_1_PI, M_SQRT2, M_SQRT1_2, M_2_SQRTPI
    double sin(double x)
    double cos(double x)

cdef enum:
    # Tiny exponentials are carried times 2^LIFT until the last multiplication, so that they keep their digits.
    LIFT = 100


cdef inline vec polynomial(const real* coefficients, int terms, vec x) noexcept nogil:
    cdef vec total = vset(coefficients[0])
    cdef int i
    for i in range(1, terms):
        total = vfma(total, x, vset(coefficients[i]))
    return total


cdef inline vec split_exp(vec x, vec* twos) noexcept nogil:
    """Return r and set `twos` so that exp(x) = 2^twos exp(r), with |r| at most log(2) / 2."""
    twos[0] = vfma(x, vset(M_LOG2E), vset(ROUNDER)) - vset(ROUNDER)
    return vfma(twos[0], vset(-LN2_LOW), vfma(twos[0], vset(-LN2_HIGH), x))


cdef inline vec small_expm1(vec r) noexcept nogil:
    return vfma(r * r, polynomial(EXPM1_REST, EXPM1_REST_TERMS, r), r)


cdef inline vec scaled_exp(vec x, vec shift) noexcept nogil:
    """exp(x) 2^shift, which must be a normal number."""
    cdef vec twos
    cdef vec rest = small_expm1(split_exp(x, &twos)), scale = vpow2(twos + shift)
    return vfma(rest, scale, scale)


cdef inline vec lifted_exp(vec x) noexcept nogil:
    """exp(x) 2^LIFT, for x <= 0."""
    return scaled_exp(vmax(vset(-EXP_LIMIT), x), vset(LIFT))


cdef inline vec unlift(vec x) noexcept nogil:
    return x * vpow2(vset(-LIFT))


cdef inline vec vexp(vec x) noexcept nogil:
    cdef vec shift = vwhere(vless(x, vset(0)), vset(LIFT), vset(-LIFT))
    return scaled_exp(vmin(vset(EXP_LIMIT), vmax(vset(-EXP_LIMIT), x)), shift) * vpow2(-shift)


cdef inline vec vexpm1(vec x) noexcept nogil:
    """exp(x) - 1, for |x| <= 40."""
    cdef vec twos
    cdef vec rest = small_expm1(split_exp(x, &twos)), scale = vpow2(twos)
    return vfma(rest, scale, scale - vset(1))


cdef inline vec vtanh(vec x) noexcept nogil:
    # tanh |x| = t / (t + 2) with t = exp(2 |x|) - 1, which is accurate near 0. From 20 on it rounds to 1.
    cdef vec size = vmin(vset(20), vabs(x)), t = vexpm1(size + size)
    return vwith_sign_of(t / (t + vset(2)), x)


cdef inline vec vlog(vec x) noexcept nogil:
    """log(x), for a positive normal x."""
    cdef vec mantissa = vmantissa(x)
    cdef vbits high = vless(vset(M_SQRT2), mantissa)
    cdef vec twos = vexponent(x) + vwhere(high, vset(1), vset(0))
    mantissa = vwhere(high, mantissa * vset(0.5), mantissa)
    cdef vec s = (mantissa - vset(1)) / (mantissa + vset(1))
    cdef vec rest = vfma(s * s * s, polynomial(LOG_REST, LOG_REST_TERMS, s * s), s + s)
    # x - x is 0, or NaN for the NaN that the bit operations above have lost.
    return vfma(twos, vset(LN2_HIGH), vfma(twos, vset(LN2_LOW), rest)) + (x - x)


cdef inline vec vlog1p(vec x) noexcept nogil:
    """log(1 + x), for x in [0, 1]. The second term returns what the sum rounded away."""
    cdef vec rounded = vset(1) + x
    return vlog(rounded) + (x - (rounded - vset(1))) / rounded


cdef inline vec vround(vec x) noexcept nogil:
    return (x + vset(ROUNDER)) - vset(ROUNDER)


cdef inline vec cosine_of_turns(vec turns) noexcept nogil:
    """cos(2 pi turns), within a few roundings of 1. Counting in turns makes the reduction exact."""
    cdef vec a = vset(0.25) - vabs(turns - vround(turns))
    return a * polynomial(TURN_SINE, TURN_SINE_TERMS, a * a)


cdef inline vec vsincos(vec x, vec* cosine) noexcept nogil:
    """Return sin(x) and set cos(x). With x = n pi + r, they are those of r, negated if n is odd."""
    cdef vec n = vround(x * vset(M_1_PI)), r = x
    cdef int i
    for i in range(PI_PARTS_TERMS):
        r = vfma(n, vset(-PI_PARTS[i]), r)
    cdef vec half = n * vset(0.5), sign = vfma(vabs(half - vround(half)), vset(-4), vset(1)), square = r * r
    cdef vec sine = sign * vmin(vset(1), vmax(vset(-1), vfma(
        r * square, polynomial(SINE_REST, SINE_REST_TERMS, square), r
    )))
    cosine[0] = sign * vfma(square, polynomial(COSINE_REST, COSINE_REST_TERMS, square), vset(1))
    if vnonzeros(vmax(vabs(x) - vset(SINE_LIMIT), vset(0))):
        cosine[0] = beyond_sine_limit(cos, x, cosine[0])
        return beyond_sine_limit(sin, x, sine)
    return sine


cdef vec beyond_sine_limit(double (*function)(double) noexcept nogil, vec x, vec result) noexcept nogil:
    """Replace the results for huge x with the C library's, which knows enough digits of pi."""
    cdef real arguments[LANES]
    cdef real results[LANES]
    cdef int lane
    vstore(arguments, x)
    vstore(results, result)
    for lane in range(LANES):
        if not -SINE_LIMIT <= arguments[lane] <= SINE_LIMIT:
            results[lane] = function(arguments[lane])
    return vload(results)


cdef inline vec lifted_normal_tail(vec size, vec* density) noexcept nogil:
    """Return Phi(-size) 2^LIFT and set the normal density times 2^LIFT, for size in [0, TAIL_LIMIT]."""
    # A rounded square would cost size^2 / 2 ULP in the exponential, so it enters in two parts.
    cdef vec twos, high = vleading_half(size)
    cdef vec r = split_exp(high * high * vset(-0.5), &twos)
    cdef vec low = (high - size) * (high + size) * vset(0.5), scale = vpow2(twos + vset(LIFT))
    cdef vec bell = vfma(small_expm1(r + low), scale, scale)
    cdef vec inverse = vset(1) / (size + vset(TAIL_PIVOT))
    density[0] = bell * vset(0.5 * M_SQRT1_2 * M_2_SQRTPI)
    return bell * inverse * polynomial(NORMAL_TAIL, NORMAL_TAIL_TERMS, vfma(size, inverse, vset(-0.5)))

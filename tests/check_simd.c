/* Checks one header's operations against scalar code. test_builds.py compiles and runs it. */
#include <math.h>
#include <stdio.h>

#include FM_SIMD_HEADER

static int failures;

static void expect(const char *name, int lane, real actual, real expected) {
    if (isnan(expected) ? isnan(actual) : actual == expected && !signbit(actual) == !signbit(expected)) return;
    printf("%s, lane %d: %a is not %a\n", name, lane, (double)actual, (double)expected);
    failures++;
}

#define CHECK(vector, scalar) \
    for (int i = 0; i < LANES; i++) expect(#vector, i, (vector)[i], scalar)

int main(void) {
    /* Few digits each, so that a * b + c is exact whether or not it is fused. */
    static volatile real samples[] = {0, -0.0, 1, -2.5, 3.25, 1024, -0.125, 7, INFINITY, -INFINITY, NAN};
    enum { COUNT = sizeof samples / sizeof *samples };
    for (int first = 0; first < COUNT; first++)
        for (int gap = 0; gap < COUNT; gap++) {
            real memory[LANES + 1], *x = memory + 1, y[LANES], z[LANES];
            for (int i = 0; i < LANES; i++) {
                x[i] = samples[(first + i) % COUNT];
                y[i] = samples[(first + gap + i) % COUNT];
            }
            vec a = vload(x), b = vload(y);
            vstore(z, a);
            CHECK(z, x[i]);
            CHECK(vset(x[0]), x[0]);
            CHECK(vfma(a, b, vset(0.5)), x[i] * y[i] + (real)0.5);
            CHECK(vaccumulate(vset(0.5), a, b), x[i] * y[i] + (real)0.5);
            CHECK(vsqrt(a), (real)sqrt(x[i]));
            CHECK(vmin(a, b), x[i] < y[i] ? x[i] : y[i]);
            CHECK(vmax(a, b), x[i] > y[i] ? x[i] : y[i]);
            CHECK(vwhere(vless(a, b), vset(1), b), x[i] < y[i] ? 1 : y[i]);
            CHECK(vwhere(visnan(a), vset(1), b), isnan(x[i]) ? 1 : y[i]);
            for (int i = 0; i < LANES; i++) expect("vnonzeros(a)", i, vnonzeros(a) >> i & 1, x[i] != 0);
            expect("vnonzeros(a), past the lanes", LANES, vnonzeros(a) >> LANES, 0);
            CHECK(vabs(a), (real)fabs(x[i]));
            CHECK(vwith_sign_of(vabs(a), b), (real)copysign(x[i], y[i]));
        }

    vec count = vtop_24_bits(vcount_from(3) << 8);
    CHECK(count, 3 + i);
    CHECK(vtop_24_bits(vcount_from(UINT32_MAX - LANES)), 0xFFFFFF);
    CHECK(vpow2(count - 10), (real)ldexp(1, i - 7));
    CHECK(vexponent(count / 8), (real)ilogb((3 + i) / 8.0));
    CHECK(vmantissa(count), (real)ldexp(3 + i, -ilogb(3 + i)));
    CHECK(vleading_half(vset(1.5) + count * (real)ldexp(1, -MANTISSA_BITS)), 1.5);

    vec square[LANES];
    for (int row = 0; row < LANES; row++) square[row] = count + (real)(100 * row);
    vtranspose(square);
    for (int row = 0; row < LANES; row++) CHECK(square[row], 3 + row + 100 * i);

    printf("%d failures in %d lanes\n", failures, LANES);
    return failures != 0;
}

"""Fit the polynomials of elementary.pxi: ``python fit_coefficients.py > coefficients.h``."""

from collections.abc import Callable

import mpmath as mp

mp.mp.dps = 60
TAIL_PIVOT = 4


def expm1_rest(r: mp.mpf) -> mp.mpf:
    """Return P(r) in exp(r) - 1 = r + r^2 P(r)."""
    return (mp.expm1(r) - r) / r**2


def log_rest(square: mp.mpf) -> mp.mpf:
    """Return P(s^2) in log((1 + s) / (1 - s)) = 2 s + s^3 P(s^2)."""
    s = mp.sqrt(square)
    return 2 * (mp.atanh(s) - s) / s**3


def normal_tail(t: mp.mpf) -> mp.mpf:
    """Return P(t) in Phi(-a) = exp(-a^2 / 2) P(t) / (a + pivot), where t = a / (a + pivot)."""
    a = TAIL_PIVOT * t / (1 - t)
    return mp.ncdf(-a) * mp.exp(a * a / 2) * (a + TAIL_PIVOT)


def turn_sine(square: mp.mpf) -> mp.mpf:
    """Return P(a^2) in sin(2 pi a) = a P(a^2)."""
    return 2 * mp.pi * mp.sincpi(2 * mp.sqrt(square))


def sine_rest(square: mp.mpf) -> mp.mpf:
    """Return P(r^2) in sin(r) = r + r^3 P(r^2)."""
    return (mp.sinc(mp.sqrt(square)) - 1) / square


def cosine_rest(square: mp.mpf) -> mp.mpf:
    """Return P(r^2) in cos(r) = 1 + r^2 P(r^2)."""
    return (mp.cos(mp.sqrt(square)) - 1) / square


def print_fit(name: str, function: Callable[[mp.mpf], mp.mpf], low: float, high: float, terms: int) -> None:
    """Print a Chebyshev interpolant as a C array, highest power first."""
    coefficients, error = mp.chebyfit(function, [low, high], terms, error=True)
    print(f"/* On [{float(low):.4f}, {float(high):.4f}], within {float(error):.1e}. */")
    print_array(name, coefficients)


def print_array(name: str, numbers: list[mp.mpf]) -> None:
    """Print a C array and its length."""
    print(f"#define {name}_TERMS {len(numbers)}\nstatic const real {name}[] = {{")
    for start in range(0, len(numbers), 4):
        print("    " + " ".join(f"{float(number)!r}," for number in numbers[start : start + 4]))
    print("};")


def print_pi_parts(digits: int) -> None:
    """Print pi as a sum of four. The first three leave half their digits empty, so that their multiples are exact."""
    parts: list[mp.mpf] = []
    for _ in range(3):
        rest = mp.pi - sum(parts)
        with mp.workprec(digits // 2):
            parts.append(+rest)
    print(f"#define SINE_LIMIT {3 * 2 ** (digits // 2)} /* up to here, the multiples of PI_PARTS are exact */")
    print_array("PI_PARTS", [*parts, mp.pi - sum(parts)])


def print_constants(*, digits: int, terms: tuple[int, ...], exp_limit: int, tail_limit: int) -> None:
    """Print everything for the float type with `digits` binary digits."""
    # Leaving 12 digits empty makes the product with any exponent exact.
    ln2_high = mp.floor(mp.ln2 * 2 ** (digits - 12)) / 2 ** (digits - 12)
    print(f"#define LN2_HIGH {float(ln2_high)!r}\n#define LN2_LOW {float(mp.ln2 - ln2_high)!r}")
    print(f"#define EXP_LIMIT {exp_limit} /* EXP_LIMIT exp(-EXP_LIMIT) rounds to 0 */")
    print(f"#define TAIL_LIMIT {tail_limit} /* so does the normal density here, times TAIL_LIMIT */")
    print_fit("EXPM1_REST", expm1_rest, -0.3466, 0.3467, terms[0])
    print_fit("LOG_REST", log_rest, 1e-20, 0.02944, terms[1])
    # Centred on t = 1/2, which keeps the coefficients small.
    print_fit(
        "NORMAL_TAIL", lambda u: normal_tail(u + 0.5), -0.5, tail_limit / (tail_limit + TAIL_PIVOT) - 0.5, terms[2]
    )
    print_fit("TURN_SINE", turn_sine, 0, 0.0625, terms[3])
    print_pi_parts(digits)
    # A little past (pi / 2)^2, since the multiple of pi is chosen from a rounded quotient.
    print_fit("SINE_REST", sine_rest, 1e-20, 2.475, terms[4])
    print_fit("COSINE_REST", cosine_rest, 1e-20, 2.475, terms[5])


if __name__ == "__main__":
    print("/* Written by fit_coefficients.py, which defines each polynomial. */\n#pragma once")
    print(f"#define TAIL_PIVOT {TAIL_PIVOT}\n#if FM_FLOAT64")
    print_constants(digits=53, terms=(11, 7, 23, 9, 8, 8), exp_limit=760, tail_limit=39)
    print("#else")
    print_constants(digits=24, terms=(5, 3, 10, 5, 5, 5), exp_limit=120, tail_limit=15)
    print("#endif")

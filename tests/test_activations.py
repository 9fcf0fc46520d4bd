"""Each activation's error in units in the last place, against 40-digit arithmetic."""

from functools import cache

import fusedmlp as fm
import gpus
import mpmath
import numpy as np
import pytest
import reference
from scipy.special import softmax
from support import flushes_subnormals

pytestmark = pytest.mark.parametrize("device", gpus.backends(["planned"]), indirect=True)

# name: (the exact function, the budget in ULP)
BUDGETS = {
    "identity": (lambda x: x, 0),
    "relu": (lambda x: max(x, 0), 0),
    "step": (lambda x: int(x > 0), 0),
    "leaky_relu": (lambda x: max(x, x / 100), 1),
    "exp": (mpmath.exp, 1.5),
    "sigmoid": (lambda x: 1 / (1 + mpmath.exp(-x)), 3),
    "tanh": (mpmath.tanh, 3),
    "silu": (lambda x: x / (1 + mpmath.exp(-x)), 4),
    "elu": (lambda x: x if x > 0 else mpmath.expm1(x), 1.5),
    "sine": (mpmath.sin, 3),
    "softplus": (lambda x: mpmath.log1p(mpmath.exp(x)), 4),
    "mish": (lambda x: x * mpmath.tanh(mpmath.log1p(mpmath.exp(x))), 6),
    "gelu": (lambda x: x * mpmath.ncdf(x), 6),
}


@cache
def exact_values(name, dtype):
    """Points through all the ranges, subnormal results included, and the values there in two parts."""
    generator, info = np.random.default_rng(0), np.finfo(dtype)
    sizes = np.concatenate(
        [
            generator.uniform(0, 2, 800),
            generator.uniform(0, 40, 1200),
            generator.uniform(0, -1.1 * np.log(float(info.smallest_subnormal)), 800),
            np.geomspace(float(info.smallest_subnormal), 1, 300),
        ]
    )
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    x = x[x < np.log(float(info.max))] if name == "exp" else x
    with mpmath.workdps(40):
        exact = [BUDGETS[name][0](mpmath.mpf(float(point))) for point in x]
        nearest = np.array([float(value) for value in exact]).astype(dtype)
        ulp = np.spacing(abs(nearest))
        rest = [
            float((value - float(near)) / mpmath.mpf(float(u)))
            for value, near, u in zip(exact, nearest, ulp, strict=True)
        ]
    return x, nearest, ulp, np.array(rest)


@pytest.mark.parametrize("name", reference.FUNCTIONS)
def test_error_is_within_its_budget(name, dtype, device):
    x, nearest, ulp, rest = exact_values(name, dtype)
    result = getattr(fm.kernels, name)(x, device=device)
    assert result.dtype == dtype
    tiny = np.finfo(dtype).smallest_normal
    flushed = flushes_subnormals(device, dtype) & ((abs(x) < tiny) | (abs(nearest) <= tiny))
    assert abs((result - nearest)[~flushed] / ulp[~flushed] - rest[~flushed]).max() <= BUDGETS[name][1]
    at_zero = reference.FUNCTIONS[name][0](np.zeros(1)).astype(dtype)
    assert (abs(result - np.where(abs(x) < tiny, at_zero, nearest))[flushed] <= tiny).all()


@pytest.mark.parametrize("name", reference.FUNCTIONS)
def test_slopes_are_within_a_few_roundings(name, dtype, device):
    x = np.linspace(-30, 30, 6001).astype(dtype)
    expected = reference.FUNCTIONS[name][1](x.astype(float))
    eps = np.finfo(dtype).eps
    slopes = getattr(fm.kernels, name)(x, derivative=True, device=device)
    np.testing.assert_allclose(slopes, expected, rtol=2 * eps, atol=3 * eps)


@pytest.mark.parametrize("name", [name for name in reference.FUNCTIONS if name != "sine"])
def test_extremes(name, dtype, device):
    big, inf = np.finfo(dtype).max, np.inf
    function, x = getattr(fm.kernels, name), np.array([-inf, -big, 0, big, inf, np.nan], dtype)
    values = {
        "identity": [-inf, -big, 0, big, inf],
        "leaky_relu": [-inf, -big * x.dtype.type(0.01), 0, big, inf],
        "exp": [0, 0, 1, inf, inf],
        "sigmoid": [0, 0, 0.5, 1, 1],
        "tanh": [-1, -1, 0, 1, 1],
        "step": [0, 0, 0, 1, 1],
        "elu": [-1, -1, 0, big, inf],
        "softplus": [0, 0, x.dtype.type(np.log(2)), big, inf],
    }.get(name, [0, 0, 0, big, inf])
    np.testing.assert_array_equal(function(x, device=device), [*values, np.nan])
    with np.errstate(over="ignore"):
        slopes = reference.FUNCTIONS[name][1](np.array([-1e4, -1e4, 0, 1e4, 1e4]))
    np.testing.assert_allclose(function(x, derivative=True, device=device), [*slopes, np.nan], rtol=2e-7)


def test_the_sine_keeps_its_digits_beside_multiples_of_pi(dtype, device):
    x = (np.arange(-3900, 3900) * np.pi).astype(dtype)
    np.testing.assert_allclose(fm.kernels.sine(x, device=device), np.sin(x.astype(float)), rtol=3 * np.finfo(dtype).eps)


@pytest.mark.parametrize(("derivative", "function"), [(False, np.sin), (True, np.cos)])
def test_the_sine_of_any_size(derivative, function, dtype, device):
    info = np.finfo(dtype)
    x = np.random.default_rng(0).permutation([*np.geomspace(1, 1e30, 2000), *-np.geomspace(1, 1e9, 2000), info.max])
    x = x.astype(dtype)
    result = fm.kernels.sine(x, derivative=derivative, device=device)
    rounding_of_x = 0 if device == "cpu" else abs(x.astype(float)) * 2.0**-53
    assert (abs(result - function(x.astype(float))) <= 3 * info.eps + rounding_of_x).all()
    assert abs(result).max() <= 1
    not_finite = np.array([-np.inf, np.inf, np.nan], dtype)
    assert np.isnan(fm.kernels.sine(not_finite, derivative=derivative, device=device)).all()


def test_every_length_and_thread_count_gives_the_same_values(dtype, device):
    x = np.random.default_rng(0).normal(size=40_001).astype(dtype)
    whole = fm.kernels.gelu(x, n_threads=1, device=device)
    np.testing.assert_array_equal(fm.kernels.gelu(x, n_threads=3, device=device), whole)
    for length in range(35):
        np.testing.assert_array_equal(fm.kernels.gelu(x[1 : 1 + length], device=device), whole[1 : 1 + length])


def test_shapes_are_kept(device):
    x = np.arange(-12, 12).reshape(2, 3, 4).T
    np.testing.assert_array_equal(fm.kernels.relu(x, device=device), np.maximum(x, 0))
    assert fm.kernels.sigmoid(0, device=device).shape == ()


@pytest.mark.parametrize("columns", [1, 2, 7, 31, 32, 33, 100])
def test_softmax(columns, dtype, device):
    for rows in (1, 3, 8, 16, 17):
        # Quarters, so that taking away the largest is exact.
        x = np.random.default_rng(rows).integers(-80, 80, (2, rows, columns)) / 4 + 1000
        result = fm.kernels.softmax(x.astype(dtype), device=device)
        np.testing.assert_allclose(result, softmax(x, axis=-1), rtol=6 * np.finfo(dtype).eps)


def test_softmax_keeps_many_small_terms(device):
    x = np.r_[0, np.full(50_000, -17.0)]
    assert fm.kernels.softmax(x.astype(np.float32), device=device)[0] == pytest.approx(softmax(x)[0], rel=5e-5)


def test_softmax_at_the_extremes(dtype, device):
    big = np.finfo(dtype).max
    result = fm.kernels.softmax(np.array([[big, -big], [-np.inf, 0], [np.nan, 0], [0, np.nan]], dtype), device=device)
    np.testing.assert_array_equal(result, [[1, 0], [0, 1], [np.nan] * 2, [np.nan] * 2])

"""Networks, data and comparisons that the tests share."""

import os
import subprocess
import sys
import textwrap
from itertools import cycle

import fusedmlp as fm
import numpy as np
import pytest
from fusedmlp._architecture.architecture import OUTPUTS
from fusedmlp.layers import ACTIVATIONS

HIDDEN = list(ACTIVATIONS)
FUNCTIONS = list(zip(HIDDEN, cycle(OUTPUTS)))  # every activation and every output, but not every pair
# Every output with every loss that may follow it.
OBJECTIVES = [(output, kind()) for kind in fm.losses.BY_NAME.values() for output in kind.outputs]
# Below, at and above a vector and a panel of every build, in both float types.
EDGE_WIDTHS = [1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 47, 48, 49, 63, 64, 65, 129]

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX")


def objective_id(objective):
    return f"{objective[0]}-{objective[1].name}"


def random_network(sizes, *, seed=0, **options):
    """A network whose biases are not zero."""
    net = fm.Network(sizes, seed=seed, **options)
    generator = np.random.default_rng(seed)
    net.biases = [generator.normal(0, 0.3, size) for size in sizes[1:]]
    return net


def random_data(net, rows, loss=None, seed=1):
    """Inputs and targets that suit the network, and that both float types hold exactly."""
    generator = np.random.default_rng(seed)
    X = generator.standard_normal((rows, net.sizes[0]), np.float32).astype(float)
    shape, name = (rows, net.sizes[-1]), fm.Trainer(net, loss=loss).loss.name
    if net.output == "softmax":
        return X, generator.integers(net.sizes[-1], size=rows)
    if name in ("cross_entropy", "perceptron"):
        return X, generator.integers(2, size=shape).astype(float)
    if name in ("poisson", "tweedie"):
        return X, generator.poisson(2, shape).astype(float)
    if name == "gamma":
        return X, generator.standard_gamma(2, shape, np.float32).astype(float)
    return X, 2 * generator.standard_normal(shape, np.float32).astype(float)


def assert_close(actual, expected, dtype, roundings=64):
    """Within some roundings of the largest expected value, since sums cancel."""
    expected = np.asarray(expected)
    assert np.shape(actual) == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=roundings * np.finfo(dtype).eps * abs(expected).max())


def assert_all_close(actual, expected, dtype, roundings=64):
    for one, other in zip(actual, expected, strict=True):
        assert_close(one, other, dtype, roundings)


def flushes_subnormals(device, dtype):
    """CuPy compiles every kernel to treat subnormal float32 numbers as zero."""
    return device != "cpu" and dtype == "float32"


def parameters(net):
    return np.concatenate([array.ravel() for array in (*net.weights, *net.biases)])


def assert_same_bits(net, other):
    assert parameters(net).tobytes() == parameters(other).tobytes()


def run_python(code, check=True, **environment):
    """Run code in a new interpreter that has NumPy and the library imported. A hang fails the test."""
    source = "import numpy as np, fusedmlp as fm\n" + textwrap.dedent(code)
    inherited = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
    result = subprocess.run(
        [sys.executable, "-c", source], env=inherited | environment, capture_output=True, text=True, timeout=120
    )
    assert not check or result.returncode == 0, result.stderr
    return result

"""The matrix product and the activations, beside NumPy and PyTorch, on the shapes that an MLP gives them."""

import numpy as np
import pytest
from arena import Entry
from fusedmlp.layers import ACTIVATIONS
from libraries import OURS

# (m, k, n) and the operand that is transposed: forward products, then a backward one and a weight gradient.
PRODUCTS = [
    (1, 784, 256, ""),
    (32, 784, 256, ""),
    (128, 784, 256, ""),
    (128, 128, 10, ""),
    (200, 54, 100, ""),
    (200, 100, 7, ""),
    (64, 64, 64, ""),
    (256, 256, 256, ""),
    (1024, 1024, 1024, ""),
    (128, 128, 256, "right"),
    (784, 128, 256, "left"),
]
MODULES = {OURS: "fusedmlp.kernels", "NumPy": "numpy", "PyTorch": "torch"}
FUNCTIONS = [(name, shape) for shape in ((128, 256), (1024, 1024)) for name in ACTIVATIONS] + [("softmax", (128, 10))]


@pytest.mark.parametrize("library", MODULES)
@pytest.mark.parametrize(("m", "k", "n", "transposed"), PRODUCTS)
def test_matmul(contest, record, m, k, n, transposed, library):
    shape = {"m": m, "k": k, "n": n, "transposed": transposed}
    entries = {label: Entry(label, "kernels.matmul", {"library": module} | shape) for label, module in MODULES.items()}
    name = f"{m} by {k} times {k} by {n}" + f", {transposed} transposed" * bool(transposed)
    timing, ours = (contest(name, label, entries, 21, 0.6) for label in (library, OURS))
    np.testing.assert_allclose(timing.results[-1], ours.results[-1], atol=1e-3)
    record(name, library, timing.seconds, suite="matmul")


@pytest.mark.parametrize("library", MODULES)
@pytest.mark.parametrize(("function", "shape"), FUNCTIONS, ids=str)
def test_activation(contest, record, function, shape, library):
    options = {"name": function, "shape": shape}
    entries = {label: Entry(label, "kernels.activation", {"library": label} | options) for label in MODULES}
    name = f"{function}, {shape[0]} by {shape[1]}"
    timing, ours = (contest(name, label, entries, 15, 0.4) for label in (library, OURS))
    np.testing.assert_allclose(timing.results[-1], ours.results[-1], atol=1e-6)
    record(name, library, timing.seconds, suite="activations")

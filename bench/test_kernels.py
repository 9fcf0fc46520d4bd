"""The matrix product beside NumPy's BLAS, and the activations beside NumPy and PyTorch."""

import numpy as np
import pytest
from arena import Entry
from fusedmlp._architecture import ACTIVATIONS
from libraries import OURS, PEAK

# (m, k, n): large squares, then the layers of the networks that the other benchmarks train.
SHAPES = [
    (1024,) * 3,
    (2048,) * 3,
    (128, 784, 256),
    (32, 784, 256),
    (256, 256, 256),
    (200, 54, 100),
    (200, 100, 7),
    (64,) * 3,
]
MATMULS = {OURS: "fusedmlp.kernels", "NumPy": "numpy"}
ACTIVATORS = (OURS, "NumPy", "PyTorch")


@pytest.mark.parametrize("library", MATMULS)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_matmul(contest, record, shape, library):
    sizes = dict(zip("mkn", shape, strict=True))
    entries = {label: Entry(label, "kernels.matmul", {"library": name} | sizes) for label, name in MATMULS.items()}
    entries["peak"] = PEAK
    timing, blas, peak = (contest(f"matmul {shape}", label, entries, 21, 2) for label in (library, "NumPy", "peak"))
    np.testing.assert_allclose(timing.results[-1], blas.results[-1], atol=1e-3)
    name, flop = "{m} by {k} times {k} by {n}".format(**sizes), 2 * int(np.prod(shape))
    record(name, library, timing.seconds, suite="matmul", flop=flop, peak=peak.results)


@pytest.mark.parametrize("library", ACTIVATORS)
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation(contest, record, name, library):
    entries = {label: Entry(label, "kernels.activation", {"library": label, "name": name}) for label in ACTIVATORS}
    timing, numpy = (contest(name, label, entries, 11, 1) for label in (library, "NumPy"))
    np.testing.assert_allclose(timing.results[-1], numpy.results[-1], atol=1e-6)
    record(name, library, timing.seconds, suite="activations")

"""Batch size against time, for training and prediction, on the CPU and on a GPU if there is one."""

from dataclasses import replace

import numpy as np
import pytest
from cases import BATCHES, SWEPT, SWEPT_ON_A_GPU, swept
from libraries import ON_CPU, ON_GPU, OURS, assert_learnt, entry

BESIDE_A_GPU = (OURS, "JAX", "PyTorch")


@pytest.fixture(scope="module")
def absent(arena, pytestconfig):
    """Why each library that does not run is left out."""
    reasons = {}
    if pytestconfig.getoption("gpu_check"):
        reasons = {label: "left to the full suite" for label in ON_CPU if label not in BESIDE_A_GPU}
    for label, (module, _) in ON_GPU.items():
        try:
            if not arena.worker(label).ask("call", f"{module}.has_gpu", {}):
                reasons[label] = f"{label}: the library finds no CUDA device"
        except RuntimeError as error:
            reasons[label] = f"{label}: {str(error).strip().splitlines()[-1]}"
    return reasons


def pytest_generate_tests(metafunc):
    points = [(network, batch) for network in SWEPT for batch in BATCHES]
    if metafunc.config.getoption("gpu_check"):  # Should time run out, every network will have some of its points.
        points = [(network, batch) for batch in (256, 4096, 16, 1024, 64, 16384, 1, 4) for network in SWEPT_ON_A_GPU]
    labels = [*ON_CPU, *ON_GPU]
    cases = [(work, *point, label) for point in points for work in ("train", "predict") for label in labels]
    metafunc.parametrize(("work", "network", "batch", "library"), cases)


def test_sweep(contest, record, absent, pytestconfig, work, network, batch, library):
    absent = absent | {"ONNX Runtime": "ONNX Runtime only predicts"} if work == "train" else absent
    if library in absent:
        pytest.skip(absent[library])
    case = swept(network, batch) if work == "train" else replace(swept(network, batch), steps=1)
    entries = {label: entry(label, work, case) for label in (*ON_CPU, *ON_GPU) if label not in absent}
    if "PyTorch compiled" in entries:  # Compiling for each size would take longer than all the rest.
        entries["PyTorch compiled"] = entry("PyTorch compiled", work, case, mode="compiled for any batch")
    rounds, seconds_each = (3, 0) if pytestconfig.getoption("gpu_check") else (7, 0.4)
    timing = contest(f"{work} {case}", library, entries, rounds, seconds_each)
    if work == "train":
        assert_learnt(timing)
    else:
        np.testing.assert_allclose(timing.results[-1], case.probabilities(len(timing.results[-1])), atol=1e-5)
    record(f"{work} {case}", library, timing.seconds, suite=work, network=network, batch=batch, rows=case.rows)

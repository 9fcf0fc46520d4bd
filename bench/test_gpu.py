"""Batch size against time on a GPU, beside the peers there and our own CPU engine.

"train" is a step of a settled epoch, once everything is compiled and captured. "step" and "predict" are short calls,
each timed whole: one training step that returns its loss, and one batch of probabilities.
"""

from dataclasses import replace

import numpy as np
import pytest
from cases import SWEPT_ON_A_GPU, swept
from libraries import ON_GPU, OURS, OURS_ON_GPU, assert_learnt, entry
from results import uses_tf32

BATCHES = [256, 4096, 16, 1024, 64, 16384, 1]  # Should time run out, every network will have the first of these.
STEP_BATCHES = BATCHES[:3]
OUR_FUNCTIONS = {"train": "settled_epoch", "step": "step", "predict": "predict"}
PEERS_FUNCTIONS = {"train": "train", "step": "train", "predict": "predict"}
LIBRARIES = [OURS, *ON_GPU]


@pytest.fixture(scope="module")
def absent(arena):
    """Why each library that does not run is left out."""
    reasons = {}
    for label, (module, _) in ON_GPU.items():
        try:
            if not arena.worker(label).ask("call", f"{module}.has_gpu", {}):
                reasons[label] = f"{label}: the library finds no CUDA device"
        except RuntimeError as error:
            reasons[label] = f"{label}: {str(error).strip().splitlines()[-1]}"
        if OURS_ON_GPU in reasons:
            pytest.skip(reasons[OURS_ON_GPU])
    return reasons


@pytest.mark.parametrize(
    ("work", "network", "batch", "library"),
    [
        (work, network, batch, library)
        for batch in BATCHES
        for network in SWEPT_ON_A_GPU
        for work in OUR_FUNCTIONS
        for library in LIBRARIES
        if work != "step" or batch in STEP_BATCHES
    ],
)
def test_gpu(contest, record, absent, work, network, batch, library):
    if library in absent:
        pytest.skip(absent[library])
    case = swept(network, batch) if work == "train" else replace(swept(network, batch), steps=1)
    entries = {
        label: entry(label, (OUR_FUNCTIONS if label.startswith(OURS) else PEERS_FUNCTIONS)[work], case)
        for label in LIBRARIES
        if label not in absent
    }
    timing = contest(f"gpu {work} {case}", library, entries, 7, 0.5, with_peers=False)
    if work == "predict":
        expected = case.probabilities(len(timing.results[-1]))
        # TF32 keeps 10 bits of each factor.
        np.testing.assert_allclose(timing.results[-1], expected, atol=5e-3 if uses_tf32(library) else 1e-5)
    else:
        assert_learnt(timing, case)
    seconds = [each / case.steps for each in timing.seconds]
    record(f"{work} {case}", library, seconds, suite="gpu", work=work, network=case.network, batch=batch)

"""Batch size against time on the CPU, for training and prediction."""

from dataclasses import replace

import numpy as np
import pytest
from cases import SWEPT, swept
from libraries import COMPILED, ON_CPU, TRAINERS, assert_learnt, entry

BATCHES = [1, 8, 64, 512, 4096]
LIBRARIES = {
    work: [label for label in labels if label != COMPILED]
    for work, labels in {"train": TRAINERS, "predict": ON_CPU}.items()
}


@pytest.mark.parametrize(
    ("work", "network", "batch", "library"),
    [
        (work, network, batch, library)
        for work, libraries in LIBRARIES.items()
        for network in SWEPT
        for batch in BATCHES
        for library in libraries
    ],
)
def test_sweep(contest, record, work, network, batch, library):
    case = swept(network, batch) if work == "train" else replace(swept(network, batch), steps=1)
    timing = contest(f"{work} {case}", library, {label: entry(label, work, case) for label in LIBRARIES[work]}, 11, 0.5)
    if work == "train":
        assert_learnt(timing, case)
    else:
        np.testing.assert_allclose(timing.first_result, case.probabilities(len(timing.first_result)), atol=1e-5)
    seconds = [each / case.steps for each in timing.seconds]
    record(f"{work} {case}", library, seconds, suite="sweep", work=work, network=case.network, batch=batch)

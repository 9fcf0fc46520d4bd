"""A trained network predicting Fashion-MNIST's test images, beside ONNX Runtime."""

import numpy as np
import pytest
from cases import FASHION, FASHION_TEST, IMAGE, Case
from libraries import OURS, entry

LIBRARIES = [OURS, "ONNX Runtime"]


@pytest.fixture(scope="module")
def trained(arena, with_data):
    case = with_data(Case(IMAGE, 128, 60_000 // 128, data_name=FASHION))
    return arena.worker(OURS).ask("call", "ours.trained_layers", {"case": case, "epochs": 10})


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("rows", [1, 4, 16, 64, 256, 1024, 4096])
def test_trained_prediction(contest, record, with_data, trained, rows, library):
    # Each call has other images, or the processor would learn where one batch's zeros are.
    case = with_data(Case(IMAGE, rows, parts=10_000 // rows, data_name=FASHION_TEST, trained=trained))
    entries = {label: entry(label, "predict", case) for label in LIBRARIES}
    timing = contest(f"prediction {rows}", library, entries, 31, 1.2)
    np.testing.assert_allclose(timing.first_result, case.probabilities(len(timing.first_result)), atol=1e-5)
    record(f"{rows:,}", library, timing.seconds, suite="prediction")

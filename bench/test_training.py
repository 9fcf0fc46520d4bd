"""Training beside the peers: a step of each typical or awkward network, and the whole of one fit."""

import pytest
from cases import FASHION, FASHION_TEST, IMAGE, TRAINING, TYPICAL, Case
from libraries import COMPILED, ON_CPU, OURS, TRAINERS, assert_learnt, entry

FITTERS = [OURS, "JAX", "PyTorch", "scikit-learn"]
EPOCHS = 10
FIT_ROUNDS = 3
FIT_SECONDS = 8  # after which a library has no further round


def trainers(case):
    return [label for label in TRAINERS if label != COMPILED or case in TYPICAL]


@pytest.mark.parametrize(
    ("case", "library"),
    [pytest.param(case, label, id=f"{case.id}-{label}") for case in TRAINING for label in trainers(case)],
)
def test_step(arena, contest, record, with_data, case, library):
    entries = {label: entry(label, "train", with_data(case)) for label in trainers(case)}
    timing = contest(f"step {case.id}", library, entries, 21, 3)
    assert_learnt(timing, case)
    details = {"network": case.network, "batch": case.batch, "data": case.data_name}
    if library == OURS:
        details["nonzero"] = arena.worker(OURS).ask("inspect", OURS)
    record(case.id, library, [seconds / case.steps for seconds in timing.seconds], suite="training", **details)


@pytest.fixture(scope="module")
def fits(arena, with_data, pytestconfig):
    """Return each library's seconds and accuracy in each round. Nothing is warmed up, so compiling counts."""
    case = with_data(Case(IMAGE, 128, 60_000 // 128, data_name=FASHION))
    test = with_data(Case(IMAGE, 10_000, data_name=FASHION_TEST))
    results = {label: [] for label in FITTERS if label in (OURS, *(pytestconfig.getoption("peer") or FITTERS))}
    for _ in range(min(FIT_ROUNDS, pytestconfig.getoption("rounds"))):
        for label, rounds in results.items():
            if sum(seconds for seconds, _ in rounds) < FIT_SECONDS:
                keywords = {"case": case, "epochs": EPOCHS, "test": test}
                rounds.append(arena.worker(label).ask("call", f"{ON_CPU[label][0]}.fit", keywords))
    return results


@pytest.mark.parametrize("library", FITTERS)
def test_whole_fit(fits, record, library):
    if library not in fits:
        pytest.skip("--peer leaves this library out")
    seconds, accuracies = zip(*fits[library], strict=True)
    assert accuracies[0] > 0.85
    record("whole fit", library, seconds, suite="whole fit", accuracy=accuracies[0])

"""An epoch of some typical networks and some awkward ones, beside the peers and the machine's peak."""

import pytest
from cases import TARGETS
from libraries import PEAK, TRAINERS, assert_learnt, entry


@pytest.mark.parametrize("library", TRAINERS)
@pytest.mark.parametrize("case", TARGETS, ids=str)
def test_target(contest, record, case, library):
    entries = {label: entry(label, "train", case) for label in TRAINERS} | {"peak": PEAK}
    timing, peak = (contest(f"target {case}", label, entries, 15, 2.5) for label in (library, "peak"))
    assert_learnt(timing)
    details = {"steps": case.steps, "flop": case.step_flop * case.steps, "target": TARGETS[case]}
    record(str(case), library, timing.seconds, suite="targets", peak=peak.results, **details)

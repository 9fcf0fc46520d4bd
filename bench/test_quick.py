"""The installed build beside another, which ``--base`` names."""

import pytest
from arena import Entry
from cases import SWEPT, TARGETS, Case
from libraries import OURS, assert_learnt

WORK = [("train", case) for case in TARGETS] + [("predict", Case(s, b)) for s in SWEPT.values() for b in (1, 64, 4096)]


@pytest.mark.parametrize("build", [OURS, "base"])
@pytest.mark.parametrize(("work", "case"), WORK, ids=str)
def test_quick(contest, record, pytestconfig, work, case, build):
    if not pytestconfig.getoption("base"):
        pytest.skip("no other build was named")
    entries = {label: Entry(label, f"ours.{work}", {"case": case}) for label in (OURS, "base")}
    timing = contest(f"quick {work} {case}", build, entries, 21, 1.5)
    if work == "train":
        assert_learnt(timing)
    record(f"{work} {case}", build, timing.seconds, suite="quick")

"""The installed build beside another, which ``--base`` names."""

import pytest
from arena import Entry
from cases import SWEPT, TRAINING, Case
from libraries import OURS, assert_learnt

PREDICTION = [Case(sizes, batch) for sizes in SWEPT.values() for batch in (1, 64, 4096)]
WORK = [("train", case) for case in TRAINING] + [("predict", case) for case in PREDICTION]


@pytest.mark.parametrize("build", [OURS, "base"])
@pytest.mark.parametrize(("work", "case"), WORK, ids=lambda value: getattr(value, "id", value))
def test_quick(contest, record, with_data, pytestconfig, work, case, build):
    if not pytestconfig.getoption("base"):
        pytest.skip("no other build was named")
    entries = {label: Entry(label, f"ours.{work}", {"case": with_data(case)}) for label in (OURS, "base")}
    timing = contest(f"quick {work} {case.id}", build, entries, 21, 2, with_peers=False)
    if work == "train":
        assert_learnt(timing, case)
    record(f"{work} {case}, {case.data_name}", build, [each / case.steps for each in timing.seconds], suite="quick")

"""fusedmlp beside itself: what a change of width, activation, type, threads or rows costs."""

import os
from dataclasses import replace

import pytest
from arena import Entry
from cases import IMAGE, Case
from fusedmlp.layers import ACTIVATIONS
from libraries import OURS, assert_learnt

CORES = len(os.sched_getaffinity(0))
THREADS = [None, *sorted({2**power for power in range(CORES.bit_length())} | {CORES})]
USUAL = Case((64, 256, 256, 256, 2), 256, 30, 4)
TABULAR = Case((54, 100, 7), 200, 500)
# Each is set beside the first.
VARIANTS = {
    str(USUAL): {
        "relu": {"case": USUAL},
        **{name: {"case": replace(USUAL, activation=name)} for name in ACTIVATIONS if name != "relu"},
        "float64": {"case": USUAL, "dtype": "float64"},
        "widths of 257": {"case": replace(USUAL, sizes=(64, 257, 257, 257, 2))},
        "eight threads a core": {"case": USUAL, "n_threads": 8 * CORES},
    },
    str(TABULAR): {"100,000 rows": {"case": TABULAR}, "a million rows": {"case": replace(TABULAR, steps=5000)}},
}
THREAD_CASES = [
    Case((4, 16, 2), 32, 2000),
    Case((32, 64, 64, 2), 64, 600),
    TABULAR,
    Case((54, 100, 7), 4096, 24),
    Case((64, 256, 256, 256, 2), 256, 60),
    Case(IMAGE, 4, 200),
    Case(IMAGE, 32, 200),
    Case(IMAGE, 128, 100),
    Case((1024, 1024, 1024, 10), 1024, 4),
]


@pytest.mark.parametrize(("group", "variant"), [(group, name) for group, names in VARIANTS.items() for name in names])
def test_variant(contest, record, group, variant):
    entries = {name: Entry(OURS, "ours.train", options) for name, options in VARIANTS[group].items()}
    timing, case = (
        contest(f"variants {group}", variant, entries, 11, 4, with_peers=False),
        entries[variant].keywords["case"],
    )
    assert_learnt(timing, case)
    record(group, variant, [seconds / case.steps for seconds in timing.seconds], suite="variants")


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("case", THREAD_CASES, ids=lambda case: case.id)
def test_threads(contest, record, case, threads):
    entries = {str(count): Entry(OURS, "ours.train", {"case": case, "n_threads": count}) for count in THREADS}
    timing = contest(f"threads {case}", str(threads), entries, 15, 0.5 * len(THREADS), with_peers=False)
    assert_learnt(timing, case)
    label = {None: "Automatic", 1: "1 thread"}.get(threads, f"{threads} threads")
    record(str(case), label, [seconds / case.steps for seconds in timing.seconds], suite="threads")

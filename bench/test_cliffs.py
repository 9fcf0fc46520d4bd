"""fusedmlp beside itself: what a change of width, activation, type, threads or rows costs."""

import os
from dataclasses import replace

import pytest
from arena import Entry
from cases import BATCHES, SWEPT, TARGETS, Case, swept
from fusedmlp._architecture import ACTIVATIONS
from libraries import OURS, assert_learnt

CORES = len(os.sched_getaffinity(0))
THREADS = [None, *sorted({2**power for power in range(CORES.bit_length())} | {CORES})]
USUAL = Case((64, 256, 256, 256, 2), 256, 30)
TABULAR = Case((54, 100, 7), 200, 1000)
# Each is set beside the first.
VARIANTS = {
    str(USUAL): {
        "relu": {"case": USUAL},
        **{name: {"case": USUAL, "activation": name} for name in ACTIVATIONS if name != "relu"},
        "float64": {"case": USUAL, "dtype": "float64"},
        "widths of 257": {"case": replace(USUAL, sizes=(64, 257, 257, 257, 2))},
        "eight threads a core": {"case": USUAL, "n_threads": 8 * CORES},
    },
    str(TABULAR): {"200,000 rows": {"case": TABULAR}, "ten times the rows": {"case": replace(TABULAR, steps=10_000)}},
}
THREAD_CASES = [*TARGETS, *(swept(network, batch) for network in SWEPT for batch in BATCHES[::2])]


@pytest.mark.parametrize(("group", "variant"), [(group, name) for group, names in VARIANTS.items() for name in names])
def test_variant(contest, record, group, variant):
    entries = {name: Entry(OURS, "ours.train", options) for name, options in VARIANTS[group].items()}
    timing = contest(f"variants {group}", variant, entries, 15, 10)
    assert_learnt(timing)
    record(group, variant, timing.seconds, suite="variants")


@pytest.mark.parametrize("threads", THREADS)
@pytest.mark.parametrize("case", THREAD_CASES, ids=lambda case: f"{case}, {case.steps} steps")
def test_threads(contest, record, case, threads):
    entries = {str(count): Entry(OURS, "ours.train", {"case": case, "n_threads": count}) for count in THREADS}
    timing = contest(f"threads {case!r}", str(threads), entries, 11, 0.8)
    assert_learnt(timing)
    record(
        f"{case}, {case.steps} steps", str(threads or "automatic"), timing.seconds, suite="threads", steps=case.steps
    )

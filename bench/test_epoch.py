"""The time of an epoch, beside the peers.

A shared machine's speed drifts by the second, so every epoch of a peer directly follows one of ours, and
the speed-up is the median ratio of those pairs.
"""

import statistics
import time

import pytest
from contenders import CONTENDERS, Case
from worker import Worker

CASES = [Case((784, 256, 128, 10), batch=128, rows=51_200), Case((54, 100, 7), batch=200, rows=200_000)]
ROUNDS = 25
SETTLE_SECONDS = 0.15  # lets the previous library's threads stop spinning


@pytest.mark.parametrize("library", CONTENDERS)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_epoch(benchmark, case, library):
    our_seconds = []
    with Worker("fusedmlp", case) as ours, Worker(library, case) as timed:

        def time_ours():
            time.sleep(SETTLE_SECONDS)
            start = time.perf_counter()
            ours.epoch()
            our_seconds.append(time.perf_counter() - start)
            time.sleep(SETTLE_SECONDS)

        benchmark.group = str(case)
        benchmark.pedantic(timed.epoch, setup=time_ours, rounds=ROUNDS)

    assert timed.losses[-1] < timed.losses[0] / 2
    ratios = [theirs / own for theirs, own in zip(benchmark.stats.stats.data, our_seconds, strict=True)]
    benchmark.extra_info.update(
        library=library,
        steps=case.rows // case.batch,
        our_seconds=our_seconds,
        speed_up_quartiles=statistics.quantiles(ratios),
    )

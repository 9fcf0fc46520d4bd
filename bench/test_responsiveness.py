"""Times that matter besides an epoch's: the wait after Ctrl-C, too many threads, and dead units."""

import os
import signal
import threading
import time

import fusedmlp as fm
import numpy as np
import pytest
from contenders import Case

CASE = Case((784, 256, 128, 10), batch=128, rows=12_800)
ROUNDS = 15


@pytest.mark.parametrize("batch_size", [1, 128, None])
def test_wait_after_ctrl_c(benchmark, batch_size):
    X, y = np.ones((1_000_000, 64), np.uint8), np.zeros(1_000_000, np.uint8)
    trainer, sent, waits = fm.Trainer(fm.Network([64, 1024, 1024, 2]), batch_size=batch_size), [], []

    def interrupt():
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    def interrupted_fit():
        threading.Timer(0.2 + 0.007 * len(sent), interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            trainer.fit(X, y, epochs=1)
        waits.append(time.perf_counter() - sent[-1])

    benchmark.group = "a fit interrupted after 0.2 to 0.3 s"
    benchmark.pedantic(interrupted_fit, rounds=ROUNDS)
    benchmark.extra_info["finding"] = f"Longest wait after Ctrl-C, batch_size={batch_size}: {max(waits) * 1e3:.0f} ms"


def compare(benchmark, label, trainer):
    """Time the trainer's epochs, each after one of a trainer with the defaults."""
    (X, y), plain, plain_seconds = CASE.data(), fm.Trainer(fm.Network(CASE.sizes)), []
    benchmark.group = f"{CASE}, under strain"
    benchmark.pedantic(
        lambda: trainer.fit(X, y, epochs=1),
        setup=lambda: plain_seconds.extend(plain.fit(X, y, epochs=1).seconds),
        rounds=ROUNDS,
    )
    ratio = np.median(np.divide(benchmark.stats.stats.data, plain_seconds))
    benchmark.extra_info["finding"] = f"An epoch with {label}: {ratio:.2f} times as long"


def test_eight_threads_a_core(benchmark):
    compare(benchmark, "eight threads a core", fm.Trainer(fm.Network(CASE.sizes), n_threads=8 * os.cpu_count()))


def test_dead_units(benchmark):
    trainer = fm.Trainer(fm.Network(CASE.sizes))
    trainer.fit(*CASE.data(), epochs=1)
    trainer.net.biases = [np.full(CASE.sizes[1], -100), *trainer.net.biases[1:]]
    trainer.fit(*CASE.data(), epochs=20)
    compare(benchmark, "a layer dead for 2,000 steps", trainer)

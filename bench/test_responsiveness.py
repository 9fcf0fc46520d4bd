"""Times that matter besides an epoch's: Ctrl-C, the import, dead units, and fits that share the cores."""

import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc

import fusedmlp as fm
import numpy as np
import pytest
from cases import Case

CASE = Case((784, 256, 128, 10), 128, 100)
ROUNDS = 11


def finding(record, label, seconds, result):
    record(label, "fusedmlp", seconds, suite="findings", result=result)


def test_wait_after_ctrl_c(record):
    X, y = np.ones((1_000_000, 64), np.uint8), np.zeros(1_000_000, np.uint8)
    sent, waits = [], []
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job starts out ignoring it.

    def interrupt():
        sent.append(time.perf_counter())
        os.kill(os.getpid(), signal.SIGINT)

    for batch_size in [1, 128, None] * ROUNDS:
        trainer = fm.Trainer(fm.Network([64, 1024, 1024, 2]), batch_size=batch_size)
        threading.Timer(0.2 + 0.003 * len(sent), interrupt).start()
        with pytest.raises(KeyboardInterrupt):
            trainer.fit(X, y, epochs=1)
        waits.append(time.perf_counter() - sent[-1])
    label = "Ctrl-C on 64-1024-1024-2, at batches of 1, 128 and a million rows"
    finding(record, label, waits, f"The longest wait in {len(waits)} tries was {max(waits) * 1e3:.0f} ms")


def test_import(record, monkeypatch, tmp_path):
    # An installed package has its bytecode, so the first round writes it.
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path))
    code = "import numpy, time; start = time.perf_counter(); import fusedmlp; print(time.perf_counter() - start)"
    seconds = [float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(ROUNDS)]
    finding(record, "`import fusedmlp`, after NumPy", seconds, f"{np.median(seconds) * 1e3:.0f} ms")


def test_dead_units(record):
    [(X, y)], (dead, plain) = CASE.data(), (fm.Trainer(fm.Network(CASE.sizes)) for _ in range(2))
    dead.fit(X, y, epochs=1)
    dead.net.biases = [np.full(CASE.sizes[1], -100), *dead.net.biases[1:]]
    dead.fit(X, y, epochs=20)
    seconds = np.array([[each.fit(X, y, epochs=1).seconds[0] for each in (dead, plain)] for _ in range(ROUNDS)])
    result = f"An epoch takes {np.median(seconds[:, 0] / seconds[:, 1]):.2f} times as long"
    finding(record, f"{CASE}, with a layer dead for 2,000 steps", seconds[:, 0], result)


@pytest.mark.parametrize("case", [CASE, Case((54, 100, 7), 200, 2000)], ids=str)
def test_four_fits_at_once(arena, record, case):
    workers = [arena.worker(f"fit {i}") for i in range(4)]
    for worker in workers:
        worker.ask("set_up", {"fit": ("ours.train", {"case": case})})
    alone, slowest = [], []
    for _ in range(ROUNDS):
        alone.append(workers[0].ask("time", "fit")[0])
        for worker in workers:
            worker.send("time", "fit")
        slowest.append(max([worker.receive()[0] for worker in workers]))
    result = f"The slowest takes {np.median(np.divide(slowest, alone)):.1f} times as long as one alone"
    finding(record, f"{case}, in four processes at once", slowest, result)


def test_memory_of_more_rows(record):
    peaks, seconds = [], []
    for steps in (1000, 10_000):
        [(X, y)] = Case((54, 100, 7), 200, steps).data()
        trainer = fm.Trainer(fm.Network((54, 100, 7)), batch_size=200)
        tracemalloc.start()
        seconds += trainer.fit(X, y, epochs=1).seconds
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    result = f"Working memory grows by {(peaks[1] - peaks[0]) / 1.8e6:.1f} bytes a row"
    finding(record, "54-100-7, from 200,000 rows to two million", seconds, result)

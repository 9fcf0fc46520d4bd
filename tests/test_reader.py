"""The thread that reads chunks: its overlap with training, its memory, and how it ends."""

import signal
import threading
import tracemalloc

import fusedmlp as fm
import numpy as np
import pytest
from fusedmlp._training import chunks as _chunks
from fusedmlp._training.reader import Reader
from scipy import sparse
from support import assert_same_bits, posix, random_data, random_network, run_python

X, Y = random_data(fm.Network([5, 3], output="identity"), 40)
CHUNKS = [
    (X[first : first + 10], Y[first : first + 10], 1 + abs(X[first : first + 10, 0])) for first in (0, 10, 20, 30)
]
PATIENCE = 60  # seconds, after which a wait that should have ended fails the test


def make_trainer(**options):
    net = random_network([5, 8, 3], output="identity", dtype="float64")
    return fm.Trainer(net, **{"batch_size": 4, "seed": 0} | options)


def readers():
    return [thread for thread in threading.enumerate() if isinstance(thread, Reader)]


@pytest.fixture(autouse=True)
def no_reader_is_left():
    yield
    assert readers() == []


def test_the_next_chunk_and_no_other_is_read_during_a_step():
    reading, training, read = [threading.Event() for _ in range(5)], [threading.Event() for _ in range(4)], []

    def source():
        for index in range(5):
            reading[index].set()
            assert index == 0 or training[index - 1].wait(PATIENCE)
            if index < 4:
                read.append(index)
                yield X, np.full(40, index)

    def loss(raw, y):
        # Each waits for the other, so a trainer that took turns with its reader would never finish.
        index = int(y[0])
        assert reading[index + 1].wait(PATIENCE)
        assert read == list(range(index + 1))
        training[index].set()
        return np.zeros(len(raw)), 0 * raw

    make_trainer(loss=loss, batch_size=None).fit(source, epochs=1)
    assert all(event.is_set() for event in training)


@pytest.mark.parametrize("place", ["host", "sparse", "gpu"])
def test_a_source_may_reuse_its_buffers(place, machine, monkeypatch):
    import cupy

    overwritten = threading.Semaphore(0)
    form = {"host": np.array, "sparse": sparse.csr_array, "gpu": cupy.asarray}[place]

    def source():
        inputs, targets, weights = form(np.ones((10, 5))), np.empty((10, 3)), np.empty(10)
        for index, chunk in enumerate([*CHUNKS, [np.full_like(part, np.nan) for part in CHUNKS[0]]]):
            if place == "gpu":
                inputs.set(chunk[0])
            else:
                (inputs.data if place == "sparse" else inputs.ravel())[:] = chunk[0].ravel()
            targets[:], weights[:] = chunk[1:]
            if index > 0:
                overwritten.release()
            if index < len(CHUNKS):
                yield inputs, targets, weights

    def after_the_overwriting(*arguments, epochs=_chunks.Epochs):
        assert overwritten.acquire(timeout=PATIENCE)
        return epochs(*arguments)

    trainer, expected = (make_trainer(device="cuda" if place == "gpu" else "cpu") for _ in range(2))
    expected.fit([(form(inputs), *rest) for inputs, *rest in CHUNKS], epochs=2)
    monkeypatch.setattr(_chunks, "Epochs", after_the_overwriting)
    trainer.fit(source, epochs=2)
    assert_same_bits(trainer.net, expected.net)


@pytest.mark.parametrize("rate", [0.01, fm.schedules.Step(0.01, every=1)])
@pytest.mark.parametrize("order", "CF")
def test_two_chunks_are_in_memory(order, rate):
    def source():
        for _ in range(5):
            yield np.ones((10_000, 200), np.float32, order), np.zeros(10_000, np.uint8)

    trainer = fm.Trainer(fm.Network([200, 2]), optimizer=fm.SGD(rate))
    tracemalloc.start()
    try:
        trainer.fit(source, epochs=2)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 2 <= peak / (10_000 * 200 * 4) < 2.2


def test_a_mapped_file_is_read_by_the_reader(tmp_path):
    np.save(tmp_path / "X.npy", X)
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    with Reader([(mapped[:10], Y[:10])]) as reader:
        inputs, _ = reader.take()
    np.testing.assert_array_equal(inputs, X[:10])
    assert not np.shares_memory(inputs, mapped)


@pytest.mark.parametrize("error", [OSError, ValueError, SystemExit])
@pytest.mark.parametrize("good_chunks", [0, 2])
def test_the_sources_own_error_keeps_the_training_so_far(good_chunks, error):
    def source():
        yield from CHUNKS[:good_chunks]
        raise error("the disk is gone")

    trainer, expected = make_trainer(), make_trainer()
    with pytest.raises(error, match="the disk is gone"):
        trainer.fit(source, epochs=3)
    if good_chunks:
        expected.fit(CHUNKS[:good_chunks], epochs=1)
    assert_same_bits(trainer.net, expected.net)
    assert trainer.epochs == expected.epochs


def test_an_error_in_training_waits_for_the_read_and_closes_the_source_on_its_own_thread():
    busy, failed, threads = threading.Event(), threading.Event(), []

    def source():
        threads.append(threading.current_thread())
        try:
            yield CHUNKS[0]
            busy.set()
            assert failed.wait(PATIENCE)
            yield CHUNKS[1]
        finally:
            threads.append(threading.current_thread())

    def loss(raw, y):
        assert busy.wait(PATIENCE)
        failed.set()
        return 1 / 0

    with pytest.raises(ZeroDivisionError):
        make_trainer(loss=loss).fit(source, epochs=1)
    opener, closer = threads
    assert opener is closer is not threading.current_thread()


def test_ctrl_c_does_not_wait_for_a_stuck_read_but_the_next_fit_does(monkeypatch):
    trained, unstuck, events = threading.Event(), threading.Event(), []

    class Source:
        def chunks(self):
            events.append("opened")
            yield CHUNKS[0]
            if not unstuck.is_set():
                assert trained.wait(PATIENCE)
                signal.raise_signal(signal.SIGINT)
                assert unstuck.wait(PATIENCE)
                events.append("stuck read ended")
                yield CHUNKS[1]

    def train(*arguments, original=_chunks.Epochs.run):
        result = original(*arguments)
        trained.set()
        return result

    def join(reader, original=Reader.join):
        unstuck.set()
        original(reader)

    trainer, expected, source = make_trainer(), make_trainer(), Source()
    expected.fit(CHUNKS[:1], epochs=1)
    monkeypatch.setattr(_chunks.Epochs, "run", train)
    monkeypatch.setattr(Reader, "join", join)
    with pytest.raises(KeyboardInterrupt):
        trainer.fit(source.chunks, epochs=1)
    assert (events, len(readers())) == (["opened"], 1)
    assert_same_bits(trainer.net, expected.net)
    trainer.fit(source.chunks, epochs=1)
    assert (events, trainer.epochs) == (["opened", "stuck read ended", "opened"], 2)


@posix
def test_a_read_that_never_ends_lets_ctrl_c_end_the_process():
    code = """
    import os, signal, threading
    def source():
        yield [[1.0]], [0]
        os.kill(os.getpid(), signal.SIGINT)
        threading.Event().wait()
    fm.Trainer(fm.Network([1, 2])).fit(source, epochs=1)
    """
    assert run_python(code, check=False).returncode == -signal.SIGINT

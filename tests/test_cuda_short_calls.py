"""What a repeated call asks of a GPU, and the cache that keeps that small. bench/test_gpu_host.py has the times."""

import copy
from collections import Counter

import fusedmlp as fm
import gpus
import numpy as np
import pytest
from emulator import fake_cupy
from fusedmlp._cuda import cache
from fusedmlp._cuda.gpu import Gpu, open_gpu
from support import assert_close, assert_same_bits, random_data, random_network

X, Y = random_data(fm.Network([5, 3]), 16)


def new_trainer():
    return fm.Trainer(random_network([5, 9, 3]), dropout=0.2, batch_size=16, seed=0, device="cuda")


def work_of_third(call, machine):
    """The first call allocates, and the second captures."""
    for _ in range(3):
        machine.events.clear()
        call()
    return Counter(event.kind for event in machine.events)


@pytest.mark.parametrize("path", ["planned", "cublas"])
def test_a_repeated_prediction_allocates_only_its_result(path, machine, monkeypatch):
    gpus.force(path, monkeypatch)
    net, on_gpu = random_network([5, 9, 3]), fake_cupy.asarray(X.astype(np.float32))
    sizes = iter([9, 13, 13])  # which share a workspace
    assert work_of_third(lambda: net.predict(X[: next(sizes)], device="cuda"), machine) == {
        "upload": 1,
        "graph": 1,
        "download": 2,
        "wait": 1,
    }
    expected = {"allocation": 1, "graph": 1, "kernel": 1, "download": 1, "wait": 1}
    assert work_of_third(lambda: net.predict(on_gpu, device="cuda"), machine) == expected


@pytest.mark.parametrize("path", ["planned", "cublas"])
def test_a_repeated_partial_fit_allocates_nothing(path, machine, monkeypatch):
    gpus.force(path, monkeypatch)
    trainer = new_trainer()
    trainer.partial_fit(X, Y)  # The optimizer's state begins.
    # The copies are the checkpoint. The second graph and wait check the loss of the new weights.
    expected = {"copy": 4, "upload": 3, "graph": 2, "download": 2, "wait": 2}
    assert work_of_third(lambda: trainer.partial_fit(X, Y), machine) == expected


def test_what_is_kept_changes_no_bit(cupy):
    kept, fresh = new_trainer(), new_trainer()
    for rows, weight, rate, dropout in [(16, 1, 0.1, 0.2), (16, 3, 0.01, 0.2), (9, 2, 0.1, 0.2), (16, 1, 0.1, 0.5)] * 2:
        outcomes = []
        for trainer in (kept, fresh):
            trainer.optimizer, trainer.dropout = fm.Adam(rate), dropout
            loss = trainer.partial_fit(weight * X[:rows], Y[:rows], sample_weight=weight + np.arange(rows))
            outcomes.append((loss, trainer.net.predict(X[:rows], device="cuda").tobytes()))
        assert outcomes[0] == outcomes[1]
        fresh = copy.deepcopy(fresh)
    assert_same_bits(kept.net, fresh.net)


def test_a_failure_leaves_nothing_behind_for_the_next_call(cupy, monkeypatch):
    net = random_network([5, 9, 3])
    for place in (np.asarray, cupy.asarray):
        for call in (lambda X: net.predict(X, device="cuda"), lambda X: net.gradients(X, Y, device="cuda")):
            with pytest.raises(fm.ArgumentError, match="must be finite"):
                call(place(X * np.nan))
            call(place(X))

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Gpu, "download", interrupt)
        with pytest.raises(KeyboardInterrupt):
            net.gradients(2 * X, Y, inputs=False, device="cuda")
    assert_close(net.gradients(X, Y, inputs=False, device="cuda").loss, net.gradients(X, Y).loss, "float32")


@pytest.mark.parametrize(("limit", "value"), [("_MOST_ITEMS", 4), ("_MOST_BYTES", 20_000)])
def test_the_cache_is_bounded_and_goes_with_its_model(limit, value, machine, monkeypatch):
    monkeypatch.setattr(cache, limit, value)
    net, used = random_network([5, 9, 3]), []
    for rows in range(16, 0, -1):
        net.gradients(X[:rows], Y[:rows], device="cuda")
        used.append(machine.used_bytes)
    assert used[0] < max(used) < 25_000
    del net
    assert machine.used_bytes == 0


def test_many_models_share_one_bound(machine, monkeypatch):
    monkeypatch.setattr("fusedmlp._cuda.gpu._MOST_CACHED_BYTES", 5000)
    nets = [random_network([5, 9, 3]) for _ in range(10)]
    for net in nets:
        net.replicas.to_read("cuda")
    idle_bytes = machine.used_bytes
    for net in nets:
        net.predict(X, device="cuda")
    assert 0 < machine.used_bytes - idle_bytes <= 5000


def test_one_models_cache_gives_way_to_anothers_need(machine):
    net, other = random_network([5, 9, 3]), random_network([5, 9, 3])
    other.replicas.to_read("cuda")
    net.predict(X, device="cuda")
    machine.memory_bytes = machine.used_bytes
    with open_gpu(0).active():
        assert open_gpu(0).empty(100, np.uint8).size == 100

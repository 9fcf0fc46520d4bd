"""Choosing the number of threads, and dividing work among many."""

import fusedmlp as fm
import numpy as np
import pytest
from fusedmlp._backend.problem import make_problem
from fusedmlp._cpu import isa
from fusedmlp._utils import machine
from support import assert_same_bits, random_data, random_network


def tuned(first, most, seconds_a_step, steps=20_000):
    """The counts that a tuner uses, on a pretend machine."""
    tuner, counts = isa.engine(isa.selected, np.dtype(np.float32)).Tuner(first, most), [first]
    for step in range(steps):
        counts.append(tuner.next_count(1, seconds_a_step(counts[-1], step)))
    return np.array(counts)


@pytest.mark.parametrize(("first", "most", "best"), [(1, 2, 2), (2, 2, 1), (1, 64, 16), (64, 64, 4), (2, 6, 6)])
def test_the_tuner_finds_the_best_count_and_spends_little_on_trials(first, most, best):
    def seconds(count, _):
        return 20e-6 * (count / best + best / count)

    counts = tuned(first, most, seconds)
    assert 1 <= counts.min() <= counts.max() <= most
    assert seconds(counts, 0).mean() < 1.03 * seconds(best, 0)


def test_the_tuner_follows_a_change():
    counts = tuned(2, 2, lambda count, step: 40e-6 * (count if 5000 < step < 10_000 else 1 / count))
    assert [np.median(part) for part in np.split(counts[:15_000], 3)] == [2, 1, 2]


def plan_of(sizes, batch, rows, n_threads=None):
    net = fm.Network(sizes)
    X, y = np.broadcast_to(np.float32(0), (rows, sizes[0])), np.zeros(rows, int)
    problem = make_problem(net.architecture, fm.losses.CrossEntropy(), X, y, None)
    return net.replicas.home.planner.steps(problem, batch, n_threads)


def test_only_a_doubtful_automatic_count_is_tuned(monkeypatch):
    monkeypatch.setattr(machine, "allowed_threads", lambda: 4)
    doubtful = plan_of([54, 100, 7], 16, 50_000)
    assert (doubtful.tuned_from, doubtful.threads) == (1, 4)
    for plan in (
        plan_of([54, 100, 7], 16, 50_000, n_threads=3),
        plan_of([54, 100, 7], 16, 16),
        plan_of([1024, 1024, 10], 1024, 50_000),
        plan_of([4, 4, 2], 2, 50_000),
    ):
        assert not plan.tuned_from


@pytest.mark.parametrize("cores", [3, 12, 16, 64])
def test_many_cores_share_a_small_networks_gradient_by_rows_and_a_large_ones_by_weights(cores, monkeypatch):
    monkeypatch.setattr(machine, "allowed_threads", lambda: cores)
    small, large = plan_of([54, 100, 7], 4096, 4096), plan_of([1024, 1024, 1024, 10], 1024, 1024)
    assert (small.gradient_by_part, large.gradient_by_part, large.threads) == (True, False, cores)
    assert small.micro_batch_rows // small.part_rows >= min(cores, 16)


def test_two_threads_are_not_dealt_three_parts():
    for batch in range(300, 1500, 50):
        plan = plan_of([64, 400, 400, 2], batch, batch, n_threads=2)
        assert not plan.gradient_by_part or -(-plan.micro_batch_rows // plan.part_rows) not in (3, 5)


@pytest.mark.parametrize(("sizes", "batch"), [([54, 100, 7], 16), ([54, 100, 7], 200), ([300, 128, 3], 16)])
def test_a_changing_count_changes_no_bit(sizes, batch, monkeypatch):
    monkeypatch.setattr(machine, "allowed_threads", lambda: 8)
    X, y = random_data(fm.Network(sizes), 6000)
    assert plan_of(sizes, batch, len(y)).tuned_from
    automatic, fixed = (fm.Trainer(random_network(sizes), batch_size=batch, seed=0, n_threads=n) for n in (None, 1))
    assert automatic.fit(X, y, epochs=3).loss == fixed.fit(X, y, epochs=3).loss
    assert_same_bits(automatic.net, fixed.net)


@pytest.mark.parametrize("rows", [1, 2, 3, 13, 300, 5000])
def test_prediction_is_the_same_however_it_is_shared_out(rows, build):
    net = random_network([300, 256, 70, 3], activation="tanh")
    X = random_data(net, 5000)[0]
    expected = net.predict(X, n_threads=1)[:rows]
    for n_threads in (None, 1, 2, 4, 64):
        np.testing.assert_array_equal(net.predict(X[:rows], n_threads=n_threads), expected)
    X[rows - 1, 299] = np.inf  # which tanh would hide
    for n_threads in (None, 2):
        with pytest.raises(ValueError, match="must be finite"):
            net.predict(X[:rows], n_threads=n_threads)

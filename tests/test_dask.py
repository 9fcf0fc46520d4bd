"""Searches, ensembles and streams on a Dask cluster: the local results, within each worker's share of the cores."""

import asyncio
import contextlib
import copy
import os
import threading
import time

import dask
import dask.array as da
import fusedmlp as fm
import joblib
import numpy as np
import pytest
from clusters import cluster
from fusedmlp._cpu import threads
from fusedmlp._dask import workers
from fusedmlp._tabular import spreading
from fusedmlp._training.partitioned import routes
from fusedmlp._utils import machine
from sklearn.ensemble import BaggingClassifier
from sklearn.model_selection import GridSearchCV

X = np.random.default_rng(0).normal(3, 2, size=(1200, 64))
Y = np.array(["no", "yes"])[(X[:, 0] > X[:, 1]).astype(int)]
CORES = 16


def classifier():
    """One that is worth several threads, and converges at once."""
    return fm.MLPClassifier((256,), tol=1e9, n_iter_no_change=2, dropout=0.1, random_state=0)


def watch_threads(patch=setattr):
    """Pretend to have many cores, and keep the size of every team that is lent."""
    sizes, original = [], threads.Team.__init__
    patch(machine, "affinity", lambda: set(range(CORES)))
    patch(machine, "cpu_quota", lambda: CORES)
    patch(threads.Team, "__init__", lambda team, size: sizes.append(size) or original(team, size))
    return sizes


def start_watching(dask_worker):
    dask_worker.team_sizes = watch_threads()


def teams_lent(dask_worker):
    sizes, dask_worker.team_sizes[:] = set(dask_worker.team_sizes), []
    return sizes


@pytest.fixture(scope="module")
def two_processes():
    with cluster(threads_per_worker=2) as client:
        assert len({os.getpid(), *client.run(os.getpid).values()}) == 3
        client.run(start_watching)
        yield client


@pytest.fixture
def client(two_processes):
    """Afterwards, the workers must have trained, and each task on one thread."""
    yield two_processes
    assert set().union(*two_processes.run(teams_lent).values()) == {1}


def test_outside_a_worker_the_same_fit_takes_more_threads(monkeypatch):
    sizes = watch_threads(monkeypatch.setattr)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    classifier().fit(X, Y)
    assert max(sizes) > 4


def test_a_grid_search(client):
    local, spread = (
        GridSearchCV(classifier(), {"alpha": [0, 1, 9]}, scoring="neg_log_loss", n_jobs=n) for n in (1, -1)
    )
    with joblib.parallel_config(backend="dask"):
        spread.fit(X, Y)
    local.fit(X, Y)
    for split in range(5):
        scores = [search.cv_results_[f"split{split}_test_score"].tolist() for search in (spread, local)]
        assert scores[0] == scores[1]
    np.testing.assert_array_equal(spread.predict_proba(X), local.predict_proba(X))


def test_an_ensemble(client):
    local, spread = (BaggingClassifier(classifier(), 8, random_state=0, n_jobs=n) for n in (1, -1))
    with joblib.parallel_config(backend="dask"):
        spread.fit(X, Y)
    for member, expected in zip(spread.estimators_, local.fit(X, Y).estimators_, strict=True):
        np.testing.assert_array_equal(member.predict_proba(X), expected.predict_proba(X))


def hold_the_first_member_until_both_workers_have_one(folder):
    """Otherwise one worker may finish such short tasks before Dask moves any to the other."""
    new_network = spreading.new_network

    def when_both_have_begun(*arguments):
        (folder / str(os.getpid())).touch()
        deadline = time.perf_counter() + 30
        while len(list(folder.iterdir())) < 2 and time.perf_counter() < deadline:
            time.sleep(0.01)
        spreading.new_network = new_network
        return new_network(*arguments)

    spreading.new_network = when_both_have_begun


def test_a_tabular_estimators_members_train_on_every_worker(client, tmp_path, tiny_effort):
    client.run(hold_the_first_member_until_both_workers_have_one, tmp_path)
    assert_spread_table_gives_the_local_result()
    assert all(client.run(lambda dask_worker: dask_worker.team_sizes).values())


@contextlib.contextmanager
def cluster_that_loses_its_only_worker(module, monkeypatch):
    """The worker is replaced when this module first builds a network."""
    new_network, first_call, is_lost = module.new_network, threading.Lock(), threading.Event()

    async def replace_worker():
        await client.cluster.workers[0].close(executor_wait=False)
        while client.cluster.scheduler.workers:
            await asyncio.sleep(0.01)
        is_lost.set()
        client.cluster.scale(2)

    def lose_worker(*arguments):
        if first_call.acquire(blocking=False):
            client.loop.add_callback(replace_worker)
            assert is_lost.wait(60)
        return new_network(*arguments)

    monkeypatch.setattr(module, "new_network", lose_worker)
    with cluster(1, processes=False, threads_per_worker=1) as client:
        yield
    assert is_lost.is_set()


def test_a_fit_carries_on_after_a_spell_without_workers(monkeypatch):
    monkeypatch.setattr(workers, "_SECONDS_BETWEEN_CHECKS", 0.1)
    trainers = [fm.Trainer(fm.Network([64, 8, 2], seed=0), seed=0) for _ in range(2)]
    with cluster_that_loses_its_only_worker(routes, monkeypatch):
        interrupted = trainers[0].fit(da.from_array(X), Y == "yes", epochs=2)
        assert trainers[1].fit(da.from_array(X), Y == "yes", epochs=2).loss == interrupted.loss


def assert_spread_table_gives_the_local_result():
    local, spread = (fm.TabularClassifier(effort="tiny", random_state=0, n_threads=1) for _ in range(2))
    with joblib.parallel_config(backend="dask"):
        spread.fit(X[:99, :4], Y[:99])
    np.testing.assert_array_equal(spread.predict_proba(X[:, :4]), local.fit(X[:99, :4], Y[:99]).predict_proba(X[:, :4]))


def test_a_table_outlives_the_only_thread_of_a_cluster(monkeypatch, tiny_effort):
    """With one thread, joblib runs the members in this process."""
    with cluster_that_loses_its_only_worker(spreading, monkeypatch):
        assert_spread_table_gives_the_local_result()


def train_on(model, X, y):
    return copy.deepcopy(model).partial_fit(X, y, classes=["no", "yes"])


def test_partial_fit_over_the_blocks_of_an_array(client):
    inputs, labels = da.from_array(X, (300, -1)), da.from_array(Y, 300)
    local, spread, workers = classifier(), classifier(), list(client.nthreads())
    for block in range(4):
        local.partial_fit(X[300 * block :][:300], Y[300 * block :][:300], classes=["no", "yes"])
        task = dask.delayed(train_on)(spread, inputs.blocks[block], labels.blocks[block])
        spread = client.compute(task, workers=workers[block % 2])  # so that the model has to travel
    spread = spread.result()
    assert all(client.run(lambda dask_worker: dask_worker.team_sizes).values())
    assert spread.loss_curve_ == local.loss_curve_
    np.testing.assert_array_equal(spread.predict_proba(X), local.predict_proba(X))


@pytest.mark.parametrize(
    ("tasks", "omp_num_threads", "n_threads", "expected"),
    [(1, "", None, 1), (8, "", None, 1), (1, "3", None, 3), (8, "16", None, 2), (8, "", 5, 5)],
)
def test_workers_without_a_nanny_keep_to_their_share(tasks, omp_num_threads, n_threads, expected, monkeypatch):
    def largest_team():
        sizes.clear()
        fm.Trainer(fm.Network([64, 2048, 2]), batch_size=600, n_threads=n_threads).fit(X, Y == "yes", epochs=1)
        return max(sizes)

    sizes = watch_threads(monkeypatch.setattr)
    monkeypatch.setenv("OMP_NUM_THREADS", omp_num_threads)
    monkeypatch.setattr(threads, "largest_team", largest_team, raising=False)  # where a task finds it without a pickle
    with cluster(processes=False, threads_per_worker=tasks) as client:
        assert client.submit(lambda: threads.largest_team(), pure=False).result() == expected
        assert largest_team() == (n_threads or int(omp_num_threads or CORES))


def let_the_first_member_kill_its_worker(folder):
    def new_network(*arguments, original=spreading.new_network):
        with contextlib.suppress(FileExistsError):
            (folder / "died").mkdir()
            os._exit(1)
        return original(*arguments)

    spreading.new_network = new_network


# These come last, since the workers that take the places of dead ones are not watched.
def test_losing_a_worker_that_holds_a_table_changes_nothing(two_processes, tmp_path, tiny_effort):
    two_processes.run(let_the_first_member_kill_its_worker, tmp_path)
    assert_spread_table_gives_the_local_result()
    assert (tmp_path / "died").exists()


def test_a_worker_that_dies_in_a_round_changes_nothing(two_processes, tmp_path):
    def rate(epoch):
        if epoch >= 1 and (tmp_path / "armed").exists():
            with contextlib.suppress(FileExistsError):
                (tmp_path / "died").mkdir()
                os._exit(1)
        return 0.01

    def fit():
        trainer = fm.Trainer(fm.Network([64, 8, 2], seed=0), optimizer=fm.Adam(rate), seed=0)
        return trainer.fit(da.from_array(X, (300, -1)), Y == "yes", epochs=3).loss

    expected = fit()
    (tmp_path / "armed").touch()
    assert fit() == expected
    assert (tmp_path / "died").exists()

"""On a cluster, rows stay where they are, and the result depends neither on the workers nor on losing one."""

import gc
import itertools
import threading
import time
from concurrent.futures import CancelledError

import dask
import dask.array as da
import dask.dataframe as dd
import fusedmlp as fm
import numpy as np
import pandas as pd
import pytest
from clusters import cluster
from dask.distributed import Client, futures_of, get_worker, wait
from fusedmlp._dask import workers
from fusedmlp._training.partitioned import plan, routes

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

CHUNKS = (300, 250, 700, 3, 400, 347)
X = np.random.default_rng(0).normal(size=(sum(CHUNKS), 6))
Y = X[:, :3].argmax(axis=1)
WEIGHTS = np.random.default_rng(1).uniform(size=len(X))
FRAME = pd.DataFrame(X, columns=list("abcdef")).assign(label=Y)


@pytest.fixture(autouse=True)
def several_copies_and_rounds(monkeypatch):
    monkeypatch.setattr(plan, "_MOST_ROUND_STEPS", 6)
    monkeypatch.setattr(workers, "_SECONDS_BETWEEN_CHECKS", 0.05)
    with dask.config.set({"fusedmlp.copies": 5}):
        yield


@pytest.fixture(scope="module")
def three():
    with cluster(3, processes=False, threads_per_worker=1) as client:
        yield client


def cut(*arrays):
    return [da.from_array(array, (CHUNKS, *array.shape[1:])) for array in arrays]


def fit_trainer(inputs, y, weights):
    net = fm.Network([6, 16, 16, 3], norm="layer", seed=0)
    trainer = fm.Trainer(net, optimizer=fm.Adam(0.02), batch_size=32, dropout=0.1, ema=0.9, seed=0)
    history = trainer.fit(inputs, y, sample_weight=weights, epochs=2)
    return history.loss, trainer.net.predict(X).tobytes(), trainer.averaged_net.predict(X).tobytes()


def fit_classifier_on_sorted_rows(**options):
    model = fm.MLPClassifier(8, batch_size=64, max_iter=2, early_stopping=True, random_state=0, **options)
    order = np.argsort(Y)
    model.fit(*cut(X[order] * 50, Y[order]))
    return model.loss_curve_, model.validation_scores_, model.predict_proba(X * 50).tobytes()


def lose(client, address):
    """Close a worker without the grace that would let it hand its data over."""
    for worker in client.cluster.workers.values():
        if worker.address == address:
            client.sync(worker.close, executor_wait=False)


def scattered_over(client, collection, addresses):
    blocks = zip(collection.to_delayed().flat, collection.chunks[0], itertools.cycle(addresses), strict=False)
    held = [(client.scatter(block.compute(), workers=[at], hash=False), rows) for block, rows, at in blocks]
    return da.concatenate([da.from_delayed(future, (rows, 6), float) for future, rows in held])


def fetched_between_workers(client):
    """Return the keys that workers have fetched since the last call, without the numbers that make them unique."""
    logs = [worker.transfer_incoming_log for worker in client.cluster.workers.values()]
    names = {dask.utils.key_split(key) for log in logs for transfer in log for key in transfer["keys"]}
    for log in logs:
        log.clear()
    return names


MODELS_AND_SUMS = {"fusedmlp-share", "fusedmlp-train", "fusedmlp-average", "fusedmlp-read"}


def test_one_two_or_three_workers_and_the_loss_of_one_give_the_same_bits(monkeypatch):
    def fits():
        return fit_trainer(*cut(X, Y, WEIGHTS)), fit_classifier_on_sorted_rows()

    def lose_worker_in_a_late_visit(*arguments, new_network=routes.new_network):
        if next(visits) == 25:
            client.loop.add_callback(get_worker().close, executor_wait=False)
            assert released.wait(60)
        return new_network(*arguments)

    visits, released = itertools.count(), threading.Event()
    with cluster(3, processes=False, threads_per_worker=2) as client:
        expected = fits()
        monkeypatch.setattr(routes, "new_network", lose_worker_in_a_late_visit)
        assert fit_trainer(*cut(X, Y, WEIGHTS)) == expected[0]
        released.set()
        assert len(client.nthreads()) == 2
        assert fits() == expected
        doomed = min(client.nthreads())
        between_epochs = [lambda *_: lose(client, doomed)]
        assert fit_classifier_on_sorted_rows(callbacks=between_epochs) == expected[1]
        assert len(client.nthreads()) == 1
        assert fits() == expected


def test_a_task_that_kills_every_worker_ends_the_fit(monkeypatch):
    def lose_worker(*arguments):
        client.loop.add_callback(get_worker().close, executor_wait=False)
        assert released.wait(60)

    released = threading.Event()
    monkeypatch.setattr(routes, "new_network", lose_worker)
    with cluster(3, processes=False) as client, dask.config.set({"distributed.scheduler.allowed-failures": 1}):
        with pytest.raises(RuntimeError, match="2 Dask workers in a row died"):
            fm.Trainer(fm.Network([6, 3])).fit(da.from_array(X), Y, epochs=1)
        released.set()


@pytest.mark.parametrize("places", [[0], [2, 0, 1], [1, 1, 0, 2, 0]])
def test_held_partitions_stay_on_their_workers_and_their_places_change_no_result(three, places):
    addresses = sorted(three.nthreads())
    held = scattered_over(three, cut(X)[0], [addresses[place] for place in places])
    fetched_between_workers(three)
    result = fit_trainer(held, Y, WEIGHTS)
    assert fetched_between_workers(three) <= MODELS_AND_SUMS
    assert {len(holders) for holders in three.who_has(futures_of(held)).values()} == {1}
    assert result == fit_trainer(*cut(X, Y, WEIGHTS))


def test_the_columns_of_a_persisted_frame_are_taken_where_it_lies(three):
    frame = dd.from_pandas(FRAME, 5).persist()
    wait(frame)
    fetched_between_workers(three)
    model = fm.MLPClassifier(8, max_iter=1, early_stopping=True).fit(frame[list("abcdef")] * 2, frame.label)
    model.score(frame[list("abcdef")], frame.label)
    assert "fusedmlp-share" in (fetched := fetched_between_workers(three))
    assert fetched <= MODELS_AND_SUMS


def test_a_frame_made_of_futures_stays_where_they_are(three):
    frame = dd.from_delayed(three.scatter([FRAME[:900], FRAME[900:]], hash=False), meta=FRAME[:0])
    fetched_between_workers(three)
    fm.MLPClassifier(8, max_iter=1).fit(frame[list("abcdef")], Y)
    assert fetched_between_workers(three) <= MODELS_AND_SUMS


def test_futures_of_another_client_train_and_cancelled_ones_end_the_fit(three):
    def fit():
        return fm.Trainer(fm.Network([6, 3], seed=0), seed=0).fit(frame[list("abcdef")], frame.label, epochs=1).loss

    futures = three.scatter([FRAME[:900], FRAME[900:]], hash=False)
    frame = dd.from_delayed(futures, meta=FRAME[:0])
    with Client(three.cluster):
        loss = fit()
    assert fit() == loss
    three.cancel(futures, force=True)
    with pytest.raises(CancelledError):
        fit()


def test_a_fit_leaves_nothing_on_the_workers_even_if_a_partition_is_bad(three):
    def left():
        return {key for key in list(three.cluster.scheduler.tasks) if "fusedmlp" in str(key)} - before

    before = set(three.cluster.scheduler.tasks)
    gc.disable()
    try:
        model = fm.MLPClassifier(8, max_iter=1, early_stopping=True).fit(*cut(X, Y))
        with pytest.raises(fm.ArgumentError, match="In partition 0"):
            model.fit(*cut(X * np.nan, Y))
        deadline = time.perf_counter() + 20
        while left() and time.perf_counter() < deadline:
            time.sleep(0.01)
        assert not left()
    finally:
        gc.enable()


def test_a_frame_that_the_scheduler_must_shuffle_keeps_its_targets(three):
    frame = dd.from_pandas(FRAME, 3).shuffle("a", shuffle_method="p2p").repartition(npartitions=1)
    model = fm.MLPClassifier(16, max_iter=2, batch_size=32, learning_rate_init=0.02, random_state=0)
    assert model.fit(frame[list("abcdef")], frame.label).score(FRAME[list("abcdef")], Y) > 0.9


def test_a_partition_is_read_where_its_annotation_says(three):
    chosen = max(three.nthreads())
    with dask.annotate(workers=[chosen]):
        parts = [dask.delayed(lambda _: np.full((9, 1), 500.0 * (get_worker().address == chosen)))(i) for i in range(3)]
    inputs = da.concatenate([da.from_delayed(part, (9, 1), float) for part in parts])
    assert fm.MLPRegressor(hidden_layer_sizes=2, max_iter=1).fit(inputs, X[:27, 0]).feature_offset_ == [500]


@pytest.mark.parametrize("copies", [1, 2, 5, 9])
@pytest.mark.parametrize("rows", [[1000], [500] * 8, [1, 1, 1], [501, 499, 500, 502], [3, 4000, 1, 77, 900]])
def test_a_plan_has_each_row_once_in_routes_of_about_one_length(rows, copies):
    rounds = plan.plan_epoch(dict(enumerate(rows)), copies, 2, 100)
    pieces = [piece for each in rounds for route in each for piece in route]
    taken = sorted((piece.partition, row) for piece in pieces for row in range(piece.first, piece.end))
    assert taken == [(index, row) for index, count in enumerate(rows) for row in range(count)]
    lengths = [sum(piece.rows for piece in route) for each in rounds for route in each]
    assert {len(each) for each in rounds} == {min(copies, len(rows))}
    assert 0 < max(lengths) <= 1.3 * min(lengths) + 1


@pytest.mark.parametrize("partitions", [2, 4, 6, 8, 10])
def test_two_copies_never_wait_for_one_of_two_workers(partitions):
    ((first, second),) = plan.plan_epoch(dict.fromkeys(range(partitions), 2), 2, 2, 100)
    for worker_of in (lambda index: index % 2, lambda index: 2 * index // partitions):
        assert all(worker_of(a.partition) != worker_of(b.partition) for a, b in zip(first, second, strict=True))


@pytest.mark.parametrize(
    ("rows", "copies"),
    [([7000] * 2, 1), ([7500] * 2, 2), ([100] * 600, 2), ([10**6] * 4, 4), ([10**8] * 3, 3), ([10**7, 9], 1)],
)
def test_the_number_of_copies(rows, copies):
    assert plan.count_copies(rows) == copies


def test_a_lost_workers_slot_goes_to_the_idlest_and_then_to_a_newcomer():
    assert workers.spread_slots(list("abc"), list("ac")) == list("aac")
    assert workers.spread_slots(list("aac"), list("acd")) == list("adc")

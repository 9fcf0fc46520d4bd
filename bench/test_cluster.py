"""One fit on a Dask cluster: timed on one and two workers, and simulated on more for its accuracy and its traffic."""

import time

import dask.array as da
import fusedmlp as fm
import numpy as np
import pytest
from cases import FASHION, IMAGE, Case
from clusters import cluster
from simulated_cluster import simulate
from training_data import fashion_mnist

EPOCHS = 20
# The worker of each partition. The last order is one that `persist` gave.
PLACEMENTS = {
    "1 worker of 1 thread": [0] * 8,
    "2 workers of 1 thread": [0, 1] * 4,
    "The same, with partitions in no order": [0, 0, 1, 1, 1, 0, 1, 0],
}


@pytest.fixture(scope="module")
def fashion(with_data):
    """Return the training set, and a function that gives a trainer's accuracy on the test set."""
    folder = with_data(Case(IMAGE, 128, data_name=FASHION)).folder
    X, y = fashion_mnist(folder, "t10k")
    return fashion_mnist(folder), lambda trainer: float(np.mean(trainer.net.predict(X).argmax(axis=1) == y))


def new_trainer(n_threads=None):
    optimizer = fm.Adam(fm.schedules.Cosine(1e-3, epochs=EPOCHS))
    return fm.Trainer(fm.Network(IMAGE, seed=0), optimizer=optimizer, batch_size=128, seed=0, n_threads=n_threads)


def on_workers(client, array, places):
    """Return the array in partitions, each of which is held by the worker at its place in the cluster."""
    workers = sorted(client.nthreads())
    parts = np.array_split(array, len(places))
    futures = [client.scatter(part, [workers[place]], hash=False) for part, place in zip(parts, places, strict=True)]
    pairs = zip(futures, parts, strict=True)
    return da.concatenate([da.from_delayed(future, part.shape, part.dtype) for future, part in pairs])


def timed_fit(trainer, X, y):
    start = time.perf_counter()
    trainer.fit(X, y, epochs=EPOCHS)
    return time.perf_counter() - start


@pytest.mark.parametrize("threads", [1, 2])
def test_cluster_against_one_process(fashion, record, threads):
    data, accuracy = fashion
    seconds = timed_fit(trainer := new_trainer(threads), *data)
    label = f"No Dask, {threads} thread{'s' * (threads > 1)}"
    record("cluster", label, [seconds], suite="cluster", accuracy=accuracy(trainer))


@pytest.mark.parametrize("label", PLACEMENTS)
def test_cluster_of_workers(fashion, record, label):
    data, accuracy = fashion
    workers = len(set(PLACEMENTS[label]))
    with cluster(workers, threads_per_worker=1) as client:
        X, y = (on_workers(client, array, PLACEMENTS[label]) for array in data)
        new_trainer().fit(*(da.from_array(array[:8], (4, *array.shape[1:])) for array in data), epochs=1)  # for imports
        seconds = timed_fit(trainer := new_trainer(), X, y)
    record("cluster", label, [seconds], suite="cluster", accuracy=accuracy(trainer), workers=workers)


@pytest.mark.parametrize("workers", [2, 8, 32])
def test_cluster_simulated(fashion, record, workers):
    data, accuracy = fashion
    start = time.perf_counter()
    traffic = simulate(trainer := new_trainer(), data, workers, EPOCHS)
    record(
        "simulated cluster",
        str(workers),
        [time.perf_counter() - start],
        suite="simulated cluster",
        accuracy=accuracy(trainer),
        steps=-(-len(data[1]) // (128 * workers)) * EPOCHS // traffic.rounds,
        round_bytes=traffic.bytes_moved / traffic.rounds,
        client_bytes=traffic.client_bytes / traffic.rounds,
    )

"""From a user's Dask collections to partitions, on the current cluster or in this process."""

from functools import partial
from typing import Any

from fusedmlp._dask.collections import example_row, known_lengths, partitions_like, partitions_of
from fusedmlp._dask.partitions import Partition, Partitions, Steps
from fusedmlp._dask.placed import PlacedPartitions
from fusedmlp._dask.streamed import StreamedPartitions
from fusedmlp._dask.workers import current_client
from fusedmlp._errors import ArgumentError
from fusedmlp._utils.dask import is_in_task


def read_partitions(X: Any, y: Any, sample_weight: Any, names: str = "{}", device: str = "cpu") -> Partitions:
    """Pair the partitions of X with their targets and weights. In messages, `names` formats each argument's name."""
    name = names.format("X")
    client = current_client()
    if client is not None and device != "cpu":
        raise ArgumentError(f"A fit on a Dask cluster runs only on CPUs. Use device='cpu', or pass {name}.compute().")
    steps = Steps(name).then(partial(_with_columns, _headings(example_row(name, X))))
    lengths_of = partial(_lengths, client)
    targets = partitions_like(X, names.format("y"), y, lengths_of)
    weights = partitions_like(X, names.format("sample_weight"), sample_weight, lengths_of)
    return _partitions(client, steps, list(map(Partition, partitions_of(X), targets, weights)), known_lengths(X))


def _partitions(client: Any, steps: Steps, sources: list[Partition], lengths: tuple[int, ...] | None) -> Partitions:
    if client is None:
        return StreamedPartitions(steps, sources, _scheduler(sources[0]))
    return PlacedPartitions.load(client, steps, sources, lengths)


def _lengths(client: Any, collection: Any) -> tuple[int, ...]:
    """Return the rows of each partition. They are counted where they lie, unless Dask knows them."""
    if lengths := known_lengths(collection):
        return lengths
    sources = [Partition(each, None, None) for each in partitions_of(collection)]
    counted = _partitions(client, Steps(""), sources, None).collect(_rows)
    return tuple(counted.get(index, 0) for index in range(len(sources)))


def _rows(index: int, partition: Partition) -> int:
    return int(partition.X.shape[0])


def _scheduler(source: Partition) -> str | None:
    """Compute a task's partitions where it runs. On the cluster, they could wait for the thread that waits for them."""
    if not is_in_task():
        return None
    from distributed import futures_of

    return None if futures_of(list(source)) else "synchronous"  # Only the cluster has what was persisted.


def _headings(X: Any) -> list[Any]:
    return list(X.columns) if hasattr(X, "columns") else list(range(X.shape[-1]))


def _with_columns(headings: list[Any], index: int, partition: Partition) -> Partition:
    """Dask does not check that a partition has the columns that its collection declares."""
    if (found := _headings(partition.X)) != headings:
        shown = (headings, found) if hasattr(partition.X, "columns") else (len(headings), len(found))
        raise ArgumentError("It must have the columns of the whole collection, {}, but has {}.".format(*shown))
    return partition

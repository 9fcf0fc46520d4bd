"""From checked partitions to the data that the loop trains on."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._dask.partitions import Partitions
from fusedmlp._dask.placed import PlacedPartitions
from fusedmlp._dask.streamed import StreamedPartitions
from fusedmlp._training.loop import TrainingData, WholeData
from fusedmlp._training.partitioned.rounds import Rounds
from fusedmlp._training.partitioned.shards import Shard, dealt, join, total_size
from fusedmlp._training.partitioned.stream import MixedFiles, Stream
from fusedmlp._training.partitioned.summaries import Summary, differ, summarize
from fusedmlp._training.state import WeightSeen


class Prepared(NamedTuple):
    """A training set, with its number of rows and their mean sample weight."""

    data: TrainingData
    size: WeightSeen


def prepare(partitions: Partitions, architecture: Architecture, gain: float = 1.0) -> Prepared:
    """Read partitions whose values are shards, and shuffle them if they are sorted. `gain` is a factor on the loss."""
    summaries = partitions.collect(partial(summarize, architecture.sizes[-1]))
    size = total_size(partitions, [(each.rows, each.weight) for each in summaries.values()])
    if isinstance(partitions, PlacedPartitions):
        return Prepared(_on_workers(partitions, summaries, architecture.dtype, size, gain), size)
    assert isinstance(partitions, StreamedPartitions)
    return Prepared(_in_this_process(partitions, summaries, architecture.dtype, size, gain), size)


def _on_workers(
    partitions: PlacedPartitions, summaries: dict[int, Summary], dtype: np.dtype[Any], size: WeightSeen, gain: float
) -> Rounds:
    workers = partitions.workers
    by_slot = ([summaries[index] for index in members if index in summaries] for members in partitions.members)
    groups = {slot: group for slot, group in enumerate(by_slot) if group}
    shards = {slot: partitions.merged(slot, partial(join, dtype)) for slot in groups}
    if differ(list(groups.values())):
        # Copies that trained on different classes would average to a poor model.
        hands = [
            [
                workers.submit(slot, "deal", partial(dealt, dtype, len(shards), hand, slot), shards[slot])
                for slot in shards
            ]
            for hand in range(len(shards))
        ]
        shards = {
            slot: workers.submit(slot, "mix", partial(join, dtype), hand)
            for slot, hand in zip(shards, hands, strict=True)
        }
    weighed = workers.gather([workers.submit(slot, "weigh", _weight_of, shard) for slot, shard in shards.items()])
    weights = {slot: weight for slot, weight in zip(shards, weighed, strict=True) if weight > 0}
    shares = [weight / sum(weighed) for weight in weights.values()]
    return Rounds(workers, {slot: shards[slot] for slot in weights}, shares, size, gain)


def _weight_of(shard: Shard) -> float:
    return shard.weight


def _in_this_process(
    partitions: StreamedPartitions, summaries: dict[int, Summary], dtype: np.dtype[Any], size: WeightSeen, gain: float
) -> TrainingData:
    if partitions.is_in_memory:
        whole = join(dtype, list(map(partitions.read, summaries)))
        return WholeData(replace(whole.problem, mean_weight=size.mean / gain))
    if not differ([[summary] for summary in summaries.values()]):
        return Stream(lambda index: join(dtype, [partitions.read(index)]), list(summaries), size, gain)
    files = MixedFiles(len(summaries), dtype)
    partitions.collect(files.add)
    return Stream(files.read, np.flatnonzero(files.rows).tolist(), size, gain)

"""From checked partitions to the data that the loop trains on."""

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._dask.partitions import Partitions
from fusedmlp._dask.placed import PlacedPartitions
from fusedmlp._dask.streamed import StreamedPartitions
from fusedmlp._training.loop import TrainingData, WholeData
from fusedmlp._training.partitioned.plan import count_copies
from fusedmlp._training.partitioned.rounds import Rounds
from fusedmlp._training.partitioned.shards import compact, dealt, join, size_of, total_size
from fusedmlp._training.partitioned.stream import MixedFiles, Stream
from fusedmlp._training.partitioned.summaries import Summary, differ, summarize
from fusedmlp._training.state import WeightSeen
from fusedmlp._utils import checks

_COPIES_SETTING = "fusedmlp.copies"
# A shuffle cuts every partition into a piece for each new one, and small pieces are slow.
_LEAST_SHUFFLED_ROWS = 1000
_MOST_SHUFFLED_PARTITIONS = 128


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
    import dask

    copies = dask.config.get(_COPIES_SETTING, None)
    copies = None if copies is None else checks.integer(f"Dask's setting {_COPIES_SETTING}", copies)
    if differ(list(summaries.values())):
        # A model would forget one partition while it trained on the next, and unlike copies average to a poor one.
        count = min(len(summaries), math.ceil(size.rows / _LEAST_SHUFFLED_ROWS), _MOST_SHUFFLED_PARTITIONS)
        count = 1 << (count - 1).bit_length()  # which the copies divide evenly
        partitions = partitions.shuffled(count, partial(dealt, dtype, count), partial(join, dtype))
        totals = partitions.collect(size_of)
    else:
        partitions = partitions.map(partial(compact, dtype)).kept()
        totals = {index: (each.rows, each.weight) for index, each in summaries.items()}
    sizes = {index: WeightSeen(rows, weight / rows) for index, (rows, weight) in totals.items() if weight > 0}
    return Rounds(partitions, sizes, copies or count_copies([each.rows for each in sizes.values()]), size, gain)


def _in_this_process(
    partitions: StreamedPartitions, summaries: dict[int, Summary], dtype: np.dtype[Any], size: WeightSeen, gain: float
) -> TrainingData:
    if partitions.is_in_memory:
        whole = join(dtype, list(map(partitions.read, summaries)))
        return WholeData(replace(whole.problem, mean_weight=size.mean / gain))
    if not differ(list(summaries.values())):
        return Stream(lambda index: join(dtype, [partitions.read(index)]), list(summaries), size, gain)
    files = MixedFiles(len(summaries), dtype)
    partitions.collect(files.add)
    return Stream(files.read, np.flatnonzero(files.rows).tolist(), size, gain)

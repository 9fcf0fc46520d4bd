"""Any number of workers in one process, through the library's own rounds, with a count of the bytes that they move."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any

import fusedmlp as fm
import numpy as np
from fusedmlp._backend.problem import make_problem
from fusedmlp._dask.partitions import Steps
from fusedmlp._dask.placed import PlacedPartitions
from fusedmlp._training.loop import Loop
from fusedmlp._training.partitioned.averaging import Outcome
from fusedmlp._training.partitioned.rounds import Rounds
from fusedmlp._training.partitioned.routes import Round
from fusedmlp._training.partitioned.shards import Shard
from fusedmlp._training.state import WeightSeen
from fusedmlp._training.trainer import state_of
from training_data import Data


class SimulatedWorkers:
    """Stands in for `fusedmlp._dask.workers.Workers`, and runs each task at once."""

    def __init__(self) -> None:
        self.rounds = 0
        self.bytes_moved = 0  # between any two processes
        self.client_bytes = 0  # to and from the client
        self._holders: dict[int, set[int]] = {}  # the slots that have each of this round's values, by the value's id

    def threads(self, slot: int) -> int:
        """Return a worker's threads."""
        return 1

    def share(self, slot: int, value: Round) -> Round:
        """Send the model from the client to a worker, by way of the scheduler."""
        self.rounds += 1
        self._holders = {id(value): {slot}}
        self._count(value, hops=2, with_client=True)
        return value

    def submit(self, slot: int, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Fetch the arguments that other workers hold, and run the task."""
        for value in arguments[0] if isinstance(arguments[0], list) else arguments:
            if slot not in self._holders.get(id(value), {slot}):
                self._holders[id(value)].add(slot)
                self._count(value, hops=1, with_client=False)
        result = function(*arguments)
        self._holders[id(result)] = {slot}
        return result

    def gather(self, results: Sequence[Outcome]) -> list[Outcome]:
        """Bring results to the client, by way of the scheduler."""
        for value in results:
            self._count(value, hops=2, with_client=True)
        return list(results)

    def replace_lost(self) -> None:
        """Do nothing, since no worker is ever lost."""

    def _count(self, value: object, hops: int, with_client: bool) -> None:
        size = len(pickle.dumps(value))
        self.bytes_moved += hops * size
        self.client_bytes += with_client * size


def simulate(trainer: fm.Trainer, data: Data, workers: int, epochs: int) -> SimulatedWorkers:
    """Train as this many workers would, each with one partition of the rows and one copy of the model."""
    parts = zip(*(np.array_split(array, workers) for array in data), strict=True)
    shards = dict(enumerate(Shard(make_problem(trainer.net.architecture, trainer.loss, X, y, None)) for X, y in parts))
    cluster: Any = SimulatedWorkers()
    groups: Any = {index: {index: shard} for index, shard in shards.items()}
    partitions = PlacedPartitions(Steps("X"), cluster, groups, list(shards))
    sizes = {index: WeightSeen(shard.problem.rows, 1.0) for index, shard in shards.items()}
    rounds = Rounds(partitions, sizes, workers, WeightSeen(len(data[1]), 1.0), 1.0)
    for _ in Loop(state_of(trainer), rounds, epochs, "").epochs():
        pass
    return cluster

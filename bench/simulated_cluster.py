"""Any number of workers in one process, through the library's own rounds, with a count of the bytes that they move."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any

import fusedmlp as fm
import numpy as np
from fusedmlp._backend.problem import make_problem
from fusedmlp._training.loop import Loop
from fusedmlp._training.partitioned.averaging import Outcome
from fusedmlp._training.partitioned.rounds import Round, Rounds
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
        self._makers: dict[int, int] = {}  # the slot that made each of this round's values, by the value's id

    def share(self, value: Round) -> Round:
        """Send the model from the client to the first worker, by way of the scheduler."""
        self.rounds += 1
        self._makers = {id(value): 0}
        self._count(value, hops=2, with_client=True)
        return value

    def submit(self, slot: int, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Fetch the arguments that other workers hold, and run the task."""
        for value in arguments[0] if isinstance(arguments[0], list) else arguments:
            if self._makers.get(id(value), slot) != slot:
                self._count(value, hops=1, with_client=False)
        result = function(*arguments)
        self._makers[id(result)] = slot
        return result

    def gather(self, futures: Sequence[Outcome]) -> list[Outcome]:
        """Bring results to the client, by way of the scheduler."""
        for value in futures:
            self._count(value, hops=2, with_client=True)
        return list(futures)

    def replace_lost(self) -> None:
        """Do nothing, since no worker is ever lost."""

    def _count(self, value: object, hops: int, with_client: bool) -> None:
        size = len(pickle.dumps(value))
        self.bytes_moved += hops * size
        self.client_bytes += with_client * size


def simulate(trainer: fm.Trainer, data: Data, workers: int, epochs: int) -> SimulatedWorkers:
    """Train as this many workers would, each with one partition of the rows."""
    parts = zip(*(np.array_split(array, workers) for array in data), strict=True)
    shards = [Shard(make_problem(trainer.net.architecture, trainer.loss, X, y, None)) for X, y in parts]
    size = WeightSeen(len(data[1]), 1.0)
    cluster: Any = SimulatedWorkers()
    rounds = Rounds(cluster, dict(enumerate(shards)), [shard.weight / size.rows for shard in shards], size, 1.0)
    for _ in Loop(state_of(trainer), rounds, epochs, "").epochs():
        pass
    return cluster

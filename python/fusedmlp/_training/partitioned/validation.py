"""A validation set in partitions, which is scored where it lies."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.protocols import Replica
from fusedmlp._dask.partitions import Partitions
from fusedmlp._network.network import new_network
from fusedmlp._training.partitioned.shards import Shard, compact, size_of, total_size
from fusedmlp._utils.typing import Array, Parameters

T = TypeVar("T")
Outputs = tuple[Array | None, Array, Array | None]  # raw outputs unless they overflow, targets, and sample weights


class PartitionedValidation:
    """The values of `partitions` are shards. `gain` is a factor on the loss."""

    def __init__(self, partitions: Partitions, architecture: Architecture, gain: float = 1.0) -> None:
        self._architecture = architecture
        size = total_size(partitions, list(partitions.collect(size_of).values()))
        self._partitions = partitions.map(partial(compact, architecture.dtype)).kept()
        self._divisor = size.rows * size.mean / gain

    def mean_loss(self, parameters: Parameters, n_threads: int | None) -> float:
        """Return the loss over all the rows."""
        losses = self._partitions.collect(_Model(self._architecture, parameters, n_threads).summed_loss)
        return sum(losses.values()) / self._divisor

    def judge(self, parameters: Parameters, n_threads: int | None, function: Callable[..., T]) -> T:
        """Call a function with the `Outputs` of all the rows. On a cluster, they meet on one worker."""
        outputs = _Model(self._architecture, parameters, n_threads).outputs
        return self._partitions.reduce(outputs, partial(_on_joined, function))


class _Model:
    """A network that is built where it is first used, once for all the partitions there."""

    def __init__(self, architecture: Architecture, parameters: Parameters, n_threads: int | None) -> None:
        self._architecture = architecture
        self._parameters = parameters
        self._n_threads = n_threads

    @cached_property
    def _replica(self) -> Replica:
        return new_network(self._architecture, self._parameters.items()).replicas.cpu

    def __reduce__(self) -> tuple[Any, ...]:
        return _Model, (self._architecture, self._parameters, self._n_threads)

    def summed_loss(self, index: int, shard: Shard) -> float:
        return self._replica.mean_loss(replace(shard.problem, mean_weight=1.0), self._n_threads) * shard.problem.rows

    def outputs(self, index: int, shard: Shard) -> Outputs:
        problem = shard.problem
        raw = self._replica.forward(problem.inputs, "identity", False, self._n_threads)
        return None if raw is None else raw[0], problem.targets, problem.sample_weight


def _on_joined(function: Callable[..., T], outputs: list[Any]) -> T:
    columns = zip(*outputs, strict=True)
    return function(*(None if any(part is None for part in parts) else np.concatenate(parts) for parts in columns))

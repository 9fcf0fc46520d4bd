"""The bookkeeping that the learners of all backends share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.protocols import OptimizerState
from fusedmlp._optimizers import Adam, Optimizer
from fusedmlp._utils.typing import Array, Parameters


class BaseLearner(ABC):
    """Keeps an optimizer's moments as vectors in the layout of a replica's parameters."""

    def __init__(self, replica: Any) -> None:
        self._replica = replica
        self._reset(0)
        self._reset_average(False)

    @abstractmethod
    def _to_device(self, array: Array) -> Any:
        """Copy an array from the host."""

    @abstractmethod
    def _to_host(self, array: Any) -> Array:
        """Copy an array from the device."""

    def _reset(self, moments: int) -> None:
        # Both are allocated before either is assigned, so that running out of memory changes nothing.
        beta_sums = self._to_device(np.zeros((len(self._replica.architecture.weighted_layers), 2)))
        self._moments = [self._replica.new_vector() for _ in range(moments)]
        self._beta_sums = beta_sums

    def side_by_side(
        self, learners: Sequence[Any], trainings: Sequence[Iterator[None]], deadline: float, advice: str
    ) -> list[Iterator[None]]:
        return list(trainings)

    def _reset_average(self, kept: bool) -> None:
        count = self._to_device(np.zeros(1))
        self._averages = [self._replica.new_vector()] if kept else []
        self._average_count = count

    def get_average(self) -> Parameters | None:
        begun = self._averages and self._to_host(self._average_count)[0] > 0
        return self._replica.unpack(self._averages[0]) if begun else None

    def get_state(self) -> OptimizerState:
        moments, count = list(map(self._replica.unpack, self._moments)), float(self._to_host(self._average_count)[0])
        return OptimizerState(moments, self._to_host(self._beta_sums), self.get_average(), count)

    def set_state(self, state: OptimizerState) -> None:
        self._reset(len(state.moments))
        self._reset_average(state.average is not None)
        vectors = [*state.moments] if state.average is None else [*state.moments, state.average]
        for vector, arrays in zip(self._moments + self._averages, vectors, strict=True):
            for name, array in arrays.items():
                self._replica.pack(vector, name, array)
        self._beta_sums = self._to_device(state.beta_sums)
        self._average_count = self._to_device(np.array([state.average_count]))


def moment_count(optimizer: Optimizer) -> int:
    """Return how many vectors an optimizer keeps. One that keeps as many as the last inherits them."""
    return 2 if isinstance(optimizer, Adam) else int(optimizer.momentum > 0)


def lowest_tensor(architecture: Architecture, factors: Sequence[tuple[float, float, float]]) -> int:
    """Return how far back backpropagation must go: to the tensor that the first layer to be trained writes."""
    for tensor, operation in enumerate(architecture.operations, 1):
        if operation.layer >= 0 and factors[operation.layer][0] > 0:
            return tensor
    return len(architecture.operations)

"""The bookkeeping that the learners of all backends share."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.protocols import OptimizerState
from fusedmlp._optimizers import Adam, Optimizer
from fusedmlp._utils.typing import Array


class BaseLearner(ABC):
    """Keeps an optimizer's moments as vectors in the layout of a replica's parameters."""

    def __init__(self, replica: Any) -> None:
        self._replica = replica
        self._reset(0)

    @abstractmethod
    def _to_device(self, array: Array) -> Any:
        """Copy an array from the host."""

    @abstractmethod
    def _to_host(self, array: Any) -> Array:
        """Copy an array from the device."""

    def _reset(self, moments: int) -> None:
        # Both are allocated before either is assigned, so that running out of memory changes nothing.
        beta_sums = self._to_device(np.zeros((len(self._replica.architecture.layers), 2)))
        self._moments = [self._replica.new_vector() for _ in range(moments)]
        self._beta_sums = beta_sums

    def side_by_side(
        self, learners: Sequence[Any], trainings: Sequence[Iterator[None]], deadline: float, advice: str
    ) -> list[Iterator[None]]:
        return list(trainings)

    def get_state(self) -> OptimizerState:
        return OptimizerState(list(map(self._replica.unpack, self._moments)), self._to_host(self._beta_sums))

    def set_state(self, state: OptimizerState) -> None:
        self._reset(len(state.moments))
        for vector, moment in zip(self._moments, state.moments, strict=True):
            for name, array in moment.items():
                self._replica.pack(vector, name, array)
        self._beta_sums = self._to_device(state.beta_sums)


def moment_count(optimizer: Optimizer) -> int:
    """Return how many vectors an optimizer keeps. One that keeps as many as the last inherits them."""
    return 2 if isinstance(optimizer, Adam) else int(optimizer.momentum > 0)


def lowest_delta(architecture: Architecture, factors: Sequence[tuple[float, float, float]]) -> int:
    """Return how far back backpropagation must go: to the outputs of this dense layer, counting from 1.

    It is 0, the first dense layer's inputs, if an input layer trains.
    """
    for index, (rate, _, _) in enumerate(factors):
        if rate > 0:
            return max(index + 1 - architecture.first_dense, 0)
    return len(architecture.sizes) - 1

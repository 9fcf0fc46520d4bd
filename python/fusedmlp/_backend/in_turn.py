"""A group for a backend that has no call for several networks."""

from collections.abc import Sequence

import numpy as np

from fusedmlp._backend.protocols import Replica
from fusedmlp._utils.typing import Array


class InTurn:
    """A `Group` that makes a call for each network."""

    def __init__(self, replicas: Sequence[Replica]) -> None:
        self._replicas = replicas

    def forward(self, inputs: Array, n_threads: int | None) -> Array | None:
        results = [replica.forward(inputs, "identity", False, n_threads) for replica in self._replicas]
        return np.stack([each[0] for each in results if each]) if all(results) else None

"""A tabular ensemble's members, which predict the same rows in one call of the engine."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from fusedmlp._cpu import threads
from fusedmlp._utils.typing import Array

if TYPE_CHECKING:
    from fusedmlp._native import engine


class CpuGroup:
    """The CPU's `fusedmlp._backend.protocols.Group`."""

    def __init__(self, group: engine.Group, networks: int, outputs: int) -> None:
        self._group = group
        self._networks = networks
        self._outputs = outputs

    def forward(self, inputs: Array, n_threads: int | None) -> Array | None:
        rows = len(inputs)
        results = np.empty((self._networks, rows, self._outputs), inputs.dtype)
        worthwhile = rows * self._group.row_work / threads.WORK_PER_THREAD_IN_A_CALL
        with threads.Team(min(threads.choose(n_threads, worthwhile), max(rows, 1))) as team:
            return results if self._group.predict(team, np.ascontiguousarray(inputs), results) else None

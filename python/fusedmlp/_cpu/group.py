"""Several networks that predict the same rows, in one call of the engine."""

from __future__ import annotations

from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Protocol

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._cpu import threads
from fusedmlp._cpu.plan import Planner
from fusedmlp._utils.typing import Array

if TYPE_CHECKING:
    from fusedmlp._native import engine


class Packed(Protocol):
    """What a group needs of a network: its parameters in the engine's layout."""

    architecture: Architecture
    layout: engine.ParameterLayout
    parameters: Array
    planner: Planner


class CpuGroup:
    """The CPU's `fusedmlp._backend.protocols.Group`. Networks of one architecture share a workspace."""

    def __init__(self, engine: ModuleType, replicas: Sequence[Packed]) -> None:
        by_architecture = {replica.architecture: replica for replica in replicas}
        self._distinct = list(by_architecture.values())
        self._places = [list(by_architecture).index(replica.architecture) for replica in replicas]
        self._vectors = [replica.parameters for replica in replicas]
        self._largest = max(replicas, key=lambda replica: replica.layout.size)
        self._engine = engine

    def forward(self, inputs: Array, n_threads: int | None) -> Array | None:
        largest, engine = self._largest, self._engine
        results = np.empty(
            (len(self._vectors), len(inputs), largest.architecture.sizes[-1]), largest.architecture.dtype
        )
        plan, matrix = largest.planner.forward(inputs, n_threads), engine.Matrix(inputs)
        distinct = [
            engine.Forward(each.layout, each.parameters, matrix, "identity", *plan.for_engine)
            for each in self._distinct
        ]
        workspaces = [distinct[place] for place in self._places]
        with threads.Team(plan.threads) as team:
            return results if engine.predict_group(team, workspaces, self._vectors, results) else None

"""Judging the network after an epoch: its validation loss, and its metrics."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Protocol, TypeVar

import numpy as np

from fusedmlp import _devices
from fusedmlp._backend.problem import Problem
from fusedmlp._backend.protocols import Replica
from fusedmlp._network.network import Network
from fusedmlp._training.metrics import Scorer
from fusedmlp._training.state import TrainingState
from fusedmlp._utils.typing import Array, Parameters

T = TypeVar("T")

_SAMPLE_ROWS = 1 << 16


class RemoteRows(Protocol):
    """Rows that are not in this process's memory."""

    def mean_loss(self, parameters: Parameters, n_threads: int | None) -> float:
        """Return the loss of these parameters over all the rows."""

    def judge(self, parameters: Parameters, n_threads: int | None, function: Callable[..., T]) -> T:
        """Return ``function(raw outputs, targets, sample weights)``. The outputs are None if they overflow."""


Rows = Problem | RemoteRows


@dataclass(slots=True)
class Evaluation:
    """The weights as they are now, or their average if training keeps one."""

    state: TrainingState
    _net: Network = field(init=False)

    def __post_init__(self) -> None:
        self._net = self.state.net if self.state.settings.ema is None else self.state.averaged_net()

    def mean_loss(self, rows: Rows) -> float:
        """Return the loss without dropout or penalty."""
        if isinstance(rows, Problem):
            return self._replica.mean_loss(rows, self.state.settings.n_threads)
        return rows.mean_loss(self._net.replicas.home.get_parameters(), self.state.settings.n_threads)

    def scores(self, rows: "Rows | ChunkSample", scorer: Scorer) -> dict[str, float]:
        """Return the metrics."""
        scorer = replace(scorer, quantile_ranks=self._net.quantile_ranks)
        if isinstance(rows, ChunkSample):
            return scorer(*rows.take())
        if isinstance(rows, Problem):
            return scorer(self.raw_outputs(rows), rows.targets, rows.sample_weight)
        return rows.judge(self._net.replicas.home.get_parameters(), self.state.settings.n_threads, scorer)

    def raw_outputs(self, problem: Problem) -> Array | None:
        """Return the last layer's values on the host, unless they overflow."""
        replica = self._replica
        raw = replica.forward(replica.inputs_of(problem), "identity", False, self.state.settings.n_threads)
        return None if raw is None else _devices.to_host("outputs", raw[0], self.state.device)

    @property
    def _replica(self) -> Replica:
        return self._net.replicas.to_read(self.state.device)


class ChunkSample:
    """The outputs for a random sample of an epoch's chunks, which may not come again and may not fit in memory."""

    def __init__(self, state: TrainingState) -> None:
        self._state = state
        self._generator = np.random.default_rng(state.key)
        self._columns: list[Array] = []  # a random key for each row, its raw outputs, its targets and its weight

    def add(self, chunk: Problem) -> None:
        """Predict a chunk that is about to be trained on, and keep the rows that have the lowest keys so far."""
        outputs = self._state.net.architecture.sizes[-1]
        raw = Evaluation(self._state).raw_outputs(chunk)
        columns = [
            self._generator.random(chunk.rows),
            np.full((chunk.rows, outputs), np.nan) if raw is None else raw,
            chunk.targets,
            np.ones(chunk.rows) if chunk.sample_weight is None else chunk.sample_weight,
        ]
        if self._columns:
            if self._columns[2].ndim != chunk.targets.ndim:  # One chunk has class indices, and another probabilities.
                indexed = self._columns if chunk.targets.ndim > 1 else columns
                indexed[2] = indexed[2][:, np.newaxis] == np.arange(outputs)
            columns = [np.concatenate(pair) for pair in zip(self._columns, columns, strict=True)]
        if len(columns[0]) > _SAMPLE_ROWS:
            kept = np.sort(np.argpartition(columns[0], _SAMPLE_ROWS)[:_SAMPLE_ROWS])
            columns = [column[kept] for column in columns]
        self._columns = columns

    def take(self) -> tuple[Array | None, Array, Array | None]:
        """Return the raw outputs unless they overflowed, the targets and the weights, and begin a new sample."""
        _, raw, targets, weights = self._columns
        self._columns = []
        return None if np.isnan(raw).any() else raw, targets, None if (weights == 1).all() else weights

"""A network's parameters in the engine's layout, and the passes that leave them unchanged."""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeVar

import numpy as np

from fusedmlp import _arrays, _machine
from fusedmlp._architecture import Architecture, Array, LayerArrays
from fusedmlp._arrays import Csr, Inputs
from fusedmlp._cpu import isa, threads
from fusedmlp._cpu.learner import CpuLearner
from fusedmlp._cpu.python_loss import PythonLoss
from fusedmlp._problem import Problem
from fusedmlp.losses import Loss

if TYPE_CHECKING:
    from fusedmlp._native import engine

Workspace = TypeVar("Workspace", bound="engine.Forward")

_CACHE_LINE = 64
_CHUNK_BYTES = 4 << 20  # of workspace, which should stay in the last-level cache
_MOST_CHUNK_BYTES = 256 << 20
_MOST_CHUNK_WORK = 1 << 30  # multiply-adds in a forward pass; Ctrl-C is seen only between chunks


def _chunk_rows(units: int, weights: int, itemsize: int) -> int:
    """Choose how many rows are in flight at once. Sums follow the chunks, so only the shape has a say."""
    row_bytes = 2 * units * itemsize  # values and deltas
    efficient = min(max(_CHUNK_BYTES // row_bytes // 256, 1), 16) * 256
    return max(min(efficient, max(_MOST_CHUNK_WORK // max(weights, 1), 32), _MOST_CHUNK_BYTES // row_bytes), 1)


class CpuModel:
    """The CPU's `fusedmlp._backend.Model`. Passes that only read it may run in many threads at once."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self.engine = isa.engine(isa.selected, architecture.dtype)
        sizes, itemsize = architecture.sizes, architecture.dtype.itemsize
        weights = [fan_in * fan_out for fan_in, fan_out in architecture.shapes]
        # First in Python's integers, which cannot overflow. One layer at a time also exists in the plain layout.
        self.require_memory(sum(weights) + max(weights), "A network")
        self.layout: engine.Model = self.engine.Model(sizes, architecture.activations)
        self.require_memory(self.layout.size + max(weights), "A network")
        self.parameters = self.new_vector()
        self._weights = sum(weights)
        self._dense_chunk = _chunk_rows(sum(sizes), sum(weights), itemsize)
        self._sparse_chunk = _chunk_rows(sum(sizes[1:]), sum(weights[1:]), itemsize)

    def require_memory(self, elements: int, purpose: str) -> None:
        """Refuse to hold more numbers than fit."""
        size = elements * self.architecture.dtype.itemsize
        _machine.require_memory(size, f"{purpose} with sizes {list(self.architecture.sizes)}", "Use smaller layers.")

    def new_vector(self) -> Array:
        """Return zeros in the parameters' layout, starting on a cache line."""
        itemsize = self.architecture.dtype.itemsize
        room = np.zeros(self.layout.size + _CACHE_LINE // itemsize, self.architecture.dtype)
        return room[-room.ctypes.data % _CACHE_LINE // itemsize :][: self.layout.size]

    def pack(self, vector: Array, index: int, weights: Array, biases: Array) -> None:
        """Copy one layer into a vector."""
        dtype = self.architecture.dtype
        self.layout.pack(vector, index, _arrays.cast(weights, dtype), _arrays.cast(biases, dtype))

    def unpack(self, vector: Array) -> LayerArrays:
        """Copy every layer out of a vector."""
        layers = [(np.empty(shape, vector.dtype), np.empty(shape[1], vector.dtype)) for shape in self.architecture.shapes]
        for index, layer in enumerate(layers):
            self.layout.unpack(vector, index, *layer)
        return layers

    def get_layers(self) -> LayerArrays:
        return self.unpack(self.parameters)

    def set_layer(self, index: int, weights: Array, biases: Array) -> None:
        self.pack(self.parameters, index, weights, biases)

    def checkpoint(self) -> Array:
        return self.parameters.copy()

    def restore(self, checkpoint: Array) -> None:
        self.parameters[:] = checkpoint

    def learner(self) -> CpuLearner:
        return CpuLearner(self)

    def forward(
        self, inputs: Inputs, output: str, every_layer: bool, n_threads: int | None, *, ieee: bool = False
    ) -> list[Array] | None:
        rows, sizes = inputs.shape[0], self.architecture.sizes
        results = [np.empty((rows, size), self.architecture.dtype) for size in sizes[1 if every_layer else -1 :]]
        count = threads.choose(n_threads, self.row_work(inputs) * rows / threads.WORK_PER_THREAD_IN_A_CALL)
        job = self.workspace(self.engine.Forward, inputs, output, self.chunk_rows(inputs, rows), count)
        with threads.Team(count) as team:
            finite = job.predict(team, [None] * (len(sizes) - 1 - len(results)) + results, ieee)
        return results if finite else None

    def mean_loss(self, problem: Problem, n_threads: int | None) -> float:
        job, count = self._scoring_job(problem, n_threads, passes=1)
        with threads.Team(count) as team:
            return job.sum_losses(team) / problem.rows

    def gradients(
        self, problem: Problem, with_inputs: bool, n_threads: int | None
    ) -> tuple[float, LayerArrays, Array | None]:
        dtype = self.architecture.dtype
        self.require_memory(3 * self.layout.size, "The gradient of a network")
        input_gradient = None
        if with_inputs:
            size = problem.rows * problem.inputs.shape[1] * dtype.itemsize
            _machine.require_memory(size, f"The gradient for X of shape {problem.inputs.shape}", "Pass inputs=False.")
            input_gradient = np.empty(problem.inputs.shape, dtype)
        gradient = self.new_vector()
        job, count = self._scoring_job(problem, n_threads, passes=3)
        job.set_gradient(gradient, 0 if with_inputs else 1, input_gradient)
        with threads.Team(count) as team:
            loss = job.sum_losses(team) / problem.rows
        return loss, self.unpack(gradient), input_gradient

    def _scoring_job(self, problem: Problem, n_threads: int | None, passes: int) -> tuple[engine.Backward, int]:
        work = passes * self.row_work(problem.inputs) * problem.rows
        count = threads.choose(n_threads, work / threads.WORK_PER_THREAD_IN_A_CALL)
        chunk_rows = self.chunk_rows(problem.inputs, problem.rows)
        job: engine.Backward = self.workspace(self.engine.Backward, problem.inputs, problem.output, chunk_rows, count)
        self.set_objective(job, problem, chunk_rows, None)
        return job, count

    def row_work(self, inputs: Inputs) -> float:
        """Return the multiply-adds of one row's forward pass."""
        if not isinstance(inputs, Csr):
            return self._weights
        absent = inputs.shape[1] - int(inputs.starts[-1]) / inputs.shape[0]
        return self._weights - absent * self.architecture.sizes[1]

    def chunk_rows(self, inputs: Inputs, batch_rows: int) -> int:
        """Return how many rows of a batch are in flight at once."""
        return min(self._sparse_chunk if isinstance(inputs, Csr) else self._dense_chunk, batch_rows)

    def workspace(self, kind: type[Workspace], inputs: Inputs, output: str, chunk_rows: int, count: int) -> Workspace:
        """Set up one of the engine's workspaces for `count` threads."""
        if isinstance(inputs, Csr):
            matrix = self.engine.Matrix(inputs.values, inputs.indices, inputs.starts, inputs.shape[1])
        else:
            matrix = self.engine.Matrix(inputs)
        return kind(self.layout, self.parameters, matrix, output, chunk_rows, count)

    def set_objective(self, job: engine.Backward, problem: Problem, chunk_rows: int, order: Array | None) -> None:
        """Give a workspace its loss, targets and sample weights."""
        outputs, row_losses = self.architecture.sizes[-1], np.empty(chunk_rows)
        if isinstance(problem.loss, Loss):
            settings = np.full(outputs, problem.loss.setting, np.float64)
            if problem.targets.ndim == 1:
                job.set_loss(problem.loss.name, settings, problem.targets, None, row_losses)
            else:
                job.set_loss(problem.loss.name, settings, None, self.engine.Matrix(problem.targets), row_losses)
        else:
            exchange = np.empty((chunk_rows, outputs), self.architecture.dtype)
            job.set_callback(PythonLoss(problem.loss, problem.targets, order, exchange, row_losses), exchange, row_losses)
        job.set_weights(problem.sample_weight, 1 / problem.mean_weight)

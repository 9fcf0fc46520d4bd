"""A network's parameters in the engine's layout, and the passes that leave them unchanged."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.problem import Problem
from fusedmlp._cpu import isa, threads
from fusedmlp._cpu.group import CpuGroup
from fusedmlp._cpu.plan import Plan, Planner
from fusedmlp._cpu.python_loss import PythonLoss
from fusedmlp._utils import arrays as _arrays
from fusedmlp._utils import machine
from fusedmlp._utils.arrays import Inputs, View
from fusedmlp._utils.typing import Array, Parameters
from fusedmlp.layers import Periodic
from fusedmlp.losses import Loss

if TYPE_CHECKING:
    from fusedmlp._native import engine

Scoring = TypeVar("Scoring", bound="engine.Backward")

_CACHE_LINE = 64
_LARGEST = {np.dtype(kind): float(np.finfo(kind).max) for kind in (np.float32, np.float64)}
_SCAN_PER_THREAD = 1 << 19  # elements
_SCAN_PER_CALL = 1 << 24  # few enough to keep Ctrl-C prompt


def is_surely_finite(array: Array, dtype: np.dtype[Any], n_threads: int | None) -> bool:
    """Return True if a quick look shows every value to be finite in `dtype`. False leaves the question open."""
    if array.dtype not in _LARGEST or not (array.flags.forc and array.flags.aligned):
        return False
    values, is_within = array.ravel("K"), isa.engine(isa.selected, array.dtype).is_within
    limit = min(_LARGEST[array.dtype], _LARGEST[dtype])
    if values.size <= _SCAN_PER_THREAD:
        return bool(is_within(threads.ALONE, values, limit))
    with threads.Team(threads.choose(n_threads, values.size / _SCAN_PER_THREAD)) as team:
        starts = range(0, values.size, _SCAN_PER_CALL)
        return all(is_within(team, values[first : first + _SCAN_PER_CALL], limit) for first in starts)


class CpuReplica:
    """The CPU's `fusedmlp._backend.protocols.Replica`. Passes that only read it may run in many threads at once."""

    def __init__(self, architecture: Architecture) -> None:
        self.architecture = architecture
        self.engine = isa.engine(isa.selected, architecture.dtype)
        weights = list(map(math.prod, architecture.weight_shapes))
        # The first check is in Python's integers, which cannot overflow. Both allow for a plain copy of one layer.
        self.require_memory(sum(weights) + max(weights), "A network")
        self.layout: engine.ParameterLayout = self.engine.ParameterLayout(*_describe_layers(architecture))
        self.require_memory(self.layout.size + max(weights), "A network")
        self.parameters = self.new_vector()
        self.planner = Planner(architecture, self.engine.PANEL_WIDTH)

    def require_memory(self, elements: int, purpose: str) -> None:
        """Refuse to hold more numbers than fit."""
        if (size := elements * self.architecture.dtype.itemsize) > machine.SURELY_FITS:
            machine.require_memory(size, f"{purpose} with sizes {list(self.architecture.sizes)}", "Use smaller layers.")

    def new_vector(self) -> Array:
        """Return zeros in the parameters' layout, starting on a cache line."""
        itemsize = self.architecture.dtype.itemsize
        room = np.zeros(self.layout.size + _CACHE_LINE // itemsize, self.architecture.dtype)
        return room[-room.ctypes.data % _CACHE_LINE // itemsize :][: self.layout.size]

    def pack(self, vector: Array, name: str, array: Array) -> None:
        """Copy one named array into a vector."""
        layer, role, _ = self.architecture.parameters[name]
        self.layout.pack(vector, layer, role == "biases", _arrays.cast(array, vector.dtype))

    def unpack(self, vector: Array) -> Parameters:
        """Copy every named array out of a vector."""
        arrays = {}
        for name, (layer, role, shape) in self.architecture.parameters.items():
            arrays[name] = np.empty(shape, vector.dtype)
            self.layout.unpack(vector, layer, role == "biases", arrays[name])
        return arrays

    def get_parameters(self) -> Parameters:
        return self.unpack(self.parameters)

    def set_parameter(self, name: str, array: Array) -> None:
        self.pack(self.parameters, name, array)

    def read(self, of_biases: bool) -> tuple[Array, ...]:
        """Return read-only copies of every layer's weights, or of its biases."""
        return self.layout.read(self.parameters, of_biases)

    def write(self, of_biases: bool, arrays: object) -> bool:
        """Copy in every layer's weights or biases, and return True, if all are valid as they stand."""
        return self.layout.write(self.parameters, of_biases, arrays)

    def checkpoint(self) -> Array:
        return self.parameters.copy()

    def restore(self, checkpoint: Array) -> None:
        self.parameters[:] = checkpoint

    def is_finite(self, vector: Array) -> bool:
        """Tell whether a vector is free of NaN and infinity."""
        return bool(self.engine.is_within(threads.ALONE, vector, _LARGEST[vector.dtype]))

    def forward(self, inputs: Inputs, output: str, every_layer: bool, n_threads: int | None) -> list[Array] | None:
        rows, sizes, dtype = inputs.shape[0], self.architecture.sizes, self.architecture.dtype
        if rows <= self.planner.few_rows and not (every_layer or n_threads):
            # Planning would take longer than the arithmetic.
            results = [np.empty((rows, sizes[-1]), dtype)]
            job = self.engine.Forward(self.layout, self.parameters, self.matrix(inputs), output)
            return results if job.predict(threads.ALONE, results) else None
        widths = self.architecture.widths
        tensors = self.architecture.layer_tensors[0 if every_layer else -1 :]
        by_tensor = {tensor: np.empty((rows, widths[tensor]), dtype) for tensor in tensors}
        plan = self.planner.forward(inputs, n_threads)
        job = self.engine.Forward(self.layout, self.parameters, self.matrix(inputs), output, *plan.for_engine)
        with threads.Team(plan.threads) as team:
            is_finite = job.predict(team, [by_tensor.get(tensor) for tensor in range(tensors[0], len(widths))])
        return list(by_tensor.values()) if is_finite else None

    def jacobian(self, inputs: Inputs, output: str, n_threads: int | None) -> Array:
        shape = (inputs.shape[0], self.architecture.sizes[-1], inputs.shape[1])
        size = math.prod(shape) * self.architecture.dtype.itemsize
        if size > machine.SURELY_FITS:
            machine.require_memory(size, f"A Jacobian of shape {shape}", "Pass fewer rows, or use `jvp` or `vjp`.")
        return self._differentiate(
            inputs, None, shape, output, self.planner.derivatives(inputs, min(shape[1:]), n_threads)
        )

    def jvp(self, inputs: Inputs, tangent: Array, output: str, n_threads: int | None) -> Array:
        shape = (inputs.shape[0], self.architecture.sizes[-1])
        return self._differentiate(
            inputs, self.matrix(tangent), shape, output, self.planner.derivatives(inputs, 1, n_threads)
        )

    def _differentiate(
        self, inputs: Inputs, tangent: engine.Matrix | None, shape: tuple[int, ...], output: str, plan: Plan
    ) -> Array:
        result = np.empty(shape, self.architecture.dtype)
        job = self.engine.Forward(self.layout, self.parameters, self.matrix(inputs), output, *plan.for_engine)
        with threads.Team(plan.threads) as team:
            if not job.differentiate(team, result, tangent):
                result.fill(np.nan)  # A ReLU's slope is finite even where its value is not.
        return result

    def group(self, replicas: Sequence[CpuReplica], usual_row: Array) -> CpuGroup:
        layouts, vectors = [each.layout for each in replicas], [each.parameters for each in replicas]
        return CpuGroup(self.engine.Group(layouts, vectors, usual_row), len(replicas), self.architecture.sizes[-1])

    def inputs_of(self, problem: Problem) -> Inputs:
        return problem.inputs

    def mean_loss(self, problem: Problem, n_threads: int | None) -> float:
        plan = self.planner.loss(problem, n_threads)
        job: engine.Backward = self.scoring_workspace(self.engine.Backward, problem, plan)
        with threads.Team(plan.threads) as team:
            return job.sum_losses(team) / problem.rows

    def gradients(
        self, problem: Problem, with_inputs: bool, n_threads: int | None
    ) -> tuple[float, Parameters, Array | None]:
        dtype = self.architecture.dtype
        self.require_memory(3 * self.layout.size, "The gradient of a network")
        input_gradient = None
        if with_inputs:
            size = problem.rows * problem.inputs.shape[1] * dtype.itemsize
            machine.require_memory(size, f"The gradient for X of shape {problem.inputs.shape}", "Pass inputs=False.")
            input_gradient = np.empty(problem.inputs.shape, dtype)
        gradient = self.new_vector()
        plan = self.planner.gradient(problem, n_threads)
        job = self.scoring_workspace(self.engine.Backward, problem, plan)
        job.set_gradient(gradient, 0 if with_inputs else 1, input_gradient)
        with threads.Team(plan.threads) as team:
            loss = job.sum_losses(team) / problem.rows
        return loss, self.unpack(gradient), input_gradient

    def matrix(self, inputs: Inputs) -> engine.Matrix:
        """Show the engine where the inputs lie."""
        if isinstance(inputs, np.ndarray):
            matrix: engine.Matrix = self.engine.Matrix(inputs)
        elif isinstance(inputs, View):
            matrix = self.engine.Matrix(inputs.matrix)
            matrix.set_view(inputs.rows, inputs.offset, inputs.factor)
        else:
            matrix = self.engine.Matrix(inputs.values, inputs.indices, inputs.starts, inputs.shape[1])
        return matrix

    def scoring_workspace(
        self, kind: type[Scoring], problem: Problem, plan: Plan, order: Array | None = None
    ) -> Scoring:
        """Set up a workspace with a loss, targets and sample weights."""
        job = kind(self.layout, self.parameters, self.matrix(problem.inputs), problem.output, *plan.for_engine)
        outputs, row_losses = self.architecture.sizes[-1], np.empty(plan.micro_batch_rows)
        if isinstance(problem.loss, Loss):
            settings = np.full(outputs, problem.loss.setting, np.float64) if problem.loss.setting else None
            if problem.targets.ndim == 1:
                job.set_loss(problem.loss.name, settings, problem.targets, None, row_losses)
            else:
                job.set_loss(problem.loss.name, settings, None, self.engine.Matrix(problem.targets), row_losses)
        else:
            exchange = np.empty((plan.micro_batch_rows, outputs), self.architecture.dtype)
            job.set_callback(
                PythonLoss(problem.loss, problem.targets, order, exchange, row_losses), exchange, row_losses
            )
        job.set_weights(problem.sample_weight, 1 / problem.mean_weight)
        return job


def _describe_layers(architecture: Architecture) -> tuple[Any, ...]:
    """Return the arguments of the engine's `ParameterLayout`."""
    shapes, biased = architecture.weight_shapes, architecture.biased_layers
    layers = [(rows, columns, columns if layer in biased else 0) for layer, (rows, columns) in enumerate(shapes)]
    first, embedding = architecture.layers[0], architecture.embedding
    first_periodic, levels = first.first if isinstance(first, Periodic) else 0, embedding.levels if embedding else ()
    return architecture.inputs, layers, architecture.operations, first_periodic, levels

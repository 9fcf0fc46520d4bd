"""A network's parameters on a GPU, and the passes that leave them unchanged."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.in_turn import InTurn
from fusedmlp._backend.problem import Problem, require_built_in
from fusedmlp._cuda import arrays
from fusedmlp._cuda.feed import DataSet, is_on_host, upload_if_it_fits
from fusedmlp._cuda.gpu import DeviceArray, Gpu
from fusedmlp._cuda.layout import Layout
from fusedmlp._cuda.runner import Runner
from fusedmlp._cuda.sharing import share_inputs, with_shared_inputs
from fusedmlp._cuda.workspace import Task, Workspace
from fusedmlp._errors import ArgumentError
from fusedmlp._utils import machine
from fusedmlp._utils.arrays import SPARSE_ON_A_GPU, Csr, Inputs
from fusedmlp._utils.typing import Array, Parameters


class CudaReplica:
    """A GPU's `Replica`. Results lie where the inputs did, and `n_threads` is for the host alone.

    Inputs on the device must be CuPy arrays of the network's float type. Passes that only read the parameters may run
    in many threads at once.
    """

    def __init__(self, architecture: Architecture, gpu: Gpu) -> None:
        self.architecture, self.gpu, self.layout = architecture, gpu, Layout(architecture)
        self._data_sets: WeakKeyDictionary[Problem, DataSet] = WeakKeyDictionary()
        with gpu.active():
            gpu.compile(architecture.dtype)  # now, so that a failure comes before anything has changed
            self.parameters = self.new_vector()

    def new_vector(self) -> DeviceArray:
        """Return zeros in the parameters' layout."""
        return self.gpu.zeros(self.layout.size, self.architecture.dtype)

    def pack(self, vector: DeviceArray, name: str, array: Array) -> None:
        """Copy one named array into a vector."""
        rows: DeviceArray = self.layout.rows(vector, name)
        rows.set(self.layout.pad(name, array))

    def unpack(self, vector: DeviceArray) -> Parameters:
        """Copy every named array out of a vector, to the host."""
        return {name: view.copy() for name, view in self.layout.views(vector.get()).items()}

    def get_parameters(self) -> Parameters:
        with self.gpu.active():
            return self.unpack(self.parameters)

    def set_parameter(self, name: str, array: Array) -> None:
        with self.gpu.active():
            self.pack(self.parameters, name, array)
            self.gpu.wait()  # The next call may come on another stream.

    def checkpoint(self) -> DeviceArray:
        with self.gpu.active():
            return arrays.duplicate(self.gpu, self.parameters)

    def restore(self, checkpoint: DeviceArray) -> None:
        with self.gpu.active():
            self.gpu.copy(self.parameters, checkpoint)
            self.gpu.wait()

    def forward(
        self, inputs: Inputs, output: str, every_layer: bool, n_threads: int | None, *, ieee: bool = False
    ) -> list[Array] | None:
        rows, sizes = _dense(inputs).shape[0], self.architecture.sizes
        layers = range(1 if every_layer else len(sizes) - 1, len(sizes))
        with self.gpu.active():
            data = with_shared_inputs(self.gpu, DataSet(inputs), self.architecture.dtype)
            space = self.workspace(Task(output, rows, every_layer=every_layer), data)
            results = [self._new_result(inputs, sizes[i]) for i in layers]
            for positions in Runner(space, rows).windows():
                for result, i in zip(results, layers, strict=True):
                    self._export(result[positions], space.values[i])
            overflowed = space.overflowed.get()[0]
        return None if overflowed and not ieee else results

    def group(self, replicas: Sequence["CudaReplica"]) -> InTurn:
        return InTurn(replicas)

    def inputs_of(self, problem: Problem) -> Inputs:
        with self.gpu.active():
            data = self.data_set(problem)
        inputs: Inputs = data.inputs if data.input_rows is None else problem.inputs  # which `forward` looks up
        return inputs

    def mean_loss(self, problem: Problem, n_threads: int | None) -> float:
        return self.sum_losses(problem, problem.rows) / problem.rows

    def sum_losses(self, problem: Problem, rows: int) -> float:
        """Return the weighted sum of the losses of a problem's first rows."""
        task = replace(self.scoring_task(problem), batch_rows=rows)
        with self.gpu.active():
            runner = Runner(self.workspace(task, self.data_set(problem)), rows)
            return runner.sum_losses(list(runner.windows()))

    def gradients(
        self, problem: Problem, with_inputs: bool, n_threads: int | None
    ) -> tuple[float, Parameters, Array | None]:
        if with_inputs and self.architecture.input_layers:
            raise ValueError("there is no gradient for the inputs of input layers")
        every_layer = [(1.0, 1.0, 1.0)] * len(self.architecture.layers)
        task = replace(self.scoring_task(problem), factors=every_layer, input_gradient=with_inputs)
        with self.gpu.active():
            input_gradient = self._new_result(problem.inputs, self.architecture.sizes[0]) if with_inputs else None
            space = self.workspace(task, self.data_set(problem))
            runner, windows = Runner(space, problem.rows), []
            for positions in runner.windows():
                windows.append(positions)
                if input_gradient is not None:
                    self._export(input_gradient[positions], space.deltas[0])
            if is_on_host(problem.inputs):
                gradients = self.unpack(space.parts[0])
            else:
                views = self.layout.views(space.parts[0])
                gradients = {name: arrays.contiguous(self.gpu, view) for name, view in views.items()}
            return runner.sum_losses(windows) / problem.rows, gradients, input_gradient

    def workspace(self, task: Task, data: DataSet, order: Array | None = None) -> Workspace:
        """Allocate the buffers for a task. Call this inside `Gpu.active`."""
        return Workspace(self.gpu, self.layout, self.parameters, task, data, order)

    def scoring_task(self, problem: Problem) -> Task:
        """Return the task of finding a problem's loss, as one batch."""
        loss = require_built_in(problem.loss)
        return Task(problem.output, problem.rows, loss=loss, weight_scale=1 / problem.mean_weight)

    def data_set(self, problem: Problem) -> DataSet:
        """Return a problem's arrays. If they fit on the device they go there once, for as long as the problem lives."""
        if problem not in self._data_sets:
            _dense(problem.inputs)
            gpu, dtype = self.gpu, self.architecture.dtype
            share_inputs(gpu, problem, dtype)
            self._data_sets[problem] = upload_if_it_fits(
                gpu, with_shared_inputs(gpu, DataSet.of(problem), dtype), dtype
            )
        return self._data_sets[problem]

    def _new_result(self, inputs: Inputs, columns: int) -> Any:
        shape, dtype = (inputs.shape[0], columns), self.architecture.dtype
        if not is_on_host(inputs):
            return self.gpu.empty(shape, dtype)
        machine.require_memory(shape[0] * columns * dtype.itemsize, f"A result of shape {shape}", "Pass fewer rows.")
        return np.empty(shape, dtype)

    def _export(self, target: Any, buffer: DeviceArray) -> None:
        """Copy the first rows of one of a workspace's buffers, without their padding."""
        rows, columns = target.shape
        if is_on_host(target):
            target[:] = buffer[:rows].get()[:, :columns]
        else:
            arrays.copy_matrix(self.gpu, target, buffer[:rows, :columns])


def _dense(inputs: Inputs) -> Inputs:
    if isinstance(inputs, Csr):
        raise ArgumentError(SPARSE_ON_A_GPU)
    return inputs

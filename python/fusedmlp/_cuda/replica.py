"""A network's parameters on a GPU, and the passes that leave them unchanged."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.problem import Linear, Problem
from fusedmlp._backend.tf32 import is_tf32_allowed
from fusedmlp._cuda import arrays
from fusedmlp._cuda.cache import Lease
from fusedmlp._cuda.feed import DataSet, Feed, is_on_host, upload_if_it_fits
from fusedmlp._cuda.gpu import DeviceArray, Gpu
from fusedmlp._cuda.layout import Layout, divide_up
from fusedmlp._cuda.results import export, fill_with_nan, new_result
from fusedmlp._cuda.runner import Runner
from fusedmlp._cuda.sharing import share_inputs, with_shared_inputs
from fusedmlp._cuda.stages import stage_of
from fusedmlp._cuda.task import Task, scoring_task
from fusedmlp._cuda.workspace import Workspace
from fusedmlp._errors import ArgumentError
from fusedmlp._utils.arrays import SPARSE_ON_A_GPU, Csr, Inputs, View
from fusedmlp._utils.typing import Array, Parameters

_ROWS_ROUNDING = 1024


class CudaReplica:
    """A GPU's `Replica`. Results lie where the inputs did, and `n_threads` is for the host alone.

    Inputs on the device must be CuPy arrays of the network's float type. Passes that only read the parameters may run
    in many threads at once.
    """

    def __init__(self, architecture: Architecture, gpu: Gpu) -> None:
        self.architecture, self.gpu, self.layout = architecture, gpu, Layout(architecture)
        self._data_sets: WeakKeyDictionary[Problem, Feed | DataSet] = WeakKeyDictionary()
        self.cache = gpu.new_cache()
        with gpu.active():
            gpu.compile(architecture.dtype)  # now, so that a failure comes before anything has changed
            self.parameters = self.new_vector()

    def new_vector(self) -> DeviceArray:
        """Return zeros in the parameters' layout."""
        return self.gpu.zeros(self.layout.size, self.architecture.dtype)

    def pack(self, vector: DeviceArray, name: str, array: Array) -> None:
        """Copy one named array into a vector."""
        self.gpu.send(self.layout.rows(vector, name), self.layout.pad(name, array))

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
        architecture, rows = self.architecture, _dense(inputs).shape[0]
        widths = (
            [architecture.widths[i] for i in architecture.layer_tensors] if every_layer else architecture.sizes[-1:]
        )
        with self.gpu.active():
            results = [new_result(self.gpu, inputs, rows, width, architecture.dtype) for width in widths]
            data = with_shared_inputs(self.gpu, DataSet(inputs), architecture.dtype)
            is_finite = self.predict_into([self], data, rows, output, results)
        return results if is_finite or ieee else None

    def group(self, replicas: Sequence[CudaReplica], usual_row: Array) -> CudaGroup:
        return CudaGroup(replicas)

    def predict_into(
        self, replicas: Sequence[CudaReplica], data: Feed | DataSet, rows: int, output: str, results: list[Any]
    ) -> bool:
        """Fill an array for the last layer, or one for each, and return whether all was finite.

        For several replicas, which have this one's architecture, the arrays are on the host and have an axis for them.
        Call this inside `Gpu.active`.
        """
        # Calls of about the same size share a workspace.
        room = min(1 << (rows - 1).bit_length(), _ROWS_ROUNDING * divide_up(rows, _ROWS_ROUNDING))
        lease = self.runner(Task(output, room, every_layer=len(results) > 1), replicas)
        runner = lease.item
        space = runner.space
        feed = self._feed(runner, data)
        for member in range(len(replicas)):
            runner.control.set_data(member, feed)
        if len(results) == 1:
            pairs = [(results[0], space.values[-1])]
        else:
            buffers = (space.values[stage_of(space.plan.stages, i)] for i in self.architecture.layer_tensors)
            pairs = list(zip(results, buffers, strict=True))
        for positions in runner.windows(feed, runner.cut(rows, room)):
            overflowed = export(self.gpu, positions, pairs, space.overflowed)
        if overflowed:
            lease.keep()  # The next borrower needs flags that are clear.
        return not overflowed

    def inputs_of(self, problem: Problem) -> Inputs:
        with self.gpu.active():
            found = self.data_set(problem)
        data = DataSet(*found.readable) if isinstance(found, Feed) else found
        inputs: Inputs = data.inputs if data.input_rows is None else problem.inputs  # which `forward` looks up
        return inputs

    def mean_loss(self, problem: Problem, n_threads: int | None) -> float:
        return self.sum_losses(problem, problem.rows) / problem.rows

    def sum_losses(self, problem: Problem, rows: int) -> float:
        """Return the weighted sum of the losses of a problem's first rows."""
        task = scoring_task(problem, rows)
        with self.gpu.active():
            lease = self.runner(task)
            runner = lease.item
            feed = self.bind(runner, 0, problem)
            for _ in runner.windows(feed, runner.cut(rows, rows)):
                pass
            return runner.sum_losses()

    def gradients(
        self, problem: Problem, with_inputs: bool, n_threads: int | None
    ) -> tuple[float, Parameters, Array | None]:
        architecture, rows = self.architecture, problem.rows
        every_layer = ((1.0, 1.0, 1.0),) * len(architecture.weighted_layers)
        task = scoring_task(problem, rows)._replace(factors=every_layer, input_gradient=with_inputs)
        with self.gpu.active():
            shape = rows, architecture.inputs
            input_gradient = new_result(self.gpu, problem.inputs, *shape, architecture.dtype) if with_inputs else None
            lease = self.runner(task)
            runner = lease.item
            space, feed = runner.space, self.bind(runner, 0, problem)
            for positions in runner.windows(feed, runner.cut(rows, rows)):
                if input_gradient is not None:
                    export(self.gpu, positions, [(input_gradient, space.deltas[0])], space.overflowed)
            if is_on_host(problem.inputs):
                gradients = self.unpack(space.parts[0, 0])
            else:
                views = self.layout.views(space.parts[0, 0])
                gradients = {name: arrays.contiguous(self.gpu, view) for name, view in views.items()}
            return runner.sum_losses() / rows, gradients, input_gradient

    def jacobian(self, inputs: Inputs, output: str, n_threads: int | None) -> Array:
        # Each row goes through once for each of its inputs or its outputs, with that one's number for a label.
        rows, columns, outputs = *_dense(inputs).shape, self.architecture.sizes[-1]
        count, is_forward = min(columns, outputs), columns < outputs
        repeated, labels = np.repeat(np.arange(rows), count), np.tile(np.arange(count, dtype=np.int32), rows)
        if isinstance(inputs, np.ndarray):
            data = DataSet(View(inputs, repeated), labels)
        else:
            data = DataSet(inputs, labels, input_rows=repeated)
        result = self._differentiate(data, output, is_forward).reshape(rows, count, -1)
        with self.gpu.active():
            return result.transpose(0, 2, 1).astype(result.dtype, order="C") if is_forward else result

    def jvp(self, inputs: Inputs, tangent: Array, output: str, n_threads: int | None) -> Array:
        return self._differentiate(DataSet(_dense(inputs), targets=tangent), output, is_forward=True)

    def _differentiate(self, data: DataSet, output: str, is_forward: bool) -> Array:
        """Carry each row's targets forward from the inputs, or else back from the outputs."""
        gpu, architecture, rows = self.gpu, self.architecture, data.rows
        width = architecture.sizes[-1] if is_forward else architecture.inputs
        with gpu.active():
            result: Array = new_result(gpu, data.inputs, rows, width, architecture.dtype)
            lease = self.runner(Task(output, rows, Linear(), input_gradient=not is_forward, has_tangents=is_forward))
            runner = lease.item
            space = runner.space
            feed = self._feed(runner, upload_if_it_fits(gpu, self.cache, data, architecture.dtype))
            runner.control.set_data(0, feed, weight_scale=rows)  # which undoes the mean over the rows
            for positions in runner.windows(feed, runner.cut(rows, rows)):
                export(
                    gpu, positions, [(result, space.values[-1] if is_forward else space.deltas[0])], space.overflowed
                )
            if not math.isfinite(runner.sum_losses()):  # A ReLU's slope is finite even where its value is not.
                fill_with_nan(gpu, result)
        return result

    def runner(self, task: Task, replicas: Sequence[CudaReplica] = ()) -> Lease[Runner]:
        """Lend a runner for a task, for this replica or for several. Call this inside `Gpu.active`."""
        tf32 = is_tf32_allowed()

        def build() -> Runner:
            vectors = [each.parameters for each in replicas or [self]]
            return Runner(Workspace(self.gpu, self.layout, vectors, task, tf32))

        others = tuple(each.parameters.data.ptr for each in replicas) if len(replicas) > 1 else ()
        return self.cache.lease((task, tf32, others), build)

    def bind(self, runner: Runner, member: int, problem: Problem) -> Feed:
        """Point one of a runner's networks at a problem. The feed that this returns holds the memory."""
        feed = self._feed(runner, self.data_set(problem))
        runner.control.set_data(member, feed, 1 / problem.mean_weight)
        return feed

    def data_set(self, problem: Problem) -> Feed | DataSet:
        """Return a problem's arrays. If they fit on the device they go there once, for as long as the problem lives."""
        if (found := self._data_sets.get(problem)) is None:
            _dense(problem.inputs)
            gpu, dtype = self.gpu, self.architecture.dtype
            share_inputs(gpu, problem, dtype)
            data = with_shared_inputs(gpu, DataSet.of(problem), dtype)
            found = self._data_sets[problem] = upload_if_it_fits(gpu, self.cache, data, dtype)
        return found

    def _feed(self, runner: Runner, data: Feed | DataSet) -> Feed:
        if isinstance(data, Feed):
            return data
        capacity = runner.space.plan.window_rows if is_on_host(data.inputs) else None
        return Feed(self.gpu, self.cache, data, self.architecture.dtype, capacity)


class CudaGroup:
    """A GPU's `Group`. The rows go up once, and neighbours of one architecture take them in the launches of one."""

    def __init__(self, replicas: Sequence[CudaReplica]) -> None:
        self._first, self._count = replicas[0], len(replicas)
        self._alike = [list(alike) for _, alike in groupby(replicas, lambda replica: replica.architecture)]

    def forward(self, inputs: Array, n_threads: int | None) -> Array | None:
        gpu, architecture = self._first.gpu, self._first.architecture
        results = rest = np.empty((self._count, len(inputs), architecture.sizes[-1]), architecture.dtype)
        with gpu.active():
            data = upload_if_it_fits(gpu, self._first.cache, DataSet(inputs), architecture.dtype)
            for alike in self._alike:
                own, rest = rest[: len(alike)], rest[len(alike) :]
                if not alike[0].predict_into(alike, data, len(inputs), "identity", [own]):
                    return None
        return results


def _dense(inputs: Inputs) -> Inputs:
    if isinstance(inputs, Csr):
        raise ArgumentError(SPARSE_ON_A_GPU)
    return inputs

"""A network's parameters on a GPU, and the passes that leave them unchanged."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.problem import Problem
from fusedmlp._backend.tf32 import is_tf32_allowed
from fusedmlp._cuda import arrays
from fusedmlp._cuda.cache import Lease
from fusedmlp._cuda.feed import DataSet, Feed, is_on_host, upload_if_it_fits
from fusedmlp._cuda.gpu import DeviceArray, Gpu
from fusedmlp._cuda.layout import Layout, divide_up
from fusedmlp._cuda.runner import Runner
from fusedmlp._cuda.sharing import share_inputs, with_shared_inputs
from fusedmlp._cuda.task import Task, scoring_task
from fusedmlp._cuda.workspace import Workspace
from fusedmlp._errors import ArgumentError
from fusedmlp._utils import machine
from fusedmlp._utils.arrays import SPARSE_ON_A_GPU, Csr, Inputs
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
        sizes = self.architecture.sizes
        tensors = range(1 if every_layer else len(sizes) - 1, len(sizes))
        with self.gpu.active():
            results = [self._new_result(_dense(inputs), sizes[i]) for i in tensors]
            data = with_shared_inputs(self.gpu, DataSet(inputs), self.architecture.dtype)
            is_finite = self.predict_into(
                [self], data, inputs.shape[0], output, dict(zip(tensors, results, strict=True))
            )
        return results if is_finite or ieee else None

    def group(self, replicas: Sequence[CudaReplica]) -> CudaGroup:
        return CudaGroup(replicas)

    def predict_into(
        self, replicas: Sequence[CudaReplica], data: Feed | DataSet, rows: int, output: str, results: dict[int, Any]
    ) -> bool:
        """Fill an array for each of some tensors, and return whether all was finite. Call this inside `Gpu.active`.

        For several replicas, which have this one's architecture, the arrays are on the host and have an axis for them.
        """
        # Calls of about the same size share a workspace.
        room = min(1 << (rows - 1).bit_length(), _ROWS_ROUNDING * divide_up(rows, _ROWS_ROUNDING))
        lease = self.runner(Task(output, room, every_layer=len(results) > 1), replicas)
        runner = lease.item
        space = runner.space
        feed = self._feed(runner, data)
        for member in range(len(replicas)):
            runner.control.set_data(member, feed)
        for positions in runner.windows(feed, runner.cut(rows, room)):
            flags = self._export(
                positions, [(result, space.values[i]) for i, result in results.items()], space.overflowed
            )
        if overflowed := any(flags.tobytes()):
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
        if with_inputs and self.architecture.input_layers:
            raise ValueError("there is no gradient for the inputs of input layers")
        rows, every_layer = problem.rows, ((1.0, 1.0, 1.0),) * len(self.architecture.layers)
        task = scoring_task(problem, rows)._replace(factors=every_layer, input_gradient=with_inputs)
        with self.gpu.active():
            input_gradient = self._new_result(problem.inputs, self.architecture.sizes[0]) if with_inputs else None
            lease = self.runner(task)
            runner = lease.item
            space, feed = runner.space, self.bind(runner, 0, problem)
            for positions in runner.windows(feed, runner.cut(rows, rows)):
                if input_gradient is not None:
                    self._export(positions, [(input_gradient, space.deltas[0])], space.overflowed)
            if is_on_host(problem.inputs):
                gradients = self.unpack(space.parts[0, 0])
            else:
                views = self.layout.views(space.parts[0, 0])
                gradients = {name: arrays.contiguous(self.gpu, view) for name, view in views.items()}
            return runner.sum_losses() / rows, gradients, input_gradient

    def runner(self, task: Task, replicas: Sequence[CudaReplica] = ()) -> Lease[Runner]:
        """Lend a runner for a task, for this replica or for several. Call this inside `Gpu.active`."""
        vectors, tf32 = [each.parameters for each in replicas or (self,)], is_tf32_allowed()
        key = task, tf32, *[vector.data.ptr for vector in vectors]
        return self.cache.lease(key, lambda: Runner(Workspace(self.gpu, self.layout, vectors, task, tf32)))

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

    def _new_result(self, inputs: Inputs, columns: int) -> Any:
        shape, dtype = (inputs.shape[0], columns), self.architecture.dtype
        if not is_on_host(inputs):
            return self.gpu.empty(shape, dtype)
        machine.require_memory(shape[0] * columns * dtype.itemsize, f"A result of shape {shape}", "Pass fewer rows.")
        return np.empty(shape, dtype)

    def _export(self, positions: slice, pairs: list[tuple[Any, DeviceArray]], other: DeviceArray) -> Array:
        """Copy a workspace's buffers to these rows of the results, and fetch one more array with the same wait."""
        rows = positions.stop - positions.start
        if not isinstance(pairs[0][0], np.ndarray):
            for result, buffer in pairs:
                arrays.copy_matrix(self.gpu, result[positions], buffer[0, :rows, : result.shape[1]])
            return self.gpu.download(other)[0]
        fetched, *buffers = self.gpu.download(other, *[buffer for _, buffer in pairs])
        for (result, _), buffer in zip(pairs, buffers, strict=True):
            result[..., positions, :] = buffer[:, :rows, : result.shape[-1]]
        return fetched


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
                if not alike[0].predict_into(
                    alike, data, len(inputs), "identity", {len(alike[0].architecture.sizes) - 1: own}
                ):
                    return None
        return results


def _dense(inputs: Inputs) -> Inputs:
    if isinstance(inputs, Csr):
        raise ArgumentError(SPARSE_ON_A_GPU)
    return inputs

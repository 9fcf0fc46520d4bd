"""An optimizer's state on a GPU, and the training steps that use it."""

from __future__ import annotations

import math
import time
from dataclasses import replace

from fusedmlp._backend.learner import BaseLearner, moment_count
from fusedmlp._backend.problem import Problem
from fusedmlp._backend.protocols import OptimizerState, Steps
from fusedmlp._backend.settings import Settings
from fusedmlp._cuda import arrays, source
from fusedmlp._cuda.gpu import DeviceArray
from fusedmlp._cuda.layout import divide_up
from fusedmlp._cuda.replica import CudaReplica
from fusedmlp._cuda.runner import Runner
from fusedmlp._cuda.workspace import Workspace
from fusedmlp._optimizers import Adam, Optimizer, ScikitLearnAdam
from fusedmlp._utils.typing import Array


class CudaRun:
    """A GPU's `fusedmlp._backend.Run`.

    Enqueued steps cannot be cancelled. So each call enqueues as many whole windows as its time allows, going by the
    pace of the call before, and then waits once.
    """

    def __init__(self, learner: CudaLearner, replica: CudaReplica, problem: Problem, space: Workspace) -> None:
        self._learner = learner  # The kernels point into its state.
        self._replica = replica
        self._problem = problem
        self.space = space
        self.runner = Runner(space, problem.rows)
        self._seconds_a_step = math.inf

    def take(self, steps: Steps, loss: float, seconds: float) -> tuple[int, float]:
        start = time.perf_counter()
        window = self.space.plan.window_length
        affordable = int(min(max(seconds, 0) / self._seconds_a_step, self.space.most_steps))
        count = len(steps.rates)
        if count > max(affordable, window):
            count = max(affordable // window, 1) * window
        with self.space.gpu.active():
            windows = list(self.runner.windows(replace(steps, rates=steps.rates[:count], l2=steps.l2[:count])))
            loss = self.runner.sum_losses(windows, loss)
        self._seconds_a_step = (time.perf_counter() - start) / count
        return count, loss

    def first_rows_loss(self, rows: int) -> float:
        return self._replica.sum_losses(self._problem, rows)


class CudaLearner(BaseLearner):
    """A GPU's `fusedmlp._backend.Learner`."""

    _replica: CudaReplica

    def __init__(self, replica: CudaReplica) -> None:
        self._gpu = replica.gpu
        with self._gpu.active():
            super().__init__(replica)

    def _to_device(self, array: Array) -> DeviceArray:
        return arrays.upload(self._gpu, array)

    def _to_host(self, array: DeviceArray) -> Array:
        on_host: Array = array.get()
        return on_host

    def prepare(self, problem: Problem, settings: Settings, order: Array | None) -> CudaRun:
        replica, optimizer = self._replica, settings.optimizer
        task = replica.scoring_task(problem)
        batch_rows = settings.batch_rows(problem.rows)
        moments = moment_count(optimizer)
        with self._gpu.active():
            if moments != len(self._moments):
                self._reset(moments)
            task = replace(
                task,
                batch_rows=batch_rows,
                batches=divide_up(problem.rows, batch_rows),
                factors=settings.factors,
                dropout=settings.dropout,
                swaps=settings.swaps,
                clip_norm=settings.clip_norm,
                optimizer=self._describe(optimizer),
            )
            return CudaRun(self, replica, problem, replica.workspace(task, replica.data_set(problem), order))

    def _describe(self, optimizer: Optimizer) -> Array:
        """Return the kernels' struct. Its pointers hold until the state is replaced, which ends a run."""
        first, second = map(arrays.address, (*self._moments, None, None)[:2])
        struct = source.new("Optimizer", self._replica.architecture.dtype, first_moment=first, second_moment=second)
        if not isinstance(optimizer, Adam):
            return source.fill(struct, beta1=optimizer.momentum, nesterov=optimizer.nesterov)
        return source.fill(
            struct,
            beta_sums=arrays.address(self._beta_sums),
            beta1=optimizer.betas[0],
            beta2=optimizer.betas[1],
            epsilon=optimizer.epsilon,
            weight_decay=optimizer.weight_decay,
            epsilon_before_correction=isinstance(optimizer, ScikitLearnAdam),
        )

    def checkpoint(self) -> list[DeviceArray]:
        with self._gpu.active():
            state = (self._replica.parameters, self._beta_sums, *self._moments)
            return [arrays.duplicate(self._gpu, array) for array in state]

    def restore(self, checkpoint: list[DeviceArray]) -> None:
        # Taking over the checkpoint's arrays needs no memory, which may be what has run out. It serves only once.
        parameters, self._beta_sums, *self._moments = checkpoint
        self._replica.restore(parameters)

    def is_finite(self) -> bool:
        with self._gpu.active():
            return arrays.is_finite(self._gpu, self._replica.parameters, *self._moments)

    def get_state(self) -> OptimizerState:
        with self._gpu.active():
            return super().get_state()

    def set_state(self, state: OptimizerState) -> None:
        with self._gpu.active():
            super().set_state(state)
            self._gpu.wait()

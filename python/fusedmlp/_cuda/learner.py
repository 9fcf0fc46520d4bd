"""An optimizer's state on a GPU, and the training steps that use it."""

from __future__ import annotations

import math
import time
from dataclasses import replace

import numpy as np

from fusedmlp._backend.problem import Problem
from fusedmlp._backend.protocols import OptimizerState, Steps
from fusedmlp._backend.settings import Settings
from fusedmlp._cuda import arrays, source
from fusedmlp._cuda.gpu import DeviceArray
from fusedmlp._cuda.layout import divide_up
from fusedmlp._cuda.replica import CudaReplica
from fusedmlp._cuda.runner import Runner
from fusedmlp._cuda.workspace import Workspace
from fusedmlp._optimizers import Adam, Optimizer
from fusedmlp._utils.typing import Array


class CudaRun:
    """A GPU's `fusedmlp._backend.Run`.

    Enqueued steps cannot be called back. So each call enqueues as many whole windows as its time allows, going by the
    pace of the call before, and then waits once.
    """

    def __init__(self, learner: CudaLearner, replica: CudaReplica, problem: Problem, space: Workspace) -> None:
        self._learner = learner  # The kernels point into its state.
        self._replica = replica
        self._problem, self.space, self.runner = problem, space, Runner(space, problem.rows)
        self._seconds_a_step = math.inf

    def take(self, steps: Steps, loss: float, seconds: float) -> tuple[int, float]:
        window, start = self.space.plan.window_length, time.perf_counter()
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


class CudaLearner:
    """A GPU's `fusedmlp._backend.Learner`."""

    def __init__(self, replica: CudaReplica) -> None:
        self._replica, self._gpu = replica, replica.gpu
        with self._gpu.active():
            self._reset(0)

    def _reset(self, moments: int) -> None:
        beta_sums = self._gpu.zeros((len(self._replica.architecture.layers), 2), np.float64)
        self._moments, self._beta_sums = [self._replica.new_vector() for _ in range(moments)], beta_sums

    def prepare(self, problem: Problem, settings: Settings, order: Array | None) -> CudaRun:
        replica, optimizer = self._replica, settings.optimizer
        task, batch_rows = replica.scoring_task(problem), settings.batch_rows(problem.rows)
        moments = 2 if isinstance(optimizer, Adam) else int(optimizer.momentum > 0)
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
            epsilon_before_correction=optimizer._epsilon_before_correction,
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
            return OptimizerState([self._replica.unpack(moment) for moment in self._moments], self._beta_sums.get())

    def set_state(self, state: OptimizerState) -> None:
        with self._gpu.active():
            self._reset(len(state.moments))
            for vector, moment in zip(self._moments, state.moments, strict=True):
                for name, array in moment.items():
                    self._replica.pack(vector, name, array)
            self._beta_sums.set(state.beta_sums)
            self._gpu.wait()

"""An optimizer's state in the engine's layout, and the training steps that use it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fusedmlp._backend.learner import BaseLearner, lowest_delta, moment_count
from fusedmlp._backend.problem import Problem
from fusedmlp._backend.protocols import Steps
from fusedmlp._backend.settings import Settings
from fusedmlp._cpu import threads
from fusedmlp._cpu.plan import Plan
from fusedmlp._cpu.replica import CpuReplica
from fusedmlp._optimizers import Adam, ScikitLearnAdam
from fusedmlp._utils import arrays
from fusedmlp._utils.typing import Array

if TYPE_CHECKING:
    from fusedmlp._native import engine


@dataclass(slots=True)
class CpuRun:
    """The CPU's `fusedmlp._backend.Run`."""

    job: engine.Training
    batch_rows: int
    n_threads: int
    tuner: engine.Tuner | None

    def take(self, steps: Steps, loss: float, seconds: float) -> tuple[int, float]:
        with threads.Team(self.n_threads) as team:
            first, batch, key = steps.first_position, self.batch_rows, steps.dropout_key
            return self.job.train(
                team, first, batch, steps.rates, steps.l2, steps.fades, key, loss, seconds, self.tuner
            )

    def first_rows_loss(self, rows: int) -> float:
        with threads.Team(self.n_threads) as team:
            return self.job.first_rows_loss(team, rows)


class CpuLearner(BaseLearner):
    """The CPU's `fusedmlp._backend.Learner`."""

    _replica: CpuReplica

    def __init__(self, replica: CpuReplica) -> None:
        super().__init__(replica)
        self._tuned_plan: Plan | None = None
        self._tuner: engine.Tuner | None = None  # kept, so that short fits need not start their trials again

    def _to_device(self, array: Array) -> Array:
        return array.copy()

    _to_host = _to_device

    def prepare(self, problem: Problem, settings: Settings, order: Array | None) -> CpuRun:
        replica, optimizer = self._replica, settings.optimizer
        moments = moment_count(optimizer)
        if moments != len(self._moments):
            # The parameters, their checkpoint and the gradient come on top.
            replica.require_memory((moments + 3) * replica.layout.size, "Training a network")
            self._reset(moments)

        inputs = problem.inputs
        if order is not None and isinstance(inputs, np.ndarray) and arrays.has_scattered_rows(inputs):
            problem = replace(problem, inputs=arrays.compact_copy(inputs, replica.architecture.dtype))
        batch_rows = settings.batch_rows(problem.rows)
        plan = replica.planner.steps(problem, batch_rows, settings.n_threads)
        job = replica.scoring_workspace(replica.engine.Training, problem, plan, order)

        fused = batch_rows <= plan.part_rows and settings.clip_norm is None
        factors = settings.factors
        job.set_gradient(None if fused else replica.new_vector(), lowest_delta(replica.architecture, factors))
        job.set_order(order)
        job.set_dropout(settings.dropout)
        if settings.swaps:
            job.set_swaps(settings.swaps.rate, np.array(settings.swaps.owners, np.int64))
        job.set_limits(factors, settings.clip_norm or 0)
        if isinstance(optimizer, Adam):
            first, second = self._moments
            coefficients = (*optimizer.betas, optimizer.epsilon, optimizer.weight_decay)
            job.set_adam(first, second, self._beta_sums, *coefficients, isinstance(optimizer, ScikitLearnAdam))
        else:
            job.set_sgd(self._moments[0] if moments else None, optimizer.momentum, optimizer.nesterov)
        if plan.tuned_from and plan != self._tuned_plan:
            self._tuned_plan, self._tuner = plan, replica.engine.Tuner(plan.tuned_from, plan.threads)
        return CpuRun(job, batch_rows, plan.threads, self._tuner if plan.tuned_from else None)

    def checkpoint(self) -> tuple[Array, Array]:
        self._replica.require_memory((2 + 2 * len(self._moments)) * self._replica.layout.size, "Training a network")
        # As one block, which the allocator keeps for the next call instead of handing its pages back.
        return np.concatenate((self._replica.parameters, *self._moments)), self._beta_sums.copy()

    def restore(self, checkpoint: tuple[Array, Array]) -> None:
        block, beta_sums = checkpoint
        parameters, *moments = block.reshape(-1, self._replica.layout.size)
        self._replica.restore(parameters)
        self._reset(len(moments))
        for vector, saved in zip(self._moments, moments, strict=True):
            vector[:] = saved
        self._beta_sums[:] = beta_sums

    def is_finite(self) -> bool:
        return all(map(self._replica.is_finite, (self._replica.parameters, *self._moments)))

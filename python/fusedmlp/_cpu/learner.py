"""An optimizer's state in the engine's layout, and the training steps that use it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fusedmlp._backend.learner import BaseLearner, lowest_tensor, moment_count
from fusedmlp._backend.problem import Problem
from fusedmlp._backend.protocols import Steps
from fusedmlp._backend.settings import Settings
from fusedmlp._cpu import threads
from fusedmlp._cpu.plan import Plan
from fusedmlp._cpu.replica import CpuReplica
from fusedmlp._optimizers import Adam, ScikitLearnAdam
from fusedmlp._utils import arrays
from fusedmlp._utils.typing import Array, Parameters

if TYPE_CHECKING:
    from fusedmlp._native import engine


@dataclass(slots=True)
class CpuRun:
    """The CPU's `fusedmlp._backend.protocols.Run`."""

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
    """The CPU's `fusedmlp._backend.protocols.Learner`."""

    _replica: CpuReplica

    def __init__(self, replica: CpuReplica) -> None:
        super().__init__(replica)
        self._tuned_plan: Plan | None = None
        self._tuner: engine.Tuner | None = None  # kept, so that short fits need not start their trials again

    def _to_device(self, array: Array) -> Array:
        return array.copy()

    _to_host = _to_device

    def prepare(self, problem: Problem, settings: Settings, order: Array | None) -> CpuRun:
        replica, inputs = self._replica, problem.inputs
        self._make_room(settings)
        if order is not None and isinstance(inputs, np.ndarray) and arrays.has_scattered_rows(inputs):
            problem = replace(problem, inputs=arrays.compact_copy(inputs, replica.architecture.dtype))
        batch_rows, lazy_layer = settings.batch_rows(problem.rows), settings.lazy_layer(isinstance(inputs, arrays.Csr))
        plan = replica.planner.steps(problem, batch_rows, settings.n_threads, lazy_layer is not None)
        job = replica.scoring_workspace(replica.engine.Training, problem, plan, order)

        if lazy_layer is not None:
            job.set_lazy(lazy_layer)
        fused = batch_rows <= plan.part_rows and settings.clip_norm is None and lazy_layer is None
        job.set_gradient(None if fused else replica.new_vector(), lowest_tensor(replica.architecture, settings.factors))
        job.set_order(order)
        job.set_dropout(replica.architecture.dropout_tensors, settings.dropout)
        if settings.swaps:
            job.set_swaps(settings.swaps.rate, np.array(settings.swaps.owners, np.int64))
        self._set_update(job, settings)
        if plan.tuned_from and plan != self._tuned_plan:
            self._tuned_plan, self._tuner = plan, replica.engine.Tuner(plan.tuned_from, plan.threads)
        return CpuRun(job, batch_rows, plan.threads, self._tuner if plan.tuned_from else None)

    def apply(self, gradients: Parameters, settings: Settings, rate: float) -> None:
        replica = self._replica
        self._make_room(settings)
        gradient = replica.new_vector()
        for name, array in gradients.items():
            replica.pack(gradient, name, array)
        count = replica.planner.update_threads(settings.n_threads)
        no_rows = replica.matrix(np.empty((0, replica.architecture.inputs), gradient.dtype))
        job = replica.engine.Training(replica.layout, replica.parameters, no_rows, "identity", count)
        job.set_gradient(gradient, len(replica.architecture.operations))
        self._set_update(job, settings)
        with threads.Team(count) as team:
            job.apply_gradient(team, rate, settings.l2)

    def _make_room(self, settings: Settings) -> None:
        moments, averages = moment_count(settings.optimizer), int(settings.ema is not None)
        if (moments, averages) == (len(self._moments), len(self._averages)):
            return
        # The parameters, their checkpoint and the gradient come on top.
        self._replica.require_memory((moments + averages + 3) * self._replica.layout.size, "Training a network")
        if moments != len(self._moments):
            self._reset(moments)
        if averages != len(self._averages):
            self._reset_average(bool(averages))

    def _set_update(self, job: engine.Training, settings: Settings) -> None:
        optimizer = settings.optimizer
        job.set_limits(settings.factors, settings.clip_norm or 0)
        if isinstance(optimizer, Adam):
            first, second = self._moments
            coefficients = (*optimizer.betas, optimizer.epsilon, optimizer.weight_decay)
            job.set_adam(first, second, self._beta_sums, *coefficients, isinstance(optimizer, ScikitLearnAdam))
        else:
            job.set_sgd(self._moments[0] if self._moments else None, optimizer.momentum, optimizer.nesterov)
        if settings.ema is not None:
            job.set_average(self._averages[0], self._average_count, settings.ema)

    def checkpoint(self) -> tuple[Array, Array, int, float]:
        vectors = (self._replica.parameters, *self._moments, *self._averages)
        self._replica.require_memory(2 * len(vectors) * self._replica.layout.size, "Training a network")
        # As one block, which the allocator keeps for the next call instead of handing its pages back.
        return np.concatenate(vectors), self._beta_sums.copy(), len(self._moments), self._average_count.item()

    def restore(self, checkpoint: tuple[Array, Array, int, float]) -> None:
        block, beta_sums, moments, average_count = checkpoint
        parameters, *others = block.reshape(-1, self._replica.layout.size)
        self._replica.restore(parameters)
        self._reset(moments)
        self._reset_average(len(others) > moments)
        for vector, saved in zip(self._moments + self._averages, others, strict=True):
            vector[:] = saved
        self._beta_sums[:], self._average_count[:] = beta_sums, average_count

    def is_finite(self) -> bool:
        return all(map(self._replica.is_finite, (self._replica.parameters, *self._moments, *self._averages)))

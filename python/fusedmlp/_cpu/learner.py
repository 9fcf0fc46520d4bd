"""An optimizer's state in the engine's layout, and the training steps that use it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from fusedmlp._backend.learner import BaseLearner, lowest_tensor, moment_count
from fusedmlp._backend.problem import Problem
from fusedmlp._backend.protocols import Steps, Upcoming
from fusedmlp._backend.settings import Settings
from fusedmlp._cpu import threads
from fusedmlp._cpu.plan import Plan
from fusedmlp._cpu.replica import CpuReplica
from fusedmlp._optimizers import Adam, ScikitLearnAdam
from fusedmlp._utils import arrays
from fusedmlp._utils.arrays import Inputs
from fusedmlp._utils.typing import Array, Parameters

if TYPE_CHECKING:
    from fusedmlp._native import engine

_Checkpoint = tuple[Array, Array | None, Array, int, float]
_SCATTERED_COPY_COST = 8  # of a row of weights, over its cost in a copy of the whole layer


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
        self._lazy_gradient: Array | None = None  # kept, since clearing a new one would cost as much as many lazy steps
        self._changing: Array | None = None  # the SIMD vectors that may change since the checkpoint, or None for all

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

        if lazy_layer is None:
            gradient = None if batch_rows <= plan.part_rows and settings.clip_norm is None else replica.new_vector()
        else:
            job.set_lazy(lazy_layer)
            if self._lazy_gradient is None:
                self._lazy_gradient = replica.new_vector()
            gradient = self._lazy_gradient
        job.set_gradient(gradient, lowest_tensor(replica.architecture, settings.factors))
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

    def _lacks_room(self, settings: Settings) -> bool:
        return (moment_count(settings.optimizer), settings.ema is not None) != (len(self._moments), len(self._averages))

    def _make_room(self, settings: Settings) -> None:
        if not self._lacks_room(settings):
            return
        moments, averages = moment_count(settings.optimizer), int(settings.ema is not None)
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

    def checkpoint(self, upcoming: Upcoming | None = None) -> _Checkpoint:
        self._changing = self._changed_by(*upcoming) if upcoming else None
        vectors = self._what_may_change()
        self._replica.require_memory(2 * len(vectors) * self._replica.layout.size, "Training a network")
        # As one block, which the allocator keeps for the next call instead of handing its pages back.
        block = np.concatenate(vectors)
        return block, self._changing, self._beta_sums.copy(), len(self._moments), self._average_count.item()

    def _changed_by(self, inputs: Inputs, settings: Settings) -> Array | None:
        """List the SIMD vectors that training on these rows may change, if a lazy layer makes them few."""
        architecture, layer = self._replica.architecture, settings.lazy_layer(isinstance(inputs, arrays.Csr))
        if layer is None or settings.ema is not None or self._lacks_room(settings):
            return None
        if architecture.embedding and isinstance(inputs, np.ndarray):
            levels = architecture.embedding.levels
            codes = inputs[:, architecture.inputs - len(levels) :]
            rows = (codes.astype(np.int64) + np.cumsum((0, *levels))[:-1]).ravel()
        elif not architecture.embedding and isinstance(inputs, arrays.Csr):
            rows = inputs.indices[inputs.starts[0] : inputs.starts[-1]].astype(np.int64)
        else:
            return None
        is_few = len(rows) * _SCATTERED_COPY_COST < architecture.weight_shapes[layer][0]
        return self._replica.layout.vectors_with(layer, rows) if is_few else None

    def _what_may_change(self) -> list[Array]:
        vectors, lanes = [self._replica.parameters, *self._moments, *self._averages], self._replica.engine.VECTOR_LANES
        if self._changing is None:
            return vectors
        return [vector.reshape(-1, lanes).take(self._changing, axis=0).ravel() for vector in vectors]

    def restore(self, checkpoint: _Checkpoint) -> None:
        block, changed, beta_sums, moments, average_count = checkpoint
        if changed is None:
            parameters, *others = block.reshape(-1, self._replica.layout.size)
            self._replica.restore(parameters)
            self._reset(moments)
            self._reset_average(len(others) > moments)
            for vector, saved in zip(self._moments + self._averages, others, strict=True):
                vector[:] = saved
        else:
            copies = block.reshape(1 + moments, len(changed), -1)
            for vector, saved in zip((self._replica.parameters, *self._moments), copies, strict=True):
                vector.reshape(-1, saved.shape[1])[changed] = saved
        self._beta_sums[:], self._average_count[:] = beta_sums, average_count

    def is_finite(self) -> bool:
        return all(map(self._replica.is_finite, self._what_may_change()))

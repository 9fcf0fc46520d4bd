"""An optimizer's state on a GPU, and the training steps that use it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from fusedmlp._backend.learner import BaseLearner, moment_count
from fusedmlp._backend.problem import Problem
from fusedmlp._backend.protocols import OptimizerState, Steps, Upcoming
from fusedmlp._backend.settings import Settings
from fusedmlp._cuda import arrays
from fusedmlp._cuda.cache import Buffers, Lease
from fusedmlp._cuda.feed import Feed
from fusedmlp._cuda.gpu import DeviceArray
from fusedmlp._cuda.replica import CudaReplica
from fusedmlp._cuda.runner import Pace, Runner
from fusedmlp._cuda.side_by_side import QueuedRun, train_side_by_side
from fusedmlp._cuda.task import Task, training_task, update_task
from fusedmlp._utils.typing import Array, Parameters


class CudaRun:
    """A GPU's `fusedmlp._backend.Run`. Each call enqueues as many steps as its time allows, and then waits once."""

    def __init__(self, learner: CudaLearner, problem: Problem, task: Task, order: Array | None) -> None:
        self._learner = learner  # The kernels point into its state.
        self._problem = problem
        self._order = order
        self._lease = learner.replica.runner(task)
        self._feed = learner.bind(self._lease.item, 0, problem)
        self._pace = Pace()

    def take(self, steps: Steps, loss: float, seconds: float) -> tuple[int, float]:
        runner = self._lease.item
        space = runner.space
        count = min(self._pace.start(seconds, space.most_steps, space.plan.window_length), len(steps.rates))
        with space.gpu.active():
            was_finite = self._learner.begin_steps()
            entries = runner.cut(self._problem.rows, space.task.batch_rows, steps, count)
            for _ in runner.windows(self._feed, entries, self._order):
                pass
            if steps.meanwhile and count == len(steps.rates):
                steps.meanwhile()
            loss = self._learner.end_steps(self._lease, loss, was_finite)
        self._pace.stop(count)
        return count, loss

    def first_rows_loss(self, rows: int) -> float:
        return self._learner.replica.sum_losses(self._problem, rows)


class CudaLearner(BaseLearner):
    """A GPU's `fusedmlp._backend.Learner`."""

    def __init__(self, replica: CudaReplica) -> None:
        self.replica, self._gpu = replica, replica.gpu
        self._is_known_finite = False  # whether the state was found finite, and no step since has flagged an overflow
        self._latest: tuple[object, Task] | None = None
        self._queued_runs: list[QueuedRun] | None = None  # a list while it starts to train beside others
        with self._gpu.active():
            super().__init__(replica)

    def _to_device(self, array: Array) -> DeviceArray:
        return arrays.upload(self._gpu, array)

    def _to_host(self, array: DeviceArray) -> Array:
        on_host: Array = array.get()
        return on_host

    def prepare(self, problem: Problem, settings: Settings, order: Array | None) -> CudaRun | QueuedRun:
        # A stream of short calls asks for the same task each time, and building it would show. The id comes
        # first, so that other settings are never compared by value.
        request = id(settings), settings, problem.loss, problem.output, problem.rows, order is not None
        if self._latest is None or self._latest[0] != request:
            self._latest = request, training_task(problem, settings, order is not None)
        task = self._latest[1]
        with self._gpu.active():
            self._make_room(settings)
            if self._queued_runs is None:
                return CudaRun(self, problem, task, order)
        self._queued_runs.append(QueuedRun(self.replica, self.bind, problem, task, order))
        return self._queued_runs[-1]

    def apply(self, gradients: Parameters, settings: Settings, rate: float) -> None:
        with self._gpu.active():
            self._make_room(settings)
            lease = self.replica.runner(update_task(settings))
            runner = lease.item
            for name, array in gradients.items():
                self.replica.pack(runner.space.parts[0, 0], name, array)
            runner.control.set_state(0, self._state())
            runner.control.set_steps(0, runner.cut(1, 1, Steps(0, np.array([rate]), np.array([settings.l2]), 0)))
            was_finite = self.begin_steps()
            runner.enqueue(1)
            self.end_steps(lease, 0.0, was_finite)

    def begin_steps(self) -> bool:
        """Return whether the state is known to be finite, which it then is not until `end_steps`."""
        was_finite, self._is_known_finite = self._is_known_finite, False
        return was_finite

    def end_steps(self, lease: Lease[Runner], loss: float, was_finite: bool) -> float:
        """Wait for a runner's steps, and return `loss` plus theirs."""
        loss = lease.item.sum_losses(loss)
        if lease.item.has_overflowed:
            lease.keep()  # The next borrower needs flags that are clear.
        else:
            self._is_known_finite = was_finite
        return loss

    def _make_room(self, settings: Settings) -> None:
        if (moments := moment_count(settings.optimizer)) != len(self._moments):
            self._reset(moments)
        if (has_average := settings.ema is not None) != bool(self._averages):
            self._reset_average(has_average)

    def _state(self) -> dict[str, DeviceArray]:
        """Return the arrays by the names that the kernels' `Optimizer` has, with None for those that it lacks."""
        first, second, *_ = *self._moments, None, None
        average, count = (self._averages[0], self._average_count) if self._averages else (None, None)
        return {
            "beta_sums": self._beta_sums,
            "first_moment": first,
            "second_moment": second,
            "average": average,
            "average_count": count,
        }

    def side_by_side(
        self, learners: Sequence[CudaLearner], trainings: Sequence[Iterator[None]], deadline: float, advice: str
    ) -> list[Iterator[None]]:
        def merged() -> Iterator[None]:
            runs = [learner.start_queueing(training) for learner, training in zip(learners, trainings, strict=True)]
            yield from train_side_by_side(runs, trainings, deadline, advice)

        return [merged()]

    def start_queueing(self, training: Iterator[None]) -> QueuedRun:
        """Let a training go as far as its first steps, and return the run that it prepared, which only queues them."""
        self.begin_steps()
        runs: list[QueuedRun] = []
        self._queued_runs = runs
        try:
            next(training, None)
        finally:
            self._queued_runs = None
        [run] = runs
        return run

    def bind(self, runner: Runner, member: int, problem: Problem) -> Feed:
        """Point one of a runner's networks at a problem, and at this state until it is replaced, which ends a run."""
        runner.control.set_state(member, self._state())
        return self.replica.bind(runner, member, problem)

    def checkpoint(self, upcoming: Upcoming | None = None) -> tuple[Lease[Buffers], int]:
        gpu, moments = self._gpu, len(self._moments)
        average = [self._average_count, *self._averages] if self._averages else []
        state = [self.replica.parameters, self._beta_sums, *self._moments, *average]
        with gpu.active():
            key = "checkpoint", moments, len(average)
            lease = self.replica.cache.lease(key, lambda: Buffers(gpu.empty(a.shape, a.dtype) for a in state))
            for copy, array in zip(lease.item, state, strict=True):
                gpu.copy(copy, array)
        return lease, moments

    def restore(self, checkpoint: tuple[Lease[Buffers], int]) -> None:
        # Taking over the checkpoint's arrays needs no memory, which may be what has run out. It serves only once.
        lease, moments = checkpoint
        parameters, self._beta_sums, *rest = lease.keep()
        self._moments = rest[:moments]
        self._average_count, *self._averages = rest[moments:] or [self._average_count]
        self._is_known_finite = False
        if not self._averages:  # The call may have begun one.
            with self._gpu.active():
                self._gpu.clear(self._average_count)
        self.replica.restore(parameters)

    def is_finite(self) -> bool:
        if not self._is_known_finite:
            with self._gpu.active():
                vectors = self.replica.parameters, *self._moments, *self._averages
                self._is_known_finite = arrays.is_finite(self._gpu, *vectors)
        return self._is_known_finite

    def get_average(self) -> Parameters | None:
        with self._gpu.active():
            return super().get_average()

    def get_state(self) -> OptimizerState:
        with self._gpu.active():
            return super().get_state()

    def set_state(self, state: OptimizerState) -> None:
        self._is_known_finite = False
        with self._gpu.active():
            super().set_state(state)
            self._gpu.wait()

"""An optimizer's state on a GPU, and the training steps that use it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from fusedmlp._backend.learner import BaseLearner, moment_count
from fusedmlp._backend.problem import Problem
from fusedmlp._backend.protocols import OptimizerState, Steps
from fusedmlp._backend.settings import Settings
from fusedmlp._cuda import arrays
from fusedmlp._cuda.cache import Buffers, Lease
from fusedmlp._cuda.feed import Feed
from fusedmlp._cuda.gpu import DeviceArray
from fusedmlp._cuda.replica import CudaReplica
from fusedmlp._cuda.runner import Pace, Runner
from fusedmlp._cuda.side_by_side import QueuedRun, train_side_by_side
from fusedmlp._cuda.task import Task, training_task
from fusedmlp._utils.typing import Array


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
        learner = self._learner
        was_finite, learner.is_known_finite = learner.is_known_finite, False
        with space.gpu.active():
            entries = runner.cut(self._problem.rows, space.task.batch_rows, steps, count)
            for _ in runner.windows(self._feed, entries, self._order):
                pass
            if steps.meanwhile and count == len(steps.rates):
                steps.meanwhile()
            loss = runner.sum_losses(loss)
        self._pace.stop(count)
        learner.is_known_finite = was_finite and not runner.has_overflowed
        if runner.has_overflowed:
            self._lease.keep()  # The next borrower needs flags that are clear.
        return count, loss

    def first_rows_loss(self, rows: int) -> float:
        return self._learner.replica.sum_losses(self._problem, rows)


class CudaLearner(BaseLearner):
    """A GPU's `fusedmlp._backend.Learner`."""

    def __init__(self, replica: CudaReplica) -> None:
        self.replica, self._gpu = replica, replica.gpu
        self.is_known_finite = False  # whether the state was found finite, and no step since has flagged an overflow
        self._queued_runs: list[QueuedRun] | None = None  # a list while it starts to train beside others
        with self._gpu.active():
            super().__init__(replica)

    def _to_device(self, array: Array) -> DeviceArray:
        return arrays.upload(self._gpu, array)

    def _to_host(self, array: DeviceArray) -> Array:
        on_host: Array = array.get()
        return on_host

    def prepare(self, problem: Problem, settings: Settings, order: Array | None) -> CudaRun | QueuedRun:
        task, moments = training_task(problem, settings, order is not None), moment_count(settings.optimizer)
        with self._gpu.active():
            if moments != len(self._moments):
                self._reset(moments)
            if self._queued_runs is None:
                return CudaRun(self, problem, task, order)
        self._queued_runs.append(QueuedRun(self.replica, self.bind, problem, task, order))
        return self._queued_runs[-1]

    def side_by_side(
        self, learners: Sequence[CudaLearner], trainings: Sequence[Iterator[None]], deadline: float, advice: str
    ) -> list[Iterator[None]]:
        def merged() -> Iterator[None]:
            runs = [learner.start_queueing(training) for learner, training in zip(learners, trainings, strict=True)]
            yield from train_side_by_side(runs, trainings, deadline, advice)

        return [merged()]

    def start_queueing(self, training: Iterator[None]) -> QueuedRun:
        """Let a training go as far as its first steps, and return the run that it prepared, which only queues them."""
        self.is_known_finite = False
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
        runner.control.set_state(member, self._beta_sums, self._moments)
        return self.replica.bind(runner, member, problem)

    def checkpoint(self) -> Lease[Buffers]:
        gpu, state = self._gpu, (self.replica.parameters, self._beta_sums, *self._moments)
        with gpu.active():
            key = "checkpoint", len(state)
            lease = self.replica.cache.lease(key, lambda: Buffers(gpu.empty(a.shape, a.dtype) for a in state))
            for copy, array in zip(lease.item, state, strict=True):
                gpu.copy(copy, array)
        return lease

    def restore(self, checkpoint: Lease[Buffers]) -> None:
        # Taking over the checkpoint's arrays needs no memory, which may be what has run out. It serves only once.
        parameters, self._beta_sums, *self._moments = checkpoint.keep()
        self.is_known_finite = False
        self.replica.restore(parameters)

    def is_finite(self) -> bool:
        if not self.is_known_finite:
            with self._gpu.active():
                self.is_known_finite = arrays.is_finite(self._gpu, self.replica.parameters, *self._moments)
        return self.is_known_finite

    def get_state(self) -> OptimizerState:
        with self._gpu.active():
            return super().get_state()

    def set_state(self, state: OptimizerState) -> None:
        self.is_known_finite = False
        with self._gpu.active():
            super().set_state(state)
            self._gpu.wait()

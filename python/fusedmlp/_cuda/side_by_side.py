"""Networks of one architecture that train in the launches of one, through the kernels' model axis."""

import math
import time
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fusedmlp._backend.problem import Problem
from fusedmlp._backend.protocols import Steps
from fusedmlp._cuda.feed import Feed
from fusedmlp._cuda.plan import MOST_WINDOW_LENGTH
from fusedmlp._cuda.replica import CudaReplica
from fusedmlp._cuda.runner import Pace, Runner, rows_of
from fusedmlp._cuda.task import Task
from fusedmlp._cuda.workspace import Workspace
from fusedmlp._errors import DivergenceError
from fusedmlp._utils.typing import Array

Bind = Callable[[Runner, int, Problem], Feed]  # points one of a runner's networks at a problem and an optimizer

_SECONDS_PER_WAIT = 0.1


class QueuedRun:
    """A `Run` that only keeps its steps and their rows, until the steps of the others are there too."""

    def __init__(self, replica: CudaReplica, bind: Bind, problem: Problem, task: Task, order: Array | None) -> None:
        self.task = task
        self.replica = replica
        self._bind = bind
        self._problem = problem
        self._order = order
        self._taken: list[tuple[Steps, Array]] = []  # that have yet to be cut into micro-batches

    def take(self, steps: Steps, loss: float, seconds: float) -> tuple[int, float]:
        first = steps.first_position
        end = min(first + len(steps.rates) * self.task.batch_rows, self._problem.rows)
        self._taken.append((steps, np.arange(first, end) if self._order is None else self._order[first:end].copy()))
        return len(steps.rates), loss

    def first_rows_loss(self, rows: int) -> float:
        raise RuntimeError("The steps of networks that train side by side may not have been taken yet.")

    def join(self, runner: Runner, member: int) -> None:
        """Become one of a runner's networks."""
        self._runner, self._member = runner, member
        self._feed = self._bind(runner, member, self._problem)
        self._entries = runner.cut(self._problem.rows, self.task.batch_rows, count=0)
        self._rows = np.empty(0, np.int64)  # which the entries' `first_row` points into

    def count_waiting(self) -> int:
        """Return the number of micro-batches in the queue."""
        if self._taken:
            used = self._entries["first_row"][0] if len(self._entries) else len(self._rows)
            entries, rows, count = [self._entries], [self._rows[used:]], len(self._rows)
            for steps, own_rows in self._taken:
                entries.append(self._runner.cut(self._problem.rows, self.task.batch_rows, steps, len(steps.rates)))
                entries[-1]["first_row"] += count - steps.first_position
                rows.append(own_rows)
                count += len(own_rows)
            self._entries, self._rows, self._taken = np.concatenate(entries), np.concatenate(rows), []
            self._entries["first_row"] -= used
        return len(self._entries)

    def hand_over(self, length: int) -> None:
        """Move up to this many micro-batches from the queue to the next window."""
        window, self._entries = self._entries[:length], self._entries[length:]
        rows = self._rows[rows_of(window) if len(window) else slice(0)]
        self._runner.load([self._member], self._feed, window, rows)


def train_side_by_side(
    runs: Sequence[QueuedRun], trainings: Sequence[Iterator[None]], deadline: float, advice: str
) -> Iterator[None]:
    """Carry on each training, which has prepared its run. This yields after each wait, which may cover many epochs."""
    runner, pace = _common_runner(runs), Pace()
    gpu, window = runner.space.gpu, runner.space.plan.window_length
    unfinished = dict(zip(runs, trainings, strict=True))

    def next_length() -> int:
        """Let each training queue a window's worth of steps, and return the length of that window."""
        for run, training in list(unfinished.items()):
            while run.count_waiting() < window:
                if next(training, run) is run:
                    del unfinished[run]
                    break
        return min(max(run.count_waiting() for run in runs), window)

    while (length := next_length()) and not (unfinished and time.perf_counter() >= deadline):
        seconds = min(_SECONDS_PER_WAIT, deadline - time.perf_counter())
        most = pace.start(seconds, runner.space.most_losses, window)
        with gpu.active():
            while length and runner.recorded + length <= most:
                for run in runs:
                    run.hand_over(length)
                runner.enqueue(length)
                length = next_length()
            count, total = runner.recorded, runner.sum_losses()
        pace.stop(count)
        if not math.isfinite(total):
            raise DivergenceError.of(f"the loss became {total}", advice)
        yield


def _common_runner(runs: Sequence[QueuedRun]) -> Runner:
    """Return a runner that each run has joined. It is not cached, since it suits only these very networks."""
    rows = max(run.task.batch_rows for run in runs)
    [task] = {run.task._replace(batch_rows=rows, batches=MOST_WINDOW_LENGTH, is_shuffled=True) for run in runs}
    first = runs[0].replica
    with first.gpu.active():
        runner = Runner(Workspace(first.gpu, first.layout, [run.replica.parameters for run in runs], task))
        for member, run in enumerate(runs):
            run.join(runner, member)
    return runner

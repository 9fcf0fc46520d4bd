"""Training the members of a stage, and spending a time limit on members that finish.

A member that is stopped early is of little use, since its learning rate has not come down. So a stage that does not fit
in the time left has fewer members, and is shortened only when it is down to one member for each core.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fusedmlp._tabular.ensemble import Members, probabilities
from fusedmlp._tabular.folds import Fold
from fusedmlp._tabular.recipe import Recipe
from fusedmlp._tabular.time_limit import TimeLimit
from fusedmlp._tabular.training import Examples, FoldData, StageRun, count_workers
from fusedmlp._training.progress import Progress
from fusedmlp._utils.arrays import View
from fusedmlp._utils.typing import Array

_MARGIN = 0.9  # the share of the time left that is planned for
_PROBE_STEPS = 10
_CALIBRATION_PASSES = 80  # Calibrating takes about as long as this many softmaxes of the held-out rows.


@dataclass(frozen=True)
class Resources:
    """Where a fit runs, for how long, and whether it draws a progress bar."""

    device: str
    n_threads: int | None
    time_limit: TimeLimit
    progress: Progress


class Affordable(NamedTuple):
    """How much of a stage there is time for."""

    members: int
    length: float  # the share of its epochs


class StageTrainer:
    """Trains stages one after another, and keeps track of how long members take."""

    def __init__(self, examples: Examples, seed: int, resources: Resources) -> None:
        self.show: Callable[[float], None] = lambda epochs: None  # is told the epochs so far
        self._examples = examples
        self._resources = resources
        self._seeds = np.random.SeedSequence(seed)
        self._data: dict[int, tuple[Fold, FoldData]] = {}  # by id, which stays unique while the fold is kept
        self._epochs_done = 0.0
        self._pace = 0.0  # seconds for a unit of `_work`, while all the cores are busy
        self._row_seconds = 0.0  # for predicting a held-out row and calibrating on it

    @property
    def n_threads(self) -> int | None:
        """The most cores to use."""
        return self._resources.n_threads

    def for_other(self, examples: Examples) -> "StageTrainer":
        """Return a trainer for other targets of the same rows, which starts from this one's measure of speed."""
        other = StageTrainer(examples, int(self._seeds.generate_state(1)[0]), self._resources)
        other._pace, other._row_seconds = self._pace, self._row_seconds
        other.show = lambda epochs: self._show_more(0)
        return other

    def measure(self, recipe: Recipe, folds: Sequence[Fold]) -> None:
        """Time a few steps of members that are then thrown away."""
        training = folds[0].training
        rows = training[:: -(-len(training) // (_PROBE_STEPS * recipe.batch_rows))].copy()
        epochs = [max(_PROBE_STEPS // recipe.batches_in(len(rows)), 1)] * self._workers(folds)
        data = [FoldData(self._examples, rows)] * len(epochs)
        start = time.perf_counter()
        run = StageRun(self._examples, data, recipe, epochs, np.random.SeedSequence(0))
        resources = self._resources
        # On a cluster, so few steps would measure only the delay of a task.
        if not run.run_here(resources.device, resources.n_threads, resources.time_limit.deadline, lambda done: None):
            resources.time_limit.refuse("it ran out in the first steps")
        trained = time.perf_counter()
        self._pace = (trained - start) / self._work(recipe, len(rows), sum(epochs))

        member = run.members[0]
        outputs = member.outputs(member.net.replicas.home, View(self._examples.matrix, rows), resources.n_threads)
        predicted = time.perf_counter()
        if self._examples.classes:
            probabilities(outputs)
        self._row_seconds = (predicted - trained + _CALIBRATION_PASSES * (time.perf_counter() - predicted)) / len(rows)

    def affordable(
        self, recipe: Recipe, folds: Sequence[Fold], epochs: int, deadline: float, is_followed: bool = False
    ) -> Affordable:
        """Cut a stage to the time left. `is_followed` says that one three times as long is sure to come next."""
        if deadline == math.inf:
            return Affordable(len(folds), 1.0)
        in_time = _MARGIN * (deadline - time.perf_counter()) / self._seconds(recipe, folds[0], epochs)
        fewest = self._workers(folds)
        if is_followed and in_time >= 4 * fewest:
            in_time /= 3
        if in_time >= len(folds):
            return Affordable(len(folds), 1.0)
        if in_time >= fewest:
            return Affordable(int(in_time / fewest) * fewest, 1.0)
        return Affordable(fewest, max(in_time / fewest, 0.0))

    def train(self, recipe: Recipe, folds: Sequence[Fold], epochs: Sequence[int], deadline: float) -> Members:
        """Return a trained member for each fold or, if they prove slower than planned, for the first folds."""
        resources = self._resources
        seeds = self._seeds.spawn(1)[0]
        workers = self._workers(folds)
        members: Members = ()
        while (first := len(members)) < len(folds):
            start = time.perf_counter()
            end = len(folds)
            if deadline < math.inf:
                in_time = (deadline - start) / self._seconds(recipe, folds[first], epochs[first])
                if members and in_time < min(workers, end - first):
                    break
                # Members that share the cores finish together, so a run that is cut off loses them all.
                end = min(first + max(int(in_time / 2 / workers), 1) * workers, end)
            run = StageRun(self._examples, list(map(self._data_of, folds[first:end])), recipe, epochs[first:end], seeds)
            if not run.run(resources.device, resources.n_threads, resources.time_limit.cutoff, self._show_more):
                break
            members += run.members
            self._epochs_done += sum(epochs[first:end])
            work = sum(self._work(recipe, len(folds[i].training), epochs[i]) for i in range(first, end))
            self._pace = (time.perf_counter() - start) / work
        return members

    def matrices(self, folds: Sequence[Fold]) -> list[Array]:
        """Return the matrix that each fold's members read."""
        return [self._data_of(fold).matrix for fold in folds]

    def _show_more(self, epochs: float) -> None:
        self.show(self._epochs_done + epochs)

    def _data_of(self, fold: Fold) -> FoldData:
        if id(fold) not in self._data:
            self._data[id(fold)] = fold, FoldData(self._examples, fold.training)
        return self._data[id(fold)][1]

    def _workers(self, folds: Sequence[Fold]) -> int:
        return count_workers(self._resources.device, self._resources.n_threads, len(folds))

    def _work(self, recipe: Recipe, rows: int, epochs: int) -> float:
        return float(sum(map(math.prod, self._examples.architecture(recipe).shapes)) * rows * epochs)

    def _seconds(self, recipe: Recipe, fold: Fold, epochs: int) -> float:
        """Estimate what one member adds to the time of the fit."""
        held_out = len(fold.held_out) + len(fold.held_out_known)
        return max(self._pace * self._work(recipe, len(fold.training), epochs) + self._row_seconds * held_out, 1e-9)

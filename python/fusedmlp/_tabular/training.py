"""Training one stage: a member for each fold, side by side on one matrix."""

import math
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.problem import Problem
from fusedmlp._cpu import threads
from fusedmlp._devices import new_learner
from fusedmlp._errors import DivergenceError
from fusedmlp._tabular.ensemble import Member
from fusedmlp._tabular.features import Features
from fusedmlp._tabular.recipe import BATCH_ROWS, Recipe
from fusedmlp._tabular.turns import take_turns
from fusedmlp._training.epochs import Epochs
from fusedmlp._utils.arrays import View
from fusedmlp._utils.typing import Array
from fusedmlp.losses import CrossEntropy, SquaredError

_ROWS_PER_THREAD = 64  # of a batch; a member gains nothing from more threads than that allows


@dataclass(frozen=True)
class Examples:
    """The training rows, followed by any validation rows."""

    features: Features
    matrix: Array
    targets: Array  # class indices (rows,), or float64 values (rows, outputs)
    weights: Array
    classes: int  # 0 for regression

    def architecture(self, recipe: Recipe) -> Architecture:
        """Return a recipe's network for this table."""
        return recipe.architecture(self.features, *output_layer(self.classes, self.targets.shape[-1]))


def output_layer(classes: int, targets: int) -> tuple[int, str]:
    """Return its width and function, for this many classes or, if there are none, for this many targets."""
    return (targets, "identity") if not classes else (1, "sigmoid") if classes == 2 else (classes, "softmax")


class Lesson:
    """What the members of one fold train on. All that comes from targets comes from the fold's own."""

    def __init__(self, examples: Examples, rows: Array) -> None:
        weights = examples.weights[rows]
        if len(rows) <= BATCH_ROWS:
            # In a single batch, equal rows are one row with their summed weight, and their order means nothing.
            table = np.column_stack([examples.matrix[rows], examples.targets[rows]])
            _, firsts, which = np.unique(table, return_index=True, return_inverse=True, axis=0)
            rows, weights = rows[firsts], np.bincount(which.ravel(), weights)
        targets, classes, mean_weight = examples.targets[rows], examples.classes, float(weights.mean())
        if classes:
            self.biases = np.log(np.bincount(targets, weights / mean_weight, classes) + 0.5)
            self.biases = np.diff(self.biases) if classes == 2 else self.biases - self.biases.mean()
            self.offset, self.scale = np.zeros_like(self.biases), np.ones_like(self.biases)
            targets = targets.astype(np.float32)[:, np.newaxis] if classes == 2 else targets.astype(np.int32)
        else:
            self.offset, self.scale = mean_and_deviation(targets, weights)
            self.biases = np.zeros_like(self.offset)
            targets = ((targets - self.offset) / self.scale).astype(np.float32)
        loss, output = CrossEntropy() if classes else SquaredError(), output_layer(classes, 1)[1]
        self.problem = Problem(View(examples.matrix, rows), targets, loss, output, weights, mean_weight)


def mean_and_deviation(values: Array, weights: Array) -> tuple[Array, Array]:
    """Return each column's. A constant's deviation is given as its last digit, so that it can be divided by."""
    size = abs(values).max(axis=0)
    size[size == 0] = 1
    mean = np.average(values / size, axis=0, weights=weights)
    deviation = np.sqrt(np.average((values / size - mean) ** 2, axis=0, weights=weights))
    return mean * size, np.maximum(deviation, np.finfo(float).eps) * size


def count_workers(device: str, n_threads: int | None, members: int) -> int:
    """Return how many members train at once."""
    return min(threads.choose(n_threads, 2**31), members) if device == "cpu" else 1


class _StoppedError(Exception):
    """Ends a member's long epoch after Ctrl-C, or another member's error."""


class StageRun:
    """Trains a member on each lesson, for that lesson's number of epochs. A stage may take several runs."""

    def __init__(
        self,
        examples: Examples,
        lessons: Sequence[Lesson],
        recipe: Recipe,
        epochs: Sequence[int],
        seeds: np.random.SeedSequence,
    ) -> None:
        self._lessons, self._recipe, self._epochs, self._stop = lessons, recipe, epochs, threading.Event()
        self._features, self._done = examples.features, [0.0] * len(lessons)
        architecture = examples.architecture(recipe)
        first = seeds.n_children_spawned  # the number of the first member within its stage
        generators = [np.random.default_rng(seed) for seed in seeds.spawn(len(lessons))]
        self._keys = [int(generator.integers(2**63)) for generator in generators]
        self.members = tuple(
            Member(recipe.network(architecture, each.biases, i, generator), each.offset, each.scale)
            for i, (each, generator) in enumerate(zip(lessons, generators, strict=True), first)
        )

    def run(self, device: str, n_threads: int | None, deadline: float, show: Callable[[float], None]) -> bool:
        """Train, telling `show` the epochs so far. Return whether every member finished in time."""
        workers = count_workers(device, n_threads, len(self.members))
        cores = threads.choose(n_threads, 2**31) // workers
        jobs = [self._train(i, device, cores, deadline) for i in range(len(self.members))]
        take_turns(jobs, workers, self._stop, lambda: show(sum(self._done)), device)
        return self._done == list(self._epochs)

    def _train(self, i: int, device: str, cores: int, deadline: float) -> Iterator[None]:
        member, problem = self.members[i], self._lessons[i].problem
        n_threads = max(min(cores, min(problem.rows, BATCH_ROWS) // _ROWS_PER_THREAD), 1)
        settings = self._recipe.settings(
            member.net.architecture, self._features, problem.rows, self._epochs[i], n_threads
        )
        learner = new_learner(member.net.replicas.to_write(device))
        runner = Epochs(learner, problem, settings)

        def report(share: float) -> None:
            self._done[i] = math.floor(self._done[i]) + share
            if self._stop.is_set():
                raise _StoppedError

        for epoch in range(self._epochs[i]):
            loss, whole = runner.run(epoch, self._keys[i], deadline, report)
            if not math.isfinite(loss):
                raise DivergenceError.of(f"the loss became {loss}", "Check y and sample_weight for wild values.")
            if not whole:
                return
            self._done[i] = epoch + 1
            if time.monotonic() >= deadline:
                return
            yield

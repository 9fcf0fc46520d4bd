"""Training one stage: a member for each fold, side by side."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from fusedmlp import _devices
from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.problem import Problem
from fusedmlp._tabular.ensemble import Member
from fusedmlp._tabular.features import Features
from fusedmlp._tabular.recipe import BATCH_ROWS, Recipe
from fusedmlp._tabular.regression import Standardized, best_constants, output_of
from fusedmlp._tabular.round_robin import run_round_robin
from fusedmlp._tabular.spreading import cluster_size, train_on_cluster
from fusedmlp._tabular.target_encoding import TargetEncoder
from fusedmlp._training.loop import Loop, WholeData
from fusedmlp._training.state import TrainingState
from fusedmlp._utils.arrays import View
from fusedmlp._utils.typing import Array
from fusedmlp.losses import AbsoluteError, Loss, Quantile

_ROWS_PER_THREAD = 64  # of a batch; a member gains nothing from more threads than that allows
_ADVICE = "Check y and sample_weight for wild values."


@dataclass(frozen=True)
class Examples:
    """The training rows, followed by any validation rows."""

    features: Features
    matrix: Array
    targets: Array  # class indices (rows,), or float64 values (rows, outputs)
    weights: Array
    classes: int  # 0 for regression
    loss: Loss  # in the targets' units
    quantile_ranks: Array | None  # where the outputs are quantiles of one target, each one's place among them
    encoder: TargetEncoder | None = None  # if the matrix holds target statistics, which no member may read from it

    def matrix_for(self, training_rows: Array) -> Array:
        """Return the matrix for a member that trains on these rows, in which no other row's target plays a part."""
        if self.encoder is None:
            return self.matrix
        matrix, end = self.matrix.copy(), self.features.widths[0]
        self.encoder.encode(training_rows, matrix[:, end - self.encoder.width : end])
        return matrix

    def architecture(self, recipe: Recipe) -> Architecture:
        """Return a recipe's network for this table."""
        return recipe.architecture(self.features, *output_layer(self.classes, self.targets.shape[-1], self.loss))


def output_layer(classes: int, targets: int, loss: Loss) -> tuple[int, str]:
    """Return its width and function, for this many classes or, if there are none, for this many targets."""
    return (targets, output_of(loss)) if not classes else (1, "sigmoid") if classes == 2 else (classes, "softmax")


class FoldData:
    """What the members of one fold train on. The starting biases and the target scaling use only its own targets."""

    def __init__(self, examples: Examples, rows: Array) -> None:
        self.matrix = examples.matrix_for(rows)
        weights = examples.weights[rows]
        if len(rows) <= BATCH_ROWS:
            # In a single batch, equal rows are one row with their summed weight, and their order means nothing.
            joined = np.column_stack([self.matrix[rows], examples.targets[rows]])
            _, firsts, which = np.unique(joined, return_index=True, return_inverse=True, axis=0)
            rows, weights = rows[firsts], np.bincount(which.ravel(), weights)
        targets = examples.targets[rows]
        classes, loss = examples.classes, examples.loss
        mean_weight = float(weights.mean())
        if classes:
            self.biases = np.log(np.bincount(targets, weights / mean_weight, classes) + 0.5)
            self.biases = np.diff(self.biases) if classes == 2 else self.biases - self.biases.mean()
            self.offset, self.scale = np.zeros_like(self.biases), np.ones_like(self.biases)
            targets = targets.astype(np.float32)[:, np.newaxis] if classes == 2 else targets.astype(np.int32)
        else:
            units = Standardized.learn(loss, targets, weights)
            loss, targets = units.loss, units.values(targets)
            self.offset, self.scale = units.offset, units.scale
            is_quantile = isinstance(loss, AbsoluteError | Quantile)
            self.biases = best_constants(loss, targets, weights) if is_quantile else np.zeros_like(self.offset)
            targets = targets.astype(np.float32)
        _, output = output_layer(classes, 1, loss)
        self.problem = Problem(View(self.matrix, rows), targets, loss, output, weights, mean_weight)


def count_workers(device: str, n_threads: int | None, members: int) -> int:
    """Return how many members train at once."""
    return min(cluster_size(device) or _devices.concurrent_trainings(device, n_threads), members)


class _StoppedError(Exception):
    """Ends a member's long epoch after Ctrl-C, or another member's error."""


class StageRun:
    """Trains a member on each fold, for that fold's number of epochs. A stage may take several runs."""

    def __init__(
        self,
        examples: Examples,
        folds: Sequence[FoldData],
        recipe: Recipe,
        epochs: Sequence[int],
        seeds: np.random.SeedSequence,
    ) -> None:
        self._folds = folds
        self._recipe = recipe
        self._epochs = epochs
        self._features = examples.features
        self._stop = threading.Event()
        self._done = [0.0] * len(folds)  # each member's epochs so far
        architecture = examples.architecture(recipe)
        first = seeds.n_children_spawned  # the number of the first member within its stage
        generators = [np.random.default_rng(seed) for seed in seeds.spawn(len(folds))]
        self._keys = [int(generator.integers(2**63)) for generator in generators]
        self.members = tuple(
            Member(recipe.network(architecture, each.biases, i, generator), each.offset, each.scale)
            for i, (each, generator) in enumerate(zip(folds, generators, strict=True), first)
        )

    def run(self, device: str, n_threads: int | None, deadline: float, show: Callable[[float], None]) -> bool:
        """Train, telling `show` the epochs so far. Return whether every member finished in time."""
        if workers := cluster_size(device):
            return train_on_cluster(
                [self._loop(i, device, 1, deadline) for i in range(len(self.members))], workers, show
            )
        return self.run_here(device, n_threads, deadline, show)

    def run_here(self, device: str, n_threads: int | None, deadline: float, show: Callable[[float], None]) -> bool:
        """As `run`, but in this process even if there is a cluster."""
        workers = min(_devices.concurrent_trainings(device, n_threads), len(self.members))
        cores = _devices.core_count(n_threads) // workers
        loops = [self._loop(i, device, cores, deadline) for i in range(len(self.members))]
        learners = [loop.state.learner for loop in loops]
        trainings = [self._train(i, loop) for i, loop in enumerate(loops)]
        jobs = learners[0].side_by_side(learners, trainings, deadline, _ADVICE)
        run_round_robin(jobs, min(workers, len(jobs)), self._stop, lambda: show(sum(self._done)), device)
        return self._done == list(self._epochs)

    def _loop(self, i: int, device: str, cores: int, deadline: float) -> Loop:
        net = self.members[i].net
        problem = self._folds[i].problem
        n_threads = max(min(cores, min(problem.rows, self._recipe.batch_rows) // _ROWS_PER_THREAD), 1)
        settings = self._recipe.settings(net.architecture, self._features, problem.rows, self._epochs[i], n_threads)
        state = TrainingState(net, self._keys[i], settings, key=self._keys[i])
        state.move_to(device)
        return Loop(state, WholeData(problem), self._epochs[i], _ADVICE, deadline=deadline)

    def _train(self, i: int, loop: Loop) -> Iterator[None]:
        def report(share: float) -> None:
            self._done[i] = len(loop.history.loss) + share
            if self._stop.is_set():
                raise _StoppedError

        for is_whole in loop.epochs(report):
            if not is_whole:
                return
            yield

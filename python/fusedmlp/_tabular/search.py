"""Fitting the length of training to the table.

A noisy table is best after a hundred steps, and a clean one is still improving after thousands. So stages are trained
for longer and longer, until one adds little. None is wasted: the ensemble blends them all, by their held-out errors.
"""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from fusedmlp._architecture import Array
from fusedmlp._arrays import View
from fusedmlp._history import History
from fusedmlp._progress import Progress, ProgressBar
from fusedmlp._tabular.blending import fit_calibration, fit_shares, fit_sharpness
from fusedmlp._tabular.efforts import Effort, Ladder, Rung
from fusedmlp._tabular.ensemble import Ensemble, Member, Stage, probabilities
from fusedmlp._tabular.folds import Fold
from fusedmlp._tabular.recipe import Recipe, epochs_for
from fusedmlp._tabular.training import Examples, Lesson, StageRun

_LEAST_STEPS = 300  # Some tables show nothing at first, so a shorter stage that fails ends nothing.
_FAVOUR_FOR_LENGTH = 0.3
_LEAST_SHARE = 0.02  # A stage with less is not worth its time at prediction.
_TIME_MARGIN = 0.8  # of the time left, for a stage that is shortened to fit
_SEARCH_SHARE = 1 / 3  # of a time limit, where the stages must then be trained again on all the rows


@dataclass(frozen=True)
class Resources:
    """Where a fit runs, until when, and whether it shows."""

    device: str
    n_threads: int | None
    deadline: float
    progress: Progress


@dataclass(frozen=True)
class _Trial:
    recipe: Recipe
    steps: float
    stage: Stage
    predictions: Array  # for the held-out rows


class Search:
    """One fit. After `run`, `predictions` holds the ensemble's for the rows `held_out`, by members that missed them."""

    predictions: Array

    def __init__(
        self, examples: Examples, folds: Sequence[Fold], effort: Effort, seed: int, resources: Resources
    ) -> None:
        self._examples, self._effort, self._resources = examples, effort, resources
        repeats = max(round(effort.members / len(folds)), 1)
        self._folds, self._lessons = (
            list(folds) * repeats,
            [Lesson(examples, fold.training) for fold in folds] * repeats,
        )
        self._seeds, self._trials, self._epochs_done = np.random.SeedSequence(seed), list[_Trial](), 0.0
        self._times_held = np.bincount(np.concatenate([fold.held_out for fold in self._folds]))
        self.held_out = np.flatnonzero(self._times_held)
        self._targets, weights = examples.targets[self.held_out], examples.weights[self.held_out]
        self._weights = weights / weights.sum()

    def run(self, refit_rows: Array | None) -> Ensemble:
        """Search, blend and, if given rows, train the chosen stages again on those."""
        deadline, now = self._resources.deadline, time.monotonic()
        ladders = self._effort.ladders
        most_epochs = sum(sum(self._epochs(rung.steps)) for ladder in ladders for rung in self._distinct(ladder))
        with ProgressBar(
            self._resources.progress, most_epochs * (1 + (refit_rows is not None)), History()
        ) as self._bar:
            for ladder in ladders:
                self._climb(ladder, deadline if refit_rows is None else now + _SEARCH_SHARE * (deadline - now))
            shares = self._shares()
            chosen = [(trial, float(share)) for trial, share in zip(self._trials, shares, strict=True) if share]
            stages = tuple(replace(self._refit(trial, refit_rows), share=share) for trial, share in chosen)
        blend: Array = np.sum([share * trial.predictions for trial, share in chosen], axis=0)
        if self._examples.classes:
            ensemble = Ensemble(stages, *fit_calibration(np.log(blend), self._targets, self._weights), None)
        else:
            rows = np.concatenate([fold.training for fold in self._folds]) if refit_rows is None else refit_rows
            targets = self._examples.targets[rows]
            ensemble = Ensemble(stages, 1.0, np.empty(0), np.array([targets.min(axis=0), targets.max(axis=0)]))
        self.predictions = ensemble.finish(blend)
        return ensemble

    def _epochs(self, steps: float) -> list[int]:
        return [epochs_for(steps, lesson.problem.rows) for lesson in self._lessons]

    def _distinct(self, ladder: Ladder) -> Iterator[Rung]:
        """Yield the rungs, but for those that whole epochs make as long as the next."""
        for this, following in zip(ladder, (*ladder[1:], None), strict=True):
            if following is None or self._epochs(this.steps) != self._epochs(following.steps):
                yield this

    def _climb(self, ladder: Ladder, deadline: float) -> None:
        """Add longer and longer stages, while they help and there is time."""
        errors, last_steps, pace = list[Array](), 0.0, 0.0  # The pace is in seconds for a step of one weight.
        least = math.inf
        for recipe, steps in self._distinct(ladder):
            start, size = time.monotonic(), sum(map(math.prod, self._examples.architecture(recipe).shapes))
            if pace:
                steps = min(steps, _TIME_MARGIN * (deadline - start) / (pace * size))
            if self._trials and (start >= deadline or steps < 1.5 * last_steps):
                return
            members, finished = self._train(self._lessons, recipe, self._epochs(steps), deadline)
            if self._trials and not finished:
                return
            self._trials.append(self._judge(recipe, steps, members))
            errors.append(self._errors(self._trials[-1]))
            last_steps, pace = steps, (time.monotonic() - start) / (steps * size)
            before, least = least, fit_shares(errors)[1]
            if steps >= _LEAST_STEPS and least >= (1 - self._effort.least_gain) * before:
                return

    def _train(
        self, lessons: list[Lesson], recipe: Recipe, epochs: list[int], deadline: float
    ) -> tuple[tuple[Member, ...], bool]:
        run, before = StageRun(self._examples, lessons, recipe, epochs, self._seeds.spawn(1)[0]), self._epochs_done
        resources = self._resources
        finished = run.run(resources.device, resources.n_threads, deadline, lambda done: self._bar.show(before + done))
        self._epochs_done += sum(epochs)
        return run.members, finished

    def _judge(self, recipe: Recipe, steps: float, members: tuple[Member, ...]) -> _Trial:
        examples, counts = self._examples, self._times_held[:, np.newaxis]
        totals = np.zeros((len(counts), examples.classes or examples.targets.shape[1]))
        for member, (_, rows) in zip(members, self._folds, strict=True):
            if len(rows):
                outputs = member.outputs(member.copies.home, View(examples.matrix, rows), self._resources.n_threads)
                totals[rows] += outputs / counts[rows]
        outputs = totals[self.held_out]
        if not examples.classes:
            return _Trial(recipe, steps, Stage(members, 1.0, 1.0), outputs)
        sharpness = fit_sharpness(outputs, self._targets, self._weights)
        return _Trial(recipe, steps, Stage(members, sharpness, 1.0), probabilities(sharpness * outputs))

    def _errors(self, trial: _Trial) -> Array:
        """Return what sums, when squared, to the Brier score or the mean squared error of standardised targets."""
        if self._examples.classes:
            errors = trial.predictions.copy()
            errors[np.arange(len(errors)), self._targets] -= 1
        else:
            errors = (trial.predictions - self._targets) / np.max([each.scale for each in self._lessons], axis=0)
        errors *= np.sqrt(self._weights)[:, np.newaxis]
        return errors

    def _shares(self) -> Array:
        shares = fit_shares([self._errors(trial) for trial in self._trials])[0]
        # A held-out row is predicted by one member, and a new row by the mean of several. Longer training adds
        # the kind of error that such a mean removes, so the held-out rows undervalue it.
        shares *= np.array([trial.steps for trial in self._trials]) ** _FAVOUR_FOR_LENGTH
        shares[shares < _LEAST_SHARE * shares.sum()] = 0
        shares /= shares.sum()
        return shares

    def _refit(self, trial: _Trial, rows: Array | None) -> Stage:
        if rows is None or time.monotonic() >= self._resources.deadline:
            return trial.stage
        lessons = [Lesson(self._examples, rows)] * self._effort.members
        epochs = [epochs_for(trial.steps, lesson.problem.rows) for lesson in lessons]
        members, finished = self._train(lessons, trial.recipe, epochs, self._resources.deadline)
        return replace(trial.stage, members=members) if finished else trial.stage

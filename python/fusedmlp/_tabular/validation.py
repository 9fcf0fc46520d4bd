"""Judging stages by the rows that their members did not train on, and blending them accordingly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fusedmlp._tabular.blending import fit_calibration, fit_inverse_temperature, fit_shares, half_widths, target_bounds
from fusedmlp._tabular.ensemble import Ensemble, Members, Stage, probabilities
from fusedmlp._tabular.training import Examples, mean_and_deviation
from fusedmlp._utils.arrays import View
from fusedmlp._utils.typing import Array

_FAVOUR_FOR_LENGTH = 0.3
_LEAST_SHARE = 0.02  # A stage with less is not worth its time at prediction.


@dataclass(frozen=True)
class Predictions:
    """Targets or probabilities for some rows, each by members that did not train on it."""

    rows: Array  # in ascending order
    values: Array

    def of(self, rows: Array) -> Array:
        """Return the values for some of the rows."""
        return self.values if len(rows) == len(self.rows) else self.values[np.searchsorted(self.rows, rows)]


@dataclass(frozen=True)
class _Trial:
    stage: Stage
    steps: float
    predictions: Predictions


class Validation:
    """The stages so far, as judged by one set of held-out rows for each fold.

    A stage may have members for only the first folds. Stages are compared on the rows that they all predict.
    """

    def __init__(self, examples: Examples, held_out: Sequence[Array], n_threads: int | None) -> None:
        self._examples = examples
        self._held_out = held_out
        self._n_threads = n_threads
        self._trials: list[_Trial] = []
        self._scale = 1 if examples.classes else mean_and_deviation(examples.targets, examples.weights)[1]

    def add(self, members: Members, steps: float) -> None:
        """Judge a stage."""
        examples, held_out = self._examples, self._held_out[: len(members)]
        counts = np.bincount(np.concatenate(held_out))
        rows = np.flatnonzero(counts)
        outputs = np.zeros((len(rows), examples.classes or examples.targets.shape[1]))
        places = np.cumsum(counts > 0) - 1
        for member, own in zip(members, held_out, strict=True):
            if len(own):
                results = member.outputs(member.net.replicas.home, View(examples.matrix, own), self._n_threads)
                outputs[places[own]] += results / counts[own, np.newaxis]
        inverse_temperature = 1.0
        if examples.classes:
            inverse_temperature = fit_inverse_temperature(outputs, examples.targets[rows], self._weights(rows))
            outputs = probabilities(inverse_temperature * outputs)
        self._trials.append(_Trial(Stage(members, inverse_temperature, 1.0), steps, Predictions(rows, outputs)))

    def least_errors(self, stages: slice) -> tuple[float, float]:
        """Return the Brier score or standardised squared error of some stages' best blend, before and with the last."""
        errors = self._errors(self._trials[stages])
        return fit_shares(errors[:-1])[1] if len(errors) > 1 else math.inf, fit_shares(errors)[1]

    def error_of(self, ensemble: Ensemble) -> float:
        """Return that error for an ensemble of these stages, before its calibration."""
        by_members = {trial.stage.members: trial for trial in self._trials}
        errors = self._errors([by_members[stage.members] for stage in ensemble.stages])
        blend = sum(stage.share * each for stage, each in zip(ensemble.stages, errors, strict=True))
        return float(np.square(blend).sum())

    def blend(self, training_rows: Array, least_members: int = 1) -> tuple[Ensemble, Predictions]:
        """Return the best ensemble of the stages that have enough members, and its held-out predictions."""
        trials = [trial for trial in self._trials if len(trial.stage.members) >= least_members]
        shares = fit_shares(self._errors(trials))[0]
        # A held-out row is predicted by one member, and a new row by the mean of several. Longer training adds
        # the kind of error that such a mean removes, so the held-out rows undervalue it.
        shares *= np.array([trial.steps for trial in trials]) ** _FAVOUR_FOR_LENGTH
        shares[shares < _LEAST_SHARE * shares.sum()] = 0
        shares /= shares.sum()
        chosen = [(trial, float(share)) for trial, share in zip(trials, shares, strict=True) if share]
        stages = tuple(replace(trial.stage, share=share) for trial, share in chosen)

        rows = _common_rows([trial for trial, _ in chosen])
        targets, weights = self._examples.targets[rows], self._weights(rows)
        blend: Array = np.sum([share * trial.predictions.of(rows) for trial, share in chosen], axis=0)
        if self._examples.classes:
            ensemble = Ensemble(stages, *fit_calibration(np.log(blend), targets, weights), None)
            return ensemble, Predictions(rows, ensemble.finish(blend))
        ensemble = Ensemble(stages, 1.0, np.empty(0), target_bounds(self._examples.targets[training_rows]))
        values = ensemble.finish(blend)
        return replace(ensemble, half_widths=half_widths(values - targets, weights)), Predictions(rows, values)

    def _weights(self, rows: Array) -> Array:
        weights: Array = self._examples.weights[rows] / self._examples.weights[rows].sum()
        return weights

    def _errors(self, trials: Sequence[_Trial]) -> list[Array]:
        """Return, for each stage, what sums to its error when squared."""
        rows = _common_rows(trials)
        targets, roots = self._examples.targets[rows], np.sqrt(self._weights(rows))[:, np.newaxis]
        if self._examples.classes:
            targets = targets[:, np.newaxis] == np.arange(self._examples.classes)
        return [(trial.predictions.of(rows) - targets) / self._scale * roots for trial in trials]


def _common_rows(trials: Sequence[_Trial]) -> Array:
    return min((trial.predictions.rows for trial in trials), key=len)

"""Judging stages by the rows that their members did not train on, and blending them accordingly."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fusedmlp._tabular.blending import (
    fit_calibration,
    fit_inverse_temperature,
    fit_shares,
    fit_shares_by_loss,
    target_bounds,
)
from fusedmlp._tabular.ensemble import Ensemble, Members, Stage, probabilities
from fusedmlp._tabular.regression import Robust, Standardized, row_losses
from fusedmlp._tabular.training import Examples
from fusedmlp._utils.arrays import View
from fusedmlp._utils.typing import Array
from fusedmlp.losses import Huber, SquaredError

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
        self._units = (
            None if examples.classes else Standardized.learn(examples.loss, examples.targets, examples.weights)
        )
        self._loss = self._units.loss if self._units else SquaredError()

    def add(self, members: Members, steps: float, matrices: Sequence[Array]) -> None:
        """Judge a stage, given the matrix that each member reads."""
        examples, held_out = self._examples, self._held_out[: len(members)]
        counts = np.bincount(np.concatenate(held_out))
        rows = np.flatnonzero(counts)
        outputs = np.zeros((len(rows), examples.classes or examples.targets.shape[1]))
        places = np.cumsum(counts > 0) - 1
        for member, own, matrix in zip(members, held_out, matrices, strict=True):
            if len(own):
                results = member.outputs(member.net.replicas.home, View(matrix, own), self._n_threads)
                outputs[places[own]] += results / counts[own, np.newaxis]
        inverse_temperature = 1.0
        if examples.classes:
            inverse_temperature = fit_inverse_temperature(outputs, examples.targets[rows], self._weights(rows))
            outputs = probabilities(inverse_temperature * outputs)
        self._trials.append(_Trial(Stage(members, inverse_temperature, 1.0), steps, Predictions(rows, outputs)))

    def least_errors(self, stages: slice) -> tuple[float, float]:
        """Return the error of some stages' best blend, before and with the last.

        The error is the Brier score, or else the standardised loss. A robust loss is squared, so that a given share
        of any error means about the same.
        """
        trials = self._trials[stages]
        rows = _common_rows(trials)
        before, after = (
            self._error(some, self._best_shares(some, rows), rows) if some else math.inf
            for some in (trials[:-1], trials)
        )
        return before, after

    def row_errors(self) -> Array:
        """Return each row's weighted part of the last stage's Brier score or standardised loss."""
        last = self._trials[-1].predictions
        losses = row_losses(self._loss, self._standardized(last.values), self._targets(last.rows))
        errors: Array = self._weights(last.rows) * losses.sum(axis=1)
        return errors

    def error_of(self, ensemble: Ensemble) -> float:
        """Return that error for an ensemble of these stages, before its calibration."""
        by_members = {trial.stage.members: trial for trial in self._trials}
        trials = [by_members[stage.members] for stage in ensemble.stages]
        return self._error(trials, np.array([stage.share for stage in ensemble.stages]), _common_rows(trials))

    def blend(self, training_rows: Array, least_members: int = 1) -> tuple[Ensemble, Predictions]:
        """Return the best ensemble of the stages that have enough members, and its held-out predictions."""
        trials = [trial for trial in self._trials if len(trial.stage.members) >= least_members]
        shares = self._best_shares(trials, _common_rows(trials))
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
        bounds = target_bounds(self._examples.targets[training_rows])
        ensemble = Ensemble(stages, 1.0, np.empty(0), bounds, quantile_ranks=self._examples.quantile_ranks)
        return ensemble, Predictions(rows, ensemble.finish(blend))

    def _weights(self, rows: Array) -> Array:
        weights: Array = self._examples.weights[rows] / self._examples.weights[rows].sum()
        return weights

    def _best_shares(self, trials: Sequence[_Trial], rows: Array) -> Array:
        targets, weights = self._targets(rows), self._weights(rows)
        predictions = [self._standardized(trial.predictions.of(rows)) for trial in trials]
        if self._units and not isinstance(self._units.loss, SquaredError):
            return fit_shares_by_loss(self._units.loss, np.array(predictions), targets, weights)
        return fit_shares([(each - targets) * np.sqrt(weights)[:, np.newaxis] for each in predictions])

    def _error(self, trials: Sequence[_Trial], shares: Array, rows: Array) -> float:
        loss = self._loss
        blend: Any = sum(share * trial.predictions.of(rows) for trial, share in zip(trials, shares, strict=True))
        losses = row_losses(loss, self._standardized(blend), self._targets(rows))
        return float(np.einsum("i,ij->", self._weights(rows), losses)) ** (2 if isinstance(loss, Robust) else 1)

    def _standardized(self, values: Array) -> Array:
        return self._units.values(values) if self._units else values

    def _targets(self, rows: Array) -> Array:
        """Return what standardised predictions are compared with."""
        targets = self._examples.targets[rows]
        if self._units is None:
            return np.asarray(targets[:, np.newaxis] == np.arange(self._examples.classes))
        loss, targets = self._units.loss, self._units.values(targets)
        if not isinstance(loss, Robust):
            return targets
        # Beyond every prediction, a wild target adds only a constant to the loss, which would hide a stage's gain.
        values = self._units.values(np.concatenate([trial.predictions.values for trial in self._trials]))
        margin = np.array(loss.delta if isinstance(loss, Huber) else 0)
        return targets.clip(values.min(axis=0) - margin, values.max(axis=0) + margin)


def _common_rows(trials: Sequence[_Trial]) -> Array:
    return min((trial.predictions.rows for trial in trials), key=len)

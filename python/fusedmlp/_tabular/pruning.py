"""Dropping the members, and then the units, that a prediction can do without.

A few members, suitably weighted, often predict almost as all of them do. They are chosen to match the whole ensemble,
and not the targets, which most of them have trained on. The targets only say how much a mismatch would cost.
"""

import time
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from fusedmlp._tabular.blending import COVERAGE_STEPS, least_square_shares
from fusedmlp._tabular.ensemble import Ensemble, Stage
from fusedmlp._tabular.narrowing import Narrower
from fusedmlp._tabular.regression import Robust, Standardized, best_constants, row_losses
from fusedmlp._tabular.stages import Resources
from fusedmlp._tabular.training import Examples
from fusedmlp._tabular.validation import Predictions
from fusedmlp._utils.typing import Array
from fusedmlp.losses import Deviance, SquaredError

# The most that pruning may be expected to add to the loss, and to 1 - AUC, which can grow four times as fast.
# The RMSE grows half as fast as the squared error.
_TOLERANCE, _TOLERANCE_FOR_SQUARES = 0.001, 0.003
_OF_EXPLAINED = 0.01  # On a noisy table, a small share of the loss could be most of what the model has learnt.
# The most by which pruning may be expected to lower the coverage of 90% intervals. Where the noise is uneven, a
# mismatch that the loss hardly shows can be larger than a quiet row's whole interval.
_COVERAGE, _TOLERANCE_FOR_COVERAGE = 0.9, 0.01
_FEWEST_MEMBERS = 3  # which also average out some of their errors on rows unlike training's
_FEWEST_ROWS, _MOST_ROWS = 200, 3000
# Dropping units may cost this share of the tolerance again. It is small because all the members lose detail alike,
# which adds up to three times as much error as a random mismatch of that size.
_SHARE_FOR_UNITS = 0.2
# The shares of a layer's effect that are tried, as multiples of the tolerance over the loss of the best constant.
_UNEXPLAINED = (2, 0.7, 0.25, 0.08)
_FEWEST_ROWS_TO_NARROW = 1000
_MOST_VALUES = 1 << 22  # of all the members' predictions


class Pruner:
    """Compares members on a sample of the held-out rows."""

    def __init__(self, examples: Examples, predictions: Predictions, members: int, resources: Resources) -> None:
        self._where = resources.device, resources.n_threads
        self._deadline = resources.time_limit.deadline
        self._predicted: dict[Stage, Array] = {}  # by each member alone
        self._units = None
        self._half_widths: Array | None = None  # of a regressor's intervals, in those units
        self._held_out, self._targets = predictions.values, examples.targets[predictions.rows]
        self._weights = examples.weights[predictions.rows] / examples.weights[predictions.rows].sum()
        if examples.classes:
            shares = np.bincount(self._targets, self._weights, examples.classes)
            constant = np.broadcast_to(shares, self._held_out.shape)
        else:
            self._units = Standardized.learn(examples.loss, examples.targets, examples.weights)
            self._held_out, self._targets = map(self._units.values, (self._held_out, self._targets))
            if isinstance(examples.loss, Robust):  # Otherwise a wild target's loss would make any other seem small.
                self._targets = self._targets.clip(self._held_out.min(axis=0) - 1, self._held_out.max(axis=0) + 1)
            constant = best_constants(self._units.loss, self._targets, self._weights)
        of_constant = self._row_losses(constant)
        self._of_constant = float((self._weights * of_constant).sum())
        self._allowed = self._tolerated(self._loss(self._held_out), self._of_constant)

        most = min(_MOST_ROWS, _MOST_VALUES // (members * predictions.values.shape[1]))
        places, self._weights = _sample(self._weights, of_constant, most)
        self._rows, self._held_out, self._targets = (
            predictions.rows[places],
            self._held_out[places],
            self._targets[places],
        )
        self._matrix = examples.matrix[self._rows]
        self._is_worth_trying = members > _FEWEST_MEMBERS and len(places) >= _FEWEST_ROWS and self._allowed > 0

    def novelty(self, ensemble: Ensemble, held_out: Sequence[Array]) -> float:
        """Return by what factor members differ more on rows that they held out, as they will on new ones."""
        if not self._is_worth_trying:
            return 1.0
        squares = np.square(self._deviations(*self._predict(ensemble))).sum(axis=2)
        own = [np.isin(self._rows, rows) for stage in ensemble.stages for rows in held_out[: len(stage.members)]]
        shares = _shares(ensemble)[:, np.newaxis]
        if not (shares * squares * own).any():
            return 1.0
        on_own = (shares * squares * own).sum() / (shares * self._weights * own).sum()
        return max(float(on_own / (shares * squares).sum()), 1.0)

    def prune(self, ensemble: Ensemble, novelty: float) -> Ensemble:
        """Return an ensemble of as few members, and then of as few units, as cost no more than the tolerance."""
        if not self._is_worth_trying:
            return ensemble
        if self._units:
            widths = ensemble.half_widths_of(self._matrix, round(_COVERAGE * COVERAGE_STEPS), *self._where)
            self._half_widths = widths / self._units.scale
        ensemble, predictions = self._with_fewer_members(ensemble, novelty)
        if len(self._rows) < _FEWEST_ROWS_TO_NARROW or time.perf_counter() > self._deadline:
            return ensemble
        return self._with_fewer_units(ensemble, predictions, novelty)

    def _with_fewer_members(self, ensemble: Ensemble, novelty: float) -> tuple[Ensemble, Array]:
        """Return the ensemble with each chosen member in a stage of its own, and its predictions."""
        each, whole = self._predict(ensemble)
        deviations = self._deviations(each, whole).reshape(len(each), -1)
        alone = _alone(ensemble)
        # Not by BLAS, whose sums depend on its number of threads.
        for chosen, shares in _greedy(np.einsum("ik,jk->ij", deviations, deviations)):
            pruned = np.einsum("i,ijk->jk", shares, each[chosen])
            if len(chosen) >= _FEWEST_MEMBERS and self._is_close(ensemble, pruned, whole, novelty):
                stages = (replace(alone[i], share=float(share)) for i, share in zip(chosen, shares, strict=True))
                return replace(ensemble, stages=tuple(stage for stage in stages if stage.share)), pruned
        return ensemble, whole

    def _with_fewer_units(self, ensemble: Ensemble, predictions: Array, novelty: float) -> Ensemble:
        """Choose the units on half of the rows, and judge on the other half whether enough have stayed."""
        fitted, judged = slice(0, None, 2), slice(1, None, 2)
        directions = self._directions(predictions)[fitted]
        narrower = Narrower(ensemble, self._matrix[fitted].copy(), directions, self._where[1])
        severity = novelty / self._weights[judged].sum() / _SHARE_FOR_UNITS
        matrix, narrowed = self._matrix[judged].copy(), predictions.copy()
        for factor in _UNEXPLAINED:
            candidate = narrower.narrow(factor * self._allowed / self._of_constant)
            narrowed[judged] = self._blend(candidate, matrix)
            if self._is_close(candidate, narrowed, predictions, severity):
                return candidate
        return ensemble

    def _directions(self, predictions: Array) -> Array:
        """Return random gradients of the raw outputs, whose covariance is about the loss's curvature in each row."""
        draws = np.random.default_rng(0).choice([-1.0, 1.0], predictions.shape)
        if self._units is None:
            draws *= np.sqrt(predictions)
            draws -= predictions * draws.sum(axis=1, keepdims=True)
            draws = draws[:, 1:] if predictions.shape[1] == 2 else draws
        directions: Array = (draws * np.sqrt(self._weights[:, np.newaxis])).astype(np.float32)
        return directions

    def _predict(self, ensemble: Ensemble) -> tuple[Array, Array]:
        """Return each member's predictions, and their blend."""
        for stage in (alone := _alone(ensemble)):
            if stage not in self._predicted:
                self._predicted[stage] = self._blend(replace(ensemble, stages=(stage,)), self._matrix)
        each = np.array([self._predicted[stage] for stage in alone])
        return each, np.einsum("i,ijk->jk", _shares(ensemble), each)

    def _blend(self, ensemble: Ensemble, matrix: Array) -> Array:
        blend = ensemble.blend(matrix, *self._where)
        return self._units.values(blend) if self._units else blend

    def _is_close(self, ensemble: Ensemble, pruned: Array, whole: Array, novelty: float) -> bool:
        return (
            self._cost(pruned, whole, novelty) <= self._allowed
            and self._ranks_as_well(ensemble, pruned, whole, novelty)
            and self._covers_as_well(ensemble, pruned, whole, novelty)
        )

    def _deviations(self, each: Array, whole: Array) -> Array:
        """Return what, squared and summed, is about proportional to the cost of using a member alone."""
        power = 1 if self._units is None else self._units.loss.power if isinstance(self._units.loss, Deviance) else 0
        deviations: Array = (each - whole) * np.sqrt(self._weights[:, np.newaxis] / whole**power)
        return deviations

    def _row_losses(self, predictions: Array) -> Array:
        if self._units is None:
            return np.asarray(-np.log(predictions[np.arange(len(predictions)), self._targets]))
        return np.asarray(row_losses(self._units.loss, predictions, self._targets).sum(axis=1))

    def _loss(self, predictions: Array) -> float:
        return float((self._weights * self._row_losses(predictions)).sum())

    def _tolerated(self, of_model: float, of_constant: float) -> float:
        is_squared = self._units and isinstance(self._units.loss, SquaredError)
        tolerance = _TOLERANCE_FOR_SQUARES if is_squared else _TOLERANCE
        return min(tolerance * of_model, _OF_EXPLAINED * (of_constant - of_model))

    def _cost(self, pruned: Array, whole: Array, novelty: float) -> float:
        """Return the loss that is expected to be added on new rows."""
        if self._units is None:
            return novelty * float((self._weights * special.rel_entr(whole, pruned).sum(axis=1)).sum())
        # The mismatch is tried both ways round, since which way it happens to lie from a row's error is only luck.
        steps = np.sqrt(novelty), -np.sqrt(novelty)
        if isinstance(self._units.loss, Deviance):
            moved = [self._held_out * (pruned / whole) ** step for step in steps]
        else:
            moved = [self._held_out + (pruned - whole) * step for step in steps]
        return sum(map(self._loss, moved)) / 2 - self._loss(self._held_out)

    def _ranks_as_well(self, ensemble: Ensemble, pruned: Array, whole: Array, novelty: float) -> bool:
        """Tell whether the AUC is expected to lose no more than its tolerance, if there are two classes."""
        if self._units or whole.shape[1] != 2:
            return True
        chances, held_out = ensemble.finish(whole), self._held_out
        with_pruned, with_whole = (_misranked(each, chances, self._weights) for each in (pruned, whole))
        allowed = _TOLERANCE * _misranked(held_out, held_out, self._weights)
        return novelty * (with_pruned - with_whole) <= allowed

    def _covers_as_well(self, ensemble: Ensemble, pruned: Array, whole: Array, novelty: float) -> bool:
        """Tell whether each output's intervals are expected to lose no more coverage than the tolerance."""
        if self._units is None or self._half_widths is None or ensemble.bounds is None:
            return True
        bounds = self._units.values(ensemble.bounds)
        mismatch = pruned.clip(*bounds) - whole.clip(*bounds)
        # With normal errors, a small mismatch loses about half the square of its share of the half-width.
        lost = np.square(mismatch / np.hypot(mismatch, np.sqrt(2) * self._half_widths).clip(np.finfo(float).tiny))
        return bool(novelty * (self._weights[:, np.newaxis] * lost).sum(axis=0).max() <= _TOLERANCE_FOR_COVERAGE)


def _misranked(predictions: Array, chances: Array, weights: Array) -> float:
    """Return the 1 - AUC to expect, if each row has these chances of the two classes. Labels would add their noise."""
    order = np.argsort(predictions[:, 1], kind="stable")
    negative, positive = (chances * weights[:, np.newaxis])[order].T
    return float((negative * (np.cumsum(positive) - positive / 2)).sum() / positive.sum() / negative.sum())


def _sample(weights: Array, losses: Array, most: int) -> tuple[Array, Array]:
    """Return the places of at most so many rows, and weights with which they stand for all.

    Half are drawn by their losses, so that a rare class or a rare large target is not left out.
    """
    if len(weights) <= most:
        return np.arange(len(weights)), weights
    favour = 1 + losses.clip(0) / max((weights * losses).sum(), np.finfo(float).eps)
    chances = weights * favour
    draws = np.random.default_rng(0).choice(len(weights), max(most, 1), p=chances / chances.sum())
    places, counts = np.unique(draws, return_counts=True)
    weights = counts / favour[places]
    return places, weights / weights.sum()


def _alone(ensemble: Ensemble) -> list[Stage]:
    return [Stage((member,), stage.inverse_temperature, 1.0) for stage in ensemble.stages for member in stage.members]


def _shares(ensemble: Ensemble) -> Array:
    return np.array([stage.share / len(stage.members) for stage in ensemble.stages for _ in stage.members])


def _greedy(products: Array) -> Iterator[tuple[list[int], Array]]:
    """Yield larger and larger sets of members with their best shares, from the products of their deviations."""
    squares = products.diagonal()
    chosen = [int(squares.argmin())]
    while len(chosen) < len(products):
        shares = least_square_shares(products[np.ix_(chosen, chosen)])
        yield chosen, shares
        # What each member would gain, if it were mixed in at its best share.
        with_blend = np.einsum("ij,j->i", products[:, chosen], shares)
        square = (with_blend[chosen] * shares).sum()
        pulls = square - with_blend
        gains = np.maximum(pulls, 0) ** 2 / np.maximum(squares - square + 2 * pulls, np.finfo(float).tiny)
        gains[chosen] = -1
        chosen = sorted([*chosen, int(gains.argmax())])

"""Conformal intervals whose width follows the row.

A few small networks learn from the held-out errors how large a row's error tends to be: its *spread*. An interval is a
multiple of that. The multiple comes from rows on which neither the predicting nor the measuring networks trained.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fusedmlp._tabular.blending import half_widths
from fusedmlp._tabular.efforts import series_of
from fusedmlp._tabular.ensemble import Ensemble
from fusedmlp._tabular.folds import Fold
from fusedmlp._tabular.recipe import Recipe
from fusedmlp._tabular.regression import quantiles, share_explained
from fusedmlp._tabular.stages import StageTrainer
from fusedmlp._tabular.training import Examples
from fusedmlp._tabular.validation import Predictions, Validation
from fusedmlp._utils.typing import Array
from fusedmlp.losses import Quantile

_SERIES = series_of(Recipe((32, 32), "silu", rate=0.15, dropout=0.05, highest_frequencies=(1, 2, 4)), 25, 90, 300)
_FOLDS = 3
_LEVEL = 0.9  # The spread is this quantile of the errors' sizes, so the usual coverage is the most even across rows.
_LEAST_SIZE = 0.005  # of that quantile over all the rows, so that every error has a logarithm
_FEWEST_ROWS = 100
_LEAST_EXPLAINED = 0.01  # Spreads that explain less of the errors' sizes are mostly noise.
_LEAST_GAIN = 0.02  # of a stage, for a longer one to follow
_SLOWER = 2  # Networks this small take about so many times as long for each multiply-add as the members did.


def with_intervals(
    examples: Examples,
    trainer: StageTrainer,
    deadline: float,
    ensemble: Ensemble,
    predictions: Predictions,
    held_out: Sequence[Array],
) -> Ensemble:
    """Give a regressor its intervals, from its predictions of the rows that each fold held out."""
    rows = predictions.rows
    sizes, weights = abs(predictions.values - examples.targets[rows]), examples.weights[rows]
    least = _LEAST_SIZE * quantiles(sizes, weights, _LEVEL)
    spread = None
    if len(rows) >= _FEWEST_ROWS and least.any():
        logs, all_weights = np.zeros_like(examples.targets), np.zeros_like(examples.weights)
        logs[rows] = np.where(least > 0, np.log(np.maximum(sizes, np.where(least > 0, least, 1))), 0)
        all_weights[rows] = weights
        of_errors = replace(examples, targets=logs, weights=all_weights, loss=Quantile(_LEVEL), quantile_ranks=None)
        if found := _learn_spread(of_errors, _folds(rows, held_out), trainer.for_other(of_errors), deadline):
            spread, sizes = found[0], sizes / np.exp(found[1].values)
    return replace(ensemble, half_widths=half_widths(sizes, weights), spread=spread, keeps_sign=True)


def _folds(rows: Array, held_out: Sequence[Array]) -> list[Fold]:
    """Merge the members' folds into a few, so that related rows stay together. A lone fold is cut into stretches."""
    turns = np.zeros(len(rows), np.intp)
    for i, own in enumerate(held_out):
        turns[np.isin(rows, own)] = i % _FOLDS
    if not np.ptp(turns):
        turns = np.arange(len(rows)) * _FOLDS // len(rows)
    return [Fold(rows[turns != turn], rows[turns == turn]) for turn in np.unique(turns)]


def _learn_spread(
    examples: Examples, folds: list[Fold], trainer: StageTrainer, deadline: float
) -> tuple[Ensemble, Predictions] | None:
    """Return the networks and their held-out logarithms, unless one spread serves every row, or time is too short."""
    validation = Validation(examples, [fold.held_out for fold in folds], trainer.n_threads)
    rows = np.flatnonzero(examples.weights)
    last_epochs = list[int]()
    for recipe, steps in _SERIES:
        epochs = [recipe.epochs_for(steps, len(fold.training)) for fold in folds]
        if epochs == last_epochs:
            continue
        if trainer.affordable(recipe, folds, _SLOWER * epochs[0], deadline) != (len(folds), 1):
            break
        if len(members := trainer.train(recipe, folds, epochs, deadline)) < len(folds):
            break
        validation.add(members, steps, trainer.matrices(folds))
        last_epochs = epochs
        before, after = validation.least_errors(slice(None))
        if after > (1 - _LEAST_GAIN) * before:
            break
    if not last_epochs:
        return None
    spread, logs = validation.blend(rows)
    explained = share_explained(examples.loss, logs.values, examples.targets[rows], examples.weights[rows])
    return (spread, logs) if explained >= _LEAST_EXPLAINED else None

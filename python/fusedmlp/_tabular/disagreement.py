"""Allowing for the error that averaging removes.

A held-out row is predicted by the members of one fold, and a new row by those of all the folds, whose mean errs less.
The excess cannot be subtracted from a held-out error, but more of it can be added. So the intervals are narrowed by the
factor by which that would widen them. This is simulation-extrapolation (SIMEX), with one step.
"""

from collections.abc import Sequence

import numpy as np

from fusedmlp._tabular.blending import half_widths
from fusedmlp._tabular.ensemble import Ensemble
from fusedmlp._tabular.folds import Fold
from fusedmlp._utils.arrays import View
from fusedmlp._utils.typing import Array


def disagreements(ensemble: Ensemble, folds: Sequence[Fold], matrix: Array, n_threads: int | None) -> Array:
    """Return for each row a draw of how far a regressor's held-out prediction strays from the mean of all the folds.

    It comes from two folds that both trained on the row. They differ less there than on a new row, so it is too small
    if anything. It is 0 where there are no two such folds, as for a validation set.
    """
    folds = folds[: min(len(stage.members) for stage in ensemble.stages)]

    def predict(fold: int, rows: Array) -> Array:
        pairs = ((stage.share, stage.members[fold]) for stage in ensemble.stages)
        parts = [share * each.outputs(each.net.replicas.home, View(matrix, rows), n_threads) for share, each in pairs]
        return ensemble.finish(np.sum(parts, axis=0))

    draws = np.zeros((len(matrix), len(ensemble.members[0].offset)))
    counts = np.bincount(np.concatenate([fold.held_out for fold in folds]), minlength=len(matrix))
    for i, fold in enumerate(folds):
        first, second = (i + 1) % len(folds), (i + 2) % len(folds)
        rows = fold.held_out[np.isin(fold.held_out, folds[first].training)]
        if len(rows := rows[np.isin(rows, folds[second].training)]):
            # A difference has twice a member's variance, of which a mean of n members keeps one part in n.
            factors = np.sqrt((1 / counts[rows] - 1 / len(folds)) / 2)
            draws[rows] = (predict(first, rows) - predict(second, rows)) * factors[:, np.newaxis]
    return draws


def narrowed_half_widths(errors: Array, draws: Array, weights: Array) -> Array:
    """Return the `half_widths` of these errors without the disagreement, of which each row has a draw."""
    widths = half_widths(errors, weights)
    with np.errstate(invalid="ignore", divide="ignore"):
        ratios = [widths / half_widths(errors + sign * draws, weights) for sign in (1, -1)]
    return np.maximum.accumulate(widths * np.fmin(np.mean(ratios, axis=0), 1))

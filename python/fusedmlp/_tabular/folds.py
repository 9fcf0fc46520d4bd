"""Which rows each member trains on, and which it is judged by."""

import numbers
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold

from fusedmlp import _checks
from fusedmlp._architecture import Array
from fusedmlp._errors import ArgumentError


class Fold(NamedTuple):
    """Rows by their index. Those without weight are in neither part."""

    training: Array
    held_out: Array


def make_folds(cv: Any, X: Any, y: Array, strata: Array, weights: Array, groups: Any, seed: int) -> list[Fold]:
    """Cut the rows as the argument `cv` says. `y` is what a splitter expects, and `strata` what to spread evenly."""
    rows = np.flatnonzero(weights)
    if groups is not None and np.shape(groups) != weights.shape:
        raise ArgumentError(f"groups must have shape {weights.shape}, but has shape {np.shape(groups)}.")
    if isinstance(cv, numbers.Number):
        count = min(_checks.integer("cv", cv, 2), len(rows))
        if count < 2:
            raise ArgumentError("Cross-validation needs two rows, but there is only 1 sample with a weight above 0.")
        if groups is not None:
            groups = np.asarray(groups)[rows]
            if (count := min(count, len(set(groups.tolist())))) < 2:
                raise ArgumentError("Cross-validation needs two groups, but all rows with a weight above 0 are in one.")
            splits = GroupKFold(count, shuffle=True, random_state=seed).split(rows, groups=groups)
            return [Fold(rows[training], rows[held_out]) for training, held_out in splits]
        rows = np.random.default_rng(seed).permutation(rows)
        rows = rows[np.argsort(strata[rows], kind="stable")]
        turns = np.arange(len(rows)) % count
        return [Fold(np.sort(rows[turns != turn]), np.sort(rows[turns == turn])) for turn in range(count)]

    if isinstance(cv, str) or not (hasattr(cv, "split") or np.iterable(cv)):
        _checks.refuse("cv", cv, "a number of folds, a splitter, or a list of (training, held-out) indices")
    splits = cv.split(X, y, groups) if hasattr(cv, "split") else cv
    folds = [_checked(index, split, weights) for index, split in enumerate(splits)]
    if not any(len(fold.held_out) for fold in folds):
        raise ArgumentError("cv holds out no row that has a weight. If it is a generator, an earlier fit used it up.")
    return folds


def leave_rows_unused(folds: list[Fold], weights: Array) -> bool:
    """Tell whether some row is in no training set, as the latest rows are in a split by time."""
    unused = weights > 0
    for fold in folds:
        unused[fold.training] = False
    return bool(unused.any())


def _checked(index: int, split: Any, weights: Array) -> Fold:
    try:
        training, held_out = (np.arange(len(weights))[np.asarray(part)] for part in split)
    except (IndexError, TypeError, ValueError) as error:
        raise ArgumentError(f"Split {index} of cv must be two lists of indices of X's rows, but: {error}") from None
    fold = Fold(training[weights[training] > 0], held_out[weights[held_out] > 0])
    if len(fold.training) == 0:
        raise ArgumentError(f"Split {index} of cv has no training row with a weight above 0.")
    if np.isin(fold.held_out, fold.training, kind="table").any():
        raise ArgumentError(f"Split {index} of cv trains on rows that it also holds out.")
    return fold

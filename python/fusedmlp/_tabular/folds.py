"""Which rows each member trains on, and which it is judged by."""

import numbers
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold

from fusedmlp._errors import ArgumentError
from fusedmlp._tabular.related import Entities
from fusedmlp._utils import checks
from fusedmlp._utils.typing import Array

_NO_ROWS = np.empty(0, np.intp)
_FEW_ROWS = 256
# Each row that is held out to judge memory is one fewer for a member to train on.
_KNOWN_SHARE = 0.05  # of the related rows, in each fold
_MOST_KNOWN = 4000  # rows in all the folds
_MOST_SPLIT = 0.75  # of the entities, among inner folds, so that members also learn what a new entity looks like


class Fold(NamedTuple):
    """Rows by their index. Those without weight are in no part."""

    training: Array
    held_out: Array
    held_out_known: Array = _NO_ROWS  # rows that are held out although their entities are trained on

    def sample(self, share: float) -> "Fold":
        """Return a fold with this share of the rows."""
        generator = np.random.default_rng(0)
        sizes = (min(max(round(share * len(rows)), _FEW_ROWS), len(rows)) for rows in self)
        return Fold(*(np.sort(generator.choice(rows, n, replace=False)) for rows, n in zip(self, sizes, strict=True)))


def make_folds(cv: Any, X: Any, y: Array, strata: Array, weights: Array, groups: Any, seed: int) -> list[Fold]:
    """Cut the rows as the argument `cv` says. `y` is what a splitter expects, and `strata` what to spread evenly."""
    rows = np.flatnonzero(weights)
    if groups is not None and np.shape(groups) != weights.shape:
        remedy = "Pass a value for each row, such as X['customer']."
        raise ArgumentError(f"groups must have shape {weights.shape}, but has shape {np.shape(groups)}. {remedy}")
    if isinstance(cv, numbers.Number):
        count = min(checks.integer("cv", cv, 2), len(rows))
        if count < 2:
            raise ArgumentError("Cross-validation needs two rows, but there is only 1 sample with a weight above 0.")
        if groups is not None:
            groups = _numbered_groups(groups, rows)
            if (count := min(count, groups.max() + 1)) < 2:
                raise ArgumentError("Cross-validation needs two groups, but all rows with a weight above 0 are in one.")
            splits = GroupKFold(int(count), shuffle=True, random_state=seed).split(rows, groups=groups)
            return [Fold(rows[training], rows[held_out]) for training, held_out in splits]
        rows = np.random.default_rng(seed).permutation(rows)
        rows = rows[np.argsort(strata[rows], kind="stable")]
        turns = np.arange(len(rows)) % count
        return [Fold(np.sort(rows[turns != turn]), np.sort(rows[turns == turn])) for turn in range(count)]

    if isinstance(cv, str) or not (hasattr(cv, "split") or np.iterable(cv)):
        checks.refuse("cv", cv, "a number of folds, a splitter, or a list of (training, held-out) indices")
    splits = cv.split(X, y, groups) if hasattr(cv, "split") else cv
    folds = [_checked(index, split, weights) for index, split in enumerate(splits)]
    if not any(len(fold.held_out) for fold in folds):
        raise ArgumentError("cv holds out no row that has a weight. If it is a generator, an earlier fit used it up.")
    return folds


def entity_folds(cv: Any, entities: Entities, strata: Array, weights: Array, seed: int) -> list[Fold]:
    """Cut the rows so that each fold holds out whole entities, and a few rows of the others."""
    generator = np.random.default_rng(seed)
    rows = np.flatnonzero(weights)
    groups = np.unique(entities.groups[rows], return_inverse=True)[1]
    sizes = np.bincount(groups)
    count = min(checks.integer("cv", cv, 2), len(sizes))
    group_strata = np.empty(len(sizes), strata.dtype)
    group_strata[groups] = strata[rows]
    order = generator.permutation(len(sizes))
    order = order[np.lexsort((sizes[order], group_strata[order]))]
    turns = (np.argsort(order) % count)[groups]

    # A row may be held out as known by any one fold but that which holds out its entity.
    values = entities.key_values[rows]
    candidates = generator.permutation(np.flatnonzero(entities.has_relative[rows]))
    candidates = candidates[: min(round(_KNOWN_SHARE * count * len(candidates)), _MOST_KNOWN)]
    known_turns = np.full(len(rows), -1)
    known_turns[candidates] = (turns[candidates] + generator.integers(1, count, len(candidates))) % count
    folds = []
    for turn in range(count):
        is_known = known_turns == turn
        is_known &= np.isin(values, values[(turns != turn) & ~is_known])
        folds.append(Fold(rows[(turns != turn) & ~is_known], rows[turns == turn], rows[is_known]))
    return folds


def inner_folds(rows: int, count: int, groups: Array | None, known_share: float, seed: int) -> Array:
    """Deal the rows into folds at random. Groups stay whole, but for the share that stands for known entities."""
    generator = np.random.default_rng(seed)
    turns = generator.integers(count, size=rows)
    if groups is not None:
        is_whole = generator.random(groups.max() + 1) >= min(known_share, _MOST_SPLIT)
        of_groups = generator.integers(count, size=len(is_whole))
        turns[: len(groups)] = np.where(is_whole[groups], of_groups[groups], turns[: len(groups)])
    return turns


def _numbered_groups(groups: Any, rows: Array) -> Array:
    values = np.asarray(groups)[rows]
    try:
        if not (is_missing := (values != values) | np.equal(values.astype(object), np.array(None))).any():
            return np.unique(values, return_inverse=True)[1]
    except TypeError:
        raise ArgumentError("groups must be all numbers or all text, with no missing value.") from None
    raise ArgumentError(f"groups[{rows[is_missing.argmax()]}] is missing. Give such a row a group of its own.")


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

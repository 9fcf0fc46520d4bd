"""Learning to read free text: a ridge regression on its n-grams, for what the other columns leave of the target.

The networks get that regression's scores. A training row's come from the rows that its fold trains on, so they are no
better than a new row's would be, and they respect whatever groups or order the folds do.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import sparse, stats
from sklearn.linear_model import Ridge

from fusedmlp._columns import FIRST_LEVEL, RARE, Category, Ignored, ParsedTable
from fusedmlp._columns.cells import Cells
from fusedmlp._columns.text import Text, Vocabulary, are_present, hashed_ngrams, is_prose
from fusedmlp._tabular.features import Features
from fusedmlp._tabular.folds import Fold
from fusedmlp._utils.typing import Array

_PENALTY = 3.0  # From 2 to 4 was best on reviews, tweets and titles alike.
_INNER_FOLDS = 10
_MOST_CLASSES, _MOST_OTHER_COLUMNS = 100, 200
_SCREENED_ROWS = 20_000  # A longer column must first show its signal on so many.
_COMMON = 30  # rows with one value, which a category learns as well as its words would
_LEAST_RARE = 0.2  # the share of rows that a category of short values must have no level for
# How many standard errors the scores' covariance with the target must have. Short values may be names, and need more.
_PROSE_EVIDENCE, _SHORT_EVIDENCE = 3.0, 5.0


class _Reading(NamedTuple):
    column: Text
    scores: Array  # of the training rows, out of fold
    evidence: float


def with_text_scores(
    table: ParsedTable, targets: Array, weights: Array, folds: Sequence[Fold], check_time: Callable[[], None]
) -> ParsedTable:
    """Read as text each column whose words predict the targets. The others stay categories, or identifiers."""
    texts, table = table.texts, replace(table, texts={})
    texts = {position: cells for position, cells in texts.items() if _is_unread(table, position, cells)}
    if not texts:
        return table
    features = Features.learn(table.schema.features, table.vectors, weights)
    others = features.matrix(table.vectors, table.rows)[:, : min(features.widths[0], _MOST_OTHER_COLUMNS)]
    others = others.astype(np.float64) if others.size else np.zeros((table.rows, 1))
    regression = _Regression(others, _responses(targets, weights), check_time)
    has_only_text = all(feature.column in texts for feature in table.schema.features)
    unused = []
    for position, cells in texts.items():
        # With nothing else to learn from, prose is read whatever the evidence, as any other column would be.
        needed = _SHORT_EVIDENCE if not is_prose(cells) else -np.inf if has_only_text else _PROSE_EVIDENCE
        reading = regression.learn_if_useful(cells.labelled(), weights, folds, needed)
        column, codes = table.schema.columns[position], table.vectors_of(position)
        if reading and isinstance(column, Category) and column.levels:
            # The scores now speak for the rarer values, whose text need not be kept.
            column = column if column.hash_digits else Category.learn(cells, _COMMON)
            text = replace(reading.column, category=column)
            table = table.with_column(position, text, *column.read(cells), *reading.scores.T)
        elif reading:
            table = table.with_column(position, reading.column, *reading.scores.T)
        elif not codes or (codes[0] == RARE).all():
            unused.append(position)
    for position in unused:
        table = table.without({position}, "text without signal" if is_prose(texts[position]) else "identifier")
    return table


def _is_unread(table: ParsedTable, position: int, cells: Cells) -> bool:
    """Tell whether the column's present reading loses much of what it says."""
    column = table.schema.columns[position]
    if not isinstance(column, Category):
        return column == Ignored("identifier")
    (codes,) = table.vectors_of(position)
    counts = np.bincount(codes, minlength=FIRST_LEVEL)
    unread, levels = counts[RARE], counts[FIRST_LEVEL:]
    if is_prose(cells):
        unread += levels[levels < _COMMON].sum()
    return bool(unread > _LEAST_RARE * (counts[RARE] + levels.sum()))


def _responses(targets: Array, weights: Array) -> Array:
    """Return the indicators of the commonest classes, or each target's ranks, which no outlier can sway."""
    if targets.ndim > 1:
        ranks, counted = np.zeros_like(targets), weights > 0
        ranks[counted] = stats.rankdata(targets[counted], axis=0) / counted.sum()
        return ranks
    classes = np.argsort(-np.bincount(targets, weights), kind="stable")[:_MOST_CLASSES]
    return np.asarray(targets[:, np.newaxis] == classes[: 1 if len(classes) == 2 else None], float)


@dataclass(frozen=True)
class _Regression:
    """What the regressions of one table's columns share."""

    others: Array  # the other columns, as numbers
    responses: Array
    check_time: Callable[[], None]

    def learn_if_useful(self, cells: Cells, weights: Array, folds: Sequence[Fold], needed: float) -> _Reading | None:
        """Learn a column of different labels, if it shows the `needed` evidence of a signal."""
        weights = weights * cells.spread(are_present(cells.values), False)
        if len(rows := np.flatnonzero(weights)) > _SCREENED_ROWS:
            sampled = weights.copy()
            sampled[np.random.default_rng(0).permutation(rows)[_SCREENED_ROWS:]] = 0
            if not (trial := self._learn(cells, sampled, ())) or trial.evidence < needed:
                return None
        reading = self._learn(cells, weights, folds)
        return reading if reading and reading.evidence >= needed else None

    def _learn(self, cells: Cells, weights: Array, folds: Sequence[Fold]) -> _Reading | None:
        rows = np.flatnonzero(weights)
        places = cells.spread(np.arange(len(cells.values)), -1)[rows]
        places, which, counts = np.unique(places, return_inverse=True, return_counts=True)
        texts = []
        for label in cells.values[places]:
            self.check_time()
            texts.append(hashed_ngrams(label))
        if len(texts) < _INNER_FOLDS or not len((vocabulary := Vocabulary.learn(texts)).hashes):
            return None
        matrix = vocabulary.tf_idf(texts)[which]
        others, responses, shares = self.others[rows], self.responses[rows], weights[rows] / weights[rows].mean()

        scores, residuals = np.zeros_like(responses), np.zeros_like(responses)
        is_rare = counts[which] < _COMMON
        # The copies of a rare text are held out together.
        turns = np.random.default_rng(0).permutation(len(texts) + len(rows)) % _INNER_FOLDS
        turns = np.where(is_rare, turns[which], turns[len(texts) :])
        for training, held_out in _splits(folds, rows, turns):
            self.check_time()
            base, ridge = _fit(others[training], matrix[training], responses[training], shares[training])
            scores[held_out] = _predict(ridge, matrix[held_out])
            residuals[held_out] = responses[held_out] - _predict(base, others[held_out])
        products = np.bincount(which, (scores * residuals).sum(axis=1) * shares * is_rare)
        evidence = products.sum() / (np.linalg.norm(products) or 1)

        _, ridge = _fit(others, matrix, responses, shares)
        coefficients = np.ascontiguousarray(np.atleast_2d(ridge.coef_).T)
        all_scores = np.full(self.responses.shape, np.nan)
        all_scores[rows] = scores
        return _Reading(Text(None, vocabulary, coefficients, np.atleast_1d(ridge.intercept_)), all_scores, evidence)


def _fit(others: Array, matrix: sparse.csr_array, responses: Array, weights: Array) -> tuple[Ridge, Ridge]:
    """Return a regression on the other columns, and one on the n-grams for its residuals."""
    # The penalty grows with the columns, so that they cannot memorise a short table and leave the text nothing.
    base = Ridge(others.shape[1]).fit(others, responses, weights)
    return base, Ridge(_PENALTY, solver="lsqr", tol=1e-3).fit(matrix, responses - _predict(base, others), weights)


def _predict(model: Ridge, matrix: Array | sparse.csr_array) -> Array:
    return np.asarray(model.predict(matrix)).reshape(matrix.shape[0], -1)


def _splits(folds: Sequence[Fold], rows: Array, turns: Array) -> Iterator[tuple[Array, Array]]:
    """Yield masks of these rows to train on and to score, which score each row once.

    Rows that no fold holds out, such as the earliest in a split by time, are scored from each other, by their `turns`.
    """
    is_left = np.ones(len(rows), bool)
    for fold in folds:
        training, held_out = np.isin(rows, fold.training), np.isin(rows, fold.held_out) & is_left
        is_left &= ~held_out
        if training.any() and held_out.any():
            yield training, held_out
    for turn in np.unique(turns[is_left]):
        if (training := is_left & (turns != turn)).any():
            yield training, is_left & (turns == turn)

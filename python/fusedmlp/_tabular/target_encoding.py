"""Describing each level of a key by its rows' mean target and their number, without leaking any row's own target.

Each fold gets a matrix of its own. Its held-out rows are described by its training rows, and each of those by the
others outside its inner fold. With one matrix for all, the statistics of training rows would hold held-out targets.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.stats import rankdata

from fusedmlp._tabular.keys import FEWEST_ROWS
from fusedmlp._utils.typing import Array

INNER_FOLDS = 10
_MOST_RESPONSES = 4
_PRIOR_ROWS = 3  # A level's mean is shrunk as if it had so many more rows, all average.
_RESOLUTION = 16  # steps to a unit


def responses_of(targets: Array, columns: Array) -> Array:
    """Return what is averaged, standardised: flags of these classes, or the ranks of these targets."""
    values = targets[:, np.newaxis] == columns if targets.ndim == 1 else rankdata(targets[:, columns], axis=0)
    deviations = values.std(axis=0)
    responses: Array = (values - values.mean(axis=0)) / np.where(deviations > 0, deviations, 1)
    return responses


def response_columns(targets: Array) -> Array:
    """Return the first few targets, or the commonest classes. One of two classes tells all."""
    if targets.ndim > 1:
        return np.arange(min(targets.shape[1], _MOST_RESPONSES))
    counts = np.bincount(targets)
    return np.argsort(-counts, kind="stable")[:_MOST_RESPONSES] if len(counts) > 2 else np.ones(1, np.intp)


@dataclass(frozen=True)
class TargetEncoder:
    """The arrays cover all the examples, and each method is told whose targets it may use."""

    codes: Array  # (keys, rows)
    levels: tuple[int, ...]  # the number of codes of each key
    inner_folds: Array
    targets: Array
    weights: Array
    columns: Array  # from `response_columns`

    @property
    def width(self) -> int:
        """The number of statistics of a row."""
        return len(self.levels) * (len(self.columns) + 1)

    def tables(self, rows: Array) -> list[Array]:
        """Return for each key the statistics of each code in these rows."""
        return [_statistics(sums.sum(axis=0)) for sums in self._sums(rows)]

    def encode(self, rows: Array, out: Array) -> None:
        """Write every example's statistics, key after key, from the targets of these rows but for its inner fold's."""
        left_out = np.full(len(out), INNER_FOLDS)
        left_out[rows] = self.inner_folds[rows]
        width = len(self.columns) + 1
        for i, (codes, sums) in enumerate(zip(self.codes, self._sums(rows), strict=True)):
            others = sums.sum(axis=0)[codes] - sums[left_out, codes]
            out[:, i * width : (i + 1) * width] = _statistics(others)

    def _sums(self, rows: Array) -> Iterator[Array]:
        """Yield for each key the rows, weight and weighted responses, by inner fold and code."""
        weights = self.weights[rows] / self.weights[rows].mean()
        terms = [None, weights, *(responses_of(self.targets[rows], self.columns).T * weights)]
        for codes, levels in zip(self.codes, self.levels, strict=True):
            cells = self.inner_folds[rows] * levels + codes[rows]
            # One more fold, which is empty, is what the other examples leave out.
            sums = np.stack([np.bincount(cells, each, (INNER_FOLDS + 1) * levels) for each in terms], axis=1)
            sums = sums.reshape(INNER_FOLDS + 1, levels, len(terms))
            sums[:, 0] = 0  # Unknown levels have nothing in common.
            yield sums


def _statistics(sums: Array) -> Array:
    """Return the mean responses and the logarithm of the weight, rounded, and scaled to vary by about 1."""
    sums = sums * (sums[:, :1] >= FEWEST_ROWS)
    weights = sums[:, 1:2].clip(min=0)
    values = np.hstack([2 * sums[:, 2:] / (weights + _PRIOR_ROWS), np.log1p(weights) / 2 - 0.75])
    rounded: Array = np.rint(values * _RESOLUTION) / _RESOLUTION
    return rounded

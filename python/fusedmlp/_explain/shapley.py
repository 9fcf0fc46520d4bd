"""Shapley values, estimated from random orders of the columns (Štrumbelj and Kononenko, 2010).

A *walk* turns a background row into the row that is explained, one column at a time, and credits each column with the
change in the prediction. Its changes add up to the whole difference, however few walks are taken.
"""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from fusedmlp._explain.background import resemble
from fusedmlp._utils.arrays import BLOCK_VALUES
from fusedmlp._utils.typing import Array

_ROWS_OF_EFFORT = 32  # Correcting for the background costs about as much as explaining so many rows.


@dataclass(frozen=True)
class Predictor:
    """A model, as a function of float64 rows of features. The features of one column change together."""

    predict: Callable[[Array], Array]  # returns (rows, outputs)
    owners: Array  # each feature's column: 0, 1, 2... in order, with repeats

    @cached_property
    def first_features(self) -> Array:
        """The place of each column's first feature."""
        return np.flatnonzero(np.diff(self.owners, prepend=-1))

    @property
    def columns(self) -> int:
        """The number of columns."""
        return len(self.first_features)

    def predict_steps(self, starts: Array, ends: Array, orders: Array, walks: Array, steps: Array) -> Array:
        """Predict the row that each of these walks has reached after this step."""
        turns = np.argsort(orders, axis=1).astype(np.int32)[:, self.owners]
        size = BLOCK_VALUES // 8 // len(self.owners) + 1
        blocks = ((walks[i : i + size], steps[i : i + size, np.newaxis]) for i in range(0, len(walks), size))
        return np.concatenate([self.predict(np.where(turns[w] <= step, ends[w], starts[w])) for w, step in blocks])


@dataclass(frozen=True)
class Walks:
    """The walks that every row takes, so that no row's values depend on the rest of its batch.

    They come in pairs that share a start and have opposite orders. A pair is exact for interactions of two columns.
    """

    starts: Array  # (pairs, features)
    start_outputs: Array  # (pairs, outputs)
    orders: Array  # (pairs, columns): of the first walk of each

    @classmethod
    def draw(cls, predictor: Predictor, background: Array, pairs: int) -> Self:
        """Choose about this many pairs, or fewer if those can take every order from every background row."""
        columns, repeats = predictor.columns, pairs // len(background)
        if repeats and math.factorial(min(columns, 20)) <= 2 * repeats:
            every = [order for order in itertools.permutations(range(columns)) if order[0] <= order[-1]]
            starts, orders = np.repeat(background, len(every), axis=0), np.tile(every, (len(background), 1))
        else:
            starts = np.repeat(background, repeats, axis=0) if repeats else resemble(background, pairs)
            orders = np.random.default_rng(0).permuted(np.tile(np.arange(columns), (len(starts), 1)), axis=1)
        return cls(starts, predictor.predict(starts), orders)

    def mean_changes(self, predictor: Predictor, rows: Array) -> Array:
        """Return each column's mean change over all the walks to each row: (rows, columns, outputs)."""
        pairs = len(self.starts)
        totals = self.changes(predictor, rows, *np.divmod(np.arange(len(rows) * pairs), pairs))
        return totals / pairs

    def changes(self, predictor: Predictor, rows: Array, ends: Array, pairs: Array) -> Array:
        """Take each of these pairs of walks to the row named in `ends`, and sum each row's changes."""
        outputs = predictor.predict(rows)
        totals = np.zeros((len(rows), predictor.columns, outputs.shape[1]))
        size = BLOCK_VALUES // 16 // (rows.shape[1] * outputs.shape[1]) + 1
        for first in range(0, len(ends), size):
            end, pair = ends[first : first + size], pairs[first : first + size]
            orders = np.concatenate([self.orders[pair], self.orders[pair, ::-1]])
            start, stop = np.tile(pair, 2), np.tile(end, 2)
            both = _walk(predictor, self.starts[start], rows[stop], self.start_outputs[start], outputs[stop], orders)
            np.add.at(totals, end, (both[: len(end)] + both[len(end) :]) / 2)
        return totals


def _walk(
    predictor: Predictor, starts: Array, ends: Array, start_outputs: Array, end_outputs: Array, orders: Array
) -> Array:
    """Return the change that each column makes in each walk: (walks, columns, outputs)."""
    # A step that changes nothing needs no prediction. Among categories and sparse columns, that is most steps.
    differs = (starts != ends) & ~(np.isnan(starts) & np.isnan(ends))
    differs = np.logical_or.reduceat(differs, predictor.first_features, axis=1)
    walks, steps = np.nonzero(np.take_along_axis(differs, orders, axis=1))
    after = end_outputs[walks]
    inner = np.flatnonzero(walks[:-1] == walks[1:])  # the steps that are not the last of their walks
    if len(inner):
        after[inner] = predictor.predict_steps(starts, ends, orders, walks[inner], steps[inner])
    before = start_outputs[walks]
    before[inner + 1] = after[inner]
    changes = np.zeros((*orders.shape, end_outputs.shape[1]))
    changes[walks, orders[walks, steps]] = after - before
    return changes


@dataclass(frozen=True)
class Explainer:
    """Walks from a few rows, and the correction that makes their values relative to the whole background.

    The Shapley values of a background's own rows average to 0. So what the walks find for those rows, on average,
    is the error of starting from so few. Subtracting it is exact for columns whose effects simply add.
    """

    walks: Walks
    offsets: Array  # (columns, outputs)

    @classmethod
    def prepare(cls, predictor: Predictor, background: Array, n_permutations: int) -> Self:
        """Get ready to take at most this many walks to each row."""
        walks = Walks.draw(predictor, background, n_permutations // 2)
        rows, pairs = len(background), len(walks.starts)
        if rows <= pairs:
            return cls(walks, np.zeros((predictor.columns, walks.start_outputs.shape[1])))
        # The rows take a few pairs each, in rotation. Those left over take them all, so that all count the same.
        rotating, left_over = np.split(np.random.default_rng(0).permutation(background), [rows - rows % pairs])
        each = min(max(_ROWS_OF_EFFORT * pairs // rows, 1), pairs)
        turns = np.arange(len(rotating) * each)
        total = walks.changes(predictor, rotating, turns // each, turns % pairs).sum(axis=0) / each
        if len(left_over):
            total += walks.mean_changes(predictor, left_over).sum(axis=0)
        return cls(walks, total / rows)

    @property
    def base_value(self) -> Array:
        """The mean prediction for the background, for each output."""
        return np.asarray(self.walks.start_outputs.mean(axis=0) + self.offsets.sum(axis=0))

    def values(self, predictor: Predictor, rows: Array) -> Array:
        """Return the Shapley values: (rows, columns, outputs)."""
        values = self.walks.mean_changes(predictor, rows)
        values -= self.offsets
        return values


def mean_sizes(predictor: Predictor, background: Array, n_permutations: int) -> Array:
    """Return the mean size of the Shapley values of a background's own rows: (columns, outputs)."""
    changes = Walks.draw(predictor, background, n_permutations // 2).mean_changes(predictor, background)
    return np.asarray(abs(changes - changes.mean(axis=0)).mean(axis=0))  # An `Explainer` subtracts the same.

"""A table's rows in the forms that the searches need, each made on first use: codes, points and residuals."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fusedmlp import kernels
from fusedmlp._columns import Feature
from fusedmlp._tabular.related.neighbors import Neighbors
from fusedmlp._utils.typing import Array

MOST_DIMENSIONS = 128
_MOST_CLASSES = 8
_SAMPLE = 2048


class Coded(NamedTuple):
    """A column whose values are numbered in order. A category's dummies count as one such column."""

    codes: Array
    positions: tuple[int, ...]  # in the table


class Rows:
    """Some rows of a table. `targets` has class indices, or a column for each output."""

    def __init__(
        self,
        features: Sequence[Feature],
        vectors: Sequence[Array],
        targets: Array,
        n_threads: int | None,
        check_time: Callable[[], None],
    ) -> None:
        self.features = features
        self.vectors = vectors
        self.targets = targets if targets.ndim == 1 else np.column_stack(list(map(_standardized, targets.T)))
        self.n_threads = n_threads
        self.check_time = check_time

    def among(self, rows: Array) -> "Rows":
        """Return some of the rows, given in ascending order."""
        if len(rows) == len(self.targets):
            return self
        vectors = [vector[rows] for vector in self.vectors]
        return Rows(self.features, vectors, self.targets[rows], self.n_threads, self.check_time)

    @cached_property
    def columns(self) -> dict[int, Coded]:
        """The columns, by their first positions."""
        columns: dict[int, Coded] = {}
        first = -1  # of the last run of dummies
        taken = None  # the rows in which one of those is set
        for feature, vector in zip(self.features, self.vectors, strict=True):
            if feature.column in columns:  # A date's later features follow from its first.
                continue
            self.check_time()
            codes = np.arange(len(vector)) if _is_nearly_unique(vector) else numbered(vector)
            is_set = codes == codes.max()
            # Interpolated rows that were missed leave a few values in between.
            is_dummy = np.mean(is_set | (codes == 0)) > 0.9
            if is_dummy and taken is not None and np.count_nonzero(taken & is_set) < 0.2 * np.count_nonzero(is_set):
                joint = numbered(columns[first].codes * (codes.max() + 1) + codes)
                columns[first] = Coded(joint, (*columns[first].positions, feature.column))
                taken |= is_set
            else:
                first = feature.column
                taken = is_set if is_dummy else None
                columns[first] = Coded(codes, (first,))
        return columns

    @cached_property
    def neighbors(self) -> Neighbors:
        """The rows as points: numbers are standardised, and each level of a category is a random direction."""
        generator = np.random.default_rng(0)
        columns: list[Array] = []
        for feature, vector in zip(self.features, self.vectors, strict=True):
            self.check_time()
            if feature.levels:
                directions = generator.standard_normal((4, feature.levels)).astype(np.float32)
                columns += list((directions / np.linalg.norm(directions, axis=0))[:, vector])
            else:
                columns.append(_standardized(vector).astype(np.float32))
        points = np.ascontiguousarray(np.array(columns).T)
        if len(columns) > MOST_DIMENSIONS:  # A random projection keeps distances to within a tenth.
            projection = generator.standard_normal((len(columns), MOST_DIMENSIONS), np.float32)
            points = kernels.matmul(points, projection, n_threads=self.n_threads)
        return Neighbors(points, self.n_threads, self.check_time)

    @cached_property
    def residuals(self) -> Array:
        """What a linear model leaves of the targets, or of the indicators of the commonest classes."""
        targets = self.targets
        if targets.ndim == 1:
            targets = targets[:, np.newaxis] == np.argsort(-np.bincount(targets), kind="stable")[:_MOST_CLASSES]
        targets = (targets - targets.mean(axis=0)).astype(np.float32)
        points = self.neighbors.points - self.neighbors.points.mean(axis=0)
        products = kernels.matmul(points.T, np.hstack([points, targets]), n_threads=self.n_threads).astype(float)
        gram, moments = np.hsplit(products, [points.shape[1]])
        gram += (1e-3 * gram.diagonal().max() + 1) * np.eye(len(gram))
        slopes = linalg.solve(gram, moments).astype(np.float32)
        residuals = targets - kernels.matmul(points, slopes, n_threads=self.n_threads)
        return np.column_stack(list(map(_standardized, residuals.T.astype(float)))).clip(-3, 3)


def numbered(vector: Array) -> Array:
    """Return each value's place among the distinct values."""
    return np.unique(vector, return_inverse=True)[1]


def sample_of(values: Array) -> Array:
    """Return evenly spaced rows, which are enough to tell what kind of values these are."""
    return values[:: len(values) // _SAMPLE + 1]


def _standardized(vector: Array) -> Array:
    """Scale to a deviation of 1, in such a way that a few wild values set no scale. A gap reads as the median."""
    sample = sample_of(vector)
    sample = sample[np.isfinite(sample)]
    if len(sample) == 0:
        return np.zeros(len(vector))
    size = abs(sample).max() or 1
    low, median, high = np.quantile(sample / size, [0.01, 0.5, 0.99])
    deviation = (sample / size).clip(low, high).std() or (sample / size).std() or 1
    with np.errstate(over="ignore", under="ignore"):
        scaled: Array = ((vector / size - median) / deviation).clip(-100, 100)
    return np.where(np.isnan(scaled), 0, scaled)


def _is_nearly_unique(vector: Array) -> bool:
    """Tell, in a tenth of the time of numbering them, whether too few values are equal to matter."""
    ordered = np.sort(vector)
    return bool(np.mean(ordered[1:] > ordered[:-1]) > 0.995)

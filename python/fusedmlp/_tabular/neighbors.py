"""Finding rows that were made from other rows, by adding noise or by interpolating, from their nearest neighbours.

Each search first tries a sample of rows, so that an ordinary table costs little.
"""

from collections.abc import Callable, Iterator
from functools import cached_property, partial

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from fusedmlp import kernels
from fusedmlp._utils.typing import Array

_NEIGHBORS = 32
_SAMPLE = 128
_LEAF_ROWS = 4096  # A larger table is searched in parts of nearby rows.
_TREES = 3  # ways of cutting it into such parts
_BLOCK_DISTANCES = 1 << 21

_LEAST_INTERPOLATED = 0.04  # of the rows
_GAP, _WIDE_GAP = 1.3, 4.0  # ratios of the distance to a stranger to that to a near copy
_GAP_CHANCE = 0.005
_TARGET_CONTRAST = 0.1  # the most ratio of the squared difference from a near copy's target to that from a stranger's
# The most by which rounding leaves the cosine of a straight angle above -1.
_STRAIGHT_IN_FLOAT32, _STRAIGHT_IN_FLOAT64 = 1e-9, 1e-14


class Neighbors:
    """A search among the rows of a float32 matrix, by Euclidean distance."""

    def __init__(self, points: Array, n_threads: int | None, check_time: Callable[[], None]) -> None:
        self.points = points
        self._n_threads = n_threads
        self._check_time = check_time

    def among(self, rows: Array) -> "Neighbors":
        """Return the search among some of the rows, which it numbers anew."""
        return Neighbors(self.points[rows], self._n_threads, self._check_time)

    @cached_property
    def of_sample(self) -> tuple[Array, Array]:
        """Some rows, and each one's neighbours from the nearest on."""
        everyone = np.arange(len(self.points))
        rows = np.random.default_rng(0).choice(everyone, min(_SAMPLE, len(everyone)), replace=False)
        return rows, self._nearest(self.points, rows)

    def of_all(self) -> Iterator[tuple[Array, Array]]:
        """Yield the same for every row, in blocks. In a large table a row comes several times, and some are missed."""
        generator = np.random.default_rng(0)
        for _ in range(1 if len(self.points) <= _LEAF_ROWS else _TREES):
            for leaf in self._leaves(np.arange(len(self.points)), generator):
                points = self.points[leaf]
                for rows in np.array_split(np.arange(len(leaf)), -(-len(leaf) // 512)):
                    yield leaf[rows], leaf[self._nearest(points, rows)]

    def _leaves(self, rows: Array, generator: np.random.Generator) -> Iterator[Array]:
        """Cut the rows as a random projection tree does."""
        if len(rows) <= _LEAF_ROWS:
            yield rows
            return
        first, second = self.points[generator.choice(rows, 2, replace=False)]
        order = np.argsort(np.einsum("ij,j->i", self.points[rows], first - second), kind="stable")
        for half in np.array_split(rows[order], 2):
            yield from self._leaves(half, generator)

    def _nearest(self, points: Array, rows: Array) -> Array:
        halves = np.einsum("ij,ij->i", points, points) / 2
        found = []
        for block in np.array_split(rows, min(-(-len(rows) * len(points) // _BLOCK_DISTANCES), len(rows))):
            self._check_time()
            # Half the squared distance, but for a term that is the same along a row. BLAS would round it differently
            # for each number of threads.
            distances = halves - kernels.matmul(points[block], points.T, n_threads=self._n_threads)
            distances[np.arange(len(block)), block] = np.inf
            found.append(np.argpartition(distances, _NEIGHBORS, axis=1)[:, :_NEIGHBORS].copy())
        nearest = np.concatenate(found)
        order = np.argsort(_distances(points, rows, nearest), axis=1, kind="stable")
        return np.take_along_axis(nearest, order, axis=1)


def near_copies(neighbors: Neighbors, targets: Array) -> Array | None:
    """Return each row's cluster, of rows that are far closer to each other than to the rest and agree in the target.

    Return None if there are few. `targets` has class indices, or a column for each output.
    """
    rows, nearest = neighbors.of_sample
    distances = _distances(neighbors.points, rows, nearest)
    # In d dimensions, twice as many neighbours lie within 2 ** (1 / d) times the distance.
    dimensions = np.log(2) / max(np.median(np.log(distances[:, -1] / distances[:, _NEIGHBORS // 2 - 1])), 1e-3)

    def are_common(gap: float, share: float) -> bool:
        counts = _count_before_gap(distances, dimensions, gap)
        found = np.flatnonzero(counts)
        inside = _target_differences(targets, rows[found], nearest[found, counts[found] - 1])
        outside = _target_differences(targets, rows[found], nearest[found, counts[found]])
        if len(found) < max(share * len(rows), 10) or np.count_nonzero(outside) < 3:
            return False
        return bool(inside.sum() < _TARGET_CONTRAST * outside.sum())

    # Categories make narrow gaps of their own, among which only the wide ones show near copies.
    if not (are_common(_GAP, 0.1) or are_common(_WIDE_GAP, 0.2)):
        return None

    links = []
    for block, others in neighbors.of_all():
        counts = _count_before_gap(_distances(neighbors.points, block, others), dimensions, _GAP)
        links.append([block.repeat(counts), others[np.arange(_NEIGHBORS) < counts[:, np.newaxis]]])
    starts, ends = np.concatenate(links, axis=1)
    graph = sparse.coo_array((np.ones(len(starts)), (starts, ends)), shape=(len(targets), len(targets)))
    clusters: Array = csgraph.connected_components(graph, directed=False)[1]
    return clusters


def interpolated(searches: list[Neighbors], values: Array, labels: Array) -> Array:
    """Tell which rows lie on the line between two others of their class, as those of SMOTE do.

    `values` has the columns that were not rounded afterwards. Each search measures distance in another way.
    """
    found = np.zeros(len(labels), bool)
    straight = _STRAIGHT_IN_FLOAT32 if (values.astype(np.float32) == values).all() else _STRAIGHT_IN_FLOAT64
    # Rounded values fall in line by chance, but they also recur, and interpolated ones do not.
    are_new = np.sum([_are_unique(column) for column in values.T], axis=0) > 1
    are_between = partial(_are_between, values / values.std(axis=0).clip(1e-30), labels, are_new, straight)
    if all(are_between(*each.of_sample).mean() < _LEAST_INTERPOLATED for each in searches):
        return found
    for _ in range(2):  # Once most such rows are gone, the originals of the others are among their neighbours.
        left = np.flatnonzero(~found)
        for search in searches if has_enough_rows(len(left)) else ():
            for rows, nearest in search.among(left).of_all():
                found[left[rows]] |= are_between(left[rows], left[nearest])
    sizes = np.bincount(labels)
    shares = np.bincount(labels, found) / np.maximum(sizes, 1)
    # Oversampling leaves some class alone. If no class is free of such rows, the columns themselves are collinear.
    background = shares[sizes >= sizes.max() / 2].min()
    found &= (shares > 5 * background + _LEAST_INTERPOLATED)[labels]
    return found


def has_enough_rows(rows: int) -> bool:
    """Tell whether a table is large enough for these searches."""
    return rows > 2 * _NEIGHBORS


def _distances(points: Array, rows: Array, others: Array) -> Array:
    differences = points[others] - points[rows, np.newaxis]
    distances: Array = np.sqrt(np.einsum("ijk,ijk->ij", differences, differences), dtype=float) + 1e-6
    return distances


def _count_before_gap(distances: Array, dimensions: float, least_gap: float) -> Array:
    """Return how many neighbours lie before the gap that chance explains least, or 0 if it explains them all."""
    gaps = np.log(distances[:, 1:] / distances[:, :-1])
    # Among evenly spread points, the m nearest are all r times as near as the next with a chance of r ** (-m * d).
    surprise = np.where(gaps > np.log(least_gap), gaps * np.arange(1, _NEIGHBORS) * dimensions, 0)
    is_gap = surprise > -np.log(_GAP_CHANCE)
    return np.where(is_gap.any(axis=1), (gaps * is_gap).argmax(axis=1) + 1, 0)


def _target_differences(targets: Array, rows: Array, others: Array) -> Array:
    differences: Array = (
        targets[rows] != targets[others] if targets.ndim == 1 else ((targets[rows] - targets[others]) ** 2).sum(axis=1)
    )
    return differences


def _are_unique(vector: Array) -> Array:
    _, which, counts = np.unique(vector, return_inverse=True, return_counts=True)
    unique: Array = counts[which] == 1
    return unique


def _are_between(values: Array, labels: Array, are_new: Array, straight: float, rows: Array, nearest: Array) -> Array:
    differences = values[nearest] - values[rows, np.newaxis]
    # Along a single column, any three values are in line.
    lengths = np.where(np.count_nonzero(differences, axis=2) > 1, np.linalg.norm(differences, axis=2), np.inf)
    directions = differences / lengths[:, :, np.newaxis]
    is_opposite = (np.einsum("ijc,ikc->ijk", directions, directions) < straight - 1).any(axis=2)
    # A line that also has rows of another class is a rule of the data, such as a total after one month.
    is_foreign = labels[nearest] != labels[rows, np.newaxis]
    between: Array = are_new[rows] & is_opposite.any(axis=1) & ~(is_opposite & is_foreign).any(axis=1)
    return between

"""Finding rows that were made from other rows, by adding noise or by interpolating.

Each search first tries a sample of rows, so that an ordinary table costs little.
"""

from functools import partial

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from fusedmlp._tabular.related.neighbors import LEAST_ROWS, NEIGHBORS, Neighbors, distances_to
from fusedmlp._tabular.related.rows import MOST_DIMENSIONS, Rows, sample_of
from fusedmlp._utils.typing import Array

_LEAST_INTERPOLATED = 0.04  # of the rows
_GAP, _WIDE_GAP = 1.3, 4.0  # ratios of the distance to a stranger to that to a near copy
_GAP_CHANCE = 0.005
_TARGET_CONTRAST = 0.1  # the most ratio of the squared difference from a near copy's target to that from a stranger's
# The most by which rounding leaves the cosine of a straight angle above -1.
_STRAIGHT_IN_FLOAT32, _STRAIGHT_IN_FLOAT64 = 1e-9, 1e-14


def near_copies(table: Rows) -> Array | None:
    """Return each row's cluster, of rows that are far closer to each other than to the rest and agree in the target.

    Return None if there are few. The table must have no exact copies.
    """
    if len(table.targets) < LEAST_ROWS:
        return None
    neighbors, targets = table.neighbors, table.targets
    rows, nearest = neighbors.of_sample
    distances = distances_to(neighbors.points, rows, nearest)
    # In d dimensions, twice as many neighbours lie within 2 ** (1 / d) times the distance.
    dimensions = np.log(2) / max(np.median(np.log(distances[:, -1] / distances[:, NEIGHBORS // 2 - 1])), 1e-3)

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

    def are_before_gap(distances: Array) -> Array:
        return np.arange(NEIGHBORS) < _count_before_gap(distances, dimensions, _GAP)[:, np.newaxis]

    starts, ends = neighbors.links(are_before_gap)
    graph = sparse.coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(len(targets),) * 2)
    return np.asarray(csgraph.connected_components(graph, directed=False)[1])


def _count_before_gap(distances: Array, dimensions: float, least_gap: float) -> Array:
    """Return how many neighbours lie before the gap that chance explains least, or 0 if it explains them all."""
    gaps = np.log(distances[:, 1:] / distances[:, :-1])
    # Among evenly spread points, the m nearest are all r times as near as the next with a chance of r ** (-m * d).
    surprise = np.where(gaps > np.log(least_gap), gaps * np.arange(1, NEIGHBORS) * dimensions, 0)
    is_gap = surprise > -np.log(_GAP_CHANCE)
    return np.where(is_gap.any(axis=1), (gaps * is_gap).argmax(axis=1) + 1, 0)


def _target_differences(targets: Array, rows: Array, others: Array) -> Array:
    differences: Array = (
        targets[rows] != targets[others] if targets.ndim == 1 else ((targets[rows] - targets[others]) ** 2).sum(axis=1)
    )
    return differences


def interpolated_rows(rows: Rows) -> Array:
    """Tell which rows lie on the line between two others of their class, as those of SMOTE do."""
    none = np.zeros(len(rows.targets), bool)
    if rows.targets.ndim > 1 or len(none) < LEAST_ROWS:
        return none
    numbers = [vector for feature, vector in zip(rows.features, rows.vectors, strict=True) if not feature.levels]
    # Oversamplers refuse gaps, and round the columns that held integers.
    numbers = [vector for vector in numbers[:MOST_DIMENSIONS] if (abs(vector) < 1e15).all()]
    exact = [vector for vector in numbers if (sample_of(vector) != sample_of(vector).round(5)).any()]
    if len(exact) < 2:
        return none
    # The oversampler may or may not have been given scaled columns.
    unscaled = np.array([(vector - vector.mean()).astype(np.float32) for vector in numbers]).T
    searches = [rows.neighbors, rows.neighbors.at(unscaled)]
    return _interpolated(searches, np.array(exact).T, rows.targets)


def _interpolated(searches: list[Neighbors], values: Array, labels: Array) -> Array:
    found = np.zeros(len(labels), bool)
    sample = sample_of(values)
    straight = _STRAIGHT_IN_FLOAT32 if (sample.astype(np.float32) == sample).all() else _STRAIGHT_IN_FLOAT64
    are_between = partial(_are_between, values, sample.std(axis=0).clip(1e-30), labels, straight)
    samples = [(each.of_sample[0], are_between(*each.of_sample)) for each in searches]
    if all(between.mean() < _LEAST_INTERPOLATED for _, between in samples):
        return found
    # Rounded values fall in line by chance, but they also recur, and interpolated ones do not.
    are_new = np.sum([_are_unique(column) for column in values.T], axis=0) > 1
    if all((between & are_new[rows]).mean() < _LEAST_INTERPOLATED for rows, between in samples):
        return found
    for seed in range(2):  # Once most such rows are gone, the originals of the others are among their neighbours.
        left = np.flatnonzero(~found)
        for search in searches if len(left) >= LEAST_ROWS else ():
            for rows, nearest in search.at(search.points[left]).of_all(seed):
                found[left[rows]] |= are_new[left[rows]] & are_between(left[rows], left[nearest])
    sizes = np.bincount(labels)
    shares = np.bincount(labels, found) / np.maximum(sizes, 1)
    # Oversampling leaves some class alone. If no class is free of such rows, the columns themselves are collinear.
    background = shares[sizes >= sizes.max() / 2].min()
    found &= (shares > 5 * background + _LEAST_INTERPOLATED)[labels]
    return found


def _are_unique(vector: Array) -> Array:
    _, which, counts = np.unique(vector, return_inverse=True, return_counts=True)
    unique: Array = counts[which] == 1
    return unique


def _are_between(values: Array, scales: Array, labels: Array, straight: float, rows: Array, nearest: Array) -> Array:
    differences = (values[nearest] - values[rows, np.newaxis]) / scales
    # Along a single column, any three values are in line.
    lengths = np.where(np.count_nonzero(differences, axis=2) > 1, np.linalg.norm(differences, axis=2), np.inf)
    directions = differences / lengths[:, :, np.newaxis]
    is_opposite = (np.einsum("ijc,ikc->ijk", directions, directions) < straight - 1).any(axis=2)
    # A line that also has rows of another class is a rule of the data, such as a total after one month.
    is_foreign = labels[nearest] != labels[rows, np.newaxis]
    between: Array = is_opposite.any(axis=1) & ~(is_opposite & is_foreign).any(axis=1)
    return between

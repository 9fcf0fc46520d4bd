"""Finding rows that share the noise in their targets with the rows beside them, by features or by position.

A network can predict such a row from its neighbours, which a new person or a later day does not have.
"""

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from fusedmlp._tabular.related.neighbors import LEAST_ROWS, Neighbors, distances_to
from fusedmlp._tabular.related.rows import Rows, sample_of
from fusedmlp._utils.typing import Array

_LEAST_BLOCKS = 10
_LEAST_CORRELATION = 0.3  # between the residuals of related rows
_LEAST_Z_SCORE = 4.5
_THINNING = 6  # A second try takes one row in so many.
_FINEST = 0.05  # Smaller differences, in deviations of a column, all count as agreement.
# Distances to the farthest and the nearest of a row's neighbours, as shares of those in an even cloud.
_LEAST_FAR, _MOST_NEAR = 0.85, 0.8
_LEAST_GAIN = 3.0  # standard errors
_LINKS = 12  # from each row to its nearest, along which clusters may join
_LARGEST_CLUSTER = 0.1  # of the rows
_LEAST_VALUES = 20  # A column with fewer is a category, or a setting that an experiment steps through.
_NEARBY_ROWS = 32
_LEAST_LEAK = 0.2  # of the residuals' variance
_RANGES_PER_BLOCK = 20  # so that few rows are within the correlation's range of a block's ends


def clusters_of_neighbors(rows: Rows) -> Array | None:
    """Return each row's cluster, if the rows lie in small clumps or strands within which the residuals are alike."""
    # Among a few values, strangers agree nearly as often as relatives do.
    has_many_values = np.array([_has_many_values(column) for column in rows.neighbors.points.T])
    if len(rows.targets) < LEAST_ROWS or has_many_values.sum() < 2:
        return None
    neighbors = measured = rows.neighbors.at(rows.neighbors.points[:, has_many_values])
    for _ in range(2):
        differences = _usual_differences(measured.points, *neighbors.of_sample)
        # Rows that share values exactly may only be of one category. That is for the search for keys to judge.
        if np.count_nonzero(differences) < 2:
            return None
        neighbors = measured.at((measured.points / np.maximum(differences, _FINEST))[:, differences > 0])
    # An entity may have more rows than a search has neighbours.
    some = np.flatnonzero(np.random.default_rng(0).random(len(rows.targets)) < 1 / _THINNING)
    if _are_clumped(neighbors, rows.residuals) or _are_clumped(
        neighbors.at(neighbors.points[some]), rows.residuals[some]
    ):
        return _merged(neighbors, rows.residuals)
    return None


def _usual_differences(points: Array, rows: Array, nearest: Array) -> Array:
    """Return how much each column differs between likely relatives, which is much if it is fresh at each visit."""
    differences = abs(points[nearest] - points[rows, np.newaxis])
    # The logarithm favours the neighbour that agrees closely in some columns, however it differs in the others.
    relatives = np.log(differences + _FINEST).sum(axis=2).argmin(axis=1)
    return np.asarray(np.median(differences[np.arange(len(rows)), relatives], axis=0))


def _are_clumped(neighbors: Neighbors, residuals: Array) -> bool:
    """Tell whether only the nearest rows are nearer than in an even cloud, and only they have like residuals.

    Where closeness is real signal, the rows are either spread evenly, or crowded at every scale.
    """
    if len(residuals) < LEAST_ROWS:
        return False
    rows, nearest = neighbors.of_sample
    products = (residuals[nearest] * residuals[rows, np.newaxis]).mean(axis=2)
    if not _are_correlated(products[:, 0]) or products[:, -8:].mean() > products[:, 0].mean() / 3:
        return False
    # Shuffling along each principal axis keeps the cloud's outline, and undoes its clumps.
    centred = neighbors.points - neighbors.points.mean(axis=0)
    rotated = np.einsum("ij,jk->ik", centred, np.linalg.eigh(np.einsum("ij,ik->jk", centred, centred))[1])
    even = neighbors.at(np.random.default_rng(0).permuted(rotated, axis=0))
    found, expected = (np.median(distances_to(each.points, *each.of_sample), axis=0) for each in (neighbors, even))
    near, far = (found / expected)[[0, -1]]
    return bool(far > _LEAST_FAR and near < _MOST_NEAR * far)


def _merged(neighbors: Neighbors, residuals: Array) -> Array:
    """Join each cluster to its nearest, as Borůvka's algorithm does, while the rows that meet have like residuals."""
    starts, ends = neighbors.links(lambda distances: distances <= distances[:, [_LINKS - 1]])
    clusters, wanted = np.arange(len(residuals)), None
    sets, largest = DisjointSet(range(len(residuals))), _LARGEST_CLUSTER * len(residuals)
    while True:
        sizes = np.bincount(clusters)[clusters]
        is_open = (clusters[starts] != clusters[ends]) & (sizes[starts] + sizes[ends] <= largest)
        if not is_open.any():
            return clusters
        starts, ends = starts[is_open], ends[is_open]
        shortest = np.sort(np.unique(clusters[starts], return_index=True)[1])
        products = (residuals[starts[shortest]] * residuals[ends[shortest]]).mean(axis=1)
        # The links are taken up to the length at which their rows stop being a third as alike as nearest neighbours.
        wanted = wanted or products.mean() / 3
        chosen = shortest[: np.cumsum(products - wanted).argmax() + 1]
        if products[: len(chosen)].sum() <= _LEAST_GAIN * products.std() * len(chosen) ** 0.5:
            return clusters
        for start, end in zip(starts[chosen].tolist(), ends[chosen].tolist(), strict=True):
            if sets.subset_size(start) + sets.subset_size(end) <= largest:
                sets.merge(start, end)
        clusters = np.array([sets[row] for row in range(len(clusters))])


def blocks_of_adjacent_rows(rows: Rows) -> Array | None:
    """Return each row's block of consecutive rows, if the residuals and several columns change slowly."""
    count, residuals = len(rows.targets), rows.residuals
    if count < LEAST_ROWS:
        return None

    def products(lag: int) -> Array:
        return np.asarray((residuals[lag:] * residuals[:-lag]).mean(axis=1))

    if not _are_correlated(products(1)):
        return None
    pairs = zip(rows.features, rows.vectors, strict=True)
    if len({feature.column for feature, vector in pairs if not feature.levels and _is_slow(vector)}) < 2:
        return None
    # Blocks make training stop sooner, which costs a table that is merely sorted by place or price. They are worth it
    # where the features lead from a row to the rows beside it, and so to much of its residual.
    sample, nearest = rows.neighbors.of_sample
    lag, first = 2, products(1).mean()
    if first * np.mean(abs(nearest[:, 0] - sample) <= _NEARBY_ROWS) < _LEAST_LEAK:
        return None
    while lag * _RANGES_PER_BLOCK * _LEAST_BLOCKS < count and products(lag).mean() > first / 3:
        lag *= 2
    return np.arange(count) * max(count // (_RANGES_PER_BLOCK * lag), _LEAST_BLOCKS) // count


def _is_slow(vector: Array) -> bool:
    """Tell a series that wanders from noise, and from a column that only rises or falls because the table is sorted."""
    values = vector[np.isfinite(vector)]
    if not _has_many_values(values):
        return False
    ranks, lag = np.searchsorted(np.sort(values), values), max(len(values) // 50, 8)
    steps = np.diff(ranks)
    return bool(steps.min() < 0 < steps.max() and abs(steps).mean() < 0.75 * abs(ranks[lag:] - ranks[:-lag]).mean())


def _has_many_values(vector: Array) -> bool:
    return len(np.unique(sample_of(vector))) >= _LEAST_VALUES


def _are_correlated(products: Array) -> bool:
    return bool(products.mean() > max(_LEAST_CORRELATION, _LEAST_Z_SCORE * products.std() / len(products) ** 0.5))

"""Finding rows that share the noise in their targets with the rows beside them, by features or by position.

A network can predict such a row from its neighbours, which a new person or a later day does not have.
"""

import numpy as np

from fusedmlp._tabular.related.neighbors import LEAST_ROWS, Neighbors, components, distances_to
from fusedmlp._tabular.related.rows import Rows, sample_of
from fusedmlp._utils.typing import Array

LEAST_BLOCKS = 10
_LEAST_CORRELATION = 0.3  # between the residuals of related rows
_LEAST_Z_SCORE = 4.5
_THINNING = 6  # A second try takes one row in so many.
_FINEST = 0.05  # Smaller differences, in deviations of a column, all count as agreement.
_SHELL = 1.5  # the distance, in radii of a cluster, up to which rows are the nearest strangers
_LEAST_LINKED = 0.25  # of the rows
_LARGEST_CLUSTER = 0.1  # of the rows
_LEAST_VALUES = 20  # A column with fewer is a category, or a setting that an experiment steps through.
_NEARBY_ROWS = 32
_LEAST_LEAK = 0.2  # of the residuals' variance
_RANGES_PER_BLOCK = 20  # so that few rows are within the correlation's range of a block's ends


def clusters_of_neighbors(rows: Rows) -> Array | None:
    """Return each row's cluster, if the residuals are alike within a radius and no longer just beyond it.

    Where closeness is real signal, the likeness fades slowly, and chains of such neighbours join most of the rows.
    """
    if len(rows.targets) < LEAST_ROWS:
        return None
    # Among a few values, strangers agree nearly as often as relatives do.
    has_many_values = np.array([_has_many_values(column) for column in rows.neighbors.points.T])
    if has_many_values.sum() < 2:
        return None
    neighbors = measured = rows.neighbors.scaled(has_many_values.astype(np.float32))
    for _ in range(2):
        neighbors = measured.scaled(1 / np.maximum(_usual_differences(measured.points, *neighbors.of_sample), _FINEST))
    radius = _range_of_correlation(neighbors, rows.residuals)
    if radius is None and len(rows.targets) > _THINNING * LEAST_ROWS:
        # An entity may have more rows than a search has neighbours.
        some = np.flatnonzero(np.random.default_rng(0).random(len(rows.targets)) < 1 / _THINNING)
        radius = _range_of_correlation(neighbors.among(some), rows.residuals[some])
    if radius is None:
        return None
    inside = distances_to(neighbors.points, *neighbors.of_sample) <= radius
    ranks = neighbors.graph(lambda distances: distances <= radius)
    # Entities that touch are parted by keeping only the links that are among the closest of both their rows.
    closest = ranks - ranks * (ranks > np.quantile(inside.sum(axis=1), 0.5, method="higher").clip(1))
    candidates = map(components, (ranks, closest.minimum(closest.T)))
    return next((each for each in candidates if np.bincount(each).max() < _LARGEST_CLUSTER * len(each)), None)


def _usual_differences(points: Array, rows: Array, nearest: Array) -> Array:
    """Return how much each column differs between likely relatives, which is much if it is fresh at each visit."""
    differences = abs(points[nearest] - points[rows, np.newaxis])
    # The logarithm favours the neighbour that agrees closely in some columns, however it differs in the others.
    relatives = np.log(differences + _FINEST).sum(axis=2).argmin(axis=1)
    return np.asarray(np.median(differences[np.arange(len(rows)), relatives], axis=0))


def _range_of_correlation(neighbors: Neighbors, residuals: Array) -> float | None:
    """Return the distance at which the likeness of residuals ends, if it ends abruptly and among the nearest rows."""
    rows, nearest = neighbors.of_sample
    products = (residuals[nearest] * residuals[rows, np.newaxis]).mean(axis=2)
    if not _are_correlated(products[:, 0]):
        return None
    distances = distances_to(neighbors.points, rows, nearest)
    # This radius best parts the pairs that are as alike as the nearest from those that are not alike at all.
    order = np.argsort(distances, axis=None, kind="stable")
    radius = distances.flat[order[np.cumsum(products.flat[order] - products[:, 0].mean() / 2).argmax()]]
    inside = distances <= radius
    if inside[:, 0].mean() < _LEAST_LINKED or inside.mean() > 0.5:
        return None
    shell = ~inside & (distances <= _SHELL * np.median(np.where(inside, np.inf, distances).min(axis=1)))
    return float(radius) if products[shell].mean() < products[inside].mean() / 4 else None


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
    while lag * _RANGES_PER_BLOCK * LEAST_BLOCKS < count and products(lag).mean() > first / 3:
        lag *= 2
    return np.arange(count) * max(count // (_RANGES_PER_BLOCK * lag), LEAST_BLOCKS) // count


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

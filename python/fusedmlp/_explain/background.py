"""Made-up rows that stand in for a table, as the background against which predictions are explained."""

import numpy as np
from scipy import special, stats

from fusedmlp._utils.typing import Array

MOST_ROWS = 256
_ROWS_FOR_CORRELATIONS = 1024


def resemble(matrix: Array, rows: int, weights: Array | None = None) -> Array:
    """Make up fewer rows whose columns have the matrix's quantiles and, roughly, its rank correlations.

    This is Iman and Conover's method (1982). No new row follows any one old row. NaN counts as the greatest value.
    """
    generator = np.random.default_rng(0)
    weights = np.ones(len(matrix)) if weights is None else weights
    order = np.argsort(matrix, axis=0)
    shares, wanted = np.cumsum(weights[order], axis=0) / weights.sum(), (np.arange(rows) + 0.5) / rows
    places = np.column_stack([np.searchsorted(column, wanted) for column in shares.T])
    quantiles = np.take_along_axis(matrix, np.take_along_axis(order, places, axis=0), axis=0)

    some = generator.permutation(len(matrix))[:_ROWS_FOR_CORRELATIONS]
    ranks = stats.rankdata(np.where(np.isnan(matrix[some]), np.inf, matrix[some]), axis=0)
    # Any matrix with the same product of its transpose and itself will do, and the smallest needs the least noise.
    root = (ranks - np.average(ranks, axis=0, weights=weights[some])) * np.sqrt(weights[some, np.newaxis])
    if root.shape[1] < rows:
        root = np.linalg.qr(root, mode="r")
    return _ranked_like(quantiles, np.einsum("ij,jk->ik", _noise(rows, len(root)), root))


def from_moments(rows: int, usual: Array, share: Array, mean: Array, deviation: Array) -> Array:
    """Make up independent columns. Each has its `usual` value, plus a normal variate in a `share` of the rows."""
    counts = np.maximum(np.rint(rows * share), 1)
    quantiles = (np.arange(rows)[:, np.newaxis] + 0.5) / counts
    steps = mean + deviation * special.ndtri(np.where(quantiles < 1, quantiles, 0.5))
    # What is too rare for one row is shrunk to keep its column's mean.
    columns = usual + np.where(quantiles < 1, steps * np.minimum(rows * share, 1), 0)
    return _ranked_like(np.sort(columns, axis=0), _noise(*columns.shape))


def _noise(rows: int, columns: int) -> Array:
    """Return normal variates that, if the rows are enough, have no correlation even by chance."""
    noise = np.random.default_rng(0).standard_normal((rows, columns))
    return np.linalg.qr(noise - noise.mean(axis=0))[0] if columns < rows else noise


def _ranked_like(rising: Array, scores: Array) -> Array:
    result = np.empty_like(rising)
    np.put_along_axis(result, np.argsort(scores, axis=0, kind="stable"), rising, axis=0)
    return result

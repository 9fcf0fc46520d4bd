"""What the client learns of each partition, and whether that shows the rows to be sorted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fusedmlp._training.partitioned.shards import Shard, deal
from fusedmlp._utils.arrays import FLOAT64, Csr, View
from fusedmlp._utils.typing import Array

_SAMPLE_VALUES = 1 << 17  # of a partition's inputs
_LEAST_SAMPLE_ROWS = 128
# A column differs between partitions if its chi-squared lies this many standard deviations above what chance gives.
_DEVIATIONS = 25
# An input or a weight must also have this share of its variance between them. Any difference in a target counts.
_LEAST_SHARE = 0.02


class Moments(NamedTuple):
    """The mean and the variance of each column of some rows."""

    rows: int
    mean: Array
    variance: Array

    @classmethod
    def of(cls, matrix: Array) -> "Moments":
        """Measure a matrix."""
        with np.errstate(all="ignore"):
            return cls(len(matrix), matrix.mean(axis=0, dtype=FLOAT64), matrix.var(axis=0, dtype=FLOAT64))


class Summary(NamedTuple):
    """One partition's size, and the distribution of its targets, its weights and a sample of its inputs."""

    rows: int
    weight: float
    targets: Moments  # Class indices count as a column of flags for each class.
    weights: Moments | None
    inputs: Moments | None  # followed by their products with the targets. None if they are sparse.


def summarize(outputs: int, index: int, shard: Shard) -> Summary:
    """Describe a partition, for a network with this many outputs."""
    problem = shard.problem
    rows = problem.rows
    if problem.targets.ndim == 1 and not callable(problem.loss):
        shares = np.bincount(problem.targets, minlength=outputs) / rows
        targets = Moments(rows, shares, shares * (1 - shares))
    else:
        targets = Moments.of(problem.targets.reshape(rows, -1))
    weights = None if problem.sample_weight is None else Moments.of(problem.sample_weight[:, np.newaxis])
    inputs = None
    if not isinstance(problem.inputs, Csr):
        wanted = max(_SAMPLE_VALUES // problem.inputs.shape[1], _LEAST_SAMPLE_ROWS)
        sample = shard.select(deal(rows, -(-rows // wanted), 0, index)).problem
        assert isinstance(sample.inputs, View)
        values = sample.inputs.read(0, rows, FLOAT64)
        inputs = Moments.of(np.hstack([values, _products(values, sample.targets.reshape(len(values), -1))]))
    return Summary(rows, shard.weight, targets, weights, inputs)


def differ(summaries: Sequence[Summary]) -> bool:
    """Tell whether partitions are too unlike to be samples of one data set."""
    return len(summaries) > 1 and (
        _differ([summary.targets for summary in summaries], 0)
        or _differ([summary.weights for summary in summaries], _LEAST_SHARE)
        or _differ([summary.inputs for summary in summaries], _LEAST_SHARE)
    )


def _products(inputs: Array, targets: Array) -> Array:
    """Return columns whose means are the inputs' covariances with one mixture of the targets."""
    with np.errstate(all="ignore"):
        mixture = (targets * np.linspace(1, 2, targets.shape[1])).sum(axis=1, keepdims=True)
        products: Array = (inputs - inputs.mean(axis=0)) * (mixture - mixture.mean())
    return products


def _differ(measured: list[Moments | None], least_share: float) -> bool:
    """Do an analysis of variance of each column."""
    parts = [each for each in measured if each is not None]
    if len(parts) < len(measured):
        return False
    with np.errstate(all="ignore"):
        counts = [each.rows for each in parts]
        mean = np.average([each.mean for each in parts], 0, counts)
        between = np.average([(each.mean - mean) ** 2 for each in parts], 0, counts)
        variance = between + np.average([each.variance for each in parts], 0, counts)
        share = between / variance
        freedom = len(parts) - 1
        is_significant = sum(counts) * share > freedom + _DEVIATIONS * np.sqrt(2 * freedom)
        varies = variance > (1e-9 * mean) ** 2
        return bool((is_significant & varies & (share > least_share)).any())

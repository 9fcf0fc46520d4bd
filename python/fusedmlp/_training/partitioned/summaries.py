"""What the client learns of each partition, and whether that shows the rows to be sorted."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fusedmlp._training.partitioned.shards import Shard, deal
from fusedmlp._utils.arrays import FLOAT64, Csr, View
from fusedmlp._utils.typing import Array

_SAMPLE_VALUES = 1 << 17  # of a partition's inputs
_LEAST_SAMPLE_ROWS = 128
# A column differs between shards if its chi-squared lies this many standard deviations above what chance gives.
_DEVIATIONS = 25
# An input must also have this share of its variance between the shards. Any difference in a target counts.
_LEAST_INPUT_SHARE = 0.02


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
    """One partition's size, and the distribution of its targets and of a sample of its inputs."""

    rows: int
    weight: float
    targets: Moments  # Class indices count as a column of flags for each class.
    inputs: Moments | None  # None if they are sparse


def summarize(outputs: int, index: int, shard: Shard) -> Summary:
    """Describe a partition, for a network with this many outputs."""
    problem = shard.problem
    rows = problem.rows
    if problem.targets.ndim == 1 and not callable(problem.loss):
        shares = np.bincount(problem.targets, minlength=outputs) / rows
        targets = Moments(rows, shares, shares * (1 - shares))
    else:
        targets = Moments.of(problem.targets.reshape(rows, -1))
    inputs = None
    if not isinstance(problem.inputs, Csr):
        wanted = max(_SAMPLE_VALUES // problem.inputs.shape[1], _LEAST_SAMPLE_ROWS)
        sample = shard.select(deal(rows, -(-rows // wanted), 0, index)).problem.inputs
        assert isinstance(sample, View)
        inputs = Moments.of(sample.read(0, rows, FLOAT64))
    return Summary(rows, shard.weight, targets, inputs)


def differ(shards: Sequence[Sequence[Summary]]) -> bool:
    """Tell whether shards, each made of some partitions, are too unlike to be samples of one data set."""
    if len(shards) < 2:
        return False
    sizes = [[summary.rows for summary in shard] for shard in shards]
    if _differ(sizes, [[summary.targets for summary in shard] for shard in shards], 0):
        return True
    inputs = [[summary.inputs for summary in shard if summary.inputs is not None] for shard in shards]
    return list(map(len, inputs)) == list(map(len, sizes)) and _differ(sizes, inputs, _LEAST_INPUT_SHARE)


def _differ(sizes: list[list[int]], shards: list[list[Moments]], least_share: float) -> bool:
    """Do an analysis of variance of each column."""
    with np.errstate(all="ignore"):
        pooled = [_pooled(parts, rows) for parts, rows in zip(shards, sizes, strict=True)]
        counts = [each.rows for each in pooled]
        whole = _pooled(pooled, counts)
        share = np.average([(each.mean - whole.mean) ** 2 for each in pooled], 0, counts) / whole.variance
        freedom = len(shards) - 1
        is_significant = whole.rows * share > freedom + _DEVIATIONS * np.sqrt(2 * freedom)
        varies = whole.variance > (1e-9 * whole.mean) ** 2
        return bool((is_significant & varies & (share > least_share)).any())


def _pooled(parts: list[Moments], weights: list[int]) -> Moments:
    mean = np.average([part.mean for part in parts], 0, weights)
    variance = np.average([part.variance + (part.mean - mean) ** 2 for part in parts], 0, weights)
    return Moments(sum(part.rows for part in parts), mean, variance)

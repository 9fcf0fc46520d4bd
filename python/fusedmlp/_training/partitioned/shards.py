"""Shards, which are the rows that train together: joining partitions into them, and dealing their rows out."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fusedmlp._backend.problem import Problem, mean_weight
from fusedmlp._dask.partitions import Partitions, require_rows
from fusedmlp._training.state import WeightSeen
from fusedmlp._utils.arrays import BLOCK_VALUES, Csr, Inputs, View
from fusedmlp._utils.typing import Array

_GOLDEN_RATIO = (math.sqrt(5) - 1) / 2


@dataclass(slots=True)
class Shard:
    """Checked rows, ready for the network."""

    problem: Problem

    def __sizeof__(self) -> int:
        """Tell Dask how much memory they take."""
        inputs = self.problem.inputs
        values = inputs.values if isinstance(inputs, Csr) else inputs.matrix if isinstance(inputs, View) else inputs
        return values.nbytes + self.problem.targets.nbytes

    @property
    def weight(self) -> float:
        """The sum of the sample weights."""
        weights = self.problem.sample_weight
        return float(self.problem.rows if weights is None else weights.sum())

    def select(self, rows: Array) -> "Shard":
        """Return some of the rows. Dense ones are not copied."""
        problem, inputs = self.problem, self.problem.inputs
        if isinstance(inputs, Csr):
            inputs = _from_scipy(_to_scipy(inputs)[rows])
        elif isinstance(inputs, View):
            inputs = replace(inputs, rows=rows if inputs.rows is None else inputs.rows[rows])
        else:
            inputs = View(inputs, rows)
        weights = None if problem.sample_weight is None else problem.sample_weight[rows]
        return Shard(replace(problem, inputs=inputs, targets=problem.targets[rows], sample_weight=weights))


def join(dtype: np.dtype[Any], shards: list[Shard]) -> Shard:
    """Copy shards into one, whose inputs are contiguous and no wider than `dtype`."""
    problems = [shard.problem for shard in shards]
    first = problems[0]
    inputs = _join_inputs(dtype, [problem.inputs for problem in problems])
    targets = np.concatenate([problem.targets for problem in problems])
    weights = [problem.sample_weight for problem in problems if problem.sample_weight is not None]
    return Shard(
        replace(first, inputs=inputs, targets=targets, sample_weight=np.concatenate(weights) if weights else None)
    )


def deal(rows: int, hands: int, hand: int, key: int) -> Array:
    """Return the rows of one hand, in order. Each run of `hands` rows gives one to every hand, by the key's choice.

    So every hand is an even sample however the rows are sorted, and finding it takes no pass over the other hands.
    """
    starts = np.arange(0, rows, hands)
    chosen = starts + (np.random.default_rng(key).integers(hands, size=len(starts)) + hand) % hands
    result: Array = chosen[chosen < rows]
    return result


def scattered(places: Array, rows: int, key: int) -> Array:
    """Return, in order, the rows at these places of a permutation in which any run is an even sample of all `rows`."""
    stride = round(rows * _GOLDEN_RATIO)
    while math.gcd(stride, rows) != 1:
        stride += 1
    return np.sort((places * stride + key % rows) % rows)


def dealt(dtype: np.dtype[Any], hands: int, hand: int, key: int, shard: Shard) -> Shard:
    """Return a copy of one hand of a shard's rows."""
    return join(dtype, [shard.select(deal(shard.problem.rows, hands, hand, key))])


def compact(dtype: np.dtype[Any], index: int, shard: Shard) -> Shard:
    """Return a partition as `join` would leave it."""
    return join(dtype, [shard])


def size_of(index: int, shard: Shard) -> tuple[int, float]:
    """Return a partition's rows, and the sum of their weights."""
    return shard.problem.rows, shard.weight


def total_size(partitions: Partitions, sizes: list[tuple[int, float]]) -> WeightSeen:
    """Add up the partitions' rows and weights, and refuse a data set that has none."""
    name = partitions.steps.name
    rows = sum(rows for rows, _ in sizes)
    require_rows(name, rows)
    mean = np.array([sum(weight for _, weight in sizes) / rows])
    return WeightSeen(rows, mean_weight(f"The mean weight of the rows of {name}", mean, False))


def _join_inputs(dtype: np.dtype[Any], parts: list[Inputs]) -> Inputs:
    if all(isinstance(part, Csr) for part in parts):
        from scipy import sparse

        return _from_scipy(sparse.vstack(list(map(_to_scipy, parts)), "csr"))
    views = list(map(_dense_view, parts))
    given = np.result_type(*(view.matrix.dtype if view.offset is None else dtype for view in views))
    if len(views) == 1 and views[0].matrix is parts[0] and given == dtype and views[0].matrix.flags.carray:
        return parts[0]
    columns = views[0].shape[1]
    joined = np.empty(
        (sum(view.shape[0] for view in views), columns), given if given.itemsize < dtype.itemsize else dtype
    )
    done = 0
    step = BLOCK_VALUES // 8 // columns + 1
    for view in views:
        for first in range(0, view.shape[0], step):
            block = view.read(first, first + step, joined.dtype)
            joined[done : done + len(block)] = block
            done += len(block)
    return joined


def _dense_view(inputs: Inputs) -> View:
    if isinstance(inputs, View):
        return inputs
    return View(_to_scipy(inputs).toarray() if isinstance(inputs, Csr) else inputs)


def _to_scipy(inputs: Any) -> Any:
    from scipy import sparse

    return sparse.csr_array((inputs.values, inputs.indices[: len(inputs.values)], inputs.starts), inputs.shape)


def _from_scipy(matrix: Any) -> Csr:
    return Csr(matrix.data, np.asarray(matrix.indices, np.int32), np.asarray(matrix.indptr, np.int64), matrix.shape)

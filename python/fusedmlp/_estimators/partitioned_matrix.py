"""A matrix whose rows are in Dask partitions, as the standardizer sees it."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fusedmlp._estimators.input_matrix import InputMatrix
from fusedmlp._utils.typing import Array

if TYPE_CHECKING:
    from fusedmlp._dask.partitions import Partitions

T = TypeVar("T")
Weighted = tuple[InputMatrix, Array | None]


@dataclass(slots=True)
class PartitionedMatrix(InputMatrix):
    """`values` is an empty array of the rows' type. The value of each partition is a matrix with its rows' weights."""

    partitions: "Partitions" = field(kw_only=True)
    counted: dict[int, int] = field(kw_only=True)  # the rows of each partition that have a weight above 0
    weight: float = field(kw_only=True)

    def reduce(self, function: Callable[[InputMatrix, Array | None], Any], combine: Callable[[list[Any]], T]) -> T:
        """Call a function on each partition and its weights, and combine the results on one worker."""
        return self.partitions.reduce(partial(_unpacked, function), combine)

    def on_rows(self, rows: Array, function: Callable[[Any], T]) -> T:
        """Call a function, on one worker, with a matrix of a few rows. They are numbered among those that count."""
        firsts = dict(zip(self.counted, itertools.accumulate(self.counted.values(), initial=0), strict=False))
        own = {
            index: rows[(rows >= first) & (rows < first + self.counted[index])] - first
            for index, first in firsts.items()
        }
        return self.partitions.reduce(partial(_taken, own), partial(_on_stacked, function))


class SparsePartitionedMatrix(PartitionedMatrix):
    """The partitions are CSR matrices."""

    is_sparse = True


def _unpacked(function: Callable[[InputMatrix, Array | None], T], index: int, partition: Weighted) -> T:
    return function(*partition)


def _taken(rows: dict[int, Array], index: int, partition: Weighted) -> Any:
    matrix, weights = partition
    if len(own := rows[index]) == 0:
        return None
    return matrix.take(own if weights is None else np.flatnonzero(weights)[own])


def _on_stacked(function: Callable[[Any], T], parts: list[Any]) -> T:
    from fusedmlp._dask.collections import stacked

    return function(stacked(parts))

"""Nearest neighbours: exact for a sample of rows, and approximate for all the rows of a large table."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from fusedmlp import kernels
from fusedmlp._utils.typing import Array

NEIGHBORS = 32
LEAST_ROWS = 2 * NEIGHBORS
_SAMPLE = 128
_LEAF_ROWS = 4096  # A larger table is searched in parts of nearby rows.
_LONGEST_RUN = 16  # rows
_BLOCK_RUNS = 128


class Neighbors:
    """A search among the rows of a float32 matrix, by Euclidean distance."""

    def __init__(self, points: Array, n_threads: int | None, check_time: Callable[[], None]) -> None:
        self.points = points
        self._n_threads = n_threads
        self._check_time = check_time

    def at(self, points: Array) -> "Neighbors":
        """Return a search like this one among other points."""
        return Neighbors(np.ascontiguousarray(points), self._n_threads, self._check_time)

    @cached_property
    def of_sample(self) -> tuple[Array, Array]:
        """Some rows, and each one's neighbours from the nearest on."""
        everyone = np.arange(len(self.points))
        rows = np.random.default_rng(0).choice(everyone, min(_SAMPLE, len(everyone)), replace=False)
        return rows, self._nearest(self.points, rows)

    def of_all(self, seed: int) -> Iterator[tuple[Array, Array]]:
        """Yield the same for every row, in blocks. In a large table some are missed, and `seed` decides which."""
        for leaf in self._leaves(np.arange(len(self.points)), np.random.default_rng(seed)):
            points = self.points[leaf]
            for rows in np.array_split(np.arange(len(leaf)), -(-len(leaf) // 256)):
                yield leaf[rows], leaf[self._nearest(points, rows)]

    def links(self, are_linked: Callable[[Array], Array]) -> tuple[Array, Array]:
        """Return the rows and neighbours that `are_linked` picks from some rows' distances, the closest pairs first."""
        starts, ends, lengths = [], [], []
        for seed in range(1 if len(self.points) <= _LEAF_ROWS else 3):
            for rows, nearest in self.of_all(seed):
                distances = distances_to(self.points, rows, nearest)
                places, ranks = np.nonzero(are_linked(distances))
                starts.append(rows[places].astype(np.int32))
                ends.append(nearest[places, ranks].astype(np.int32))
                lengths.append(distances[places, ranks].astype(np.float32))
        order = np.argsort(np.concatenate(lengths), kind="stable")
        return np.concatenate(starts)[order], np.concatenate(ends)[order]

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
        # The nearest points all lie in the runs that come nearest, and a minimum is far quicker than a partition.
        run = int(np.clip(len(points) // 1024, 1, _LONGEST_RUN))
        queries = np.ascontiguousarray(-2 * points[rows].T)
        minima = []
        for start in range(0, len(points), _BLOCK_RUNS * run):
            self._check_time()
            block = points[start : start + _BLOCK_RUNS * run]
            # The squared distance, but for the query's own length. BLAS would round it by the number of threads.
            squares = kernels.matmul(block, queries, n_threads=self._n_threads)
            squares += np.einsum("ij,ij->i", block, block)[:, np.newaxis]
            whole = len(block) // run * run
            minima.append(squares[:whole].reshape(-1, run, len(rows)).min(axis=1))
            minima += [squares[whole:].min(axis=0, keepdims=True)] if whole < len(block) else []
        runs = np.argpartition(np.concatenate(minima).T, NEIGHBORS + 1, axis=1)[:, : NEIGHBORS + 2]
        candidates = (run * runs[:, :, np.newaxis] + np.arange(run)).reshape(len(rows), -1)
        distances = distances_to(points, rows, candidates.clip(max=len(points) - 1))
        distances[(candidates >= len(points)) | (candidates == rows[:, np.newaxis])] = np.inf
        return np.take_along_axis(candidates, np.argsort(distances, axis=1)[:, :NEIGHBORS], axis=1)


def distances_to(points: Array, rows: Array, others: Array) -> Array:
    """Return the distance from each of `rows` to each of its `others`. None is quite 0."""
    differences = points[others] - points[rows, np.newaxis]
    distances: Array = np.sqrt(np.einsum("ijk,ijk->ij", differences, differences), dtype=float) + 1e-6
    return distances

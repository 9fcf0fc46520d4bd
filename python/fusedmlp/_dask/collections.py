"""Dask's arrays and data frames as lists of partitions, and lazy results from them."""

import bisect
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from fusedmlp._errors import ArgumentError
from fusedmlp._utils.dask import is_collection
from fusedmlp._utils.typing import Array


def example_row(name: str, X: Any) -> Any:
    """Return a row of zeros with the columns of a collection, so that they can be checked without computing it."""
    if X.ndim != 2:
        raise ArgumentError(f"{name} must have shape (rows, columns), but is a Dask collection of {X.ndim} dimensions.")
    if not _is_array(X):
        import pandas as pd

        return pd.DataFrame(np.zeros((1, len(X.columns))), columns=X.columns)
    if np.isnan(X.shape[1]):
        raise ArgumentError(f"The number of columns of {name} is unknown. Call {name}.compute_chunk_sizes() first.")
    return np.zeros((1, X.shape[1]))


def partitions_of(collection: Any) -> list[Any]:
    """Return a `Delayed` for each partition, with whole rows."""
    # Optimised apart, X and y would each run any shuffle that they share, and could get the rows in different orders.
    partitions = _with_whole_rows(collection).to_delayed(optimize_graph=False)
    return list(partitions.flat if _is_array(collection) else partitions)


def partitions_like(X: Any, name: str, value: Any, lengths_of: Callable[[Any], tuple[int, ...]]) -> list[Any]:
    """Cut the targets or the weights, which need not be a collection, at the rows where X is cut.

    `lengths_of` gives the rows of each partition of a collection.
    """
    if value is None or np.isscalar(value):
        return [value] * _count(X)
    if is_collection(value) and _count(value) == _count(X) and None in (known_lengths(X), known_lengths(value)):
        return partitions_of(value)  # Each pair of partitions is checked when it is read.
    lengths = lengths_of(X)
    given = (
        lengths_of(value) if is_collection(value) else (value.shape[0] if getattr(value, "shape", ()) else len(value),)
    )
    if sum(given) != sum(lengths):
        raise ArgumentError(
            f"{name} must have one value or one row for each of {sum(lengths)} rows, but has {sum(given)}."
        )
    import dask

    bounds = itertools.pairwise(itertools.accumulate(lengths, initial=0))
    if not is_collection(value):
        return [dask.delayed(_by_position(value)[first:end], traverse=False) for first, end in bounds]
    # Dask's own `rechunk` would need a data frame turned into an array, which optimises it apart from X.
    partitions, starts = partitions_of(value), list(itertools.accumulate(given[:-1], initial=0))
    pieces = []
    for first, end in bounds:
        low = bisect.bisect_right(starts, first) - 1
        overlapping = partitions[low : max(bisect.bisect_left(starts, end), low + 1)]
        pieces.append(dask.delayed(_rows_between)(first - starts[low], end - starts[low], *overlapping))
    return pieces


def computed_together(*given: Any) -> tuple[Any, ...]:
    """Compute those that are collections in one graph, so that their rows come in one order."""
    import dask

    # Asked for by its own key, a partition of X could be left over from the last call, while y's is computed anew.
    fresh = dask.delayed(lambda partition: partition, pure=False)
    found = dask.compute(
        *(list(map(fresh, partitions_of(each))) if is_collection(each) and each.ndim else None for each in given)
    )
    return tuple(each if parts is None else stacked(parts) for each, parts in zip(given, found, strict=True))


def stacked(parts: Sequence[Any]) -> Any:
    """Join the rows of arrays, sparse matrices or pandas frames."""
    if hasattr(parts[0], "iloc"):
        from dask.dataframe.dispatch import concat  # Unlike pandas', it merges the parts' categories.

        return concat(list(parts))
    if hasattr(parts[0], "tocsr"):
        from scipy import sparse

        return sparse.vstack(parts, "csr")
    return np.concatenate(parts)


def stacked_columns(partitions: list[tuple[Any, ...]]) -> list[Any]:
    """Join the first item of every partition, then the second, and so on. An item that is None stays so."""
    return [None if parts[0] is None else stacked(parts) for parts in zip(*partitions, strict=True)]


def known_lengths(collection: Any) -> tuple[int, ...] | None:
    """Return the rows of each partition, if Dask knows them without computing anything."""
    return collection.chunks[0] if _is_array(collection) and not np.isnan(collection.shape[0]) else None


def map_rows(function: Callable[[Any], Array], X: Any, example: Array) -> Any:
    """Return the Dask array of a function's results on the partitions of X. `example` is a result, for its form."""
    import dask

    empty = example[:0]
    shared = dask.delayed(partial(_on_partition, function, empty), traverse=False)  # The graph holds the model once.
    lengths = known_lengths(X) or (np.nan,) * _count(X)
    results = [shared(index, partition) for index, partition in enumerate(partitions_of(X))]
    return _as_array(results, lengths, empty)


def in_partition(name: str, index: int, error: ArgumentError) -> str:
    """Spell an error that was found in a partition."""
    return f"In partition {index} of {name}, counting from 0: {error}"


def _on_partition(function: Callable[[Any], Array], empty: Array, index: int, X: Any) -> Array:
    try:
        return function(X) if X.shape[0] else empty
    except ArgumentError as error:
        raise ArgumentError(in_partition("X", index, error)) from None


def _as_array(partitions: list[Any], lengths: tuple[float, ...], empty: Array) -> Any:
    import dask.array as da

    pairs = zip(partitions, lengths, strict=True)
    return da.concatenate([da.from_delayed(each, (rows, *empty.shape[1:]), meta=empty) for each, rows in pairs])


def _is_array(collection: Any) -> bool:
    return hasattr(type(collection), "chunks")


def _count(collection: Any) -> int:
    return int(collection.numblocks[0] if _is_array(collection) else collection.npartitions)


def _with_whole_rows(collection: Any) -> Any:
    if _is_array(collection) and collection.npartitions > collection.numblocks[0]:
        return collection.rechunk(dict.fromkeys(range(1, collection.ndim), -1))
    return collection


def _by_position(rows: Any) -> Any:
    return getattr(rows, "iloc", rows)


def _rows_between(first: int, end: int, *parts: Any) -> Any:
    return _by_position(stacked(parts) if len(parts) > 1 else parts[0])[first:end]

"""Finding the categories, codes and pairs of them whose levels are worth describing by their targets."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice

import numpy as np

from fusedmlp._columns import Feature
from fusedmlp._tabular.derived import PRIME, Key, hashes_of
from fusedmlp._utils.typing import Array

FEWEST_ROWS = 2  # of a level that is described, so that a model holds no number that belongs to one row
_MANY_LEVELS = 50  # An embedding soon learns fewer.
_LEAST_DEVIATIONS = 4.0
_SAMPLE_ROWS = 50_000
_TRIES_PER_KEY = 3  # which bounds the search on a wide table
_MOST_LEVELS = 2**15  # of a key
# About one unknown level in this many is taken for a known one, so a search through all possible customer numbers finds
# mostly false matches.
_HASHES_PER_LEVEL = 4096


def find_keys(
    features: Sequence[Feature], vectors: Sequence[Array], rows: Array, responses: Array, most: int
) -> tuple[Key, ...]:
    """Return a key for each feature whose many levels matter, and for its pairs with those and with categories.

    `responses` have a row for each of `rows`, and a variance of 1.
    """
    sample = np.random.default_rng(0).permutation(len(rows))[:_SAMPLE_ROWS]
    tested = [i for i, feature in enumerate(features) if not feature.is_coordinate]
    evidence = {i: _roughness(vectors[i][rows[sample]], responses[sample]) for i in tested}
    codes = sorted((i for i in evidence if evidence[i] > _LEAST_DEVIATIONS), key=lambda i: -evidence[i])
    categories = [i for i, feature in enumerate(features) if feature.levels and i not in codes]
    pairs = [*((i, i) for i in codes), *combinations(codes, 2), *((i, j) for i in codes for j in categories)]
    pairs = pairs[: _TRIES_PER_KEY * most]
    keys = (_learn_key(left, right, vectors, rows) for left, right in _distinct(pairs, vectors, rows[sample]))
    return tuple(islice(filter(None, keys), most))


def _distinct(pairs: Sequence[tuple[int, int]], vectors: Sequence[Array], rows: Array) -> Iterator[tuple[int, int]]:
    """Leave out each pair that groups the rows as an earlier one does, as a shop with its region does the shop's."""
    groupings = set()
    for left, right in pairs:
        hashes = hashes_of(vectors[left][rows], vectors[right][rows])
        _, firsts, levels = np.unique(hashes, return_index=True, return_inverse=True)
        if (grouping := firsts[levels].astype(np.int32).tobytes()) not in groupings:
            groupings.add(grouping)
            yield left, right


def _roughness(values: Array, responses: Array) -> float:
    """Return by how many standard deviations each level's mean response strays from those of its two neighbours.

    The effect of a quantity is smooth, and that of a code is not. The result is 0 unless the values are whole, and
    most of them are in many repeated levels.
    """
    present = ~np.isnan(values)
    values, responses = values[present], responses[present]
    if (values != np.floor(values)).any():
        return 0.0
    _, levels, counts = np.unique(values, return_inverse=True, return_counts=True)
    repeated = counts >= FEWEST_ROWS
    if repeated.sum() < _MANY_LEVELS or counts[repeated].sum() < len(values) / 2:
        return 0.0
    means = np.array([np.bincount(levels, each) / counts for each in responses.T])[:, repeated]
    counts = counts[repeated]
    variances = np.convolve(1 / counts, [1, 4, 1], "valid")
    # Large levels count for more, since an effect shows more clearly in them.
    weights = variances**-0.5
    excess = ((np.diff(means, 2) ** 2 / variances - 1) * weights).sum(axis=1).max()
    return float(excess / (2 * np.sqrt((weights**2).sum())))  # Neighbouring terms overlap, which doubles the variance.


def _learn_key(left: int, right: int, vectors: Sequence[Array], rows: Array) -> Key | None:
    hashes, counts = np.unique(hashes_of(vectors[left][rows], vectors[right][rows]), return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:_MOST_LEVELS]
    hashes = hashes[commonest[counts[commonest] >= FEWEST_ROWS]]
    modulus = min(_HASHES_PER_LEVEL * len(hashes), PRIME)
    return Key(left, right, modulus, np.unique(hashes % modulus)) if len(hashes) else None

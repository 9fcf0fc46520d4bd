"""Finding a key: columns on which rows agree because they describe one entity, and not by chance.

A few rows are matched with the rows most like them, as in record linkage. The columns on which those pairs agree most
often are added to a key one at a time, for as long as rows still share it.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from fusedmlp._utils.typing import Array

LEAST_ENTITIES = 10  # Fewer leave too little to train on while some are held out.
_LEAST_LEVELS = 30  # With fewer, one or two columns are an ordinary category, and whole rows are equal by design.
_LEAST_REPEATS = 0.02  # the share of rows that repeat an earlier row's key; fewer change no result

# The shares of a key's matches that chance may explain. On a full grid of values, the estimate is 0.5.
_SURE = 0.035
_LIKELY = 0.1  # enough where nearly every row has a match
_LIKELY_WITH_TARGETS = 0.35  # enough where the targets are copies too

_FEW_COLUMNS = 2  # So few also agree in a rounded measurement, or in a town and its state.
_FEW_ROWS = 25  # for each entity
_MANY_ENTITIES = 100
_MOST_COLUMNS = 64
_ANCHORS = 128  # the rows that are matched
_MATCHES = 3  # for each of them

# Tells whether the targets of an entity's rows are alike, given each row's entity in the order of their values.
TargetTest = Callable[[Array], bool]


@dataclass(frozen=True)
class Key:
    """Some columns, and a hash of each row's values in them. The hash is linear, so keys add up."""

    columns: tuple[int, ...]
    hashes: Array

    @classmethod
    def of(cls, column: int, codes: Array) -> Self:
        """Make the key of one column, whose equal values have equal codes."""
        return cls((column,), codes.astype(np.uint64) * _multiplier(column))

    def __add__(self, other: "Key") -> "Key":
        return Key(self.columns + other.columns, self.hashes + other.hashes)

    @cached_property
    def sizes(self) -> Array:
        """The number of rows that hold each value."""
        return _counts(self.hashes)

    @cached_property
    def entities(self) -> Array:
        """Each row's value, numbered from 0."""
        return np.unique(self.hashes, return_inverse=True)[1]

    @cached_property
    def examples(self) -> Array:
        """A row for each value."""
        rows = np.empty(len(self.sizes), np.intp)
        rows[self.entities] = np.arange(len(self.hashes))
        return rows

    @property
    def repeats(self) -> int:
        """The number of rows that hold the value of an earlier row."""
        return len(self.hashes) - len(self.sizes)

    @property
    def repeats_enough(self) -> bool:
        """Whether so many rows repeat a value that it could matter."""
        return self.repeats >= max(_LEAST_REPEATS * len(self.hashes), LEAST_ENTITIES)

    @property
    def shared(self) -> float:
        """The share of rows that hold the same value as another."""
        return float(1 - np.count_nonzero(self.sizes == 1) / len(self.hashes))

    @property
    def usual_size(self) -> int:
        """The median, over rows, of the number of rows that hold the same value."""
        sizes = np.sort(self.sizes)
        return int(sizes[np.searchsorted(np.cumsum(sizes), len(self.hashes) / 2)])


class KeySearch:
    """The keys of a table, from codes that number each column's values in order."""

    def __init__(self, codes: Mapping[int, Array], check_time: Callable[[], None]) -> None:
        self._check_time = check_time
        self._codes = codes
        self._keys = {column: Key.of(column, vector) for column, vector in codes.items()}
        self._levels = {column: int(vector.max()) + 1 for column, vector in codes.items()}
        self._chances: dict[frozenset[int], float] = {}  # of the keys tried so far; 1 for those turned down
        self.whole = self.key(list(codes))

    def key(self, columns: Sequence[int]) -> Key:
        """Return the key of these columns."""
        return sum((self._keys[column] for column in columns[1:]), self._keys[columns[0]])

    def has_copies(self, targets: Array | None) -> bool:
        """Tell whether whole rows are equal beyond chance. `targets` numbers the targets, unless they are a column."""
        key = self.whole
        if not key.repeats_enough or len(key.sizes) < _LEAST_LEVELS or len(key.columns) < 2:
            return False
        most = _SURE
        if targets is not None:
            with_targets = key + Key.of(max(key.columns) + 1, targets)
            most = _LIKELY_WITH_TARGETS if with_targets.repeats > 0.95 * key.repeats else _LIKELY
        return self._chance(key, most) < most

    def nested(self, targets_are_alike: TargetTest) -> list[Key]:
        """Return keys of several columns, each of which splits the entities of the one before."""
        chains = [self._chain(order, targets_are_alike) for order in self._orders()]
        return min(filter(None, chains), key=lambda chain: len(chain[0].sizes), default=[])

    def single(self, columns: Iterable[int], targets_are_alike: TargetTest) -> Key | None:
        """Return the key with the most values among those of these columns that name entities by themselves."""
        for column in sorted(columns, key=self._levels.__getitem__, reverse=True):
            self._check_time()
            key = self._keys[column]
            if _LEAST_LEVELS <= self._levels[column] < len(key.hashes) and self._names_entities(key, targets_are_alike):
                return key
        return None

    def _names_entities(self, key: Key, targets_are_alike: TargetTest) -> bool:
        """Tell entities from the levels of an ordinary category, where the columns leave that open."""
        usual_size = key.usual_size
        if len(key.columns) <= _FEW_COLUMNS:
            # Rows that were drawn at random would fill the levels less evenly.
            is_even = key.sizes.var() < key.sizes.mean() / 3
            if len(key.sizes) < _LEAST_LEVELS or not (
                2 <= usual_size <= _FEW_ROWS and (is_even or len(key.sizes) >= _MANY_ENTITIES)
            ):
                return False
        elif usual_size <= _FEW_ROWS:
            return True
        leading = self._codes[max(key.columns, key=self._levels.__getitem__)]
        places = np.argsort(np.argsort(leading[key.examples], kind="stable"))
        return targets_are_alike(places[key.entities])

    def _orders(self) -> set[tuple[int, ...]]:
        """Return the columns by how often a row and its best matches agree on them."""
        rows = len(self.whole.hashes)
        columns = [column for column, levels in self._levels.items() if 1 < levels < (1 - _LEAST_REPEATS) * rows]
        columns.sort(key=lambda column: _match_chance(self._codes[column]))
        del columns[_MOST_COLUMNS:]
        if len(columns) < 2 or rows <= _LEAST_LEVELS:
            return set()
        codes = [self._codes[column].astype(np.min_scalar_type(self._levels[column])) for column in columns]
        anchors = np.random.default_rng(0).permutation(rows)[:_ANCHORS]
        matches, evidence = _best_matches(codes, anchors, self._check_time)
        agrees = np.array([vector[matches] == vector[anchors, np.newaxis] for vector in codes])
        # Where few rows have a relative, only the surest pairs show the key. Where entities have many rows, the best
        # match also agrees on what changes slowly, and the next matches show that this is no part of the key.
        surest = np.argsort(-evidence[:, 0], kind="stable")[: len(anchors) // 4]
        rates = agrees[:, surest, 0].mean(axis=1), agrees[:, :, 0].mean(axis=1), agrees.mean(axis=(1, 2))
        return {tuple(columns[i] for i in np.argsort(-each, kind="stable")) for each in rates}

    def _chain(self, order: Sequence[int], targets_are_alike: TargetTest) -> list[Key]:
        """Add the columns in order, and return the keys on the way that rows share beyond chance."""
        sure, likely = list[Key](), list[Key]()
        for key, following in pairwise([*self._prefixes(order), None]):
            assert key
            # A column that splits next to nothing belongs to the same key.
            if following and key.repeats - following.repeats <= 0.02 * min(len(key.sizes), key.repeats):
                continue
            if len(key.columns) < 2 or len(key.sizes) < LEAST_ENTITIES or not key.repeats_enough:
                continue
            if (columns := frozenset(key.columns)) not in self._chances:
                most = _LIKELY if key.shared > 0.8 else _SURE
                chance = self._chance(key, most)
                is_key = chance < most and self._names_entities(key, targets_are_alike)
                self._chances[columns] = chance if is_key else 1.0
            if self._chances[columns] < _LIKELY:
                (sure if self._chances[columns] < _SURE else likely).append(key)
        return sure or likely

    def _prefixes(self, order: Sequence[int]) -> Iterator[Key]:
        for key in accumulate(self._keys[column] for column in order):
            self._check_time()
            yield key
            if not key.repeats_enough:
                return

    def _chance(self, key: Key, enough: float) -> float:
        """Estimate the share of a key's matches that chance explains, but stop on reaching `enough`.

        Chance also makes near misses, which differ in one column, in a proportion that this column sets. An estimate
        from their number holds however the other columns depend on each other.
        """
        values = key.hashes[key.examples]
        matches = min(len(values), 2 * key.repeats)
        pairs = 0.0
        for column in reversed(key.columns[:_MOST_COLUMNS]):
            self._check_time()
            chance = _match_chance(self._codes[column][key.examples])
            if chance < 1:
                near = _counts(values - self._keys[column].hashes[key.examples])
                pairs = max(pairs, (near * (near - 1)).sum() / 2 * chance / (1 - chance))
            if self._levels[column] > 2 and pairs < enough * matches:
                # Where the other columns all but fix a number, equal values are half as common as consecutive ones.
                consecutive = 2 * len(values) - len(_counts(np.append(values, values + _multiplier(column))))
                pairs = max(pairs, consecutive / 2)
            if pairs >= enough * matches:
                break
        return pairs / matches


@cache
def _multiplier(column: int) -> np.uint64:
    return np.uint64(np.random.default_rng(column).integers(2**64, dtype=np.uint64)) | np.uint64(1)


def _counts(hashes: Array) -> Array:
    ordered = np.sort(hashes)
    return np.diff(np.flatnonzero(ordered[1:] != ordered[:-1]), prepend=-1, append=len(hashes) - 1)


def _match_chance(codes: Array) -> float:
    """Return the chance that two rows drawn at random have the same code."""
    return float(((np.bincount(codes) / len(codes)) ** 2).sum())


def _best_matches(codes: Sequence[Array], anchors: Array, check_time: Callable[[], None]) -> tuple[Array, Array]:
    """Return each anchor's best matches among the other rows, by how rare the values are that they share."""
    rows = len(codes[0])
    # Small integers are several times faster to add up than floats. The unit is a quarter of a bit.
    surprises = [(-4 * np.log2(np.bincount(vector)[vector[anchors]] / rows)).astype(np.uint8) for vector in codes]
    matches, evidence = np.empty((2, len(anchors), _MATCHES), np.intp)
    for i, anchor in enumerate(anchors):
        check_time()
        totals = np.ones(rows, np.uint16)
        for vector, surprise in zip(codes, surprises, strict=True):
            totals += (vector == vector[anchor]).view(np.uint8) * surprise[i]
        totals[anchor] = 0
        for rank in range(_MATCHES):
            matches[i, rank] = best = totals.argmax()
            evidence[i, rank] = totals[best]
            totals[best] = 0
    return matches, evidence

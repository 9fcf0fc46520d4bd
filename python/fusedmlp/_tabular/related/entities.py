"""Choosing the entities of a table, from the keys and the near copies that it has."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from fusedmlp._tabular.related.autocorrelation import blocks_of_adjacent_rows, clusters_of_neighbors
from fusedmlp._tabular.related.keys import LEAST_ENTITIES, Key, KeySearch
from fusedmlp._tabular.related.rows import Rows, numbered
from fusedmlp._tabular.related.synthetic import near_copies
from fusedmlp._utils.typing import Array

Relation = Literal["copies", "key", "near copies", "adjacent rows", "interpolation"]

_MANY_SHARED = 0.25  # of the rows; a key that so many share comes before any coarser one
_LARGEST_ENTITY = 0.1  # of the rows; a value that more of them hold is a placeholder, such as "guest"
_LEAST_CORRELATION = 0.2  # between the targets of one entity
_LEAST_Z_SCORE = 3.5


@dataclass(frozen=True)
class Entities:
    """The entity of each row, numbered from 0."""

    relation: Relation
    groups: Array  # what a fold holds out whole
    columns: tuple[int, ...]  # on which a group's rows agree
    # The columns by which a row of a known entity is recognised, and each row's value in them, or -1 if that is no
    # entity's. They may split the groups. They are empty if no features tell entities apart.
    key: tuple[int, ...]
    key_values: Array

    @property
    def has_relative(self) -> Array:
        """Whether each row has the key value of another."""
        values = self.key_values + 1
        shared: Array = (np.bincount(values)[values] > 1) & (values > 0) & bool(self.key)
        return shared

    @property
    def examples(self) -> Array:
        """A row for each key value."""
        values, rows = np.unique(self.key_values, return_index=True)
        return rows[values >= 0]

    def spread(self, rows: Array, total: int) -> "Entities":
        """Return these for a table of `total` rows, of which they describe some. The others have -1."""
        groups, key_values = np.full((2, total), -1)
        groups[rows] = self.groups
        key_values[rows] = self.key_values
        return replace(self, groups=groups, key_values=key_values)


def find_entities(rows: Rows, identifiers: Mapping[int, Array]) -> Entities | None:
    """Return the entities, if rows share any. `identifiers` has the codes of the columns that give no feature."""
    if len(rows.targets) <= 3 * LEAST_ENTITIES:
        return None
    candidates = _Search(rows).candidates(identifiers)
    found = next((each for each in candidates if _can_be_held_out(each, rows.targets)), None)
    if found and found.relation == "copies" and np.gcd.reduce(np.bincount(found.groups)) > 1:
        return replace(found, key=())  # The whole table was repeated, which is no sign that its rows will recur.
    return found


class _Search:
    """Finds the copies first, and then searches one row of each, since copies agree under any key."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._codes = {position: column.codes for position, column in rows.columns.items()}
        self._target_codes = numbered(rows.targets if rows.targets.ndim == 1 else rows.targets.sum(axis=1))
        self._all = KeySearch(self._codes, rows.check_time)
        self._copies: list[Key] = []  # the key of all the columns, if there are copies
        self._distinct_rows = np.arange(len(rows.targets))
        self._distinct = self._all
        if self._all.has_copies(self._target_codes):
            self._copies = [self._all.whole]
            self._distinct_rows = np.sort(self._all.whole.examples)
            codes = {position: vector[self._distinct_rows] for position, vector in self._codes.items()}
            self._distinct = KeySearch(codes, rows.check_time)

    def candidates(self, identifiers: Mapping[int, Array]) -> Iterator[Entities]:
        """Yield the ways in which rows are related, from the likeliest to matter."""
        nested = [self._all.key(key.columns) for key in self._distinct.nested(self._targets_are_alike)]
        keys = nested + self._copies
        for position, identities in identifiers.items():
            groups = _groups(_gaps_apart(identities))
            is_coarsest = not keys or groups.max() < 1.1 * len(keys[0].sizes)
            is_shared = np.mean(np.bincount(groups)[groups] > 1) >= _MANY_SHARED
            if is_coarsest and is_shared and self._targets_are_alike(numbered(groups[self._distinct_rows])):
                yield Entities("key", groups, (position,), *self._recognised_by(keys))
        if nested and nested[0].shared >= _MANY_SHARED:
            yield self._by_keys(keys)
        yield from self._by_closeness()
        if keys:
            yield self._by_keys(keys)
        yield from self._by_copied_targets()

    def _by_keys(self, keys: Sequence[Key]) -> Entities:
        groups, key = min(((_groups(key.entities), key) for key in keys), key=lambda pair: pair[0].max())
        relation: Relation = "copies" if key is self._all.whole else "key"
        return Entities(relation, groups, self._positions(key), *self._recognised_by(keys))

    def _by_closeness(self) -> Iterator[Entities]:
        """Yield the ways in which rows are related without sharing several values. Exact copies count as one row."""
        whole, recognised = self._all.whole, self._recognised_by(self._copies)
        examples = np.sort(whole.examples)
        rows, places = self._rows.among(examples), np.searchsorted(examples, whole.examples)[whole.entities]
        blocks = blocks_of_adjacent_rows(rows)
        searches = (near_copies, clusters_of_neighbors) if blocks is None else ()
        found = [_groups(clusters[places]) for search in searches if (clusters := search(rows)) is not None]
        near = [Entities("near copies", groups, (), *recognised) for groups in found]
        # The coarsest grouping splits the fewest entities. A column wins a near tie, since it also recognises them.
        yield from sorted(
            [*self._by_one_column(), *near], key=lambda each: each.groups.max() * (1 if each.columns else 1.25)
        )
        if blocks is not None:
            yield Entities("adjacent rows", blocks[places], (), *recognised)

    def _by_one_column(self) -> Iterator[Entities]:
        features = Counter(feature.column for feature in self._rows.features)
        # The rows of one date are alike because of its weekday, which is no sign of an entity.
        columns = [position for position in self._codes if features[position] == 1]
        if found := self._distinct.single(columns, self._targets_are_alike):
            key = self._all.key(found.columns)
            values = self._rows.vectors[[feature.column for feature in self._rows.features].index(key.columns[0])]
            # A rounded measurement keeps an entity's rows together, but would take new entities for known ones.
            keys = self._copies if _is_rounded(values) else [key, *self._copies]
            yield Entities("key", _groups(key.entities), self._positions(key), *self._recognised_by(keys))

    def _by_copied_targets(self) -> Iterator[Entities]:
        """Yield the copies in a table of so few columns that it takes a noisy target to tell them from chance."""
        whole = self._all.whole
        if whole.repeats_enough:
            search = KeySearch(self._codes | {max(self._codes) + 1: self._target_codes}, self._rows.check_time)
            if search.whole.repeats < 0.9 * whole.repeats and search.has_copies(None):
                groups = _groups(search.whole.entities)
                yield Entities("copies", groups, self._positions(whole), *self._recognised_by([]))

    def _recognised_by(self, keys: Sequence[Key]) -> tuple[tuple[int, ...], Array]:
        if not keys:
            return (), np.full(len(self._target_codes), -1)
        # Under a coarser key, a new customer of a known shop would be taken for a known customer.
        finest = next((key for key in reversed(keys) if key.shared >= _MANY_SHARED), keys[0])
        return self._positions(finest), _without_placeholders(finest.entities)

    def _positions(self, key: Key) -> tuple[int, ...]:
        return tuple(sorted(position for each in key.columns for position in self._rows.columns[each].positions))

    def _targets_are_alike(self, entities: Array) -> bool:
        return _are_alike(self._rows.residuals[self._distinct_rows], entities)


def _can_be_held_out(entities: Entities, targets: Array) -> bool:
    """Tell whether there are enough groups, also in a class: where an entity is a class, it must be trained on."""
    groups = entities.groups
    if not LEAST_ENTITIES <= groups.max() + 1 < len(groups):
        return False
    if targets.ndim > 1:
        return True
    classes = targets.max() + 1
    groups_in_class = np.bincount(np.unique(groups * classes + targets) % classes)
    return bool(np.mean(groups_in_class[targets] < 3) < 0.1)


def _are_alike(residuals: Array, entities: Array) -> bool:
    """Tell whether an entity's residuals are more like each other than like those of the next entity.

    The rows that share a value of a measurement are alike too, but so are those with the next value.
    """
    sizes = np.bincount(entities)
    shared = sizes > 1
    row_squares = (residuals**2).sum(axis=1)
    if np.count_nonzero(shared) < LEAST_ENTITIES or not row_squares.any():
        return False
    sums = np.column_stack([np.bincount(entities, column)[shared] for column in residuals.T])
    squares, sizes = np.bincount(entities, row_squares)[shared], sizes[shared]
    means = sums / sizes[:, np.newaxis]
    within = ((sums**2).sum(axis=1) - squares) / (sizes * (sizes - 1))
    excess = (within - (means * np.roll(means, 1, axis=0)).sum(axis=1)) / row_squares.mean()
    # A few entities differ too much among themselves for any sure result, though each has many rows.
    margin = min(_LEAST_Z_SCORE / len(excess) ** 0.5, 0.5) * excess.std()
    return bool(excess.mean() > max(_LEAST_CORRELATION, margin))


def _is_rounded(vector: Array) -> bool:
    """Tell whether these are fractions with so few digits that different things often share one."""
    values = np.unique(vector[np.isfinite(vector)])
    steps = np.diff(values)
    return bool((values != np.round(values)).any() and np.mean(steps < 1.5 * steps.min()) > 0.15)


def _without_placeholders(entities: Array) -> Array:
    return np.where(np.bincount(entities)[entities] > max(_LARGEST_ENTITY * len(entities), 50), -1, entities)


def _gaps_apart(codes: Array) -> Array:
    """Renumber the codes from 0, and give each row that has -1 a number of its own."""
    return numbered(np.where(codes < 0, -1 - np.arange(len(codes)), codes))


def _groups(entities: Array) -> Array:
    return _gaps_apart(_without_placeholders(entities))

"""Finding the rows that describe one entity, such as a customer or a patient, so that folds can keep them together."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, TypedDict

import numpy as np
from scipy import linalg

from fusedmlp import kernels
from fusedmlp._columns import Feature, ParsedTable
from fusedmlp._tabular import neighbors
from fusedmlp._tabular.keys import LEAST_ENTITIES, Key, KeySearch
from fusedmlp._utils.typing import Array

Relation = Literal["copies", "key", "near copies", "interpolation"]

_MANY_SHARED = 0.25  # of the rows; a key that so many share comes before any coarser one
_LARGEST_ENTITY = 0.1  # of the rows; a value that more of them hold is a placeholder, such as "guest"
_LEAST_CORRELATION = 0.2  # between the targets of one entity
_LEAST_Z_SCORE = 3.5
_MOST_DIMENSIONS = 128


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


class Report(TypedDict):
    """What an estimator shows in `related_rows_`."""

    relation: Relation
    columns: list[str | int]
    rows: int
    entities: int
    interpolated_rows: int
    known_score: float | None


@dataclass(frozen=True)
class RelatedRows:
    """What a search found."""

    weights: Array  # An interpolated row has none: its weight has gone to the other rows of its class.
    entities: Entities | None
    report: Report | None


def find_related_rows(
    table: ParsedTable, targets: Array, weights: Array, n_threads: int | None, check_time: Callable[[], None]
) -> RelatedRows:
    """Search the rows that have a weight. `targets` has class indices, or a column for each output."""

    def search_among(rows: Array) -> "_Search":
        vectors = table.vectors if len(rows) == table.rows else [vector[rows] for vector in table.vectors]
        return _Search(table.schema.features, vectors, targets[rows], n_threads, check_time)

    rows = np.flatnonzero(weights)
    search = search_among(rows)
    interpolated = rows[search.interpolated()]
    if len(interpolated):
        totals = np.bincount(targets, weights)
        weights = weights.copy()
        weights[interpolated] = 0
        weights *= totals[targets] / np.bincount(targets, weights)[targets].clip(np.finfo(float).tiny)
        rows = np.flatnonzero(weights)
        search = search_among(rows)
    entities = search.entities({column: codes[rows] for column, codes in table.identifiers.items()})
    if entities is None and len(interpolated) == 0:
        return RelatedRows(weights, None, None)
    sizes = np.bincount(entities.groups) if entities else np.ones(len(rows))
    names = list(table.schema.kinds)
    report = Report(
        relation=entities.relation if entities else "interpolation",
        columns=[names[column] for column in entities.columns] if entities else [],
        rows=int(sizes[sizes > 1].sum()),
        entities=len(sizes),
        interpolated_rows=len(interpolated),
        known_score=None,
    )
    return RelatedRows(weights, entities and entities.spread(rows, table.rows), report)


class _Search:
    """A search among some rows."""

    def __init__(
        self,
        features: Sequence[Feature],
        vectors: Sequence[Array],
        targets: Array,
        n_threads: int | None,
        check_time: Callable[[], None],
    ) -> None:
        self._features = features
        self._vectors = vectors
        self._targets = targets if targets.ndim == 1 else np.column_stack(list(map(_standardized, targets.T)))
        self._n_threads = n_threads
        self._check_time = check_time

    def interpolated(self) -> Array:
        """Tell which rows of a classifier's table were made by interpolating between others of their class."""
        if self._targets.ndim > 1 or not neighbors.has_enough_rows(len(self._targets)):
            return np.zeros(len(self._targets), bool)
        numbers = [vector for feature, vector in zip(self._features, self._vectors, strict=True) if not feature.levels]
        # Oversamplers refuse gaps, and round the columns that held integers.
        numbers = [vector for vector in numbers[:_MOST_DIMENSIONS] if (abs(vector) < 1e15).all()]
        exact = [vector for vector in numbers if _has_all_digits(vector)]
        if len(exact) < 2:
            return np.zeros(len(self._targets), bool)
        raw = np.column_stack([(vector - vector.mean()).astype(np.float32) for vector in numbers])
        searches = [self._neighbors, neighbors.Neighbors(raw, self._n_threads, self._check_time)]
        return neighbors.interpolated(searches, np.column_stack(exact), self._targets)

    def entities(self, identifiers: Mapping[int, Array]) -> Entities | None:
        """Return the entities, if rows share any. `identifiers` has the codes of columns that give no feature."""
        if len(self._targets) <= LEAST_ENTITIES:
            return None
        found = next((each for each in self._candidates(identifiers) if self._can_be_held_out(each.groups)), None)
        if found and found.relation == "copies" and np.gcd.reduce(np.bincount(found.groups)) > 1:
            return replace(found, key=())  # The whole table was repeated, which is no sign that its rows will recur.
        return found

    def _candidates(self, identifiers: Mapping[int, Array]) -> Iterator[Entities]:
        """Yield the ways in which rows are related, from the likeliest to matter."""
        codes, sources = self._codes()
        table = KeySearch(codes, self._check_time)
        target_codes = _numbered(self._targets if self._targets.ndim == 1 else self._targets.sum(axis=1))
        copies = [table.whole] if table.has_copies(target_codes) else []
        # Copies would pass for relatives under any key.
        rows = np.sort(table.whole.examples) if copies else np.arange(len(self._targets))
        distinct = table
        if copies:
            distinct = KeySearch({column: vector[rows] for column, vector in codes.items()}, self._check_time)

        def targets_are_alike(entities: Array) -> bool:
            return _are_alike(self._residuals[rows], entities)

        def columns_of(key: Key) -> tuple[int, ...]:
            return tuple(sorted(column for each in key.columns for column in sources[each]))

        def recognised_by(keys: Sequence[Key]) -> tuple[tuple[int, ...], Array]:
            # Under a coarser key, a new customer of a known shop would be taken for a known customer.
            finest = next((key for key in reversed(keys) if key.shared >= _MANY_SHARED), keys[0] if keys else None)
            if finest is None:
                return (), np.full(len(self._targets), -1)
            return columns_of(finest), _without_placeholders(finest.entities)

        def by_keys(keys: Sequence[Key]) -> Entities:
            relation: Relation = "copies" if keys[0] is table.whole else "key"
            return Entities(relation, _groups(keys[0].entities), columns_of(keys[0]), *recognised_by(keys))

        nested = [table.key(key.columns) for key in distinct.nested(targets_are_alike)]
        for column, identities in identifiers.items():
            groups = _groups(_gaps_apart(identities))
            is_coarsest = not nested or groups.max() < 1.1 * len(nested[0].sizes)
            if is_coarsest and targets_are_alike(_numbered(groups[rows])):
                yield Entities("key", groups, (column,), *recognised_by(nested + copies))
        if nested and nested[0].shared >= _MANY_SHARED:
            yield by_keys(nested + copies)
        if (clusters := self._near_copies(table.whole)) is not None:
            key, values = recognised_by(copies)
            yield Entities("near copies", _groups(clusters), (), key, values)
        if single := distinct.single(targets_are_alike):
            yield by_keys([table.key(single.columns), *copies])
        if nested:
            yield by_keys(nested + copies)
        if copies:
            yield by_keys(copies)

    def _codes(self) -> tuple[dict[int, Array], dict[int, list[int]]]:
        """Return codes for each column. A category's dummies count as one, and the second dict lists them."""
        rows = len(self._targets)
        codes, sources = dict[int, Array](), dict[int, list[int]]()
        first = -1  # of the last run of dummies
        taken = None  # the rows in which one of them is set
        for feature, vector in zip(self._features, self._vectors, strict=True):
            if feature.column in codes:  # A date's later features follow from its first.
                continue
            self._check_time()
            numbered = np.arange(rows) if _is_nearly_unique(vector) else _numbered(vector)
            is_set = numbered == numbered.max()
            is_dummy = np.mean(is_set | (numbered == 0)) > 0.9
            if is_dummy and taken is not None and np.count_nonzero(taken & is_set) < 0.2 * np.count_nonzero(is_set):
                sources[first].append(feature.column)
                codes[first] = _numbered(codes[first] * (numbered.max() + 1) + numbered)
                taken |= is_set
            else:
                first = feature.column
                taken = is_set if is_dummy else None
                codes[first], sources[first] = numbered, [first]
        return codes, sources

    def _near_copies(self, whole: Key) -> Array | None:
        """Return each row's cluster of near copies. Exact copies count as one row."""
        if not neighbors.has_enough_rows(len(whole.sizes)):
            return None
        if not whole.repeats:
            return neighbors.near_copies(self._neighbors, self._targets)
        search = self._neighbors.among(whole.examples)
        clusters = neighbors.near_copies(search, self._targets[whole.examples])
        return None if clusters is None else clusters[whole.entities]

    def _can_be_held_out(self, groups: Array) -> bool:
        """Tell whether there are enough groups, also in a class: where an entity is a class, it must be trained on."""
        if not LEAST_ENTITIES <= groups.max() + 1 < len(groups):
            return False
        if self._targets.ndim > 1:
            return True
        classes = self._targets.max() + 1
        groups_in_class = np.bincount(np.unique(groups * classes + self._targets) % classes)
        return bool(np.mean(groups_in_class[self._targets] < 3) < 0.1)

    @cached_property
    def _neighbors(self) -> neighbors.Neighbors:
        """The rows as points: numbers are standardised, and each level of a category is a random direction."""
        generator = np.random.default_rng(0)
        columns: list[Array] = []
        for feature, vector in zip(self._features, self._vectors, strict=True):
            self._check_time()
            if feature.levels:
                directions = generator.standard_normal((4, feature.levels)).astype(np.float32)
                columns += list((directions / np.linalg.norm(directions, axis=0))[:, vector])
            else:
                columns.append(_standardized(vector).astype(np.float32))
        points = np.ascontiguousarray(np.array(columns).T)
        if len(columns) > _MOST_DIMENSIONS:  # A random projection keeps distances to within a tenth.
            projection = generator.standard_normal((len(columns), _MOST_DIMENSIONS), np.float32)
            points = kernels.matmul(points, projection, n_threads=self._n_threads)
        return neighbors.Neighbors(points, self._n_threads, self._check_time)

    @cached_property
    def _residuals(self) -> Array:
        """What a linear model leaves of the targets, or of the indicators of the commonest classes."""
        targets = self._targets
        if targets.ndim == 1:
            targets = targets[:, np.newaxis] == np.argsort(-np.bincount(targets), kind="stable")[:8]
        targets = (targets - targets.mean(axis=0)).astype(np.float32)
        points = self._neighbors.points - self._neighbors.points.mean(axis=0)
        products = kernels.matmul(points.T, np.hstack([points, targets]), n_threads=self._n_threads).astype(float)
        gram, moments = np.hsplit(products, [points.shape[1]])
        gram += (1e-3 * gram.diagonal().max() + 1) * np.eye(len(gram))
        slopes = linalg.solve(gram, moments).astype(np.float32)
        residuals = targets - kernels.matmul(points, slopes, n_threads=self._n_threads)
        return np.column_stack(list(map(_standardized, residuals.T.astype(float)))).clip(-3, 3)


def _are_alike(residuals: Array, entities: Array) -> bool:
    """Tell whether an entity's residuals are more like each other than like those of the next entity.

    The rows that share a value of a measurement are alike too, but so are those with the next value.
    """
    sizes = np.bincount(entities)
    shared = sizes > 1
    row_squares = (residuals**2).sum(axis=1)
    if np.count_nonzero(shared) < LEAST_ENTITIES / 2 or not row_squares.any():
        return False
    sums = np.column_stack([np.bincount(entities, column)[shared] for column in residuals.T])
    squares, sizes = np.bincount(entities, row_squares)[shared], sizes[shared]
    means = sums / sizes[:, np.newaxis]
    within = ((sums**2).sum(axis=1) - squares) / (sizes * (sizes - 1))
    excess = (within - (means * np.roll(means, 1, axis=0)).sum(axis=1)) / row_squares.mean()
    return bool(excess.mean() > max(_LEAST_CORRELATION, _LEAST_Z_SCORE * excess.std() / len(excess) ** 0.5))


def _standardized(vector: Array) -> Array:
    """Scale to a deviation of 1, in such a way that a few wild values set no scale. A gap reads as the median."""
    sample = vector[:: len(vector) // 2048 + 1]
    sample = sample[np.isfinite(sample)]
    if len(sample) == 0:
        return np.zeros(len(vector))
    size = abs(sample).max() or 1
    low, median, high = np.quantile(sample / size, [0.01, 0.5, 0.99])
    deviation = (sample / size).clip(low, high).std() or (sample / size).std() or 1
    with np.errstate(over="ignore", under="ignore"):
        scaled: Array = ((vector / size - median) / deviation).clip(-100, 100)
    return np.where(np.isnan(scaled), 0, scaled)


def _has_all_digits(vector: Array) -> bool:
    """Tell whether some values were computed, and not written down with a few decimals."""
    return bool((vector != np.round(vector, 5)).any())


def _is_nearly_unique(vector: Array) -> bool:
    """Tell, in a tenth of the time of numbering them, whether too few values are equal to matter."""
    ordered = np.sort(vector)
    return bool(np.mean(ordered[1:] > ordered[:-1]) > 0.995)


def _numbered(vector: Array) -> Array:
    return np.unique(vector, return_inverse=True)[1]


def _without_placeholders(entities: Array) -> Array:
    return np.where(np.bincount(entities)[entities] > max(_LARGEST_ENTITY * len(entities), 50), -1, entities)


def _gaps_apart(codes: Array) -> Array:
    """Renumber the codes from 0, and give each row that has -1 a number of its own."""
    return _numbered(np.where(codes < 0, -1 - np.arange(len(codes)), codes))


def _groups(entities: Array) -> Array:
    return _gaps_apart(_without_placeholders(entities))

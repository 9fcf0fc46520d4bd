"""A training table, read once: what each column is, and its vectors."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Self

import numpy as np

from fusedmlp._columns import spelling
from fusedmlp._columns.categories import FIRST_LEVEL, RARE, Category
from fusedmlp._columns.cells import Cells, Vector
from fusedmlp._columns.drift import Profile
from fusedmlp._columns.embeddings import Embedding
from fusedmlp._columns.frames import Frame, listed, open_frame
from fusedmlp._columns.inference import PRESENCE, Column, Ignored, infer
from fusedmlp._columns.schema import Feature, Schema
from fusedmlp._columns.text import Text, may_be_text
from fusedmlp._columns.times import Datetime
from fusedmlp._errors import ArgumentError
from fusedmlp._utils import checks


@dataclass(frozen=True)
class ParsedTable:
    """Columns go by their positions in the table."""

    schema: Schema
    rows: int
    vectors: list[Vector]  # one for each of the schema's features
    declared: frozenset[int]  # the columns that `categorical_features` mentions
    identifiers: dict[int, Vector]  # for the columns ignored as identifiers: a code for each value, and -1 for a gap
    doubtful: dict[int, Vector]  # the same for text that is read as numbers, but may be an identifier
    texts: dict[int, Cells]  # the columns that may be free text, which only the target can tell

    @classmethod
    def read(cls, X: Any, categorical_features: Any = None, between_columns: Callable[[], None] | None = None) -> Self:
        """Decide what each column of a training table is, and read it.

        Parameters
        ----------
        X : data frame, 2D array or list of rows
            The training rows.
        categorical_features : list, boolean mask or dict, optional
            Names or positions of columns that are categories whatever their type. In a dict, False marks a column
            that is not one. The rest are inferred.
        between_columns : callable, optional
            Called after each column. It may raise, to stop the reading.
        """
        frame = open_frame("X", X)
        for count, what in ((frame.rows, "sample"), (frame.width, "feature")):
            if not count:
                shape = (frame.rows, frame.width)
                raise ArgumentError(f"X has 0 {what}(s) (shape={shape}) while a minimum of 1 is required.")
        frame.require_split()
        frame.find(frame.headings or (), ())  # refuses a repeated heading
        forced = _forced(frame, categorical_features)
        columns, vectors, identifiers, doubtful, texts = [], [], {}, {}, {}
        for position in range(frame.width):
            cells = frame.column(position, may_hold_vectors=True)
            column, its_vectors, may_be_identifier = infer(cells, forced.get(position))
            columns.append(column)
            vectors += its_vectors
            if column in (Ignored("identifier"), PRESENCE):
                identifiers[position] = _identities(cells)
            elif may_be_identifier:
                doubtful[position] = _identities(cells)
            if position not in forced and may_be_text(cells):
                texts[position] = cells
            if between_columns:
                between_columns()
        schema = Schema(tuple(columns), frame.headings if frame.is_named else None)
        schema = replace(schema, profiles=_profiles(schema, schema.features, vectors))
        return cls(schema, frame.rows, vectors, frozenset(forced), identifiers, doubtful, texts).with_some_feature()

    def vectors_of(self, position: int) -> list[Vector]:
        """Return one column's vectors."""
        pairs = zip(self.schema.features, self.vectors, strict=True)
        return [vector for feature, vector in pairs if feature.column == position]

    def without(self, positions: Collection[int], reason: str = "identifier") -> Self:
        """Return the table with these columns ignored."""
        if not positions:
            return self
        schema, identifiers = self.schema, dict(self.identifiers)
        for feature, vector in zip(schema.features, self.vectors, strict=True):
            if feature.column in positions:
                identifiers[feature.column] = self.doubtful.get(feature.column, identities_of(vector))
        kept = [i for i, feature in enumerate(schema.features) if feature.column not in positions]
        columns = tuple(Ignored(reason) if i in positions else column for i, column in enumerate(schema.columns))
        schema = Schema(columns, schema.names, schema.profiles and tuple(schema.profiles[i] for i in kept))
        vectors = [self.vectors[i] for i in kept]
        return replace(self, schema=schema, vectors=vectors, identifiers=identifiers).with_some_feature()

    def with_column(self, position: int, column: Column, *vectors: Vector) -> Self:
        """Return the table with another reading of a column."""
        old = self.schema
        start = sum(feature.column < position for feature in old.features)
        end = sum(feature.column <= position for feature in old.features)
        schema = Schema((*old.columns[:position], column, *old.columns[position + 1 :]), old.names)
        own, profiles = _profiles(schema, schema.features[start : start + len(vectors)], vectors), old.profiles or ()
        schema = replace(schema, profiles=profiles[:start] + own + profiles[end:])
        return replace(self, schema=schema, vectors=[*self.vectors[:start], *vectors, *self.vectors[end:]])

    def with_some_feature(self) -> Self:
        """Refuse a table that has no feature, unless it may have text. A constant then stands in until that is read."""
        if self.vectors:
            return self
        for position in self.texts:
            if self.schema.columns[position] == Ignored("identifier"):
                return self.with_column(position, Category((), has_missing=False), np.full(self.rows, RARE, np.int32))
        _refuse(self.schema, self.rows)


def _profiles(schema: Schema, features: Sequence[Feature], vectors: Sequence[Vector]) -> tuple[Profile, ...]:
    def profile(feature: Feature, vector: Vector) -> Profile:
        column = schema.columns[feature.column]
        if not feature.levels:
            return Profile.of_numbers(vector, has_scale=not isinstance(column, Datetime | Text | Embedding))
        of_codes = Profile.of_codes(vector, feature.levels)
        return replace(of_codes, unseen=1.0) if isinstance(column, Text) else of_codes

    return tuple(map(profile, features, vectors))


def identities_of(vector: Vector) -> Vector:
    """Return a code for each different value of a feature. A gap or a rare level gets -1."""
    if vector.dtype.kind == "i":
        return np.where(vector < FIRST_LEVEL, -1, vector - FIRST_LEVEL)
    return np.where(np.isnan(vector), -1, np.unique(vector, return_inverse=True)[1])


def _identities(cells: Cells) -> Vector:
    cells = cells.labelled()
    codes = [-1 if label.lower() in spelling.GAPS else i for i, label in enumerate(cells.values)]
    return cells.spread(np.array(codes, np.int32), -1)


def _refuse(schema: Schema, rows: int) -> NoReturn:
    reasons: dict[str, list[str | int]] = {}
    for key, kind in schema.kinds.items():
        reasons.setdefault(kind, []).append(key)
    found = "; ".join(f"{listed(keys)} ({kind})" for kind, keys in reasons.items())
    advice = "Add a column that varies, and whose values are numbers, dates or labels that recur."
    if counters := reasons.get("ignored: row number"):
        advice += f" If {counters[0]!r} is a measurement, fit with categorical_features={{{counters[0]!r}: False}}."
    raise ArgumentError(f"X has no column to learn from in its {rows} sample{'s' * (rows > 1)}: {found}. {advice}")


def _forced(frame: Frame, choice: Any) -> dict[int, bool]:
    """Turn `categorical_features` into whether each position that it mentions is a category."""
    name = "categorical_features"
    if choice is None:
        return {}
    if isinstance(choice, Mapping):
        return {_position(frame, key): checks.flag(f"{name}[{key!r}]", value) for key, value in choice.items()}
    if isinstance(choice, str | bytes) or not np.iterable(choice):
        checks.refuse(name, choice, "None, a list of names or positions, a boolean mask or a dict")
    keys = list(choice)
    if not keys or not all(isinstance(key, bool | np.bool_) for key in keys):
        return {_position(frame, key): True for key in keys}
    if len(keys) != frame.width:
        checks.refuse(name, keys, f"a mask with a value for each of the {frame.width} columns")
    return {i: True for i, key in enumerate(keys) if key}


def _position(frame: Frame, key: Any) -> int:
    name = "A column in categorical_features"
    headings = frame.headings or ()
    if isinstance(key, str):
        if not headings:
            checks.refuse(name, key, "a position, as X has no names")
        try:
            return frame.find([key], ())[0]
        except ArgumentError as error:
            raise ArgumentError(f"{name} cannot be found: {error}") from None
    if str(key) in headings and headings.index(str(key)) != key:
        raise ArgumentError(f"{name} is {key}, which may be a name or a position. Give the name as text: '{key}'.")
    return checks.integer(name, key, 0, frame.width - 1)

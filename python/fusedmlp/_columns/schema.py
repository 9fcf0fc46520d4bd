"""What each column of a table is, and reading other tables in the same way."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from fusedmlp._columns.categories import Category
from fusedmlp._columns.cells import Cells, Vector
from fusedmlp._columns.drift import FEWEST_ROWS, Profile
from fusedmlp._columns.embeddings import Embedding
from fusedmlp._columns.frames import Frame, open_frame
from fusedmlp._columns.inference import Column, Ignored, UsedColumn
from fusedmlp._columns.one_row import CellReader
from fusedmlp._columns.quantities import NumberWithText
from fusedmlp._columns.text import Text
from fusedmlp._columns.times import Datetime
from fusedmlp._errors import ArgumentError, warn_caller

_MOST_NAMED = 10  # columns in a warning


@dataclass(frozen=True)
class Feature:
    """One vector: float64 with NaN for missing if `levels` is 0, and otherwise int32 codes in `range(levels)`."""

    name: str
    levels: int
    column: int  # the position in the table of the column that it comes from
    is_coordinate: bool = False  # of an embedding
    is_score: bool = False  # of a text, and so out of fold in the training rows


@dataclass(frozen=True)
class Schema:
    """How to read a table: a description of each column, and their names if they had any."""

    columns: tuple[Column, ...]
    names: tuple[str, ...] | None
    profiles: tuple[Profile, ...] | None = None  # of each feature, by which batches are judged

    @property
    def n_columns(self) -> int:
        """The number of columns in training, ignored ones included."""
        return len(self.columns)

    @property
    def kinds(self) -> dict[str | int, str]:
        """A word or two on how each column is read, by its name or else its position."""
        return {self.names[i] if self.names else i: column.kind for i, column in enumerate(self.columns)}

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """The vectors that `read` gives, in order."""
        features = []
        for i, column in enumerate(self.columns):
            name = self.names[i] if self.names else f"x{i}"
            if isinstance(column, Datetime):
                features += [Feature(f"{name} ({part})", 0, i) for part in column.parts]
            elif isinstance(column, NumberWithText):
                features += [Feature(f"{name} (number {slot + 1})", 0, i) for slot in range(column.count)]
                features += [Feature(f"{name} (text)", column.forms.n_codes, i)] if column.forms else []
            elif isinstance(column, Text):
                features += [Feature(name, column.category.n_codes, i)] if column.category else []
                scores = range(len(column.intercepts))
                features += [Feature(f"{name} (score {score + 1})", 0, i, is_score=True) for score in scores]
            elif isinstance(column, Embedding):
                features += [Feature(f"{name}[{axis}]", 0, i, is_coordinate=True) for axis in range(column.width)]
            elif not isinstance(column, Ignored):
                features.append(Feature(name, column.n_codes if isinstance(column, Category) else 0, i))
        return tuple(features)

    @cached_property
    def used(self) -> dict[int, UsedColumn]:
        """The columns that are not ignored, by their positions."""
        return {i: column for i, column in enumerate(self.columns) if not isinstance(column, Ignored)}

    @cached_property
    def _own_positions(self) -> list[int] | None:
        """Where the used columns are in a table with training's very headings, unless two of those are equal."""
        return list(self.used) if self.names and len(set(self.names)) == self.n_columns else None

    @cached_property
    def cell_readers(self) -> list[CellReader]:
        """One for each used column."""
        return list(map(CellReader, self.used.values()))

    def read(self, X: Any, name: str = "X", reader: str = "Schema") -> "Vectors":
        """Find the columns of a table now, and return an iterable that reads a vector for each feature.

        Errors call the table `name`, and what expects it `reader`. Those about values are raised on iteration, which
        ends with a warning if some column is plainly unlike training's.
        """
        frame = open_frame(name, X)
        if self._own_positions and frame.headings == self.names:
            return Vectors(self, frame, self._own_positions)
        used = self.used
        if frame.headings is not None and (names := self._names_to_find(frame)):
            positions = frame.find([names[i] for i in used], names)
        elif frame.width == self.n_columns:
            positions = list(used)
            if self.names:
                # It starts as scikit-learn's own does, for the sake of the filters that people have for that.
                warn_caller(
                    f"{name} does not have valid feature names, but {reader} was fitted with feature names. Its "
                    "columns are taken in the order of feature_names_in_. Pass a data frame to have them found by name."
                )
        else:
            frame.require_split()
            raise ArgumentError(
                f"{name} has {frame.width} features, but {reader} is expecting {self.n_columns} features as input."
            )
        return Vectors(self, frame, positions)

    def _names_to_find(self, frame: Frame) -> tuple[str, ...] | None:
        """Return the columns' names, or None if this frame's are to be taken by position."""
        names, headings = self.names or tuple(map(str, range(self.n_columns))), set(frame.headings or ())
        # The 0, 1, 2... that pandas gives to an array count as names only where such names are looked for.
        is_by_name = (frame.is_named or not headings.isdisjoint(names)) if self.names else headings == set(names)
        return names if is_by_name else None


@dataclass(frozen=True)
class Vectors:
    """A table whose columns have been found. Iterating reads them, one at a time, into new arrays."""

    _schema: Schema
    _frame: Frame
    _positions: list[int]  # in the frame, of the used columns

    @property
    def rows(self) -> int:
        """The length of each vector."""
        return self._frame.rows

    def cells(self, index: int) -> Cells:
        """Return one of the used columns as the table has it."""
        return self._frame.column(self._positions[index], may_hold_vectors=True)

    def only_row(self) -> list[float]:
        """Return each feature's number or code for a table of one row, much sooner than iterating would."""
        frame, values = self._frame, list[float]()
        row = frame.first_row()
        for reader, position in zip(self._schema.cell_readers, self._positions, strict=True):
            cell = row[position]
            if type(cell) is float and reader.takes_numbers:  # In a wide row of numbers, the calls would be most of it.
                values.append(cell)
            else:
                values += reader.read(cell, frame, position)
        return values

    def __iter__(self) -> Iterator[Vector]:
        profiles = iter(self._schema.profiles) if self._schema.profiles and self.rows >= FEWEST_ROWS else None
        complaints = []
        for column, position in zip(self._schema.used.values(), self._positions, strict=True):
            cells = self._frame.column(position, isinstance(column, Embedding))
            for i, vector in enumerate(column.read(cells)):
                profile = profiles and next(profiles)
                # A column's later features, such as a date's parts, would only repeat the first one's complaint.
                if profile and i == 0 and (complaint := profile.complaint(vector)):
                    complaints.append(f"Column {cells.origin.key!r} {complaint}.")
                yield vector
        if complaints:
            more = f" So are {len(complaints) - _MOST_NAMED} more columns unlike it." * (len(complaints) > _MOST_NAMED)
            warn_caller(
                f"{self._frame.name} is unlike the training table, so its predictions may be poor. "
                f"{' '.join(complaints[:_MOST_NAMED])}{more} Check how it was read, joined and converted."
            )

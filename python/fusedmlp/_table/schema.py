"""What each column of a table is, learnt once from the training rows and applied to any others."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from fusedmlp import _checks
from fusedmlp._errors import ArgumentError
from fusedmlp._table import spelling
from fusedmlp._table.categories import FIRST_LEVEL, RARE, Category
from fusedmlp._table.cells import Cells, Vector
from fusedmlp._table.frames import Frame, open_frame
from fusedmlp._table.quantities import Datetime, Duration, Number
from fusedmlp._table.readings import Parser, Readings, scan

# Text is an identifier if this share of its rows hold rare levels.
_IDENTIFIER_SHARE = 0.95
# With this many distinct numbers, a few words among them do not make a column a category.
_MANY_NUMBERS = 20


@dataclass(frozen=True)
class Feature:
    """One vector: float64 with NaN for missing if `levels` is 0, and otherwise int32 codes in `range(levels)`."""

    name: str
    levels: int


@dataclass(frozen=True)
class Ignored:
    """A column that gives no feature, and is never looked at again."""

    reason: str  # "empty", "constant" or "identifier"

    @property
    def kind(self) -> str:
        """Say so, and why."""
        return f"ignored: {self.reason}"


Quantity = Number | Datetime | Duration
Column = Quantity | Category | Ignored

_QUANTITIES: dict[Parser, type[Quantity]] = {
    spelling.number: Number,
    spelling.moment: Datetime,
    spelling.duration: Duration,
}


@dataclass(frozen=True)
class Vectors:
    """A table whose columns have been found. Iterating reads them, one at a time, into new arrays."""

    _frame: Frame
    _sources: list[tuple[Quantity | Category, int]]

    @property
    def rows(self) -> int:
        """The length of each vector."""
        return self._frame.rows

    def __iter__(self) -> Iterator[Vector]:
        for column, position in self._sources:
            yield from column.read(self._frame.column(position))


@dataclass(frozen=True)
class Schema:
    """How to read a table: a description of each column, and their names if they had any."""

    columns: tuple[Column, ...]
    names: tuple[str, ...] | None

    @classmethod
    def infer(cls, X: Any, categorical_features: Any = None) -> Self:
        """Decide what each column of a training table is.

        Parameters
        ----------
        X : data frame, 2D array or list of rows
            The training rows.
        categorical_features : list, boolean mask or dict, optional
            Names or positions of columns that are categories whatever their type. In a dict, False marks a column
            that is not one. The rest are inferred.
        """
        frame = open_frame("X", X)
        for count, what in ((frame.rows, "sample"), (frame.width, "feature")):
            if not count:
                shape = (frame.rows, frame.width)
                raise ArgumentError(f"X has 0 {what}(s) (shape={shape}) while a minimum of 1 is required.")
        frame.require_split()
        frame.find(frame.headings or (), ())  # refuses a repeated heading
        forced = _forced(frame, categorical_features)
        columns = tuple(_infer(frame.column(i), forced.get(i)) for i in range(frame.width))
        return cls(columns, frame.headings if frame.is_named else None)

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
                features += [Feature(f"{name} ({part})", 0) for part in column.parts]
            elif not isinstance(column, Ignored):
                features.append(Feature(name, FIRST_LEVEL + len(column.levels) if isinstance(column, Category) else 0))
        return tuple(features)

    def read(self, X: Any, name: str = "X", reader: str = "Schema") -> Vectors:
        """Find the columns of a table now, and return an iterable that reads a vector for each feature.

        Errors call the table `name`, and what expects it `reader`. Those about values are raised on iteration.
        """
        frame = open_frame(name, X)
        used = {i: column for i, column in enumerate(self.columns) if not isinstance(column, Ignored)}
        names = self.names or tuple(map(str, range(self.n_columns)))
        headings = set(frame.headings or ())
        # The 0, 1, 2... that pandas gives to an array count as names only where such names are looked for.
        if (frame.is_named or not headings.isdisjoint(names)) if self.names else headings == set(names):
            positions = frame.find([names[i] for i in used], names)
        elif frame.width == self.n_columns:
            positions = list(used)
        else:
            frame.require_split()
            raise ArgumentError(
                f"{name} has {frame.width} features, but {reader} is expecting {self.n_columns} features as input."
            )
        return Vectors(frame, list(zip(used.values(), positions, strict=True)))


def _forced(frame: Frame, choice: Any) -> dict[int, bool]:
    """Turn `categorical_features` into whether each position that it mentions is a category."""
    name = "categorical_features"
    if choice is None:
        return {}
    if isinstance(choice, Mapping):
        return {_position(frame, key): _checks.flag(f"{name}[{key!r}]", value) for key, value in choice.items()}
    if isinstance(choice, str | bytes) or not np.iterable(choice):
        _checks.refuse(name, choice, "None, a list of names or positions, a boolean mask or a dict")
    keys = list(choice)
    if not keys or not all(isinstance(key, bool | np.bool_) for key in keys):
        return {_position(frame, key): True for key in keys}
    if len(keys) != frame.width:
        _checks.refuse(name, keys, f"a mask with a value for each of the {frame.width} columns")
    return {i: True for i, key in enumerate(keys) if key}


def _position(frame: Frame, key: Any) -> int:
    name = "A column in categorical_features"
    headings = frame.headings or ()
    if isinstance(key, str):
        if not headings:
            _checks.refuse(name, key, "a position, as X has no names")
        try:
            return frame.find([key], ())[0]
        except ArgumentError as error:
            raise ArgumentError(f"{name} cannot be found: {error}") from None
    if str(key) in headings and headings.index(str(key)) != key:
        raise ArgumentError(f"{name} is {key}, which may be a name or a position. Give the name as text: '{key}'.")
    return _checks.integer(name, key, 0, frame.width - 1)


def _infer(cells: Cells, is_category: bool | None) -> Column:
    # A constant is of no use, so it is not worth an error about what it means.
    if is_category or (cells.categorical and is_category is None) or cells.is_constant:
        return _category(cells, declared=True)
    lenient = is_category is False
    most_strays = len(cells.values) if lenient else max(3, len(cells.values) // 10)
    best: tuple[int, type[Quantity], Readings] | None = None
    for parse, quantity in _QUANTITIES.items():
        readings = scan(cells, parse, most_strays=most_strays)
        found = int(readings.present().sum())
        if len(readings.strays) <= most_strays and found > (best[0] if best else 0):
            best = found, quantity, readings
        if not readings.strays:
            break

    if best is None and lenient and readings.strays:
        cells.refuse(readings.strays[0], "and no number or date, so categorical_features cannot be False for it.")
    if best is None or not (lenient or _is_quantity(best[2])):
        return _category(cells, declared=False)
    _, quantity, readings = best
    column = quantity.learn(readings, lenient)
    values = next(column.finish(readings))
    return Ignored("constant") if (values == values[0]).all() else column


def _is_quantity(readings: Readings) -> bool:
    """Tell numbers or dates, with any stray words to be refused, from labels such as 1, 2, 3 and "4 or more"."""
    if not readings.strays:
        return True
    counts, present = readings.cells.counts(), readings.present()
    strays = counts[readings.strays]
    return bool(present.sum() >= _MANY_NUMBERS or (strays.max() == 1 and counts[present].sum() >= 4 * len(strays)))


def _category(cells: Cells, declared: bool) -> Category | Ignored:
    cells = cells.distinct()
    column = Category.learn(cells)
    (codes,) = column.read(cells)
    is_constant = (codes == codes[0]).all()
    if len(codes) > 1 and np.mean(codes == RARE) >= (1 if declared else _IDENTIFIER_SHARE):
        return Ignored("identifier")
    if is_constant:
        return Ignored("empty" if column.has_missing else "constant")
    return column

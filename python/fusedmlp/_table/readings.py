"""A whole column read under both of two conventions, and the choice between them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusedmlp._table import spelling
from fusedmlp._table.cells import Cells, Vector

Parser = Callable[[str], spelling.Reading | None]

_DTYPE_KINDS: dict[Parser, str] = {spelling.number: "biuf", spelling.moment: "M", spelling.duration: "m"}


@dataclass(frozen=True)
class Readings:
    """What a parser made of each of a column's values."""

    cells: Cells
    first: Vector  # under the first convention; NaN if missing or unreadable
    second: Vector
    marks: Vector | str  # each value's, or one for all
    strays: list[int]  # the places of values that are neither readable nor missing

    def present(self) -> Vector:
        """Tell which values were read."""
        return np.asarray(~(np.isnan(self.first) & np.isnan(self.second)))

    def ambiguous(self) -> Vector:
        """Find the places of the values that the two conventions read differently."""
        return np.flatnonzero((self.first < self.second) | (self.first > self.second))

    def shown(self) -> set[int]:
        """Find the conventions, 0 or 1, that some value needs."""
        first, second = np.isnan(self.first), np.isnan(self.second)
        return {i for i, needed in enumerate((second & ~first, first & ~second)) if needed.any()}

    def commonest_mark(self) -> str:
        """Find the mark that most values have, of those that have one."""
        if isinstance(self.marks, str):
            return self.marks
        marks, counts = np.unique(self.marks[self.marks != ""], return_counts=True)
        return str(marks[counts.argmax()]) if len(marks) else ""

    def refuse_any(self, wrong: Any, why: str) -> None:
        """Raise an error about the first value that was read and is `wrong`."""
        if wrong is not False and len(places := np.flatnonzero(wrong & self.present())):
            self.cells.refuse(places[0], why)

    def settle(self, convention: int | None, why: str) -> Vector:
        """Return a number for each row.

        A value that can be read one way is read so. One that can be read both ways takes the convention, unless
        another value breaks it. So other rows can turn a value into an error, but never into another value.
        """
        values = self.first
        if self.second is not self.first:
            if len(ambiguous := self.ambiguous()) and (convention is None or self.shown() - {convention}):
                self.cells.refuse(ambiguous[0], why)
            preferred, other = (self.second, self.first) if convention else (self.first, self.second)
            values = np.where(np.isnan(preferred), other, preferred)
        return self.cells.spread(values, math.nan)


def scan(cells: Cells, parse: Parser, *, most_strays: float = math.inf, plain: bool = True) -> Readings:
    """Parse a column, giving up after `most_strays`. With `plain`, try first whether it is all in Python's notation."""
    values = cells.values
    if values.dtype.kind in _DTYPE_KINDS[parse]:
        numbers = _typed(values)
        return Readings(cells, numbers, numbers, spelling.ZONED if cells.aware else "", [])
    if values.dtype != object:
        nothing = np.full(len(values), math.nan)
        return Readings(cells, nothing, nothing, "", np.flatnonzero(~np.isnan(_typed(values)))[:1].tolist())
    if plain and parse is spelling.number:
        try:
            numbers = np.fromiter(map(_plain, values), np.float64, len(values))
            return Readings(cells, numbers, numbers, "", [])
        except ValueError:
            pass

    missing = (math.nan, math.nan, "")
    readings, strays = [missing] * len(values), []
    for place, value in enumerate(values):
        if isinstance(value, str):
            text = spelling.tidy(value)
            reading = missing if text.lower() in spelling.GAPS else parse(text)
        else:
            reading = missing if value is None else (value, value, "") if parse is spelling.number else None
        if reading is not None:
            readings[place] = reading
            continue
        strays.append(place)
        if len(strays) > most_strays:
            break
    first, second, marks = ([reading[i] for reading in readings] for i in range(3))
    return Readings(
        cells, np.array(first, float), np.array(second, float), np.array(marks) if any(marks) else "", strays
    )


def _typed(values: Vector) -> Vector:
    if values.dtype.kind not in "mM":
        return values.astype(np.float64)
    # By way of microseconds, as text is, so that both give the same bits.
    microseconds = values.astype(f"{values.dtype.kind}8[us]").view(np.int64)
    return np.where(np.isnat(values), math.nan, microseconds / 1e6)


def _plain(value: Any) -> float:
    if not isinstance(value, str):
        return math.nan if value is None else float(value)
    try:
        return float(value.replace("_", "?"))  # Python alone takes 1_2 for twelve
    except ValueError:
        if value.strip().lower() in spelling.GAPS:
            return math.nan
        raise

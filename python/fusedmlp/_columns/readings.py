"""A whole column read under both of two conventions, and the choice between them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusedmlp._columns import spelling
from fusedmlp._columns.cells import Cells, Vector

# A value under each of two conventions, NaN where it breaks one, and a mark, such as a number's unit.
# The conventions are a decimal point and a decimal comma, day first and month first, or h:mm and m:ss.
Reading = tuple[float, float, str]
Parser = Callable[[str], Reading | None]
# The marks of a moment that is known in UTC, and of one in GMT, which is also what a British clock shows in winter.
ZONED, GMT = "ZONED", "GMT"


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
        return {i for i, other in enumerate((self.second, self.first)) if (np.isnan(other) & self.present()).any()}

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


def scan(cells: Cells, parse: Parser, kind: str) -> Readings:
    """Read a column of text with a parser of dates or times, or else one whose NumPy type should be of this kind."""
    values = cells.values
    if values.dtype != object:
        nothing = np.full(len(values), math.nan)
        if values.dtype.kind != kind:
            return Readings(cells, nothing, nothing, "", np.flatnonzero(values == values).tolist())
        # By way of microseconds, as text is, so that both give the same bits.
        seconds = np.where(np.isnat(values), nothing, values.astype(f"{kind}8[us]").view(np.int64) / 1e6)
        return Readings(cells, seconds, seconds, ZONED * cells.aware, [])
    readings, strays = [(math.nan, math.nan, "")] * len(values), []
    for place, value in enumerate(values):
        if value is not None and not spelling.is_gap(text := spelling.tidy(str(value))):
            if isinstance(value, str) and len(text) <= spelling.LONGEST_PARSED and (reading := parse(text)):
                readings[place] = reading
            else:
                strays.append(place)
    first, second, marks = ([reading[i] for reading in readings] for i in range(3))
    return Readings(cells, np.array(first), np.array(second), np.array(marks) if any(marks) else "", strays)


def plain_numbers(cells: Cells) -> Vector | None:
    """Return a number for each value if all are in Python's own notation, which is the quickest to read."""
    try:
        return np.fromiter(map(_plain, cells.values), np.float64, len(cells.values))
    except ValueError:
        return None


def _plain(value: Any) -> float:
    if not isinstance(value, str):
        return math.nan if value is None else float(value)
    try:
        # Python alone takes 1_2 for twelve.
        return float(value.replace("_", "?") if len(value) <= spelling.LONGEST_PARSED else "too long")
    except ValueError:
        if value.strip().lower() in spelling.GAPS:
            return math.nan
        raise

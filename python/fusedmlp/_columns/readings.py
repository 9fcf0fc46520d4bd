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


def typed(cells: Cells, kinds: str, mark: str = "") -> Readings:
    """Read a column that has a NumPy type. If that is not of these kinds, the first value is a stray."""
    values = cells.values
    if values.dtype.kind in "mM":
        # By way of microseconds, as text is, so that both give the same bits.
        microseconds = values.astype(f"{values.dtype.kind}8[us]").view(np.int64)
        numbers = np.where(np.isnat(values), math.nan, microseconds / 1e6)
    else:
        numbers = values.astype(np.float64)
    if values.dtype.kind in kinds:
        return Readings(cells, numbers, numbers, mark, [])
    nothing = np.full(len(values), math.nan)
    return Readings(cells, nothing, nothing, "", np.flatnonzero(~np.isnan(numbers))[:1].tolist())


def scan(cells: Cells, parse: Parser, most_strays: float = math.inf) -> Readings:
    """Parse a column of objects, giving up after `most_strays`."""
    missing = (math.nan, math.nan, "")
    readings, strays = [missing] * len(cells.values), []
    for place, value in enumerate(cells.values):
        text = spelling.tidy(value) if isinstance(value, str) else None
        if value is None or (text is not None and spelling.is_gap(text)):
            continue
        if text and len(text) <= spelling.LONGEST_PARSED and (reading := parse(text)):
            readings[place] = reading
            continue
        strays.append(place)
        if len(strays) > most_strays:
            break
    first, second, marks = ([reading[i] for reading in readings] for i in range(3))
    return Readings(
        cells, np.array(first, float), np.array(second, float), np.array(marks) if any(marks) else "", strays
    )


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

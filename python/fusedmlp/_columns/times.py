"""Columns of dates, and of lengths of time."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from fusedmlp._columns import dates
from fusedmlp._columns.cells import Cells, Vector
from fusedmlp._columns.readings import GMT, ZONED, Readings, scan

DAY = 86_400
ORDERS = ("day first", "month first")
_PACKED = re.compile(r"^(\d{4})(\d\d)(\d\d)$")


@dataclass(frozen=True)
class Duration:
    """A column of lengths of time or times of day, in seconds."""

    kind: ClassVar[str] = "time"
    parser: ClassVar = (dates.duration, "m")  # the arguments of `scan`
    lenient: bool = False  # a value that cannot be read is missing, rather than an error
    minutes_first: bool = False  # 59:30 is minutes and seconds, and not hours and minutes

    @classmethod
    def learn(cls, readings: Readings, lenient: bool) -> Self:
        """Describe a training column."""
        # Race results leave out an hour of 0: as hours, their short times would be longer than all the others.
        short, full = readings.first[readings.ambiguous()], readings.first[readings.first == readings.second]
        return cls(lenient, bool(len(short) and len(full) and np.median(short) > max(full.max(), DAY / 4)))

    def read(self, cells: Cells) -> Iterator[Vector]:
        """Yield the seconds."""
        readings = cells.once(scan, *self.parser)
        cells.refuse_strays(readings.strays, "a time such as 13:45:00", self.lenient)
        yield cells.spread(readings.second if self.minutes_first else readings.first, np.nan)


def _day_of(period: str, seconds: Vector) -> Vector:
    days = np.nan_to_num(np.floor(seconds / DAY)).astype(np.int64).view("M8[D]")
    return np.where(np.isnan(seconds), np.nan, (days - days.astype(f"M8[{period}]")).view(np.int64) + 1)


# Each is a function of the seconds since 1970. Model files hold these names.
PARTS: dict[str, Callable[[Vector], Vector]] = {
    "instant": np.copy,
    "time of day": lambda seconds: seconds % DAY,
    "weekday": lambda seconds: (np.floor(seconds / DAY) + 3) % 7,  # 0 is Monday, and 1970 began on a Thursday
    "day of month": lambda seconds: _day_of("M", seconds),
    "day of year": lambda seconds: _day_of("Y", seconds),
}


@dataclass(frozen=True)
class Datetime:
    """A column of dates, with or without times."""

    kind: ClassVar[str] = "datetime"
    parser: ClassVar = (dates.moment, "M")
    parts: tuple[str, ...] = ("instant",)
    aware: bool = False  # the values have time zones, and the parts are those of UTC
    order: str = ""  # "day first" or "month first", if training showed which
    lenient: bool = False
    packed: bool = False  # a day may be a number, such as 20240131

    @classmethod
    def learn(cls, readings: Readings, lenient: bool) -> Self:
        """Describe a training column."""
        shown = readings.shown()
        order = ORDERS[shown.pop()] if len(shown) == 1 else ""
        if order != "month first" and readings.cells.values.dtype == object:
            _refuse_short_years_first(readings)
        aware = np.any(readings.marks == ZONED) or not np.any((readings.marks != GMT) & readings.present())
        column = cls(aware=bool(aware), order=order, lenient=lenient)
        seconds = column._seconds(readings)
        seconds = seconds[~np.isnan(seconds)]
        parts = tuple(name for name, part in PARTS.items() if name == "instant" or np.ptp(part(seconds)))
        return replace(column, parts=parts)

    def read(self, cells: Cells) -> Iterator[Vector]:
        """Yield each of the parts."""
        cells = unpacked(cells) if self.packed and cells.values.dtype.kind != "M" else cells
        seconds = self._seconds(cells.once(scan, *self.parser))
        return (PARTS[name](seconds) for name in self.parts)

    def _seconds(self, readings: Readings) -> Vector:
        cells, marks = readings.cells, readings.marks
        cells.refuse_strays(readings.strays, "a date such as 2024-01-31", self.lenient)
        if self.aware:
            why = "which has no time zone, though other values had one in training. If it is in UTC, convert it: "
            readings.refuse_any((marks != ZONED) & (marks != GMT), why + _conversion(cells, "utc=True"))
        else:
            why = "which has a time zone, though training had none. Convert it to training's zone, then remove that."
            readings.refuse_any(marks == ZONED, why)
        return readings.settle(
            ORDERS.index(self.order) if self.order else None,
            "where either the day or the month may come first. Write the year first, or convert the column, with "
            f"dayfirst=False if the month comes first: {_conversion(cells, 'dayfirst=True')}",
        )


def unpacked(cells: Cells) -> Cells:
    """Return the column with each number such as 20240131 written as a date."""
    cells = cells.distinct()
    texts = [_PACKED.sub(r"\1-\2-\3", label) for label in cells.labels()]
    return replace(cells, values=np.array(texts, object))


def _conversion(cells: Cells, option: str) -> str:
    column = cells.origin.expression
    return f"{column} = pd.to_datetime({column}, format='mixed', errors='coerce', {option})"


def _refuse_short_years_first(readings: Readings) -> None:
    """Refuse 24-01-15 as a day in 2015 if the last field looks like days, and varies more than the first."""
    ends = []
    for value in readings.cells.values[readings.present()]:
        if not (match := re.match(r"\s*(\d\d)[-/.]\d\d?[-/.](0[1-9]|[12]\d|3[01])\b", str(value))):
            return
        ends.append(match.groups())
    first, last = map(set, zip(*ends, strict=True))
    why = "where the year may come first or last. Convert the column, with dayfirst=True in place of yearfirst=True "
    readings.refuse_any(
        len(last) > len(first), f"{why}if it comes last: {_conversion(readings.cells, 'yearfirst=True')}"
    )

"""Columns that are read as numbers: numbers and booleans, dates, and lengths of time."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from fusedmlp._table import spelling
from fusedmlp._table.cells import Cells, Vector
from fusedmlp._table.readings import Readings, scan

DAY = 86_400
DECIMALS = (".", ",")
ORDERS = ("day first", "month first")


@dataclass(frozen=True)
class Number:
    """A column of numbers, or of booleans as 0 and 1."""

    kind: str = "number"  # or "number as text", or "boolean": how training had it, which does not affect reading
    decimal: str = ""  # "." or ",", if training showed what a comma means
    unit: str = ""  # "%" or a currency. The number is taken as written: 12% is 12
    lenient: bool = False  # a value that cannot be read is missing, rather than an error

    @classmethod
    def learn(cls, readings: Readings, lenient: bool) -> Self:
        """Describe a training column."""
        values = readings.cells.values
        if values.dtype != object:
            return cls("boolean" if values.dtype == bool else "number", lenient=lenient)
        values = values[readings.present()]
        texts = [value for value in values if isinstance(value, str)]
        kind = "boolean" if all(map(_is_boolean, values)) else "number as text" if texts else "number"
        shown = readings.shown()
        settled = shown == {1} or (shown == {0} and any("," in text for text in texts))
        return cls(kind, DECIMALS[shown.pop()] if settled else "", readings.commonest_mark(), lenient)

    def read(self, cells: Cells) -> Iterator[Vector]:
        """Yield the numbers."""
        return self.finish(scan(cells, spelling.number, plain=self.decimal != ","))

    def finish(self, readings: Readings) -> Iterator[Vector]:
        """Yield the numbers of a column that has been parsed."""
        _refuse_strays(readings, "a number", self.lenient)
        marks = readings.marks
        if self.unit == "%":
            why = "but other values are percentages, and 12% may mean 12 or 0.12. Write them all one way."
            readings.refuse_any((marks != "%") & (readings.first != 0), why)
        elif self.unit:
            why = f"but other values are in {self.unit}. Convert them to one unit."
            readings.refuse_any((marks != "") & (marks != self.unit), why)
        else:
            readings.refuse_any(marks == "%", "but training had no percent signs. Convert it to training's scale.")

        convention = DECIMALS.index(self.decimal) if self.decimal else 0
        is_open = (
            not self.decimal
            and readings.first is not readings.second
            and any("," in text for text in readings.cells.values[readings.ambiguous()])
        )
        yield readings.settle(
            None if is_open else convention,
            "where the mark may be a decimal one or separate thousands. Convert the column to numbers, as "
            "pandas.read_csv does with decimal=',' or thousands=',', or name it in categorical_features.",
        )


@dataclass(frozen=True)
class Duration:
    """A column of lengths of time or times of day, in seconds."""

    kind: ClassVar[str] = "time"
    lenient: bool = False

    @classmethod
    def learn(cls, readings: Readings, lenient: bool) -> Self:
        """Describe a training column."""
        return cls(lenient)

    def read(self, cells: Cells) -> Iterator[Vector]:
        """Yield the seconds."""
        return self.finish(scan(cells, spelling.duration))

    def finish(self, readings: Readings) -> Iterator[Vector]:
        """Yield the seconds of a column that has been parsed."""
        _refuse_strays(readings, "a time such as 13:45:00", self.lenient)
        yield readings.cells.spread(readings.first, np.nan)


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
    parts: tuple[str, ...] = ("instant",)
    aware: bool = False  # the values have time zones, and the parts are those of UTC
    order: str = ""  # "day first" or "month first", if training showed which
    lenient: bool = False

    @classmethod
    def learn(cls, readings: Readings, lenient: bool) -> Self:
        """Describe a training column."""
        shown = readings.shown()
        order = ORDERS[shown.pop()] if len(shown) == 1 else ""
        if order != "month first":
            _refuse_short_years_first(readings)
        column = cls(aware=bool(readings.commonest_mark()), order=order, lenient=lenient)
        (seconds,) = column.finish(readings)
        seconds = seconds[~np.isnan(seconds)]
        parts = tuple(name for name, part in PARTS.items() if name == "instant" or np.ptp(part(seconds)))
        return replace(column, parts=parts)

    def read(self, cells: Cells) -> Iterator[Vector]:
        """Yield each of the parts."""
        return self.finish(scan(cells, spelling.moment))

    def finish(self, readings: Readings) -> Iterator[Vector]:
        """Yield each of the parts of a column that has been parsed."""
        _refuse_strays(readings, "a date such as 2024-01-31", self.lenient)
        if self.aware:
            why = "which has no time zone, though other values had one in training. Add it, as with dt.tz_localize."
            readings.refuse_any(readings.marks != spelling.ZONED, why)
        else:
            why = "which has a time zone, though training had none. Convert it to training's zone, then remove that."
            readings.refuse_any(readings.marks == spelling.ZONED, why)
        seconds = readings.settle(
            ORDERS.index(self.order) if self.order else None,
            "where either the day or the month may come first. Write the year first, or convert the column, as with "
            "pandas.to_datetime(column, format='%d/%m/%Y').",
        )
        return (PARTS[name](seconds) for name in self.parts)


def _is_boolean(value: object) -> bool:
    if isinstance(value, str):
        return spelling.tidy(value).lower() in spelling.BOOLEANS
    return isinstance(value, bool | np.bool_)


def _refuse_short_years_first(readings: Readings) -> None:
    """Refuse 24-01-15 as a day in 2015 if the last field looks like days, and varies more than the first."""
    ends = []
    for value in readings.cells.values[readings.present()]:
        if not (match := re.match(r"\s*(\d\d)[-/.]\d\d?[-/.](0[1-9]|[12]\d|3[01])\b", str(value))):
            return
        ends.append(match.groups())
    first, last = map(set, zip(*ends, strict=True))
    why = "where the year may come first or last. Write it in full, or convert the column with pandas.to_datetime."
    readings.refuse_any(len(last) > len(first), why)


def _refuse_strays(readings: Readings, expected: str, lenient: bool) -> None:
    # A column of the wrong type altogether is more than a stray value.
    if readings.strays and not (lenient and readings.cells.values.dtype == object):
        readings.cells.refuse(
            readings.strays[0],
            f"where {expected} is expected. Correct it, or fit with categorical_features={{column: False}} to read "
            "such values as missing, or {column: True} to read the column as categories.",
        )

"""Columns that are read as numbers: one to a cell, or several with the text that is left round them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fusedmlp._columns import units
from fusedmlp._columns.categories import Category
from fusedmlp._columns.cells import Cells, Vector
from fusedmlp._columns.numerals import Layout, Notation, Numerals
from fusedmlp._columns.readings import Readings, plain_numbers

DECIMALS = (".", ",")


@dataclass(frozen=True)
class Number:
    """A column of numbers in one unit, or of booleans as 0 and 1."""

    kind: str = "number"  # or "number as text", or "boolean": how training had it, which does not affect reading
    notation: Notation = Notation()  # noqa: RUF009 (It is frozen.)
    unit: str = ""  # such as "%", "$" or "kg". The number is taken as written: 12% is 12
    lenient: bool = False  # a value that cannot be read is missing, rather than an error

    def read(self, cells: Cells) -> Iterator[Vector]:
        """Yield the numbers."""
        values = cells.values
        if values.dtype.kind in "biuf" and self.unit != "%":
            yield cells.spread(values.astype(np.float64), np.nan)
            return
        if values.dtype.kind in "mM":
            cells.refuse_strays(np.flatnonzero(values == values).tolist(), "a number", self.lenient)
            cells = cells.distinct()
        is_plain = self.notation.decimal != "," or values.dtype != object
        if is_plain and (numbers := cells.once(plain_numbers)) is not None:
            readings = Readings(cells, numbers, numbers, "", [])
        else:
            numerals = cells.once(Numerals.of, self.notation.suffix)
            layouts = numerals.layouts(self.notation)
            readings = numerals.number(0, layouts)
            is_stray = np.array([place > 0 and not self.can_read(each) for place, each in enumerate(layouts)])
            strays = np.flatnonzero(is_stray[numerals.which])
            cells.refuse_strays(strays.tolist(), "a number" + f" in {self.unit!r}" * bool(self.unit), self.lenient)
            readings.first[strays] = readings.second[strays] = np.nan
        column = cells.origin.expression
        advice = f"If 12% means 12 here, and not 0.12: {column} = {column}.astype('string').str.rstrip('%')"
        if self.unit == "%":
            why = f"but other values are percentages. Write them all one way. {advice} + '%'"
            readings.refuse_any((readings.marks != "%") & (readings.first != 0), why)
        else:
            readings.refuse_any(readings.marks == "%", f"but training had no percent signs. {advice}")
        yield _settle(readings, self.notation)

    def can_read(self, layout: Layout) -> bool:
        """Tell whether a cell is one number, with no unit but this column's. Signs such as "<" are passed over."""
        return layout.count == 1 and (
            layout.unit in ("", "%", self.unit) or (not self.unit and units.is_money(layout.unit))
        )


@dataclass(frozen=True)
class NumberWithText:
    """A column whose cells have several numbers, or differ in the text round them, such as "<5" and "10-20"."""

    kind: ClassVar[str] = "number with text"
    notation: Notation
    count: int  # of the numbers that are features, from the first on
    forms: Category | None  # of the text, unless all cells have the same

    def read(self, cells: Cells) -> Iterator[Vector]:
        """Yield each of the numbers, and then the codes of the forms."""
        numerals = cells.distinct().once(Numerals.of, self.notation.suffix)
        layouts = numerals.layouts(self.notation)
        for slot in range(self.count):
            yield _settle(numerals.number(slot, layouts), self.notation)
        if self.forms:
            yield from self.forms.read(numerals.forms(layouts))


def _settle(readings: Readings, notation: Notation) -> Vector:
    cells = readings.cells
    if readings.second is readings.first:
        return cells.spread(readings.first, np.nan)
    column = cells.origin.expression
    is_open = not notation.decimal and any("," in text for text in cells.values[readings.ambiguous()])
    return readings.settle(
        None if is_open else DECIMALS.index(notation.decimal or "."),
        "where the mark may be a decimal one or separate thousands. Write all the values one way. If commas separate "
        f"thousands, remove them: {column} = {column}.replace(',', '', regex=True)",
    )

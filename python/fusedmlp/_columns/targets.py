"""Reading a regression target as a column is read."""

from dataclasses import replace
from typing import Any

import numpy as np

from fusedmlp._columns.cells import Vector
from fusedmlp._columns.frames import open_column
from fusedmlp._columns.inference import quantity
from fusedmlp._columns.numerals import Notation, Numerals
from fusedmlp._columns.quantities import Number
from fusedmlp._columns.times import Duration

TargetFormat = Number | Duration


def read_target(name: str, values: Any, known: TargetFormat | None = None) -> tuple[Vector, TargetFormat]:
    """Return one column of amounts as float64, with NaN for a gap, and the format in which it was read.

    Parameters
    ----------
    name : str
        What errors call it.
    values : list, 1D array or series
        Numbers, or text that holds one number to a cell, all in one unit or in units that convert.
    known : Number or Duration, optional
        The format of the training target. A later one must come out in the same unit, whichever units it shows.
    """
    cells = open_column(name, values)
    if known is None:
        found = quantity(cells, forced=True)
        if found is None and not Numerals.of(cells.distinct(), "").which.any():
            return cells.spread(np.full(len(cells.values), np.nan), np.nan), Number()
        column = found if isinstance(found, TargetFormat) else Number()
        has_no_clock = cells.values.dtype == object and not any(":" in str(value) for value in cells.values)
        if isinstance(column, Duration) and has_no_clock:  # "3 days" is a number with its unit, as "3 kg" is.
            column = Number(notation=Notation(scale="days"), unit="d")
        # A feature can do without a stray value, but a target cannot, and reading it strictly names the value.
        known = replace(column, lenient=False)
    (vector,) = known.read(cells)
    return vector, known

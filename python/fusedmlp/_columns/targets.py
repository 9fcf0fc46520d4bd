"""Reading a regression target as a column is read."""

from dataclasses import replace
from typing import Any

import numpy as np

from fusedmlp._columns.cells import Vector
from fusedmlp._columns.frames import open_column
from fusedmlp._columns.inference import quantity
from fusedmlp._columns.numerals import Numerals
from fusedmlp._columns.quantities import Number
from fusedmlp._columns.times import DAY, Duration


def read_target(name: str, values: Any) -> Vector:
    """Return one column of amounts as float64, with NaN for a gap. Lengths of time are in seconds.

    Parameters
    ----------
    name : str
        What errors call it.
    values : list, 1D array or series
        Numbers, or text that holds one number to a cell, all in one unit or in units that convert.
    """
    cells = open_column(name, values)
    found = quantity(cells, forced=True)
    if found is None and not Numerals.of(cells.distinct()).which.any():
        return cells.spread(np.full(len(cells.values), np.nan), np.nan)
    column = found.column if found and isinstance(found.column, Number | Duration) else Number()
    # A feature can do without a stray value, but a target cannot, and reading it strictly names the value.
    (vector,) = replace(column, lenient=False).read(cells)
    # "3 days" is a number with its unit, as "3 kg" is.
    has_no_clock = cells.values.dtype == object and not any(":" in str(value) for value in cells.values)
    return vector / DAY if isinstance(column, Duration) and has_no_clock else vector

"""Reading a table that has a single column, named x."""

from dataclasses import replace

import pandas as pd
import polars as pl
import pyarrow as pa
from fusedmlp._columns import ParsedTable


def table(values):
    if isinstance(values, pl.Series):
        return values.to_frame("x")
    if isinstance(values, pa.Array):
        return pa.table({"x": values})
    return pd.DataFrame({"x": pd.Series(values, dtype=object) if isinstance(values, list) else values})


def infer(values, forced=None):
    """The schema, without its warnings about odd batches."""
    return replace(ParsedTable.read(table(values), None if forced is None else {"x": forced}).schema, profiles=None)


def read_all(training, values=None, forced=None):
    """The vectors of `values`, under the schema of `training`."""
    return list(infer(training, forced).read(table(training if values is None else values)))


def read(training, values=None, forced=None):
    return read_all(training, values, forced)[0]

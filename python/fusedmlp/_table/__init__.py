"""Tables as people have them, read into vectors of numbers and of category codes."""

from fusedmlp._table.categories import MISSING, RARE, Category
from fusedmlp._table.identifiers import drop_identifiers
from fusedmlp._table.inference import Column, Ignored
from fusedmlp._table.parsed import ParsedTable
from fusedmlp._table.quantities import Number, NumberWithText
from fusedmlp._table.schema import Feature, Schema, Vectors
from fusedmlp._table.targets import read_target
from fusedmlp._table.times import Datetime, Duration

__all__ = [
    "MISSING",
    "RARE",
    "Category",
    "Column",
    "Datetime",
    "Duration",
    "Feature",
    "Ignored",
    "Number",
    "NumberWithText",
    "ParsedTable",
    "Schema",
    "Vectors",
    "drop_identifiers",
    "read_target",
]

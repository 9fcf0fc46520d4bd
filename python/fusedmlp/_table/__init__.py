"""Tables as people have them, read into vectors of numbers and of category codes."""

from fusedmlp._table.categories import MISSING, RARE, Category
from fusedmlp._table.quantities import Datetime, Duration, Number
from fusedmlp._table.schema import Column, Feature, Ignored, Schema, Vectors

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
    "Schema",
    "Vectors",
]

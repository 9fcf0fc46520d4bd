"""Tables as people have them, read into vectors of numbers and of category codes."""

from fusedmlp._columns.categories import FIRST_LEVEL, MISSING, RARE, Category
from fusedmlp._columns.embeddings import Embedding
from fusedmlp._columns.identifiers import drop_identifiers
from fusedmlp._columns.inference import Column, Ignored
from fusedmlp._columns.parsed import ParsedTable
from fusedmlp._columns.quantities import Number, NumberWithText
from fusedmlp._columns.schema import Feature, Schema, Vectors
from fusedmlp._columns.targets import TargetFormat, read_target
from fusedmlp._columns.text import Text
from fusedmlp._columns.times import Datetime, Duration

__all__ = [
    "FIRST_LEVEL",
    "MISSING",
    "RARE",
    "Category",
    "Column",
    "Datetime",
    "Duration",
    "Embedding",
    "Feature",
    "Ignored",
    "Number",
    "NumberWithText",
    "ParsedTable",
    "Schema",
    "TargetFormat",
    "Text",
    "Vectors",
    "drop_identifiers",
    "read_target",
]

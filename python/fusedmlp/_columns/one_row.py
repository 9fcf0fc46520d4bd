"""Reading a table of one row, for which the fixed cost of each column's arrays would be nearly all of the time.

Nothing is parsed here. A column reads a value as it does in any batch, and what it gave is kept for the next time.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusedmlp._columns.categories import Category
from fusedmlp._columns.embeddings import Embedding
from fusedmlp._columns.frames import Frame
from fusedmlp._columns.inference import UsedColumn
from fusedmlp._columns.quantities import Number

_NUMBERS = frozenset({float, int, bool, np.float64, np.float32, np.int64, np.int32, np.bool_})
_EXACT = 2**53  # A frame may give a larger integer as a float, without its last digits.
_MOST_KEPT = 4096  # values of a column
_LONGEST_KEPT = 200  # characters


class CellReader:
    """Gives one column's features for the single row of a frame. Many threads may use it at once."""

    def __init__(self, column: UsedColumn) -> None:
        self._column = column
        self.takes_numbers = isinstance(column, Number) and column.unit != "%"
        self._takes_vectors = isinstance(column, Embedding)
        self._kept: dict[Any, Sequence[float]] = {}

    def read(self, cell: Any, frame: Frame, position: int) -> Sequence[float]:
        """Return the numbers and codes of a cell, which stands at this position in the frame."""
        kind = type(cell)
        if kind in _NUMBERS:
            if self.takes_numbers and (kind is not int or abs(cell) < _EXACT):
                return (cell,)
            # Only a whole number has the same label in every type.
            is_key = isinstance(self._column, Category) and (cell != cell or (abs(cell) < _EXACT and cell == int(cell)))
            cell = cell if cell == cell else None
        else:
            is_key = cell is None or (kind is str and len(cell) <= _LONGEST_KEPT)
        if is_key and (features := self._kept.get(cell)) is not None:
            return features
        features = [vector.item() for vector in self._column.read(frame.column(position, self._takes_vectors))]
        if is_key:
            if len(self._kept) >= _MOST_KEPT:
                self._kept.clear()
            self._kept[cell] = features
        return features

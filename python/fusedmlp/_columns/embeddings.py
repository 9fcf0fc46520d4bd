"""Columns whose cells are vectors of one length."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fusedmlp._columns.cells import Cells, Vector
from fusedmlp._errors import ArgumentError


@dataclass(frozen=True)
class Embedding:
    """A column that gives a feature for each coordinate."""

    kind: ClassVar[str] = "embedding"
    width: int

    def read(self, cells: Cells) -> Iterator[Vector]:
        """Yield each coordinate, which is NaN for a missing vector."""
        values = cells.values
        if values.ndim == 1:
            cells = cells.distinct()
            for place in np.flatnonzero(list(map(bool, cells.labels()))).tolist():
                cells.refuse(place, f"where a vector of {self.width} numbers is expected.")
            values = np.full((len(cells.values), self.width), np.nan)
        if values.shape[1] != self.width:
            raise ArgumentError(
                f"{cells.origin} holds vectors of {values.shape[1]} numbers, but training's had {self.width}."
            )
        if cells.index is not None:
            values = np.vstack([values, np.full(self.width, np.nan)])[cells.index]
        yield from np.ascontiguousarray(values.T)

"""Checking the columns of X that an embedding reads."""

from typing import Any

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._errors import ArgumentError
from fusedmlp._utils import arrays
from fusedmlp._utils.typing import Array


def require_codes(name: str, inputs: Any, architecture: Architecture) -> None:
    """Raise for the first code that is not one of its category's levels."""
    if architecture.embedding is None or isinstance(inputs, arrays.View):  # A view holds codes of our own making.
        return
    levels = np.array(architecture.embedding.levels)
    first = architecture.inputs - len(levels)
    codes = _columns_from(inputs, first)
    wrong = (codes < 0) | (codes >= levels) | (codes != np.floor(codes))
    if wrong.any():
        row, category = np.argwhere(wrong)[0]
        raise ArgumentError(
            f"{arrays.place(name, (row, first + category))} must be a whole number from 0 to {levels[category] - 1}, "
            f"a code for {architecture.embedding}, but is {codes[row, category]}. The codes are the last columns of "
            f"{name}, and must not be scaled. Keep one level for values that training never met."
        )


def _columns_from(inputs: Any, first: int) -> Array:
    if not isinstance(inputs, arrays.Csr):
        columns: Array = inputs[:, first:] if isinstance(inputs, np.ndarray) else inputs[:, first:].get()
        return columns
    columns = np.zeros((inputs.shape[0], inputs.shape[1] - first), inputs.values.dtype)
    entries = np.flatnonzero(inputs.indices >= first)
    columns[np.searchsorted(inputs.starts, entries, "right") - 1, inputs.indices[entries] - first] = inputs.values[
        entries
    ]
    return columns

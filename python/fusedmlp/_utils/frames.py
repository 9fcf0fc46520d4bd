"""Quick conversions of pandas and Polars frames that hold only numbers, without importing either."""

import math
import sys
from typing import Any

import numpy as np

from fusedmlp._utils.typing import Array

_FEW_VALUES = 4096


def library_of(value: object) -> str | None:
    """Return "pandas" or "polars" for one of their data frames."""
    for name in ("pandas", "polars"):
        if isinstance(value, getattr(sys.modules.get(name), "DataFrame", ())):
            return name
    return None


def numbers_in(frame: Any) -> Array | None:
    """Return a frame's values, with NaN for missing ones. Return None for anything but a dense frame of numbers."""
    library = library_of(frame)
    if library == "pandas":
        return _from_pandas(frame)
    return _from_polars(frame) if library == "polars" else None


def values_of(frame: Any) -> Array:
    """Return a frame's values, as numbers if they all are."""
    is_small = math.prod(frame.shape) <= _FEW_VALUES  # Then looking at its types takes longer than any conversion.
    matrix = None if is_small else numbers_in(frame)
    return frame.to_numpy() if matrix is None else matrix


def _from_pandas(frame: Any) -> Array | None:
    dtypes = set(frame.dtypes.tolist())
    if any(dtype.kind not in "biuf" or isinstance(dtype, sys.modules["pandas"].SparseDtype) for dtype in dtypes):
        return None
    # Left to itself, pandas would turn numbers beside flags, or beside missing values, into objects.
    is_plain = bool(dtypes) and all(isinstance(dtype, np.dtype) and dtype.itemsize <= 8 for dtype in dtypes)
    is_uniform = is_plain and len(dtypes) == 1
    values = frame.iloc[0] if len(frame) == 1 and not is_uniform else frame  # which gathers a row's columns faster
    if is_plain:
        matrix: Array = values.to_numpy(np.result_type(*dtypes))
    else:
        matrix = values.to_numpy(np.float64, na_value=np.nan)
    return matrix.reshape(frame.shape)


def _from_polars(frame: Any) -> Array | None:
    if len(frame) == 1:  # Listing the types of many columns takes longer than reading their values.
        try:
            row = np.array(frame.rows())
        except ValueError:  # A cell holds a list.
            return None
        return row if row.dtype.kind in "biuf" else None
    is_numeric = (dtype.is_integer() or dtype.is_float() or dtype.to_python() is bool for dtype in set(frame.dtypes))
    matrix = frame.to_numpy() if all(is_numeric) else None
    return matrix if matrix is not None and matrix.dtype.kind in "biuf" else None

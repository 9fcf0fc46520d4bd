"""Telling Dask's objects from others, without importing Dask."""

import sys

import numpy as np


def is_collection(value: object) -> bool:
    """Tell a Dask array, data frame or series."""
    return type(value) is not np.ndarray and hasattr(type(value), "to_delayed") and hasattr(value, "ndim")


def is_in_task() -> bool:
    """Tell whether a Dask worker is running this code."""
    try:
        return "distributed" in sys.modules and sys.modules["distributed"].get_worker() is not None
    except ValueError:
        return False

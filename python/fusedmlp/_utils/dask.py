"""Telling Dask's objects from others, without importing Dask."""

import sys

import numpy as np


def is_collection(value: object) -> bool:
    """Tell a Dask array, data frame or series."""
    return type(value) is not np.ndarray and hasattr(type(value), "to_delayed") and hasattr(value, "ndim")


def worker_threads() -> int:
    """Return how many tasks the Dask worker that called us runs at once, or 0 if none did."""
    get_worker = getattr(sys.modules.get("distributed"), "get_worker", None)
    try:
        return get_worker().state.nthreads if get_worker else 0
    except ValueError:
        return 0


def is_in_task() -> bool:
    """Tell whether a Dask worker is running this code."""
    return worker_threads() > 0

"""Dask arrays and data frames: their partitions, and running functions on those where they lie.

The modules here take long to import, so the rest of the package imports them only when it is handed a collection.
"""

from typing import Any

from fusedmlp._utils.dask import is_collection


def in_memory(*given: Any) -> tuple[Any, ...]:
    """If the first is a collection, compute it and the others."""
    if not is_collection(given[0]):
        return given
    from fusedmlp._dask.collections import computed_together

    return computed_together(*given)

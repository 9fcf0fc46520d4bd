"""Keeping several quantiles of one target from crossing, by sorting them. That can only lower their pinball loss.

An output's *rank* is the place of its quantile among the others, in rising order.
"""

from typing import Any

import numpy as np

from fusedmlp import _devices, losses
from fusedmlp._utils.typing import Array


def quantile_ranks(loss: object, y: Any) -> Array | None:
    """Return each output's rank, if training on this y makes them several quantiles of one target."""
    if not isinstance(loss, losses.Quantile) or np.size(loss.quantile) == 1:
        return None
    shape = y.shape if hasattr(y, "shape") else np.shape(y)  # NumPy would compute a Dask collection.
    return np.argsort(np.argsort(loss.quantile)) if tuple(shape[1:]) in ((), (1,)) else None


def in_order(values: Array, ranks: Array | None) -> Array:
    """Sort each row into these ranks, if there are any."""
    return values if ranks is None else np.sort(values, axis=1)[:, ranks]


def sources_of(outputs: Any, ranks: Array, device: str) -> Array:
    """Return, for each row and each place after the sort, the output that goes there."""
    sources: Array = _devices.to_host("outputs", outputs, device).argsort(axis=1, kind="stable")[:, ranks]
    return sources


def rearrange(array: Any, sources: Array, device: str) -> None:
    """Move some outputs, or their derivatives, to their places after the sort. On a GPU they go through the host."""
    moved = _devices.to_host("outputs", array, device)[np.arange(len(sources))[:, np.newaxis], sources]
    _devices.overwrite(array, moved, device)

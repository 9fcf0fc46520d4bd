"""Predicting and scoring on Dask collections."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any

from fusedmlp._dask.collections import example_row, map_rows, stacked_columns
from fusedmlp._dask.partitions import Partition, require_rows
from fusedmlp._dask.reading import read_partitions
from fusedmlp._estimators.dataset import read_weights
from fusedmlp._estimators.reading import read_matrix
from fusedmlp._estimators.state import state_of
from fusedmlp._estimators.targets import as_column_or_matrix
from fusedmlp._utils.typing import Array


def predict_lazily(estimator: Any, method: str, X: Any) -> Array:
    """Return the Dask array of what a method gives. Later training does not change it."""
    row = _example(estimator, X) + state_of(estimator).scaled.inputs.offset  # A row of zeros might overflow.
    predict = getattr(snapshot(estimator), method)
    lazy: Array = map_rows(predict, X, predict(row))
    return lazy


def score_partitions(estimator: Any, score: Callable[[Any, Any, Any], float], X: Any, y: Any, weights: Any) -> float:
    """Predict where the rows lie, and return ``score(y, predicted, weights)`` from one worker."""
    _example(estimator, X)
    partitions = read_partitions(X, y, weights)
    return partitions.reduce(partial(_predicted, snapshot(estimator)), partial(_scored, score))


def snapshot(estimator: Any) -> Any:
    """Return a copy that predicts as the estimator does now, and can be sent to workers."""
    model = copy.copy(estimator)
    model.callbacks = model.scoring = None  # They may not pickle.
    return model


def _example(estimator: Any, X: Any) -> Any:
    """Check that the estimator is fitted, and on these columns. Return a row of zeros."""
    state_of(estimator)
    row = example_row("X", X)
    read_matrix(estimator, "X", row)
    return row


def _predicted(model: Any, index: int, partition: Partition) -> tuple[Any, Any, Any]:
    X, y, weights = partition
    rows = X.shape[0]
    predicted = as_column_or_matrix("y", model.predict(X), rows)
    return as_column_or_matrix("y", y, rows), predicted, read_weights("sample_weight", weights, rows, "cpu")


def _scored(score: Callable[[Any, Any, Any], float], parts: list[tuple[Any, Any, Any]]) -> float:
    require_rows("X", len(parts))
    return score(*stacked_columns(parts))

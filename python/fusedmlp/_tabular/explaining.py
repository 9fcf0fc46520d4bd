"""A tabular estimator as explanations see it, and the background that it keeps for them.

Rows are mixed as the schema reads them, so whatever is later made of one column or of several follows along.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from fusedmlp._backend.settings import thread_count
from fusedmlp._columns import Embedding, Feature, Number
from fusedmlp._columns.rounding import roundest
from fusedmlp._errors import ArgumentError
from fusedmlp._explain.background import MOST_ROWS, resemble
from fusedmlp._explain.estimator import Subject, log_odds
from fusedmlp._explain.shapley import Predictor
from fusedmlp._tabular.features import LARGEST
from fusedmlp._tabular.fitted import fitted_of
from fusedmlp._utils.typing import Array

_SAMPLE_ROWS = 8192
_ROWS_PER_MADE_UP_ROW = 5
_ROUNDING = 1 / 32  # of a number's size or of its column's spread, whichever is less


def learn_background(features: Sequence[Feature], vectors: Sequence[Array], weights: Array) -> Array:
    """Make up rows that resemble the training rows, in round numbers that give away no row's own."""
    sample = np.random.default_rng(0).permutation(np.flatnonzero(weights))[:_SAMPLE_ROWS]
    weights = weights[sample] / weights[sample].max()
    effective_rows = weights.sum() ** 2 / (weights**2).sum()
    rows = min(max(int(effective_rows / _ROWS_PER_MADE_UP_ROW), 2), MOST_ROWS)
    background = resemble(_stacked([vector[sample] for vector in vectors]), rows, weights)
    for feature, column in zip(features, background.T, strict=True):
        if not feature.levels and (present := ~np.isnan(column)).any():
            column[present] = _rounded(column[present].clip(-LARGEST, LARGEST))
    return background


def _rounded(values: Array) -> Array:
    """Round, which leaves flags and small counts as they are."""
    lower, upper = np.quantile(values, [0.25, 0.75])
    margin = _ROUNDING * np.minimum(abs(values), upper - lower or np.ptp(values) or np.inf)
    return roundest(values - margin, values + margin)


def _stacked(vectors: Sequence[Array]) -> Array:
    return np.column_stack(vectors).astype(np.float64, copy=False)


class TabularSubject(Subject):
    """The features are the schema's, with categories as their codes."""

    steps = 640
    why_no_background = "This model was saved by an earlier fusedmlp, which kept no summary of the training rows."

    def __init__(self, estimator: Any) -> None:
        self._estimator = estimator
        self.version = self._fitted = fitted_of(estimator)
        columns = [feature.column for feature in self._fitted.schema.features]
        if not columns:
            raise ArgumentError("This model ignores every column, so there is nothing to explain.")
        self.used_columns, owners = np.unique(columns, return_inverse=True)
        self.predictor = Predictor(self._predict, owners)

    def read(self, name: str, X: Any) -> tuple[Array, Array]:
        schema = self._fitted.schema
        vectors = schema.read(X, name, type(self._estimator).__name__)
        if vectors.rows == 0:
            raise ArgumentError(f"{name} has no rows.")
        rows = _stacked(list(vectors))
        is_number = [isinstance(schema.columns[place], Number) for place in self.used_columns]
        data = np.full((len(rows), schema.n_columns), np.nan, float if all(is_number) else object)
        for i, (place, first) in enumerate(zip(self.used_columns, self.predictor.first_features, strict=True)):
            if is_number[i]:
                data[:, place] = rows[:, first]
            elif isinstance(column := schema.columns[place], Embedding):
                data[:, place] = np.fromiter(rows[:, first : first + column.width], object, len(rows))
            else:
                cells = vectors.cells(i).distinct()
                values = [np.nan if value is None else value for value in cells.values]
                data[:, place] = cells.spread(np.array(values, object), np.nan)
        return rows, data

    def background(self) -> Array | None:
        return self._fitted.background

    def _predict(self, rows: Array) -> Array:
        fitted, estimator = self._fitted, self._estimator
        columns = zip(fitted.schema.features, rows.T, strict=True)
        vectors = [column.astype(np.int32 if feature.levels else np.float64) for feature, column in columns]
        matrix = fitted.features.matrix(vectors, len(rows))
        predictions = fitted.predict(matrix, estimator.device, thread_count(estimator.n_threads))[0]
        if not hasattr(estimator, "classes_"):
            return predictions
        return log_odds(np.log(predictions[:, : len(estimator.classes_)]))

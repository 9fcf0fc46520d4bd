"""What the tabular classifier and regressor share: their parameters, and the way from a table to an ensemble."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from fusedmlp import _devices
from fusedmlp._backend.problem import sample_weights
from fusedmlp._backend.settings import thread_count
from fusedmlp._columns import ParsedTable, drop_identifiers
from fusedmlp._dask import in_memory
from fusedmlp._errors import ArgumentError
from fusedmlp._estimators.targets import check_index_order
from fusedmlp._estimators.wild_targets import warn_of_wild_targets
from fusedmlp._explain.estimator import ExplainMixin
from fusedmlp._public import Pickled
from fusedmlp._tabular.efforts import EFFORTS
from fusedmlp._tabular.explaining import TabularSubject, learn_background
from fusedmlp._tabular.features import Features
from fusedmlp._tabular.fitted import Fitted, Memory, attach, fitted_of
from fusedmlp._tabular.folds import Fold, entity_folds, inner_folds, leave_rows_unused, make_folds
from fusedmlp._tabular.known import KnownEntities
from fusedmlp._tabular.pilot import Pilot
from fusedmlp._tabular.regression import Robust
from fusedmlp._tabular.related import (
    RelatedRows,
    Report,
    expecting_new_groups,
    find_related_rows,
    group_numbers,
    interval_factor,
)
from fusedmlp._tabular.search import Result, Search, StopReason
from fusedmlp._tabular.stages import Resources
from fusedmlp._tabular.target_encoding import INNER_FOLDS
from fusedmlp._tabular.text_scores import with_text_scores
from fusedmlp._tabular.time_limit import TimeLimit
from fusedmlp._tabular.training import Examples
from fusedmlp._tabular.validation import Predictions
from fusedmlp._training.progress import Progress, check_progress
from fusedmlp._utils import checks
from fusedmlp._utils.not_stored import require_stored
from fusedmlp._utils.typing import Array
from fusedmlp.losses import Loss

Table = Any  # a pandas or Polars data frame, a PyArrow table, a 2-D array, a list of rows or of dicts, or one dict


class BaseTabular(Pickled, ExplainMixin, BaseEstimator):
    """A subclass reads y, and makes sense of the predictions."""

    _fitted: Fitted

    def __init__(
        self,
        *,
        effort: str = "default",
        categorical_features: Any = None,
        cv: Any = None,
        time_limit: float | None = None,
        random_state: Any = None,
        n_threads: int | None = None,
        device: str = "cpu",
        progress: Progress = "auto",
    ) -> None:
        self.effort = effort
        self.categorical_features = categorical_features
        self.cv = cv
        self.time_limit = time_limit
        self.random_state = random_state
        self.n_threads = n_threads
        self.device = device
        self.progress = progress

    def fit(
        self,
        X: Table,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        groups: ArrayLike | None = None,
        X_val: Table | None = None,
        y_val: ArrayLike | None = None,
        sample_weight_val: ArrayLike | None = None,
    ) -> Self:
        """Train on a table as it is. An error or Ctrl-C leaves the estimator as it was.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
        y : array-like of shape (n_samples,) or, for a regressor, (n_samples, n_outputs)
        sample_weight : array-like of shape (n_samples,), optional
        groups : array-like of shape (n_samples,), optional
            Rows of one group stay in one fold. A splitter in `cv` is passed them. Without either, related rows are
            looked for, and `related_rows_` says what was found.
        X_val, y_val, sample_weight_val : optional
            A validation set to use in place of folds. Every member then trains on all of X, and none on these.

        Returns
        -------
        self
        """
        # A fit is long, and until it has ended other threads must go on predicting with the whole of the old model.
        draft = object.__new__(type(self))
        draft.__dict__.update(self.__dict__)
        X, y, sample_weight, groups = in_memory(X, y, sample_weight, groups)
        draft._fit(X, y, sample_weight, groups, in_memory(X_val, y_val, sample_weight_val))
        self.__dict__ = draft.__dict__
        return self

    def _fit(self, X: Table, y: Any, sample_weight: Any, groups: Any, validation: tuple[Any, ...]) -> None:
        require_stored(vars(self), "Pass it to fm.load or to set_params before training.")
        resources, effort = self._resources(), EFFORTS[checks.choice("effort", self.effort, EFFORTS)]
        loss = self._loss()
        X_val, y_val, sample_weight_val = validation
        if (X_val is None) != (y_val is None) or (X_val is None and sample_weight_val is not None):
            raise ArgumentError("X_val and y_val must be passed together, and sample_weight_val only with them.")
        if X_val is not None and (self.cv is not None or groups is not None):
            raise ArgumentError("X_val takes the place of cv and groups. Pass either it or them.")
        seed = int(check_random_state(self.random_state).randint(2**31))

        limit = resources.time_limit
        table = ParsedTable.read(X, self.categorical_features, limit.check)
        targets, target_shape, quantile_ranks = self._learn_y(y, table.rows, loss)
        weights = _row_weights("sample_weight", sample_weight, table.rows)
        for name, argument in (("y", y), ("sample_weight", sample_weight), ("groups", groups)):
            check_index_order(name, X, argument)
        if targets.ndim > 1 and not isinstance(loss, Robust):
            warn_of_wild_targets(targets, weights, " If it is real but should count for less, pass loss='huber'.")
        table = drop_identifiers(table, targets, weights)
        cv = effort.members if self.cv is None else self.cv
        related = RelatedRows(weights, None, None)
        if X_val is None and groups is None and isinstance(cv, numbers.Number):
            related = find_related_rows(table, targets, weights, resources.n_threads, limit.check)
        entities = related.entities
        factors = self._class_factors(targets, related.weights)
        weights = _times_class_weights("sample_weight", related.weights, factors, targets)
        strata = targets if targets.ndim == 1 else np.zeros(len(targets), np.int8)
        if X_val is not None:
            folds: list[Fold] = []
        elif entities:
            folds = entity_folds(cv, entities, strata, weights, seed)
        else:
            folds = make_folds(cv, X, np.asarray(y), strata, weights, groups, seed)
        table = with_text_scores(table, targets, related.weights * (weights > 0), folds, limit.check)

        own = table.schema.features
        features = Features.learn(own, limit.watch(table.vectors), related.weights)
        matrix = features.matrix(limit.watch(table.vectors), table.rows)
        examples = Examples(features, matrix, targets, weights, self._outputs(), loss, quantile_ranks)
        vectors: Sequence[Array] = table.vectors
        if X_val is not None:
            examples, vectors = self._with_validation_set(examples, table, factors, *validation)
            folds = [Fold(np.flatnonzero(weights), table.rows + np.flatnonzero(examples.weights[table.rows :]))]
        refit_rows = np.flatnonzero(weights) if leave_rows_unused(folds, weights) else None
        known_share = float(entities.has_relative.mean()) if entities else 0.0
        group_of = entities.groups if entities else None if groups is None else group_numbers(groups)
        turns = inner_folds(len(examples.targets), INNER_FOLDS, group_of, known_share, seed)
        pilot = Pilot(effort.series[0][0].recipe, folds, seed, resources, known_share)
        examples = pilot.choose(examples, own, vectors, np.flatnonzero(weights), turns)
        features, matrix = examples.features, examples.matrix
        result = Search(examples, folds, effort, seed, resources, known_share).run(refit_rows)

        memory = None
        if entities and result.known:
            in_key = [i for i, each in enumerate(own) if each.column in entities.key and not each.is_score]
            key_columns = np.flatnonzero(np.isin(features.owners, in_key))
            known = KnownEntities.learn(matrix, key_columns, entities.examples)
            memory = Memory(known, result.known[0])
        schema, (ensemble, held_out) = table.schema, result.new
        if group_of is not None:
            schema = expecting_new_groups(table, group_of)
            if ensemble.half_widths is not None:
                errors = held_out.values[:, 0] - targets[held_out.rows, 0]
                factor = interval_factor(errors, group_of[held_out.rows])
                ensemble = replace(ensemble, half_widths=ensemble.half_widths * factor)
        background = learn_background(schema.features, table.vectors, related.weights)
        attach(self, Fitted(schema, features, ensemble, memory, target_shape, loss, background))
        self._report(result, examples, related.report, first_row=0 if X_val is None else table.rows)

    def _with_validation_set(
        self, examples: Examples, table: ParsedTable, factors: Array | None, X: Table, y: Any, sample_weight: Any
    ) -> tuple[Examples, list[Array]]:
        """Return the examples and the table's vectors, each followed by the validation rows."""
        check_index_order("y_val", X, y)
        vectors = table.schema.read(X, "X_val", type(self).__name__)
        targets = self._read_y("y_val", y, (vectors.rows, *examples.targets.shape[1:]), examples.loss)
        weights = _row_weights("sample_weight_val", sample_weight, vectors.rows)
        weights = _times_class_weights("sample_weight_val", weights, factors, targets)
        joined = list(map(np.concatenate, zip(table.vectors, vectors, strict=True)))
        examples = replace(
            examples,
            matrix=examples.features.matrix(joined, table.rows + vectors.rows),
            targets=np.concatenate([examples.targets, targets]),
            weights=np.concatenate([examples.weights, weights]),
        )
        return examples, joined

    def _report(self, result: Result, examples: Examples, related_rows: Report | None, first_row: int) -> None:
        """Set the attributes that say how the fit went."""

        def score(held_out: Predictions) -> float:
            return self._score(held_out.values, examples.targets[held_out.rows], examples.weights[held_out.rows])

        held_out = result.new[1]
        predictions = np.full((len(examples.targets) - first_row, held_out.values.shape[1]), np.nan)
        predictions[held_out.rows - first_row] = held_out.values
        self.oof_prediction_ = self._as_given(predictions)
        self.oof_score_ = score(held_out)
        self.stop_reason_: StopReason | None = result.stop_reason
        self.related_rows_ = related_rows
        if self.related_rows_ and result.known:
            self.related_rows_["known_score"] = score(result.known[1])

    def _resources(self) -> Resources:
        seconds = math.inf if self.time_limit is None else checks.number("time_limit", self.time_limit, zero=False)
        time_limit = TimeLimit(seconds)
        check_progress(self.progress)
        _devices.find_gpu(self.device)
        return Resources(self.device, thread_count(self.n_threads), time_limit, self.progress)

    def _predict(self, X: Table) -> Array:
        fitted = fitted_of(self)
        return self._as_given(fitted.predict(self._matrix(fitted, X), self.device, thread_count(self.n_threads))[0])

    def _matrix(self, fitted: Fitted, X: Table) -> Array:
        vectors = fitted.schema.read(in_memory(X)[0], reader=type(self).__name__)
        if vectors.rows == 0:
            raise ArgumentError("X has no rows to predict.")
        features = fitted.features
        return features.row(vectors.only_row()) if vectors.rows == 1 else features.matrix(vectors, vectors.rows)

    def _subject(self) -> TabularSubject:
        return TabularSubject(self)

    def __sklearn_is_fitted__(self) -> bool:
        return "_fitted" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __copy__(self) -> Self:
        # A fit replaces the fitted state and never changes it, so a copy can share it.
        twin: Self = object.__new__(type(self))
        twin.__dict__.update(vars(self))
        return twin

    def _loss(self) -> Loss:
        """Return what the members minimise."""
        raise NotImplementedError

    def _learn_y(self, y: Any, rows: int, loss: Loss) -> tuple[Array, tuple[int, ...], Array | None]:
        """Take note of y's classes or formats. Return `_read_y` of it, the target's shape and any quantile ranks."""
        raise NotImplementedError

    def _read_y(self, name: str, y: Any, shape: tuple[int, ...], loss: Loss) -> Array:
        """Return, in this shape, class indices or else float64 values with a column for each output."""
        raise NotImplementedError

    def _outputs(self) -> int:
        """Return the number of classes that the networks tell apart, or 0 for regression."""
        raise NotImplementedError

    def _class_factors(self, targets: Array, weights: Array) -> Array | None:
        return None

    def _as_given(self, predictions: Array) -> Array:
        """Give the ensemble's predictions the shape that the user expects."""
        raise NotImplementedError

    def _score(self, predictions: Array, targets: Array, weights: Array) -> float:
        """Return the score of held-out predictions."""
        raise NotImplementedError


def _row_weights(name: str, value: Any, rows: int) -> Array:
    weights = np.ones(rows) if value is None else sample_weights(name, value, rows)
    if not weights.any():
        raise ArgumentError(f"{name} is zero for all rows. Give some row a weight.")
    # By a power of two, which keeps their sums from overflowing and rounds nothing.
    return np.ldexp(weights, -math.frexp(weights.max())[1])


def _times_class_weights(name: str, weights: Array, factors: Array | None, targets: Array) -> Array:
    if factors is None:
        return weights
    return _row_weights(f"{name} times class_weight", weights * factors[targets], len(weights))

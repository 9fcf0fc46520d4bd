"""The tabular classifier and regressor."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin

from fusedmlp._backend.problem import require_amounts, sample_weights
from fusedmlp._backend.settings import thread_count
from fusedmlp._dask import in_memory
from fusedmlp._errors import ArgumentError
from fusedmlp._estimators.config import built_in_regression_loss
from fusedmlp._estimators.targets import (
    Labels,
    accuracy,
    check_classes,
    check_index_order,
    distinct_labels,
    read_labels,
    read_numbers,
)
from fusedmlp._network.quantiles import quantile_ranks
from fusedmlp._tabular.base import BaseTabular, Table
from fusedmlp._tabular.blending import COVERAGE_STEPS
from fusedmlp._tabular.fitted import fitted_of
from fusedmlp._tabular.regression import share_explained
from fusedmlp._training.progress import Progress
from fusedmlp._utils import checks
from fusedmlp._utils.arrays import FLOAT64
from fusedmlp._utils.machine import memory_limit
from fusedmlp._utils.typing import Array
from fusedmlp.losses import CrossEntropy, Deviance, Loss, Quantile

_MOST_CLASSES = 10_000
_BYTES_PER_PROBABILITY = 100  # At its peak, a fit holds about a dozen float64 arrays of rows by classes.


class TabularClassifier(ClassifierMixin, BaseTabular):
    """An ensemble of networks that takes a raw table, with nothing to prepare or tune.

    Parameters
    ----------
    effort : {"fast", "default", "best"}, default "default"
        Trades time for accuracy.
    categorical_features : list, boolean mask or dict, optional
        Columns that are categories whatever their type. In a dict, False marks a column that is not one.
    class_weight : dict or "balanced", optional
        Multiplies the rows' weights. The probabilities are then those of the reweighted data.
    cv : int, splitter or list of (training, held-out) indices, optional
        The folds, each of which trains a member. By default 5, 10 or 14, as `effort` rises.
        Never more than there are rows or groups. A splitter or a list turns off the search for related rows.
    time_limit : float, optional
        Seconds for the whole fit. A limit that binds trains fewer members, and makes the result depend on the
        machine. One in which nothing can be learnt is refused.
    random_state : int or RandomState, optional
        Fixes the folds, the starting weights, the shuffles and the dropout.
    n_threads : int, optional
        The most cores to use; by default, all that are allowed. It never changes the result.
    device : str, default "cpu"
        Where to train and predict: "cpu", "cuda" or a numbered GPU such as "cuda:1".
    progress : bool or "auto", default "auto"
        Whether to draw a bar on standard error. "auto" does so after a second, in a terminal or a notebook.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
    column_kinds_ : dict
        How each column was read, by its name or else its position.
    oof_score_ : float
        The weighted accuracy of `oof_prediction_`.
    oof_prediction_ : ndarray of shape (n_samples, n_classes)
        Each row's probabilities by the members that did not train on it, or NaN if there are none. After a fit with
        `X_val`, they are for its rows. A model file leaves them out.
    related_rows_ : dict or None
        The rows that were found to describe one entity, if any. The folds then hold out whole entities.
    stop_reason_ : {"converged", "effort", "time_limit"}
        Whether longer training had stopped helping, still helped when `effort` ran out, or was cut by `time_limit`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only after a fit on named columns.
    """

    def __init__(
        self,
        *,
        effort: str = "default",
        categorical_features: Any = None,
        class_weight: Any = None,
        cv: Any = None,
        time_limit: float | None = None,
        random_state: Any = None,
        n_threads: int | None = None,
        device: str = "cpu",
        progress: Progress = "auto",
    ) -> None:
        super().__init__(
            effort=effort,
            categorical_features=categorical_features,
            cv=cv,
            time_limit=time_limit,
            random_state=random_state,
            n_threads=n_threads,
            device=device,
            progress=progress,
        )
        self.class_weight = class_weight

    def predict(self, X: Table) -> Array:
        """Predict the likeliest class.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,)
        """
        likeliest = self._predict(X).argmax(axis=1)
        labels: Array = self.classes_[likeliest]
        return labels

    def predict_proba(self, X: Table) -> Array:
        """Predict the calibrated probability of each class.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples, n_classes), in float64
        """
        return self._predict(X)

    def score(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of the rows whose class is predicted right.

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        float
        """
        X, y, sample_weight = in_memory(X, y, sample_weight)
        check_index_order("y", X, y)
        return accuracy(y, self.predict(X), sample_weight)

    def _loss(self) -> Loss:
        return CrossEntropy()

    def _learn_y(self, y: Any, rows: int, loss: Loss) -> tuple[Array, tuple[int, ...], None]:
        labels = _one_label_a_row("y", y, rows)
        self.classes_ = distinct_labels("y", labels, "Tabular")
        _require_room(len(self.classes_), rows)
        check_classes(self.classes_, labels, "Tabular")
        return Labels(self.classes_).encode("y", labels), self.classes_.shape, None

    def _read_y(self, name: str, y: Any, shape: tuple[int, ...], loss: Loss) -> Array:
        return Labels(self.classes_).encode(name, _one_label_a_row(name, y, shape[0]), "Tabular")

    def _outputs(self) -> int:
        return max(len(self.classes_), 2)

    def _class_factors(self, targets: Array, weights: Array) -> Array | None:
        return None if self.class_weight is None else Labels(self.classes_).weights(self.class_weight, targets, weights)

    def _as_given(self, predictions: Array) -> Array:
        return predictions if len(self.classes_) > 1 else np.sign(predictions[:, :1])

    def _score(self, predictions: Array, targets: Array, weights: Array) -> float:
        return float(np.average(predictions.argmax(axis=1) == targets, weights=weights))


def _require_room(classes: int, rows: int) -> None:
    remedy = "If y holds amounts, such as prices, use TabularRegressor. Otherwise merge the rare classes."
    if classes > _MOST_CLASSES:
        raise ArgumentError(f"y has {classes:,} classes, but TabularClassifier takes {_MOST_CLASSES:,}. {remedy}")
    if (size := _BYTES_PER_PROBABILITY * classes * rows) > memory_limit():
        raise ArgumentError(
            f"y has {classes:,} classes in {rows:,} rows, whose probabilities need {size / 2**30:,.1f} GiB, but this "
            f"process may use {memory_limit() / 2**30:,.1f} GiB of memory. {remedy}"
        )


def _one_label_a_row(name: str, y: Any, rows: int) -> Array:
    if math.prod((shape := getattr(y, "shape", ()))[1:]) > 1:
        raise ArgumentError(f"{name} must have one label a row, but has shape {shape}. Use MultiOutputClassifier.")
    labels = read_labels(name, y, rows)
    return labels if labels.ndim == 1 else _one_label_a_row(name, labels, rows)


class TabularRegressor(RegressorMixin, BaseTabular):
    """An ensemble of networks that takes a raw table, with nothing to prepare or tune.

    Parameters
    ----------
    loss : str or Loss, default "squared_error"
        Also "absolute_error", "huber", "quantile", "poisson", "tweedie" or "gamma", or an object with settings from
        `fusedmlp.losses`: ``Huber(delta)``, in y's units, ``Quantile(quantile)`` or ``Tweedie(power)``. With several
        quantiles and one target, `predict` gives a column for each, and they never cross.
    effort, categorical_features, cv, time_limit, random_state, n_threads, device, progress
        As for `TabularClassifier`.

    Attributes
    ----------
    column_kinds_ : dict
        How each column was read, by its name or else its position.
    oof_score_ : float
        The weighted `score` of `oof_prediction_`: R², for the default loss.
    oof_prediction_ : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        Each row's prediction by the members that did not train on it, or NaN if there are none. After a fit with
        `X_val`, they are for its rows. A model file leaves them out.
    related_rows_, stop_reason_
        As for `TabularClassifier`.
    n_features_in_ : int
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Only after a fit on named columns.
    """

    def __init__(
        self,
        *,
        loss: str | Loss = "squared_error",
        effort: str = "default",
        categorical_features: Any = None,
        cv: Any = None,
        time_limit: float | None = None,
        random_state: Any = None,
        n_threads: int | None = None,
        device: str = "cpu",
        progress: Progress = "auto",
    ) -> None:
        super().__init__(
            effort=effort,
            categorical_features=categorical_features,
            cv=cv,
            time_limit=time_limit,
            random_state=random_state,
            n_threads=n_threads,
            device=device,
            progress=progress,
        )
        self.loss = loss

    def predict(self, X: Table) -> Array:
        """Predict each target's mean, or the quantile that `loss` aims at, within the range that training met.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_outputs), in float64
        """
        return self._predict(X)

    def predict_interval(self, X: Table, coverage: float = 0.9) -> tuple[Array, Array]:
        """Predict conformal intervals from the held-out errors.

        They are wider for rows that are harder to predict. If no training target was negative, no end is either.

        Parameters
        ----------
        X : data frame or array-like of shape (n_samples, n_features)
        coverage : float, default 0.9
            The share of new rows whose target should fall inside, if they are drawn as the training rows were.

        Returns
        -------
        lower, upper : ndarray of shape (n_samples,) or (n_samples, n_outputs)
        """
        coverage = checks.number("coverage", coverage, zero=False, below=1)
        fitted, step = fitted_of(self), math.ceil(round(coverage * COVERAGE_STEPS, 6))
        if step > (most := fitted.ensemble.most_coverage_step):
            limit = f"at most {most / COVERAGE_STEPS:g}, which is all that the held-out rows can vouch for"
            checks.refuse("coverage", coverage, limit)
        lower, upper = fitted.interval(self._matrix(fitted, X), step, self.device, thread_count(self.n_threads))
        return self._as_given(lower), self._as_given(upper)

    def score(self, X: Table, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the share of the best constant's loss that the predictions remove, averaged over the targets.

        For squared error this is R², and for the other losses it is what scikit-learn calls D².

        Parameters
        ----------
        X, y, sample_weight
            As for `fit`.

        Returns
        -------
        float
        """
        X, y, sample_weight = in_memory(X, y, sample_weight)
        check_index_order("y", X, y)
        predictions = self.predict(X)
        rows = len(predictions)
        predictions = predictions.reshape(rows, -1)
        weights = np.ones(rows) if sample_weight is None else sample_weights("sample_weight", sample_weight, rows)
        return self._score(predictions, self._read_y("y", y, predictions.shape, self._fitted.loss), weights)

    def _loss(self) -> Loss:
        return built_in_regression_loss(self.loss)

    def _learn_y(self, y: Any, rows: int, loss: Loss) -> tuple[Array, tuple[int, ...], Array | None]:
        given, self.target_formats_ = read_numbers("y", y, rows, FLOAT64, (), "Tabular")
        targets = _for_each_output("y", given, loss)
        if targets.size == given.size:
            return targets, given.shape[1:], None
        return targets, targets.shape[1:], quantile_ranks(loss, given)

    def _read_y(self, name: str, y: Any, shape: tuple[int, ...], loss: Loss) -> Array:
        rows, outputs = shape
        targets = _for_each_output(name, read_numbers(name, y, rows, FLOAT64, self.target_formats_, "Tabular")[0], loss)
        if targets.shape[1] != outputs:
            raise ArgumentError(f"{name} must have as many columns as y, {outputs}, but has {targets.shape[1]}.")
        return targets

    def _outputs(self) -> int:
        return 0

    def _as_given(self, predictions: Array) -> Array:
        return predictions.reshape(len(predictions), *self._fitted.target_shape)

    def _score(self, predictions: Array, targets: Array, weights: Array) -> float:
        return share_explained(self._fitted.loss, predictions, targets, weights)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        tags.target_tags.positive_only = isinstance(self.loss, Deviance) or self.loss in ("poisson", "tweedie", "gamma")
        return tags


def _for_each_output(name: str, y: Array, loss: Loss) -> Array:
    """Check targets against the loss, and give a single one a column for each of several quantiles."""
    if isinstance(loss, Deviance):
        require_amounts(name, y, loss, FLOAT64)
    targets = y.astype(FLOAT64).reshape(len(y), -1)
    if isinstance(loss.setting, tuple):
        if isinstance(loss, Quantile) and targets.shape[1] == 1:
            targets = targets.repeat(len(loss.setting), axis=1)
        if len(loss.setting) != targets.shape[1]:
            checks.refuse("loss", loss, f"set once, or once for each of {name}'s {targets.shape[1]} columns")
    return targets

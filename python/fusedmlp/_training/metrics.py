"""The metrics that a trainer records: checking them, and their arithmetic."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from fusedmlp import kernels
from fusedmlp._errors import ArgumentError, checking_a_result
from fusedmlp._network.quantiles import in_order
from fusedmlp._utils import checks
from fusedmlp._utils.typing import Array
from fusedmlp.losses import Loss, LossFunction

Metric = str | Callable[..., float]
MetricsLike = Sequence[Metric] | Mapping[str, Metric]

_OF_CLASSES = ("accuracy", "auc")
_OF_NUMBERS = ("mae", "rmse", "r2")
_INDEPENDENT_LABELS = ("sigmoid", "step")  # the outputs that are each a yes or no
_CLASS_OUTPUTS = ("softmax", *_INDEPENDENT_LABELS)


def check_metrics(metrics: MetricsLike, output: str, loss: Loss | LossFunction) -> dict[str, Metric]:
    """Check a `metrics` argument, and return each metric under its name in the history."""
    if not isinstance(metrics, Mapping) and not checks.is_sequence(metrics):
        checks.refuse("metrics", metrics, "a list of names and functions, such as ['accuracy'], or a dict of them")
    pairs = metrics.items() if isinstance(metrics, Mapping) else [(_name(metric), metric) for metric in metrics]
    named: dict[str, Metric] = {}
    for name, metric in pairs:
        if not isinstance(name, str) or name in named:
            checks.refuse("Each name in metrics", name, "a different text", "Pass a dict to name the functions.")
        if not callable(metric):
            checks.choice("Each of metrics", metric, _OF_CLASSES + _OF_NUMBERS)
            # With a user's loss, the raw outputs may be logits whatever the output function is.
            if metric in _OF_CLASSES and output not in _CLASS_OUTPUTS and isinstance(loss, Loss):
                raise ArgumentError(
                    f"The metric {metric!r} is for classes, but this network has output={output!r}. "
                    f"Use one of {', '.join(map(repr, _OF_NUMBERS))}, or a function of your own."
                )
        named[name] = metric
    return named


def _name(metric: object) -> str:
    if isinstance(metric, str):
        return metric
    return str(getattr(getattr(metric, "func", metric), "__name__", type(metric).__name__))  # A partial has a `func`.


@dataclass(frozen=True, slots=True)
class Scorer:
    """Works out some metrics from the raw outputs of some rows. It may be sent to a cluster's worker."""

    metrics: dict[str, Metric]
    output: str
    quantile_ranks: Array | None = None

    def __call__(self, raw: Array | None, y: Array, weights: Array | None) -> dict[str, float]:
        """Return each metric, or NaN if the outputs have overflowed."""
        if raw is None or (weights is not None and not weights.any()):
            return dict.fromkeys(self.metrics, math.nan)
        return {name: self._score(name, metric, raw, y, weights) for name, metric in self.metrics.items()}

    def _score(self, name: str, metric: Metric, raw: Array, y: Array, weights: Array | None) -> float:
        if callable(metric):
            return _call(name, metric, y, self._predictions(raw), weights)
        if y.shape != raw.shape and not self._reads_classes(metric, y, raw.shape[1]):
            expected = f"{raw.shape} for the metric {metric!r}, unless y holds class numbers"
            with checking_a_result():
                checks.refuse("y's shape", y.shape, expected, "Pass a function of your own as the metric.")
        if metric == "accuracy":
            return self._accuracy(raw, y, weights)
        matrix = y if y.ndim > 1 else y[:, np.newaxis] == np.arange(raw.shape[1])
        with np.errstate(all="ignore"):
            if metric == "auc":
                # A sigmoid keeps the order of the raw outputs, but may round them into ties.
                return _mean_auc(self._predictions(raw) if self.output == "softmax" else raw, matrix > 0.5, weights)
            return _of_errors(metric, matrix.astype(np.float64), self._predictions(raw), weights)

    def _reads_classes(self, metric: str, y: Array, outputs: int) -> bool:
        """Tell whether y holds classes. Under a user's loss, it may be one number for several outputs."""
        is_of_classes = metric in _OF_CLASSES or self.output in _CLASS_OUTPUTS
        return y.ndim == 1 and is_of_classes and bool(np.isin(y, np.arange(outputs)).all())

    def _predictions(self, raw: Array) -> Array:
        predictions: Array = getattr(kernels, self.output)(raw)
        return in_order(predictions, self.quantile_ranks)

    def _accuracy(self, raw: Array, y: Array, weights: Array | None) -> float:
        if y.ndim > 1 and (raw.shape[1] == 1 or self.output in _INDEPENDENT_LABELS):
            correct = ((raw > 0) == (y > 0.5)).mean(axis=1)
        else:
            correct = raw.argmax(axis=1) == (y if y.ndim == 1 else y.argmax(axis=1))
        return float(np.average(correct, weights=weights))


def _mean_auc(scores: Array, is_positive: Array, weights: Array | None) -> float:
    """Average the area under the ROC curve over the outputs that have rows of both kinds."""
    weights = np.ones(len(scores)) if weights is None else weights / weights.max()
    areas = []
    for column, positive in zip(scores.T, is_positive.T, strict=True):
        _, ranks = np.unique(column, return_inverse=True)
        positives = np.bincount(ranks, weights * positive)
        negatives = np.bincount(ranks, weights * ~positive)
        if pairs := positives.sum() * negatives.sum():
            areas.append((positives * (negatives.cumsum() - negatives / 2)).sum() / pairs)  # A tie counts half.
    return float(np.mean(areas)) if areas else math.nan


def _of_errors(metric: str, y: Array, predictions: Array, weights: Array | None) -> float:
    if weights is not None:  # A row of weight 0 counts for nothing, even where its prediction overflowed.
        predictions = np.where(weights[:, np.newaxis] > 0, predictions, y)
    if metric == "mae":
        return float(np.average(abs(predictions - y), 0, weights).mean())
    squared = np.average((predictions - y) ** 2, 0, weights)
    return math.sqrt(squared.mean()) if metric == "rmse" else mean_r2(squared, variances_of(y, weights))


def variances_of(y: Array, weights: Array | None) -> Array:
    """Return the weighted variance of each column."""
    variances: Array = np.average((y - np.average(y, 0, weights)) ** 2, 0, weights)
    return variances


def mean_r2(squared_errors: Array, variances: Array) -> float:
    """Average R² over the outputs. As in scikit-learn, a constant target scores 1 if it is met and otherwise 0."""
    return float(np.where(variances > 0, 1 - squared_errors / variances, squared_errors == 0).mean())


def _call(name: str, function: Callable[..., float], y: Array, predictions: Array, weights: Array | None) -> float:
    """Call a user's metric as scikit-learn would, on copies that it may keep or change."""
    arguments = (array[:, 0] if array.shape[1:] == (1,) else array for array in (y.copy(), predictions))
    if weights is not None and "sample_weight" in inspect.signature(function).parameters:
        result = function(*arguments, sample_weight=weights.copy())
    else:
        result = function(*arguments)
    if not isinstance(np.asarray(result)[()], Real | np.bool_):
        with checking_a_result():
            checks.refuse(f"The result of the metric {name!r}", result, "one number")
    return float(result)

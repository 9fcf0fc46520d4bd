"""scikit-learn, on float32, with no penalty and no check for NaN."""

import time
import warnings
from collections.abc import Callable
from itertools import cycle
from typing import Any

import numpy as np
import sklearn
from cases import RATE, Case
from sklearn.exceptions import ConvergenceWarning
from sklearn.neural_network import MLPClassifier

sklearn.set_config(assume_finite=True, skip_parameter_validation=True)


def _unfitted(case: Case) -> MLPClassifier:
    return MLPClassifier(
        case.sizes[1:-1], case.activation, alpha=0, batch_size=case.batch, learning_rate_init=RATE, random_state=0
    )


def _model(case: Case, X: Any, y: Any) -> MLPClassifier:
    return _unfitted(case).set_params(batch_size=1).partial_fit(X[:1], y[:1], classes=np.arange(case.sizes[-1]))


def train(case: Case) -> Callable[[], float]:
    """Call `partial_fit`, which is one shuffled epoch."""
    data = case.data()
    model, parts = _model(case, *data[0]).set_params(batch_size=case.batch, shuffle=case.steps > 1), cycle(data)
    return lambda: model.partial_fit(*next(parts)).loss_


def fit(case: Case, epochs: int, test: Case) -> tuple[float, float]:
    """Call `fit`, which draws its own starting weights."""
    [(X, y)], [(X_test, y_test)] = case.data(), test.data()
    start = time.perf_counter()
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model = _unfitted(case).set_params(max_iter=epochs, n_iter_no_change=epochs).fit(X, y)
    return time.perf_counter() - start, model.score(X_test, y_test)


def predict(case: Case) -> Callable[[], Any]:
    """Call `predict_proba`."""
    [(X, y)] = case.data()
    model, layers = _model(case, X, y), case.layers()
    if case.sizes[-1] == 2:  # It has one logistic unit for two classes.
        layers[-1] = tuple(np.diff(array) for array in layers[-1])
    model.coefs_, model.intercepts_ = map(list, zip(*layers, strict=True))
    return lambda: model.predict_proba(X)

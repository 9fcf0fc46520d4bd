"""scikit-learn, on float32, with no penalty and no check for NaN."""

from collections.abc import Callable
from typing import Any

import numpy as np
import sklearn
from cases import RATE, Case
from sklearn.neural_network import MLPClassifier

sklearn.set_config(assume_finite=True, skip_parameter_validation=True)


def _model(case: Case, X: Any, y: Any) -> MLPClassifier:
    model = MLPClassifier(case.sizes[1:-1], alpha=0, batch_size=case.batch, learning_rate_init=RATE, random_state=0)
    return model.set_params(batch_size=1).partial_fit(X[:1], y[:1], classes=np.arange(case.sizes[-1]))


def train(case: Case) -> Callable[[], float]:
    """Call `partial_fit`, which is one shuffled epoch."""
    X, y = case.data()
    model = _model(case, X, y).set_params(batch_size=case.batch)
    return lambda: model.partial_fit(X, y).loss_


def predict(case: Case) -> Callable[[], Any]:
    """Call `predict_proba`."""
    X, y = case.data()
    model, layers = _model(case, X, y), case.layers()
    if case.sizes[-1] == 2:  # It has one logistic unit for two classes.
        layers[-1] = tuple(np.diff(array) for array in layers[-1])
    model.coefs_, model.intercepts_ = map(list, zip(*layers, strict=True))
    return lambda: model.predict_proba(X)

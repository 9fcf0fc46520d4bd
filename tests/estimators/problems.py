"""Small problems of each kind, and comparisons that the estimators' tests share."""

import fusedmlp as fm
import numpy as np
import pytest
from scipy import special

KINDS = ["binary", "multiclass", "multilabel", "regression", "multioutput", "poisson"]
few_epochs = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def problem(kind, rows=120, columns=5, seed=0):
    generator = np.random.default_rng(seed)
    X = generator.standard_normal((rows, columns))
    signal = X @ np.random.default_rng(99).standard_normal((columns, 3)) / np.sqrt(columns)
    targets = {
        "binary": (signal[:, 0] > 0).astype(int),
        "multiclass": signal.argmax(axis=1),
        "multilabel": (signal > 0).astype(int),
        "regression": signal[:, 0],
        "multioutput": signal,
        "poisson": generator.poisson(np.exp(signal[:, 0])).astype(float),
    }
    return X, targets[kind]


def raw_problem(kind, rows=120, seed=0):
    """The same, with columns and numeric targets in awkward units."""
    X, y = problem(kind, rows, seed=seed)
    scale, offset = {"regression": (3e4, 2e5), "multioutput": ([1e3, 1, 1e-3], 5), "poisson": (500, 0)}.get(
        kind, (1, 0)
    )
    return X * [12, 3e4, 0.004, 1, 1e-5] + [40, 5e4, 0.998, 0, 0], y * scale + offset


def estimator(kind, library=fm, **parameters):
    parameters = {"hidden_layer_sizes": (8,), "random_state": 0, "max_iter": 5} | parameters
    if kind == "poisson":
        parameters.setdefault("loss", "poisson")
    return (library.MLPClassifier if kind in KINDS[:3] else library.MLPRegressor)(**parameters)


def partial_fit(model, X, y, kind, **keywords):
    if kind in KINDS[:3]:
        keywords["classes"] = range(2 if kind == "binary" else 3)
    return model.partial_fit(X, y, **keywords)


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def weights(model):
    return np.concatenate([array.ravel() for array in (*model.coefs_, *model.intercepts_)])


def assert_same_model(model, other):
    np.testing.assert_array_equal(weights(model), weights(other))


def by_hand(model, X):
    """A ReLU model's `outputs`, from its public weights."""
    for coefs, intercepts in zip(model.coefs_, model.intercepts_, strict=True):
        raw = X @ coefs + intercepts
        X = np.maximum(raw, 0)
    if model.out_activation_ == "softmax":
        return special.softmax(raw, axis=1)
    if model.out_activation_ == "logistic":
        return special.expit(raw if raw.shape[1] > 1 else raw * [-1, 1])
    predicted = np.exp(raw) if model.out_activation_ == "exp" else raw
    return predicted[:, 0] if raw.shape[1] == 1 else predicted


def assert_near(actual, expected, tolerance):
    """Within a share of each column's largest value."""
    assert actual.shape == expected.shape
    size = abs(expected).max(axis=0)
    np.testing.assert_allclose(actual / size, expected / size, rtol=0, atol=tolerance)

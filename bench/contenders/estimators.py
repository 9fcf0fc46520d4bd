"""The estimators of "fusedmlp" or "sklearn.neural_network", with the same settings and all their usual checks."""

import importlib
import io
import itertools
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tables
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning

warnings.simplefilter("ignore", ConvergenceWarning)


def small_call(library: str, estimator: str, method: str) -> Callable[[], Any]:
    """Predict one row of 54 raw float64 columns, or train on the next 32."""
    generator, model = np.random.default_rng(0), getattr(importlib.import_module(library), estimator)(random_state=0)
    X = generator.normal(40, 12, (3200, 54))
    y = X[:, :7].argmax(axis=1) if estimator == "MLPClassifier" else 1000 * X[:, 0]
    model.partial_fit(X, y, **{"classes": range(7)} if estimator == "MLPClassifier" else {})
    row, pieces = X[:1], itertools.cycle(list(zip(np.split(X, 100), np.split(y, 100), strict=True)))
    return (lambda: model.partial_fit(*next(pieces)).loss_) if method == "partial_fit" else lambda: model.predict(row)


def frame_row(library: str, frames: str, columns: int) -> Callable[[], Any]:
    """Predict the probabilities of one row of float64 columns, as "pandas" or "polars" reads it from a CSV file."""
    X = np.random.default_rng(0).normal(size=(200, columns))
    file = io.StringIO()
    np.savetxt(file, X, "%.6f", ",", header=",".join(f"column {i}" for i in range(columns)), comments="")
    file.seek(0)
    frame = importlib.import_module(frames).read_csv(file)
    model = importlib.import_module(library).MLPClassifier(max_iter=5, random_state=0).fit(frame, X[:, 0] > 0)
    row = frame.head(1)
    return lambda: model.predict_proba(row)


def fit_table(library: str, folder: Path, entry: dict[str, Any], epochs: int) -> Callable[[], float]:
    """Fit a table for just this many epochs. scikit-learn gets it standardised and in float32, outside the timing."""
    split, module = tables.load(folder, entry).as_numbers(), importlib.import_module(library)
    X, y = split.X, split.y
    if library != "fusedmlp":
        X = ((X - X.mean(axis=0)) / np.where(X.std(axis=0) > 0, X.std(axis=0), 1)).astype(np.float32)
        y = ((y - y.mean()) / y.std()).astype(np.float32) if split.is_regression else y
    kind = module.MLPRegressor if split.is_regression else module.MLPClassifier

    def fit() -> float:
        curve = kind(max_iter=epochs, n_iter_no_change=epochs, random_state=0).fit(X, y).loss_curve_
        assert len(curve) == epochs
        return curve[-1] / curve[0]

    return fit


def sparse_epoch(library: str) -> Callable[[], float]:
    """Run an epoch on 6,000 rows like TF-IDF's: 20,000 columns, 0.5% filled, some far more often than others."""
    generator, rows, columns = np.random.default_rng(0), 6000, 20_000
    chances = 1 / (np.arange(columns) + 50)
    words = generator.choice(columns, (rows, 104), p=chances / chances.sum())
    X = sparse.csr_array(
        (np.full(words.size, 0.1, np.float32), words.ravel(), np.arange(rows + 1) * 104), (rows, columns)
    )
    X.sum_duplicates()
    y = (X @ generator.standard_normal((columns, 20))).argmax(axis=1)
    model = importlib.import_module(library).MLPClassifier(random_state=0)
    return lambda: model.partial_fit(X, y, classes=range(20)).loss_

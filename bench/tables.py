"""Real tables, from a folder whose ``index.json`` lists them, and the splits and metrics by which models are compared.

An entry of the index has ``name``, ``file`` (CSV), ``sep``, ``na_values``, ``drop`` (columns), ``target``, ``task``
("binary", "multiclass" or "regression") and ``credit``.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import metrics

_FEW_ROWS = 2500


@dataclass
class Split:
    """The rows to train on, and the rest to test on."""

    is_regression: bool
    X: pd.DataFrame | np.ndarray
    y: np.ndarray
    X_test: pd.DataFrame | np.ndarray
    y_test: np.ndarray

    def as_numbers(self) -> "Split":
        """Return the split with text one-hot, and the training mean in the gaps."""
        columns, rows = pd.get_dummies(pd.concat([self.X, self.X_test])).astype(float), len(self.y)
        X = np.ascontiguousarray(columns.fillna(columns.iloc[:rows].mean()))
        return replace(self, X=X[:rows], X_test=X[rows:])

    def errors(self, model: Any) -> dict[str, float]:
        """Return the error rate and the root of the Brier score or, for a regression, the RMSE as both."""
        predicted = model.predict(self.X_test).ravel()
        if self.is_regression:
            return dict.fromkeys(("error", "brier"), float(np.sqrt(np.mean((predicted - self.y_test) ** 2))))
        misses = model.predict_proba(self.X_test) - (self.y_test[:, np.newaxis] == model.classes_)
        return {"error": float(np.mean(predicted != self.y_test)), "brier": float(np.sqrt((misses**2).sum(1).mean()))}

    def tabarena_error(self, model: Any) -> float:
        """Return the metric that TabArena uses: the RMSE, one minus the AUC for two classes, or else the log loss."""
        if self.is_regression:
            return self.errors(model)["error"]
        probabilities = model.predict_proba(self.X_test)
        if len(model.classes_) == 2:
            return 1 - float(metrics.roc_auc_score(self.y_test == model.classes_[1], probabilities[:, 1]))
        return float(metrics.log_loss(self.y_test, probabilities, labels=model.classes_))


def index(folder: Path) -> list[dict[str, Any]]:
    """Return the folder's entries."""
    return json.loads((folder / "index.json").read_text(encoding="utf-8"))


def load(folder: Path, entry: dict[str, Any]) -> Split:
    """Read one table, to train on four fifths of it."""
    frame = _shuffled(folder, entry)
    return _split(frame, entry, np.arange(len(frame) * 4 // 5, len(frame)))


def load_thirds(folder: Path, entry: dict[str, Any]) -> list[Split]:
    """Read one table, to test on its first third or, if it has few rows, on each third in turn."""
    frame = _shuffled(folder, entry)
    thirds = np.array_split(np.arange(len(frame)), 3)
    return [_split(frame, entry, third) for third in (thirds if len(frame) < _FEW_ROWS else thirds[:1])]


def _shuffled(folder: Path, entry: dict[str, Any]) -> pd.DataFrame:
    frame = pd.read_csv(folder / entry["file"], sep=entry["sep"], na_values=entry["na_values"])
    return frame.drop(columns=entry["drop"]).iloc[np.random.default_rng(0).permutation(len(frame))]


def _split(frame: pd.DataFrame, entry: dict[str, Any], test_rows: np.ndarray) -> Split:
    X, y = frame.drop(columns=entry["target"]), np.array(frame[entry["target"]].tolist())
    is_test = np.isin(np.arange(len(frame)), test_rows)
    return Split(entry["task"] == "regression", X[~is_test], y[~is_test], X[is_test], y[is_test])

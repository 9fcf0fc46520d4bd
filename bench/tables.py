"""Real tables, from a folder whose ``index.json`` lists them, and the split and metrics by which models are compared.

An entry of the index has ``name``, ``file`` (CSV), ``sep``, ``na_values``, ``drop`` (columns), ``target``, ``task``
("binary", "multiclass" or "regression") and ``credit``.
"""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


@dataclass
class Split:
    """Four fifths of the rows to train on and the rest to test on."""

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


def index(folder: Path) -> list[dict[str, Any]]:
    """Return the folder's entries."""
    return json.loads((folder / "index.json").read_text(encoding="utf-8"))


def load(folder: Path, entry: dict[str, Any]) -> Split:
    """Read and split one table."""
    frame = pd.read_csv(folder / entry["file"], sep=entry["sep"], na_values=entry["na_values"])
    frame = frame.drop(columns=entry["drop"]).iloc[np.random.default_rng(0).permutation(len(frame))]
    y, rows = np.array(frame.pop(entry["target"]).tolist()), len(frame) * 4 // 5
    return Split(entry["task"] == "regression", frame[:rows], y[:rows], frame[rows:], y[rows:])

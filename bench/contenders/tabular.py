"""One fit of a raw table with default settings. Each returns its seconds and its errors on the test rows."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import tables


def ours(folder: Path, entry: dict[str, Any], effort: str) -> tuple[float, dict[str, float]]:
    """Fit the data frame as it is."""
    import fusedmlp as fm

    split = tables.load(folder, entry)
    kind = fm.TabularRegressor if split.is_regression else fm.TabularClassifier
    return _fit(kind(effort=effort, random_state=0), split)


def catboost(folder: Path, entry: dict[str, Any]) -> tuple[float, dict[str, float]]:
    """Fit with the text columns as categories, in which it needs the gaps spelt out."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    split = tables.load(folder, entry)
    gaps = dict.fromkeys(split.X.select_dtypes(exclude=["number", "bool"]), "missing")
    kind = CatBoostRegressor if split.is_regression else CatBoostClassifier
    model = kind(cat_features=list(gaps), random_seed=0, verbose=False, allow_writing_files=False)
    return _fit(model, replace(split, X=split.X.fillna(gaps), X_test=split.X_test.fillna(gaps)))


def _fit(model: Any, split: tables.Split) -> tuple[float, dict[str, float]]:
    start = time.perf_counter()
    model.fit(split.X, split.y)
    return time.perf_counter() - start, split.errors(model)

"""Fits of a raw table with default settings, by "CatBoost" or by one of our efforts."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tables


def four_fifths(contender: str, folder: Path, entry: dict[str, Any]) -> tuple[float, dict[str, float]]:
    """Return the seconds of one fit, and its errors on the test rows."""
    seconds, model, split = _fit(contender, tables.load(folder, entry))
    return seconds, split.errors(model)


def thirds(contender: str, folder: Path, entry: dict[str, Any]) -> tuple[float, dict[str, float]]:
    """Return the mean seconds of a fit, and the mean of TabArena's metric."""
    fits = (_fit(contender, split) for split in tables.load_thirds(folder, entry))
    seconds, error = np.mean([(seconds, split.tabarena_error(model)) for seconds, model, split in fits], axis=0)
    return float(seconds), {"error": float(error)}


def _fit(contender: str, split: tables.Split) -> tuple[float, Any, tables.Split]:
    model, split = _catboost(split) if contender == "CatBoost" else (_ours(split, contender), split)
    start = time.perf_counter()
    model.fit(split.X, split.y)
    return time.perf_counter() - start, model, split


def _ours(split: tables.Split, effort: str) -> Any:
    import fusedmlp as fm

    return (fm.TabularRegressor if split.is_regression else fm.TabularClassifier)(effort=effort, random_state=0)


def _catboost(split: tables.Split) -> tuple[Any, tables.Split]:
    """Take the text columns as categories, in which CatBoost needs the missing values spelt out."""
    from catboost import CatBoostClassifier, CatBoostRegressor

    missing = dict.fromkeys(split.X.select_dtypes(exclude=["number", "bool"]), "missing")
    kind = CatBoostRegressor if split.is_regression else CatBoostClassifier
    model = kind(cat_features=list(missing), random_seed=0, verbose=False, allow_writing_files=False)
    return model, replace(split, X=split.X.fillna(missing), X_test=split.X_test.fillna(missing))

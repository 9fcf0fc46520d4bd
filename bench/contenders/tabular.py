"""Fits of a raw table with default settings, by "CatBoost" or by one of our efforts, and their predictions."""

import functools
import itertools
import pickle
import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import tables

BATCH_ROWS = 4000
_SINGLE_ROWS = 50  # taken in turn


def four_fifths(contender: str, folder: Path, entry: dict[str, Any]) -> tuple[float, dict[str, float]]:
    """Return the seconds of one fit, and its errors on the test rows."""
    seconds, model, split = _fit(contender, tables.load(folder, entry))
    return seconds, split.errors(model)


def thirds(contender: str, folder: Path, entry: dict[str, Any]) -> tuple[float, dict[str, float]]:
    """Return the mean seconds of a fit, and the mean of TabArena's metric."""
    fits = (_fit(contender, split) for split in tables.load_thirds(folder, entry))
    seconds, error = np.mean([(seconds, split.tabarena_error(model)) for seconds, model, split in fits], axis=0)
    return float(seconds), {"error": float(error)}


def predict(contender: str, folder: Path, name: str, models: Path | None, form: str) -> Callable[[], Any]:
    """Predict one row as a "dict", a "list" or a "frame", or a frame of thousands as "text" or as "categories"."""
    model, X = _fitted(contender, folder, name, models)
    call = getattr(model, "predict_proba", model.predict)
    texts = list(X.select_dtypes(exclude=["number", "bool"]))
    if form in ("text", "categories"):
        batch = X[:BATCH_ROWS].astype(dict.fromkeys(texts, object if form == "text" else "category"))
        return lambda: call(batch)

    records = X[:_SINGLE_ROWS].to_dict("records")
    if contender == "CatBoost":
        call = functools.partial(call, thread_count=1)
    if form == "frame":
        frames = itertools.cycle([pd.DataFrame([record]).astype(dict.fromkeys(texts, object)) for record in records])
        return lambda: call(next(frames))
    if form == "list":
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        lists = itertools.cycle([[list(record.values())] for record in records])
        return lambda: call(next(lists))
    names, dicts = list(X), itertools.cycle(records)
    if contender == "CatBoost":  # It takes no dict.
        return lambda: call([list(map(next(dicts).__getitem__, names))])
    return lambda: call(next(dicts))


@functools.lru_cache(1)
def _fitted(contender: str, folder: Path, name: str, models: Path | None) -> tuple[Any, pd.DataFrame]:
    """Return a model, from the folder of models if it is there, and the table's rows with the test ones first."""
    [entry] = (entry for entry in tables.index(folder) if entry["name"] == name)
    model, split = _unfitted(contender, tables.load(folder, entry))
    path = models and models / f"{name}-{contender}.pickle"
    if path and path.exists():
        model = pickle.loads(path.read_bytes())
    else:
        model.fit(split.X, split.y)
        if path:
            path.write_bytes(pickle.dumps(model))
    return model, pd.concat([split.X_test, split.X]).copy()


def _unfitted(contender: str, split: tables.Split) -> tuple[Any, tables.Split]:
    return _catboost(split) if contender == "CatBoost" else (_ours(split, contender), split)


def _fit(contender: str, split: tables.Split) -> tuple[float, Any, tables.Split]:
    model, split = _unfitted(contender, split)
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

"""A table with most kinds of column, and quick fits of it."""

from dataclasses import replace

import fusedmlp as fm
import numpy as np
import pandas as pd
from fusedmlp._tabular.efforts import Effort, series_of
from fusedmlp._tabular.recipe import Recipe

KINDS = [fm.TabularClassifier, fm.TabularRegressor]
TINY = Recipe((16,), "silu", 0.2, 0.1)


def tiny(*steps, members=3, swaps=0):
    """An effort that tests can afford."""
    return Effort((series_of(replace(TINY, swaps=swaps), *steps),), 0.01, members)


def table(rows, seed=0):
    """A frame with most kinds of column, and a number that each of them bears on."""
    generator = np.random.default_rng(seed)
    size, shop = generator.lognormal(10, 2, rows), generator.integers(30, size=rows)
    colour, days = generator.choice(["red", "green", "blue"], rows), generator.integers(700, size=rows)
    age = np.where(generator.random(rows) < 0.2, np.nan, generator.integers(18, 80, rows))
    X = pd.DataFrame(
        {
            "id": [f"row {seed}-{i}" for i in range(rows)],
            "size": size,
            "age": age,
            "colour": colour,
            "shop": [f"Shop {i}" for i in shop],
            "member": generator.random(rows) < 0.5,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D"),
            "constant": 1,
        }
    )
    signal = np.log(size) / 2 - 5 + np.isnan(age) + (colour == "red") + np.sin(shop) - X["member"]
    return X, (signal + 2 * (X["day"].dt.day_of_week > 4) - 0.6).to_numpy()


def target(kind, signal):
    return np.where(signal > 0, "high", "low") if kind is fm.TabularClassifier else signal


def outputs(model, X):
    return getattr(model, "predict_proba", model.predict)(X)


def fitted(kind, rows=300, **options):
    X, signal = table(rows)
    return kind(**{"effort": "tiny", "random_state": 0} | options).fit(X, target(kind, signal))


def members(model):
    return [member for stage in model._fitted.ensemble.stages for member in stage.members]

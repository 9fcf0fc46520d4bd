"""Explanations of default models, on the folder that ``--tables`` names: their time, and their distance from exact."""

import pickle
import time
import warnings

import fusedmlp as fm
import numpy as np
import pytest
import tables
from sklearn.exceptions import ConvergenceWarning

TABLES = ("telco_churn", "concrete")
ROWS, COMPARED_ROWS, REFERENCE_PERMUTATIONS = 200, 20, 2000


def seconds_of(use, model):
    """Time a copy, which has prepared nothing yet."""
    fresh = pickle.loads(pickle.dumps(model))
    start = time.perf_counter()
    use(fresh)
    return time.perf_counter() - start


@pytest.mark.parametrize("family", ["Tabular", "MLP"])
def test_explain(record, pytestconfig, table, family):
    if table["name"] not in TABLES:
        pytest.skip("a few tables are enough")
    split = tables.load(pytestconfig.getoption("tables"), table)
    split = split.as_numbers() if family == "MLP" else split
    model = getattr(fm, family + ("Regressor" if split.is_regression else "Classifier"))(random_state=0)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        model.fit(split.X, split.y)
    rows, compared = split.X_test[:ROWS], split.X_test[:COMPARED_ROWS]
    seconds = [seconds_of(lambda fresh: fresh.explain(rows), model) / len(rows) for _ in range(3)]
    reference = model.explain(compared, background=split.X, n_permutations=REFERENCE_PERMUTATIONS).values
    error = float(np.linalg.norm(model.explain(compared).values - reference) / np.linalg.norm(reference))
    assert error < 0.5
    record(
        table["name"],
        f"`{type(model).__name__}`",
        seconds,
        suite="explanations",
        columns=rows.shape[1],
        error=error,
        importances=seconds_of(lambda fresh: fresh.feature_importances_, model),
        credit=table["credit"],
    )

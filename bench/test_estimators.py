"""The estimators beside scikit-learn's, as a user calls them. Whole fits need ``--tables``."""

import warnings

import fusedmlp as fm
import pytest
import tables
from arena import Entry
from libraries import OURS, assert_learnt
from sklearn import neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

MODULES = {OURS: "fusedmlp", "scikit-learn": "sklearn.neural_network"}
EPOCHS = 50


def entries(path, **keywords):
    return {label: Entry(f"{label} estimators", path, {"library": name} | keywords) for label, name in MODULES.items()}


@pytest.mark.parametrize("library", MODULES)
@pytest.mark.parametrize("method", ["predict", "partial_fit"])
@pytest.mark.parametrize("estimator", ["MLPClassifier", "MLPRegressor"])
def test_small_call(contest, record, estimator, method, library):
    name = f"`{estimator}.{method}` on {'one row' if method == 'predict' else '32 rows'}"
    timing = contest(name, library, entries("estimators.small_call", estimator=estimator, method=method), 41, 0.7)
    if method == "partial_fit":
        assert_learnt(timing)
    record(name, library, timing.seconds, suite="calls")


@pytest.mark.parametrize("library", MODULES)
@pytest.mark.parametrize("columns", [10, 400])
@pytest.mark.parametrize("frames", ["pandas", "Polars"])
def test_frame_row(contest, record, frames, columns, library):
    name = f"`MLPClassifier.predict_proba` on one row of a {frames} frame, {columns} columns"
    timing = contest(name, library, entries("estimators.frame_row", frames=frames.lower(), columns=columns), 41, 0.7)
    assert sum(timing.results[-1]) == pytest.approx(1)
    record(name, library, timing.seconds, suite="calls")


@pytest.mark.parametrize("library", MODULES)
def test_sparse_epoch(contest, record, library):
    name = "An epoch of 6,000 sparse rows, 20,000 columns, 0.5% filled"
    timing = contest(name, library, entries("estimators.sparse_epoch"), 9, 2)
    assert_learnt(timing)
    record(name, library, timing.seconds, suite="calls")


@pytest.mark.parametrize("library", MODULES)
def test_table(contest, record, pytestconfig, library, table):
    folder = pytestconfig.getoption("tables")
    timing = contest(
        table["name"], library, entries("estimators.fit_table", folder=folder, entry=table, epochs=EPOCHS), 5, 4
    )
    assert timing.results[-1] < 1
    split = tables.load(folder, table).as_numbers()
    if library == OURS:
        model = (fm.MLPRegressor if split.is_regression else fm.MLPClassifier)(random_state=0)
    elif split.is_regression:
        model = make_pipeline(StandardScaler(), neural_network.MLPRegressor(random_state=0))
        model = TransformedTargetRegressor(model, transformer=StandardScaler())
    else:
        model = make_pipeline(StandardScaler(), neural_network.MLPClassifier(random_state=0))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        errors = split.errors(model.fit(split.X, split.y))
    record(
        table["name"], library, timing.seconds, suite="tables", shape=split.X.shape, credit=table["credit"], **errors
    )

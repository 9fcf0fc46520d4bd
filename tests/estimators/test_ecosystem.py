"""The estimators among scikit-learn's tools."""

import copy
import pickle

import fusedmlp as fm
import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from joblib.externals.loky import get_reusable_executor
from problems import KINDS, assert_same_model, estimator, few_epochs, outputs, partial_fit, problem, raw_problem
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import NotFittedError
from sklearn.inspection import partial_dependence
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator
from support import run_python

pytestmark = few_epochs


@pytest.mark.filterwarnings("ignore")  # The checks look for the warnings that they want.
@pytest.mark.parametrize("kind", [fm.MLPClassifier, fm.MLPRegressor])
@pytest.mark.parametrize("parameters", [{}, {"dtype": "float64"}, {"solver": "lbfgs", "max_iter": 30}], ids=str)
def test_check_estimator(kind, parameters):
    results = check_estimator(kind(**parameters), on_fail=None)
    failed = {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"}
    if not parameters:  # These compare to 1e-7, which is float32's last digit.
        failed = {name: error for name, error in failed.items() if "sample_weight_equivalence" not in name}
    assert failed == {}
    assert sum(result["status"] == "passed" for result in results) > 50
    check_dataframe_column_names_consistency(kind.__name__, kind(**parameters))


def test_a_parallel_search_over_a_pipeline_equals_a_serial_one():
    X, y = problem("multiclass")
    grid = {"mlpclassifier__learning_rate_init": [1e-5, 0.05], "mlpclassifier__dropout": [0, 0.1]}
    pipeline = make_pipeline(StandardScaler(), estimator("multiclass", max_iter=30))
    serial, parallel = (GridSearchCV(pipeline, grid, cv=3, n_jobs=jobs).fit(X, y) for jobs in (1, 2))
    get_reusable_executor(reuse=True).shutdown()
    np.testing.assert_array_equal(serial.cv_results_["mean_test_score"], parallel.cv_results_["mean_test_score"])
    assert parallel.best_params_["mlpclassifier__learning_rate_init"] == 0.05


@pytest.mark.filterwarnings("ignore:scipy.optimize:DeprecationWarning")
def test_calibration():
    X, y = problem("multiclass", 300)
    calibrated = CalibratedClassifierCV(estimator("multiclass", learning_rate_init=0.05, max_iter=30), cv=3).fit(X, y)
    assert calibrated.score(X, y) > 0.9


def test_partial_dependence_is_in_the_users_units():
    X, _ = raw_problem("regression", 300)
    model = estimator("regression", solver="lbfgs", max_iter=200).fit(X, 1000 * X[:, 0])
    result = partial_dependence(model, X, [0], grid_resolution=5)
    np.testing.assert_allclose(result["average"][0], 1000 * result["grid_values"][0], rtol=0.01)


def test_weights_and_a_validation_set_are_routed():
    (X, y), (X_val, y_val) = problem("binary"), problem("binary", seed=1)
    weights, scaler = np.arange(len(y)) % 3, StandardScaler().fit(X)
    direct = estimator("binary", early_stopping=True)
    direct.fit(scaler.transform(X), y, weights, X_val=scaler.transform(X_val), y_val=y_val)
    with sklearn.config_context(enable_metadata_routing=True):
        model = clone(direct).set_fit_request(sample_weight=True, X_val=True, y_val=True)
        steps = [("scale", StandardScaler().set_fit_request(sample_weight=False)), ("mlp", model)]
        Pipeline(steps, transform_input=["X_val"]).fit(X, y, sample_weight=weights, X_val=X_val, y_val=y_val)
    assert_same_model(model, direct)
    assert model.validation_loss_curve_ == direct.validation_loss_curve_


def through_joblib(model, folder):
    joblib.dump(model, folder / "model")
    return joblib.load(folder / "model", mmap_mode="r")


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "duplicate",
    [
        lambda m, _: pickle.loads(pickle.dumps(m)),
        lambda m, _: copy.copy(m),
        lambda m, _: copy.deepcopy(m),
        through_joblib,
    ],
    ids=["pickle", "copy", "deepcopy", "joblib"],
)
def test_a_copy_predicts_and_trains_on_identically(kind, duplicate, tmp_path):
    X, y = raw_problem(kind)
    model = estimator(kind, dropout=0.1, batch_size=16).fit(X, y, np.arange(len(y)) % 3)
    twin = duplicate(model, tmp_path)
    np.testing.assert_array_equal(outputs(twin, X), outputs(model, X))
    for each in (model, twin):
        assert len(partial_fit(each, X * [1, 1, 1, 9, 1], y, kind).loss_curve_) == 6
    assert_same_model(model, twin)


def test_a_pickle_holds_no_training_data():
    X, y = problem("multiclass", 50_000)
    assert len(pickle.dumps(estimator("multiclass", max_iter=1, early_stopping=True).fit(X, y))) < 20_000


def test_an_unfitted_model_has_no_weights():
    model = clone(estimator("binary").fit(*problem("binary")))
    assert not hasattr(model, "coefs_")
    for use in (model.to_network, lambda: model.predict([[0]]), lambda: setattr(model, "coefs_", [])):
        with pytest.raises(NotFittedError):
            use()


def test_a_notebook_can_show_it():
    X, y = problem("binary")
    model = estimator("binary", dropout=0.25).fit(pd.DataFrame(X, columns=list("abcde")), y)
    assert "dropout=0.25" in model._repr_html_()


def test_without_scikit_learn_the_error_names_the_extra():
    result = run_python(
        """
        import sys
        sys.modules["sklearn"] = None
        from fusedmlp import *
        Network([2, 2])
        from fusedmlp import MLPClassifier
        """,
        check=False,
    )
    assert result.stderr.strip().endswith("pip install 'fusedmlp[sklearn]'")

"""The estimators beside scikit-learn's own."""

import inspect
import warnings

import fusedmlp as fm
import numpy as np
import pandas as pd
import pytest
from problems import KINDS, assert_near, estimator, few_epochs, outputs, partial_fit, problem, weights
from scipy import sparse
from sklearn import neural_network
from sklearn.exceptions import ConvergenceWarning, NotFittedError

pytestmark = few_epochs
HAS_POISSON = "loss" in neural_network.MLPRegressor().get_params()  # and sample weights, from 1.7


def pair(kind, **parameters):
    if kind == "poisson" and not HAS_POISSON:
        pytest.skip("this scikit-learn has no Poisson loss to compare with")
    parameters = {"shuffle": False, "batch_size": 50, "alpha": 0.3, "learning_rate_init": 0.01} | parameters
    return estimator(kind, standardize=False, dtype="float64", **parameters), estimator(
        kind, neural_network, **parameters
    )


def assert_follows(ours, theirs, X, tolerance=1e-8):
    np.testing.assert_allclose(weights(ours), weights(theirs), rtol=0, atol=tolerance)
    np.testing.assert_allclose(outputs(ours, X), outputs(theirs, X), rtol=tolerance, atol=tolerance)
    for name in ("n_iter_", "t_", "n_layers_", "n_outputs_", "out_activation_", "n_features_in_"):
        assert getattr(ours, name) == getattr(theirs, name), name


@pytest.mark.parametrize("name", ["MLPClassifier", "MLPRegressor"])
def test_it_has_every_parameter_method_and_attribute(name):
    ours, theirs = getattr(fm, name), getattr(neural_network, name)

    def described(function):
        listed = [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]
        return [entry for entry in listed if HAS_POISSON or entry[0] not in ("loss", "sample_weight")]

    for method in ("__init__", "fit", "partial_fit", "predict"):
        expected = described(getattr(theirs, method))
        assert described(getattr(ours, method))[: len(expected)] == expected
    X, y = problem("binary")
    fitted = [kind(max_iter=1).fit(pd.DataFrame(X, columns=list("abcde")), y) for kind in (ours, theirs)]
    assert [name for name in dir(fitted[1]) if name[0] != "_" and not hasattr(fitted[0], name)] == []


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("activation", ["identity", "logistic", "tanh", "relu"])
@pytest.mark.parametrize("solver", ["adam", "sgd"])
def test_training_follows_it(kind, activation, solver):
    X, y = problem(kind)
    ours, theirs = (m.fit(X, y) for m in pair(kind, activation=activation, solver=solver, hidden_layer_sizes=(9, 4)))
    assert_follows(ours, theirs, X)
    np.testing.assert_array_equal(ours.predict(X).round(6), theirs.predict(X).round(6))
    if kind != "multioutput":
        np.testing.assert_allclose(ours.loss_curve_, theirs.loss_curve_, rtol=1e-9)
        assert (ours.loss_, ours.best_loss_) == pytest.approx((theirs.loss_, theirs.best_loss_))


@pytest.mark.parametrize(
    "parameters",
    [
        {"solver": "sgd", "learning_rate": "invscaling", "power_t": 0.2},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 0.01, "n_iter_no_change": 2, "max_iter": 300},
        {"solver": "sgd", "nesterovs_momentum": False},
        {"solver": "sgd", "momentum": 0},
        {"solver": "sgd", "momentum": 1.0},
        {"learning_rate": "adaptive", "tol": 0.01, "n_iter_no_change": 3, "max_iter": 300},
        {"beta_1": 0.5, "beta_2": 0.8, "epsilon": 0.01},
        {"beta_1": 0, "beta_2": 0, "epsilon": 0.1},
        {"tol": 10, "n_iter_no_change": np.inf, "max_iter": 15},
        {"batch_size": 1},
        {"batch_size": "auto"},
        {"hidden_layer_sizes": ()},
        {"hidden_layer_sizes": 7},
        {"hidden_layer_sizes": np.array([3, 4])},
    ],
    ids=str,
)
def test_each_setting_means_the_same(parameters):
    X, y = problem("multiclass", 230)
    ours, theirs = (model.fit(X, y) for model in pair("multiclass", **parameters))
    assert_follows(ours, theirs, X)
    assert ours.n_iter_ < 300


@pytest.mark.parametrize("kind", ["multiclass", "multilabel", "regression"])
@pytest.mark.parametrize("parameters", [{}, {"solver": "sgd", "learning_rate": "invscaling"}], ids=str)
def test_a_stream_follows_it(kind, parameters):
    X, y = problem(kind)
    models = pair(kind, batch_size="auto", **parameters)
    for model in models:
        for first in range(0, 120, 25):
            partial_fit(model, X[first : first + 25], y[first : first + 25], kind)
    assert_follows(*models, X)


def test_sparse_input_follows_it():
    X, y = problem("multiclass")
    X = sparse.csr_matrix(X * (X > 0.3))
    assert_follows(*(model.fit(X, y) for model in pair("multiclass")), X)


@pytest.mark.filterwarnings("ignore:scipy.optimize:DeprecationWarning")
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "multioutput"])
def test_lbfgs_follows_it(kind):
    X, y = problem(kind)
    ours, theirs = (model.fit(X, y) for model in pair(kind, solver="lbfgs", activation="tanh", max_iter=15))
    assert_follows(ours, theirs, X)
    assert ours.loss_ == pytest.approx(theirs.loss_) == ours.loss_curve_[-1]
    assert not hasattr(ours, "partial_fit")


def test_a_random_state_instance_draws_the_same_weights():
    X, y = problem("binary")
    ours, theirs = (model.set_params(random_state=np.random.RandomState(5)).fit(X, y) for model in pair("binary"))
    assert_follows(ours, theirs, X)


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
def test_only_running_out_of_iterations_warns(solver):
    X, y = problem("binary")
    with pytest.warns(ConvergenceWarning, match="max_iter=2") as caught:
        assert estimator("binary", solver=solver, max_iter=2).fit(X, y).stop_reason_ == "epochs"
    assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error"):
        assert estimator("binary", solver=solver, max_iter=500, tol=0.05).fit(X, y).stop_reason_ == "converged"


def test_max_fun_limits_lbfgs():
    assert estimator("binary", solver="lbfgs", max_iter=500, max_fun=4).fit(*problem("binary")).n_iter_ <= 4


def test_verbose_prints_its_lines(capsys):
    X, y = problem("binary")
    printed = [(model.fit(X, y), capsys.readouterr().out)[1] for model in pair("binary", verbose=True)]
    assert printed[0] == printed[1] != ""


@pytest.mark.parametrize("kind", KINDS)
def test_from_sklearn(kind):
    X, y = problem(kind)
    X = pd.DataFrame(X * 5, columns=list("abcde"))
    y = np.array(["no", "yes"])[y] if kind == "binary" else y
    theirs = pair(kind, activation="logistic")[1].fit(X, y)
    ours = fm.from_sklearn(theirs)
    assert_follows(fm.from_sklearn(theirs, dtype="float64"), theirs, X, 1e-12)
    np.testing.assert_array_equal(weights(ours), weights(theirs))
    assert_near(outputs(ours, X), outputs(theirs, X), 1e-5)
    assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=1e-5)
    assert theirs.get_params().items() <= ours.get_params().items()
    with pytest.raises(ValueError, match="feature names"):
        ours.predict(X[list("edcba")])

    before = weights(theirs)
    ours.set_params(warm_start=True, max_iter=20).fit(X, y)
    assert (len(ours.loss_curve_), len(theirs.loss_curve_)) == (5 + ours.n_iter_, 5)
    assert ours.loss_ < ours.loss_curve_[5]
    np.testing.assert_array_equal(weights(theirs), before)


def test_from_sklearn_refuses_what_it_cannot_copy():
    with pytest.raises(NotFittedError):
        fm.from_sklearn(neural_network.MLPClassifier())
    fitted = estimator("binary", neural_network).fit(*problem("binary"))
    with pytest.raises(ValueError, match=r"must be a sklearn\.neural_network\.MLPRegressor"):
        fm.MLPRegressor.from_sklearn(fitted)
    for name, value in {"hidden_layer_sizes": 3, "activation": "tanh", "standardize": True}.items():
        with pytest.raises(ValueError, match=name):
            fm.MLPClassifier.from_sklearn(fitted, **{name: value})

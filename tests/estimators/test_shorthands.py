"""The MLP estimators with `norm` and `residual`."""

import pickle

import fusedmlp as fm
import numpy as np
import pytest
from model_files import reloaded
from problems import assert_near, assert_same_model, estimator, few_epochs, outputs, partial_fit, raw_problem

pytestmark = few_epochs
DEEP = {"hidden_layer_sizes": (8, 8, 5), "norm": "layer", "residual": True, "dtype": "float64"}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("multiclass", {"early_stopping": True, "dropout": [0.1, 0, 0.2]}),
        ("multioutput", {"solver": "lbfgs", "residual": False}),
        ("multioutput", {"solver": "sgd", "norm": None, "activation": "identity"}),
    ],
)
def test_the_model_is_that_of_a_network_and_survives_every_copy(kind, options, tmp_path):
    X, y = raw_problem(kind)
    model = estimator(kind, warm_start=True, **DEEP | options).fit(X, y)
    net = model.to_network()
    form = {name: getattr(model, name) for name in ("activation", "norm", "residual")}
    assert net.layers == fm.Network([5, 8, 8, 5, 3], **form).layers
    assert_near(net.predict(X), outputs(model, X), 1e-9)
    assert model.loss_curve_[-1] < model.loss_curve_[0]

    assigned = estimator(kind, **DEEP | options | {"random_state": 1}).fit(X, y)
    assigned.coefs_, assigned.intercepts_ = model.coefs_, model.intercepts_
    assert_near(outputs(reloaded(assigned, tmp_path), X), outputs(model, X), 1e-9)
    twins = reloaded(model, tmp_path), pickle.loads(pickle.dumps(model))
    model.fit(X, y)
    for twin in twins:
        assert_same_model(twin.fit(X, y), model)


def test_hidden_activations_are_the_sums():
    X, y = raw_problem("binary")
    model = estimator("binary", **DEEP | {"norm": None}).fit(X, y)
    first, second, third = model.hidden_activations(X)
    (w0, w1, w2, _), (b0, b1, b2, _) = model.coefs_, model.intercepts_
    assert_near(first, X @ w0 + b0, 1e-9)
    assert_near(second, first + np.maximum(first, 0) @ w1 + b1, 1e-9)
    assert_near(third, np.maximum(second, 0) @ w2 + b2, 1e-9)


def test_lbfgs_penalises_what_the_other_solvers_do():
    X, y = raw_problem("regression")
    options = DEEP | {"alpha": 30, "max_iter": 1}
    start = estimator("regression", solver="sgd", learning_rate_init=1e-300, **options).fit(X, y)
    searched = estimator("regression", solver="lbfgs", tol=1e9, **options).fit(X, y)
    assert searched.loss_ == pytest.approx(start.loss_, rel=1e-12)


@pytest.mark.parametrize(("name", "value"), {"norm": None, "residual": False, "activation": "tanh"}.items())
def test_the_form_cannot_change_while_training_carries_on(name, value):
    X, y = raw_problem("binary")
    model = partial_fit(partial_fit(estimator("binary", **DEEP), X, y, "binary"), X, y, "binary")
    with pytest.raises(fm.ArgumentError, match=f"^{name} cannot change.*fitted with {getattr(model, name)!r}"):
        model.set_params(**{name: value}).partial_fit(X, y)


@pytest.mark.parametrize("options", [{"norm": "batch"}, {"norm": True}, {"residual": "yes"}, {"residual": True}])
def test_a_shorthand_that_makes_no_sense_is_named(options):
    with pytest.raises(fm.ArgumentError, match=f"^{next(iter(options))} must be"):
        estimator("binary", **options).fit(*raw_problem("binary"))

"""The regressor's losses for amounts, and those that its user writes."""

import pickle

import fusedmlp as fm
import numpy as np
import pytest
from sklearn.base import clone

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

GENERATOR = np.random.default_rng(0)
X = GENERATOR.normal(size=(400, 3))
PRICES = 3e5 + 5e4 * X[:, 0] + 1e4 * GENERATOR.normal(size=400)


def squared(predictions, y):
    return ((predictions - y) ** 2).sum(axis=1) / 2, predictions - y


def absolute(predictions, y):
    return abs(predictions - y).sum(axis=1), np.sign(predictions - y)


def regressor(loss, **options):
    return fm.MLPRegressor(loss, (8,), **{"max_iter": 10, "dtype": "float64", "random_state": 0} | options)


@pytest.mark.parametrize("solver", ["adam", "sgd", "lbfgs"])
@pytest.mark.parametrize("y", [PRICES, PRICES * 1e-12, X[:, :2]], ids=["large", "tiny", "two"])
def test_a_function_trains_as_the_built_in_loss_does_in_any_units(solver, y):
    options = {"solver": solver, "alpha": 1.0, "early_stopping": True}
    own, built_in = (regressor(loss, **options).fit(X, y, np.arange(400) % 3) for loss in (absolute, "absolute_error"))
    np.testing.assert_allclose(own.loss_curve_, built_in.loss_curve_, rtol=1e-8)
    np.testing.assert_allclose(own.predict(X), built_in.predict(X), rtol=0, atol=1e-8 * abs(y).max())


def test_a_function_gets_the_targets_exactly_as_they_were_given():
    y, seen = np.where(X[:, 1] > 0, PRICES, 0), []

    def watched(predictions, y):
        seen.append(y)
        return squared(predictions, y)

    regressor(watched, dtype="float32", max_iter=1, shuffle=False).fit(X, y)
    np.testing.assert_array_equal(np.vstack(seen)[-400:, 0], y)


def test_a_model_with_a_function_is_saved_and_carries_on(tmp_path):
    model = regressor(squared, solver="sgd", learning_rate="adaptive").partial_fit(X, PRICES)
    fm.save(model, tmp_path / "model")
    without = fm.load(tmp_path / "model")
    np.testing.assert_array_equal(without.predict(X), model.predict(X))
    with pytest.raises(fm.ArgumentError, match=r"lacks loss \(it was 'squared'\)"):
        without.partial_fit(X, PRICES)
    copies = [fm.load(tmp_path / "model", loss=squared), pickle.loads(pickle.dumps(model))]
    expected = model.partial_fit(X, PRICES).predict(X)
    for each in copies:
        np.testing.assert_array_equal(each.partial_fit(X, PRICES).predict(X), expected)
    assert clone(model).loss is squared


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": lambda predictions, y: predictions - y}, "must be a pair"),
        ({"loss": fm.losses.Huber}, r"Write Huber\(\)"),
        ({"loss": squared, "device": "cuda"}, "runs only on the CPU"),
        ({"loss": "gamma"}, r"y\[0\] must be above 0 for the Gamma loss"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(fm.ArgumentError, match=message):
        regressor(**options).fit(X, np.r_[0, PRICES[1:]])


@pytest.mark.parametrize("unit", [1e-9, 1e6])
@pytest.mark.parametrize(
    ("loss", "claims"), [("gamma", 1), (fm.losses.Tweedie(1.6), X[:, 2] > 0)], ids=["gamma", "tweedie"]
)
def test_amounts_in_any_unit_give_their_mean(loss, claims, unit):
    y = unit * claims * np.exp(X[:, 0] / 2) * np.random.default_rng(1).gamma(20, 1 / 20, 400)
    model = regressor(loss, max_iter=100, learning_rate_init=0.02).fit(X, y)
    assert model.score(X, y) > 0.7
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.05)

"""The tabular regressor's losses, and intervals that follow the row."""

import pickle
from functools import partial

import fusedmlp as fm
import numpy as np
import pytest
from fusedmlp._tabular.blending import fit_shares_by_loss
from fusedmlp._tabular.efforts import EFFORTS
from fusedmlp._tabular.regression import best_constants, row_losses, slopes
from fusedmlp.losses import AbsoluteError, Gamma, Huber, Poisson, Quantile, SquaredError, Tweedie
from model_files import reloaded
from raw_tables import tiny
from scipy import special
from sklearn import metrics

pytestmark = pytest.mark.usefixtures("tiny_effort")

ROWS = 2000
GENERATOR = np.random.default_rng(0)
X = GENERATOR.uniform(-1, 1, (10 * ROWS, 3))
MEAN = np.exp(1.5 * X[:, 0])
AMOUNTS = MEAN * GENERATOR.exponential(size=len(X))
COUNTS = GENERATOR.poisson(MEAN)
CLAIMS = GENERATOR.gamma(COUNTS)
NOISE = GENERATOR.standard_normal(len(X))


def fit(y, weights=None, rows=ROWS, **options):
    return fm.TabularRegressor(**{"effort": "tiny", "random_state": 0} | options).fit(X[:rows], y[:rows], weights)


@pytest.mark.parametrize(
    ("loss", "y", "aim", "score"),
    [
        ("squared_error", AMOUNTS, MEAN, metrics.r2_score),
        ("absolute_error", AMOUNTS, np.log(2) * MEAN, metrics.d2_absolute_error_score),
        (Quantile(0.9), AMOUNTS, np.log(10) * MEAN, partial(metrics.d2_pinball_score, alpha=0.9)),
        ("poisson", COUNTS, MEAN, partial(metrics.d2_tweedie_score, power=1)),
        (Tweedie(1.9), 1e6 * CLAIMS, 1e6 * MEAN, partial(metrics.d2_tweedie_score, power=1.9)),
        ("gamma", 1e-6 * AMOUNTS, 1e-6 * MEAN, partial(metrics.d2_tweedie_score, power=2)),
    ],
    ids=["squared", "absolute", "quantile", "poisson", "tweedie", "gamma"],
)
def test_a_loss_sets_what_is_predicted_and_how_it_is_scored(loss, y, aim, score, tmp_path):
    weights = np.arange(ROWS) % 3 + 1
    model = fit(y, weights, loss=loss)
    predictions = model.predict(X)
    assert abs(predictions - aim).mean() < 0.2 * aim.mean()  # The mean and the median differ by 0.31.
    assert model.oof_score_ == pytest.approx(score(y[:ROWS], model.oof_prediction_, sample_weight=weights), abs=1e-6)
    model.set_params(loss="huber")  # which is for the next fit
    for each in (model, reloaded(model, tmp_path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(each.predict(X), predictions)
        assert each.score(X, y) == pytest.approx(score(y, predictions), abs=1e-6)


@pytest.mark.parametrize("loss", ["absolute_error", Huber(30)], ids=repr)
def test_wild_targets_neither_spoil_a_robust_loss_nor_end_its_training(loss, monkeypatch):
    monkeypatch.setitem(EFFORTS, "tiny", tiny(15, 300))
    clean = 1000 * np.sin(3 * X[:, 0] * X[:, 1])
    model = fit(np.where(np.arange(len(X)) % 25 == 0, 1e12, clean + 20 * NOISE), loss=loss)
    assert metrics.r2_score(clean, model.predict(X)) > 0.98
    assert model.stop_reason_ == "effort"


def test_several_quantiles_of_one_target_never_cross(tmp_path):
    levels = [0.9, 0.1, 0.5, 0.51]
    model = fit(AMOUNTS, loss=Quantile(levels))
    predictions = reloaded(model, tmp_path).predict(X)
    np.testing.assert_allclose((AMOUNTS[:, np.newaxis] < predictions).mean(axis=0), levels, atol=0.03)
    assert (np.diff(predictions[:, np.argsort(levels)]) >= 0).all()
    each = [metrics.d2_pinball_score(AMOUNTS, predictions[:, i], alpha=level) for i, level in enumerate(levels)]
    assert model.score(X, AMOUNTS) == pytest.approx(np.mean(each))


@pytest.mark.parametrize(
    "loss", [SquaredError(), AbsoluteError(), Huber(0.5), Quantile(0.8), Poisson(), Tweedie(), Gamma()], ids=repr
)
def test_a_blend_of_two_constants_is_the_best_constant(loss):
    targets, weights = AMOUNTS[:ROWS, np.newaxis], np.full(ROWS, 1 / ROWS)
    ends = np.array([0.2, 4])
    shares = fit_shares_by_loss(loss, ends.reshape(2, 1, 1).repeat(ROWS, axis=1), targets, weights)
    assert shares @ ends == pytest.approx(best_constants(loss, targets, weights)[0], rel=0.02)
    change = row_losses(loss, targets[::-1] + 1 + 1e-7, targets) - row_losses(loss, targets[::-1] + 1, targets)
    np.testing.assert_allclose(change / 1e-7, slopes(loss, targets[::-1] + 1, targets), atol=1e-4)


def test_hubers_loss_is_in_the_targets_units():
    np.testing.assert_allclose(row_losses(Huber(0.5), NOISE, 0 * NOISE), special.huber(0.5, NOISE))
    small, large = (fit(size * AMOUNTS, rows=300, loss=Huber(size / 2)).predict(X) / size for size in (1, 2**40))
    np.testing.assert_allclose(small, large, rtol=1e-4)


@pytest.mark.parametrize(("loss", "value"), [("poisson", 0), ("gamma", 7), ("quantile", -7), ("huber", 7)])
def test_one_value(loss, value):
    model = fit(np.full(len(X), value), rows=300, loss=loss)
    np.testing.assert_array_equal([model.predict(X), *model.predict_interval(X)], value)
    assert model.oof_score_ == 1


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("cross_entropy", AMOUNTS, "loss must be one of"),
        (print, AMOUNTS, "loss must be one of"),
        ("poisson", NOISE, "at least 0 for the Poisson loss"),
        ("gamma", COUNTS, "above 0 for the Gamma loss"),
        (Huber([1, 2]), AMOUNTS, "once for each of y's 1 columns"),
    ],
    ids=["name", "function", "negative", "zero", "settings"],
)
def test_bad_losses(loss, y, message):
    with pytest.raises(ValueError, match=message):
        fit(y, loss=loss)


def test_intervals_follow_noise_that_the_prediction_says_nothing_of(tmp_path):
    y = X[:, 0] + np.exp(1.5 * X[:, 1]) * NOISE
    model = fit(y, rows=5000)
    lower, upper = model.predict_interval(X)
    for fifth in np.split(np.argsort(X[:, 1]), 5):
        assert 0.85 < ((lower <= y) & (y <= upper))[fifth].mean() < 0.95
    assert (upper - lower).mean() < 0.95 * 2 * np.quantile(abs(y - X[:, 0]), 0.9)  # which one width would need
    np.testing.assert_array_equal(reloaded(model, tmp_path).predict_interval(X), (lower, upper))
    np.testing.assert_array_equal(model.predict_interval(X[7:8]), (lower[7:8], upper[7:8]))


def test_even_noise_gets_one_width():
    lower, upper = fit(X[:, 0] + NOISE).predict_interval(X)
    np.testing.assert_allclose(upper - lower, upper[0] - lower[0])


def test_intervals_keep_each_targets_sign(tmp_path):
    model = fit(np.column_stack([CLAIMS, -CLAIMS, CLAIMS - 1]), rows=300)
    lower, upper = reloaded(model, tmp_path).predict_interval(X)
    assert lower[:, 0].min() == upper[:, 1].max() == 0
    assert lower[:, 2].min() < -1

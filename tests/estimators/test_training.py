"""Early stopping, carrying on, failure, and the settings that scikit-learn lacks."""

import copy
import pickle

import fusedmlp as fm
import numpy as np
import pytest
from fusedmlp.layers import ACTIVATIONS
from problems import (
    KINDS,
    assert_near,
    assert_same_model,
    by_hand,
    estimator,
    few_epochs,
    outputs,
    partial_fit,
    problem,
    raw_problem,
    weights,
)
from sklearn.metrics import log_loss, mean_pinball_loss
from sklearn.utils import compute_sample_weight

pytestmark = few_epochs


class Spy:
    """A scorer that gives the scores that it is told to, and remembers what it saw."""

    def __init__(self, scores=()):
        self.scores, self.rows, self.weights = iter(scores), [], []

    def __call__(self, model, X, y, sample_weight=None):
        self.rows.append(X[:, 0].astype(int).tolist())
        self.weights.append(weights(model))
        return next(self.scores, 0)


def numbered(rows):
    return np.arange(rows, dtype=float)[:, np.newaxis]


@pytest.mark.parametrize("sizes", [(900, 100), (500, 300, 150, 50), (20,) * 50])
def test_the_split_is_shuffled_and_stratified(sizes):
    y, spy = np.repeat(np.arange(len(sizes)), sizes), Spy()
    estimator("multiclass", early_stopping=True, scoring=spy).fit(numbered(1000), y)
    assert np.bincount(y[spy.rows[0]]).tolist() == [size // 10 for size in sizes]
    assert np.median(np.diff(spy.rows[0])) > 2


def test_the_split_leaves_each_class_a_row_and_takes_none_without_weight():
    y, spy = np.array([0] * 20 + [1, 2, 3, 3]), Spy()
    model = estimator("multiclass", early_stopping=True, validation_fraction=0.9, scoring=spy)
    model.fit(numbered(24), y, np.arange(24) >= 5)
    assert np.bincount(y[spy.rows[0]]).tolist() == [14, 0, 0, 1]
    assert min(spy.rows[0]) >= 5


@pytest.mark.parametrize("kind", ["binary", "regression"])
def test_two_rows_cannot_be_split(kind):
    with pytest.raises(ValueError, match="validation set is too small"):
        estimator(kind, early_stopping=True).fit([[0], [1]], [0, 1])


def test_warm_fits_keep_the_split():
    y, spy = np.arange(300) % 3, Spy()
    model = estimator("multiclass", early_stopping=True, scoring=spy, warm_start=True, max_iter=1, random_state=None)
    model.fit(numbered(200), y[:200]).fit(numbered(200), np.sort(y[:200])).fit(numbered(300), y)
    assert spy.rows[0] == spy.rows[1]
    assert len(set(spy.rows[0]) & set(spy.rows[2])) >= 12


@pytest.mark.parametrize(("max_iter", "epochs", "reason"), [(4, 4, "epochs"), (50, 6, "patience")])
def test_the_best_weights_are_restored(max_iter, epochs, reason):
    spy = Spy([0.1, 0.5, 0.505, np.nan, 0.2, 0.3, 0.9])
    model = estimator("regression", early_stopping=True, scoring=spy, n_iter_no_change=3, tol=0.01, max_iter=max_iter)
    model.fit(*raw_problem("regression"))
    assert (model.n_iter_, model.stop_reason_, model.best_validation_score_) == (epochs, reason, 0.505)
    assert (model.best_loss_, model.t_, len(model.validation_loss_curve_)) == (None, 108 * epochs, epochs)
    np.testing.assert_array_equal(weights(model), spy.weights[2])


@pytest.mark.parametrize("kind", KINDS)
def test_the_default_score_is_the_estimators_own(kind):
    (X, y), (X_val, y_val), row_weights = raw_problem(kind), raw_problem(kind, seed=1), np.arange(120) % 3
    model = estimator(kind, early_stopping=True, learning_rate_init=0.1, max_iter=20)
    model.fit(X, y, X_val=X_val, y_val=y_val, sample_weight_val=row_weights)
    assert model.t_ == 120 * model.n_iter_
    assert max(model.validation_scores_) == pytest.approx(model.score(X_val, y_val, row_weights), abs=1e-5)


def test_a_validation_set_without_early_stopping_is_only_recorded():
    (X, y), (X_val, y_val) = problem("multiclass"), problem("multiclass", seed=1)
    model = estimator("multiclass", scoring="loss").fit(X, y, X_val=X_val, y_val=y_val)
    assert_same_model(model, estimator("multiclass").fit(X, y))
    assert model.validation_loss_curve_[-1] == pytest.approx(log_loss(y_val, model.predict_proba(X_val)), rel=1e-5)
    assert model.validation_scores_ == [-loss for loss in model.validation_loss_curve_]


@pytest.mark.parametrize("kind", ["multiclass", "regression"])
@pytest.mark.parametrize(
    "options",
    [
        {"dropout": 0.2},
        {"solver": "sgd", "learning_rate": "invscaling"},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 10, "n_iter_no_change": 1},
    ],
    ids=str,
)
def test_five_warm_fits_equal_one_of_five(kind, options):
    X, y = raw_problem(kind)
    whole = estimator(kind, batch_size=16, **options).fit(X, y)
    warm = estimator(kind, batch_size=16, warm_start=True, max_iter=1, **options)
    for _ in range(5):
        warm = pickle.loads(pickle.dumps(warm.fit(X, y)))
    assert_same_model(warm, whole)
    assert (warm.loss_curve_, warm.t_, warm.n_iter_) == (whole.loss_curve_, whole.t_, 1)


@pytest.mark.parametrize(
    "options", [{"early_stopping": True}, {}, {"solver": "sgd", "learning_rate": "adaptive"}], ids=str
)
def test_a_converged_model_trains_afresh_on_new_targets(options):
    X, y = problem("multioutput", 1000)
    model = estimator("regression", warm_start=True, learning_rate_init=0.01, max_iter=1000, **options).fit(X, y[:, 0])
    assert model.n_iter_ < 1000
    noisy = y[:, 1] + 0.1 * np.random.default_rng(0).standard_normal(1000)
    assert model.fit(X, noisy).score(X, y[:, 1]) > 0.98


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("solver", "name", "value"),
    [
        *[("adam", *change) for change in {"learning_rate_init": 0.1, "beta_1": 0.1, "beta_2": 0.5}.items()],
        *[("adam", *change) for change in {"epsilon": 0.1, "alpha": 9, "batch_size": 7, "shuffle": False}.items()],
        *[("adam", *change) for change in {"dropout": 0.5, "solver": "sgd", "random_state": 1}.items()],
        *[("adam", *change) for change in {"dtype": "float64", "loss": "absolute_error"}.items()],
        *[("sgd", *change) for change in {"learning_rate_init": 0.1, "momentum": 0.1, "solver": "adam"}.items()],
        *[("sgd", *change) for change in {"nesterovs_momentum": False, "learning_rate": "invscaling"}.items()],
    ],
)
def test_a_new_setting_takes_effect(method, solver, name, value):
    X, y = problem("regression")
    model = estimator("regression", solver=solver, batch_size=16, warm_start=True).fit(X, y).partial_fit(X, y)
    unchanged = getattr(copy.deepcopy(model), method)(X, y)
    getattr(model.set_params(**{name: value}), method)(X, y)
    assert (weights(model) != weights(unchanged)).any()
    assert len(model.loss_curve_) == len(unchanged.loss_curve_)


@pytest.mark.parametrize("method", ["fit", "partial_fit"])
@pytest.mark.parametrize(
    ("name", "value"), {"hidden_layer_sizes": 9, "activation": "tanh", "standardize": False, "loss": "poisson"}.items()
)
def test_a_setting_that_cannot_take_effect_is_refused(method, name, value):
    X, y = problem("poisson")
    model = estimator("regression", warm_start=True).fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=f"{name} cannot change"):
        getattr(model.set_params(**{name: value}), method)(X, y)
    np.testing.assert_array_equal(model.predict(X), before)
    assert len(model.set_params(warm_start=False).fit(X, y).loss_curve_) == 5


def test_lbfgs_polishes_what_adam_began():
    X, y = raw_problem("regression")
    model = estimator("regression", warm_start=True, learning_rate_init=0.1, max_iter=50).fit(X, y)
    model.set_params(solver="lbfgs").fit(X, y)
    assert model.loss_ < model.loss_curve_[50] <= model.loss_curve_[49]
    assert model.set_params(solver="adam", learning_rate_init=1e-5).partial_fit(X, y).score(X, y) > 0.999


@pytest.mark.parametrize(
    ("parameters", "method", "keywords", "message"),
    [
        ({"early_stopping": True}, "partial_fit", {}, "early_stopping must be False"),
        ({"class_weight": "balanced"}, "partial_fit", {}, "class_weight must be a dict"),
        ({"solver": "lbfgs", "dropout": 0.1}, "fit", {}, "dropout must be 0"),
        ({"hidden_layer_sizes": (), "dropout": 0.1}, "fit", {}, "dropout must be 0"),
        ({"solver": "lbfgs"}, "fit", {"X_val": np.ones((1, 5)), "y_val": [0]}, "to make use of X_val"),
        ({"early_stopping": True, "scoring": lambda *_: np.nan}, "fit", {}, "not a finite number in any epoch"),
    ],
)
def test_settings_that_do_not_go_together(parameters, method, keywords, message):
    X, y = problem("binary")
    with pytest.raises(ValueError, match=message):
        getattr(estimator("binary").fit(X, y).set_params(**parameters), method)(X, y, **keywords)


@pytest.mark.parametrize("call", ["fit", "warm", "partial_fit"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_divergence_is_an_error_that_loses_nothing(call, dtype):
    X, y = raw_problem("regression")
    model = estimator("regression", solver="sgd", batch_size=4, dtype=dtype, warm_start=call == "warm").fit(X, y)
    twin = copy.deepcopy(model)
    with pytest.raises(fm.DivergenceError, match=r"diverged.*lower learning_rate_init"):
        getattr(model.set_params(learning_rate_init=1e9, alpha=1e9), call, model.fit)(X * 100, y)
    model.set_params(**twin.get_params())
    assert_same_model(model.partial_fit(X, y), twin.partial_fit(X, y))
    assert (model.loss_curve_, model.t_) == (twin.loss_curve_, twin.t_)


def test_a_first_fit_that_only_blows_up_is_not_passed_off_as_converged():
    model = estimator("regression", solver="sgd", learning_rate_init=5, hidden_layer_sizes=(), dtype="float64")
    with pytest.raises(fm.DivergenceError, match="never fell"):
        model.set_params(max_iter=200).fit(*problem("regression"))
    assert not hasattr(model, "coefs_")


def test_lbfgs_backs_away_from_overflow():
    X, y = problem("poisson")
    model = estimator("poisson", solver="lbfgs", standardize=False, activation="identity", max_iter=300)
    assert model.fit(X * 20, y * 1e6).score(X * 20, y * 1e6) > 0.3


@pytest.mark.parametrize("kind", ["multioutput", "multilabel"])
def test_a_step_follows_the_gradient_of_the_reported_loss(kind):
    X, y = problem(kind)
    model = estimator(kind, solver="sgd", momentum=0, learning_rate_init=1e-6, alpha=1, dtype="float64")
    steps = [weights(partial_fit(model, X, y, kind)) for _ in range(3)]
    fall = model.loss_curve_[1] - model.loss_curve_[2]
    assert fall == pytest.approx(((steps[1] - steps[0]) ** 2).sum() / 1e-6, rel=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_assigning_weights_takes_effect(kind):
    X, y = raw_problem(kind)
    model, other = (estimator(kind, random_state=seed).fit(X[seed:], y[seed:]) for seed in (0, 30))
    model.intercepts_ = other.intercepts_
    model.coefs_ = [coefs.tolist() for coefs in other.coefs_]
    assert_same_model(pickle.loads(pickle.dumps(model)), other)
    assert_near(outputs(model, X), outputs(other, X), 1e-5)
    model.coefs_[1] = model.coefs_[1] / 2
    np.testing.assert_array_equal(model.coefs_[1], other.coefs_[1] / 2)
    assert_near(outputs(model, X), by_hand(model, X), 1e-5)
    partial_fit(model, X, y, kind)
    assert_near(outputs(model, X), by_hand(model, X), 1e-5)


def test_an_edit_that_cannot_take_effect_raises():
    model = estimator("binary").fit(*problem("binary"))
    before = weights(model)
    with pytest.raises(ValueError, match="read-only"):
        model.coefs_[0][0, 0] = 1
    with pytest.raises(TypeError, match="fixed"):
        model.intercepts_.pop()
    with pytest.raises(ValueError, match=r"coefs_\[0\] must have shape \(5, 8\)"):
        model.coefs_[0] = np.zeros((8, 5))
    with pytest.raises(ValueError, match=r"intercepts_\[1\]\[0\] must be finite"):
        model.intercepts_[1] = [1e300]
    with pytest.raises(AttributeError):
        model.out_activation_ = "identity"
    stale = model.coefs_
    model.fit(*problem("binary"))
    with pytest.raises(TypeError, match="before the last training"):
        stale[0] = 0 * stale[0]
    duplicate = copy.deepcopy(model.coefs_)
    duplicate[0] *= 2
    np.testing.assert_array_equal(weights(model), before)


@pytest.mark.parametrize("class_weight", ["balanced", {"b": 5, "c": 0.5}])
def test_class_weights_are_sample_weights(class_weight):
    X, y = raw_problem("multiclass")
    y = np.array(["a", "b", "c"])[y]
    row_weights = compute_sample_weight(class_weight, y)
    model = estimator("multiclass", class_weight=class_weight, early_stopping=True, dtype="float64").fit(X, y)
    plain = estimator("multiclass", early_stopping=True, dtype="float64").fit(X, y, row_weights)
    np.testing.assert_allclose(weights(model), weights(plain), rtol=1e-9)
    np.testing.assert_allclose(model.validation_scores_, plain.validation_scores_)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation(activation):
    X, y = problem("multiclass")
    model = estimator("multiclass", activation=activation, learning_rate_init=0.1, max_iter=40, dropout=0.05).fit(X, y)
    expected = getattr(fm.kernels, activation)(X @ model.coefs_[0] + model.intercepts_[0])
    np.testing.assert_allclose(model.hidden_activations(X)[0], expected, atol=1e-5)
    assert model.score(X, y) > 0.9


@pytest.mark.parametrize("norm", [None, "layer"])
def test_sines_generalise_on_a_table(norm):
    X, y = problem("multiclass")
    model = estimator("multiclass", activation="sine", norm=norm, learning_rate_init=0.03, max_iter=40)
    assert model.fit(X[::2], y[::2]).score(X[1::2], y[1::2]) > 0.75


@pytest.mark.parametrize("loss", ["absolute_error", "quantile", fm.losses.Huber(3e3)], ids=str)
@pytest.mark.parametrize("outlier", [5e5, 1e12])
def test_robust_losses_ignore_outliers(loss, outlier):
    X, y = raw_problem("regression", 1000)
    spoilt = np.where(np.arange(1000) % 10 == 0, y + outlier, y)
    assert estimator("regression", loss=loss, learning_rate_init=0.01, max_iter=100).fit(X, spoilt).score(X, y) > 0.98


def test_quantiles_of_one_target_never_cross_and_keep_their_columns():
    X, y = problem("regression")
    model = estimator("regression", loss=fm.losses.Quantile([0.5, 0.9, 0.1])).fit(X, y)
    unsorted = by_hand(model, X)
    assert (unsorted[:, 0] > unsorted[:, 1]).any()
    for each in (model, copy.deepcopy(model)):
        assert_near(each.predict(X)[:, [2, 0, 1]], np.sort(unsorted), 1e-5)
    assert_near(model.fit(*problem("multioutput")).predict(X), by_hand(model, X), 1e-5)  # one for each target


def test_quantiles_and_their_early_stopping():
    generator = np.random.default_rng(0)
    X = generator.uniform(30, 200, (6000, 1))
    y = 2000 * X[:, 0] * generator.lognormal(0, 0.2, 6000)
    model = estimator("regression", loss=fm.losses.Quantile([0.1, 0.9]), early_stopping=True, learning_rate_init=0.01)
    predicted = model.set_params(max_iter=100).fit(X[:4000], y[:4000], X_val=X[4000:], y_val=y[4000:]).predict(X[4000:])
    assert (y[4000:, np.newaxis] < predicted).mean(axis=0) == pytest.approx([0.1, 0.9], abs=0.03)
    assert 0.5 < model.score(X[4000:], y[4000:]) < 0.8
    pinball = sum(mean_pinball_loss(y[4000:], p, alpha=q) for p, q in zip(predicted.T, (0.1, 0.9), strict=True))
    assert model.best_validation_score_ == pytest.approx(-pinball / model.target_scale_[0], rel=1e-4)


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
def test_a_callback_sees_the_current_model_and_may_stop(solver):
    (X, y), seen = raw_problem("regression"), []

    def callback(model, history):
        seen.append(model.predict(X))
        assert_near(seen[-1], by_hand(model, X), 1e-5)
        assert history.loss == model.loss_curve_
        return model.n_iter_ == 3

    model = estimator("regression", solver=solver, callbacks=[callback]).fit(X, y)
    assert (model.stop_reason_, len(seen)) == ("callback", 3)
    np.testing.assert_array_equal(seen[1], estimator("regression", solver=solver, max_iter=2).fit(X, y).predict(X))
    np.testing.assert_array_equal(seen[2], model.predict(X))


def test_a_callback_may_set_parameters():
    X, y = problem("binary")
    model = estimator("binary", callbacks=[lambda model, _: model.set_params(learning_rate_init=0.1)]).fit(X, y)
    staged = estimator("binary", max_iter=1, warm_start=True).fit(X, y)
    assert_same_model(model, staged.set_params(learning_rate_init=0.1, max_iter=4).fit(X, y))


@pytest.mark.parametrize(
    ("name", "value"), {"activation": "tanh", "class_weight": "balanced", "random_state": 3}.items()
)
def test_a_callback_may_not_set_what_the_fit_cannot_take_up(name, value):
    with pytest.raises(ValueError, match=f"{name} cannot change during a fit"):
        estimator("binary", callbacks=[lambda model, _: model.set_params(**{name: value})]).fit(*problem("binary"))


def test_a_list_edited_in_place_takes_effect():
    X, y = problem("regression")
    model = estimator("regression", dropout=[0.0]).partial_fit(X, y)
    twin = copy.deepcopy(model).set_params(dropout=0.5)
    model.dropout[0] = 0.5
    assert_same_model(model.partial_fit(X, y), twin.partial_fit(X, y))


@pytest.mark.parametrize(
    ("scoring", "rarest"),
    [("neg_log_loss", 1), ("roc_auc_ovr", 2), ("rand_score", 1), (lambda model, X, y: model.score(X, y), 1)],
)
def test_scorers_cope_with_rare_classes_and_weights(scoring, rarest):
    X, y = problem("binary", 500)
    y[:rarest] = 2
    model = estimator("multiclass", early_stopping=True, scoring=scoring, class_weight={0: 2}).fit(X, y)
    assert np.isfinite(model.validation_scores_).all()


def test_new_labels_leave_every_class_a_training_row():
    y, spy = np.arange(90) % 3, Spy()
    model = estimator("multiclass", early_stopping=True, scoring=spy, warm_start=True, max_iter=1).fit(numbered(90), y)
    y = np.arange(90) % 2
    y[spy.rows[0][0]] = 2
    model.fit(numbered(90), y)
    assert spy.rows[1] == spy.rows[0][1:]


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_interrupted_fit_keeps_its_training(solver, error):
    def interrupt(model, _):
        if model.n_iter_ == 2:
            raise error

    X, y = raw_problem("binary")
    model = estimator("binary", solver=solver, callbacks=[interrupt])
    with pytest.raises(error):
        model.fit(X, y)
    assert model.stop_reason_ == "interrupted"
    assert_same_model(model, estimator("binary", solver=solver, max_iter=2).fit(X, y))


def test_a_partial_fit_that_fails_after_its_steps_leaves_the_estimator_as_it_was(monkeypatch):
    X, y = raw_problem("binary")
    model = estimator("binary").fit(X, y)
    before = pickle.dumps(model)
    monkeypatch.setattr("fusedmlp._training.epochs.Epochs.overflows", lambda _: bytearray(2**62))
    with pytest.raises(MemoryError):
        model.partial_fit(X, y)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("solver", ["adam", "lbfgs"])
@pytest.mark.parametrize("progress", [True, False, "auto"])
def test_the_progress_bar(solver, progress, capsys):
    estimator("binary", solver=solver, progress=progress).fit(*problem("binary"))
    assert ("5.0/5" in capsys.readouterr().err) == (progress is True)


def test_threads_change_no_bit():
    X, y = raw_problem("multiclass", 1000)
    assert_same_model(*(estimator("multiclass", n_threads=n, early_stopping=True).fit(X, y) for n in (1, 3)))

"""Explanations and importances, against planted truths and against Shapley's own formula."""

import io
import itertools
import math
import pickle
from unittest import mock

import fusedmlp as fm
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
import raw_tables
import saved_models
from fusedmlp._estimators import explaining
from fusedmlp._tabular.efforts import EFFORTS, Effort, series_of
from fusedmlp._tabular.recipe import Recipe
from model_files import SAVED, read, reloaded, write
from problems import KINDS, estimator, few_epochs, outputs, partial_fit, problem, raw_problem
from scipy import sparse, special
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import RFE, SelectFromModel

matplotlib.use("agg")
pytestmark = [few_epochs, pytest.mark.usefixtures("tiny_effort")]


def fit_briefly(kind, X, y):
    """Fit two members that are just large enough to learn these tests' tables."""
    effort = Effort((series_of(Recipe((32, 32), "silu", rate=0.2, dropout=0), 400),), 0.01, 2)
    with mock.patch.dict(EFFORTS, brief=effort):
        return kind(effort="brief", random_state=0).fit(X, y)


@pytest.fixture(scope="module")
def planted():
    """A model of a sum of known effects, some new rows, the effects in those, the mean, and the effects' sizes."""
    (X, signal), (new, _) = raw_tables.table(2000), raw_tables.table(60, seed=1)
    X["idle"], new["idle"] = np.random.default_rng(5).normal(size=2000), np.linspace(-2, 2, 60)

    def effects(X):
        shop, weekend = X["shop"].str[5:].astype(int), X["day"].dt.day_of_week > 4
        columns = 0, np.log(X["size"]) / 2, X["age"].isna(), X["colour"] == "red", np.sin(shop), -1 * X["member"]
        return np.column_stack(np.broadcast_arrays(*columns, 2 * weekend, 0, 0)).astype(float)

    model = fit_briefly(fm.TabularRegressor, X, signal)
    means = effects(X).mean(axis=0)
    return model, new, effects(new) - means, signal.mean(), abs(effects(X) - means).mean(axis=0)


def total(parts):
    return parts.base_values + parts.values.sum(axis=1)


def assert_adds_up(model, X, parts):
    predicted = total(parts)
    if parts.units == "log-odds" and predicted.ndim == 1:
        predicted = special.expit(np.column_stack([-predicted, predicted]))
    elif parts.units == "log-odds":
        is_multilabel = model.predict(X).ndim == 2
        predicted = special.expit(predicted) if is_multilabel else special.softmax(predicted, axis=1)
    np.testing.assert_allclose(predicted, outputs(model, X), rtol=1e-6, atol=1e-9)


def shapley(predict, X, background):
    """The definition: a weighted mean, over the sets of other columns, of what a column adds to the mean prediction."""
    columns = X.shape[1]
    rows = X.loc[X.index.repeat(len(background))].reset_index(drop=True)
    others = pd.concat([background] * len(X), ignore_index=True)
    sets = [frozenset(each) for size in range(columns + 1) for each in itertools.combinations(X.columns, size)]
    worth = {each: predict(others.assign(**rows[list(each)])).reshape(len(X), -1).mean(axis=1) for each in sets}
    return np.column_stack(
        [
            sum((worth[s | {name}] - worth[s]) / math.comb(columns - 1, len(s)) for s in sets if name not in s)
            for name in X.columns
        ]
    ) / columns  # fmt: skip


def relative_error(actual, expected):
    return np.linalg.norm(actual - expected) / np.linalg.norm(expected)


def test_planted_effects_are_found_in_the_users_own_columns(planted):
    model, X, effects, mean, sizes = planted
    parts = model.explain(X)
    assert parts.feature_names == list(X.columns)
    assert_adds_up(model, X, parts)
    assert parts.base_values == pytest.approx(mean, abs=0.05)
    assert np.sqrt(((parts.values - effects) ** 2).mean(axis=0)).max() < 0.12
    assert not parts.values[:, [0, 7]].any()  # ignored
    np.testing.assert_allclose(model.feature_importances_, sizes / sizes.sum(), atol=0.02)
    assert model.feature_importances_.sum() == pytest.approx(1)


@pytest.mark.filterwarnings("ignore:X is unlike the training table")  # The formula repeats a few rows many times.
@pytest.mark.parametrize("kind", [fm.TabularRegressor, fm.TabularClassifier, fm.MLPRegressor])
def test_the_values_are_shapleys(kind):
    X = pd.DataFrame(problem("regression", 600, 4)[0], columns=list("abcd"))
    X["d"] = X["d"] > 0.5
    y = X["a"] * X["b"] + X["c"] * (1 + X["d"] * np.sign(X["a"]))
    if kind is fm.MLPRegressor:
        model = kind(hidden_layer_sizes=(32,), solver="lbfgs", max_iter=60, random_state=0).fit(X, y)
    else:
        X["d"] = np.where(X["d"], "x", "y")
        model = fit_briefly(kind, X, y > 0 if kind is fm.TabularClassifier else y)
    predict = (lambda X: special.logit(model.predict_proba(X)[:, 1])) if hasattr(model, "classes_") else model.predict
    exact = model.explain(X[:8], background=X[-5:], n_permutations=24 * 5)
    np.testing.assert_allclose(exact.values, shapley(predict, X[:8], X[-5:]), atol=1e-6)

    expected, given = shapley(predict, X[:8], X), model.explain(X[:8], background=X)
    np.testing.assert_allclose(given.base_values, predict(X).mean(), atol=1e-9)
    assert relative_error(given.values, expected) < 0.15
    assert relative_error(model.explain(X[:8]).values, expected) < 0.15


@pytest.mark.parametrize("standardize", ["auto", False])
def test_effects_that_add_are_exact_from_one_pair_of_permutations(standardize):
    X, y = raw_problem("regression", 300)
    model = estimator("regression", activation="identity", dtype="float64", standardize=standardize).fit(X, y)
    slopes = (model.coefs_[0] @ model.coefs_[1])[:, 0]
    parts = model.explain(X[:9], background=X, n_permutations=2)
    np.testing.assert_allclose(parts.values, (X[:9] - X.mean(axis=0)) * slopes, rtol=1e-6, atol=1e-9)
    np.testing.assert_allclose(model.explain(X[:9]).values, parts.values, atol=1e-3 * abs(parts.values).max())


@pytest.mark.parametrize("kind", KINDS)
def test_an_mlps_parts_add_up(kind):
    X, y = raw_problem(kind)
    model = estimator(kind).fit(X, y)
    parts = model.explain(X[:7])
    several = kind in ("multiclass", "multilabel", "multioutput")
    assert parts.values.shape == ((7, 5, 3) if several else (7, 5))
    assert (parts.feature_names[-1], parts.output_names) == ("x4", ["0", "1", "2"] if several else None)
    assert_adds_up(model, X[:7], parts)


@pytest.mark.parametrize("y", [np.arange(60) % 3, np.arange(60) % 2 > 0, np.zeros(60), np.arange(120.0).reshape(-1, 2)])
def test_a_tabular_models_parts_add_up(y):
    X = saved_models.mixed_table()
    model = raw_tables.KINDS[y.ndim - 1](effort="tiny", random_state=0, categorical_features={"lenient": False})
    new = saved_models.mixed_table(new=True)[:4]
    parts = model.fit(X, y[: len(X)]).explain(new)
    assert parts.values.shape[:2] == parts.data.shape == new.shape
    if y.any():
        assert_adds_up(model, new, parts)
    else:
        assert not parts.values.any()


def test_a_row_is_explained_alike_in_any_batch_and_any_form(planted):
    model, X, *_ = planted
    X = X[:25]
    whole = model.explain(X)
    np.testing.assert_array_equal(model.explain(X[3:4]).values, whole.values[3:4])
    np.testing.assert_array_equal(model.explain(X.iloc[:4:-1, :0:-1]).values, whole.values[:4:-1])
    from_polars = model.explain(pl.from_pandas(X))
    np.testing.assert_array_equal(from_polars.values, whole.values)
    for parts in (whole, from_polars):
        assert parts.data[:, 3].tolist() == X["colour"].tolist()
        assert parts.data[:, 1].tolist() == X["size"].tolist()


@pytest.mark.parametrize(("kind", "layers"), [("multiclass", {}), ("poisson", {"norm": "layer", "residual": True})])
def test_wide_and_sparse_rows_give_what_plain_predictions_would(kind, layers, monkeypatch):
    X, y = problem(kind, columns=150)
    X = np.where(X > 1, 50 * X, 0)
    X[:, 0] += 1e4
    X[:, 1] = np.where(np.arange(len(X)) % 4, np.sin(np.arange(len(X))), 99999)
    model = estimator(kind, hidden_layer_sizes=(8, 8), dtype="float64", **layers).fit(X, y)
    assert list(model.placeholders_) == [1]
    quick = model.explain(sparse.csr_array(X[:5]), background=X[5:30]).values
    np.testing.assert_array_equal(model.explain(X[4:5], background=X[5:30]).values, quick[4:])
    monkeypatch.setattr(explaining, "_WIDE", math.inf)
    np.testing.assert_allclose(quick, model.explain(X[:5], background=X[5:30]).values, atol=1e-9)


@pytest.mark.filterwarnings("ignore:y holds .* far beyond")
def test_a_rare_word_matters_to_an_mlp():
    X = sparse.random(3000, 40, density=0.05, format="lil", random_state=0)
    X[:, 7] = np.arange(3000)[:, np.newaxis] < 4
    X = X.tocsr()
    model = fm.MLPRegressor(hidden_layer_sizes=(), solver="lbfgs").fit(X, X @ (100 * np.eye(40)[7] + np.eye(40)[3]))
    assert np.argsort(model.feature_importances_)[-2:].tolist() == [3, 7]


def test_explanations_follow_the_model_as_it_changes():
    X, y = raw_problem("regression")
    model = estimator("regression").fit(X, y)
    changes = [
        lambda: partial_fit(model, X, -y, "regression"),
        lambda: setattr(model, "coefs_", [model.coefs_[0] * np.eye(5, 1), model.coefs_[1]]),
    ]
    for change in changes:
        model.explain(X[:3]), model.feature_importances_
        change()
        assert_adds_up(model, X[:3], model.explain(X[:3]))
    assert model.feature_importances_.tolist() == [1, 0, 0, 0, 0]
    tabular = fm.TabularRegressor(effort="tiny", random_state=0)
    for column in (0, 3):
        assert tabular.fit(X, X[:, column]).feature_importances_.argmax() == column


def test_a_saved_model_explains_as_it_did(planted, tmp_path):
    X, y = raw_problem("binary")
    for model, rows in ((planted[0], planted[1][:3]), (estimator("binary", standardize=False).fit(X, y), X[:3])):
        before, expected = pickle.dumps(model), model.explain(rows).values
        assert pickle.dumps(model) == before
        for twin in (reloaded(model, tmp_path), pickle.loads(before)):
            np.testing.assert_array_equal(twin.explain(rows).values, expected)


def test_showing_a_model_does_not_work_out_its_importances(planted):
    model = pickle.loads(pickle.dumps(planted[0]))
    with mock.patch.object(type(model), "_subject", side_effect=AssertionError):
        assert "explain" in dir(model)
        assert type(model).__name__ in model._repr_html_()


def test_importances_that_a_user_assigned_are_kept(tmp_path):
    model = estimator("binary").fit(*problem("binary"))
    model.feature_importances_ = np.arange(5)
    assert reloaded(model, tmp_path).feature_importances_.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("rows", [4, 30, 1500])
def test_the_background_holds_no_rows_number(rows):
    generator = np.random.default_rng(0)
    people = np.column_stack([generator.integers(10**9, size=rows) + 4e10, generator.lognormal(0, 3, (rows, 2))])
    people[rows // 4 :, 2] = 0
    X = np.repeat(people, 6, axis=0)  # Several rows may be one person's.
    model = fm.TabularRegressor(effort="tiny", cv=2, categorical_features={0: False}).fit(X, X[:, 1])
    assert np.intersect1d(model._fitted.background, X).tolist() == [0]


def test_an_unscaled_mlp_keeps_nothing_of_a_value_that_few_rows_have():
    X, y = problem("binary")
    X[2:, 0] = 0
    moments = estimator("binary", standardize=False).fit(X, y)._state.moments
    assert moments.any(axis=0).tolist() == [False, True, True, True, True]


def test_the_background_follows_weights_and_keeps_twins_together():
    a, noise = problem("regression", 3000, 2)[0].T
    X, weights = np.column_stack([a, a + noise / 100, noise > 0]), np.where(a > 0, 3, 1) * (a > -1)
    background = fm.TabularRegressor(effort="tiny", cv=2).fit(X, a, weights)._fitted.background
    np.testing.assert_allclose(background.mean(axis=0), np.average(X, 0, weights), atol=0.02)
    assert set(background[:, 2]) == {0, 1}
    assert np.std(background[:, 0] - background[:, 1]) < 0.1


def test_a_damaged_background_is_refused(planted, tmp_path):
    fm.save(planted[0], tmp_path / "model")
    document, tensors = read(tmp_path / "model")
    with pytest.raises(ValueError, match="background must have rows, with a code for each category"):
        fm.load(write(tmp_path / "model", document, tensors | {"background": tensors["background"] + 100}))


@pytest.mark.parametrize("name", ["tabular_mixed_regressor", "mlp_from_sklearn", "mlp_every_column", "mlp_sparse"])
def test_a_model_of_version_1_explains_or_says_how(name):
    model, X = fm.load(SAVED / f"{name}-1.safetensors"), saved_models.MODELS[name][1][:6]
    if name in ("mlp_every_column", "mlp_sparse"):
        assert np.isfinite(model.explain(X).values).all()
        return
    with pytest.raises(fm.ArgumentError, match=r"no summary.*background=X_train"):
        model.explain(X)
    assert not hasattr(model, "feature_importances_")
    assert_adds_up(model, X, model.explain(X, background=X))


@pytest.mark.parametrize(
    "model", [fm.TabularRegressor(effort="tiny"), estimator("regression", solver="lbfgs", max_iter=30)], ids=str
)
def test_scikit_learn_selects_columns_by_the_importances(model):
    X = problem("regression", 400)[0]
    y = X[:, 1] - X[:, 4]
    for selector in (RFE(model, n_features_to_select=2, step=2), SelectFromModel(model)):
        assert selector.fit(X, y).get_support(indices=True).tolist() == [1, 4]


def test_bad_arguments_are_named(planted):
    model, X, *_ = planted
    for call, message in [
        (lambda: model.explain(X[:0]), "X has no rows"),
        (lambda: model.explain(X, background=X.drop(columns="age")), "background lacks the column 'age'"),
        (lambda: model.explain(X, n_permutations=1), "n_permutations must be an integer of at least 2"),
        (lambda: estimator("binary").fit(*problem("binary")).explain([[np.nan] * 5]), "must be finite"),
        (lambda: fm.plots.contributions(model), "what a fitted estimator's explain"),
        (lambda: fm.plots.contributions(model.explain(X[:2]), row=2), "row must be"),
        (lambda: fm.plots.importances(X), "a fitted estimator"),
    ]:
        with pytest.raises(fm.ArgumentError, match=message):
            call()
    for unfitted in (fm.TabularClassifier(), fm.MLPRegressor()):
        assert not hasattr(unfitted, "feature_importances_")
        with pytest.raises(NotFittedError):
            unfitted.explain(X)


def drawn(ax):
    """Return each bar's label, start and length, from the top down."""
    ax.figure.savefig(io.BytesIO(), format="svg")
    labels = [label.get_text() for label in ax.get_yticklabels()]
    plt.close("all")
    return [(label, bar.get_x(), bar.get_width()) for label, bar in zip(labels, ax.patches, strict=True)][::-1]


def test_the_plots_draw_the_numbers():
    values = np.array([[1.0, -4, 0.5, 0.25], [1, 2, 0.5, -0.75]])
    names, data = ["a", r"$\frac$", "c", "d"], np.array([[1234.5, "$5 to $9", 0.0, 0.0]] * 2, object)
    parts = fm.Explanation(values, np.full(2, 10.0), names, data, None, "prediction")
    assert drawn(fm.plots.contributions(parts, top=2)) == [
        (r"$\frac$ = $5 to $9", 11.75, -4), ("a = 1,234.5", 10.75, 1), ("2 other columns", 10, 0.75)
    ]  # fmt: skip
    assert drawn(fm.plots.importances(parts, top=3)) == [(r"$\frac$", 0, 3), ("a", 0, 1), ("c", 0, 0.5), ("d", 0, 0.5)]

    parts = fm.Explanation(np.dstack([values, -values]), np.zeros((2, 2)), names, data, ["x", "y"], "log-odds")
    assert drawn(fm.plots.contributions(parts))[0][2] == 4  # of the likeliest class
    assert drawn(fm.plots.contributions(parts, output="x"))[0][2] == -4


def test_an_estimators_importances_are_drawn(planted):
    model = planted[0]
    bars = {label: length for label, _, length in drawn(fm.plots.importances(model))}
    assert bars == dict(zip(model.feature_names_in_, model.feature_importances_, strict=True))


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning:shap")
def test_shaps_own_plots_take_it(planted):
    import shap

    model, X, *_ = planted
    parts = model.explain(X).to_shap()
    shap.plots.waterfall(parts[0], show=False)
    assert any(f"{X['colour'][0]} = colour" in label.get_text() for label in plt.gcf().axes[0].get_yticklabels())
    plt.close("all")
    shap.plots.scatter(parts[:, "colour"], show=False)
    ticks = {label.get_text(): label.get_position()[0] for label in plt.gcf().axes[0].get_xticklabels()}
    assert ticks == {"blue": 0, "green": 1, "red": 2}
    plt.close("all")
    X, y = problem("multiclass")
    of_classes = estimator("multiclass").fit(X, y).explain(X[:9])
    bars = shap.plots.bar(of_classes.to_shap()[:, :, 2], show=False).patches
    assert bars[0].get_width() == pytest.approx(abs(of_classes.values[:, :, 2]).mean(axis=0).max())
    plt.close("all")

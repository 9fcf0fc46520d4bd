"""The tabular estimators as a user meets them. How single columns are read has tests of its own."""

import copy
import io
import json
import pickle
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import fusedmlp as fm
import numpy as np
import pandas as pd
import polars as pl
import pytest
from fusedmlp._tabular import pruning, recipe, training
from fusedmlp._tabular.efforts import EFFORTS, Effort, series_of
from fusedmlp._tabular.recipe import Recipe
from fusedmlp._training.progress import ProgressBar
from raw_tables import KINDS, TINY, fitted, members, outputs, table, target, tiny
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score, root_mean_squared_error
from sklearn.model_selection import GridSearchCV, GroupKFold, TimeSeriesSplit
from sklearn.utils.estimator_checks import check_estimator

pytestmark = pytest.mark.usefixtures("tiny_effort")


@pytest.mark.filterwarnings("ignore")  # The checks look for the warnings that they want.
@pytest.mark.parametrize("kind", KINDS)
def test_check_estimator(kind):
    results = check_estimator(kind(effort="tiny"), on_fail=None)
    assert {result["check_name"]: result["exception"] for result in results if result["status"] == "failed"} == {}
    assert sum(result["status"] == "passed" for result in results) > 50


@pytest.mark.parametrize("kind", KINDS)
def test_a_raw_table_is_learnt_and_the_held_out_score_foretells_the_test(kind):
    model, (X, signal) = fitted(kind, 3000, effort="fast"), table(3000, seed=1)
    assert model.score(X, target(kind, signal)) > 0.96
    assert model.oof_score_ == pytest.approx(model.score(X, target(kind, signal)), abs=0.02)
    assert list(model.column_kinds_.values()) == [
        *("ignored: identifier", "number", "number", "category", "category", "boolean", "datetime", "ignored: constant")
    ]


@pytest.mark.parametrize("effort", ["default", "best"])
def test_the_other_efforts(effort):
    X = np.random.default_rng(0).random((60, 2))
    assert fm.TabularRegressor(effort=effort, random_state=0).fit(X, X[:, 0] * X[:, 1]).oof_score_ > 0.9


def as_json(X):
    """The rows as a service might send them, with no key for a missing value."""
    records = json.loads(X.to_json(orient="records", date_format="iso", double_precision=15))
    return [{key: value for key, value in record.items() if value is not None} for record in records]


def test_a_list_of_dicts_is_fitted_as_its_frame_is():
    X, y = table(300)
    X = X.round({"size": 2})
    of_frame, of_dicts = (fm.TabularRegressor(effort="tiny", random_state=0).fit(each, y) for each in (X, as_json(X)))
    assert of_dicts.column_kinds_ == of_frame.column_kinds_
    np.testing.assert_array_equal(of_dicts.predict(X), of_frame.predict(X))


def test_one_row_is_refused_as_a_batch_is():
    model, row = fitted(fm.TabularRegressor), table(1)[0].to_dict("records")[0]
    for X, message in [
        (row | {"age": "old"}, "Column 'age' of X holds 'old' in row 0"),
        (row | {"colour": ["red"]}, "each cell of the argument must be"),
        ({"size": 1}, "lacks the columns 'age'"),
        ({key: [value] for key, value in row.items()}, "is a dict of columns"),
        ([row, list(row.values())], r"X\[1\] must be a dict"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.predict(X)


def test_threads_can_share_a_model():
    model, X = fitted(fm.TabularClassifier), table(200, seed=1)[0]
    with ThreadPoolExecutor(4) as pool:
        by_row = list(pool.map(model.predict_proba, X.to_dict("records")))
    np.testing.assert_array_equal(np.concatenate(by_row), model.predict_proba(X))


@pytest.mark.parametrize("kind", KINDS)
def test_the_same_values_in_any_form_give_the_same_prediction(kind):
    model, X = fitted(kind), table(50, seed=1)[0].round({"size": 2})
    expected = outputs(model, X)
    german = X.assign(day=X["day"].dt.strftime("%d.%m.%Y")).to_csv(index=False, sep=";", decimal=",")
    for form in (
        X[X.columns[::-1]].assign(extra=1),
        X.assign(shop=" " + X["shop"].str.upper(), age=X["age"].astype("Int64"), colour=X["colour"].astype("category")),
        X.convert_dtypes(dtype_backend="pyarrow"),
        pl.from_pandas(X),
        X.to_dict("records"),
        as_json(X),
        pd.read_csv(io.StringIO(X.to_csv(index=False)), dtype=str),
        pd.read_csv(io.StringIO(german), sep=";", decimal=",", parse_dates=["day"], dayfirst=True),
    ):
        np.testing.assert_array_equal(outputs(model, form), expected)
    for rows in ([X[i : i + 1] for i in range(len(X))], json.loads(X.to_json(orient="records", date_format="iso"))):
        np.testing.assert_array_equal(np.concatenate([outputs(model, row) for row in rows]), expected)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        np.testing.assert_array_equal(outputs(model, X.to_numpy()), expected)
    with pytest.raises(ValueError, match="lacks the column 'age'"):
        model.predict(X.drop(columns="age"))


@pytest.mark.filterwarnings("ignore:X is unlike the training table")
def test_what_training_never_met_predicts_as_the_usual_does():
    model, X = fitted(fm.TabularRegressor, 3000, effort="fast"), table(500, seed=1)[0]
    usual = model.predict(X)
    for column, value in [
        ("colour", "mauve"),
        ("colour", None),
        ("shop", "Shop 99"),
        ("size", np.nan),
        ("day", pd.NaT),
    ]:
        assert model.predict(X.assign(**{column: value})).mean() == pytest.approx(usual.mean(), abs=0.5 * usual.std())
    largest = model.predict(X.assign(size=X["size"].max())).mean()
    for value in (1e30, 1e308, np.inf):
        assert model.predict(X.assign(size=value)).mean() == pytest.approx(largest, abs=usual.std())


@pytest.mark.parametrize("factor", [1e-200, 1e200])
def test_the_units_make_no_difference(factor):
    X = np.random.default_rng(0).standard_normal((200, 2))
    plain, scaled = (
        fm.TabularRegressor(effort="tiny", random_state=0).fit(X * each, X[:, 0] * each, np.full(200, each))
        for each in (1, factor)
    )
    np.testing.assert_allclose(scaled.predict(X * factor) / factor, plain.predict(X), atol=1e-3)
    assert scaled.oof_score_ == pytest.approx(plain.oof_score_, abs=1e-3)


def test_numbers_next_to_zero_are_zero():
    X = np.r_[np.arange(0, 100, 2) * 5e-324, np.arange(1.0, 51)][:, np.newaxis]
    model = fm.TabularRegressor(effort="tiny", random_state=0).fit(X, np.arange(100))
    assert model.predict([[15e-324]]) == model.predict([[0]])


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_seed_decides_the_result(kind):
    X = table(20, seed=1)[0]
    expected = outputs(fitted(kind, 700, n_threads=1), X)
    for n_threads in (None, 2, 12):
        np.testing.assert_array_equal(outputs(fitted(kind, 700, n_threads=n_threads), X), expected)
    assert not np.array_equal(outputs(fitted(kind, 700, random_state=1), X), expected)


@pytest.mark.parametrize("kind", KINDS)
def test_copies_predict_alike(kind):
    model, X = fitted(kind), table(20, seed=1)[0]
    for twin in (pickle.loads(pickle.dumps(model)), copy.deepcopy(model)):
        np.testing.assert_array_equal(outputs(twin, X), outputs(model, X))


@pytest.mark.parametrize("kind", KINDS)
def test_pruning_keeps_few_members_and_nearly_all_of_the_accuracy(kind, monkeypatch):
    monkeypatch.setitem(EFFORTS, "tiny", tiny(15, 60, members=10))
    generator = np.random.default_rng(0)
    X = generator.standard_normal((50_000, 3))
    y = target(kind, X[:, 0] + np.sin(X[:, 1]) + generator.standard_normal(len(X)))

    def size_and_error():
        model = kind(effort="tiny", random_state=0).fit(X[:2000], y[:2000])
        error = log_loss if kind is fm.TabularClassifier else root_mean_squared_error
        return len(members(model)), error(y[2000:], outputs(model, X[2000:]))

    few, error = size_and_error()
    monkeypatch.setattr(pruning, "_OF_EXPLAINED", 0)
    every, least_error = size_and_error()
    assert few <= every / 2
    assert error < 1.003 * least_error


def test_pruning_expects_the_auc_that_labels_drawn_by_the_chances_would_give():
    generator = np.random.default_rng(0)
    chance, score, weights = generator.random((3, 200))
    chances, predictions = (np.column_stack([1 - each, each]) for each in (chance, (chance + score) / 2))
    auc = roc_auc_score([0, 1] * 200, predictions[:, 1].repeat(2), sample_weight=chances.ravel() * weights.repeat(2))
    assert pruning._misranked(predictions, chances, weights) == pytest.approx(1 - auc)


def test_prunings_sample_has_the_rare_rows_and_stands_for_all():
    is_rare = np.arange(100_000) % 1000 == 0
    places, weights = pruning._sample(np.full(100_000, 1e-5), np.where(is_rare, 7, 1e-3), 3000)
    assert is_rare[places].sum() == 100
    assert weights[is_rare[places]].sum() == pytest.approx(0.001, rel=0.1)


@pytest.mark.parametrize(
    ("steps", "has_known_entities", "swaps"), [(15, False, 0.1), (12, False, 0), (15, True, 0)], ids=str
)
def test_a_stage_is_regularised_only_if_it_would_memorise_to_no_purpose(steps, has_known_entities, swaps, monkeypatch):
    plain = replace(TINY, regularized=replace(TINY, swaps=0.1, weight_decay=0.3))
    monkeypatch.setitem(EFFORTS, "tiny", Effort((series_of(plain, steps),), 0.01, 3))
    generator = np.random.default_rng(0)
    X = generator.normal(size=(900, 6))
    if has_known_entities:  # Either way, an epoch is three steps.
        X[:, :4] = X[:225, :4].repeat(4, axis=0)
    used, settings = [], Recipe.settings
    monkeypatch.setattr(Recipe, "settings", lambda *arguments: used.append(settings(*arguments)) or used[-1])
    model = fm.TabularClassifier(effort="tiny", random_state=0).fit(X, generator.random(900) < expit(3 * X[:, 0]))
    assert bool(model.related_rows_) == has_known_entities
    found = {(each.swaps.rate if each.swaps else 0, each.optimizer.weight_decay) for each in used}
    assert found == {(swaps, 0.3 if swaps else TINY.weight_decay)}


def test_many_epochs_take_more_weight_decay():
    features = fitted(fm.TabularRegressor, 19)._fitted.features
    architecture = TINY.architecture(features, 1, "identity")
    decays = [TINY.settings(architecture, features, 19, epochs, 1).optimizer.weight_decay for epochs in (149, 150)]
    assert decays == [0.02, 0.05]


def test_fast_trains_the_start_of_the_default_with_fewer_members():
    (fast,), (default,) = EFFORTS["fast"].series, EFFORTS["default"].series
    assert fast == default[: len(fast)]
    assert EFFORTS["fast"].members < EFFORTS["default"].members
    assert EFFORTS["fast"].least_gain >= EFFORTS["default"].least_gain


def test_probabilities_are_calibrated():
    generator = np.random.default_rng(0)
    X = generator.standard_normal((22_000, 8))
    y = generator.random(len(X)) < expit(X[:, 0] - 1)
    model = fm.TabularClassifier(effort="fast", random_state=0).fit(X[:2000], y[:2000])
    predicted = model.predict_proba(X[2000:])[:, 1]
    assert predicted.mean() == pytest.approx(y[:2000].mean(), abs=0.01)
    for fifth in np.split(np.argsort(predicted), 5):
        assert predicted[fifth].mean() == pytest.approx(y[2000:][fifth].mean(), abs=0.05)


def test_a_class_that_a_small_validation_set_lacks_is_still_predicted():
    X, y = np.random.default_rng(0).standard_normal((600, 1)), np.arange(600) % 3
    model = fm.TabularClassifier(effort="tiny", random_state=0).fit(X, y, X_val=X[:4], y_val=[0, 1, 0, 1])
    assert model.predict_proba(X)[:, 2].mean() > 0.2


@pytest.mark.parametrize("coverage", [0.5, 0.9, 0.98])
def test_intervals_cover_each_of_several_targets(coverage):
    generator = np.random.default_rng(0)
    X = generator.standard_normal((23_000, 3))
    y = np.column_stack([X[:, 0] + generator.standard_t(3, len(X)), 1e6 + 1e3 * X[:, 1] * generator.random(len(X))])
    chance = 3.5 * np.sqrt(coverage * (1 - coverage) / 3000)

    def covered(**validation):
        model = fm.TabularRegressor(effort="tiny", random_state=0).fit(X[:3000], y[:3000], **validation)
        lower, upper = model.predict_interval(X[6000:], coverage)
        assert (upper - lower)[:, 1].mean() < 1.25 * coverage * 1e3 * abs(X[:, 1]).mean()
        return ((lower <= y[6000:]) & (y[6000:] <= upper)).mean(axis=0)

    np.testing.assert_allclose(covered(X_val=X[3000:6000], y_val=y[3000:6000]), coverage, atol=chance)
    # Folds measure the errors of single members, and their mean errs less. The second target's noise ends at an edge,
    # so there that covers about two more rows in a hundred.
    first, second = covered()
    assert first == pytest.approx(coverage, abs=chance)
    assert coverage - chance < second < coverage + 0.02 + chance


def test_an_interval_needs_enough_rows():
    model, X = fitted(fm.TabularRegressor, 19), table(3)[0]
    lower, upper = model.predict_interval(X, 0.95)
    np.testing.assert_allclose((upper - lower) / 2, abs(model.oof_prediction_ - table(19)[1]).max(), rtol=0.008)
    with pytest.raises(ValueError, match=r"coverage must be at most 0\.95"):
        model.predict_interval(X, 0.96)


def test_weights_shift_the_prediction_and_rows_without_any_are_ignored():
    X, y = np.arange(900)[:, np.newaxis] % 2, np.arange(900) % 3
    options = {"effort": "tiny", "random_state": 0}
    weighted = fm.TabularClassifier(class_weight={0: 2}, **options).fit(X, y, 1 + (y == 1))
    np.testing.assert_allclose(weighted.predict_proba(X[:1]), [[0.4, 0.4, 0.2]], atol=0.02)
    balanced = fm.TabularClassifier(class_weight="balanced", **options).fit(X, y == 0)
    np.testing.assert_allclose(balanced.predict_proba(X[:1]), 0.5, atol=0.02)
    regressor = fm.TabularRegressor(**options).fit(X, np.where(y == 2, 1e9, y), np.array([3, 1, 0])[y])
    assert regressor.predict(X[:1]) == pytest.approx(0.25, abs=0.02)
    np.testing.assert_array_equal(np.isnan(regressor.oof_prediction_), y == 2)


@pytest.mark.parametrize("kind", KINDS)
def test_no_held_out_target_reaches_a_member(kind, monkeypatch):
    monkeypatch.setitem(EFFORTS, "tiny", tiny(30, members=2, swaps=0.1))
    monkeypatch.setattr(pruning, "_TOLERANCE", 0)  # Which members are kept does depend on those targets.
    monkeypatch.setattr(pruning, "_TOLERANCE_FOR_SQUARES", 0)
    X, signal = table(400)
    other = np.r_[signal[:300], 5 - 3 * signal[300:]]
    halves = [(np.arange(300), np.arange(300, 400)), (np.arange(100, 400), np.arange(100))]
    by_fold, by_set = [], []
    for y in (target(kind, signal), target(kind, other)):
        by_fold.append(members(kind(effort="tiny", cv=halves, random_state=0).fit(X, y))[:1])
        by_set.append(members(kind(effort="tiny", random_state=0).fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:])))
    for first, second in (by_fold, by_set):
        held = ([(m.net.replicas.home.get_parameters(), m.offset, m.scale) for m in each] for each in (first, second))
        np.testing.assert_equal(*held)


@pytest.mark.parametrize("cv", [None, GroupKFold(3)])
def test_groups_keep_the_score_honest(cv):
    groups = np.arange(1200) % 40
    X, y = pd.DataFrame({"patient": groups.astype(str)}), np.random.default_rng(0).standard_normal(40)[groups]
    options = {"effort": "tiny", "categorical_features": ["patient"], "random_state": 0}
    assert fm.TabularRegressor(**options).fit(X, y).oof_score_ > 0.9
    assert fm.TabularRegressor(cv=cv, **options).fit(X, y, groups=groups).oof_score_ < 0.1


@pytest.mark.parametrize("count", [2, 6])
def test_with_fewer_groups_than_folds_each_group_is_a_fold(count, monkeypatch):
    monkeypatch.setitem(EFFORTS, "tiny", tiny(60, members=10))
    groups = np.array(list("abcdef"), object)[np.arange(120) % count]
    X = np.arange(120)[:, np.newaxis] // 60  # which says nothing of the groups
    model = fm.TabularRegressor(effort="tiny", random_state=0).fit(X, 1.0 * (groups == "a"), groups=groups)
    np.testing.assert_allclose(model.oof_prediction_[groups == "a"], 0, atol=1e-9)
    np.testing.assert_allclose(model.oof_prediction_[groups != "a"], 1 / (count - 1), atol=0.03)


def test_after_a_split_by_time_the_model_knows_the_latest_rows():
    X = np.arange(800.0)[:, np.newaxis]
    y = 10.0 * (X[:, 0] >= 600)
    model = fm.TabularRegressor(effort="tiny", cv=TimeSeriesSplit(3), random_state=0).fit(X, y)
    assert np.isnan(model.oof_prediction_[:200]).all()
    np.testing.assert_array_equal(model.oof_prediction_[600:] < 1, True)
    assert model.predict([[750]]) > 8


def test_the_columns_of_a_feature_are_swapped_together():
    X = pd.DataFrame(
        {"shop": list("abcdefghijklmnopqrst") * 10, "age": [1, 2, 3, np.nan] * 50, "new": [True, False] * 100}
    )
    features = fm.TabularRegressor(effort="tiny").fit(X, np.arange(200))._fitted.features
    assert features.owners == (1, 1, 1, 2, 1, 0)  # distance, gap, rank, the boolean; the wave's input; the code


def test_a_recipes_swaps_reach_its_members(monkeypatch):
    X, scores = np.random.default_rng(0).standard_normal((600, 1)), []
    monkeypatch.setattr(recipe._Fade, "rates", lambda self, epochs: np.ones_like(epochs))
    for swaps in (0, 0.5):
        monkeypatch.setitem(EFFORTS, "tiny", tiny(200, swaps=swaps))
        scores.append(fm.TabularRegressor(effort="tiny", random_state=0).fit(X, X[:, 0]).oof_score_)
    np.testing.assert_allclose(scores, [1, 0.75], atol=0.04)  # Half the inputs are wrong, so the best slope is a half.


def test_the_length_of_training_follows_the_table(monkeypatch):
    reasons = []
    lengths, start = [], training.StageRun.__init__

    def record(self, examples, folds, recipe, epochs, seeds):
        if recipe.hidden == TINY.hidden:  # and not one for the intervals
            lengths[-1].append((epochs[0], recipe.batches_in(1000)))
        start(self, examples, folds, recipe, epochs, seeds)

    monkeypatch.setattr(training.StageRun, "__init__", record)
    monkeypatch.setitem(EFFORTS, "tiny", tiny(20, 300, 900, 2700))
    X = np.random.default_rng(0).standard_normal((1500, 3))
    for y in (np.random.default_rng(1).standard_normal(1500), np.sin(3 * X[:, 0] * X[:, 1])):
        lengths.append([])
        reasons.append(fm.TabularRegressor(effort="tiny", random_state=0).fit(X, y).stop_reason_)
    assert lengths == [[(5, 4), (75, 4)], [(5, 4), (75, 4), (69, 13), (169, 16)]]  # epochs, and the steps of each
    assert reasons == ["converged", "effort"]


def test_ctrl_c_ends_the_threads_and_keeps_the_old_model(monkeypatch):
    model, (X, y) = fitted(fm.TabularRegressor), table(3000)
    before, threads = model.predict(X), threading.active_count()

    def interrupt(self, epochs):
        assert threading.active_count() > threads
        raise KeyboardInterrupt

    monkeypatch.setitem(EFFORTS, "tiny", Effort((series_of(Recipe((999, 999), "silu", 0.1, 0), 10**6),), 0, 3))
    monkeypatch.setattr(ProgressBar, "show", interrupt)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X[["size"]], y)
    assert threading.active_count() == threads
    np.testing.assert_array_equal(model.predict(X), before)


def test_one_bar_covers_the_whole_fit(capsys):
    fitted(fm.TabularRegressor, progress=True)
    assert capsys.readouterr().err.count("\n") == 1
    fitted(fm.TabularRegressor)
    assert capsys.readouterr().err == ""


def test_many_levels_are_learnt_in_little_memory(monkeypatch):
    monkeypatch.setitem(EFFORTS, "tiny", tiny(1, members=1))
    generator = np.random.default_rng(0)
    codes = generator.permutation(400_000) % 100_000
    X, y = pd.DataFrame({"user": pd.Categorical(codes)}), generator.standard_normal(100_000)[codes]
    tracemalloc.start()
    model = fm.TabularRegressor(
        effort="tiny", categorical_features=["user"], cv=[(np.arange(300_000), np.arange(300_000, 400_000))]
    )
    model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert members(model)[0].net.architecture.input_layers.embedding.levels == (100_002,)
    assert peak < 300e6  # A byte for each row and level would be 40 GB.


@pytest.mark.parametrize("kind", KINDS)
def test_one_class_or_one_value(kind):
    X = table(30)[0]
    np.testing.assert_array_equal(kind(effort="tiny").fit(X, np.full(30, 7)).predict(X), 7)


def test_a_grid_search(monkeypatch):
    X, signal = table(300)
    monkeypatch.setitem(EFFORTS, "one step", tiny(1))
    grid = GridSearchCV(fm.TabularRegressor(cv=2, random_state=0), {"effort": ["one step", "tiny"]}, cv=2)
    assert grid.fit(X, signal).best_params_ == {"effort": "tiny"}


@pytest.mark.parametrize(
    ("parameters", "arguments", "message"),
    [
        ({"effort": "high"}, {}, "effort must be one of"),
        ({"cv": 1}, {}, "cv must be an integer of at least 2"),
        ({"cv": "5"}, {}, "cv must be a number of folds"),
        ({"cv": []}, {}, "holds out no row"),
        ({"cv": [([0, 1], [1, 2])]}, {}, "trains on rows that it also holds out"),
        ({"cv": [([0, 1], [99])]}, {}, "Split 0 of cv must be two lists"),
        ({}, {"groups": np.zeros(30)}, "needs two groups"),
        ({"time_limit": 0}, {}, "time_limit must be"),
        ({"n_threads": -1}, {}, "n_threads must be"),
        ({"device": "gpu"}, {}, "device must be"),
        ({}, {"groups": np.r_[np.arange(29), np.nan]}, r"groups\[29\] is missing"),
        ({}, {"groups": np.array(["a", 1] * 15, object)}, "groups must be all numbers or all text"),
        ({}, {"groups": "shop"}, "groups must have shape"),
        ({}, {"groups": [1, 2]}, "groups must have shape"),
        ({}, {"y": np.r_[np.nan, np.ones(29)]}, r"y\[0\] must be finite"),
        ({}, {"sample_weight": -np.ones(30)}, "at least 0"),
        ({}, {"y_val": [1]}, "must be passed together"),
        ({"cv": 3}, {"X_val": table(1)[0], "y_val": [1]}, "takes the place of cv"),
        ({}, {"X_val": table(1)[0], "y_val": [[1, 2]]}, "as many columns as y"),
    ],
)
def test_bad_arguments(parameters, arguments, message):
    X, y = table(30)
    model = fm.TabularRegressor(**{"effort": "tiny"} | parameters)
    with pytest.raises(ValueError, match=message):
        model.fit(X, **{"y": y} | arguments)
    assert vars(model) == model.get_params()

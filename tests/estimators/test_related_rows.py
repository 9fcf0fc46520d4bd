"""Rows that describe one entity are found, and results hold both for new entities and for known ones."""

import pickle

import fusedmlp as fm
import numpy as np
import pandas as pd
import pytest
from fusedmlp._columns import ParsedTable, drop_identifiers
from fusedmlp._tabular.efforts import EFFORTS, Effort, series_of
from fusedmlp._tabular.folds import entity_folds
from fusedmlp._tabular.known import KnownEntities
from fusedmlp._tabular.recipe import Recipe
from fusedmlp._tabular.related import find_related_rows, interval_factor, neighbors
from model_files import reloaded
from raw_tables import outputs, table
from scipy.signal import lfilter
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from sklearn.neighbors import NearestNeighbors
from test_onnx_tabular import assert_agrees

PEOPLE = 300
THRICE = np.tile(np.arange(PEOPLE), 3)


def people(count=PEOPLE, seed=0):
    """A row for each person, and a score of which most is their own."""
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "age": generator.integers(20, 80, count),
            "height": generator.normal(170, 9, count).round(1),
            "income": generator.lognormal(10, 0.5, count).round(),
            "region": generator.choice(["north", "south", "east", "west"], count),
            "smokes": generator.random(count) < 0.3,
        }
    )
    return X, ((X["age"] - 50) / 25 + generator.standard_normal(count)).to_numpy()


def visits(who, count=PEOPLE, seed=0, dose_seed=1):
    (X, own), (dose, noise) = people(count, seed), np.random.default_rng(dose_seed).standard_normal((2, len(who)))
    return X.iloc[who].assign(dose=dose), own[who] + 0.3 * dose + 0.1 * noise


def copies(who):
    X, own = people()
    return X.iloc[who], own[who] > 0.5


def snapshots(who):
    X, y = copies(who)
    month = pd.Series(who).groupby(who).cumcount().to_numpy()
    return X.assign(income=X["income"] * (1 + 0.01 * month), day=pd.to_datetime(30 * month, unit="D")), y


def dummies(who):
    X, y = snapshots(who)
    return pd.get_dummies(X), y


def jittered(who):
    generator = np.random.default_rng(0)
    X = generator.standard_normal((PEOPLE, 8))
    return X[who] + 0.05 * generator.standard_normal((len(who), 8)), copies(who)[1]


def only_an_identifier(spell):
    def make(who):
        X, y = visits(who)
        return X[["dose"]].assign(patient=list(map(spell, who))), y

    return make


def sensor_log(rows, seed=0):
    """Six slow columns, and a target of which half is a seventh that was not logged."""
    series = lfilter([0.3], [1, -0.95], np.random.default_rng(seed).standard_normal((rows, 7)), axis=0)
    return series[:, :6], series[:, 0] + series[:, 6]


def search(X, y):
    targets = y.astype(int) if y.dtype == bool or y.dtype.kind == "i" else y[:, np.newaxis]
    weights = np.ones(len(y))
    return find_related_rows(drop_identifiers(ParsedTable.read(X), targets, weights), targets, weights, 1, lambda: None)


@pytest.mark.parametrize(
    ("make", "who", "relation"),
    [
        (copies, THRICE, "copies"),
        (copies, np.r_[np.arange(PEOPLE), np.random.default_rng(0).integers(40, size=100)], "copies"),
        (snapshots, THRICE, "key"),
        (snapshots, np.r_[np.arange(PEOPLE), np.arange(70)], "key"),
        (dummies, THRICE, "key"),
        (visits, np.random.default_rng(0).integers(PEOPLE, size=1500), "key"),
        (visits, np.arange(50).repeat(40), "key"),
        (visits, np.tile(np.arange(15), 40), "key"),
        (only_an_identifier(int), THRICE, "key"),
        (only_an_identifier("P-{}".format), THRICE, "key"),
        (only_an_identifier("P-{}".format), THRICE[:600], "key"),
        (jittered, THRICE, "near copies"),
    ],
)
def test_entities_are_found(make, who, relation):
    found = search(*make(who))
    assert found.report["relation"] == relation
    assert len(set(zip(who, found.entities.groups, strict=True))) == len(set(who))  # None is split.
    assert found.report["entities"] > 0.95 * len(set(who))


def test_near_copies_are_found_in_a_table_that_is_searched_in_parts(monkeypatch):
    monkeypatch.setattr(neighbors, "_LEAF_ROWS", 256)
    assert search(*jittered(THRICE)).report["entities"] == pytest.approx(PEOPLE, rel=0.05)


def test_a_noisy_target_shows_the_copies_among_rows_that_are_often_equal_anyway():
    generator = np.random.default_rng(0)
    X, y = generator.integers(6, size=(PEOPLE, 3)), generator.standard_normal(PEOPLE)
    assert search(X[THRICE[:700]], y[THRICE[:700]]).report["entities"] == PEOPLE


def test_a_rounded_measurement_keeps_rows_together_but_recognises_nobody():
    X, y = visits(who := np.arange(PEOPLE).repeat(5))
    entities = search(X[["height", "dose"]], y).entities
    assert len(set(zip(who, entities.groups, strict=True))) == PEOPLE
    assert entities.key == ()


def unrelated_tables():
    generator = np.random.default_rng(0)
    grid, line = generator.integers(4, size=(2000, 4)), generator.standard_normal(1000)
    yield "people", *people(2000)
    yield "every kind of column", *table(3000)
    yield "a grid", grid, np.sin(grid @ [1, 4, 16, 64])
    yield "dummies", pd.get_dummies(pd.DataFrame(grid).astype(str)), grid.sum(axis=1) + generator.normal(size=2000)
    yield "one measurement in three units", np.column_stack([line, 2.54 * line, line / 12]), line > 0.5
    yield "a rounded measurement", line.round(2)[:, np.newaxis], np.sin(3 * line)
    cloud = generator.standard_normal((1000, 3))
    yield "a wavy function", cloud, np.sin(4 * cloud).sum(axis=1)
    ordered = np.sort(line)
    yield "a sorted table", np.column_stack([ordered, ordered[:, np.newaxis] + 0.2 * cloud]), np.sin(3 * ordered)
    log, drift = sensor_log(5000)
    yield (
        "a series whose features do not tell when a row is from",
        np.column_stack([log[:, :2], generator.standard_normal((5000, 4))]),
        drift,
    )
    town = generator.integers(25, size=1000)
    yield "towns", pd.DataFrame({"town": pd.Categorical(town), "x": line}), line + np.sin(town)
    yield "a class for each entity", visits(THRICE[THRICE < 40])[0], THRICE[THRICE < 40]


@pytest.mark.parametrize(("X", "y"), [pytest.param(X, y, id=name) for name, X, y in unrelated_tables()])
def test_an_ordinary_table_has_none(X, y):
    assert search(X, y).report is None


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_interpolated_rows_give_their_weight_to_their_class(dtype):
    generator = np.random.default_rng(0)
    X = generator.standard_normal((600, 5)) * [1, 1, 1, 10, 100]
    rare, starts = X[:120], generator.integers(120, size=360)
    ends = NearestNeighbors(n_neighbors=5).fit(rare).kneighbors()[1][starts, generator.integers(5, size=360)]
    X = np.vstack([X, rare[starts] + generator.random((360, 1)) * (rare[ends] - rare[starts])]).astype(dtype)
    y = np.repeat([1, 0, 1], [120, 480, 360])
    found = search(X, y)
    assert found.weights[:600].all()
    assert found.report["interpolated_rows"] > 0.95 * 360
    np.testing.assert_allclose(np.bincount(y, found.weights), 480)


def test_a_fold_holds_out_new_entities_whole_and_rows_of_known_ones():
    X, y = copies(who := np.random.default_rng(0).integers(PEOPLE, size=900))
    folds = entity_folds(5, search(X, y).entities, y, np.ones(900), seed=0)
    np.testing.assert_array_equal(np.sort(np.concatenate([fold.held_out for fold in folds])), np.arange(900))
    for fold in folds:
        np.testing.assert_array_equal(np.sort(np.concatenate(fold)), np.arange(900))
        assert not np.isin(who[fold.held_out], who[fold.training]).any()
        assert len(fold.held_out_known) > 20
        assert np.isin(who[fold.held_out_known], who[fold.training]).all()
        assert y[fold.held_out].mean() == pytest.approx(y.mean(), abs=0.03)


def test_few_new_entities_are_taken_for_known_ones():
    matrix = np.arange(100_000, dtype=np.float32)[:, np.newaxis]
    found = KnownEntities.learn(matrix, np.array([0]), np.arange(0, 100_000, 20)).contain(matrix)
    assert found[::20].all()
    assert found.mean() < 0.05 + 0.003


@pytest.fixture(scope="module")
def fit():
    """Fits with an effort that is long enough to memorise."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(EFFORTS, "long", Effort((series_of(Recipe((48, 48), "silu", 0.2, 0), 25, 700),), 0.03, 5))
        yield lambda kind, X, y, **options: kind(effort="long", random_state=0, **options).fit(X, y)


@pytest.fixture(scope="module")
def regressor(fit):
    return fit(fm.TabularRegressor, *visits(np.arange(PEOPLE).repeat(5)))


@pytest.fixture(scope="module")
def classifier(fit):
    return fit(fm.TabularClassifier, *snapshots(THRICE))


def test_intervals_and_scores_hold_for_new_patients_and_for_known_ones(regressor):
    report = regressor.related_rows_
    assert report["columns"] == ["age", "height", "income", "region", "smokes"]
    assert (report["rows"], report["entities"]) == (5 * PEOPLE, PEOPLE)
    assert report["known_score"] > 0.9
    new, known = visits(np.arange(2000), 2000, seed=1, dose_seed=2), visits(THRICE, dose_seed=2)
    for (X, y), score in ((new, regressor.oof_score_), (known, report["known_score"])):
        lower, upper = regressor.predict_interval(X, 0.9)
        assert 0.86 < np.mean((lower <= y) & (y <= upper)) < 0.98
        assert regressor.score(X, y) == pytest.approx(score, abs=0.12)  # R² varies this much among sets of 300 people


def test_snapshots_do_not_spoil_new_customers_and_known_ones_are_remembered(classifier, fit):
    X, own = people(2000, seed=1)
    X, y = X.assign(day=pd.Timestamp(0)), own > 0.5
    once = fit(fm.TabularClassifier, *copies(np.arange(PEOPLE)))
    assert once.related_rows_ is None
    assert log_loss(y, classifier.predict_proba(X)) < 1.05 * log_loss(y, once.predict_proba(X))
    assert classifier.oof_score_ == pytest.approx(classifier.score(X, y), abs=0.06)
    X, y = snapshots(THRICE)
    assert classifier.score(X.assign(income=1.01 * X["income"]), y) > 0.97


def test_a_splitter_turns_the_search_off(fit):
    model = fit(fm.TabularClassifier, *copies(THRICE), cv=KFold(2, shuffle=True, random_state=0))
    assert model.related_rows_ is None
    assert model.oof_score_ > 0.85


@pytest.mark.parametrize("name", ["regressor", "classifier"])
def test_new_and_known_rows_predict_alike_in_every_form(name, request, tmp_path):
    model = request.getfixturevalue(name)
    X = pd.concat([people()[0][:20], people(20, seed=1)[0]]).assign(dose=np.linspace(-1, 1, 40), day=pd.Timestamp(0))
    X = X.sample(frac=1, random_state=0)
    assert 20 <= model._fitted.memory.known.contain(model._matrix(model._fitted, X)).sum() < 23
    expected = outputs(model, X)
    np.testing.assert_array_equal(np.concatenate([outputs(model, X[i : i + 1]) for i in range(40)]), expected)
    for twin in (reloaded(model, tmp_path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(outputs(twin, X), expected)
        assert twin.related_rows_ == model.related_rows_
    assert_agrees(model, X)


def remeasured(who, noise, fresh):
    """Visits that share no value: six columns differ a little between them, and some others are fresh at each."""
    generator = np.random.default_rng(0)
    own = generator.standard_normal((PEOPLE, 7))[who]
    X = own[:, :6] + noise * generator.standard_normal((len(who), 6))
    return np.column_stack([X, generator.standard_normal((len(who), fresh))]), own[:, 0] + 1.5 * own[:, 6] > 0


@pytest.mark.parametrize(
    ("people", "each", "noise", "fresh"),
    [(PEOPLE, 4, 0.03, 8), (PEOPLE, 4, 0.15, 0), (50, 40, 0.1, 3), (20, 50, 0.05, 3)],
)
def test_visits_that_share_no_value_are_kept_together(people, each, noise, fresh):
    who = np.random.default_rng(0).permutation(np.arange(people).repeat(each))
    found = search(*remeasured(who, noise, fresh))
    assert found.report["relation"] == "near copies"
    pieces = np.unique(np.column_stack([who, found.entities.groups]), axis=0, return_counts=True)[1]
    assert np.sort(pieces)[-people:].sum() > 0.95 * len(who)
    assert found.report["entities"] > 0.6 * people


def test_scores_and_intervals_of_a_slow_series_hold_for_a_new_run(fit):
    model = fit(fm.TabularRegressor, *sensor_log(4000))
    assert model.related_rows_["relation"] == "adjacent rows"
    X, y = sensor_log(20_000, seed=1)
    lower, upper = model.predict_interval(X, 0.9)
    assert 0.84 < np.mean((lower <= y) & (y <= upper)) < 0.96
    assert model.oof_score_ == pytest.approx(model.score(X, y), abs=0.15)


def test_a_shuffled_series_is_held_out_in_long_stretches():
    X, y = sensor_log(1000)
    order = np.random.default_rng(0).permutation(1000)
    groups = search(X[order], y[order]).entities.groups[np.argsort(order)]
    assert np.mean(groups[5:] == groups[:-5]) > 0.4  # Groups drawn at random would give 0.05.


def test_the_copies_of_a_row_of_a_series_stay_in_its_block():
    X, y = sensor_log(500)
    who = np.tile(np.arange(500), 2)
    entities = search(X[who], y[who]).entities
    assert entities.relation == "adjacent rows"
    np.testing.assert_array_equal(entities.groups[:500], entities.groups[500:])


def test_an_address_with_an_effect_is_used_but_not_stored(fit, tmp_path):
    X, y = only_an_identifier(lambda i: f"{i % 9 + 1} {chr(65 + i // 20)}{chr(97 + i % 20)}wood Lane")(THRICE)
    model = fit(fm.TabularRegressor, X, y)
    assert (model.related_rows_["relation"], model.related_rows_["entities"]) == ("key", PEOPLE)
    assert model.score(X, y) > 0.9
    assert b"wood" not in pickle.dumps(model)
    np.testing.assert_array_equal(reloaded(model, tmp_path).predict(X), model.predict(X))
    assert b"wood" not in fm.to_onnx(model).SerializeToString()
    assert_agrees(model, X)


@pytest.mark.parametrize("groups", [None, THRICE])
def test_the_serial_numbers_of_new_entities_are_not_on_another_scale(groups):
    X, y = only_an_identifier(lambda i: 1000 + i)(THRICE)
    model = fm.TabularRegressor(effort="fast", cv=2, random_state=0).fit(X, y, groups=groups)
    with pytest.warns(UserWarning, match="'dose' is on another scale") as caught:
        model.predict(X.assign(patient=10 * X["patient"], dose=1000 * X["dose"]))
    assert "patient" not in str(caught[0].message)


def test_a_new_group_is_no_surprise_in_the_column_that_names_it():
    X, y = only_an_identifier(lambda i: "abcde"[i % 5])(THRICE)
    model = fm.TabularRegressor(effort="fast", cv=2, random_state=0).fit(X, y, groups=X["patient"])
    assert np.isfinite(model.predict(X.assign(patient="f"))).all()  # A warning would fail the test.


def test_intervals_widen_by_how_few_independent_errors_there_are():
    groups = np.arange(1000) % 20
    assert interval_factor(np.where(groups % 2, 1e200, -1e200), groups) == pytest.approx(1 + 5 / 20)
    assert interval_factor(np.random.default_rng(0).standard_normal(1000), groups) < 1.01


def test_two_folds_leave_the_known_rows_to_a_refit(tmp_path):
    who = np.tile(np.arange(PEOPLE), 8)
    X, y = visits(who)
    model = fm.TabularRegressor(effort="fast", cv=2, random_state=0).fit(X, y)
    assert model.related_rows_["relation"] == "key"
    assert model.score(X, y) > model.oof_score_
    np.testing.assert_array_equal(reloaded(model, tmp_path).predict(X), model.predict(X))

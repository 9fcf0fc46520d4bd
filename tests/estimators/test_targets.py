"""How both families of estimators read y, and what they say about one that looks wrong."""

from functools import partial

import fusedmlp as fm
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold

pytestmark = [
    pytest.mark.usefixtures("tiny_effort"),
    pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"),
]

X = np.random.default_rng(0).standard_normal((200, 2))
CLASSIFIERS = {
    "MLP": partial(fm.MLPClassifier, (16,), max_iter=60, learning_rate_init=0.03, random_state=0),
    "Tabular": partial(fm.TabularClassifier, effort="tiny", random_state=0),
}
each_family = pytest.mark.parametrize("family", CLASSIFIERS)


@each_family
@pytest.mark.parametrize("stray", ["Low risk", "low risk ", "low  risk", "low\xa0risk"])
def test_labels_that_differ_by_case_or_spaces_are_named_once(family, stray):
    y = [stray, stray, *np.where(X[2:, 0] > 0, "high risk", "low risk").tolist()]
    with pytest.warns(UserWarning, match="differ only by case or spaces") as caught:
        model = CLASSIFIERS[family]().fit(X, y)
    (warning,) = (each for each in caught if each.category is UserWarning)
    assert repr(stray) in str(warning.message)
    assert warning.filename == __file__
    assert len(model.classes_) == 3


@each_family
@pytest.mark.parametrize(
    "y",
    [
        np.round(90_000 + 9_000 * X[:, 0]),
        1000 * np.round(200 + 20 * X[:, 0]).astype(int),
        [f"${52 + 9 * x:.0f}" for x in X[:, 0]],
    ],
    ids=["exact", "round", "text"],
)
def test_whole_prices_as_classes_point_to_the_regressor(family, y):
    with pytest.warns(UserWarning, match=f"use {family}Regressor"):
        CLASSIFIERS[family]().fit(X, y)


@pytest.mark.parametrize(
    "classes",
    [
        np.array(list("aAbB")),
        np.r_[np.zeros(150, int), np.arange(50)],
        np.arange(100, 4100, 100),
        np.array([f"E{i * i}" for i in [0] * 150 + [*range(50)]]),
        np.array([f"{chr(97 + i % 26)}{'x' * (i // 26)}" for i in range(40)]),
    ],
    ids=["letters", "a long tail", "spaced codes", "codes as text", "words"],
)
def test_ordinary_classes_pass_in_silence(classes):
    model = CLASSIFIERS["Tabular"]().fit(X, np.resize(classes, len(X)))
    np.testing.assert_array_equal(model.classes_, np.unique(classes))


@each_family
def test_errors_point_to_the_same_family(family):
    with pytest.raises(ValueError, match=f"Use {family}Regressor"):
        CLASSIFIERS[family]().fit(X, X[:, 0])
    with pytest.raises(ValueError, match=f"use {family}Classifier"):
        getattr(fm, f"{family}Regressor")().fit(X, np.where(X[:, 0] > 0, "high", "low"))


@each_family
@pytest.mark.parametrize("dtype", ["m8[ns]", object])
def test_a_duration_as_the_target_is_told_to_choose_a_unit(family, dtype):
    y = pd.Series(pd.to_timedelta(abs(X[:, 0]), "h")).astype(dtype)
    with pytest.raises(ValueError, match=r"y / np.timedelta64\(1, 'h'\)"):
        getattr(fm, f"{family}Regressor")().fit(X, y)


def test_intervals_are_labels_in_their_own_order():
    y = pd.cut(pd.Series(10 * X[:, 0]), [-99, -5, 5, 10, 99])
    model = CLASSIFIERS["Tabular"]().fit(X, y)
    assert model.classes_.tolist() == y.cat.categories.tolist()
    assert model.score(X, y) == np.mean(y == model.predict(X)) > 0.8
    with pytest.raises(ValueError, match=r"y\[0\] must be an interval.*outside its bins"):
        model.fit(X, y.mask(y.index == 0))


def test_too_many_classes_are_refused(monkeypatch):
    with pytest.raises(ValueError, match=r"30,000 classes.*TabularRegressor"):
        fm.TabularClassifier().fit(np.arange(30_000.0)[:, np.newaxis] % 7, np.arange(30_000))
    monkeypatch.setattr("fusedmlp._tabular.estimators.memory_limit", lambda: 10**5)
    with pytest.raises(ValueError, match=r"20 classes in 200 rows.*GiB"):
        fm.TabularClassifier().fit(X, np.arange(200) % 20)


@pytest.mark.parametrize(
    "spell",
    ["{:,.2f}".format, "${:,.2f}".format, "{:.2f} kg".format, lambda value: f"{value:.2f}".replace(".", ",")],
    ids=["thousands", "currency", "unit", "decimal comma"],
)
def test_a_target_as_text_gives_the_same_model(spell):
    y = (50_000 + 9_000 * X).round(2)
    text = pd.DataFrame(y).map(spell)
    plain, read = (fm.TabularRegressor(effort="tiny", random_state=0).fit(X, each) for each in (y, text))
    np.testing.assert_array_equal(read.predict(X), plain.predict(X))
    assert read.score(X, text) == plain.score(X, y)


@pytest.mark.parametrize(
    "regressor",
    [partial(fm.MLPRegressor, max_iter=3), partial(fm.TabularRegressor, effort="tiny")],
    ids=["MLP", "Tabular"],
)
def test_later_targets_are_read_in_the_unit_of_training(regressor, tmp_path):
    grams = (1500 + 300 * X[:, 0]).round()
    mixed = [f"{each:g} g" if each < 1500 else f"{each / 1000:g} kg" for each in grams]
    kilograms = [f"{each / 1000:g} kg" for each in grams]
    fm.save(regressor().fit(X, mixed), tmp_path / "model")
    model = fm.load(tmp_path / "model")
    assert model.score(X, kilograms) == pytest.approx(model.score(X, grams))
    with pytest.raises(ValueError, match="where a number in 'kg' is expected"):
        model.fit(X, kilograms).score(X, mixed)


@pytest.mark.parametrize("argument", ["y", "sample_weight", "groups"])
def test_an_index_in_another_order_is_named(argument):
    frame = pd.DataFrame(X).sample(frac=1, random_state=0)
    aligned = {"y": frame[0], "sample_weight": frame[1].abs(), "groups": frame[1].rank() // 10}
    model = fm.TabularRegressor(effort="tiny").fit(frame, **aligned)
    model.fit(frame, **aligned | {argument: aligned[argument].set_axis(range(1, 201))})
    with pytest.warns(UserWarning, match=f"{argument} has the same index"):
        model.fit(frame, **aligned | {argument: aligned[argument].sort_index()})


def test_the_old_labels_are_predicted_until_a_refit_has_ended():
    model = CLASSIFIERS["Tabular"]().fit(X, np.where(X[:, 0] > 0, "high", "low"))
    before, during = model.predict(X), []

    class Watching(KFold):
        def split(self, *data, **keywords):
            during.append(model.predict(X))
            return super().split(X)

    model.set_params(cv=Watching(2)).fit(X, np.where(X[:, 0] > 0, "up", "down"))
    np.testing.assert_array_equal(during, [before])
    assert set(model.predict(X)) == {"up", "down"}

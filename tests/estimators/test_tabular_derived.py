"""Differences of twin columns and target statistics: when they enter, that they leak nothing, and where they go."""

import pickle
from types import SimpleNamespace

import fusedmlp as fm
import numpy as np
import pandas as pd
import pytest
from fusedmlp._tabular import keys, pilot, pruning
from fusedmlp._tabular.derived import Derived, Key, hashes_of
from fusedmlp._tabular.efforts import EFFORTS
from fusedmlp._tabular.folds import inner_folds
from fusedmlp._tabular.target_encoding import TargetEncoder
from model_files import read, reloaded, write
from raw_tables import KINDS, members, outputs, target, tiny
from sklearn.model_selection import KFold, TimeSeriesSplit
from test_onnx_tabular import assert_agrees

pytestmark = pytest.mark.usefixtures("tiny_effort")


def planted(rows, seed=0):
    """The signal is a small difference of two large numbers, plus an effect of each pair of a code and a category."""
    generator, effects = np.random.default_rng(seed), np.random.default_rng(99).normal(size=(60, 6))
    start, wait = generator.lognormal(8, 1, rows), generator.normal(size=rows)
    shop, kind = generator.integers(60, size=rows), generator.integers(5, size=rows)
    X = pd.DataFrame(
        {"start": start, "end": start + wait, "shop": 7919.0 * (shop - 9), "kind": np.array([*"abcde"])[kind]}
    )
    X["idle"] = generator.random(rows)
    X.loc[shop == 0, "shop"] = np.nan
    return X, wait + effects[shop, kind] + effects[shop, 5]


def pairs(model):
    derived = model._fitted.features.derived
    return [[(each.left, each.right) for each in kind] for kind in (derived.differences, derived.keys)]


@pytest.fixture
def forced(monkeypatch):
    """Every candidate enters, whatever the target."""
    monkeypatch.setattr(keys, "_roughness", lambda values, _: np.inf if 50 <= len(np.unique(values)) < 500 else 0)
    monkeypatch.setattr(pilot.Pilot, "_is_better", lambda *_: True)
    monkeypatch.setattr(pilot, "_STEPS", 1)


@pytest.mark.parametrize("kind", KINDS)
def test_planted_features_are_found_and_go_wherever_the_model_does(kind, tmp_path):
    (X, signal), (new, new_signal) = planted(4000), planted(1000, seed=1)
    model = kind(effort="tiny", cv=KFold(5), random_state=0).fit(X, target(kind, signal))
    assert pairs(model) == [[(0, 1)], [(2, 2), (2, 3)]]
    assert model.score(new, target(kind, new_signal)) > 0.88
    assert model.oof_score_ == pytest.approx(model.score(new, target(kind, new_signal)), abs=0.04)

    odd = new[:8].assign(shop=[0.5, -1e300, 1e300, 12345, np.nan, -7919, 2.0**53, 7919], kind=[*"abcdeab", "new"])
    odd.loc[:1, ["start", "end"]] = [[np.nan, 1], [1e308, -1e308]]
    expected = outputs(model, odd)
    by_row = [outputs(model, row) for row in odd.to_dict("records")]
    np.testing.assert_allclose(np.concatenate(by_row), expected, atol=1e-5)
    for twin in (reloaded(model, tmp_path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(outputs(twin, odd), expected)
    assert_agrees(model, pd.concat([odd, new]))
    *used, idle = abs(model.explain(new[:10]).values).reshape(10, 5, -1).mean(axis=(0, 2))
    assert min(used) > 3 * idle


def test_candidates_that_do_not_help_change_nothing(monkeypatch):
    X, _ = planted(1000)
    y = X["idle"] + np.random.default_rng(1).normal(0, 0.1, 1000)
    model = fm.TabularRegressor(effort="tiny", random_state=0).fit(X, y)
    monkeypatch.setattr(pilot, "_FEWEST_ROWS", np.inf)
    np.testing.assert_array_equal(model.predict(X), fm.TabularRegressor(**model.get_params()).fit(X, y).predict(X))


def test_a_quantity_is_not_taken_for_a_code():
    generator = np.random.default_rng(0)
    values, noise = generator.integers(100, size=5000).astype(float), generator.normal(size=5000)
    for effects, is_code in ((np.sin(np.arange(100) / 8), False), (0.2 * generator.normal(size=100), True)):
        y = effects[values.astype(int)] + noise
        assert (keys._roughness(values, ((y - y.mean()) / y.std())[:, np.newaxis]) > keys._LEAST_DEVIATIONS) == is_code


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize("by_group", [False, True])
def test_statistics_of_pure_noise_score_nothing(by_group, monkeypatch):
    monkeypatch.setitem(EFFORTS, "tiny", tiny(300, members=5))
    generator = np.random.default_rng(0)
    codes = generator.integers(400, size=1200)
    X, y = pd.DataFrame({"code": codes, "x": generator.random(1200)}), generator.normal(size=1200)
    if by_group:
        model = fm.TabularRegressor(effort="tiny", random_state=0).fit(X, y[codes], groups=codes)
    else:
        model = fm.TabularRegressor(effort="tiny", cv=KFold(5), random_state=0).fit(X, y)
    assert pairs(model) == [[], [(0, 0)]]
    assert model.oof_score_ < 0.01


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize("kind", KINDS)
def test_no_held_out_target_reaches_a_member_through_the_statistics(kind, monkeypatch):
    monkeypatch.setitem(EFFORTS, "tiny", tiny(30, members=2, swaps=0.1))
    monkeypatch.setattr(pruning, "_FEWEST_ROWS", np.inf)
    X, signal = planted(800)
    halves = [(np.arange(600), np.arange(600, 800)), (np.arange(200, 800), np.arange(200))]
    by_fold, by_set = [], []
    for y in (target(kind, signal), target(kind, np.r_[signal[:600], 5 - 3 * signal[600:]])):
        by_fold.append(members(kind(effort="tiny", cv=halves, random_state=0).fit(X, y))[0])
        model = kind(effort="tiny", random_state=0).fit(X[:600], y[:600], X_val=X[600:], y_val=y[600:])
        by_set.append(([each.table for each in model._fitted.features.transforms[-2:]], members(model)[0]))
        assert pairs(model)[1] == [(2, 2), (2, 3)]
    np.testing.assert_equal(by_set[0][0], by_set[1][0])
    for pair in (by_fold, [member for _, member in by_set]):
        np.testing.assert_equal(*(member.net.replicas.home.get_parameters() for member in pair))


def test_the_statistics_of_a_row_come_from_two_or_more_rows_of_other_inner_folds():
    codes, folds = np.array([[1, 1, 1, 2, 2, 0, 0, 0, 1]]), np.array([0, 1, 2, 0, 1, 0, 1, 2, 0])
    targets, weights = np.array([1, 1, 0, 0, 0, 1, 1, 0, 1]), np.array([1, 1, 3, 0.5, 0.5, 1, 0.5, 0.5, 9])
    encoder, out = TargetEncoder(codes, (3,), folds, targets, weights, np.ones(1, int)), np.empty((9, 2))
    encoder.encode(np.arange(8), out)
    # The responses are 1 and -1. These are the weighted sum of those that each row may see, and their weight.
    sums, masses = np.array([[-2, -2, 2, 0, 0, 0, 0, 0, -1], [4, 4, 2, 0, 0, 0, 0, 0, 5]])
    np.testing.assert_allclose(out, np.c_[2 * sums / (masses + 3), np.log1p(masses) / 2 - 0.75], atol=1 / 32)
    np.testing.assert_array_equal(encoder.tables(np.arange(8))[0][:2], out[[5, 8]])


def test_inner_folds_keep_groups_whole_unless_they_stand_for_known_entities():
    groups = np.arange(4000) // 8
    for known_share, whole in ((0, 1), (0.5, 0.5), (1, 0.25)):
        turns = inner_folds(4000, 10, groups, known_share, 0).reshape(-1, 8)
        assert (np.ptp(turns, axis=1) == 0).mean() == pytest.approx(whole, abs=0.05)


def test_no_two_keys_group_the_rows_alike(monkeypatch):
    monkeypatch.setattr(keys, "_roughness", lambda *_: np.inf)
    shop, item = np.random.default_rng(0).integers(20, size=(2, 2000)).astype(float)
    vectors, features = [shop, 99 - shop, shop // 5, item], [SimpleNamespace(is_coordinate=False, levels=0)] * 4
    found = keys.find_keys(features, vectors, np.arange(2000), np.zeros((2000, 1)), 5)
    assert [(key.left, key.right) for key in found] == [(0, 0), (2, 2), (3, 3), (0, 3), (2, 3)]


def test_a_key_knows_only_its_own_levels():
    values = np.array([[3.0, 4, 5, np.nan], [1, 1, 2, 2]])
    own = hashes_of(*values) % 1000
    derived = Derived(keys=(Key(0, 1, 1000, np.sort(own[:2])), Key(0, 1, 1000, own[3:])))
    np.testing.assert_array_equal(derived.compute(values), [[*(own[:2].argsort() + 1), 0, 0], [0, 0, 0, 1]])


@pytest.mark.usefixtures("forced")
def test_many_classes_several_targets_weights_and_a_refit():
    X, signal = planted(2000)
    weights = np.arange(2000) % 4
    for kind, y, width in (
        (fm.TabularClassifier, np.digitize(signal, [-2, -1, 0, 1, 2]), 5),
        (fm.TabularRegressor, np.c_[signal, np.ones(2000)], 3),
    ):
        models = [
            kind(effort="tiny", cv=TimeSeriesSplit(3), random_state=0).fit(X, each, weights)
            for each in (y, np.where((weights > 0).reshape(-1, *[1] * (y.ndim - 1)), y, y[::-1]))
        ]
        assert models[0]._fitted.features.transforms[-1].table.shape[1] == width
        np.testing.assert_array_equal(*(outputs(model, X) for model in models))


@pytest.mark.usefixtures("forced")
def test_a_file_describes_no_level_of_one_row_and_is_checked(tmp_path):
    X, y = planted(600)
    X.loc[:49, "shop"] = 5_550_100_000 + np.arange(50)
    fm.save(fm.TabularRegressor(effort="tiny", cv=KFold(3), random_state=0).fit(X, y), path := tmp_path / "model")
    features = fm.load(path)._fitted.features
    assert not Derived(keys=features.derived.keys[:1]).compute(X[["shop"]][:50].to_numpy().T).any()
    for kind, field, value in (("keys", "left", 5), ("keys", "modulus", 1), ("differences", "right", 3)):
        document, tensors = read(path)
        document["model"]["derived"][kind][0][field] = value
        write(tmp_path / "altered", document, tensors)
        with pytest.raises(ValueError, match=rf"derived.{kind}"):
            fm.load(tmp_path / "altered")

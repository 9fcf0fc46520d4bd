"""Placeholders in X are read as ordinary values, and wild values in y are named."""

import pickle

import fusedmlp as fm
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from fusedmlp._estimators.wild_targets import warn_of_wild_targets
from model_files import reloaded
from problems import few_epochs
from scipy import sparse

pytestmark = few_epochs

NORMAL, CHANCE = np.random.default_rng(0).standard_normal((2000, 3)), np.random.default_rng(1).random(2000)
Y = NORMAL[:, 0] + NORMAL[:, 1]


def marked(is_marked, placeholder):
    return np.column_stack([np.where(is_marked, placeholder, 40 + 12 * NORMAL[:, 0]), NORMAL[:, 1:]])


def regressor(**options):
    return fm.MLPRegressor(hidden_layer_sizes=32, learning_rate_init=0.01, max_iter=30, random_state=0, **options)


@pytest.mark.parametrize(("placeholder", "share"), [(99_999, 0.0005), (-999.9, 0.2), (999, 0.7), (-3.4e38, 0.7)])
def test_placeholders_cost_only_what_is_missing(placeholder, share):
    X = marked(is_marked := share > CHANCE, placeholder)
    model = regressor().set_params(max_iter=150, tol=0).fit(X, Y)
    assert list(model.placeholders_[0]) == [placeholder]
    assert np.std(model.predict(X) - Y + is_marked * NORMAL[:, 0]) < 0.15


@pytest.mark.parametrize(("rows", "share"), [(32, 0.8), (32, 1), (4, 0.9)])
def test_a_stream_may_start_with_placeholders(rows, share):
    X, model = marked((np.where(np.arange(2000) < 32, share, 0.02) > CHANCE), -999), regressor()
    for span in np.arange(40 * rows + 320).reshape(-1, rows):
        model.partial_fit(X[span], Y[span])
    assert model.score(X[1600:], Y[1600:]) > 0.9


def test_placeholders_are_replaced_in_every_form(tmp_path):
    X = marked(CHANCE < 0.1, np.where(CHANCE < 0.05, -999.9, -9999))
    X[:, 1] *= CHANCE > 0.5
    model = regressor().fit(frame := pd.DataFrame(X, columns=list("abc")), Y)
    assert len(set(model.placeholders_["a"].values())) == 2
    expected = model.predict(frame)
    with pytest.warns(UserWarning, match="placeholders are replaced: {'a': {-999.9: "):
        net = model.to_network()
    graph = onnxruntime.InferenceSession(fm.to_onnx(model).SerializeToString())
    for found in (
        net.predict(frame.replace(model.placeholders_))[:, 0],
        graph.run(None, {"X": X})[0],
        model.predict(frame.astype(np.float32)),
        reloaded(model, tmp_path).predict(frame),
        pickle.loads(pickle.dumps(model)).predict(frame),
    ):
        np.testing.assert_allclose(found, expected, atol=1e-4)
    model = regressor().fit(sparse.csr_array(X), Y)
    assert list(model.placeholders_) == [0]
    np.testing.assert_allclose(model.predict(sparse.csr_array(X)), model.predict(X), atol=1e-4)


def test_a_long_tail_and_a_value_among_its_like_are_no_placeholders():
    X = np.column_stack([np.exp(4 * NORMAL[:, 0]), np.round(1000 + 2 * NORMAL[:, 1])])
    assert not regressor().fit(X, Y).placeholders_


@pytest.mark.parametrize("rows", [2000, 40])
@pytest.mark.parametrize("amounts", [[500, 501, 502, 503], [200, 300, 500, 1000], [599, 799, 899, 999, 1099, 1299]])
def test_far_amounts_that_recur_beside_each_other_are_real(amounts, rows):
    x = np.where(CHANCE < 0.03, np.resize(amounts, 2000), 10 + 3 * NORMAL[:, 0])
    X, y, model = np.column_stack([x, NORMAL[:, 1]]), x / x.std() + 0.3 * NORMAL[:, 1], regressor()
    if rows == len(X):
        model.fit(X, y)
    else:
        model.set_params(learning_rate_init=0.001)
        for span in np.arange(10 * len(X)).reshape(-1, rows) % len(X):
            model.partial_fit(X[span], y[span])
    assert not model.placeholders_
    assert model.score(X, y) > 0.95


def test_codes_may_lie_beside_each_other_and_beside_a_stray_value():
    X = marked(CHANCE < 0.1, np.resize([9997, 9998, 9999], 2000))
    X[0, 0] = 9000
    assert list(regressor().fit(X, Y).placeholders_[0]) == [9997, 9998, 9999]


def test_a_run_of_placeholders_in_a_stream_is_not_a_change_of_scale():
    model = regressor().partial_fit(marked(CHANCE < 0.2, np.resize([9997, 9999], 2000)), Y)
    expected = model.placeholders_
    model.partial_fit(marked(CHANCE < 0.9, np.resize([9997, 9999], 2000))[:200], Y[:200])
    assert model.placeholders_ == expected
    assert list(expected[0]) == [9997, 9999]


def test_a_saved_stream_remembers_that_a_value_is_real(tmp_path):
    model = regressor().partial_fit(marked(CHANCE < 0.02, np.resize([699, 799, 899, 999, 1099, 1199], 2000)), Y)
    X = marked(np.arange(2000) < 2, 999)
    assert regressor().partial_fit(X, Y).placeholders_
    assert not reloaded(model, tmp_path).partial_fit(X, Y).placeholders_


def test_values_that_are_equal_only_in_float32_stay_apart():
    X = 1.7e9 + np.where(CHANCE < 0.01, 50, NORMAL[:, 0])[:, np.newaxis]
    assert regressor().fit(X, y := np.minimum(X[:, 0] - 1.7e9, 4)).score(X, y) > 0.95


def test_a_placeholder_that_later_rows_come_near_is_one_no_longer():
    model = regressor().partial_fit(marked(CHANCE < 0.1, 999)[:200], Y[:200])
    assert model.placeholders_
    assert not model.partial_fit(NORMAL * [400, 1, 1] + [1000, 0, 0], Y).placeholders_


@pytest.mark.parametrize("model", [regressor(), fm.TabularRegressor(effort="fast")])
def test_a_wild_target_is_named(model):
    with pytest.raises(UserWarning, match=r"y holds 99999 in row 5 \(counting from 0\), far"):
        model.fit(NORMAL, np.where(np.arange(2000) == 5, 99_999, Y))
    with pytest.raises(UserWarning, match=r"y\[:, 1\] holds -999 in row 0 .* in 199 more"):
        model.fit(NORMAL, np.column_stack([Y, np.where(np.arange(2000) % 10, Y, -999)]))


def test_a_wild_target_that_counts_for_little_is_not():
    y = np.where(np.arange(2000) == 5, 99_999, Y)
    assert regressor(loss="huber").fit(NORMAL, y).score(NORMAL, Y) > 0.9
    assert regressor().fit(NORMAL, y, y < 100).score(NORMAL, Y) > 0.9


@pytest.mark.parametrize("rows", [50, 2000])
def test_a_skewed_target_is_not_wild(rows):
    generator = np.random.default_rng(0)
    tails = [generator.pareto(0.8, (rows, 100)), generator.lognormal(0, 3, (rows, 100))]
    for y in (*tails, tails[0] * (generator.random((rows, 100)) < 0.05), generator.poisson(tails[1] / 50)):
        warn_of_wild_targets(y, None)  # A warning would fail the test.


def test_placeholders_are_replaced_in_an_array_on_the_gpu(cupy):
    X, y = marked(CHANCE < 0.1, -999)[:100], Y[:100]
    on_gpu, on_host = (regressor(device="cuda").set_params(max_iter=1).fit(each, y) for each in (cupy.asarray(X), X))
    assert on_gpu.placeholders_
    np.testing.assert_allclose(on_gpu.predict(cupy.asarray(X)), on_host.predict(X), atol=1e-5)


@pytest.mark.usefixtures("tiny_effort")
def test_a_tabular_cell_beyond_floats_counts_as_infinite_and_such_a_target_is_refused():
    def rows(cell):
        return [[cell, 1], *([i / 7, i % 3] for i in range(39))]

    model, expected = (fm.TabularRegressor(effort="tiny", random_state=0) for _ in range(2))
    model.fit(rows(10**400), range(40))
    expected.fit(rows(np.inf), range(40))
    for count in (1, 40):
        np.testing.assert_array_equal(model.predict(rows(10**400)[:count]), expected.predict(rows(np.inf)[:count]))
    with pytest.raises(fm.ArgumentError, match="y holds a number that is no float"):
        model.fit(rows(0), [10**400, *range(39)])

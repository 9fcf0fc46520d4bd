"""Dropping the hidden units that the others can stand in for."""

from dataclasses import replace

import fusedmlp as fm
import numpy as np
import onnxruntime
import pytest
from fusedmlp._tabular import pruning
from fusedmlp._tabular.efforts import EFFORTS, Effort, series_of
from fusedmlp._tabular.narrowing import Narrower
from model_files import reloaded
from raw_tables import TINY, members, outputs
from sklearn.metrics import log_loss, root_mean_squared_error
from support import assert_close


@pytest.fixture(autouse=True)
def deep_effort(monkeypatch):
    monkeypatch.setitem(EFFORTS, "deep", Effort((series_of(replace(TINY, hidden=(44, 32), rate=0.1), 100),), 0.01, 4))


def problem(rows):
    generator = np.random.default_rng(0)
    X = generator.standard_normal((rows, 3))
    return X, X[:, 0] + np.sin(2 * X[:, 1]) + generator.standard_normal(rows) / 2


@pytest.mark.parametrize("classes", [0, 2, 3])
def test_a_fit_drops_units_and_keeps_its_accuracy(classes, monkeypatch, tmp_path):
    X, y = problem(30_000)
    y = np.digitize(y, [0, 1][: classes - 1]) if classes else y
    kind, error = (fm.TabularClassifier, log_loss) if classes else (fm.TabularRegressor, root_mean_squared_error)
    narrow = kind(effort="deep", random_state=0).fit(X[:2000], y[:2000])
    monkeypatch.setattr(pruning, "_FEWEST_ROWS_TO_NARROW", np.inf)
    wide = kind(effort="deep", random_state=0).fit(X[:2000], y[:2000])

    assert {member.net.sizes[1:-1] for member in members(wide)} == {(44, 32)}
    ((first, second),) = {member.net.sizes[1:-1] for member in members(narrow)}
    assert first + second <= 64
    assert error(y[2000:], outputs(narrow, X[2000:])) < 1.001 * error(y[2000:], outputs(wide, X[2000:]))
    np.testing.assert_array_equal(outputs(reloaded(narrow, tmp_path), X[:50]), outputs(narrow, X[:50]))
    session = onnxruntime.InferenceSession(fm.to_onnx(narrow).SerializeToString())
    feed = {entry.name: column.copy() for entry, column in zip(session.get_inputs(), X[:50].T, strict=True)}
    assert_close(session.run(None, feed)[-1], outputs(narrow, X[:50]), "float32")


def test_repeated_and_constant_units_go_without_a_trace():
    X, y = problem(400)
    model = fm.TabularRegressor(effort="deep", random_state=0).fit(X, y)
    for member in members(model):
        replica = member.net.replicas.home
        arrays = replica.get_parameters()
        for layer, distinct in (("3", 16), ("4", 8)):
            weights, biases = arrays[f"{layer}.weights"], arrays[f"{layer}.biases"]
            copied = np.arange(len(biases)) % distinct
            replica.set_parameter(f"{layer}.weights", weights[:, copied] * (np.arange(len(biases)) < 28))
            replica.set_parameter(f"{layer}.biases", biases[copied] + 1)
    ensemble, matrix = replace(model._fitted.ensemble), model._matrix(model._fitted, X)
    narrow = Narrower(ensemble, matrix[:300], np.ones((300, 1), np.float32), 1).narrow(1e-4)
    assert {member.net.sizes[1:-1] for member in narrow.members} == {(16, 8)}
    np.testing.assert_allclose(narrow.blend(matrix, "cpu", 1), ensemble.blend(matrix, "cpu", 1), atol=3e-3)


def test_pruning_keeps_the_coverage_of_rows_without_noise(monkeypatch):
    monkeypatch.setitem(EFFORTS, "deep", Effort((series_of(replace(TINY, hidden=(44, 32), rate=0.1), 300),), 0.01, 10))
    generator = np.random.default_rng(0)
    X = generator.standard_normal((12_000, 4))
    X[:, 3] = is_noisy = X[:, 3] > 0.25
    y = is_noisy * (4 + X[:, 0] / 2 + generator.standard_normal(len(X)))

    def size_and_coverage():
        model = fm.TabularRegressor(effort="deep", random_state=0).fit(X[:4000], y[:4000])
        lower, upper = model.predict_interval(X[4000:][~is_noisy[4000:]])
        return len(members(model)), np.mean((lower <= 0) & (upper >= 0))

    few, coverage = size_and_coverage()
    monkeypatch.setattr(pruning, "_OF_EXPLAINED", 0)
    every, best_coverage = size_and_coverage()
    assert few < every
    assert coverage > best_coverage - 0.02

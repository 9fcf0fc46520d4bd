"""The estimators in skl2onnx, MLflow and Optuna."""

import re
from pathlib import Path

import fusedmlp as fm
import numpy as np
import onnx
import onnxruntime
import pytest
import skl2onnx
from problems import KINDS, assert_near, estimator, few_epochs, outputs, problem, raw_problem
from sklearn import neural_network
from sklearn.ensemble import VotingRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from support import run_python

pytestmark = few_epochs


def run(model, X, **options):
    """Return a session of the converted model, and what it gives for X."""
    graph = skl2onnx.to_onnx(model, X[:1], **options)
    onnx.checker.check_model(graph, full_check=True)
    session = onnxruntime.InferenceSession(graph.SerializeToString())
    return session, session.run(None, {"X": X})


@pytest.mark.parametrize("kind", KINDS)
def test_a_converted_pipeline_predicts_the_same(kind):
    X, y = raw_problem(kind)
    X = X.astype(np.float32)
    X[::7, 1] = np.nan
    pipeline = make_pipeline(SimpleImputer(), estimator(kind)).fit(X, y)
    is_classifier = hasattr(pipeline, "classes_")
    _, results = run(pipeline, X, options={"zipmap": False} if is_classifier else None)
    assert results[-1].dtype == np.float32
    assert_near(results[-1], outputs(pipeline, X).reshape(len(X), -1), 1e-5)
    if is_classifier:
        np.testing.assert_array_equal(results[0], pipeline.predict(X))


@pytest.mark.parametrize(
    ("kind", "labels", "dtype", "options"),
    [
        ("multiclass", np.array(["a", "b", "ü"]), np.float32, {}),
        ("binary", np.array([False, True]), np.float32, {"target_opset": 15}),
        ("multiclass", np.array([3, 5, 9]), np.float64, {"options": {"zipmap": "columns"}}),
        ("binary", np.array([-1.0, 1.0]), np.float32, {"target_opset": 12}),
        ("regression", None, np.float64, {"target_opset": 13}),
    ],
)
def test_the_outputs_are_those_of_scikit_learns_mlp(kind, labels, dtype, options):
    X, y = problem(kind)
    X, y = X.astype(dtype), y if labels is None else labels[y]
    theirs = make_pipeline(StandardScaler(), estimator(kind, neural_network)).fit(X, y)
    ours = make_pipeline(theirs[0], fm.from_sklearn(theirs[1]))
    (our_session, actual), (their_session, expected) = (run(each, X, **options) for each in (ours, theirs))
    for mine, other in zip(our_session.get_outputs(), their_session.get_outputs(), strict=True):
        assert (mine.name, mine.type, mine.shape) == (other.name, other.type, other.shape)
    for mine, other in zip(actual, expected, strict=True):
        assert list(mine) == [pytest.approx(row, abs=1e-5) for row in other]


@pytest.mark.parametrize("opset", [13, 17, None])
def test_normalised_residual_layers_convert_to_any_recent_operator_set(opset):
    X, y = raw_problem("regression")
    model = estimator("regression", hidden_layer_sizes=(8, 8), activation="gelu", norm="layer", residual=True).fit(X, y)
    assert_near(run(model, X, target_opset=opset)[1][0][:, 0], model.predict(X), 1e-5)


def test_too_old_an_operator_set_is_refused():
    X, y = problem("regression")
    with pytest.raises(fm.ArgumentError, match="needs more than target_opset=4"):
        run(estimator("regression").fit(X, y), X, target_opset=4)


def test_two_models_fit_in_one_graph():
    X, y = problem("regression")
    members = [(str(seed), estimator("regression", random_state=seed)) for seed in range(2)]
    model = VotingRegressor(members).fit(X, y)
    assert_near(run(model, X.astype(np.float32))[1][0][:, 0], model.predict(X), 1e-5)


def test_the_manuals_page_runs(tmp_path, monkeypatch):
    """In a process of its own, which imports skl2onnx after the estimators, and keeps MLflow's settings to itself."""
    page = (Path(__file__).parents[2] / "docs/other-tools.md").read_text()
    *blocks, last = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.chdir(tmp_path)
    unasked = "import sys; assert not {'skl2onnx', 'onnx'} & sys.modules.keys()"
    report = "print(model.score(X_test, y_test), *(output.name for output in graph.graph.output))"
    accuracy, *names = run_python("\n".join([*blocks, unasked, last, report])).stdout.splitlines()[-1].split()
    assert float(accuracy) > 0.9
    assert names == ["label", "probabilities"]

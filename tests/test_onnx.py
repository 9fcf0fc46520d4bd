"""ONNX Runtime gives our predictions."""

import json

import fusedmlp as fm
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from labels import LABELS
from problems import KINDS, assert_near, estimator, few_epochs, outputs, problem, raw_problem
from scipy import sparse
from sklearn.exceptions import NotFittedError
from support import FUNCTIONS, HIDDEN, assert_close, random_data, random_network, run_python
from test_layers import STACKS, case

pytestmark = few_epochs


def run(model, X):
    """Return the outputs by name, in order."""
    proto = fm.to_onnx(model)
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options, ["CPUExecutionProvider"])
    return dict(zip((output.name for output in session.get_outputs()), session.run(None, {"X": X}), strict=True))


@pytest.mark.parametrize(("activation", "output"), FUNCTIONS)
def test_a_network(activation, output, dtype):
    net = random_network([5, 9, 7, 3], activation=activation, output=output, dtype=dtype)
    X = random_data(net, 50)[0].astype(dtype)
    (actual,) = run(net, X).values()
    assert actual.dtype == dtype
    assert_close(actual, net.predict(X), dtype)


@pytest.mark.parametrize("stack", STACKS)
def test_every_kind_of_layer(stack, dtype):
    net, X, _ = case(*STACKS[stack], dtype, 9)
    assert_close(run(net, X)["output"], net.predict(X), dtype, 256)


def test_a_code_that_is_no_level_gives_nan(dtype):
    net, X, _ = case(*STACKS["both"], dtype, 7)
    X[1:, -2] = 5, -1, 0.5, np.nan, 1e30, np.inf
    assert np.isnan(run(net, X)["output"]).all(axis=1).tolist() == [False] + [True] * 6


@pytest.mark.parametrize("activation", HIDDEN)
def test_each_activation_over_its_whole_range(activation, dtype):
    net = fm.Network.from_weights([[[1]], [[1]]], [[0], [0]], activation=activation, output="identity", dtype=dtype)
    z = np.concatenate([np.linspace(-12, 12, 2001), [-1e30, -800, -100, 100, 800, 1e30]]).astype(dtype)[:, np.newaxis]
    np.testing.assert_allclose(run(net, z)["output"], net.predict(z), *[8 * np.finfo(dtype).eps] * 2)


@pytest.mark.parametrize(("activation", "output"), FUNCTIONS)
def test_a_row_that_is_not_finite_gives_nan(activation, output, dtype):
    net = random_network([2, 3, 2], activation=activation, output=output, dtype=dtype)
    actual = run(net, np.array([[1, 2], [np.nan, 2], [1, -np.inf]], dtype))["output"]
    assert np.isnan(actual).tolist() == [[False] * 2, [True] * 2, [True] * 2]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("standardize", ["auto", False])
def test_an_estimator(kind, standardize, dtype):
    X, y = (raw_problem if standardize else problem)(kind)
    model = estimator(kind, dtype=dtype, standardize=standardize, activation="gelu", learning_rate_init=0.05).fit(X, y)
    results = run(model, X)
    assert list(results) == (["label", "probabilities"] if kind in KINDS[:3] else ["prediction"])
    last = list(results.values())[-1]
    assert last.dtype == np.float64
    assert_near(last, outputs(model, X), 64 * np.finfo(dtype).eps)
    if kind in KINDS[:3]:
        np.testing.assert_array_equal(results["label"], model.predict(X), strict=True)
    X[0, 0] = np.nan
    assert np.isnan(list(run(model, X[:1]).values())[-1]).all()


def test_scaling_comes_before_the_cast():
    seconds = 1.7e9 + np.arange(60.0)[:, np.newaxis]  # all one number in float32
    model = estimator("regression", learning_rate_init=0.05, max_iter=50).fit(seconds, np.arange(60))
    assert model.score(seconds, np.arange(60)) > 0.9
    assert_near(run(model, seconds)["prediction"], model.predict(seconds), 1e-5)


@pytest.mark.parametrize("kind", KINDS[:3])
def test_small_probabilities_keep_their_digits_and_never_reach_0_or_1(kind):
    X, y = problem(kind)
    model, X = estimator(kind, dtype="float64").fit(X, y), X * np.geomspace(1, 1e5, len(X))[:, np.newaxis]
    actual = run(model, X)["probabilities"]
    np.testing.assert_allclose(actual, model.predict_proba(X), rtol=1e-9)
    assert 0 < actual.min() < 1e-300 < actual.max() < 1


@pytest.mark.parametrize("name", LABELS)
def test_labels_keep_their_type_or_become_text(name):
    X, y = problem("multiclass")
    classes = LABELS[name]
    model = estimator("multiclass", learning_rate_init=0.1).fit(X, classes[y % len(classes)])
    texts = {
        "bytes": ["a", "bc", "é"],
        "beyond_64_bits": [str(-(10**30)), "1", str(10**30 + 1)],
        "dates": ["1600-01-01", "2020-02-29", "2021-01-01"],
        "nanoseconds": [*(f"1970-01-01T00:00:00.00000000{i}" for i in "01"), "2116-02-20T23:53:38.427387904"],
        "durations": ["-1 minutes", "0 minutes", "90 minutes"],
    }
    expected = classes if classes.dtype.kind in "biuf" else np.array(texts.get(name, classes), object)
    results = run(model, X)
    np.testing.assert_array_equal(results["label"], expected[model.predict_proba(X).argmax(axis=1)], strict=True)
    assert len(set(results["label"])) == len(classes)
    assert_near(results["probabilities"], model.predict_proba(X), 1e-5)


@pytest.mark.parametrize("form", [np.bool_, np.uint8, np.float32, sparse.csr_array])
def test_two_labels_a_row_are_not_taken_for_two_classes(form):
    X, y = problem("multilabel")
    model = estimator("multilabel").fit(X, form(y[:, :2]))
    results, expected = run(model, X), model.predict(X)
    np.testing.assert_array_equal(results["label"], sparse.csr_array(expected).toarray(), strict=True)
    assert_near(results["probabilities"], model.predict_proba(X), 1e-5)


def test_names_are_recorded_as_text():
    X, y = problem("multiclass")
    names = ["label", "X", 'größe"', "<b>\n", ""]
    model = estimator("multiclass").fit(pd.DataFrame(X, columns=names), LABELS["text"][y])
    metadata = {entry.key: json.loads(entry.value) for entry in fm.to_onnx(model).metadata_props}
    assert metadata == {"feature_names": names, "classes": LABELS["text"].tolist()}


def test_refusals():
    X, y = problem("binary")
    with pytest.raises(NotFittedError):
        fm.to_onnx(fm.MLPRegressor())
    with pytest.raises(fm.ArgumentError, match=r"Pass trainer\.net"):
        fm.to_onnx(fm.Trainer(fm.Network([2, 2])))
    with pytest.raises(fm.ArgumentError, match=r"The label .*xff.* valid UTF-8"):
        fm.to_onnx(estimator("binary").fit(X, np.array([b"a", b"\xff"])[y]))


@pytest.mark.parametrize("package", ["onnx", "torch"])
def test_without_the_package_the_error_names_the_extra(package):
    result = run_python(
        f"import sys; sys.modules['{package}'] = None; fm.to_{package}(fm.Network([2, 2]))", check=False
    )
    assert result.stderr.strip().endswith(f"pip install 'fusedmlp[{package}]'")


def test_quantiles_are_sorted_as_predict_sorts_them():
    X, y = raw_problem("regression")
    model = estimator("regression", loss=fm.losses.Quantile([0.5, 0.9, 0.1])).fit(X, y)
    assert_near(run(model, X)["prediction"], model.predict(X), 1e-5)
    assert run(model, X[:0])["prediction"].shape == (0, 3)
    assert np.isnan(run(model, X[:1] * np.nan)["prediction"]).all()

"""The tabular estimators in a model file."""

import fusedmlp as fm
import numpy as np
import pandas as pd
import pytest
from labels import LABELS
from model_files import data_for, reloaded
from raw_tables import KINDS, fitted, outputs, table, target
from sklearn.model_selection import KFold

pytestmark = pytest.mark.usefixtures("tiny_effort")


def public(model):
    return {name: value for name, value in vars(model).items() if name[0] != "_"}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", [lambda X: X, pd.DataFrame.to_numpy], ids=["frame", "array"])
def test_a_loaded_estimator_is_the_same(kind, form, tmp_path):
    model = kind(effort="tiny", random_state=0)
    assert vars(reloaded(model, tmp_path)) == vars(model)
    X, y = data_for(model)
    loaded = reloaded(model.fit(X := form(X), y), tmp_path)
    del model.oof_prediction_
    assert vars(loaded).keys() == vars(model).keys()
    assert loaded._fitted.schema == model._fitted.schema
    np.testing.assert_equal(public(loaded), public(model))
    np.testing.assert_array_equal(outputs(loaded, X), outputs(model, X), strict=True)


@pytest.mark.parametrize("shape", [(), (1,), (2,)])
def test_targets_and_intervals_keep_their_shape(shape, tmp_path):
    X, y = table(100)[0], np.random.default_rng(0).random((100, *shape))
    model = fm.TabularRegressor(effort="tiny").fit(X, y)
    np.testing.assert_array_equal(reloaded(model, tmp_path).predict_interval(X), model.predict_interval(X), strict=True)


@pytest.mark.parametrize("classes", LABELS.values(), ids=LABELS)
def test_labels(classes, tmp_path):
    X = np.arange(60)[:, np.newaxis] % max(len(classes), 2)
    model = fm.TabularClassifier(effort="tiny").fit(X, classes[X[:, 0] % len(classes)])
    np.testing.assert_array_equal(reloaded(model, tmp_path).predict(X), model.predict(X), strict=True)


def test_a_splitter_is_asked_for_before_the_next_fit(tmp_path):
    model, (X, signal) = fitted(fm.TabularClassifier, cv=KFold(3)), table(300)
    loaded, y = reloaded(model, tmp_path), target(fm.TabularClassifier, signal)
    np.testing.assert_array_equal(outputs(loaded, X), outputs(model, X))
    with pytest.raises(ValueError, match=r"lacks cv \(it was 'KFold'\)"):
        loaded.fit(X, y)
    np.testing.assert_array_equal(outputs(reloaded(model, tmp_path, cv=KFold(3)).fit(X, y), X), outputs(model, X))


def test_a_file_and_a_graph_hold_no_rows_target_prediction_or_error(tmp_path):
    X, y = table(300)
    model = fm.TabularRegressor(effort="tiny", random_state=0).fit(X, y)
    fm.save(model, tmp_path / "model")
    own = np.concatenate([y, model.oof_prediction_, abs(model.oof_prediction_ - y)])
    own = own[~np.isin(own, model._fitted.ensemble.bounds) | np.isin(own, y)]  # A prediction may be clipped to a bound.
    for content in ((tmp_path / "model").read_bytes(), fm.to_onnx(model).SerializeToString()):
        assert not any(value.tobytes() in content for value in own)
    least, greatest = model._fitted.ensemble.bounds[:, 0]
    assert y.min() < least < 0.99 * y.min() < 0 < 0.99 * y.max() < greatest < y.max()

"""Today's pickles and copies, which go through the model file's tree."""

import copy
import io
import pickle

import fusedmlp as fm
import numpy as np
import pandas as pd
import pytest
import saved_models
import skops.io
from fusedmlp._file.upgrade import FORMAT_VERSION
from model_files import SAVED, data_for, predictions, reloaded
from problems import few_epochs

KINDS = ("network", "trainer", "classifier", "regressor", "tabular_classifier", "tabular_regressor")


def load(name):
    return fm.load(SAVED / f"{name}-1.safetensors")


def names_in(value):
    """Return the module and the name of everything of ours that the pickle of a value looks up."""
    found = set()

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            found.add((module, name))
            return super().find_class(module, name)

    Unpickler(io.BytesIO(pickle.dumps(value))).load()
    return {(module, name) for module, name in found if module.startswith("fusedmlp")}


@few_epochs
def test_a_pickle_names_only_public_classes(tiny_effort):
    loaded = [load(name) for name in KINDS]
    fitted = [fm.MLPClassifier(max_iter=1), fm.MLPRegressor(max_iter=1)]
    fitted += [fm.TabularClassifier(effort="tiny"), fm.TabularRegressor(effort="tiny")]
    for model in fitted:
        model.fit(*data_for(model)).predict(data_for(model)[0])
    names = names_in([loaded, fitted, saved_models.settings(), fm.load, fm.from_sklearn])
    assert {module for module, _ in names} == {"fusedmlp", "fusedmlp.losses", "fusedmlp.schedules"}
    # A fitted attribute that its codec does not list would be frozen in every pickle.
    for model in fitted:
        assert model.__getstate__().keys() - model.get_params().keys() <= {"__fusedmlp__", "classes_"}


@pytest.mark.parametrize("protocol", [0, pickle.HIGHEST_PROTOCOL])
@pytest.mark.parametrize("name", KINDS)
def test_a_model_survives_a_pickle(name, protocol):
    model = load(name)
    np.testing.assert_array_equal(predictions(pickle.loads(pickle.dumps(model, protocol))), predictions(model))


def through_skops(model):
    content = skops.io.dumps(model)
    untrusted = skops.io.get_untrusted_types(data=content)
    assert not [name for name in untrusted if name.startswith("fusedmlp._")]
    return skops.io.loads(content, trusted=untrusted)


@pytest.mark.parametrize("name", [*KINDS, "mlp_sparse", "mlp_outgrown_stream", "tabular_mixed_classifier"])
def test_skops_keeps_all_that_a_file_does(name, tmp_path):
    model = load(name)
    fm.save(model, tmp_path / "before")
    fm.save(through_skops(model), tmp_path / "after")
    assert (tmp_path / "after").read_bytes() == (tmp_path / "before").read_bytes()


def test_the_fields_in_a_skops_file_are_checked(monkeypatch):
    net = fm.Network([2, 3, 2])
    state = net.__getstate__()
    state["__fusedmlp__"]["model"]["layers"][1]["weights"] = np.ones((1, 2), np.float32)
    monkeypatch.setattr(fm.Network, "__getstate__", lambda _: state)
    with pytest.raises(ValueError, match=r"layers.1.weights must be float32 of shape \(3, 2\)"):
        through_skops(net)


@few_epochs
@pytest.mark.parametrize("family", ["MLP", "Tabular"])
def test_intervals_stay_labels(family, tiny_effort, tmp_path):
    X, y = saved_models.UNIT, pd.cut(saved_models.TARGET, [-np.inf, 280, 320, np.inf])
    model = (fm.MLPClassifier(max_iter=1) if family == "MLP" else fm.TabularClassifier(effort="tiny")).fit(X, y)
    for twin in (reloaded(model, tmp_path), through_skops(model)):
        assert list(twin.classes_) == list(y.categories)
        assert list(twin.predict(X)) == list(model.predict(X))


@pytest.mark.parametrize("name", ["classifier", "tabular_classifier"])
def test_what_a_user_has_assigned_survives(name):
    model = load(name)
    model.classes_ = np.char.upper(model.classes_.astype(str))
    model.hook, model._private, model.itself = saved_models.own_callback, [1], model
    twin = pickle.loads(pickle.dumps(model))
    assert (twin.hook, twin._private) == (saved_models.own_callback, [1])
    assert twin.itself is twin
    np.testing.assert_array_equal(twin.classes_, model.classes_)


def test_out_of_fold_predictions_may_be_dropped(tmp_path):
    model = load("tabular_regressor")
    del model.oof_prediction_
    for twin in (copy.deepcopy(model), reloaded(model, tmp_path)):
        assert not hasattr(twin, "oof_prediction_")
        np.testing.assert_array_equal(predictions(twin), predictions(model))


def test_a_callback_can_copy_a_model_that_has_overflowed():
    def overflow(trainer, history):
        copies.append(copy.deepcopy(trainer))
        trainer.optimizer = fm.SGD(1e300)

    copies, trainer = [], fm.Trainer(fm.Network([4, 3, 2], seed=0), optimizer=fm.SGD(), batch_size=None)
    with pytest.raises(fm.DivergenceError):
        trainer.fit(*data_for(trainer), epochs=3, callbacks=[overflow])
    assert not np.isfinite(copies[-1].net.weights[0]).all()


def test_a_pickle_from_a_newer_version_says_so():
    state = fm.Network([2, 2]).__getstate__()
    state["__fusedmlp__"]["format_version"] = FORMAT_VERSION + 1
    with pytest.raises(ValueError, match="pickled by a newer fusedmlp"):
        fm.Network.__new__(fm.Network).__setstate__(state)

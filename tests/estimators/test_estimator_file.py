"""The estimators through a file."""

import datetime
import enum
from fractions import Fraction

import fusedmlp as fm
import numpy as np
import pandas as pd
import pytest
from fusedmlp._cuda.gpu import open_gpu
from labels import LABELS
from model_files import reloaded
from problems import KINDS, assert_near, assert_same_model, estimator, few_epochs, outputs, partial_fit, raw_problem
from scipy import sparse
from sklearn import neural_network
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

pytestmark = few_epochs


def assert_same_estimator(loaded, model, X):
    def public(each):
        return {name: value for name, value in vars(each).items() if name[0] != "_" and name != "random_state"}

    assert type(loaded) is type(model)
    np.testing.assert_equal(public(loaded), public(model))
    np.testing.assert_array_equal(outputs(loaded, X), outputs(model, X), strict=True)
    assert_same_model(loaded, model)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options",
    [
        {"dropout": [0.1], "n_iter_no_change": np.inf},
        {"solver": "sgd", "learning_rate": "adaptive", "n_iter_no_change": 1, "tol": 1, "standardize": True},
        {"early_stopping": True, "random_state": None},
        {"solver": "lbfgs", "hidden_layer_sizes": ()},
    ],
    ids=["adam", "sgd", "early_stopping", "lbfgs"],
)
def test_a_loaded_estimator_predicts_and_trains_on_identically(kind, options, tmp_path):
    X, y = raw_problem(kind)
    X = pd.DataFrame(X, columns=["größe", "a.b", "$tensor", "<b>\n", ""])
    model = estimator(kind, warm_start=True, batch_size=32, **options).fit(X, y)
    loaded = reloaded(model, tmp_path)
    assert_same_estimator(loaded, model, X)
    with pytest.raises(ValueError, match="feature names"):
        loaded.predict(X[X.columns[::-1]])
    for rows in (120, 80):
        assert_same_estimator(loaded.fit(X[:rows], y[:rows]), model.fit(X[:rows], y[:rows]), X)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_a_drifting_stream_is_unchanged_by_a_reload_after_every_piece(kind, form, tmp_path):
    X, y = raw_problem(kind)
    model, loaded = estimator(kind), estimator(kind)
    for first in range(0, len(X), 15):
        piece = form(X[first : first + 15] * (1 + first)), y[first : first + 15], kind
        partial_fit(model, *piece, sample_weight=np.arange(15) + first)
        loaded = reloaded(partial_fit(loaded, *piece, sample_weight=np.arange(15) + first), tmp_path)
    assert_same_estimator(loaded, model, X * (1 + first))


@pytest.mark.parametrize("kind", ["multiclass", "regression"])
@pytest.mark.parametrize(
    "options",
    [
        {"dropout": 0.2, "tol": 0.05},
        {"solver": "sgd", "learning_rate": "invscaling", "tol": 0.01},
        {"solver": "sgd", "learning_rate": "adaptive", "tol": 1},
        {"early_stopping": True},
        {"early_stopping": True, "scoring": "loss", "solver": "sgd", "learning_rate": "adaptive", "tol": 0.1},
    ],
)
def test_a_checkpoint_from_any_epoch_ends_as_the_unbroken_fit_does(kind, options, tmp_path):
    def checkpoint(model, history):
        fm.Checkpoint(tmp_path / str(model.n_iter_))(model, history)

    X, y = raw_problem(kind)
    options = {"max_iter": 25, "n_iter_no_change": 2, "learning_rate_init": 0.1, "batch_size": 32} | options
    model = estimator(kind, callbacks=[checkpoint], random_state=np.random.RandomState(0), **options).fit(X, y)
    assert model.n_iter_ > 3
    for epoch in range(1, model.n_iter_):
        loaded = fm.load(tmp_path / str(epoch), callbacks=None, warm_start=True, max_iter=25 - epoch).fit(X, y)
        assert_same_model(loaded, model)
        for name in ("loss_curve_", "validation_scores_", "best_validation_score_", "best_loss_", "stop_reason_", "t_"):
            assert getattr(loaded, name) == getattr(model, name)


@pytest.mark.parametrize("change", ["rows", "scoring"])
def test_a_checkpoints_best_score_does_not_count_under_another_validation(change, tmp_path):
    X, y = raw_problem("regression")
    options = {"early_stopping": True, "learning_rate_init": 0.05, "max_iter": 20}
    estimator("regression", callbacks=[fm.Checkpoint(tmp_path / "m")], **options).fit(X, y, X_val=X, y_val=y)
    loaded = fm.load(tmp_path / "m", callbacks=None, warm_start=True, max_iter=2)
    loaded.set_params(scoring="loss" if change == "scoring" else None)
    loaded.fit(X, y, X_val=X, y_val=y[::-1] if change == "rows" else y)
    assert loaded.best_validation_score_ == max(loaded.validation_scores_[-2:]) < 0


def test_a_checkpoint_counts_the_pieces_of_a_stream(tmp_path):
    model = clone(estimator("regression", callbacks=[fm.Checkpoint(tmp_path / "m", every=2)]))
    for _ in range(5):
        model.partial_fit(*raw_problem("regression"))
    assert len(fm.load(tmp_path / "m").loss_curve_) == 4
    assert str(tmp_path).encode() not in (tmp_path / "m").read_bytes()  # A file never says where to write.


@pytest.mark.parametrize("classes", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize("as_key", [lambda label: label, lambda label: pd.Series([label]).tolist()[0]])
def test_labels_and_the_weights_keyed_by_them(classes, as_key, tmp_path):
    X, y = raw_problem("multiclass")
    y, weights = classes[y % len(classes)], {as_key(label): i + 1.5 for i, label in enumerate(classes)}
    weights = weights if all(label in weights for label in classes) else dict.fromkeys(classes, 1.5)
    model = estimator("multiclass", class_weight=weights, warm_start=True).fit(X, y)
    loaded = reloaded(model, tmp_path)
    np.testing.assert_array_equal(loaded.classes_, model.classes_, strict=True)
    np.testing.assert_array_equal(loaded.predict(X), model.predict(X), strict=True)
    assert loaded.class_weight == weights
    assert_same_model(loaded.fit(X, y), model.fit(X, y))


@pytest.mark.parametrize("form", [lambda y: y.astype(bool), np.float32, sparse.csr_matrix, sparse.csr_array])
def test_several_labels_come_back_in_their_form(form, tmp_path):
    X, y = raw_problem("multilabel")
    model = estimator("multilabel").fit(X, form(y))
    predicted, expected = reloaded(model, tmp_path).predict(X), model.predict(X)
    assert (type(predicted), predicted.dtype, (predicted != expected).sum()) == (type(expected), expected.dtype, 0)


def test_an_unfitted_estimator_keeps_its_parameters(tmp_path):
    class Size(enum.IntEnum):
        SMALL = 3

    random = np.random.RandomState(1)
    random.standard_normal()  # which keeps a second value for next time
    model = fm.MLPRegressor(fm.losses.Huber([1, 2]), range(2, 4), dtype=np.float64, random_state=random)
    loaded = reloaded(model.set_params(batch_size=Size.SMALL), tmp_path)
    same = {"hidden_layer_sizes": (2, 3), "dtype": "float64", "random_state": loaded.random_state}
    assert loaded.get_params() == model.get_params() | same
    np.testing.assert_array_equal(loaded.random_state.standard_normal(3), random.standard_normal(3))
    with pytest.raises(NotFittedError):
        loaded.predict([[1]])


def test_a_new_random_state_is_still_new_after_loading(tmp_path):
    X, y = raw_problem("binary")
    model = estimator("binary", warm_start=True, batch_size=16).fit(X, y).set_params(random_state=5)
    assert_same_model(reloaded(model, tmp_path).fit(X, y), model.fit(X, y))


@pytest.mark.filterwarnings("ignore:.*iprint:DeprecationWarning")  # scikit-learn 1.6 on a newer SciPy
@pytest.mark.parametrize("options", [{"solver": "lbfgs"}, {"early_stopping": True}])
@pytest.mark.parametrize("kind", KINDS[:5])
def test_a_copy_from_scikit_learn_keeps_every_digit(kind, options, tmp_path):
    X, y = raw_problem(kind)
    model = fm.from_sklearn(estimator(kind, neural_network, **options).fit(X, y))
    assert_same_estimator(reloaded(model, tmp_path), model, X)


def test_without_its_functions_it_predicts_but_does_not_train(tmp_path):
    def my_score(model, X, y):
        return model.score(X, y)

    X, y = raw_problem("binary")
    options = {"scoring": my_score, "callbacks": [lambda model, history: None]}
    model = estimator("binary", early_stopping=True, warm_start=True, **options).fit(X, y)
    loaded = reloaded(reloaded(model, tmp_path), tmp_path)
    for lacking in (loaded, clone(loaded)):
        with pytest.raises(fm.ArgumentError, match=r"scoring \(it was 'my_score'\) and callbacks \(it was '\[<lambda"):
            lacking.fit(X, y)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    with pytest.raises(ValueError, match=r"^Invalid parameter 'scorer'"):
        reloaded(model, tmp_path, scorer=my_score)
    assert_same_model(reloaded(model, tmp_path, **options).fit(X, y), model.fit(X, y))


def test_added_attributes_are_kept_or_refused_by_name(tmp_path):
    model = estimator("binary")
    model.notes = {"trained": datetime.date(2020, 1, 1), "threshold": 0.3}
    assert reloaded(model, tmp_path).notes == model.notes
    model.notes["hook"] = print
    with pytest.raises(fm.ArgumentError, match=r"attributes\.notes\.hook cannot be stored"):
        reloaded(model, tmp_path)


def test_what_cannot_be_stored_is_named(tmp_path):
    class Mine(fm.MLPClassifier):
        pass

    X, y = raw_problem("binary")
    for model, message in [
        (Mine(), "'Mine', a subclass of MLPClassifier"),
        (neural_network.MLPClassifier(), "fm.from_sklearn"),
        (estimator("binary").fit(X, [Fraction(i, 3) for i in y]), r"labels\.classes\.0 cannot be stored .* 'Fraction'"),
    ]:
        with pytest.raises(fm.ArgumentError, match=message):
            reloaded(model, tmp_path)


def test_a_checkpoint_from_a_gpu_resumes_there_and_predicts_without_one(machine, tmp_path):
    X, y = raw_problem("multiclass")
    options = {"device": "cuda", "early_stopping": True, "callbacks": [fm.Checkpoint(tmp_path / "m", every=3)]}
    model = estimator("multiclass", **options).fit(X, y)
    resumed = fm.load(tmp_path / "m", callbacks=None, warm_start=True, max_iter=2).fit(X, y)
    assert_same_model(resumed, model)
    expected = model.predict_proba(X)
    fm.save(resumed, tmp_path / "m")
    machine.driver_status = 35
    open_gpu.cache_clear()

    loaded = fm.load(tmp_path / "m")
    with pytest.warns(UserWarning, match="predicts on the CPU"):
        assert_near(loaded.predict_proba(X), expected, 1e-5)
    with pytest.raises(fm.DeviceError, match="no NVIDIA driver"):
        loaded.fit(X, y)
    assert len(fm.load(tmp_path / "m", device="cpu").fit(X, y).loss_curve_) == 7

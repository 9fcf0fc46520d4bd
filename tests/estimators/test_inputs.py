"""X, y and the weights, in the forms that people have them, and in forms that must be refused."""

import pickle

import fusedmlp as fm
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fusedmlp._estimators import input_matrix, reading, scaled_network, scaling
from problems import (
    KINDS,
    assert_near,
    assert_same_model,
    estimator,
    few_epochs,
    outputs,
    partial_fit,
    problem,
    weights,
)
from scipy import sparse
from sklearn.exceptions import DataConversionWarning
from sklearn.metrics import log_loss

pytestmark = few_epochs
X = np.random.default_rng(0).integers(0, 200, (120, 70)).astype(float)
Y = np.arange(120) % 3
NAMES = [f"c{i}" for i in range(70)]


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


FORMS = {
    "read-only": read_only,
    "Fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "big-endian": lambda X: X.astype(">f8"),
    "uint8": lambda X: X.astype(np.uint8),
    "float16": lambda X: X.astype(np.float16),
    "float32": lambda X: X.astype(np.float32),
    "long double": lambda X: X.astype(np.longdouble),
    "objects": lambda X: X.astype(object),
    "lists": lambda X: X.tolist(),
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES, index=np.arange(len(X))[::-1]),
    "mixed pandas": lambda X: pd.DataFrame(X, columns=NAMES).astype({"c0": "Int64", "c1": "float32", "c2": "str"}),
    "Arrow": lambda X: pa.table(dict(zip(NAMES, X.T, strict=True))),
    "Polars": lambda X: pl.DataFrame(X, schema=NAMES, orient="row").cast({"c0": pl.Int32}),
}


@pytest.fixture(params=["whole", "in blocks"])
def _blocks(request, monkeypatch):
    if request.param == "in blocks":
        for module in (input_matrix, reading, scaling, scaled_network):
            monkeypatch.setattr(module, "BLOCK_VALUES", 500)


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("standardize", ["auto", False])
def test_any_form_of_x_gives_the_same_model(form, standardize):
    options = {"standardize": standardize, "early_stopping": True, "scoring": "neg_log_loss", "batch_size": 32}
    given, clean = FORMS[form](X), estimator("multiclass", **options).fit(X.copy(), Y)
    model = estimator("multiclass", **options).fit(given, Y)
    assert_same_model(model, clean)
    np.testing.assert_array_equal(model.predict_proba(given), clean.predict_proba(X))
    np.testing.assert_array_equal(model.hidden_activations(given)[0], clean.hidden_activations(X)[0])
    np.testing.assert_array_equal(np.asarray(given).astype(float), X)
    assert list(getattr(model, "feature_names_in_", [])) == (NAMES if hasattr(given, "columns") else [])


def test_a_memory_map_and_booleans(tmp_path):
    np.save(tmp_path / "X.npy", np.asfortranarray(X > 100))
    mapped = np.load(tmp_path / "X.npy", mmap_mode="r")
    assert_same_model(estimator("multiclass").fit(mapped, Y), estimator("multiclass").fit(1.0 * (X > 100), Y))


@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csr_array, sparse.csc_array, sparse.coo_array])
@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_sparse_input_gives_the_dense_result(form, index, monkeypatch):
    dense, options = X * (X > 150) / 200, {"standardize": False, "dtype": "float64", "early_stopping": True}
    given = form(dense)
    if given.format != "coo":
        given.indices, given.indptr = given.indices.astype(index), given.indptr.astype(index)
    for kind in (sparse.csr_matrix, sparse.csr_array):
        monkeypatch.setattr(kind, "toarray", None)
    model, clean = (estimator("multiclass", **options).fit(each, Y) for each in (given, dense))
    np.testing.assert_allclose(weights(model), weights(clean), atol=1e-12)
    np.testing.assert_allclose(model.predict_proba(given), clean.predict_proba(dense), atol=1e-12)


@pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])
def test_columns_are_checked_by_name(make):
    frame = make({"age": X[:, 0], "income": X[:, 1]})
    model = estimator("multiclass").fit(frame, Y)
    for use in (model.predict, lambda X: model.partial_fit(X, Y), lambda X: model.fit(frame, Y, X_val=X, y_val=Y)):
        with pytest.raises(ValueError, match="same order"):
            use(make({"income": X[:, 1], "age": X[:, 0]}))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        model.predict(X[:, :2])
    assert not hasattr(model.fit(X, Y), "feature_names_in_")


WORDS = np.array(["ant", "bee", "cat"])
LABELS = {
    "strings": (WORDS[Y], "U"),
    "a list of strings": (WORDS[Y].tolist(), "U"),
    "objects": (WORDS[Y].astype(object), "U"),
    "whole floats": (Y * 2.0 - 1, "f"),
    "integer objects": (Y.astype(object), "i"),
    "pandas strings": (pd.Series(WORDS[Y], dtype="string"), "U"),
    "categorical": (pd.Series(pd.Categorical(WORDS[Y], ["cat", "unused", "ant", "bee"])), "U"),
    "categorical integers": (pd.Series(Y, dtype="category"), "i"),
    "Int64": (pd.Series(Y, dtype="Int64"), "i"),
    "booleans": (Y > 0, "b"),
    "nullable booleans": (pd.Series(Y > 0, dtype="boolean"), "b"),
    "Polars strings": (pl.Series(WORDS[Y]), "U"),
    "Polars categorical": (pl.Series(WORDS[Y], dtype=pl.Categorical), "U"),
}


@pytest.mark.parametrize("name", LABELS)
@pytest.mark.parametrize("scoring", [None, "balanced_accuracy"])
def test_labels_come_back_as_they_went_in(name, scoring):
    (y, kind), easy = LABELS[name], np.eye(3)[Y]
    model = estimator("multiclass", early_stopping=True, scoring=scoring, learning_rate_init=0.1, batch_size=8)
    predicted = model.fit(easy, y).predict(easy)
    assert (predicted.tolist(), predicted.dtype.kind, model.best_validation_score_) == (list(y), kind, 1)


@pytest.mark.parametrize(
    "form", [np.asarray, lambda y: y > 0, lambda y: pd.DataFrame(y, dtype="Int64"), sparse.csr_matrix, sparse.csr_array]
)
def test_several_labels_come_back_as_they_went_in(form):
    X, y = problem("multilabel")
    given = form(y)
    predicted = estimator("multilabel", solver="lbfgs", max_iter=100).fit(X, given).predict(X)
    assert type(predicted) is (type(given) if sparse.issparse(given) else np.ndarray)
    assert predicted.dtype == getattr(given, "dtype", y.dtype)
    assert (predicted != y).sum() == 0


def test_y_as_a_column():
    assert_same_model(estimator("regression").fit(X, Y[:, None]), estimator("regression").fit(X, Y))
    assert estimator("regression").fit(X, Y[:, None]).predict(X).shape == (120,)
    with pytest.warns(DataConversionWarning) as caught:
        assert_same_model(estimator("binary").fit(X, Y[:, None]), estimator("binary").fit(X, Y))
    assert caught[0].filename == __file__


@pytest.mark.parametrize("options", [{}, {"early_stopping": True}, {"solver": "lbfgs"}], ids=str)
def test_one_class(options):
    model = estimator("binary", **options).fit(X, ["only"] * 120)
    assert model.predict(-X).tolist() == ["only"] * 120
    assert (model.predict_proba(X[:1]).tolist(), model.predict_log_proba(X[:1]).tolist()) == ([[1]], [[0]])


@pytest.mark.parametrize("kind", KINDS[:3])
@pytest.mark.filterwarnings("ignore:.* is on another scale")
@pytest.mark.parametrize("distance", [1, 1e6, 1e30])
def test_probabilities_near_and_far(kind, distance):
    X, y = problem(kind)
    model = estimator(kind).fit(X, y)
    probabilities, logarithms = model.predict_proba(X * distance), model.predict_log_proba(X * distance)
    assert np.isfinite(logarithms).all()
    assert distance == 1 or logarithms.min() < -distance / 10
    np.testing.assert_allclose(np.exp(logarithms), probabilities, atol=1e-15)
    if kind != "multilabel":
        np.testing.assert_allclose(probabilities.sum(axis=1), 1, rtol=1e-15)
        assert log_loss(y, probabilities) > 0
        np.testing.assert_array_equal(model.predict(X * distance), probabilities.argmax(axis=1))


def test_rows_beyond_float32_are_refused_with_the_remedy():
    X, y = problem("binary")
    with pytest.raises(fm.ArgumentError, match=r"not finite in float32.*dtype='float64'"):
        estimator("binary").fit(X, y).predict(X[:1] * 1e100)
    assert np.isfinite(estimator("binary", dtype="float64").fit(X, y).predict_log_proba(X[:1] * 1e100)).all()


def with_value(array, index, value):
    array = np.array(array, float if isinstance(value, float) and array.dtype.kind != "U" else object)
    array[index] = value
    return array


DATES = np.arange(120).astype("datetime64[D]")
BAD = [
    ("multiclass", {"X": with_value(X, (97, 3), np.nan)}, r"X\[97, 3\] must be finite"),
    ("multiclass", {"X": sparse.csr_array(with_value(X, (97, 3), np.inf))}, r"X\[97, 3\] must be finite"),
    ("multiclass", {"X": FORMS["pandas"](with_value(X, (97, 3), np.nan))}, r"X\[97, 3\], in column 'c3',"),
    ("multiclass", {"X": FORMS["Polars"](X).with_columns(c3=None)}, r"X\[0, 3\], in column 'c3',"),
    ("multiclass", {"X": FORMS["pandas"](with_value(X, (97, 3), "1,5"))}, "Column 'c3' of X must hold numbers.*'1,5'"),
    ("multiclass", {"X": FORMS["pandas"](X).assign(c3=pd.NaT)}, "Column 'c3' of X must hold numbers"),
    ("multiclass", {"X": FORMS["pandas"](X).assign(c3=pd.Categorical(DATES))}, "Column 'c3' of X .* dates"),
    ("multiclass", {"X": FORMS["Polars"](X).with_columns(c3=pl.Series(DATES))}, "Column 'c3' of X .* dates"),
    ("multiclass", {"X": [[date] * 70 for date in DATES]}, "X must hold real numbers"),
    ("multiclass", {"X": np.ma.masked_greater(X, 190)}, r"X\[0, \d+\] is masked"),
    ("multiclass", {"X": X[:0], "y": Y[:0]}, "X .*0 sample"),
    ("multiclass", {"X": X[:, 0]}, "Reshape your data"),
    ("multiclass", {"y": Y[1:]}, r"y must have one value .* 120 rows of X, but has shape \(119,\)"),
    ("multiclass", {"y": with_value(Y, 5, np.nan)}, r"y\[5\] must be a label"),
    ("multiclass", {"y": with_value(Y, 5, 0.5)}, r"y\[5\] must be a whole number"),
    ("multiclass", {"y": with_value(WORDS[Y], 5, np.nan).tolist()}, r"y\[5\] must be text"),
    ("multiclass", {"y": with_value(Y, 5, None)}, r"y\[5\] must be a number or text"),
    ("multiclass", {"y": pd.Series(with_value(WORDS[Y], 5, None), dtype="string")}, r"y\[5\] must be text"),
    ("multiclass", {"y": np.column_stack([Y, Y])}, r"y\[2, 0\] must be 0 or 1"),
    ("multiclass", {"sample_weight": with_value(Y, 5, np.nan)}, r"sample_weight\[5\] must be finite"),
    ("multiclass", {"sample_weight": with_value(Y, 5, -1.0)}, r"sample_weight\[5\] must be at least 0"),
    ("multiclass", {"sample_weight": Y[1:]}, "sample_weight must have one value"),
    ("regression", {"y": with_value(Y, 5, np.inf)}, r"y\[5\] must be finite"),
    ("regression", {"y": WORDS[Y]}, "y must hold real numbers.*'ant'"),
    ("poisson", {"y": with_value(Y, 5, -1.0)}, r"y\[5\] must be at least 0 for the Poisson loss"),
]
BAD_FOR_FIT = [
    ("multiclass", {"sample_weight": 0 * Y}, "mean weight of the training rows must be finite and above zero"),
    ("multiclass", {"X_val": X[:, 1:], "y_val": Y}, "X_val must have X's 70 columns"),
    ("multiclass", {"X_val": X}, "both X_val and y_val"),
    ("multiclass", {"X_val": with_value(X, (7, 3), np.nan), "y_val": Y}, r"X_val\[7, 3\] must be finite"),
    ("multiclass", {"X_val": X, "y_val": Y + 1}, r"y_val\[2\] must be one of the known classes"),
    ("multiclass", {"X_val": X, "y_val": Y, "sample_weight_val": 0 * Y}, "mean weight of the validation rows"),
    ("regression", {"X_val": X, "y_val": X}, "y_val must have 1 columns"),
]


@pytest.mark.filterwarnings("ignore:X has feature names")
@pytest.mark.usefixtures("_blocks")
@pytest.mark.parametrize(
    ("method", "kind", "arguments", "message"),
    [
        (method, *bad)
        for method in ("fit", "warm", "partial_fit")
        for bad in BAD + BAD_FOR_FIT * (method != "partial_fit")
    ],
)
def test_bad_data_is_named_and_changes_nothing(method, kind, arguments, message):
    model = estimator(kind, warm_start=method == "warm").fit(X, Y)
    before = pickle.dumps(model)
    with pytest.raises(ValueError, match=message):
        getattr(model, method, model.fit)(**{"X": X, "y": Y} | arguments)
    assert pickle.dumps(model) == before


@pytest.mark.usefixtures("_blocks")
def test_prediction_names_the_place():
    with pytest.raises(ValueError, match=r"X\[97, 3\] must be finite"):
        estimator("multiclass").fit(X, Y).predict(with_value(X, (97, 3), np.nan))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[(name, "x") for name in fm.MLPClassifier().get_params()],
        *[(name, -1) for name in ("alpha", "batch_size", "max_iter", "tol", "n_threads", "hidden_layer_sizes")],
        *[(name, 1) for name in ("dropout", "beta_1", "beta_2", "validation_fraction", "shuffle")],
        ("hidden_layer_sizes", (5, 0)),
        ("learning_rate_init", 0),
        ("dtype", "float16"),
        ("callbacks", [lambda: 0]),
        ("class_weight", {0: 1, "1": 2}),
        ("class_weight", {0: -1}),
    ],
)
def test_a_bad_parameter_is_named(name, value):
    model = estimator("multiclass", early_stopping=True).set_params(**{name: value})
    with pytest.raises(ValueError, match=name):
        model.fit(X, Y)
    assert not hasattr(model, "classes_")


def test_layers_beyond_the_memory():
    with pytest.raises(MemoryError, match="smaller layers"):
        fm.MLPRegressor(hidden_layer_sizes=(10**7, 10**7)).fit(X, Y)
    with pytest.raises(ValueError, match="hidden_layer_sizes"):
        fm.MLPRegressor(hidden_layer_sizes=2**70).fit(X, Y)


def test_a_batch_larger_than_the_data_is_clipped():
    assert_same_model(*(estimator("multiclass", batch_size=size).fit(X, Y) for size in (120, 10**30)))


@pytest.mark.parametrize("in_pieces", [False, True])
def test_weights_count_in_batches_of_one_row(in_pieces):
    X, y, weights = np.zeros((1000, 1)), np.arange(1000) % 2, np.tile([1, 100], 500)
    model = estimator("regression", solver="sgd", momentum=0, learning_rate_init=0.01, batch_size=1, max_iter=1)
    for rows in np.arange(1000).reshape(-1, 1 if in_pieces else 1000):
        (model.partial_fit if in_pieces else model.fit)(X[rows], y[rows], weights[rows])
    assert model.predict([[0]]) == pytest.approx(100 / 101, abs=0.005)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("solver", ["sgd", "lbfgs"])
def test_a_weight_is_a_number_of_copies(kind, solver):
    (X, y), counts = problem(kind), np.arange(120) % 3
    weighted, repeated = (estimator(kind, solver=solver, alpha=5, dtype="float64") for _ in range(2))
    weighted.fit(X, y, counts * 1.5)
    repeated.set_params(alpha=5 / 1.5).fit(X.repeat(counts, axis=0), y.repeat(counts, axis=0))
    assert_near(outputs(weighted, X), outputs(repeated, X), 1e-10)


def test_a_piece_may_lack_a_class_but_not_bring_one():
    model = estimator("multiclass", warm_start=True)
    with pytest.raises(ValueError, match="classes must be passed"):
        model.partial_fit(X, Y)
    for label in range(3):
        partial_fit(model, X[label == Y], Y[label == Y], "multiclass")
    assert model.predict_proba(X).shape == (120, 3)
    with pytest.raises(ValueError, match=r"y\[2\] must be one of the known classes, \[0, 1, 2\], but is 3"):
        model.partial_fit(X, Y + 1)
    with pytest.raises(ValueError, match="classes must be the same as at first"):
        model.partial_fit(X, Y, classes=[0, 1, 2, 3])
    with pytest.raises(ValueError, match=r"same classes as before, but it lacks \[2\]"):
        model.fit(X, Y % 2)

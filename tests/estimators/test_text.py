"""Free text and columns of vectors in the tabular estimators."""

import pickle
from dataclasses import replace

import fusedmlp as fm
import numpy as np
import onnxruntime
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fusedmlp._columns import ParsedTable
from fusedmlp._columns.text import hashed_ngrams
from fusedmlp._tabular.efforts import EFFORTS
from fusedmlp._tabular.features import Features
from fusedmlp._tabular.fitted import fitted_of
from sklearn.model_selection import TimeSeriesSplit

WORDS = [a + b + c for a in "bdfgklmnprst" for b in "aeiou" for c in "lmnrs"]


@pytest.fixture(scope="module", autouse=True)
def _short_training():
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(EFFORTS, "fast", replace(EFFORTS["fast"], series=(EFFORTS["fast"].series[0][:2],), members=3))
        yield


def sentences(rows, seed=0, words=10):
    return [" ".join(each) for each in np.random.default_rng(seed).choice(WORDS, (rows, words))]


def reviews(rows, seed=0):
    generator = np.random.default_rng(seed)
    y = generator.integers(2, size=rows)
    verdicts = np.where(y, "was lovely", "was not lovely")
    texts = [f"{text} {verdict}" for text, verdict in zip(sentences(rows, seed), verdicts, strict=True)]
    return pd.DataFrame({"review": texts, "size": generator.normal(size=rows)}), y


def classifier(**settings):
    return fm.TabularClassifier(effort="fast", random_state=0, n_threads=1, **settings)


def regressor(**settings):
    return fm.TabularRegressor(effort="fast", random_state=0, n_threads=1, **settings)


@pytest.fixture(scope="module")
def model():
    X, y = reviews(400)
    X.loc[:3, "review"] += " ask Zebulon"
    X.loc[4:23, "review"] = None
    return classifier(cv=3).fit(X, y)


def test_text_is_read_with_nothing_declared(model):
    X, y = reviews(200, seed=1)
    assert model.column_kinds_ == {"review": "text", "size": "number"}
    assert model.score(X, y) > 0.97


def test_a_text_reads_the_same_however_it_comes(model):
    X, _ = reviews(250, seed=1)
    X.loc[:3, "review"] = [None, "", "qqq", "日本語 \N{GRINNING FACE}"]
    expected = model.predict_proba(X)
    for table in (pl.from_pandas(X), pa.table(X), X.assign(review=" " + X.review.str.upper())):
        np.testing.assert_array_equal(model.predict_proba(table), expected)
    one_by_one = [model.predict_proba(row)[0] for row in X[:6].to_dict("records")]
    np.testing.assert_allclose(one_by_one, expected[:6], atol=1e-6)


def test_a_word_of_a_few_rows_is_not_kept(model):
    hashes = fitted_of(model).schema.columns[0].vocabulary.hashes
    of_length = np.intersect1d(hashed_ngrams("zebulon"), hashed_ngrams("lovely"))
    assert np.isin(np.setdiff1d(hashed_ngrams("lovely"), of_length), hashes).all()
    assert not np.isin(np.setdiff1d(hashed_ngrams("zebulon"), of_length), hashes).any()
    assert b"lovely" not in pickle.dumps(model)


def test_text_is_saved_and_explained_but_not_exported(model, tmp_path):
    X, _ = reviews(8, seed=1)
    fm.save(model, tmp_path / "model")
    for twin in (fm.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin.predict_proba(X), model.predict_proba(X))
    sizes = abs(model.explain(X).values).reshape(len(X), 2, -1).mean(axis=(0, 2))
    assert sizes[0] > 5 * sizes[1]
    with pytest.raises(ValueError, match=r"'review' cannot go into ONNX.*Drop the column"):
        fm.to_onnx(model)


@pytest.mark.parametrize(("words", "kind"), [(3, "ignored: identifier"), (10, "ignored: text without signal")])
def test_text_without_signal_changes_nothing(words, kind):
    x = np.random.default_rng(1).normal(size=300)
    X, y = pd.DataFrame({"x": x, "note": sentences(300, words=words)}), x + np.sin(np.arange(300))
    fitted = regressor(cv=2).fit(X, y)
    assert fitted.column_kinds_["note"] == kind
    np.testing.assert_array_equal(fitted.predict(X), regressor(cv=2).fit(X[["x"]], y).predict(X))


@pytest.mark.parametrize("split", ["folds", "copies", "groups", "time"])
def test_scores_of_text_leak_no_target(split):
    copies = 3 if split in ("copies", "groups") else 1
    groups = np.arange(600) // copies
    X = pd.DataFrame({"note": np.array(sentences(600, words=30))[groups]})
    y = np.random.default_rng(1).normal(size=600)[groups]
    fitted = regressor(cv=TimeSeriesSplit(2) if split == "time" else 3)
    fitted.fit(X, y, groups=groups if split == "groups" else None)
    assert fitted.column_kinds_ == {"note": "text"}
    assert fitted.oof_score_ < 0.03


def test_the_target_of_a_row_without_weight_changes_no_score_of_text():
    X, y = reviews(300)
    y, weights = y + X["size"] / 4, np.arange(300) % 3
    one, other = (regressor(cv=2).fit(X, each, weights) for each in (y, np.where(weights > 0, y, 0.5)))
    assert one.column_kinds_["review"] == "text"
    np.testing.assert_array_equal(one.predict(X), other.predict(X))


def test_text_beside_a_row_number_with_a_validation_set_and_three_classes():
    y = np.arange(400) % 3
    X = pd.DataFrame({"id": range(400), "note": np.char.add(sentences(400), np.array([" 赤", " 青", " 緑"])[y])})
    fitted = classifier().fit(X[:300], y[:300], X_val=X[300:], y_val=y[300:])
    assert fitted.column_kinds_ == {"id": "ignored: row number", "note": "text"}
    assert fitted.oof_score_ > 0.97


def test_text_is_read_where_most_rows_have_one_value():
    X, y = reviews(600)
    X.loc[250:, "review"] = "No comment"
    new, new_y = reviews(100, seed=1)
    X.loc[1, "review"] = X.review[0]
    fitted = classifier(cv=3).fit(X, y)
    assert fitted.score(new, new_y) > 0.95
    assert X.review[0].encode() not in pickle.dumps(fitted)


def embedded(rows, seed=0):
    vectors = np.random.default_rng(seed).normal(size=(rows, 6)).round(3) * [2, 1, 1, 1, 1, 0.01]
    cells = vectors.tolist()
    cells[1] = None
    return cells, vectors[:, 0] - vectors[:, 1]


@pytest.fixture(scope="module")
def vector_model():
    cells, y = embedded(300)
    return regressor(cv=2).fit(pd.DataFrame({"v": cells, "x": np.sin(np.arange(300))}), y)


def test_vectors_read_the_same_however_they_come(vector_model):
    cells, y = embedded(250, seed=1)
    columns = {"v": cells, "x": [0.5, 0.1] * 125}
    expected = vector_model.predict(pd.DataFrame(columns))
    assert vector_model.column_kinds_["v"] == "embedding"
    assert np.std(expected - y) < 0.15 * y.std()
    for table in (
        pl.DataFrame(columns),
        pl.DataFrame(columns, schema_overrides={"v": pl.Array(pl.Float64, 6)}),
        pa.table(columns),
        pa.table(columns).to_pandas(),
        pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
        pd.DataFrame(columns | {"v": [tuple(cell) if cell else np.nan for cell in cells]}),
    ):
        np.testing.assert_array_equal(vector_model.predict(table), expected)
        np.testing.assert_allclose([vector_model.predict(table[i : i + 1])[0] for i in (0, 1)], expected[:2], atol=1e-5)
    np.testing.assert_allclose(vector_model.predict({"v": cells[0], "x": 0.5}), expected[:1], atol=1e-5)


def test_coordinates_share_one_scale_and_have_no_periodic_columns():
    cells, _ = embedded(300)
    cells[2] = [1e30] * 6
    table = ParsedTable.read(pd.DataFrame({"v": cells}))
    features = Features.learn(table.schema.features, table.vectors, np.ones(300))
    assert features.widths == (7, 0, 0)
    deviations = features.matrix(table.vectors, 300)[3:].std(axis=0)
    assert 0.008 < deviations[-1] / deviations[-2] < 0.014


def test_vectors_are_saved_explained_and_exported(vector_model, tmp_path):
    cells, _ = embedded(5, seed=1)
    X = pd.DataFrame({"v": cells, "x": 0.5})
    expected = vector_model.predict(X)
    fm.save(vector_model, tmp_path / "model")
    np.testing.assert_array_equal(fm.load(tmp_path / "model").predict(X), expected)
    explanation = vector_model.explain(X)
    assert explanation.values.shape == (5, 2)
    inputs = {"v": np.array([cell or [np.nan] * 6 for cell in cells]), "x": X.x.to_numpy()}
    session = onnxruntime.InferenceSession(fm.to_onnx(vector_model).SerializeToString())
    np.testing.assert_allclose(session.run(None, inputs)[0], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("v", "x", "message"),
    [
        ([[1, 2], [1, 2]], 0, "'v' of X holds vectors of 2 numbers, but training's had 6"),
        ([[1, 2], [1, 2, 3]], 0, "'v' of X holds vectors of 2 and of 3 numbers"),
        ([["a"], ["1"]], 0, r"'v' of X holds \['a'\], but each cell"),
        ([[1] * 6, 7], 0, "'v' of X holds 7, but each cell"),
        ([None, 7], 0, "'v' of X holds 7.0 in row 1 .* a vector of 6 numbers is expected"),
        ([None, None], [[1], [2]], "'x' of X holds vectors, but"),
    ],
)
def test_cells_that_are_not_the_right_vectors_are_refused(vector_model, v, x, message):
    with pytest.raises(ValueError, match=message):
        vector_model.predict(pd.DataFrame({"v": v, "x": x}))

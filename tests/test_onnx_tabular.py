"""ONNX Runtime gives the tabular estimators' predictions, from an input for each column."""

import json
import unicodedata

import fusedmlp as fm
import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from fusedmlp._columns import Category, Datetime, Schema
from fusedmlp._columns.times import PARTS
from fusedmlp._export import onnx_columns
from fusedmlp._export.onnx_graph import Graph
from raw_tables import KINDS, fitted, outputs, table
from sklearn.exceptions import NotFittedError
from support import assert_close

pytestmark = pytest.mark.usefixtures("tiny_effort")


def run(proto, X):
    onnx.checker.check_model(proto, full_check=True)
    session, feed = onnxruntime.InferenceSession(proto.SerializeToString()), {}
    columns = json.loads(session.get_modelmeta().custom_metadata_map["columns"])
    for entry in session.get_inputs():
        column = X[columns[entry.name]]
        if entry.type == "tensor(string)":
            feed[entry.name] = np.array([str(value) for value in column], object)
        elif column.dtype.kind == "M":
            feed[entry.name] = (column.to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s")
        else:
            feed[entry.name] = column.to_numpy(float)
    return session.run(None, feed)


def assert_agrees(model, X, frame=None):
    results = run(fm.to_onnx(model), X if frame is None else frame)
    assert_close(results[-1], outputs(model, X), "float32")
    if len(results) == 2:
        np.testing.assert_array_equal(results[0], model.predict(X))


def vectors(column, values):
    """What the graph and the library read from one column."""
    graph, schema, X = Graph(), Schema((column,), ("x",)), pd.DataFrame({"x": values})
    for i, vector in enumerate(onnx_columns.add_columns(graph, schema)[0]):
        graph.output(f"vector {i}", vector, np.int64 if isinstance(column, Category) else np.float64)
    return run(graph.finish("columns"), X), list(schema.read(X))


@pytest.mark.parametrize("loss", [fm.losses.Tweedie(1.3), fm.losses.Quantile([0.51, 0.49, 0.5])], ids=repr)
def test_a_loss_that_changes_the_output(loss):
    X, signal = table(200)
    assert_agrees(fm.TabularRegressor(loss=loss, effort="tiny", random_state=0).fit(X, signal.clip(0)), X)


@pytest.mark.parametrize("kind", KINDS)
def test_a_table_with_every_kind_of_column(kind):
    model, X = fitted(kind, 2000), table(200, seed=1)[0]
    assert [entry.name for entry in fm.to_onnx(model).graph.input] == ["size", "age", "colour", "shop", "member", "day"]
    assert_agrees(model, X)
    assert_agrees(model, X[:1])
    for column, values in {
        "colour": ["mauve", None, " RED "],
        "shop": ["Shop 99", "shop   3", ""],
        "size": [np.nan, -np.inf, 1e308],
        "day": pd.to_datetime([None, "1700-03-01", "2200-12-31"]),
    }.items():
        assert_agrees(model, X[:3].assign(**{column: values}))


@pytest.mark.parametrize("columns", [["shop"], ["colour"], ["member"], ["size"]])
@pytest.mark.parametrize("y", [np.arange(300) % 3, np.full(300, 7)], ids=["three classes", "one class"])
def test_one_kind_of_column(columns, y):
    X = table(300)[0][columns]
    assert_agrees(fm.TabularClassifier(effort="tiny", random_state=0).fit(X, y), X)


@pytest.mark.parametrize("shape", [(1,), (2,)])
def test_an_array_and_columns_of_targets(shape):
    X = np.random.default_rng(0).normal(1e9, 1, (100, 2))
    model = fm.TabularRegressor(effort="tiny", random_state=0).fit(X, X[:, : shape[0]] - 1e9)
    assert_agrees(model, X, pd.DataFrame(X, columns=["x0", "x1"]))


def test_columns_may_have_any_names():
    names = ["label", "label_", "", "constant_0", "IsNaN_9_0", "größe 😀"]
    X = pd.DataFrame(np.random.default_rng(0).random((50, 6)), columns=names)
    assert_agrees(fm.TabularClassifier(effort="tiny", random_state=0).fit(X, X["label"] > 0.5), X)


def test_the_parts_of_every_day_in_five_centuries():
    days = np.arange("1699-01-01", "2201-01-01", dtype="M8[D]") + np.timedelta64(86_399, "s")
    np.testing.assert_array_equal(*vectors(Datetime(tuple(PARTS)), np.append(days, np.datetime64("NaT", "s"))))


@pytest.mark.parametrize("kind", KINDS)
def test_a_date_in_milliseconds_gives_nan(kind):
    X = table(2)[0].assign(day=[1.7e9, 1.7e12])
    assert np.isnan(run(fm.to_onnx(fitted(kind)), X)[-1]).reshape(2, -1).all(axis=1).tolist() == [False, True]


@pytest.mark.parametrize("has_missing", [False, True])
def test_levels_as_people_type_them(has_missing):
    levels = ("New York", "Éire", "москва", "MB", "Mb", "3", "007", "2.50", "Yes", "none", "a b c d")
    typed = [*levels, "", " ", "NA", "nan", "mb", "3.0", "7", "7.0", "2.5", "True", "a b c", "a b c d e", "New"]
    for level in levels:
        typed += [level.upper(), level.lower(), level.title(), f"  {level} ".replace(" ", "  ")]
        typed += [unicodedata.normalize("NFD", level), level.replace(" ", "\xa0")]
    np.testing.assert_array_equal(*vectors(Category(levels, has_missing), typed))


def test_what_cannot_be_expressed_is_named():
    with pytest.raises(NotFittedError):
        fm.to_onnx(fm.TabularRegressor())
    X = pd.DataFrame({"code": np.array(["a\0b", "c"] * 5, object), "constant": 1})
    with pytest.raises(ValueError, match="column 'code' cannot go into ONNX"):
        fm.to_onnx(fm.TabularRegressor(effort="tiny").fit(X, np.arange(10)))
    X = pd.DataFrame({"range": [f"{i}.5 - {2 * i + 1}" for i in range(40)]})
    with pytest.raises(ValueError, match="column 'range' cannot go into ONNX"):
        fm.to_onnx(fm.TabularRegressor(effort="tiny").fit(X, np.arange(40)))


def test_no_rows_give_no_results():
    assert [len(result) for result in run(fm.to_onnx(fitted(fm.TabularClassifier)), table(5)[0][:0])] == [0, 0]


def test_a_long_level_costs_only_its_own_length(tmp_path):
    long = "many words " * 2000 + "\N{SNOWMAN}"
    X = pd.DataFrame({"note": [long, *(f"kind {i}" for i in range(40))] * 5})
    fm.save(
        fm.TabularRegressor(effort="tiny", categorical_features=["note"]).fit(X, np.arange(len(X)) % 41),
        tmp_path / "model",
    )
    model = fm.load(tmp_path / "model")
    assert long in model._fitted.schema.columns[0].levels
    assert fm.to_onnx(model).ByteSize() < 3 * len(long)
    assert_agrees(model, X)


def test_neither_file_nor_graph_holds_a_single_rows_value(tmp_path):
    generator = np.random.default_rng(0)
    accounts = generator.integers(10**11, 10**12, 300)
    X = pd.DataFrame({"account": accounts, "name": [f"Person {chr(0x4E00 + i // 2)}" for i in range(300)]})
    model = fm.TabularClassifier(effort="tiny").fit(X, accounts % 2)
    fm.save(model, tmp_path / "model")
    for content in ((tmp_path / "model").read_bytes(), fm.to_onnx(model).SerializeToString()):
        assert b"Person" not in content
        assert not any(np.float64(each).tobytes() in content or b"%d" % each in content for each in accounts)


@pytest.mark.parametrize("form", ["Köln {}", "0{}", "a b c d e f g h i j k l m {}"])
def test_a_hashed_category_is_found_without_its_text(form):
    towns = pd.Series([form.format(f"{i:03}".translate({48: "x"} if " " in form else {})) for i in range(100)])
    X = pd.DataFrame({"town": np.tile(towns, 5), "x": np.random.default_rng(0).normal(size=500)})
    model = fm.TabularRegressor(effort="fast", cv=2, random_state=0).fit(X, np.arange(500) % 100 * 37 % 11)
    assert towns[7].encode() not in fm.to_onnx(model).SerializeToString()
    others = [towns[7].upper(), unicodedata.normalize("NFD", towns[7]), towns[7].lstrip("0"), "new", "", "n/a"]
    assert_agrees(model, pd.DataFrame({"town": [*towns, *others, f" {towns[7]}" * (len(form) < 9)], "x": 0.5}))
    assert len(set(model.predict(pd.DataFrame({"town": [towns[7], *others[:4]], "x": 0.0})))) == 2

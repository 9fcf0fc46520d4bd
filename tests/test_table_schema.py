"""Finding columns, and the tables that are refused."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from fusedmlp._columns import Feature, ParsedTable
from fusedmlp._errors import ArgumentError
from numpy.testing import assert_array_equal

COLUMNS = {"id": list("pqrs"), "size": [1.5, 2, 3, 4], "Côte": list("abab"), "zone": [7, 7, 9, 9]}
ROWS = [list(row) for row in zip(*COLUMNS.values(), strict=True)]
VECTORS = [[1.5, 2, 3, 4], [2, 3, 2, 3], [7, 7, 9, 9]]
FRAME = pd.DataFrame(COLUMNS)

frames = pytest.mark.parametrize("make", [pd.DataFrame, pl.DataFrame, pa.table])


def infer_schema(X, categorical_features=None):
    return ParsedTable.read(X, categorical_features).schema


@frames
def test_columns_are_found_by_name(make):
    schema = infer_schema(make(COLUMNS))
    assert (schema.names, schema.n_columns) == (tuple(COLUMNS), 4)
    assert schema.features == (Feature("size", 0, 1), Feature("Côte", 4, 2), Feature("zone", 0, 3))
    shuffled = {"extra": [[1]] * 4, "zone": COLUMNS["zone"], "Côte": COLUMNS["Côte"], "size": COLUMNS["size"]}
    vectors = schema.read(make(shuffled))
    assert vectors.rows == 4
    assert_array_equal(list(vectors), VECTORS)
    assert [vector.shape for vector in schema.read(make(COLUMNS)[:0])] == [(0,)] * 3


@frames
def test_a_missing_column_is_named_before_anything_is_read(make):
    with pytest.raises(ArgumentError, match=r"X_val lacks the columns 'size', 'zone'\. Its columns are 'Côte'"):
        infer_schema(FRAME).read(make({"Côte": ["a"]}), "X_val")


def test_headings_are_tidied_but_never_take_another_column():
    untidy = FRAME.set_axis(["id", "\ufeffsize ", "CO\u0302TE", "ï»¿zone"], axis=1)
    assert_array_equal(list(infer_schema(FRAME).read(untidy)), VECTORS)
    schema = infer_schema(pd.DataFrame({"a": [1, 2], "A": [3, 4]}))
    for heading in ("a", " a"):
        with pytest.raises(ArgumentError, match="lacks the column 'A'"):
            schema.read(pd.DataFrame({heading: [1]}))


def test_repeated_headings_are_refused_where_they_matter():
    twice = pd.concat([FRAME, FRAME["size"]], axis=1)
    for use in (infer_schema, infer_schema(FRAME).read):
        with pytest.raises(ArgumentError, match="2 columns named 'size'"):
            use(twice)
    with pytest.raises(ArgumentError, match="same name"):
        infer_schema(pa.table([[1], [2]], names=["a", "a"]))
    assert_array_equal(list(infer_schema(FRAME).read(pd.concat([FRAME, FRAME["id"]], axis=1))), VECTORS)


@pytest.mark.parametrize("X", [ROWS, np.array(ROWS, object), np.array(ROWS), pd.DataFrame(ROWS)])
def test_arrays_go_by_position(X):
    schema = infer_schema(X)
    assert schema.names is None
    assert (schema.kinds[0], schema.kinds[2]) == ("ignored: identifier", "category")
    assert_array_equal(list(schema.read(X)), VECTORS)
    assert_array_equal(list(schema.read(FRAME)), VECTORS)
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        assert_array_equal(list(infer_schema(FRAME).read(X)), VECTORS)
    with pytest.raises(ArgumentError, match="X has 1 features, but Model is expecting 4 features as input"):
        schema.read([[1]], reader="Model")


def test_numbered_headings_are_names():
    numbered = pd.DataFrame(ROWS)
    assert_array_equal(list(infer_schema(numbered).read(numbered[[3, 2, 1, 0]])), VECTORS)
    assert_array_equal(list(infer_schema(numbered[[1, 2, 3]]).read(numbered)), VECTORS)
    with pytest.raises(ArgumentError, match="lacks the column '3'"):
        infer_schema(numbered[[1, 2, 3]]).read(numbered[[0, 1, 2]])
    with pytest.raises(ArgumentError, match="a name or a position"):
        infer_schema(numbered[[1, 2, 3]], [2])


def test_masked_values_are_missing():
    X = np.ma.masked_equal([[1], [-999], [3]], -999)
    assert_array_equal(list(infer_schema(X).read(X)), [[1, np.nan, 3]])


def test_vectors_are_the_callers_to_change():
    X = np.array([[1.0], [np.inf]])
    (vector,) = infer_schema(X).read(X)
    vector[:] = 0
    assert X.tolist() == [[1], [np.inf]]


@pytest.mark.parametrize(
    "choice",
    [["zone"], [3], np.array([3]), FRAME.columns[3:], [False] * 3 + [True], FRAME.dtypes == np.int64, {3: True}],
)
def test_ways_to_name_categories(choice):
    assert list(infer_schema(FRAME, choice).kinds.values()) == ["ignored: identifier", "number", "category", "category"]


@pytest.mark.parametrize("choice", ["zone", 3, ["zoen"], [4], [-1], [1.0], [True], {"zone": "yes"}])
def test_bad_ways_to_name_categories(choice):
    with pytest.raises(ArgumentError, match="categorical_features"):
        infer_schema(FRAME, choice)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (np.arange(3), "Reshape your data"),
        (FRAME["size"], "Reshape your data"),
        (np.zeros((2, 2, 2)), "2D array"),
        ("data.csv", "a data frame"),
        ([[1, 2], [3]], "differ in length"),
        (np.empty((0, 3)), r"0 sample\(s\)"),
        (np.empty((12, 0)), r"0 feature\(s\) \(shape=\(12, 0\)\) while a minimum of 1 is required."),
        (np.array([[1j], [2j]]), "Complex data not supported"),
        (np.array([[1.0], [{"a": 1}]], object), "argument must be .* string.* number"),
        (pd.DataFrame({"tags": [["a"]] * 300}), "'tags'.*single values"),
        (pl.DataFrame({"tags": [["a"], ["b"]]}), "'tags'.*single values"),
        (scipy.sparse.eye(3), "Sparse data"),
        (pl.LazyFrame(COLUMNS), "collect"),
    ],
)
def test_what_is_not_a_table(X, message):
    with pytest.raises(ArgumentError, match=message):
        infer_schema(X)


def test_the_wrong_separator_is_diagnosed():
    X = pd.read_csv(io.StringIO(FRAME.to_csv(sep=";", index=False)))
    for use in (infer_schema, infer_schema(FRAME).read, infer_schema(ROWS).read):
        with pytest.raises(ArgumentError, match="sep=';'"):
            use(X)


def test_no_frame_library_is_needed():
    code = """
import sys
sys.modules.update(pandas=None, polars=None, pyarrow=None, sklearn=None, scipy=None)
from fusedmlp._columns import ParsedTable
rows = [[1, "a"], [2, "a"], [3, None]]
assert [vector.tolist() for vector in ParsedTable.read(rows).schema.read(rows)] == [[1, 2, 3], [2, 2, 1]]
"""
    subprocess.run([sys.executable, "-c", code], check=True)

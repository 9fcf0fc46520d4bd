"""A row is read the same in any batch, and a batch that is plainly unlike training is remarked on."""

import datetime as dt
import re
import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fusedmlp._columns import ParsedTable
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from one_column import infer, table

WHOLE, REAL = [3, 18, -7, 100], [0.1, 2.0, -7.25, 1e10]
WORDS = ["a", "B", " b", "", "NA", "é", "a\0b", "a\0c"]
MOMENTS = [dt.datetime(2024, 2, 29, 13, 45, 10), dt.datetime(1969, 3, 4), dt.datetime(2001, 1, 1, 0, 0, 0, 500_000)]
LENGTHS = [dt.timedelta(1, 5), dt.timedelta(hours=-1), dt.timedelta(2)]
DATES, TIMES = [moment.date() for moment in MOMENTS], [moment.time() for moment in MOMENTS]
DECIMALS = [Decimal("1.50"), Decimal(2), Decimal("-0.25")]
TEXTS = {
    "numbers": ["1.5", "2", "1e3", "-"],
    "amounts": ["$1,200.5", "7", "($3)", "$2,000"],
    "units": ["2h 5m", "3h", "7m"],
    "forms": [*map(str, range(20)), "<5", "1-2", "none at all"],
    "dates": ["13/02/2024", "01/02/2024", "5 May 2020"],
    "mixed": [1, 2.5, "3", True, np.float32(0.1), Decimal(4)],
}


def pandas_columns():
    def column(values, dtype):
        return pd.Series([*values, None], dtype=dtype)

    for dtype in ("Int8", "Int64", "int32[pyarrow]", "Sparse[float]", float):
        yield f"whole {dtype}", column(WHOLE, dtype)
    for dtype in ("float32", "Float32", "Float64", "float[pyarrow]", object):
        yield f"real {dtype}", column(REAL, dtype)
    for dtype in ("string[python]", "string[pyarrow]", pd.ArrowDtype(pa.string()), object):
        yield f"words {dtype!r}", column(WORDS, dtype)
    for dtype in ("boolean", "bool[pyarrow]", object):
        yield f"truths {dtype}", column([True, False], dtype)
    for dtype in ("M8[ns]", "M8[ms]", "datetime64[us, Europe/Paris]", "timestamp[us][pyarrow]", "period[W]", object):
        yield f"moments {dtype}", column(MOMENTS, dtype)
    for dtype in ("m8[ns]", "duration[s][pyarrow]", object):
        yield f"lengths {dtype}", column(LENGTHS, dtype)
    yield "dates", column(DATES, "date32[pyarrow]")
    yield "times", column(TIMES, "time64[us][pyarrow]")
    yield "decimals", column(DECIMALS, pd.ArrowDtype(pa.decimal128(5, 2)))
    yield "dictionary", pd.Series(pd.arrays.ArrowExtensionArray(pa.array([*WHOLE, None]).dictionary_encode()))
    yield "intervals", pd.Series(pd.arrays.IntervalArray.from_tuples([(0, 18), (18, 65), None]))
    yield "bins", pd.Series(pd.cut([1, 20, 70, np.nan], [0, 18, 65, 100]))
    yield "long codes", pd.Series(pd.Categorical.from_codes([0, 1, -1], [2**60, 2**60 + 1]))
    for name, values in TEXTS.items():
        yield name, column(values, object)


COLUMNS = dict(pandas_columns())
COLUMNS |= {
    f"categorical {name}": COLUMNS[name].astype("category")
    for name in ("whole Int64", "real float32", "truths boolean", "moments M8[ns]", "lengths m8[ns]", "forms")
}
for name, values in {
    "whole": WHOLE,
    "real": REAL,
    "words": WORDS,
    "truths": [True, False],
    "moments": MOMENTS,
    "dates": DATES,
    "lengths": LENGTHS,
    "times": TIMES,
    "decimals": DECIMALS,
    "bytes": [b"a", b"b"],
    "forms": TEXTS["forms"],
}.items():
    COLUMNS |= {f"polars {name}": pl.Series([*values, None]), f"arrow {name}": pa.array([*values, None])}
COLUMNS["polars categorical"] = COLUMNS["polars words"].cast(pl.Categorical)
COLUMNS["polars float32"] = COLUMNS["polars real"].cast(pl.Float32)
COLUMNS["arrow dictionary"] = COLUMNS["arrow words"].dictionary_encode()


def take(column, rows):
    return column.gather(rows) if isinstance(column, pl.Series) else column.take(rows)


@pytest.mark.parametrize("name", COLUMNS)
def test_a_row_is_read_the_same_in_any_batch(name):
    column = COLUMNS[name]
    schemas = [infer(take(column, np.arange(300) % len(column)), forced) for forced in (None, True)]
    alone = [np.hstack([list(each.read(table(take(column, [i])))) for i in range(len(column))]) for each in schemas]

    for schema, expected in zip(schemas, alone, strict=True):
        # The second time round, the readings have been kept.
        rows = [schema.read(table(take(column, [i % len(column)]))).only_row() for i in range(2 * len(column))]
        assert_array_equal(np.transpose(rows), np.tile(expected, 2))

    @settings(max_examples=4, deadline=None)
    @given(st.lists(st.integers(0, len(column) - 1), min_size=1, max_size=8))
    def check(chosen):
        # Short and long columns take different routes, and so do those with a gap, which is the last value.
        for rows in (chosen, [*chosen, len(column) - 1], np.resize(chosen, 201), np.arange(201) % len(column)):
            for schema, expected in zip(schemas, alone, strict=True):
                assert_array_equal(list(schema.read(table(take(column, rows)))), expected[:, rows])

    check()


def customers(rows, seed=0):
    generator = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "income": generator.lognormal(10, 1, rows),
            "height": generator.normal(170, 9, rows),
            "claims": generator.poisson(0.3, rows) * generator.lognormal(6, 1, rows),
            "bonus": np.where(generator.random(rows) < 0.7, np.nan, generator.normal(size=rows)),
            "plan": generator.choice(["basic", "plus", None], rows, p=[0.6, 0.3, 0.1]),
            "agent": [f"Agent {seed}-{i % 300}" for i in range(rows)],
            "joined": pd.Timestamp("2020-01-01") + pd.to_timedelta(1000 * seed + np.arange(rows), "D"),
            "meter": 2000.0 * seed + np.arange(rows) + 0.5,
        }
    )


SCHEMA = ParsedTable.read(customers(2000)).schema


def remarks(X):
    with warnings.catch_warnings(record=True, action="always") as caught:
        list(SCHEMA.read(X))
    assert all(each.filename == __file__ for each in caught)
    return [str(each.message) for each in caught]


@pytest.mark.parametrize(
    ("column", "change", "remark"),
    [
        ("income", lambda values: np.nan, "is missing in every row"),
        ("income", lambda values: 0, "is 0 in every row"),
        ("joined", lambda values: None, "is missing in every row"),
        ("plan", lambda values: None, "is missing in every row"),
        ("plan", lambda values: values.str[:2], "has no value that training had"),
        ("income", lambda values: values * 100, "is on another scale, with values far larger"),
        ("income", lambda values: values / 1000, "is on another scale, with values far smaller"),
        ("height", lambda values: values / 2.54, "is on another scale, with values far smaller"),
        ("claims", lambda values: values * 100, "is on another scale, with values far larger"),
    ],
)
def test_a_column_that_is_plainly_unlike_training_is_named(column, change, remark):
    X = customers(200, seed=1)
    X[column] = change(X[column])
    (message,) = remarks(X)
    assert f"Column {column!r} {remark}" in message
    assert message.count("Column") == 1
    assert not remarks(X[:5])


def test_one_warning_names_all_such_columns():
    (message,) = remarks(customers(50).assign(income=None, plan="gold"))
    assert re.findall(r"Column '(\w+)'", message) == ["income", "plan"]


def test_ordinary_batches_pass_in_silence():
    later = customers(2000, seed=1)
    batches = [later, later[later["bonus"].isna()], later[later["claims"] == 0], later.iloc[[0] * 30]]
    batches += [later.sample(20, random_state=seed) for seed in range(30)]
    for column in ("income", "height", "claims"):
        ordered = later.sort_values(column)
        batches += [ordered[:40], ordered[-40:], ordered[-400:]]
    assert not [remark for batch in batches for remark in remarks(batch)]

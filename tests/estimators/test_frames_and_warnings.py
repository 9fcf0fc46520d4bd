"""Frames of one row and of many, and the warnings about a batch that is itself wrong."""

import datetime

import fusedmlp as fm
import numpy as np
import pandas as pd
import polars as pl
import pytest
from problems import estimator, few_epochs, raw_problem
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_wine
from sklearn.utils import get_tags

pytestmark = few_epochs

X, Y = raw_problem("regression", 300)
FRAME = pd.DataFrame(X, columns=list("abcde"))
MIXED = FRAME.assign(d=FRAME.d > 0).astype({"a": np.int8, "b": np.float32})


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("convert", [pd.DataFrame, pd.DataFrame.convert_dtypes, pl.from_pandas])
@pytest.mark.parametrize("frame", [FRAME, MIXED, FRAME.astype(np.float32)], ids=["plain", "mixed", "float32"])
def test_a_few_rows_of_a_frame_are_read_as_an_array_is(frame, convert, rows):
    values, frame = frame.to_numpy(float), convert(frame)
    model = estimator("regression").fit(frame, Y)
    np.testing.assert_array_equal(
        model.predict(frame[:rows]), estimator("regression").fit(values, Y).predict(values[:rows])
    )
    with pytest.raises(ValueError, match="same order"):
        model.predict(frame[list("bacde")][:rows])


@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("convert", [pd.DataFrame, pd.DataFrame.convert_dtypes, pl.from_pandas])
@pytest.mark.parametrize("value", [np.nan, "text", datetime.datetime(2020, 1, 1), datetime.timedelta(1)])
def test_a_bad_cell_in_a_few_rows_is_named(value, convert, rows):
    model = estimator("regression").fit(MIXED, Y)
    with pytest.raises(fm.ArgumentError, match="olumn 'c'"):
        model.predict(convert(MIXED[:rows].assign(c=value)))


def warnings_of(call, *arguments):
    with pytest.warns(UserWarning) as caught:  # noqa: PT030
        call(*arguments)
    caught = [each for each in caught if each.category is UserWarning]
    assert {each.filename for each in caught} == {__file__}
    return [str(each.message) for each in caught]


@pytest.mark.parametrize("column", ["a", "b", "d"])
@pytest.mark.parametrize("change", [lambda x: x * 100, lambda x: x / 100, lambda x: 0 * x - 9e9])
@pytest.mark.parametrize("rows", [30, 300])
def test_a_column_on_another_scale_is_named(column, change, rows):
    model = estimator("regression").fit(FRAME, Y)
    (message,) = warnings_of(model.predict, FRAME.assign(**{column: change(FRAME[column])})[:rows])
    assert message.startswith(f"Column {column!r} of X is on another scale")


def test_images_that_were_not_divided_get_one_warning():
    images, labels = load_digits(return_X_y=True)
    (message,) = warnings_of(estimator("multiclass").fit(images / 16, labels).predict_proba, (images * 15).astype("u1"))
    assert "more of X is on another scale" in message


@pytest.mark.parametrize("load", [load_breast_cancer, load_digits, load_iris, load_wine])
def test_ordinary_batches_get_no_warning(load):
    table, labels = load(return_X_y=True)
    table = np.column_stack([table, np.arange(len(table))])
    model = estimator("multiclass").fit(table[::2], labels[::2])
    for order in (np.arange(len(table)), *np.argsort(table, axis=0, kind="stable").T):
        for rows in (order[:20], order[-20:]):
            assert len(model.predict(table[rows])) == 20


def test_faint_pixels_and_the_few_values_beside_a_sentinel_get_no_warning():
    generator = np.random.default_rng(0)
    days = np.where(np.arange(300) % 10 == 0, generator.integers(30, size=300), 999)
    model = estimator("regression").fit(np.column_stack([generator.integers(256, size=300), days]), Y)
    assert len(model.predict(np.column_stack([generator.integers(4, size=50), generator.integers(30, size=50)]))) == 50


def test_a_bare_array_and_an_index_in_another_order_are_named():
    model, y = estimator("regression").fit(FRAME, Y), pd.Series(Y)
    (message,) = warnings_of(model.score, X, Y)
    assert "does not have valid feature names" in message
    for call in (model.score, model.partial_fit, model.fit):
        (message,) = warnings_of(call, FRAME, y[::-1])
        assert "in another order" in message


def test_sparse_input_is_claimed_only_on_the_cpu():
    assert [get_tags(fm.MLPClassifier(device=device)).input_tags.sparse for device in ("cpu", "cuda")] == [True, False]


def test_a_label_written_as_a_float_is_named_beside_its_integer():
    with pytest.raises(UserWarning, match=r"'1' and '1\.0'"):
        fm.MLPClassifier().fit(np.eye(4), ["1", "1.0", "1.5", "10"])


def test_text_in_x_points_to_the_tabular_estimators():
    with pytest.raises(ValueError, match=r"'town'.*TabularRegressor"):
        fm.MLPRegressor().fit(pd.DataFrame({"town": ["a", "b"]}), [1, 2])

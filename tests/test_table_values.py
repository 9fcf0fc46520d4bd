"""What each kind of column is read as, and that every way of holding or writing it gives the same vectors."""

import datetime as dt
import io
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from fusedmlp._columns import Feature, ParsedTable, categories
from fusedmlp._errors import ArgumentError
from numpy.testing import assert_array_equal
from one_column import infer, read, table

nan = np.nan


def as_pandas(dtype):
    return lambda values: pd.Series(values, dtype=dtype)


def as_polars(dtype):
    return lambda values: pl.Series(values).cast(dtype)


def as_text(form, missing=None):
    return lambda values: [missing if value is None else form.format(value) for value in values]


# Short and long columns take different routes.
both_lengths = pytest.mark.parametrize("repeats", [2, 101])

INTEGERS = [
    list,
    pa.array,
    pl.Series,
    *map(as_pandas, [float, "float32", "Int64", "Float64", "int64[pyarrow]", "category", "Sparse[float]"]),
    *map(as_polars, [pl.Float32, pl.Int128, pl.Decimal(10, 2), pl.String]),
    *map(as_text, ["{}", "{:.1f}", "{:.2f}", "{:04}", " {}\N{NO-BREAK SPACE}", "{:e}"]),
    *(as_text("{}", gap) for gap in ["", " ", "NA", "n/a", "-", "?", "#N/A", "NULL", "nan"]),
    lambda values: [pd.NA if value is None else Decimal(value) for value in values],
]


@both_lengths
@pytest.mark.parametrize("hold", INTEGERS)
def test_numbers_in_any_type(hold, repeats):
    values = [3, None, -20, 100] * repeats
    expected = np.array(values, float)
    assert_array_equal(read(hold(values), forced=False), expected, strict=True)
    assert_array_equal(read([1.5, 2.5], hold(values)), expected, strict=True)


@both_lengths
@pytest.mark.parametrize("hold", INTEGERS)
def test_numbered_levels_in_any_type(hold, repeats):
    training = [3, 3, 3, 100, 100, None]
    assert read(training, hold([3, None, -20, 100] * repeats), True).tolist() == [2, 1, 0, 3] * repeats
    assert read(hold(training * repeats), [3.0, nan, -20, "100"], True).tolist() == [2, 1, 0, 3]


@both_lengths
@pytest.mark.parametrize(
    "hold",
    [
        list,
        pa.array,
        pl.Series,
        *map(as_pandas, ["boolean", "bool[pyarrow]"]),
        as_text("{}"),
        lambda values: ["" if value is None else str(value).upper() for value in values],
        lambda values: [{True: "WAHR", False: "FALSCH", None: "#NV"}[value] for value in values],
    ],
)
def test_booleans(hold, repeats):
    values = hold([True, None, False] * repeats)
    assert infer(values).kinds == {"x": "boolean"}
    assert_array_equal(read(values), [1, nan, 0] * repeats)
    assert_array_equal(read(np.array([0, 1]), values), [1, nan, 0] * repeats)
    assert read(["Yes", "Yes", "No", "No", None], values).tolist() == [3, 1, 2] * repeats


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["1,234.5", "2,000", "7"], [1234.5, 2000, 7]),
        (["1.234,5", "2.000", "7"], [1234.5, 2000, 7]),
        (["1,234,567", "2,000"], [1234567, 2000]),
        (["1.234.567", "2.000"], [1234567, 2000]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["1.234", "2.000"], [1.234, 2]),
        (["1\N{NARROW NO-BREAK SPACE}234,5", "2 000"], [1234.5, 2000]),
        (["1'234.5", "2\N{RIGHT SINGLE QUOTATION MARK}000"], [1234.5, 2000]),
        (["12,34,567.5", "1"], [1234567.5, 1]),
        (["\N{MINUS SIGN}3.5", "+2", ".5", "1E\N{MINUS SIGN}2"], [-3.5, 2, 0.5, 0.01]),
        (["\uff14\uff12\uff0e\uff15", "1"], [42.5, 1]),
        (["1,5E-03", "2"], [0.0015, 2]),
        (["$1,200.50", "-$3", "$-4", "($5.25)", "$(6)", "7"], [1200.5, -3, -4, -5.25, -6, 7]),
        (["3,50 €", "-4 €"], [3.5, -4]),
        (["12%", "7.5 %", "0", ""], [12, 7.5, 0, nan]),
        (["inf", "-Infinity", "$1"], [np.inf, -np.inf, 1]),
    ],
)
def test_numbers_as_people_write_them(texts, expected):
    assert infer(texts).kinds == {"x": "number as text"}
    assert_array_equal(read(texts), expected)
    assert_array_equal([read(texts, [text])[0] for text in texts], expected)


@pytest.mark.parametrize(
    ("training", "values", "message"),
    [
        (["2.5", "3,5", "1.234"], None, "'1.234' in row 2.*decimal"),
        ([1.5, 2.5], ["1,234"], "decimal"),
        (["1.5", "2.5"], ["1,234"], "decimal"),
        ([1.5, 2.5], ["1.234", "3,5"], "'1.234'.*decimal"),
        (["1,5", "2,5"], ["1.234", "3.5"], "'1.234'.*decimal"),
        ([1.5, 2.5], ["12%"], "percent"),
        (["1%", "2%"], np.array([0.12]), "percentages"),
        (["$1", "$2"], ["€3"], r"'€3'.*a number in '\$'"),
        (["1 kg", "2 kg"], ["3 lb"], "'3 lb'.*a number in 'kg'"),
        ([1.5, 2.5], ["3", "tall"], "'tall' in row 1.*a number"),
        ([1.5, 2.5], ["1_2"], "a number"),
        ([1.5, 2.5], np.array(["2024-01-01"], "M8[s]"), "a number"),
        (["01/02/2024", "03/04/2024"], None, "'01/02/2024'.*day or the month"),
        (["13/02/2024", "02/13/2024", "01/02/2024"], None, "day or the month"),
        (["2024-01-01", "2024-01-02"], ["13/02/2024", "01/02/2024"], "'01/02/2024'.*day or the month"),
        (["13/02/2024", "14/02/2024"], ["01/02/2024", "02/13/2024"], "day or the month"),
        (["24-01-15", "24-01-16", "24-02-03"], None, "year may come first"),
        ([f"2024-02-{day:02}" for day in range(1, 30)], ["2024-02-30"], "'2024-02-30'.*a date"),
        (["2024-01-01", "2024-01-02"], np.array([45000]), "a date"),
        (["2024-01-01", "2024-01-02"], ["2024-01-01T00:00Z"], "has a time zone"),
        (["2024-01-01T00:00Z", "2024-01-02T00:00Z"], np.array(["2024-01-01"], "M8[s]"), "no time zone"),
        (["10:00", "11:00"], np.array([3]), "a time"),
        (["a", "a", "b", "b"], np.array([2.0**60]), "last digits"),
    ],
)
def test_what_is_unclear_is_an_error_that_names_the_column(training, values, message):
    with pytest.raises(ArgumentError, match=f"Column 'x' of X .*{message}"):
        read(training, values)


def test_a_column_can_be_forced_either_way():
    typo = [*map(str, range(30)), "oops"]
    assert_array_equal(read(typo, ["3", "oops", "again"], forced=False), [3, nan, nan])
    assert infer(typo * 2, forced=True).features == (Feature("x", 33, 0),)
    with pytest.raises(ArgumentError, match="cannot be False"):
        infer(["a", "b"], forced=False)


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (np.arange(50), "number"),
        ([1, None, 1], "number"),
        (["2", "3", "5more"] * 9, "category"),
        (["1.2.10", "1.3.11"] * 2, "category"),
        (["1_2", "2_1"] * 2, "category"),
        (["a", None, "a"], "category"),
        (pd.Categorical([1, 2, 1, 2]), "category"),
        (pd.cut([1, 2, 8, 9], 2), "category"),
        (pl.Series(["1", "2"] * 2).cast(pl.Categorical), "category"),
        ([f"id-{i}" for i in range(100)], "ignored: identifier"),
        ([f"id-{i}" for i in range(100)] + ["id-1", None], "ignored: identifier"),
        (np.full(3, 2.5), "ignored: constant"),
        (["a", " a", "a "], "ignored: constant"),
        (["1", "1.0"], "ignored: constant"),
        (["01/02/2024"] * 3, "ignored: constant"),
        (np.full(3, nan), "ignored: empty"),
        ([None, "", " "], "ignored: empty"),
        (pl.Series([None, None]), "ignored: empty"),
        (pl.Series([None] * 300, dtype=pl.String), "ignored: empty"),
        (pd.Series([pd.NaT, pd.NaT]), "ignored: empty"),
    ],
)
def test_kinds(values, kind):
    if kind.startswith("ignored"):
        with pytest.raises(ArgumentError, match=rf"no column to learn from.*'x' \({kind}\)"):
            infer(values)
    else:
        assert infer(values).kinds == {"x": kind}


@both_lengths
@pytest.mark.parametrize(
    "hold",
    [
        list,
        pa.array,
        lambda values: pa.array(values).dictionary_encode(),
        *map(as_pandas, [None, "string[python]", pd.ArrowDtype(pa.string()), "category"]),
        *map(as_polars, [pl.String, pl.Categorical, pl.Binary, pl.Enum(["unused", "c", "b", "a"])]),
    ],
)
def test_levels_are_in_order_of_count_and_then_of_name(hold, repeats):
    values = ["b", "c", None, "a", "c"] * repeats
    for step in (1, -1):
        assert infer(hold(values[::step])).features == (Feature("x", 5, 0),)
        expected = np.array([4, 2, 1, 3, 2] * repeats, np.int32)
        assert_array_equal(read(hold(values[::step]), hold(values)), expected, strict=True)


def test_rare_unseen_and_missing_levels(monkeypatch):
    training = ["a"] * 4 + ["b"] * 3 + ["c"] * 2 + ["once"]
    assert read(training, ["a", "c", "once", "new", None, "NA"]).tolist() == [2, 4, 0, 0, 0, 0]
    assert read([*training, ""], ["new", None, "NA"]).tolist() == [0, 1, 1]
    monkeypatch.setattr(categories, "MAX_LEVELS", 2)
    assert read(training, ["a", "b", "c"]).tolist() == [2, 3, 0]


def test_a_word_for_missing_is_a_level_only_beside_another_kind_of_gap():
    assert read(["EU", "EU", "NA", "NA"], ["NA", None]).tolist() == [1, 1]
    assert read(["EU", "EU", "NA", "NA", None], ["NA", None]).tolist() == [3, 1]


def test_a_level_is_matched_loosely_only_if_one_fits():
    training = ["Café", "MB", "Mb", "007", "01", "1"] * 2
    codes = dict(zip(training, read(training), strict=True))
    assert len(set(codes.values())) == 6
    values = [" CAFE\N{COMBINING ACUTE ACCENT} ", "Mb ", "mb", 7, 1.0, "001"]
    assert read(training, values, True).tolist() == [codes["Café"], codes["Mb"], 0, codes["007"], codes["1"], 0]


@both_lengths
@pytest.mark.parametrize("hold", [pl.Series, pa.array, as_pandas("Int64"), as_text("{}")])
def test_long_identifiers_keep_their_digits(hold, repeats):
    big = 2**60
    values = hold([big, big + 1, big + 2, None] * repeats)
    assert read([big, big + 1] * 2, values, True).tolist() == [2, 3, 0, 0] * repeats


def test_fractions_and_dates_as_levels():
    assert read(np.array([0.1, 0.2] * 2, np.float32), [0.1, "0.20", "0,1"], True).tolist() == [2, 3, 2]
    days = np.array(["2024-01-31", "2024-02-01"] * 2, "M8[ns]")
    assert read(days, ["31/01/2024", dt.date(2024, 2, 1), "2024-03-01"], True).tolist() == [2, 3, 0]


@pytest.mark.parametrize(
    "training", [[1, 2], ["1%", "2%"], ["a", "b"] * 2, ["1:00", "2:00"], ["2024-01-01T00:00Z", "2024-01-02T00:00Z"]]
)
@pytest.mark.parametrize("gaps", [np.full(2, nan), [None, ""], pl.Series([None] * 2), pd.Series([pd.NaT] * 2)])
def test_an_empty_column_is_missing_whatever_type_it_was_given(training, gaps):
    schema = infer(training)
    for feature, vector in zip(schema.features, schema.read(table(gaps)), strict=True):
        assert_array_equal(vector, [0, 0] if feature.levels else [nan, nan])


MOMENTS = [dt.datetime(2024, 2, 29, 13, 45, 10), None, dt.datetime(1969, 3, 4)]
PARTS = [[1709214310, nan, -26179200], [49510, nan, 0], [3, nan, 1], [29, nan, 4], [60, nan, 63]]


@both_lengths
@pytest.mark.parametrize(
    "hold",
    [
        list,
        pa.array,
        *map(as_pandas, ["M8[s]", "M8[ns]", "timestamp[ms][pyarrow]"]),
        *map(as_polars, [pl.Datetime("ns"), pl.Datetime("ms"), pl.String]),
        *map(
            as_text,
            [
                "{:%Y-%m-%dT%H:%M:%S}",
                "{:%Y/%m/%d %H:%M:%S}",
                "{:%d.%m.%Y %H:%M:%S}",
                "{:%d/%m/%y %H:%M:%S}",
                "{:%m/%d/%Y %I:%M:%S %p}",
                "{:%d-%b-%y %H:%M:%S}",
                "{:%A, %B %d, %Y %H:%M:%S}",
            ],
        ),
    ],
)
def test_dates_in_any_type(hold, repeats):
    values = hold(MOMENTS * repeats)
    assert infer(values).kinds == {"x": "datetime"}
    assert_array_equal(list(infer(values).read(table(values))), np.tile(PARTS, repeats))
    assert_array_equal(list(infer(values).read(table(MOMENTS))), PARTS)


@pytest.mark.parametrize("hold", [list, pl.Series, pa.array, as_pandas("date32[pyarrow]"), as_pandas("period[D]")])
def test_only_the_parts_of_a_date_that_vary_are_features(hold):
    mondays = hold([dt.date(2024, 1, 1), dt.date(2024, 4, 1), None])
    assert [feature.name for feature in infer(mondays).features] == ["x (instant)", "x (day of year)"]
    assert_array_equal(list(infer(mondays).read(table(mondays))), [[1704067200, 1711929600, nan], [1, 92, nan]])


def test_the_order_of_day_and_month_is_remembered():
    assert read(["13/01/1970", "14/01/1970"], ["02/01/1970"]) == 86_400
    assert read(["01/13/1970", "01/14/1970"], ["02/01/1970"]) == 31 * 86_400


def test_an_instant_is_the_same_in_every_zone():
    utc = pd.Series(pd.to_datetime(["2024-03-31 00:30:00.123456", None, "2024-07-01 23:00:00.0"], utc=True))
    schema = infer(utc.dt.tz_convert("Europe/Paris"))
    expected = list(schema.read(table(utc)))
    assert_array_equal(expected[0], [1711845000.123456, nan, 1719874800])
    local = utc.dt.tz_convert("America/St_Johns")
    for values in (
        local,
        local.astype(object),
        local.dt.strftime("%d %b %Y %H:%M:%S.%f %z"),
        local.convert_dtypes(dtype_backend="pyarrow"),
        pl.from_pandas(local),
        pa.array(local),
    ):
        assert_array_equal(list(schema.read(table(values))), expected)


@pytest.mark.parametrize("hold", [list, pl.Series, pa.array, as_pandas("m8[ns]"), as_pandas("duration[s][pyarrow]")])
def test_durations(hold):
    values = hold([dt.timedelta(1, 7200), None, dt.timedelta(hours=-1)])
    assert infer(values).kinds == {"x": "time"}
    assert_array_equal(read(values), [93600, nan, -3600])
    texts = ["1 days 02:00:00", "26:00:00", "-1 days +23:00:00", "-1:00", "2 days"]
    assert read(values, texts).tolist() == [93600, 93600, -3600, -3600, 172800]


@pytest.mark.parametrize("hold", [list, pl.Series, pa.array, as_text("{:%H:%M}"), as_text("{:%I:%M %p}")])
def test_times_of_day(hold):
    assert_array_equal(read(hold([dt.time(0, 30), dt.time(12, 5), None, dt.time(23)])), [1800, 43500, nan, 82800])


CLEAN = "price,day,city,paid\n1234.5,2024-01-31,Köln,True\n,2024-02-01,Köln,\n-2,,Bonn,False\n2000,2024-03-02,Bonn,True"
SAVED = {
    "german": (
        "\ufeffprice;day;city;paid\r\n1.234,50 €;31.01.2024;Köln;WAHR\r\n#NV;01.02.2024;Köln;\r\n"
        "-2,00 €;;Bonn;FALSCH\r\n2.000 €;02.03.2024;Bonn;WAHR\r\n"
    ),
    "french": (
        "price;day;city;paid\n1\u202f234,5;31/01/2024;Ko\u0308ln;VRAI\n-;01/02/2024;Ko\u0308ln;\n"
        "\u22122;;Bonn;FAUX\n2\u00a0000;02/03/2024;Bonn;VRAI\n"
    ),
    "american": (
        'price,day,city,paid\n"$1,234.50 ",1/31/24,Köln,TRUE\n#DIV/0!,2/1/24,Köln,\n'
        '($2.00),,Bonn,FALSE\n"$2,000 ",3/2/24,Bonn,TRUE\n'
    ),
    "padded": CLEAN.replace(",", " , "),
}


@pytest.mark.parametrize("options", [{}, {"dtype": str, "keep_default_na": False}, {"dtype_backend": "pyarrow"}])
@pytest.mark.parametrize("locale", SAVED)
def test_files_as_spreadsheets_save_them(locale, options):
    clean = pd.read_csv(io.StringIO(CLEAN))
    expected = list(ParsedTable.read(clean).schema.read(clean))
    assert_array_equal(expected[0], [1234.5, nan, -2, 2000])
    saved = pd.read_csv(io.StringIO(SAVED[locale]), sep=";" if ";" in SAVED[locale] else ",", **options)
    schema = ParsedTable.read(saved).schema
    assert_array_equal(list(schema.read(saved)), expected)
    assert_array_equal(list(schema.read(clean)), expected)
    assert_array_equal(np.hstack([list(schema.read(saved[i : i + 1])) for i in range(4)]), expected)


@pytest.mark.parametrize(
    ("number", "rounded"),
    [
        pytest.param(10**400, np.inf, id="int"),
        pytest.param(-(10**5000), -np.inf, id="int too long to print"),
        pytest.param(Decimal("1e999999999"), np.inf, id="Decimal"),
        pytest.param(Decimal("sNaN"), nan, id="signalling NaN"),
        pytest.param(Fraction(-(10**400), 3), -np.inf, id="Fraction"),
        pytest.param(Fraction(1, 10**400), 0, id="tiny Fraction"),
        pytest.param(np.finfo(np.longdouble).max, float(np.finfo(np.longdouble).max), id="long double"),
    ],
)
def test_a_number_beyond_floats_is_the_float_that_it_rounds_to(number, rounded):
    def rows(cell):
        others = ({"amount": i / 7, "shop": "abc"[i % 3], "vector": [i % 5, i / 3]} for i in range(250))
        return [{"amount": cell, "shop": cell, "vector": [cell, 1]}, *others]

    parsed, expected = (np.array(ParsedTable.read(rows(each), None).vectors) for each in (number, rounded))
    assert_array_equal(parsed, expected)
    assert_array_equal(expected[0, 0], rounded)
    schema, frame = ParsedTable.read(rows(number), None).schema, pd.DataFrame(rows(number), dtype=object)
    for X in (rows(number), frame, frame[:9]):
        assert_array_equal(list(schema.read(X)), expected[:, : len(X)])
    for X in (rows(number)[0], frame[:1]):
        assert_array_equal(schema.read(X).only_row(), expected[:, 0])

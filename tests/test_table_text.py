"""Numbers, dates and times inside text: what they are read as, and what is left as a label."""

import datetime as dt
import re

import numpy as np
import pandas as pd
import pytest
from babel.dates import format_date
from fusedmlp._columns import ParsedTable, read_target
from fusedmlp._errors import ArgumentError
from fusedmlp._file import columns
from fusedmlp._file.fields import Fields
from fusedmlp._file.upgrade.columns import from_version_1
from numpy.testing import assert_allclose, assert_array_equal
from one_column import infer, read, read_all, table

nan = np.nan
AMOUNTS = np.arange(30, 6000, 97)
DAYS = [dt.datetime(2019, 1, 13) + dt.timedelta(17 * i) for i in range(40)]


def seconds(moments):
    return [(moment - dt.datetime(1970, 1, 1)).total_seconds() for moment in moments]


@pytest.mark.parametrize(
    "form",
    [
        *("{} kg", "{}hp", "{:,}", "${:,}", "{:,} sq. ft.", "Rs. {}", "INR {}", "{}°C", "{} m2", "{}/10000", "~{}"),
        *("{} l/100km", "about {}", "({})", "{},-", "{}円", "{:05}", "{} min", "{}m", "{:.3e} mol"),
    ],
)
def test_one_unit_leaves_the_number_as_it_is_written(form):
    texts = [form.format(amount) for amount in AMOUNTS]
    assert infer(texts).kinds == {"x": "number as text"}
    assert_array_equal(read(texts), AMOUNTS)
    assert_array_equal(read(texts, AMOUNTS), AMOUNTS)
    assert_array_equal(read_target("y", texts)[0], AMOUNTS)


@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["950", "1.5k", "2M", "3 bn"], [950, 1500, 2e6, 3e9]),
        (["€0", "€1.5m", "€2m"], [0, 1.5e6, 2e6]),
        (["$1.5K", "$20K"], [1500, 20_000]),
        (["Rs 45 Lakh", "Rs 1.5 Cr"], [45e5, 1.5e7]),
        (["$5.50 CR", "$7 CR"], [5.5, 7]),
        (["999 views", "1.5K views"], [999, 1500]),
        (["5 m", "7", "2 m"], [5, 7, 2]),
        (["2h 50m", "19h", "5m", "1 day 2 hrs"], [10_200, 68_400, 300, 93_600]),
        (["2 years 6 months", "1 yr", "3 days"], [913.125, 365.25, 3]),
        (["500 g", "1,5 kg", "250mg"], [500, 1500, 0.25]),
        (["512 MB", "2GB"], [512e6, 2e9]),
        (["CHF-5", "CHF 6", "7.50-"], [-5, 6, -7.5]),
        (["1 bedroom", "2 Bedrooms"], [1, 2]),
        (["1,234", "999"], [1234, 999]),
        ([f"{i}.250" for i in range(1, 11)] + ["75", "999"], [*range(1250, 11_000, 1000), 75, 999]),
        (["1.5", "#¡NUM!", "#WERT!", "#ДЕЛ/0!", "####", "2"], [1.5, nan, nan, nan, nan, 2]),
        (["59:30", "1:02:10", "48:00"], [3570, 3730, 2880]),
        (["13:45", "13:45:10", "09:00"], [49_500, 49_510, 32_400]),
        (["1:23.5", "0:59.25"], [83.5, 59.25]),
        (["12:45:34 EST", "01:00:00 EDT"], [45_934, 3600]),
    ],
)
def test_mixed_ways_to_write_one_quantity(texts, expected):
    assert_allclose(read(texts), expected)
    assert_allclose([read(texts, [text])[0] for text in texts], expected)
    assert_allclose(read_target("y", pd.Series(texts))[0], expected)


def test_numbers_come_with_the_text_round_them():
    training = [*map(str, range(40)), *["<5", "> 50", "10 - 20", "never"] * 5]
    assert infer(training).kinds == {"x": "number with text"}
    first, second, forms = read_all(training, ["7", 7.5, "< 2", ">60", "-3-4", "Never", None, "9 or so"])
    assert_array_equal(first, [7, 7.5, 2, 60, -3, nan, nan, 9])
    assert_array_equal(second, [nan, nan, nan, nan, 4, nan, nan, nan])
    levels = (None, None, *infer(training).columns[0].forms.levels)
    assert [levels[code] for code in forms] == ["#", "#", "<#", ">#", "#-#", "never", None, None]


@pytest.mark.parametrize("repeats", [1, 4])
@pytest.mark.parametrize(
    "spell",
    [
        lambda i: f"{i}.{i % 9}.{i % 20}",
        lambda i: f"{i}.{i % 9}.0-rc{i % 2}",
        lambda i: f"{i}-{(i + 1) % 100:02}",
        lambda i: f"FY{i}/{i + 1}",
        lambda i: f"{i}.0.{3 * i}.{i % 7}",
    ],
)
def test_versions_and_seasons_keep_their_order(spell, repeats):
    firsts = np.arange(1950, 2020).repeat(repeats)
    assert_array_equal(read_all(list(map(spell, firsts)), [spell(1999), spell(2031)])[0], [1999, 2031])


def test_a_few_strays_in_training_make_such_cells_missing():
    numbers = [*map(str, range(40)), "5O1", "7 lb", "<3"]
    assert_array_equal(read(numbers)[-4:], [39, nan, nan, 3])
    assert_array_equal(read([f"{day:%Y-%m-%d}" for day in DAYS] + ["TBD"] * 9, ["soon", "1970-01-02"]), [nan, 86_400])


@pytest.mark.parametrize(
    ("form", "levels", "kind"),
    [
        ("{:05}", 100, "category"),
        ("Shop {}", 100, "category"),
        ("A{}", 100, "category"),
        ("12-{}", 100, "category"),
        ("{}-{} staff", 6, "category"),
        ("INV-{:05}", 400, "ignored: identifier"),
        ("user {}", 400, "ignored: identifier"),
        ("p{}@example.org", 350, "ignored: identifier"),
        ("10.0.{}.{}", 400, "ignored: identifier"),
    ],
)
def test_codes_are_no_measurements(form, levels, kind):
    X = pd.DataFrame({"x": [form.format(i % levels, i % levels + 5) for i in range(400)], "other": np.arange(400.0)})
    assert ParsedTable.read(X).schema.kinds["x"] == kind


@pytest.mark.parametrize(
    "form",
    [
        *("%a %b %d %H:%M:%S %Y", "%Y-%m-%d %H:%M:%S EST", "%a %b %d %H:%M:%S PDT %Y", "%d%b%Y:%H:%M:%S"),
        *("%B %d, %Y at %I:%M %p", "%d.%m.%Y %H:%M Uhr", "%Y%m%dT%H%M%S", "%Y-%b-%d", "%B %d, %Y (United States)"),
        *("de", "fr", "es", "pt", "it", "pl", "ru", "tr", "fi", "hu", "ja", "ko"),
    ],
)
def test_dates_in_other_forms_and_languages(form):
    if "%" in form:
        spellings = [[day.strftime(form) for day in DAYS]]
    else:
        widths = ("medium", "long" if form == "ja" else "full")
        spellings = [[format_date(day, width, form) for day in DAYS] for width in widths]
    for texts in spellings:
        assert_array_equal(read(texts), seconds(DAYS))


@pytest.mark.parametrize(
    ("period", "form"),
    [("W", None), ("Q", None), ("M", None), ("Q", "Q%q %Y"), ("M", "%B %Y"), ("M", "%b-%y"), ("M", "%m/%Y")],
)
def test_a_period_is_read_as_its_start(period, form):
    periods = pd.Series(DAYS).dt.to_period(period)
    assert_array_equal(read(periods.dt.strftime(form) if form else periods), seconds(periods.dt.start_time))


@pytest.mark.parametrize("hold", [int, float, str])
def test_days_packed_into_numbers(hold):
    days = pd.Series([hold(f"{day:%Y%m%d}") for day in DAYS] + [None])
    assert_array_equal(read(days), [*seconds(DAYS), nan])
    for form in (pd.Series(DAYS), [f"{day:%Y-%m-%d}" for day in DAYS]):
        assert_array_equal(read(days, form), seconds(DAYS))
    assert infer(pd.concat([days, pd.Series([hold(20190230)])])).kinds["x"].startswith("number")


def test_british_time_is_read_by_the_clock():
    assert read(["1970-01-01 12:00 GMT", "1970-01-02 12:00 BST"]).tolist() == [43_200, 129_600]


def test_labels_that_look_like_numbers_take_a_new_one():
    assert_array_equal(read(["2WD", "4WD"] * 10, ["4wd", "AWD"]), [4, nan])
    assert infer(["<5", ">5"] * 3).kinds == {"x": "category"}


def test_other_words_make_a_date_a_label():
    assert infer([f"{event} {day:%b %Y}" for event in ("Sale", "Fair") for day in DAYS] * 2).kinds == {"x": "category"}
    levels = ["5 May 2020 sale", "6 May 2020"] * 2
    assert read(levels, ["5 May 2020 fair", "2020-05-06"], forced=True).tolist() == [0, 3]


@pytest.mark.parametrize(
    ("training", "values", "expected"),
    [
        (["01/02/1970", "03/02/1970", "-"], None, [31 * 86_400, 33 * 86_400, nan]),
        (["24-01-15", "24-01-16", "24-02-03"], None, [1705276800, 1705363200, 1706918400]),
        (["1970-01-01T00:00Z", "1970-01-02T00:00Z"], ["1970-01-03 00:00"], [172_800]),
        ([1.5, 2.5], ["1,234", 5.5, None], [1234, 5.5, nan]),
        ([1.5, 2.5], ["12%", None], [12, nan]),
        (["1%", "2%", "3", None], None, [1, 2, 3, nan]),
    ],
)
def test_the_advice_can_be_pasted(training, values, expected):
    with pytest.raises(ArgumentError) as refusal:
        read(training, values)
    scope = {"pd": pd, "X": table(values or training)}
    exec(re.search(r"X\['x'\] = .*", str(refusal.value))[0], scope)
    assert_array_equal(read(training, scope["X"]["x"]) if values else read(scope["X"]["x"]), expected)


def test_the_advice_about_a_stray_can_be_pasted():
    with pytest.raises(ArgumentError) as refusal:
        read([1.5, 2.5], ["3", "tall"])
    choice = eval(re.search(r"categorical_features=({.*})", str(refusal.value))[1])
    assert_array_equal(next(iter(ParsedTable.read(table([1.5, 2.5]), choice).schema.read(table(["tall"])))), [nan])


@pytest.mark.parametrize(
    "values", [["1", "two"], ["a", "b"], ["1-2", "3-4"], ["1 kg", "2 lb"], ["2024-01-31"], ["5", "▼5", "6"]]
)
def test_a_target_that_is_no_amount_is_refused(values):
    with pytest.raises(ArgumentError, match=r"^y holds .* where a number.* is expected\. Correct it\.$"):
        read_target("y", values)


def test_a_target_may_have_gaps_or_a_type():
    assert_array_equal(read_target("y", [None, "n/a"])[0], [nan, nan])
    assert_array_equal(read_target("y", np.array([1, 2]))[0], [1, 2])
    assert_array_equal(read_target("y", ["1 day", "3 days"])[0], [1, 3])
    assert_array_equal(read_target("y", pd.Series(pd.to_timedelta([1, None], "h")))[0], [3600, nan])


@pytest.mark.parametrize("piece", ["7", "1,", "1 ", "(", "#", "a ", "12:", "2024-"])
def test_a_long_cell_is_never_parsed(piece):
    # A parser that backtracks would take hours over it.
    cell = piece * 300_000 + "x"
    for training in (["1 kg", "2 kg"], ["a", "b"] * 2, ["2024-01-01", "2024-01-02"], ["1:00", "2:00"]):
        forced = training[0] == "a"
        assert_array_equal(read([*training, cell], [cell], forced), [0] if forced else [nan])


@pytest.mark.parametrize(
    ("column", "readings"),
    [
        (
            {"type": "number", "kind": "number", "decimal": ".", "unit": "US$", "lenient": False},
            {"US$1,234.50": 1234.5, "(US$ 5)": -5, "US$(5.)": -5, "- 7": -7, "12,34,567": 1234567, "1'000": 1000},
        ),
        (
            {"type": "number", "kind": "number", "decimal": ",", "unit": "kr.", "lenient": False},
            {"1.234": 1234, "kr. -1 234,5": -1234.5, ",5 kr.": 0.5, "1,5E-03": 0.0015, "WAHR": 1, "k.A.": nan},
        ),
        (
            {"type": "number", "kind": "number", "decimal": "", "unit": "", "lenient": True},
            {"1.234": 1.234, "CHF-5": -5, "7 €": 7, "7 kg": nan, "-inf": -np.inf, "(2019)": -2019},
        ),
        (
            {"type": "datetime", "parts": ["instant"], "aware": False, "order": "month first", "lenient": False},
            dict.fromkeys(["1/2/70", "Fri, 2nd January 1970", "02-Jan-70", "Jan. 2, 1970", "1970.1.2"], 86_400),
        ),
        (
            {"type": "datetime", "parts": ["instant"], "aware": True, "order": "day first", "lenient": False},
            dict.fromkeys(["2. 1. 1970, 1:00 a.m. GMT+1", "02jan70 00:00 GMT", "1970-01-01T20:30-0330"], 86_400),
        ),
        ({"type": "duration", "lenient": False}, {"59:30": 214_200, "1 day, 1:00:00": 90_000, "1:45 PM": 49_500}),
        (
            {"type": "category", "levels": ["318 kg", "007", "(0.0, 18.0]"], "has_missing": True},
            {"318 KG": 2, "7": 3, "(0, 18]": 4, "318": 0, "n/a": 1},
        ),
    ],
)
def test_a_column_of_format_1_reads_its_spellings_as_it_did(column, readings):
    feature = {"type": "embedded", "levels": 5}
    if column["type"] != "category":
        feature = {"type": "numeric", "median": 0.0, "spread": 1.0, "flags_gaps": False}
        feature |= dict.fromkeys(("knots", "ranks"), np.empty(0))
    tree = {"stages": [], "feature_names": ["x"], "columns": [column], "features": [feature]}
    schema, _ = columns.build(Fields(from_version_1(tree)))
    assert_array_equal(next(iter(schema.read(table(list(readings))))), list(readings.values()))

"""Row numbers and identifiers are no features, and nothing that is kept of a column belongs to one row."""

import numpy as np
import pandas as pd
import pytest
from fusedmlp._columns import ParsedTable, drop_identifiers
from fusedmlp._errors import ArgumentError
from fusedmlp._tabular.features import Features, Numeric
from hypothesis import given, settings
from hypothesis import strategies as st

ROWS = 1200
A, B, NOISE = np.random.default_rng(0).normal(size=(3, ROWS))
COUNT, SHUFFLED = np.arange(ROWS), np.random.default_rng(1).permutation(ROWS)
PERSON = COUNT % 300
OWN = np.random.default_rng(2).normal(size=(4, 300))[:, PERSON]  # what is fixed for each person
USUAL = 3 * A * B + 2 * A + NOISE / 2


def screened(name, values, y, choice=None, **more):
    table = ParsedTable.read(pd.DataFrame({name: values, "a": A, "b": B, **more}), choice)
    table = drop_identifiers(table, y if y.dtype.kind == "i" else y[:, np.newaxis], np.ones(ROWS))
    assert len(table.vectors) == len(table.schema.features) == len(table.schema.profiles)
    return table


@pytest.mark.parametrize(
    ("name", "values", "y", "kind"),
    [
        ("Unnamed: 0", COUNT % 400, COUNT + NOISE, "ignored: row number"),
        ("Unnamed: 3", COUNT % 400, USUAL, "number"),
        ("PassengerId", SHUFFLED * 977, SHUFFLED + NOISE, "ignored: row number"),
        ("Sr. No.", COUNT.astype(str), COUNT + NOISE, "ignored: row number"),
        ("", COUNT, COUNT + NOISE, "ignored: row number"),
        ("Zeile", 3 * SHUFFLED + 10_000, SHUFFLED * 3 // ROWS, "ignored: row number"),
        ("ref", COUNT, np.sort(USUAL), "ignored: row number"),
        ("ref", COUNT, USUAL, "ignored: row number"),
        ("Tag", COUNT, np.sin(COUNT / 20) + NOISE, "number"),
        ("day", COUNT, np.sort(USUAL), "number"),
        ("price", SHUFFLED * 977, np.sort(USUAL)[SHUFFLED], "number"),
        ("age", PERSON, USUAL, "number"),
        ("phone", [f"555-{i % 97}-{7 * i}" for i in SHUFFLED], USUAL, "ignored: identifier"),
        ("load", [f"approx {37 * i}" for i in SHUFFLED], SHUFFLED / 300 + NOISE, "number as text"),
    ],
)
def test_counters(name, values, y, kind):
    assert screened(name, values, y).schema.kinds[name] == kind


def test_a_counter_can_be_kept_or_be_all_there_is():
    assert screened("id", COUNT, USUAL, {"id": False}).schema.kinds["id"] == "number"
    arguments = (COUNT[:, np.newaxis] * 2.0, np.ones(ROWS))
    assert drop_identifiers(ParsedTable.read(COUNT[:, np.newaxis]), *arguments).schema.kinds == {0: "number"}
    with pytest.raises(ArgumentError, match=r"'id' \(ignored: row number\); 'same' .*={'id': False}"):
        drop_identifiers(ParsedTable.read(pd.DataFrame({"id": COUNT, "same": 1})), *arguments)


NAMES = [f"C{i}" for i in PERSON]


@pytest.mark.parametrize(
    ("values", "y", "more", "kind"),
    [
        (NAMES, USUAL, {}, "ignored: identifier"),
        (NAMES, (USUAL > 0).astype(int), {}, "ignored: identifier"),
        (pd.Categorical(NAMES), USUAL, {}, "ignored: identifier"),
        (PERSON, USUAL, {}, "ignored: identifier"),
        (NAMES, USUAL + OWN[0] / 2, {}, "category"),
        (NAMES, (USUAL + 2 * OWN[0] > 0).astype(int), {}, "category"),
        (NAMES, USUAL + OWN[0], {"c": OWN[1], "d": OWN[2], "e": OWN[3]}, "ignored: identifier"),
        ([f"{name}@example.org" for name in NAMES], USUAL + OWN[0], {}, "ignored: identifier"),
    ],
)
def test_a_repeated_identifier_is_kept_only_for_what_it_alone_says(values, y, more, kind):
    table = screened("customer_id", values, y, **more)
    assert table.schema.kinds["customer_id"] == kind
    if kind != "category":
        assert len(set(zip(table.identifiers[0], PERSON, strict=True))) == len(set(table.identifiers[0])) == 300
        assert screened("customer_id", values, y, ["customer_id"], **more).schema.kinds["customer_id"] == "category"


def test_levels_that_may_name_people_are_kept_as_hashes():
    table = screened("customer", NAMES, USUAL + OWN[0])
    column = table.schema.columns[0]
    assert len(column.levels) == 300
    assert set(NAMES).isdisjoint(column.levels)
    assert [column.code(name.lower()) for name in NAMES] == table.vectors[0].tolist()
    assert np.mean([column.code(f"D{i}") > 0 for i in range(2000)]) < 0.002
    assert set(screened("customer", NAMES, USUAL + OWN[0], ["customer"]).schema.columns[0].levels) == set(NAMES)
    states = [f"S{i % 50}" for i in PERSON]
    assert set(screened("state", states, USUAL + PERSON % 50).schema.columns[0].levels) == set(states)


def test_of_an_identifier_with_gaps_only_the_gaps_are_kept():
    table = screened("cabin", [None if i % 3 else f"berth {chr(0x4E00 + i // 6)}" for i in COUNT], USUAL)
    assert table.schema.columns[0].levels == ()
    np.testing.assert_array_equal(table.vectors[0], COUNT % 3 > 0)


@settings(max_examples=60, deadline=None)
@given(st.integers(1, 300), st.integers(1, 8), st.sampled_from([0, 4e10]), st.integers(0, 2**32))
def test_no_number_of_a_row_is_kept(count, repeats, offset, seed):
    values = np.repeat(offset + np.random.default_rng(seed).lognormal(15, 2, count), repeats)
    numeric = Numeric.learn(values, np.ones(len(values)))
    (profile,) = ParsedTable.read(np.append(values, np.nan)[:, np.newaxis]).schema.profiles
    assert not np.isin([numeric.median, numeric.spread, *numeric.knots, *profile.sizes], values).any()
    if count > 2:
        ranks = Features((numeric,)).matrix([np.unique(values)], len(np.unique(values)))[:, -1]
        assert (np.diff(ranks) > 0).mean() > 0.98
        assert abs(ranks.mean()) < 0.25


@pytest.mark.parametrize(
    "values", [[0, 5e-324, 1, np.inf], [1, np.nextafter(1, 2), np.nextafter(1, 0)], [*range(30), -np.inf, 1e308]]
)
def test_extreme_numbers_give_finite_features(values):
    values = np.array(values, float)
    numeric = Numeric.learn(values, np.ones(len(values)))
    assert np.isfinite(
        [
            numeric.median,
            numeric.spread,
            *numeric.knots,
        ]
    ).all()
    assert np.isfinite(Features((numeric,)).matrix([values], len(values))).all()

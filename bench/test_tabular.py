"""The tabular estimators beside CatBoost, on the folder that ``--tables`` names."""

import math

import pytest

# tables.py describes the splits and their metrics.
SUITES = {"four_fifths": "tabular", "thirds": "tabular thirds"}


@pytest.mark.parametrize("contender", ["CatBoost", "fast", "default", "best"])
def test_tabular(arena, record, pytestconfig, table, contender):
    split = pytestconfig.getoption("split")
    keywords = {"contender": contender, "folder": pytestconfig.getoption("tables"), "entry": table}
    process = "CatBoost" if contender == "CatBoost" else "fusedmlp tabular"
    seconds, errors = arena.worker(process).ask("call", f"tabular.{split}", keywords)
    assert all(map(math.isfinite, errors.values()))
    record(table["name"], contender, [seconds], suite=SUITES[split], credit=table["credit"], **errors)

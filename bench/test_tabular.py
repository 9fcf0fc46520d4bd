"""The tabular estimators beside CatBoost, on the folder that ``--tables`` names."""

import math

import pytest

CONTENDERS = {"CatBoost": ("tabular.catboost", {})} | {
    effort: ("tabular.ours", {"effort": effort}) for effort in ("fast", "default", "best")
}


@pytest.mark.parametrize("contender", CONTENDERS)
def test_tabular(arena, record, pytestconfig, table, contender):
    path, options = CONTENDERS[contender]
    seconds, errors = arena.worker(path).ask(
        "call", path, {"folder": pytestconfig.getoption("tables"), "entry": table} | options
    )
    assert all(map(math.isfinite, errors.values()))
    record(table["name"], contender, [seconds], suite="tabular", credit=table["credit"], **errors)

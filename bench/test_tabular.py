"""The tabular estimators beside CatBoost, on the folder that ``--tables`` names."""

import math

import numpy as np
import pytest
from arena import Entry
from libraries import OURS

# tables.py describes the splits and their metrics.
SUITES = {"four_fifths": "tabular", "thirds": "tabular thirds"}


@pytest.mark.parametrize("contender", ["CatBoost", "fast", "default", "best"])
def test_tabular_fit(arena, record, pytestconfig, table, contender):
    split = pytestconfig.getoption("split")
    keywords = {"contender": contender, "folder": pytestconfig.getoption("tables"), "entry": table}
    process = "CatBoost" if contender == "CatBoost" else "fusedmlp tabular"
    seconds, errors = arena.worker(process).ask("call", f"tabular.{split}", keywords)
    assert all(map(math.isfinite, errors.values()))
    record(table["name"], contender, [seconds], suite=SUITES[split], credit=table["credit"], **errors)


@pytest.mark.parametrize("library", [OURS, "CatBoost"])
@pytest.mark.parametrize("form", ["dict", "list", "frame", "text", "categories"])
def test_tabular_prediction(contest, record, pytestconfig, table, form, library):
    folder, models = map(pytestconfig.getoption, ("tables", "models"))
    keywords = {"folder": folder, "name": table["name"], "models": models, "form": form}
    entries = {
        OURS: Entry("fusedmlp tabular", "tabular.predict", keywords | {"contender": "default"}),
        "CatBoost": Entry("CatBoost", "tabular.predict", keywords | {"contender": "CatBoost"}),
    }
    timing = contest(f"{table['name']} {form}", library, entries, 15, 0.5, with_peers=False)
    assert np.isfinite(timing.first_result).all()
    record(
        f"{table['name']} {form}", library, timing.seconds, suite="tabular prediction", table=table["name"], form=form
    )

"""An estimator's scaling of X or y in a file, with the statistics from which later calls renew it."""

from typing import Any

import numpy as np

from fusedmlp._estimators.placeholders import MOST_CANDIDATES, Candidates
from fusedmlp._estimators.scaling import Scaling
from fusedmlp._estimators.standardizer import Standardizer
from fusedmlp._estimators.survey import Survey
from fusedmlp._file.fields import Fields

_SUMS = ("pivot", "reach", "factor", "first_moment", "second_moment", "moving_weight", "outlying_weight", "streak")


def describe(standardizer: Standardizer) -> dict[str, Any] | None:
    """Return a scaling's fields, or None if nothing is standardised."""
    if (survey := standardizer.survey) is None:
        return None
    return {
        "offset": standardizer.scaling.offset,
        "scale": standardizer.scaling.scale,
        "every_column": bool(standardizer.every_column),
        "centres": bool(standardizer.centres),
        "first_rows": standardizer.first_rows,
        "rows": int(survey.rows),
        "weight": float(survey.weight),
        **dict(zip(_SUMS, survey.sums, strict=True)),
        **({"placeholders": standardizer.scaling.placeholders} if len(standardizer.scaling.placeholders) else {}),
        **(
            dict(zip(("candidates", "credits"), standardizer.candidates, strict=True))
            if standardizer.candidates
            else {}
        ),
    }


def build(fields: Fields | None, columns: int, *, is_target: bool) -> Standardizer:
    """Undo `describe`."""
    if fields is None:
        return Standardizer.start(columns, False, is_target=is_target)
    offset, scale = (fields.array(name, np.float64, (columns,)) for name in ("offset", "scale"))
    placeholders = None
    if "placeholders" in fields:
        placeholders = fields.array("placeholders", np.float32, (None, columns), finite=False)
    with np.errstate(all="ignore"):
        if not ((scale > 0) & np.isfinite(1 / scale)).all():
            raise ValueError(f"{fields.name('scale')} must be above 0.")
        scaling = Scaling(offset, scale, placeholders)
    sums = np.array([fields.array(name, np.float64, (columns,), finite=False) for name in _SUMS])
    first_rows = None
    if fields.get("first_rows") is not None:
        first_rows = fields.array("first_rows", np.float64, (None, columns + 1))
    survey = Survey(sums, fields.get("weight", float), fields.integer("rows"))
    candidates = None
    if "candidates" in fields:
        shape = MOST_CANDIDATES, columns
        values = fields.array("candidates", np.float32, shape, finite=False)
        candidates = Candidates(values, fields.array("credits", np.float64, shape))
    every_column, centres = fields.get("every_column", bool), fields.get("centres", bool)
    return Standardizer(scaling, survey, every_column, is_target, centres, first_rows, candidates)

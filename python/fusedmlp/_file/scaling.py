"""An estimator's scaling of X or y in a file, with the statistics from which later calls renew it."""

from typing import Any

import numpy as np

from fusedmlp._estimators.scaling import Scaling
from fusedmlp._estimators.standardizer import Standardizer
from fusedmlp._estimators.survey import Survey
from fusedmlp._file.fields import Fields

_STATISTICS = ("mean", "squares", "low", "high", "weight_at_low", "weight_at_high", "weight_at_zero")


def describe(standardizer: Standardizer) -> dict[str, Any] | None:
    """Return a scaling's fields, or None if nothing is standardised."""
    if (survey := standardizer.survey) is None:
        return None
    return {
        "offset": standardizer.scaling.offset,
        "scale": standardizer.scaling.scale,
        "every_column": bool(standardizer.every_column),
        "centres": bool(standardizer.centres),
        "guessed": standardizer.guessed,
        "outgrown": standardizer.outgrown,
        "next_review": int(standardizer.next_review),
        "rows": int(survey.rows),
        "weight": float(survey.weight),
        **dict(zip(_STATISTICS, survey.sums[:, : survey.columns], strict=True)),
    }


def build(fields: Fields | None, columns: int, *, is_target: bool) -> Standardizer:
    """Undo `describe`."""
    if fields is None:
        return Standardizer.start(columns, False, is_target=is_target)
    offset, scale = (fields.array(name, np.float64, (columns,)) for name in ("offset", "scale"))
    with np.errstate(all="ignore"):
        if not ((scale > 0) & np.isfinite(1 / scale)).all():
            raise ValueError(f"{fields.name('scale')} must be above 0.")
        scaling = Scaling(offset, scale)
    survey = Survey.empty(columns)
    survey.sums[:, :columns] = [fields.array(name, np.float64, (columns,), finite=False) for name in _STATISTICS]
    survey.rows, survey.weight = fields.integer("rows"), fields.get("weight", float)
    return Standardizer(
        scaling,
        guessed=fields.array("guessed", bool, (columns,)),
        outgrown=fields.array("outgrown", bool, (columns,)),
        survey=survey,
        every_column=fields.get("every_column", bool),
        is_target=is_target,
        centres=fields.get("centres", bool),
        next_review=fields.integer("next_review"),
    )

"""Noticing a batch in which a column is plainly on another scale than in training."""

import numpy as np

from fusedmlp._errors import warn_caller
from fusedmlp._estimators.survey import Survey
from fusedmlp._estimators.table import Table, as_floats
from fusedmlp._native.runtime import find_off_scale

FEWEST_ROWS = 20  # A smaller batch can be odd by chance, and is not judged.
_SAMPLE_ROWS = 64
_MOST_NAMED = 5


def warn_of_other_scales(table: Table, survey: Survey | None) -> None:
    """Judge a dense batch on the host by some of its rows."""
    if survey is None or table.is_sparse or table.on_gpu is not None:
        return
    every = table.shape[0] // _SAMPLE_ROWS | 1
    rows = table.take(np.arange(0, table.shape[0], every)) if table.matrix is None else table.matrix[::every]
    names = []
    for column in find_off_scale(rows := as_floats(rows), survey.bounds):
        steps, (pivot, _, longest) = np.diff(rows[:, column]), survey.bounds[column]
        # One end of a sorted table is ordinary, and so is a value that is held fixed, unless it is far off.
        if steps.min() < 0 < steps.max() or (not steps.any() and abs(rows[0, column] - pivot) > longest):
            names.append(repr(column if table.frame is None else table.frame.columns[column]))
    if names:
        more = f" and {len(names) - _MOST_NAMED} more" * (len(names) > _MOST_NAMED)
        subject = f"Column {names[0]}" if len(names) == 1 else f"Each of the columns {', '.join(names[:_MOST_NAMED])}"
        warn_caller(
            f"{subject}{more} of {table.name} is on another scale than in training, so the predictions may be poor. "
            "Check its units, and that it was prepared in the same way."
        )

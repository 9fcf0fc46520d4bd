"""Noticing a batch in which a column is plainly on another scale than in training."""

import numpy as np

from fusedmlp._errors import warn_caller
from fusedmlp._estimators.input_matrix import InputMatrix, as_floats
from fusedmlp._estimators.standardizer import Standardizer
from fusedmlp._native.runtime import find_off_scale
from fusedmlp._utils.typing import Array

FEWEST_ROWS = 20  # A smaller batch can be odd by chance, and is not judged.
_SAMPLE_ROWS = 64
_FEW_VALUES = 10
_MOST_NAMED = 5


def warn_of_other_scales(matrix: InputMatrix, inputs: Standardizer) -> None:
    """Compare a sample of a batch's rows with the training rows."""
    survey = inputs.survey
    if survey is None or (rows := matrix.sample(matrix.shape[0] // _SAMPLE_ROWS | 1)) is None:
        return
    rows = inputs.scaling.replaced(as_floats(rows))
    found = [i for i in find_off_scale(rows, survey.bounds) if _is_strange(rows[:, i], *survey.bounds[i, ::2])]
    names = [repr(i if matrix.frame is None else matrix.frame.columns[i]) for i in found[:_MOST_NAMED]]
    if names:
        more = f" and {len(found) - len(names)} more" * (len(found) > len(names))
        subject = f"Column {names[0]}" if len(names) == 1 else f"Each of the columns {', '.join(names)}"
        warn_caller(
            f"{subject}{more} of {matrix.name} is on another scale than in training, so the predictions may be poor. "
            "Check its units, and that it was prepared in the same way."
        )


def _is_strange(values: Array, pivot: float, longest_step: float) -> bool:
    """Return False for one end of a sorted data set, and for a few small values, such as faint pixels."""
    if (values[1:] >= values[:-1]).all() != (values[1:] <= values[:-1]).all():
        return False
    return len(np.unique(values)) >= _FEW_VALUES or bool((abs(values - pivot) > longest_step).any())

"""What a model should expect of new groups of rows, whether the search found the groups or the user gave them."""

from dataclasses import replace
from typing import Any

import numpy as np

from fusedmlp._columns import ParsedTable, Schema
from fusedmlp._tabular.related.rows import numbered
from fusedmlp._utils.typing import Array

# Fitted to simulated panels and slow series, so that on average their intervals cover what they should.
_WIDENING = 5.0


def group_numbers(groups: Any) -> Array:
    """Return a code for each value of the argument `groups`."""
    values = np.asarray(groups)
    return numbered(values.astype(str) if values.dtype == object else values)


def interval_factor(errors: Array, groups: Array) -> float:
    """Return how much to widen intervals from held-out errors that are alike within each group.

    Such errors are worth only a few independent ones, which usually understate the errors on new groups.
    """
    errors = errors / (abs(errors).max() or 1)
    design_effect = (np.bincount(groups, errors) ** 2).sum() / ((errors**2).sum() or 1)
    return float(1 + min(_WIDENING * design_effect / len(errors), 1))


def expecting_new_groups(table: ParsedTable, groups: Array) -> Schema:
    """Return the schema, with no warning about new values in a column that names the groups or numbers them."""
    rows = np.flatnonzero(groups >= 0)
    _, firsts, which = np.unique(groups[rows], return_index=True, return_inverse=True)
    profiles = list(table.schema.profiles or ())
    for i, (feature, vector) in enumerate(zip(table.schema.features, table.vectors, strict=True)):
        own = vector[rows[firsts]]
        if np.mean(vector[rows] == own[which]) < 0.95 or len(values := np.unique(own)) <= 0.9 * len(own):
            continue
        if feature.levels:
            profiles[i] = replace(profiles[i], unseen=1.0)
        elif (values == np.floor(values)).all() and values[-1] < values[0] + 10 * len(values):
            profiles[i] = replace(profiles[i], sizes=())
    return replace(table.schema, profiles=tuple(profiles))

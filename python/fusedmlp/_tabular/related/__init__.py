"""Finding the rows that describe one entity, such as a customer or a patient, so that folds can keep them together.

`entities` chooses among the searches of `keys`, `synthetic` and `autocorrelation`, which read the table through
`rows`. `new_groups` adapts the fitted model to what was found.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypedDict

import numpy as np

from fusedmlp._columns import ParsedTable
from fusedmlp._tabular.related.entities import Entities, Relation, find_entities
from fusedmlp._tabular.related.new_groups import expecting_new_groups, group_numbers, interval_factor
from fusedmlp._tabular.related.rows import Rows
from fusedmlp._tabular.related.synthetic import interpolated_rows
from fusedmlp._utils.typing import Array

__all__ = [
    "Entities",
    "RelatedRows",
    "Report",
    "expecting_new_groups",
    "find_related_rows",
    "group_numbers",
    "interval_factor",
]


class Report(TypedDict):
    """What an estimator shows in `related_rows_`."""

    relation: Relation
    columns: list[str | int]
    rows: int
    entities: int
    interpolated_rows: int
    known_score: float | None


@dataclass(frozen=True)
class RelatedRows:
    """What a search found."""

    weights: Array  # An interpolated row has none: its weight has gone to the other rows of its class.
    entities: Entities | None
    report: Report | None


def find_related_rows(
    table: ParsedTable, targets: Array, weights: Array, n_threads: int | None, check_time: Callable[[], None]
) -> RelatedRows:
    """Search the rows that have a weight. `targets` has class indices, or a column for each output."""

    def among(rows: Array) -> Rows:
        vectors = table.vectors if len(rows) == table.rows else [vector[rows] for vector in table.vectors]
        return Rows(table.schema.features, vectors, targets[rows], n_threads, check_time)

    rows = np.flatnonzero(weights)
    searched = among(rows)
    interpolated = rows[interpolated_rows(searched)]
    if len(interpolated):
        totals = np.bincount(targets, weights)
        weights = weights.copy()
        weights[interpolated] = 0
        weights *= totals[targets] / np.bincount(targets, weights)[targets].clip(np.finfo(float).tiny)
        rows = np.flatnonzero(weights)
        searched = among(rows)
    entities = find_entities(searched, {column: codes[rows] for column, codes in table.identifiers.items()})
    if entities is None and len(interpolated) == 0:
        return RelatedRows(weights, None, None)
    sizes = np.bincount(entities.groups) if entities else np.ones(len(rows))
    names = list(table.schema.kinds)
    report = Report(
        relation=entities.relation if entities else "interpolation",
        columns=[names[column] for column in entities.columns] if entities else [],
        rows=int(sizes[sizes > 1].sum()),
        entities=len(sizes),
        interpolated_rows=len(interpolated),
        known_score=None,
    )
    return RelatedRows(weights, entities and entities.spread(rows, table.rows), report)

"""The columns that only name or number records, as far as it takes the target or the other columns to tell.

A row number says nothing of new rows, but much of y in a sorted file. A repeated identifier lets a network memorise
noise, and its levels would put people's names into the model. One that does say something of y is kept, as hashes.
"""

import re

import numpy as np

from fusedmlp._columns.categories import FIRST_LEVEL, Category
from fusedmlp._columns.cells import Vector
from fusedmlp._columns.parsed import ParsedTable, identities_of
from fusedmlp._columns.quantities import Number

_FEWEST_ROWS = 20  # Fewer whole numbers are often all different by chance.
_FEWEST_UNNAMED_ROWS = 100  # for a counter whose name says nothing
_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")
# A name that ends in one of these words says what a column of different whole numbers is.
_RECORD_WORDS = frozenset({"id", "rowid", "rownames", "rownum", "row", "record", "key", "uid", "serial"})
# These say so only if the column also leaves few numbers out.
_COUNTER_WORDS = frozenset({"index", "idx", "no", "nr", "num", "number", "order", "obs", "case", "line", "unnamed"})
_TIME_WORDS = frozenset({"t", "time", "step", "second", "minute", "hour", "day", "week", "month", "year", "period"})

# A column is judged as a repeated identifier if it has this many levels, and the median row's level this few rows.
_MANY_LEVELS, _SMALL_LEVEL = 50, 30
# Levels are hashed if there are this many, and so many times as many as the median row's level has rows.
_FEWEST_PERSONAL_LEVELS, _LEVELS_PER_ROW = 20, 5
_MOST_ROWS, _MOST_TERMS, _MOST_CLASSES = 20_000, 200, 10  # which bound the time that judging takes


def drop_identifiers(table: ParsedTable, targets: Vector, weights: Vector) -> ParsedTable:
    """Ignore the row numbers and repeated identifiers of a table. `targets` are class indices, or rows of values."""
    schema = table.schema
    row_numbers, repeated, meaningful = set(), {}, set()
    for feature, vector in zip(schema.features, table.vectors, strict=True):
        position, column = feature.column, schema.columns[feature.column]
        if position in table.declared:
            continue
        if position in table.doubtful:
            if not feature.levels and _shows_a_trend(vector, targets):
                meaningful.add(position)
        elif isinstance(column, Category):
            repeated[position] = vector
        elif isinstance(column, Number) and not column.unit and _are_whole(vector):
            name = schema.names[position] if schema.names else "x"
            if _is_row_number(vector, name, targets, is_alone=len(table.vectors) == 1):
                row_numbers.add(position)
            elif _words(name)[-1:] == ["id"]:
                repeated[position] = vector
    if len(row_numbers) == len(table.vectors) > 1:  # A table of nothing but counters is meant to be learnt from.
        row_numbers.clear()
    table = table.without(row_numbers, "row number").without(table.doubtful.keys() - meaningful)
    for position, vector in repeated.items():
        codes = np.where(weights > 0, identities_of(vector), -1)
        if len(table.vectors) > 1 and _is_repeated_identifier(table, position, codes, targets):
            table = table.without({position})
        elif isinstance(column := schema.columns[position], Category) and _has_personal_levels(vector):
            hashed, new_codes = column.hashed()
            table = table.with_column(position, hashed, new_codes[vector])
    return table


def _has_personal_levels(codes: Vector) -> bool:
    """Tell levels that may each name a person, being small and far more numerous than the rows of one."""
    counts = np.bincount(codes)[FIRST_LEVEL:]
    small = min(len(counts) / _LEVELS_PER_ROW, _SMALL_LEVEL)
    return len(counts) >= _FEWEST_PERSONAL_LEVELS and bool(counts[counts < small].sum() > counts.sum() / 2)


def _are_whole(values: Vector) -> bool:
    return all(np.isfinite(part).all() and (part == np.floor(part)).all() for part in (values[:_FEWEST_ROWS], values))


def _words(name: str) -> list[str]:
    return [word.lower() for word in _WORDS.findall(name)]


def _is_row_number(values: Vector, name: str, targets: Vector, is_alone: bool) -> bool:
    words = _words(name)
    rows, span = len(values), float(values.max()) - float(values.min())
    if rows < _FEWEST_ROWS or not _TIME_WORDS.isdisjoint(words):
        return False
    # This is pandas' saved index. It repeats where rows were copied, or files were joined end to end.
    if name.startswith("Unnamed: 0") and len(np.unique(values)) >= max(_FEWEST_ROWS, rows / 20):
        return True
    is_dense = rows / 2 < span < 10 * rows
    last = words[-1] if words else "no"  # A heading such as "#", or none, is as good as "No.".
    is_named = last in _RECORD_WORDS or (is_dense and last in _COUNTER_WORDS)
    if not is_named and (is_alone or not is_dense or rows < _FEWEST_UNNAMED_ROWS):
        return False
    if len(np.unique(values)) < 0.99 * rows:
        return False
    return is_named or not _shows_a_trend(values, targets)


def _shows_a_trend(values: Vector, targets: Vector) -> bool:
    """Tell whether the targets rise or fall with these values, as they would with a time, a place or a measurement.

    A record's number shows either nothing, or that the file was sorted by the target before it was numbered.
    """
    order = np.argsort(values, kind="stable")
    order = order[np.isfinite(values[order])]
    values, targets = values[order], targets[order]
    if len(values) < _FEWEST_ROWS:
        return False
    if (values[1:] > values[:-1]).all() and values[-1] < values[0] + 10 * len(values) and _are_sorted(targets):
        return False
    places, responses = np.searchsorted(values, values), _responses(targets)
    stretches = (places * count // len(places) for count in (3, 10, len(places) // 5))
    return any(_groups_differ(groups, responses, deviations=5) for groups in stretches)


def _are_sorted(targets: Vector) -> bool:
    if targets.ndim == 1:
        return bool(np.count_nonzero(np.diff(targets)) < 2 * len(np.unique(targets)))
    return bool(((targets[1:] >= targets[:-1]).all(axis=0) | (targets[1:] <= targets[:-1]).all(axis=0)).any())


def _is_repeated_identifier(table: ParsedTable, position: int, codes: Vector, targets: Vector) -> bool:
    counts = np.bincount(codes + 1)[1:]
    if np.count_nonzero(counts) < _MANY_LEVELS or counts[counts < _SMALL_LEVEL].sum() < counts.sum() / 2:
        return False
    # Whole levels, in an order that has nothing to do with their sizes.
    rows = np.flatnonzero(codes >= 0)
    rows = rows[np.argsort(np.random.default_rng(0).permutation(len(counts))[codes[rows]], kind="stable")][:_MOST_ROWS]
    others = [
        (feature.levels, vector[rows])
        for feature, vector in zip(table.schema.features, table.vectors, strict=True)
        if feature.column != position
    ]
    is_text = isinstance(table.schema.columns[position], Category)
    if is_text and _names_records(codes[rows], [vector for _, vector in others]):
        return True
    return not _groups_differ(codes[rows], _residuals(others, _responses(targets[rows])), deviations=3)


def _names_records(codes: Vector, others: list[Vector]) -> bool:
    """Tell whether several other features are fixed within a level, and between them tell most levels apart."""
    is_repeat = codes[1:] == codes[:-1]
    fixed = []
    for vector in (np.nan_to_num(each, nan=np.inf) for each in others):
        changes = vector[1:] != vector[:-1]
        if changes[is_repeat].sum() < 0.05 * is_repeat.sum() and changes[~is_repeat].mean() > 0.1:
            fixed.append(vector)
    if len(fixed) < 3:
        return False
    records = np.column_stack(fixed)[1:][~is_repeat]
    return len(np.unique(records, axis=0)) > len(records) / 2


def _responses(targets: Vector) -> Vector:
    """Return a column for each of the commonest classes, or for the ranks of each target."""
    if targets.ndim == 1:
        return np.asarray(targets[:, np.newaxis] == np.argsort(-np.bincount(targets))[:_MOST_CLASSES], float)
    return np.column_stack([_ranks(each) for each in targets.T])


def _ranks(values: Vector) -> Vector:
    """Return them from -1 to 1, with gaps at the top."""
    ordered = np.sort(values)
    below, not_above = np.searchsorted(ordered, values), np.searchsorted(ordered, values, "right")
    return np.asarray((below + not_above) / len(values) - 1)


def _residuals(others: list[tuple[int, Vector]], responses: Vector) -> Vector:
    """Take out what a ridge regression on the other features, and on random mixtures of them, explains."""
    rows, terms = len(responses), list[Vector]()
    for levels, vector in others:
        terms += [vector == code for code in range(min(levels, 12))] if levels else [_ranks(vector)]
    linear = np.column_stack(terms[:_MOST_TERMS]).astype(float)
    linear -= linear.mean(axis=0)
    generator, mixtures = np.random.default_rng(0), min(_MOST_TERMS, rows // 10)
    directions = generator.normal(0, 2 / np.sqrt(linear.var(axis=0).sum() or 1), (linear.shape[1], mixtures))
    design = np.hstack([linear, np.maximum(linear @ directions + generator.normal(size=mixtures), 0)])
    design, responses = design - design.mean(axis=0), responses - responses.mean(axis=0)
    coefficients = np.linalg.solve(design.T @ design + np.eye(design.shape[1]), design.T @ responses)
    return np.asarray(responses - design @ coefficients)


def _groups_differ(groups: Vector, responses: Vector, deviations: float) -> bool:
    """Test whether rows of one group are more alike than chance allows: the score test for a random effect."""
    for values in (responses - responses.mean(axis=0)).T:
        squares = np.bincount(groups, values**2)
        products = (np.bincount(groups, values) ** 2 - squares).sum()  # of each pair of rows in a group
        deviation = np.sqrt(2 * max((squares**2).sum() - (values**4).sum(), 0))
        if products > deviations * deviation > 0:
            return True
    return False

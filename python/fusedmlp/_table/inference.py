"""Deciding what a training column is, from its values alone."""

import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from fusedmlp._table import spelling, units
from fusedmlp._table.categories import FIRST_LEVEL, MISSING, Category
from fusedmlp._table.cells import Cells, Vector
from fusedmlp._table.numerals import Layout, Numerals
from fusedmlp._table.quantities import Number, NumberWithText, forms_of
from fusedmlp._table.readings import plain_numbers
from fusedmlp._table.times import Datetime, Duration

# Text with this many levels is an identifier if most of its rows have a level that is seen at most twice.
_MANY_LEVELS = 20
_COMMON_FORM = 5  # rows. A rarer form may be one person's own words, and is not kept.
_FEW_FORMS = 12  # which nine cells in ten must have between them, for their numbers to be comparable


@dataclass(frozen=True)
class Ignored:
    """A column that gives no feature, and is never looked at again."""

    reason: str  # "empty", "constant", "identifier" or "row number"

    @property
    def kind(self) -> str:
        """Say so, and why."""
        return f"ignored: {self.reason}"


UsedColumn = Number | NumberWithText | Datetime | Duration | Category
Column = UsedColumn | Ignored
Inferred = tuple[Column, list[Vector]]  # with its features' vectors


def infer(cells: Cells, is_category: bool | None) -> Inferred:
    """Describe a column and read it. `is_category` is what the user has said of it, if anything."""
    # A constant is of no use, so it is not worth an error about what it means.
    if is_category or (cells.categorical and is_category is None) or cells.is_constant:
        return _category(cells, declared=bool(is_category))
    found = quantity(cells, forced=is_category is False)
    if found is None and is_category is False and (places := np.flatnonzero(_are_words(cells))).size:
        cells.refuse(places[0], "and no number or date, so categorical_features cannot be False for it.")
    if found is None:
        return _category(cells, declared=False)
    vectors = found[1]
    if all(np.isnan(vector).all() for vector in vectors):
        return Ignored("empty"), []
    return (Ignored("constant"), []) if all((vector == vector[0]).all() for vector in vectors) else found


def quantity(cells: Cells, forced: bool) -> Inferred | None:
    """Read a column as numbers, dates or times if it holds them. `forced` makes anything else in it missing."""
    values = cells.values
    if values.dtype.kind in "biuf":
        column = Number("boolean" if values.dtype == bool else "number", lenient=forced)
        return column, list(column.read(cells))
    if values.dtype != object:
        return _times(cells, Datetime if values.dtype.kind == "M" else Duration, forced)
    texts = [value for value in values if isinstance(value, str)]
    if (numbers := plain_numbers(cells)) is not None and not _may_group_by_points(texts):
        if np.isnan(numbers).all() or (not forced and _has_leading_zeros(texts) and not _is_identifier(cells.counts())):
            return None
        column = Number(_kind(cells), lenient=forced)
        if not any("." in text for text in texts) and texts:
            column = replace(column, notation=replace(column.notation, decimal="."))
        return column, [cells.spread(numbers, np.nan)]
    return _times(cells, Datetime, forced) or _times(cells, Duration, forced) or _numbers_in_text(cells, forced)


def _times(cells: Cells, kind: type[Datetime | Duration], forced: bool) -> Inferred | None:
    most_strays = len(cells.values) // 2 if forced else max(3, len(cells.values) // 10)
    readings = kind.parse(cells, most_strays)
    found, strays = readings.present().sum(), len(readings.strays)
    if not found or strays > most_strays or (not forced and found < 3 * strays):
        return None
    column = kind.learn(readings, lenient=forced or strays > 0)
    return column, list(column.finish(readings))


def _numbers_in_text(cells: Cells, forced: bool) -> Inferred | None:
    numerals = Numerals.of(cells)
    if not (has_number := np.array([len(texts) > 1 for texts in numerals.texts])[numerals.which]).any():
        return None
    # Most of the different values must hold a number, though one word, such as "never", may fill most of the rows.
    if not forced and has_number.sum() < (numerals.which > 0).sum() / 2:
        return None
    notation = numerals.notation()
    layouts, rows = numerals.layouts(notation), numerals.rows_of_texts()
    forms, single_units = Counter[str](), Counter[str]()
    for layout, count in zip(layouts[1:], rows[1:].tolist(), strict=True):
        forms[layout.form] += count
        if layout.count == 1:
            single_units[layout.unit] += count
    # A bare number among amounts of money is in the same currency, and a bare 0 is the same in any unit.
    unit = max(single_units, key=lambda each: (units.is_money(each) or each == "%", single_units[each]), default="")
    number = Number(_kind(cells), notation, unit, lenient=forced)
    present, readable = rows[1:].sum(), np.array([number.can_read(layout) for layout in layouts])
    if not forced and _are_labels(numerals, layouts, rows[readable].sum() < present / 2):
        return None

    common = [form for form, count in forms.items() if count >= _COMMON_FORM]
    bare = np.array([layout.form == "#" for layout in layouts])
    if units.is_money(unit) or not np.any(numerals.values[bare[numerals.which], 0, 0]):
        common = [form for form in common if form != "#"]
    strays = present - rows[readable].sum()
    mixes_percent = "%" in single_units and len(single_units) > 1
    if single_units and (forced or (len(common) <= 1 and strays <= present / 5 and not (mixes_percent and strays))):
        number = replace(number, lenient=forced or bool(strays))
        return number, list(number.finish(numerals))

    if not forced and sum(count for _, count in forms.most_common(_FEW_FORMS)) < 0.9 * present:
        return None
    # A few levels with many rows each need no order, and as a category they can be exported.
    levels = np.count_nonzero(numerals.which)
    if not forced and levels <= min(max(10, present / 50), 32) and not _is_identifier(cells.counts()):
        return None
    count = max(layout.count for layout in layouts if forms[layout.form] >= min(_COMMON_FORM, max(forms.values())))
    described = Category.learn(forms_of(numerals, layouts), _COMMON_FORM) if len(forms) > 1 else None
    column = NumberWithText(notation, max(count, 1), described)
    return column, list(column.finish(numerals))


def _are_labels(numerals: Numerals, layouts: list[Layout], is_mixed: bool) -> bool:
    """Tell codes and names, such as "A17", "Shop 3" or "555-123-4567", from measurements."""
    counts = numerals.cells.counts()
    rows, present = numerals.rows_of_texts(), counts[numerals.which > 0].sum()

    def most(chosen: list[bool]) -> bool:
        return bool(rows[chosen].sum() > present / 2)

    is_whole = np.array([all(map(str.isdigit, each)) for each in numerals.written])
    if counts[~is_whole].sum() > present / 10:
        return False
    is_padded = [any(len(numeral) > 2 and numeral[0] == "0" for numeral in each) for each in numerals.written]
    named = [len(texts) > 1 and _is_name(texts[0]) for texts in numerals.texts]
    is_unique = np.count_nonzero(counts == 1) >= 0.99 * present
    if most(named) or is_mixed:
        if counts[counts == 1].sum() < present / 10 or (is_unique and _counts_up(numerals)):
            return True
        if counts[is_padded].sum() > present / 20:
            return True
    # A number that is joined to a word before it is part of a name.
    joined = [is_named and not texts[0].endswith(" ") for is_named, texts in zip(named, numerals.texts, strict=True)]
    return most(joined) or most([layout.count > 2 and not layout.unit for layout in layouts])


def _is_name(prefix: str) -> bool:
    return any(map(str.isalpha, prefix)) and not units.is_money(units.unit_in(prefix))


def _counts_up(numerals: Numerals) -> bool:
    """Tell whether some numeral of the cells takes nearly every value in its range, once."""
    values = (each[~np.isnan(each)] for each in numerals.values[..., 0].T)
    return any(len(each) and np.ptp(each) < 2 * len(each) and len(np.unique(each)) == len(each) for each in values)


def _has_leading_zeros(texts: list[str]) -> bool:
    """Tell codes that are padded to one width, or often padded, from numbers of which one has a slip."""
    codes = [text for text in map(str.strip, texts) if text.lower() not in spelling.GAPS]
    padded = sum(len(code) > 1 and code[0] == "0" for code in codes)
    if not padded or not all(map(str.isdigit, codes)):
        return False
    return len(set(map(len, codes))) == 1 or padded > max(1, len(codes) / 20)


def _may_group_by_points(texts: list[str]) -> bool:
    """Tell whether there are points, each with just three digits after it, as in 12.500."""
    dotted = (text.strip() for text in texts if "." in text.strip(". "))
    return any("." in text for text in texts) and all(re.fullmatch(r"-?\d{1,3}\.\d{3}", text) for text in dotted)


def _kind(cells: Cells) -> str:
    def is_boolean(value: object) -> bool:
        if isinstance(value, str):
            text = spelling.tidy(value)
            return text.lower() in spelling.BOOLEANS or spelling.is_gap(text)
        return value is None or isinstance(value, bool | np.bool_)

    if all(map(is_boolean, cells.values)):
        return "boolean"
    has_text = any(isinstance(value, str) and not spelling.is_gap(spelling.tidy(value)) for value in cells.values)
    return "number as text" if has_text else "number"


def _are_words(cells: Cells) -> list[bool]:
    return [isinstance(value, str) and not spelling.is_gap(spelling.tidy(value)) for value in cells.values]


def _is_identifier(counts: Vector) -> bool:
    """Judge a column by how many rows have each of its values."""
    if np.count_nonzero(counts) >= _MANY_LEVELS:
        return bool(counts[counts <= 2].sum() > counts.sum() / 2)
    return bool(counts.sum() > 1 and (counts <= 1).all())


def _category(cells: Cells, declared: bool) -> Inferred:
    cells = cells.labelled()
    column = Category.learn(cells)
    is_level = np.array([label.lower() not in spelling.GAPS for label in cells.values], bool)
    counts, (codes,) = cells.counts()[is_level], column.read(cells)
    if (counts.sum() > 1 and not column.levels) or (not declared and _is_identifier(counts)):
        # None of the values is kept, but that a row lacks one may mean something.
        if not 0.05 <= np.mean(codes == MISSING) <= 0.95:
            return Ignored("identifier"), []
        column = Category((), has_missing=True)
        codes = np.where(codes < FIRST_LEVEL, codes, 0)
    if (codes == codes[0]).all():
        return Ignored("empty" if column.has_missing else "constant"), []
    return column, [codes]

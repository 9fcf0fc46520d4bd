"""Deciding what a training column is, from its values alone."""

import re
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fusedmlp._columns import spelling
from fusedmlp._columns.categories import MISSING, RARE, Category
from fusedmlp._columns.cells import Cells, Vector
from fusedmlp._columns.forms import Forms
from fusedmlp._columns.numerals import Notation, Numerals
from fusedmlp._columns.quantities import Number, NumberWithText
from fusedmlp._columns.readings import Readings, plain_numbers
from fusedmlp._columns.times import Datetime, Duration, unpacked

# Text with this many levels is an identifier if most of its rows have a level that is seen at most twice.
_MANY_LEVELS = 20
_SAMPLE = 100  # values
_FIRST_PACKED, _LAST_PACKED = 1900_01_01, 2099_12_31
_DIGIT = re.compile(r"\d")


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
PRESENCE = Category((), has_missing=True)  # an identifier that many rows lack, which is all that the model sees of it


class Inferred(NamedTuple):
    """A training column, described and read."""

    column: Column
    vectors: list[Vector]  # one for each of its features
    may_be_identifier: bool = False  # it is read as numbers, but they may be a code's, and only the target can tell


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
    vectors = found.vectors
    if all(np.isnan(vector).all() for vector in vectors):
        return Inferred(Ignored("empty"), [])
    return Inferred(Ignored("constant"), []) if all((vector == vector[0]).all() for vector in vectors) else found


def quantity(cells: Cells, forced: bool) -> Inferred | None:
    """Read a column as numbers, dates or times if it holds them. `forced` makes anything else in it missing."""
    values = cells.values
    if values.dtype.kind in "biuf":
        column = Number("boolean" if values.dtype == bool else "number", lenient=forced)
        return (not forced and _packed_dates(cells, values)) or Inferred(column, list(column.read(cells)))
    if values.dtype != object:
        return _times(cells, Datetime if values.dtype.kind == "M" else Duration, forced)
    texts = [value for value in values if isinstance(value, str)]
    if (numbers := plain_numbers(cells)) is not None and not _may_group_by_points(texts):
        if np.isnan(numbers).all() or (not forced and _has_leading_zeros(texts) and not _is_identifier(cells.counts())):
            return None
        # Among whole numbers, a comma that turns up later separates thousands.
        are_whole = bool(texts) and not any("." in text for text in texts)
        column = Number(_kind(cells), Notation("." if are_whole else ""), lenient=forced)
        return (not forced and _packed_dates(cells, numbers)) or Inferred(column, [cells.spread(numbers, np.nan)])
    return _times(cells, Datetime, forced) or _times(cells, Duration, forced) or _numbers_in_text(cells, forced)


def _packed_dates(cells: Cells, numbers: Vector) -> Inferred | None:
    """Read numbers such as 20240131 as dates, if they are many and every one is a date."""
    days = numbers[~np.isnan(numbers)]
    if len(days) < _MANY_LEVELS or days.min() < _FIRST_PACKED or days.max() > _LAST_PACKED:
        return None
    readings = Datetime.parse(unpacked(cells), most_strays=0)
    if readings.strays or readings.present().sum() < _MANY_LEVELS:
        return None
    column = replace(Datetime.learn(readings, lenient=False), packed=True)
    return Inferred(column, list(column.finish(readings)))


def _sample(cells: Cells) -> Cells | None:
    """Return values from all over a long column of objects, which show at once if it is no use parsing the rest."""
    if len(cells.values) < 4 * _SAMPLE or cells.values.dtype != object:
        return None
    return Cells(cells.origin, cells.values[:: len(cells.values) // _SAMPLE])


def _times(cells: Cells, kind: type[Datetime | Duration], forced: bool) -> Inferred | None:
    if not forced and (sample := _sample(cells)) and not kind.parse(sample).present().any():
        return None
    most_strays = len(cells.values) // 2 if forced else max(3, len(cells.values) // 10)
    readings = kind.parse(cells, most_strays)
    found, strays = readings.present().sum(), len(readings.strays)
    if not found or strays > most_strays or (not forced and found < 3 * strays):
        return None
    if not forced and not _is_identifier(cells.counts()) and _differ_in_words(readings):
        return None
    column = kind.learn(readings, lenient=forced or strays > 0)
    return Inferred(column, list(column.finish(readings)))


def _differ_in_words(readings: Readings) -> bool:
    """Tell labels with a date in them, as "Sale May 2020" and "Fair May 2020" are, from dates."""
    if isinstance(readings.marks, str):
        return False
    present = readings.present()
    moments = np.fmin(readings.first, readings.second)[present].tolist()
    words = [mark if mark.islower() else "" for mark in readings.marks[present].tolist()]
    return len(set(zip(moments, words, strict=True))) > 1.2 * len(set(moments))


def _numbers_in_text(cells: Cells, forced: bool) -> Inferred | None:
    if not any(map(_may_hold_a_number, cells.values)):
        return None
    if not forced and (sample := _sample(cells)) and len(Numerals.of(sample).texts) > 0.9 * len(sample.values):
        return None
    numerals = Numerals.of(cells)
    has_number = np.array([len(texts) > 1 for texts in numerals.texts])[numerals.which]
    # Most of the different values must hold a number, though one word, such as "never", may fill most of the rows.
    if not has_number.any() or (not forced and has_number.sum() < np.count_nonzero(numerals.which) / 2):
        return None
    notation = numerals.notation()
    forms = Forms(Numerals.of(cells, notation.suffix) if notation.suffix else numerals, notation)
    column: Number | NumberWithText | None = forms.as_one_number(_kind(cells), forced)
    if not forced and forms.are_labels(_is_identifier(cells.counts()), is_one_number=column is not None):
        return None
    column = column or forms.as_numbers_with_text()
    return Inferred(
        column, list(column.finish(forms.numerals)), may_be_identifier=not forced and forms.may_be_identifiers
    )


def _may_hold_a_number(value: object) -> bool:
    """Spare a column of plain words the cutting up."""
    if not isinstance(value, str):
        return value is not None
    return bool(_DIGIT.search(value)) or spelling.tidy(value).lower() in spelling.BOOLEANS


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
    is_value = np.array([label.lower() not in spelling.GAPS for label in cells.values], bool)
    counts = cells.counts()[is_value]
    # A few e-mail addresses with many rows each, such as those of a team, are a category like any other.
    are_people = sum(map(spelling.is_address, cells.values)) > max(len(counts) / 2, counts.sum() / 30)
    if len(counts) > 1 and (counts.max() == 1 if declared else are_people or _is_identifier(counts)):
        # None of the values is kept, but that a row lacks one may mean something.
        codes = cells.spread(np.where(is_value, RARE, MISSING).astype(np.int32), MISSING)
        if 0.05 <= np.mean(codes == MISSING) <= 0.95:
            return Inferred(PRESENCE, [codes])
        return Inferred(Ignored("identifier"), [])
    column = Category.learn(cells)
    (codes,) = column.read(cells)
    if (codes == codes[0]).all():
        return Inferred(Ignored("empty" if column.has_missing else "constant"), [])
    return Inferred(column, [codes])

"""Deciding what a training column is, from its values alone."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from fusedmlp._columns import spelling
from fusedmlp._columns.categories import MISSING, RARE, Category
from fusedmlp._columns.cells import Cells, Vector
from fusedmlp._columns.embeddings import Embedding
from fusedmlp._columns.forms import Forms
from fusedmlp._columns.numerals import Notation, Numerals
from fusedmlp._columns.quantities import Number, NumberWithText
from fusedmlp._columns.readings import Readings, plain_numbers, scan
from fusedmlp._columns.text import Text
from fusedmlp._columns.times import Datetime, Duration, unpacked

# Text with this many levels is an identifier if most of its rows have a level that is seen at most twice.
_MANY_LEVELS = 20
_SAMPLE = 64  # values
_FIRST_PACKED, _LAST_PACKED = 1900_01_01, 2099_12_31


@dataclass(frozen=True)
class Ignored:
    """A column that gives no feature, and is never looked at again."""

    reason: str  # "empty", "constant", "identifier", "row number" or "text without signal"

    @property
    def kind(self) -> str:
        """Say so, and why."""
        return f"ignored: {self.reason}"


UsedColumn = Number | NumberWithText | Datetime | Duration | Category | Text | Embedding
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
    if is_category or (cells.categorical and is_category is None) or (cells.is_constant and cells.values.ndim == 1):
        return _category(cells.single(), declared=bool(is_category))
    column = quantity(cells, is_category is False) if cells.values.ndim == 1 else Embedding(cells.values.shape[1])
    if column is None and is_category is False:
        for place, _ in _words(cells):
            cells.refuse(place, "and no number or date, so categorical_features cannot be False for it.")
    if column is None:
        return _category(cells, declared=False)
    vectors = list(column.read(cells))
    if all(np.isnan(vector).all() for vector in vectors):
        return Inferred(Ignored("empty"), [])
    if all((vector == vector[0]).all() for vector in vectors):
        return Inferred(Ignored("constant"), [])
    has_text = isinstance(column, NumberWithText) or (isinstance(column, Number) and column.unit != "")
    return Inferred(column, vectors, is_category is None and has_text and Forms(cells).may_be_identifiers)


def quantity(cells: Cells, forced: bool) -> UsedColumn | None:
    """Describe a column as numbers, dates or times if it holds them. `forced` makes anything else in it missing."""
    values = cells.values
    if values.dtype.kind in "biuf":
        column = Number("boolean" if values.dtype == bool else "number", lenient=forced)
        return (not forced and _packed_dates(cells, values)) or column
    if values.dtype != object:
        return _times(cells, Datetime if values.dtype.kind == "M" else Duration, forced)
    texts = [value.strip() for value in values if isinstance(value, str)]
    if (numbers := cells.once(plain_numbers)) is None or _may_group_by_points(texts):
        return _times(cells, Datetime, forced) or _times(cells, Duration, forced) or _numbers_in_text(cells, forced)
    if np.isnan(numbers).all() or (not forced and _has_leading_zeros(texts) and not _is_identifier(cells.counts())):
        return None
    # Among whole numbers, a comma that turns up later separates thousands.
    are_whole = bool(texts) and not any("." in text for text in texts)
    column = Number(_kind(cells), Notation("." if are_whole else ""), lenient=forced)
    return (not forced and _packed_dates(cells, numbers)) or column


def _packed_dates(cells: Cells, numbers: Vector) -> Datetime | None:
    """Take numbers such as 20240131 for dates, if they are many and every one is a date."""
    days = numbers[~np.isnan(numbers)]
    if len(days) < _MANY_LEVELS or days.min() < _FIRST_PACKED or days.max() > _LAST_PACKED:
        return None
    readings = unpacked(cells).once(scan, *Datetime.parser)
    if readings.strays or readings.present().sum() < _MANY_LEVELS:
        return None
    return replace(Datetime.learn(readings, lenient=False), packed=True)


def _sample(cells: Cells) -> Cells:
    """Return values from all over a column, which show at once if it is no use parsing the rest."""
    values = cells.values[np.not_equal(cells.values, np.array(None))]
    return Cells(cells.origin, values[:: len(values) // _SAMPLE + 1])


def _times(cells: Cells, kind: type[Datetime | Duration], forced: bool) -> Datetime | Duration | None:
    if cells.values.dtype == object and not scan(_sample(cells), *kind.parser).present().any():
        return None
    readings = cells.once(scan, *kind.parser)
    found, strays, count = readings.present().sum(), len(readings.strays), len(cells.values)
    if not found or strays > (count // 2 if forced else min(max(3, count // 10), found / 3)):
        return None
    if not forced and not _is_identifier(cells.counts()) and _differ_in_words(readings):
        return None
    return kind.learn(readings, lenient=forced or strays > 0)


def _differ_in_words(readings: Readings) -> bool:
    """Tell labels with a date in them, as "Sale May 2020" and "Fair May 2020" are, from dates."""
    if isinstance(readings.marks, str):
        return False
    present = readings.present()
    moments = np.fmin(readings.first, readings.second)[present].tolist()
    words = [mark if mark.islower() else "" for mark in readings.marks[present].tolist()]
    return len(set(zip(moments, words, strict=True))) > 1.2 * len(set(moments))


def _numbers_in_text(cells: Cells, forced: bool) -> Number | NumberWithText | None:
    is_long = len(cells.values) >= 6 * _SAMPLE
    if not forced and is_long and len(Numerals.of(sample := _sample(cells), "").texts) > 0.9 * len(sample.values):
        return None
    numerals = cells.once(Numerals.of, "")
    has_number = np.array([len(texts) > 1 for texts in numerals.texts])[numerals.which]
    # Most of the different values must hold a number, though one word, such as "never", may fill most of the rows.
    if not has_number.any() or (not forced and has_number.sum() < np.count_nonzero(numerals.which) / 2):
        return None
    forms = Forms(cells)
    column = forms.as_one_number(_kind(cells), forced)
    if not forced and forms.are_labels(_is_identifier(cells.counts()), is_one_number=column is not None):
        return None
    return column or forms.as_numbers_with_text()


def _has_leading_zeros(texts: list[str]) -> bool:
    """Tell codes that are padded to one width, or often padded, from numbers of which one has a slip."""
    codes = [text for text in texts if text.lower() not in spelling.GAPS]
    padded = sum(len(code) > 1 and code[0] == "0" for code in codes)
    if not padded or not all(map(str.isdigit, codes)):
        return False
    return len(set(map(len, codes))) == 1 or padded > max(1, len(codes) / 20)


def _may_group_by_points(texts: list[str]) -> bool:
    """Tell whether there are points, each with just three digits after it, as in 12.500."""
    dotted = (text for text in texts if "." in text.strip(". "))
    return any("." in text for text in texts) and all(re.fullmatch(r"-?\d{1,3}\.\d{3}", text) for text in dotted)


def _kind(cells: Cells) -> str:
    are_truths = all(word in spelling.BOOLEANS for _, word in _words(cells))
    if are_truths and all(isinstance(value, str | bool | np.bool_ | None) for value in cells.values):
        return "boolean"
    return "number as text" if any(_words(cells)) else "number"


def _words(cells: Cells) -> Iterator[tuple[int, str]]:
    """Yield the place and the text, in lower case, of each value that is text and no gap."""
    for place, value in enumerate(cells.values):
        if isinstance(value, str) and not spelling.is_gap(text := spelling.tidy(value)):
            yield place, text.lower()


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

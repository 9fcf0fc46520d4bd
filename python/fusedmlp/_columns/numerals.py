"""The one reading of numbers in text: a cell is its numbers, and the text that is left round them.

"$1,200", "<5" and "10 - 20 kg" have the numbers (1200), (5) and (10, 20), and the forms "$#", "<#" and "#-#kg".
"""

import math
import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Self

import numpy as np

from fusedmlp._columns import spelling, units
from fusedmlp._columns.cells import Cells, Vector
from fusedmlp._columns.readings import Readings

MOST_NUMBERS = 6  # in a cell

# Digits are grouped in threes, or in India's twos and a three, or not at all.
_NUMERAL = re.compile(
    r"((?:(?:(?:[1-9]\d{0,2}(?:(?:,\d{3})+|(?:\.\d{3})+|(?:'\d{3})+|(?: \d{3})+)"
    r"|[1-9]\d?(?:(?:,\d\d)+,|(?:\.\d\d)+\.)\d{3})(?!\d)|\d+)(?:[.,]\d+|[.,](?=[eE][-+]?\d|\W*$(?<!-)))?"
    r"|(?<![\w.,])[.,]\d+)(?:[eE][-+]?\d+)?)"
)
# Four numbers are an IP address, unless the third is too long for that.
_VERSION = re.compile(r"[^\d.]*\d{1,4}\.\d{1,2}\.(?:\d{4,}\.)?\d+(?:[^\d.].*)?")
_WITH_POINT = re.compile(r"(?:\d*|[1-9]\d{0,2}(?:[,' ]\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d*)?(?:[eE][-+]?\d+)?")
_SIGNS = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\N{RIGHT SINGLE QUOTATION MARK}", "--'")
_INFINITY = re.compile(r"[-+]?inf(inity)?")
_WORD = re.compile(r"[^\W\d_]+")
# A dash that joins a number to a word or to another number is no sign, unless the word is a currency.
_FIRST_SIGN = re.compile(r"^[-+] ?|(?<![^\W\d_])[-+]$")
_LATER_SIGN = re.compile(r"(?<=[\W_])[-+]$")
_SIGN_OF_MONEY = re.compile(r"^[-+] ?|[-+]$")

Texts = tuple[str, ...]  # before, between and after a cell's numerals


@dataclass(frozen=True)
class Layout:
    """What the texts round a cell's numerals say."""

    form: str  # those texts in one spelling, with "#" for each number
    unit: str  # what is left of them without punctuation and signs such as "<"
    slots: tuple[int, ...]  # the number to which each numeral adds: "2h 50m" has two numerals, and one number
    factors: tuple[float, ...]  # what each numeral is multiplied by, its sign included

    @property
    def count(self) -> int:
        """How many numbers there are."""
        return self.slots[-1] + 1 if self.slots else 0


@dataclass(frozen=True)
class Notation:
    """How a column writes its numbers."""

    decimal: str = ""  # "." or ",", if training showed which
    scale: str = ""  # the key in `units.SCALES` of the units to convert
    brackets_negate: bool = True  # as accountants have it
    suffix: str = ""  # a unit with a number in it, such as "/10" or " m2", which is cut off first


@dataclass(frozen=True)
class Numerals:
    """A column's values, each cut into numerals and texts."""

    cells: Cells
    written: list[Sequence[str]]  # each value's numerals; none if it came as a number
    texts: list[Texts]  # the different ones. The first, (), is that of a gap
    which: Vector  # each value's place in `texts`
    values: Vector  # (values, numerals, 2): each numeral with a decimal point, and with a decimal comma

    @classmethod
    def of(cls, cells: Cells, suffix: str) -> Self:
        """Cut up a column of objects."""
        places: dict[Texts, int] = {(): 0}
        written, which, flat = list[Sequence[str]](), list[int](), list[tuple[float, float]]()
        for value in cells.values:
            texts, numerals, readings = _cut(value, suffix)
            which.append(places.setdefault(texts, len(places)))
            written.append(numerals)
            flat += readings
        counts = np.array([max(len(texts) - 1, 0) for texts in places])[which]
        values = np.full((len(which), counts.max(initial=1), 2), math.nan)
        values[np.arange(values.shape[1]) < counts[:, np.newaxis]] = np.reshape(flat, (-1, 2))
        return cls(cells, written, list(places), np.array(which, np.intp), values)

    def rows_of_texts(self) -> Vector:
        """Count the rows that have each of `texts`."""
        return np.bincount(self.which, self.cells.counts(), len(self.texts))

    def layouts(self, notation: Notation) -> list[Layout]:
        """Interpret each of `texts`."""
        return [_layout(texts, notation.scale, notation.brackets_negate) for texts in self.texts]

    @cached_property
    def notation(self) -> Notation:
        """How a training column is written."""
        rows = self.rows_of_texts()
        # Where most whole numbers stand bare in brackets, they are years or notes, and no amounts.
        is_note = ("(", ")") in self.texts and rows[self.texts.index(("(", ")"))] > rows[1:].sum() / 2
        is_note = is_note and all(numeral.isdigit() for each in self.written for numeral in each)
        return Notation(self._decimal(), self._scale(), not is_note, self._suffix())

    def number(self, slot: int, layouts: Sequence[Layout]) -> Readings:
        """Return each value's first number, or a later one. The marks are the units."""
        factors = np.zeros((len(layouts), self.values.shape[1], 1))
        for row, layout in zip(factors, layouts, strict=True):
            row[: len(layout.slots), 0] = [f * (s == slot) for s, f in zip(layout.slots, layout.factors, strict=True)]
        weights = factors[self.which]
        with np.errstate(over="ignore", invalid="ignore"):
            sums = (np.where(weights != 0, self.values, 0) * weights).sum(axis=1)
        sums[~weights.any(axis=(1, 2))] = math.nan
        return Readings(self.cells, sums[:, 0], sums[:, 1], np.array([each.unit for each in layouts])[self.which], [])

    def forms(self, layouts: Sequence[Layout]) -> Cells:
        """Return the column with each cell's form in its place."""
        forms = np.array([layout.form for layout in layouts], object)
        return replace(self.cells, values=forms, index=self.cells.spread(self.which, -1))

    def _suffix(self) -> str:
        endings = {
            (self.texts[place][1:], *each[1:]) for place, each in zip(self.which, self.written, strict=True) if each
        }
        if len(endings) != 1:
            return ""
        ((texts, *numerals),) = endings
        return "".join(map(operator.add, texts, [*numerals, ""])) if numerals else ""

    def _scale(self) -> str:
        endings = [_unit_after(text) for texts in self.texts for text in texts[1:]]
        words = {word for word, _ in endings}
        if any(_unit_after(rest)[0] in words - {""} for _, rest in endings):  # "999 views" beside "1.2K views"
            words.add("")
        of_money = any(units.is_money(units.unit_in(texts[0])) for texts in self.texts if len(texts) > 1)
        # Beside bare numbers alone, a small m is metres or minutes.
        is_unit = words == {"", "m"} and not of_money and not any("M" in "".join(texts) for texts in self.texts)
        return "" if is_unit else units.find_scale(words, of_money)

    def _decimal(self) -> str:
        point, comma = ~np.isnan(self.values[..., 0]), ~np.isnan(self.values[..., 1])
        numerals = [numeral for each in self.written for numeral in each]
        has_comma = any("," in numeral for numeral in numerals)
        needs_point, needs_comma = (point & ~comma).any(), (comma & ~point).any()
        if needs_point or needs_comma:
            return "" if needs_point and (needs_comma or not has_comma) else "." if needs_point else ","
        # Every mark has just three digits after it. A comma then groups thousands, and so does a point if there are
        # whole numbers too, since a column that was rounded to three places would show them on every number.
        dotted = sum("." in each for each in numerals)
        if not dotted:
            return "."
        whole = sum(each.isdigit() and int(each) > 0 for each in numerals)
        return "," if not has_comma and dotted >= 10 and whole >= 2 else ""


def _cut(value: object, suffix: str) -> tuple[Texts, Sequence[str], list[tuple[float, float]]]:
    """Return a value's texts, its numerals, and what each means with a decimal point and with a decimal comma."""
    if not isinstance(value, str):
        return ((), (), []) if value is None else (("", ""), (), [(value, value)])  # type: ignore[list-item]
    text = spelling.tidy(value)
    if spelling.is_gap(text):
        return (), (), []
    if len(text) > spelling.LONGEST_PARSED:
        return (text,), (), []
    parts = _NUMERAL.split((text if text.isascii() else text.translate(_SIGNS)).removesuffix(suffix))
    if "." in parts[2:-1] and _VERSION.fullmatch(version := "".join(parts)):
        parts = re.split(r"(\d+)", version, maxsplit=4)
        return tuple(parts[::2]), parts[1::2], list(map(_values, parts[1::2]))
    if len(parts) == 1:
        word = parts[0].lower()
        number = float(word) if _INFINITY.fullmatch(word) else spelling.BOOLEANS.get(word)
        return ((text,), (), []) if number is None else (("", ""), (), [(number, number)])
    texts, numerals = tuple(parts[::2]), parts[1::2]
    # Any other point between two numerals makes an address or a code.
    if len(numerals) > MOST_NUMBERS or "." in texts[1:-1]:
        return (text,), (), []
    readings = list(map(_values, numerals))
    if any(point != point and comma != comma for point, comma in readings):
        return (text,), (), []
    return texts, numerals, readings


def _values(numeral: str) -> tuple[float, float]:
    if numeral.isdigit():
        return float(numeral), float(numeral)
    return _with_point(numeral), _with_point(numeral.replace(",", "_").replace(".", ",").replace("_", "."))


def _with_point(numeral: str) -> float:
    # `replace` is several times quicker than `translate`.
    is_valid = _WITH_POINT.fullmatch(numeral)
    return float(numeral.replace(",", "").replace("'", "").replace(" ", "")) if is_valid else math.nan


def _unit_after(text: str) -> tuple[str, str]:
    """Split the text after a numeral into the word that it starts with, and the rest."""
    text = text.lstrip()
    word = _WORD.match(text)
    return (_singular(word[0].casefold()), text[word.end() :]) if word else ("", text)


def _singular(word: str) -> str:
    return word.removesuffix("s") if len(word) > 2 else word


@lru_cache(2**10)
def _layout(cut: Texts, scale: str, brackets_negate: bool) -> Layout:
    if len(cut) < 2:
        word = "".join(cut)[: spelling.LONGEST_PARSED].casefold()
        return Layout(word, word, (), ())
    texts, sign = list(cut), 1.0
    outside = (texts[0] + texts[-1]).replace("(", "", 1).replace(")", "", 1).strip()
    if len(texts) == 2 and "(" in texts[0] and ")" in texts[1] and (not outside or units.is_money_or_percent(outside)):
        texts = [texts[0].replace("(", ""), texts[1].replace(")", "")]
        sign = -1.0 if brackets_negate else 1.0
    elif texts == ["", "-"]:  # as ledgers write it
        texts, sign = ["", ""], -1.0

    sizes = units.SCALES.get(scale, {})
    base = next((unit for unit, size in sizes.items() if size == 1), "")
    pieces, slots, factors = list[str](), list[int](), list[float]()
    before, last_size = texts[0], 0.0
    for after in texts[1:]:
        word, rest = _unit_after(after)
        size = sizes.get(word, 0.0)
        if word and 0 < size < last_size and before.strip(" ,.") in ("", "and"):  # the 50m of 2h 50m
            pieces.pop()
        else:
            pattern = _LATER_SIGN if slots else _SIGN_OF_MONEY if units.is_money_or_percent(before) else _FIRST_SIGN
            written = pattern.search(before)
            if written:
                before = before[: written.start()] + before[written.end() :]
            sign = (1.0 if slots else sign) * (-1 if written and "-" in written[0] else 1)
            pieces += [before, "#"]
        slots.append(pieces.count("#") - 1)
        factors.append(sign * (size or 1))
        pieces.append(base if size else "")
        before, last_size = rest if size else after, size
    form = _WORD.sub(lambda word: _singular(word[0]), "".join([*pieces, before]).casefold())
    form = form.replace(" ", "").removesuffix(".")
    return Layout(form, units.unit_in(form), tuple(slots), tuple(factors))

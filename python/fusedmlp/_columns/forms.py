"""What the forms of a training column's cells say of it: one measurement, numbers with text, or labels."""

import re
from collections import Counter
from collections.abc import Callable
from functools import cached_property

import numpy as np

from fusedmlp._columns import spelling, units
from fusedmlp._columns.categories import Category
from fusedmlp._columns.cells import Cells
from fusedmlp._columns.numerals import Layout, Numerals, Texts
from fusedmlp._columns.quantities import Number, NumberWithText

_COMMON = 5  # rows. A rarer form may be one person's own words, and is not kept.
_FEW_FORMS = 12  # which nine cells in ten must have between them, for their numbers to be comparable
_ENOUGH_ROWS = 30  # for a level to be learnt without help from the levels next to it
_CODE = re.compile(r"[a-z]?(?:[-#/_(),+.][a-z]?)+")  # a form with no word in it, as of "12A" or "555-0199"


class Forms:
    """A training column that has been cut into numerals and texts."""

    def __init__(self, cells: Cells) -> None:
        self._notation = notation = cells.once(Numerals.of, "").notation
        self.numerals = numerals = cells.once(Numerals.of, notation.suffix)
        self._layouts = numerals.layouts(notation)
        self._counts = numerals.cells.counts() * (numerals.which > 0)  # the rows of each value, gaps apart
        self._present = int(self._counts.sum())
        self._rows = numerals.rows_of_texts().tolist()
        self._forms = Counter[str]()
        for layout, rows in zip(self._layouts[1:], self._rows[1:], strict=True):
            self._forms[layout.form] += rows

    def as_one_number(self, kind: str, forced: bool) -> Number | None:
        """Describe the column as one number to a cell, if no more than stray cells are anything else."""
        found = Counter[str]()
        for layout, rows in zip(self._layouts, self._rows, strict=True):
            if layout.count == 1:
                found[layout.unit] += rows
        if not found:
            return None
        unit = max(found, key=lambda each: (units.is_money_or_percent(each), found[each]))
        strays = 1 - self._share(lambda _, layout: Number(unit=unit).can_read(layout))
        # A bare number among amounts of money is in the same currency, and a bare 0 is the same in any unit.
        is_bare = np.array([layout.form == "#" for layout in self._layouts])[self.numerals.which]
        bare_differs = not units.is_money(unit) and self.numerals.values[is_bare, 0, 0].any()
        least = min(_COMMON, max(2, self._present / 10))
        common = sum(rows >= least for form, rows in self._forms.items() if form != "#" or bare_differs)
        if forced or (common <= 1 and strays <= 0.2):
            # A few recurring values, such as 2WD and 4WD, may be labels, to which a new one must be no error.
            may_be_labels = unit.isalpha() and np.count_nonzero(self._counts) <= min(10, self._present / _COMMON)
            return Number(kind, self._notation, unit, lenient=bool(forced or strays > 0 or may_be_labels))
        return None

    def as_numbers_with_text(self) -> NumberWithText:
        """Describe the column by the numbers that its common forms have, and by those forms."""
        least = min(_COMMON, max(self._forms.values()))
        count = max(layout.count for layout in self._layouts if self._forms[layout.form] >= least)
        forms = Category.learn(self.numerals.forms(self._layouts), _COMMON)
        return NumberWithText(self._notation, max(count, 1), forms if len(self._forms) > 1 and forms.levels else None)

    def are_labels(self, rarely_repeat: bool, is_one_number: bool) -> bool:
        """Tell whether the cells are names, codes or free text, whose numbers are not to be compared."""
        if self._share(lambda texts, _: spelling.is_address("0".join(texts))) > 0.5:
            return True
        if not is_one_number:
            if sum(rows for _, rows in self._forms.most_common(_FEW_FORMS)) < 0.9 * self._present:
                return True
            # A few levels with many rows each need no order, and as a category they can be exported.
            if not rarely_repeat and np.count_nonzero(self._counts) <= min(max(10, self._present / 50), 32):
                return True
        if not self._look_like_codes:
            return False
        if self._present < _ENOUGH_ROWS * np.count_nonzero(self._counts) and self._have_an_order():
            return False
        if not self._are_named:
            return bool(self._counts[self._counts == 1].sum() < self._present / 10)
        is_padded = self._share_of_numerals(lambda numeral: len(numeral) > 2 and numeral[0] == "0") > 0.05
        return not rarely_repeat or is_padded or self._count_up()

    @property
    def may_be_identifiers(self) -> bool:
        """Whether cells that are not plainly labels may yet be, as "Customer 48213" and "555-123-4567" are."""
        return self._look_like_codes and (self._are_named or self._share(lambda _, layout: layout.count > 2) > 0.5)

    @cached_property
    def _look_like_codes(self) -> bool:
        """Whether the cells are whole numbers after a word, as in "Shop 3", or several with no word, as in "12-345"."""
        if self._share_of_numerals(lambda numeral: not numeral.isdigit()) > 0.1:
            return False
        suffixed = {layout.form for layout in self._layouts if re.fullmatch("#[a-z]", layout.form)}

        def is_code(_: Texts, layout: Layout) -> bool:
            if layout.count > 1:
                return bool(_CODE.fullmatch(layout.form))
            return layout.form in suffixed and len(suffixed) > 1  # One letter alone is a unit.

        return self._are_named or self._share(is_code) > 0.5

    @cached_property
    def _are_named(self) -> bool:
        def is_named(texts: Texts, layout: Layout) -> bool:
            return layout.count > 0 and any(map(str.isalpha, texts[0])) and not units.is_money_or_percent(texts[0])

        return self._share(is_named) > 0.5

    def _have_an_order(self) -> bool:
        """Tell whether the cells are versions, such as "9.3.13", or spans of one length, such as "2006-07"."""
        values = self.numerals.values[self._counts > 0, :, 0]
        if values.shape[1] != 2:
            return self._share(lambda _, layout: "#.#.#" in layout.form) > 0.5
        lengths = (values[:, 1] - values[:, 0]) % 100
        return bool(np.unique(lengths, return_counts=True, equal_nan=False)[1].max() > 0.9 * len(lengths))

    def _count_up(self) -> bool:
        """Tell whether some numeral of the cells takes most of the values in its range, nearly all in one cell only."""
        least = 0.95 * self._present
        numerals = (np.unique(each[np.isfinite(each)]) for each in self.numerals.values[..., 0].T)
        return any(len(each) >= least and each[-1] - each[0] < 2 * len(each) for each in numerals)

    def _share(self, has: Callable[[Texts, Layout], bool]) -> float:
        """Return the share of the cells, gaps apart, whose texts are of some sort."""
        described = zip(self.numerals.texts[1:], self._layouts[1:], self._rows[1:], strict=True)
        return float(sum(rows for texts, layout, rows in described if has(texts, layout)) / self._present)

    def _share_of_numerals(self, has: Callable[[str], bool]) -> float:
        """Return the share of the cells, gaps apart, with a numeral of some sort."""
        return float(self._counts[[any(map(has, each)) for each in self.numerals.written]].sum() / self._present)

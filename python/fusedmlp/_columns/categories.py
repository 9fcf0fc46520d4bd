"""Columns that are read as codes of levels."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import ClassVar, Self

import numpy as np

from fusedmlp._columns import dates, spelling
from fusedmlp._columns.cells import Cells, Vector

RARE, MISSING, FIRST_LEVEL = 0, 1, 2
MIN_COUNT = 2
MAX_LEVELS = 100_000
# Hashes have this many more hexadecimal digits than it takes to count them. About one new value in 4,096 at most is
# then taken for a level, and a search through all possible phone numbers or addresses finds mostly such false matches.
_SPARE_DIGITS = 3

_NUMERAL = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?|-?\d+,(?:\d\d?|\d{4,})")
_POINT_ZERO = re.compile(r"(?<=\d)\.0(?=[],)])")
TRUTHS = spelling.BOOLEANS | {"yes": 1.0, "no": 0.0}


@dataclass(frozen=True)
class Category:
    """A column of labels. `levels[i]` has the code `i + 2`."""

    kind: ClassVar[str] = "category"
    levels: tuple[str, ...]
    has_missing: bool  # if not, MISSING was never trained, and RARE stands in for it
    hash_digits: int = 0  # if not 0, the levels are hashes of so many digits, and their text is not kept
    aliases: tuple[tuple[int, int], ...] = ()  # the hashes of other spellings of such levels, each with its code

    @classmethod
    def learn(cls, cells: Cells, min_count: int = MIN_COUNT) -> Self:
        """Describe a training column, with the levels that have at least this many rows."""
        cells = cells.distinct()
        counts: Counter[str] = Counter()
        for label, count in zip(cells.labels(), cells.counts().tolist(), strict=True):
            counts[label] += count
        counts = +counts
        has_missing = counts.pop("", 0) > 0 or (cells.index is not None and bool((cells.index < 0).any()))
        # One reader makes NaN of the "NA" that another keeps. They can share a code where that loses nothing.
        gaps = [label for label in counts if label.lower() in spelling.GAPS]
        if len(gaps) == 1 and not has_missing:
            has_missing = counts.pop(gaps[0]) > 0
        common = sorted(label for label, count in counts.items() if count >= min_count)
        common.sort(key=counts.__getitem__, reverse=True)
        return cls(tuple(common[:MAX_LEVELS]), has_missing)

    def hashed(self) -> tuple["Category", Vector]:
        """Return the column with hashes for levels, and the new code for each of this one's."""
        spellings = [{loosely(level), level.upper(), level.lower(), *encodings(level)} for level in self.levels]
        digits = min(len(f"{sum(map(len, spellings)):x}") + _SPARE_DIGITS, 8)
        hashes = [_hash(level, digits) for level in self.levels]
        known = {each: code for code, each in enumerate(dict.fromkeys(hashes), FIRST_LEVEL)}
        codes = [known[each] for each in hashes]
        others = {_hash(text, digits): code for texts, code in zip(spellings, codes, strict=True) for text in texts}
        aliases = tuple(sorted(item for item in others.items() if item[0] not in known))
        column = Category(tuple(f"{each:0{digits}x}" for each in known), self.has_missing, digits, aliases)
        return column, np.array([RARE, MISSING, *codes], np.int32)

    @cached_property
    def codes_of_hashes(self) -> dict[int, int]:
        """For a hashed column, the code of each hash that it knows."""
        return dict(self.aliases) | {int(level, 16): code for level, code in self._exact.items()}

    @property
    def n_codes(self) -> int:
        """How many codes there are, with those for rare and missing values."""
        return FIRST_LEVEL + len(self.levels)

    def read(self, cells: Cells) -> Iterator[Vector]:
        """Yield the codes."""
        cells = cells.distinct()
        yield cells.spread(np.array(list(map(self.code, cells.labels())), np.int32), self._gap)

    def code(self, label: str) -> int:
        """Return the code of a tidy label, which is empty for a gap."""
        if self.hash_digits and label:
            codes, digits = self.codes_of_hashes, self.hash_digits
            otherwise = self._gap if label.lower() in spelling.GAPS else RARE
            return codes.get(_hash(label, digits)) or codes.get(_hash(loosely(label), digits), otherwise)
        return (self._exact.get(label) or self.loose_code(label)) if label else self._gap

    def loose_code(self, label: str) -> int:
        """Return the code of a label that is not spelt just as a level is."""
        return self._loose.get(loosely(label), RARE)

    @property
    def _gap(self) -> int:
        return MISSING if self.has_missing else RARE

    @cached_property
    def _exact(self) -> dict[str, int]:
        return {level: code for code, level in enumerate(self.levels, FIRST_LEVEL)}

    @cached_property
    def _loose(self) -> dict[str, int]:
        codes: dict[str, int] = {}
        for level, code in self._exact.items():
            key = loosely(level)
            codes[key] = RARE if key in codes else code
        return dict.fromkeys(spelling.GAPS, self._gap) | codes


def _hash(label: str, digits: int) -> int:
    """Hash as ONNX Runtime can, which knows the case of ASCII letters only."""
    from sklearn.utils import murmurhash3_32  # Reading any other column needs no scikit-learn.

    return int(murmurhash3_32(label.encode(errors="surrogatepass").lower(), positive=True) % 16**digits)


def encodings(text: str) -> list[str]:
    """Return the forms that a tidy text often has before it is tidied."""
    whole_number = [f"{text}.0"] if text.removeprefix("-").isdigit() else []
    return [text, unicodedata.normalize("NFD", text), text.replace(" ", "\N{NO-BREAK SPACE}"), *whole_number]


def loosely(label: str) -> str:
    """Reduce a label to what is left when case is ignored, and a reader has taken it for a number, boolean or date."""
    folded = label.casefold()
    if len(label) > spelling.LONGEST_PARSED:
        return folded
    if folded in TRUTHS:
        return str(int(TRUTHS[folded]))
    if _NUMERAL.fullmatch(folded):
        # Decimal keeps every digit of a long identifier.
        digits = f"{Decimal(folded.replace(',', '.')):f}"
        return digits.rstrip("0").removesuffix(".") if "." in digits else digits
    if folded.startswith(("(", "[")):  # an interval, whose ends pandas writes as floats in a column with a gap
        return _POINT_ZERO.sub("", folded)
    if label[-1:].isdigit() or label[:1].isdigit():
        if length := dates.duration(label):
            return f"{length[0]} Seconds {length[2]}"
        reading = dates.moment(label)
        if reading and len(seconds := {value for value in reading[:2] if value == value}) == 1:
            return f"{seconds.pop()} Seconds {reading[2]}"  # the capital sets it apart from any folded text
    return folded

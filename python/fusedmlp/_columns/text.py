"""Columns of free text, which are read as the scores of a linear model on the TF-IDF of hashed n-grams."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from fusedmlp._columns import spelling
from fusedmlp._columns.categories import Category
from fusedmlp._columns.cells import Cells, Vector

if TYPE_CHECKING:
    from scipy import sparse

HASHES = 2**22  # so few that each stands for very many names or numbers
_FEWEST_TEXTS = 5  # different ones, that must have a hash for it to be kept
_FEWEST_VALUES, _FEWEST_WORDS = 40, 3  # of a column that may be text
_PROSE_WORDS = 6  # Names and addresses seldom have as many.
_SAMPLE = 200  # values

# Thai, Japanese and Chinese have no spaces between words, so each of their characters is a token.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_TOKEN = re.compile(rf"[^\W{_UNSPACED}]+|\S")
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|[^\W\d_][^\s{_UNSPACED}]*")


def may_be_text(cells: Cells) -> bool:
    """Tell whether a column has many different values of several words."""
    return cells.values.dtype == object and len(cells.values) >= _FEWEST_VALUES and _words(cells) >= _FEWEST_WORDS


def is_prose(cells: Cells) -> bool:
    """Tell whether such a column's values are too long to be names or addresses."""
    return _words(cells) >= _PROSE_WORDS


def _words(cells: Cells) -> float:
    sample = cells.values[:: -(-len(cells.values) // _SAMPLE)]
    return sum(len(_WORD.findall(value)) for value in sample if isinstance(value, str)) / len(sample)


def are_present(labels: Iterable[str]) -> Vector:
    """Tell which tidy texts do not stand for a missing value."""
    return np.array([label.lower() not in spelling.GAPS for label in labels], bool)


def hashed_ngrams(label: str) -> Vector:
    """Return the different hashes of a tidy text's tokens, of their pairs, and of roughly how many they are."""
    from sklearn.utils import murmurhash3_32

    tokens = _TOKEN.findall(label.casefold().encode(errors="replace").decode())
    ngrams = {*tokens, *map(" ".join, pairwise(tokens)), f" {len(tokens).bit_length()}"}
    return np.unique(np.fromiter(map(murmurhash3_32, ngrams), np.int64, len(ngrams)) % HASHES)


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The hashes that several texts share."""

    hashes: Vector  # rising
    idf: Vector  # the inverse document frequency of each

    @classmethod
    def learn(cls, texts: list[Vector]) -> Self:
        """Choose among the `hashed_ngrams` of different texts."""
        hashes, counts = np.unique(np.concatenate(texts), return_counts=True)
        is_kept = counts >= _FEWEST_TEXTS
        return cls(hashes[is_kept], 1 + np.log(len(texts) / counts[is_kept]))

    def tf_idf(self, texts: list[Vector]) -> "sparse.csr_array":
        """Return a row of length 1 for each text's `hashed_ngrams`, or of zeros if it has none of these."""
        from scipy import sparse

        hashes, rows = np.concatenate(texts), np.repeat(np.arange(len(texts)), list(map(len, texts)))
        places = np.minimum(np.searchsorted(self.hashes, hashes), len(self.hashes) - 1)
        is_known = self.hashes[places] == hashes
        places, rows = places[is_known], rows[is_known]
        values = self.idf[places]
        values /= np.sqrt(np.bincount(rows, values**2))[rows]
        starts = np.searchsorted(rows, np.arange(len(texts) + 1))
        return sparse.csr_array((values, places, starts), (len(texts), len(self.hashes)))


@dataclass(frozen=True, eq=False)
class Text:
    """A column of free text. Its features are any code of the whole value, and then the scores."""

    kind: ClassVar[str] = "text"
    category: Category | None  # where many values recur
    vocabulary: Vocabulary
    coefficients: Vector  # (hashes, scores)
    intercepts: Vector

    def read(self, cells: Cells) -> Iterator[Vector]:
        """Yield each feature. A missing value's scores are NaN."""
        if self.category:
            yield from self.category.read(cells)
        cells = cells.distinct()
        labels = cells.labels()
        scores = np.full((len(labels), len(self.intercepts)), np.nan)
        if len(places := np.flatnonzero(are_present(labels))):
            matrix = self.vocabulary.tf_idf([hashed_ngrams(labels[place]) for place in places])
            scores[places] = matrix @ self.coefficients + self.intercepts
        for values in scores.T:
            yield cells.spread(values, np.nan)

"""Choosing each column's scaling from the rows so far, and noticing when later rows prove it wrong."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fusedmlp._architecture import Array
from fusedmlp._errors import ArgumentError
from fusedmlp._estimators.scaling import Scaling
from fusedmlp._estimators.survey import Survey
from fusedmlp._estimators.table import Table

_LEAST_SPREAD, _MOST_SPREAD = 0.5, 2.0  # that count as unit scale
_VECTOR_COLUMNS, _VECTOR_LENGTH = 32, 0.25  # the least that make a vector of unit scale
_RARE_ROWS, _RARE_SHARE = 10, 0.01  # A column that varies in fewer rows than both has not shown its scale.
_ROUNDING = 1e-12  # of the mean; a smaller range is noise
_FAR_SCALE, _FAR_OFFSET = 3.0, 2.0  # as a ratio, and in scales
_MOST_ROWS_BETWEEN_REVIEWS = 4096
_OUTLIERS, _ROWS_TO_TELL_OUTLIERS = 3, 500  # So few among so many prove nothing about a scale.


@dataclass(slots=True)
class Standardizer:
    """Keeps the scaling of X's or y's columns. Updating makes a new one, so that a failed call leaves the old."""

    scaling: Scaling
    guessed: Array  # for each column, whether its scale stands in for one that the rows have not shown
    outgrown: Array  # for each column, whether it has once spread far beyond a scale that the rows had shown
    survey: Survey | None  # None for standardize=False
    every_column: bool  # standardize=True
    is_target: bool
    centres: bool
    next_review: int = 0  # in rows surveyed

    @classmethod
    def start(cls, columns: int, standardize: object, *, is_target: bool, centres: bool = True) -> Self:
        """Return one that has seen no rows."""
        survey = Survey.empty(columns) if standardize else None
        flags = np.ones(columns, bool), np.zeros(columns, bool)
        return cls(Scaling.identity(columns), *flags, survey, standardize is True, is_target, centres)

    def restarted(self) -> "Standardizer":
        """Forget the rows so far, but keep the scaling until new ones prove it far off."""
        return replace(self, survey=self.survey and Survey.empty(self.survey.columns), next_review=0)

    def updated(self, table: Table, weights: Array | None, young: bool) -> "Standardizer":
        """Take in more rows. The scaling stays the same object unless a column's is far off, or the model is young."""
        if self.survey is None:
            return self
        survey, widened = self.survey.extended(table, weights)
        centres = self.centres and not table.is_sparse
        new = Standardizer(
            self.scaling,
            self.guessed,
            self.outgrown,
            survey,
            self.every_column,
            self.is_target,
            centres,
            self.next_review,
        )
        due = young or widened or centres != self.centres or survey.rows >= self.next_review
        return new._reviewed(table.name, survey, young) if due and survey.rows else new

    def _reviewed(self, name: str, survey: Survey, renew_all: bool) -> "Standardizer":
        offset, scale, guessed = self._choose(survey)
        with np.errstate(all="ignore"):
            if not (usable := np.isfinite(offset + scale + 1 / scale)).all():
                raise ArgumentError(f"Column {np.argmin(usable)} of {name} is too large or too small to standardise.")
            old, ratio = self.scaling, scale / self.scaling.scale
            by_outliers = ~self.guessed & (survey.rows >= _ROWS_TO_TELL_OUTLIERS) & (survey.far_rows() < _OUTLIERS)
            grown = (ratio > _FAR_SCALE) & ~by_outliers
            far = grown | (ratio < 1 / _FAR_SCALE) | renew_all
            far |= abs(offset - old.offset) > (_FAR_OFFSET * np.maximum(scale, old.scale) if self.centres else 0)
        if far.any():
            old = Scaling(np.where(far, offset, old.offset), np.where(far, scale, old.scale))
        next_review = survey.rows + min(survey.rows, _MOST_ROWS_BETWEEN_REVIEWS)
        outgrown = self.outgrown | (grown & ~(self.guessed | renew_all))
        return replace(self, scaling=old, guessed=guessed, outgrown=outgrown, next_review=next_review)

    def _choose(self, survey: Survey) -> tuple[Array, Array, Array]:
        """Return each column's offset and scale, and whether that scale is a guess."""
        centre, deviation, span, moving_share = survey.statistics(about_zero=not self.centres)
        varies = span > _ROUNDING * abs(centre)
        with np.errstate(all="ignore"):
            # Counting only the rows that move keeps a rare word or a border pixel from looking tiny.
            spread = deviation if self.every_column else deviation / np.sqrt(moving_share)
        spread = np.where((spread > 0) & (spread < math.inf), spread, span / 6)  # Squares may not fit a float.
        spread[~varies] = 0
        if self.every_column:
            return centre.copy(), np.where(varies, spread, 1), ~varies

        shown = varies & (moving_share >= min(_RARE_SHARE, _RARE_ROWS / survey.rows))
        small, large = shown & (spread < _LEAST_SPREAD), spread > _MOST_SPREAD
        scale = np.where(large | (small & ~_in_one_vector(small, large, spread, centre, moving_share)), spread, 1)
        if not shown.all():
            # Whatever such a column holds later, it should not drown the others.
            guess = np.maximum(np.median(scale[shown]) if shown.any() else 1, 0 if self.is_target else abs(centre))
            is_flag = span == 1
            scale = np.where(shown | is_flag, scale, np.maximum(scale, guess))
        off_centre = (scale != 1) | (abs(centre) > np.minimum(4 * spread, 1))
        return np.where(off_centre, centre, 0), scale, ~shown


def _in_one_vector(small: Array, large: Array, spread: Array, centre: Array, moving_share: Array) -> Array:
    """Find the small columns that are of unit scale together, as an embedding's or an image's are.

    Their sizes say how much each matters, and scaling them one by one would bring up the noise.
    """
    count, length = int(np.count_nonzero(small)), np.linalg.norm(spread[small])
    if count < max(_VECTOR_COLUMNS, 10 * int(np.count_nonzero(large))) or length < _VECTOR_LENGTH:
        return np.zeros_like(small)
    # One that is far smaller than the others, or than its own mean, is in some other unit. A border pixel may be faint.
    least = np.median(spread[small]) / np.where(moving_share > 0.5, 10, 1000)
    result: Array = small & (spread > np.maximum(least, abs(centre) / 100))
    return result

"""Choosing each column's scaling from the rows so far, and noticing when later rows prove it wrong."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fusedmlp._errors import ArgumentError
from fusedmlp._estimators.auto_scaling import choose
from fusedmlp._estimators.input_matrix import InputMatrix
from fusedmlp._estimators.placeholders import Candidates, find_candidates, with_placeholders
from fusedmlp._estimators.scaling import Scaling
from fusedmlp._estimators.survey import OUTLYING, Statistics, Survey, Trim
from fusedmlp._utils.typing import Array

_FAR_SCALE = 3.0  # A scale is replaced when it is wrong by more than this factor.
_FAR_OFFSET = 2.0  # An offset is replaced when it is wrong by more than this many scales.
_FIRST_ROWS = 16  # Outliers cannot be found in fewer rows, so a stream's first rows are kept and surveyed again.


@dataclass(slots=True)
class Standardizer:
    """Keeps the scaling of X's or y's columns. Updating makes a new one, so that a failed call leaves the old."""

    scaling: Scaling
    survey: Survey | None  # None for standardize=False
    every_column: bool  # standardize=True
    is_target: bool
    centres: bool
    first_rows: Array | None = None  # those of a stream that has only just begun, each followed by its weight
    candidates: Candidates | None = None

    @classmethod
    def start(cls, columns: int, standardize: object, *, is_target: bool, centres: bool = True) -> Self:
        """Return one that has seen no rows."""
        survey = Survey.empty(columns) if standardize else None
        return cls(Scaling.identity(columns), survey, standardize is True, is_target, centres)

    def restarted(self) -> "Standardizer":
        """Forget the rows so far, but keep the scaling until new ones prove it far off."""
        return replace(self, survey=self.survey and Survey.empty(len(self.scaling.scale)), first_rows=None)

    def updated(
        self,
        matrix: InputMatrix,
        weights: Array | None,
        *,
        is_young: bool,
        is_stream: bool,
        loss_is_robust: bool = False,
    ) -> "Standardizer":
        """Take in more rows. The scaling stays the same object unless it is far off or `is_young` frees it."""
        if (old := self.survey) is None:
            return self
        dtype = matrix.values.dtype if matrix.is_array or matrix.is_sparse else None
        share = 0.5 if loss_is_robust else 0 if self.every_column else 0.05
        trim = Trim(share, not (self.every_column or self.is_target), self.scaling.placeholders)
        centres = self.centres and not matrix.is_sparse
        first_rows = None
        if centres != self.centres or self.first_rows is not None:
            old = Survey.empty(matrix.shape[1])
        if is_stream and not old.rows and matrix.shape[0] < _FIRST_ROWS and not matrix.is_sparse:
            rows = np.arange(matrix.shape[0])
            stack = np.column_stack([matrix.take(rows), np.ones(len(rows)) if weights is None else weights])
            stack = stack if self.first_rows is None else np.vstack([self.first_rows, stack])
            matrix = InputMatrix(matrix.name, stack[:, :-1].shape, stack[:, :-1])
            weights = stack[:, -1].copy()
            first_rows = stack if len(stack) < _FIRST_ROWS else None
        survey, shifted = old.extended(matrix, weights, centres, trim)
        new = Standardizer(self.scaling, survey, self.every_column, self.is_target, centres, first_rows)
        new.candidates = self.candidates
        if survey.rows and (is_young or shifted or survey.rows.bit_length() > old.rows.bit_length()):
            with np.errstate(all="ignore"):
                columns = survey.statistics(centres)
                if trim.share:
                    survey.update_reach(columns)
                if self.every_column:
                    chosen = columns.centre, np.where(columns.varies, columns.deviation, 1)
                else:
                    rounding = 5e-7 if dtype == np.float32 else 1e-12
                    chosen = choose(columns, is_target=self.is_target, is_stream=is_stream, rounding=rounding)
                if not (usable := np.isfinite(columns.deviation + columns.mean + 1 / chosen[1])).all():
                    column = np.argmin(usable)
                    raise ArgumentError(f"Column {column} of {matrix.name} is too large or too small to standardise.")
                new._renew(*chosen, is_young)
        if trim.placeholders:
            is_watched = survey.sums[OUTLYING] > old.sums[OUTLYING]
            if len(trim.known):  # Their neighbours need not be outliers.
                is_watched |= ~np.isnan(trim.known).all(axis=0)
            (watched,) = is_watched.nonzero()
            if len(watched) or (new.scaling is not self.scaling and self.candidates):
                with np.errstate(all="ignore"):
                    new.candidates = find_candidates(self.candidates, new.scaling, matrix, watched)
                new.scaling = with_placeholders(new.scaling, new.candidates)
        return new

    def statistics(self) -> Statistics | None:
        """Describe the rows so far, if they are surveyed."""
        return None if self.survey is None else self.survey.statistics(self.centres)

    def _renew(self, offset: Array, scale: Array, every_column: bool) -> None:
        old = self.scaling
        far = (scale > _FAR_SCALE * old.scale) | (scale < old.scale / _FAR_SCALE) | every_column
        far |= abs(offset - old.offset) > (_FAR_OFFSET * np.maximum(scale, old.scale) if self.centres else 0)
        if far.any():
            self.scaling = Scaling(np.where(far, offset, old.offset), np.where(far, scale, old.scale), old.placeholders)

"""Deciding whether derived features enter, by a short trial with and without them.

They help some tables greatly, and on others they are only more to overfit. So they must win clearly.
"""

import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from fusedmlp._columns import Feature
from fusedmlp._tabular.candidates import with_differences, with_statistics
from fusedmlp._tabular.ensemble import Members
from fusedmlp._tabular.folds import Fold
from fusedmlp._tabular.recipe import Recipe
from fusedmlp._tabular.stages import Resources, StageTrainer
from fusedmlp._tabular.training import Examples
from fusedmlp._tabular.validation import Validation
from fusedmlp._utils.typing import Array

_FEWEST_ROWS = 500
_FOLDS, _STEPS = 3, 90
_LEAST_GAIN, _LEAST_DEVIATIONS = 0.05, 2.0
_TIME_SHARE = 0.25  # of what is left of a time limit


class Pilot:
    """Trains a few short members on each set of features. `known_share` is as for a search."""

    def __init__(
        self, recipe: Recipe, folds: Sequence[Fold], seed: int, resources: Resources, known_share: float
    ) -> None:
        self._recipe = recipe
        self._folds = (list(folds) * _FOLDS)[-_FOLDS:]  # In a split by time, the last have the most rows.
        self._epochs = [recipe.epochs_for(_STEPS, len(fold.training)) for fold in self._folds]
        self._seed = seed
        self._resources = resources
        self._known_share = known_share
        self._all_folds = len(folds)
        now = time.perf_counter()
        self._deadline = now + _TIME_SHARE * (resources.time_limit.deadline - now)

    def choose(
        self, examples: Examples, own: Sequence[Feature], vectors: Sequence[Array], rows: Array, inner_folds: Array
    ) -> Examples:
        """Return the examples with each kind of derived feature that helps. They are learnt from `rows`."""
        if len(rows) < _FEWEST_ROWS or not any(len(fold.held_out) for fold in self._folds):
            return examples
        additions: list[Callable[[Examples], Examples | None]] = [
            lambda best: with_differences(best, vectors, rows),
            lambda best: with_statistics(best, own, vectors, rows, inner_folds, self._all_folds),
        ]
        errors = None
        for add in additions:
            if time.perf_counter() < self._deadline and (candidate := add(examples)):
                errors = errors or self._errors(examples)
                if errors and (rival := self._errors(candidate)) and self._is_better(rival, errors):
                    examples, errors = candidate, rival
        return examples

    def _errors(self, examples: Examples) -> list[Array] | None:
        """Return each held-out row's part of the error, for new entities and then any known. None if time is short."""
        folds, trainer = self._folds, StageTrainer(examples, self._seed, self._resources)
        if self._deadline < math.inf:
            trainer.measure(self._recipe, folds)
            if trainer.affordable(self._recipe, folds, self._epochs[0], self._deadline) != (len(folds), 1):
                return None
        members: Members = trainer.train(self._recipe, folds, self._epochs, self._deadline)
        if len(members) < len(folds):
            return None
        errors = []
        for held_out in ([fold.held_out for fold in folds], [fold.held_out_known for fold in folds]):
            if any(map(len, held_out)):
                validation = Validation(examples, held_out, self._resources.n_threads)
                validation.add(members, _STEPS, trainer.matrices(folds))
                errors.append(validation.row_errors())
        return errors

    def _is_better(self, rival: list[Array], errors: list[Array]) -> bool:
        """Tell whether the rival is clearly better on the expected mix of entities, and not worse on new ones."""
        shares = (1 - self._known_share, self._known_share) if len(errors) > 1 else (1.0,)
        gains = [share * (old - new) for share, old, new in zip(shares, errors, rival, strict=True)]
        variances = [len(each) * each.var() for each in gains]
        gain, deviation = sum(map(np.sum, gains)), math.sqrt(sum(variances))
        error = sum(share * each.sum() for share, each in zip(shares, errors, strict=True))
        return bool(
            gain > max(_LEAST_GAIN * error, _LEAST_DEVIATIONS * deviation)
            and gains[0].sum() >= -math.sqrt(variances[0])
        )

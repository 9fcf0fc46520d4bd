"""Fitting the length of training to the table.

A noisy table is best after a hundred steps, and a clean one is still improving after thousands. So stages are trained
for longer and longer, until one adds little. None is wasted: the ensemble blends them all, by their held-out errors.

Where rows share entities, long training also memorises those, which helps their other rows and harms new entities.
The same stages are then judged both ways, and blended for each.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np

from fusedmlp._tabular.efforts import Effort, Series, StagePlan
from fusedmlp._tabular.ensemble import LEAST_TO_TRIM, Ensemble, Members
from fusedmlp._tabular.folds import Fold
from fusedmlp._tabular.intervals import with_intervals
from fusedmlp._tabular.pruning import Pruner
from fusedmlp._tabular.stages import Resources, StageTrainer
from fusedmlp._tabular.training import Examples
from fusedmlp._tabular.validation import Predictions, Validation
from fusedmlp._training.history import History
from fusedmlp._training.progress import ProgressBar
from fusedmlp._utils.typing import Array

StopReason = Literal["converged", "effort", "time_limit"]
STOP_REASONS: tuple[StopReason, ...] = ("converged", "effort", "time_limit")  # The last that applies counts.

_LEAST_STEPS = 300  # The search never stops before a stage this long, since some tables improve late.
_LEAST_USEFUL_STEPS = 25
_SEARCH_SHARE = 1 / 3  # of a time limit, where the stages must then be trained again on all the rows
# Memorising has little more to gain once the error on known entities is this share of that on new ones.
_SOLVED_CLASSES, _SOLVED_NUMBERS = 0.1, 0.01
# Known entities get a blend of their own if its error on them is less than these shares of the other blend's.
_MEMORY_ERROR = 0.98  # on the same rows
_KNOWN_ERROR = 0.8  # on new entities, so that the calibration and the intervals differ


@dataclass(frozen=True)
class Result:
    """What a search found: ensembles, each with its held-out predictions."""

    new: tuple[Ensemble, Predictions]  # for any row
    known: tuple[Ensemble, Predictions] | None  # for the rows of entities that training met, if that is better
    stop_reason: StopReason


class Search:
    """One fit. `known_share` is the share of new rows that are expected to be of known entities."""

    def __init__(
        self,
        examples: Examples,
        folds: Sequence[Fold],
        effort: Effort,
        seed: int,
        resources: Resources,
        known_share: float,
    ) -> None:
        self._examples = examples
        self._effort = effort
        self._resources = resources
        self._known_share = known_share
        self._folds = list(folds) * max(round(effort.members / len(folds)), 1)
        self._trainer = StageTrainer(examples, seed, resources)
        self._plans: dict[Members, StagePlan] = {}  # of the stages so far, by their members
        self._reasons: set[StopReason] = set()

    def run(self, refit_rows: Array | None) -> Result:
        """Search, blend and prune. If given rows, train the chosen stages again on those."""
        resources = self._resources
        deadline = resources.time_limit.deadline
        if deadline < math.inf:
            if refit_rows is not None:
                deadline -= (1 - _SEARCH_SHARE) * (deadline - time.perf_counter())
            self._fit_folds_to(deadline)
        folds = self._folds
        self._new = Validation(self._examples, [fold.held_out for fold in folds], resources.n_threads)
        self._known = None
        if len(folds) >= LEAST_TO_TRIM and len(folds[0].held_out_known):
            self._known = Validation(self._examples, [fold.held_out_known for fold in folds], resources.n_threads)

        most_epochs = sum(sum(_epochs(plan, folds)) for each in self._effort.series for plan in self._distinct(each))
        with ProgressBar(resources.progress, most_epochs * (1 + (refit_rows is not None)), History()) as bar:
            self._trainer.show = bar.show
            for series in self._effort.series:
                self._reasons.add(self._train_series(series, deadline))
            if not self._plans:
                resources.time_limit.refuse("not one network finished its training")
            rows = np.concatenate([fold.training for fold in folds]) if refit_rows is None else refit_rows
            ensemble, predictions = self._new.blend(rows)
            for_known = self._blend_for_known(ensemble, rows)  # Refitted members have no held-out rows to judge.
            held_out = [fold.held_out for fold in folds]
            examples = self._as_held_out()
            pruner = Pruner(examples, predictions, len(ensemble.members), resources)
            novelty = pruner.novelty(ensemble, held_out)
            if not self._examples.classes:
                add_intervals = partial(with_intervals, examples, self._trainer, deadline)
                ensemble = add_intervals(ensemble, predictions, held_out)
                if for_known:
                    for_known = add_intervals(*for_known, [fold.held_out_known for fold in folds]), for_known[1]
            if refit_rows is not None:
                ensemble = self._refit(ensemble, refit_rows)
            if time.perf_counter() < resources.time_limit.deadline:
                ensemble = pruner.prune(ensemble, novelty)
        stop_reason = max(self._reasons, key=STOP_REASONS.index)
        return Result((ensemble, predictions), for_known, stop_reason)

    def _as_held_out(self) -> Examples:
        """Return the examples with each held-out row as its member read it, which is how a new row will look."""
        if self._examples.encoder is None:
            return self._examples
        matrix, folds = self._examples.matrix.copy(), self._folds[: max(map(len, self._plans))]
        for fold, own in zip(folds, self._trainer.matrices(folds), strict=True):
            matrix[fold.held_out] = own[fold.held_out]
        return replace(self._examples, matrix=matrix, encoder=None)

    def _fit_folds_to(self, deadline: float) -> None:
        """Make sure that the first stage can finish, on a sample of the rows if even one epoch would not."""
        plan = self._distinct(self._effort.series[0])[0]
        recipe, fold = plan.recipe, self._folds[0]
        epochs = _epochs(plan, self._folds)[0]
        for _ in range(2):  # The first try also pays for whatever is loaded or compiled on first use.
            self._trainer.measure(recipe, self._folds)
            affordable = self._trainer.affordable(recipe, self._folds, epochs, deadline)
            if affordable.length == 1:
                return
        if affordable.length * epochs * recipe.batches_in(len(fold.training)) < _LEAST_USEFUL_STEPS:
            self._resources.time_limit.refuse(f"what is left of it allows fewer than {_LEAST_USEFUL_STEPS} steps")
        if affordable.length * epochs < 1:
            self._folds = [fold.sample(affordable.length * epochs) for fold in self._folds[: affordable.members]]
            self._reasons.add("time_limit")

    def _distinct(self, series: Series) -> list[StagePlan]:
        """Size the batches, and leave out each stage that is as long as the next, once rounded to whole epochs."""
        rows = min(len(fold.training) for fold in self._folds)
        plans = [StagePlan(recipe.for_stage(steps, rows, self._known_share > 0), steps) for recipe, steps in series]
        lengths = [(plan.recipe.batch_rows, _epochs(plan, self._folds)) for plan in plans]
        return [plan for i, plan in enumerate(plans) if lengths[i : i + 1] != lengths[i + 1 : i + 2]]

    def _train_series(self, series: Series, deadline: float) -> StopReason:
        """Add longer and longer stages, while they help and there is time."""
        plans = self._distinct(series)
        stages = slice(len(self._plans), None)
        last_steps = 0
        for plan in plans:
            epochs = _epochs(plan, self._folds)
            is_followed = plan.steps < _LEAST_STEPS and plan is not plans[-1]
            affordable = self._trainer.affordable(plan.recipe, self._folds, epochs[0], deadline, is_followed)
            batches = plan.recipe.batches_in(len(self._folds[0].training))
            is_too_short = int(affordable.length * epochs[0]) * batches < max(1.5 * last_steps, 1)
            if affordable.length < 1 and self._plans and is_too_short:
                return "time_limit"
            epochs = [max(int(affordable.length * each), 1) for each in epochs]
            members = self._trainer.train(plan.recipe, self._folds[: affordable.members], epochs, deadline)
            if not members:
                return "time_limit"
            if len(members) < len(self._folds) or affordable.length < 1:
                self._reasons.add("time_limit")
            last_steps = epochs[0] * batches
            self._plans[members] = StagePlan(plan.recipe, affordable.length * plan.steps)
            matrices = self._trainer.matrices(self._folds[: len(members)])
            for validation in filter(None, (self._new, self._known)):
                validation.add(members, affordable.length * plan.steps, matrices)
            if plan.steps >= _LEAST_STEPS and not self._last_stage_helped(stages):
                return "converged"
        return "effort"

    def _last_stage_helped(self, stages: slice) -> bool:
        kept = 1 - self._effort.least_gain
        before, after = self._new.least_errors(stages)
        if after < kept * before:
            return True
        if self._known is None:
            return False
        known_before, known_after = self._known.least_errors(stages)
        is_only_memory = after > 0.9999 * before
        if is_only_memory and known_after < (_SOLVED_CLASSES if self._examples.classes else _SOLVED_NUMBERS) * after:
            return False
        share = self._known_share
        return (1 - share) * after + share * known_after < kept * ((1 - share) * before + share * known_before)

    def _blend_for_known(self, for_new: Ensemble, training_rows: Array) -> tuple[Ensemble, Predictions] | None:
        if self._known is None or all(len(members) < LEAST_TO_TRIM for members in self._plans):
            return None
        ensemble, predictions = self._known.blend(training_rows, LEAST_TO_TRIM)
        error = self._known.error_of(ensemble)
        if error < max(_MEMORY_ERROR * self._known.error_of(for_new), _KNOWN_ERROR * self._new.error_of(for_new)):
            return replace(ensemble, trims=True), predictions
        return None

    def _refit(self, ensemble: Ensemble, rows: Array) -> Ensemble:
        """Replace each stage's members, as far as time allows, with ones that are trained on these rows."""
        folds = [Fold(rows, rows[:0], rows[:0])] * self._effort.members
        plans = [self._plans[stage.members] for stage in ensemble.stages]
        stages = list(ensemble.stages)
        for i, (recipe, steps) in enumerate(plans):
            seconds = self._resources.time_limit.deadline - time.perf_counter()
            deadline = time.perf_counter() + seconds * steps / sum(plan.steps for plan in plans[i:])
            epochs = _epochs(plans[i], folds)
            affordable = self._trainer.affordable(recipe, folds, epochs[0], deadline)
            epochs = [int(affordable.length * each) for each in epochs]
            members = self._trainer.train(recipe, folds[: affordable.members], epochs, deadline) if epochs[0] else ()
            if len(members) < len(folds) or affordable.length < 1:
                self._reasons.add("time_limit")
            stages[i] = replace(stages[i], members=members or stages[i].members)
        return replace(ensemble, stages=tuple(stages))


def _epochs(plan: StagePlan, folds: Sequence[Fold]) -> list[int]:
    return [plan.recipe.epochs_for(plan.steps, len(fold.training)) for fold in folds]

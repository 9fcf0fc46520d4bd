"""One pass over a training set: the shuffle, each step's settings, and the calls to the backend."""

import math
import time
from collections.abc import Callable

import numpy as np

from fusedmlp import _arrays, _checks
from fusedmlp._architecture import Array
from fusedmlp._backend import Learner, Steps
from fusedmlp._errors import checking_a_result
from fusedmlp._native.runtime import derive_key, shuffle
from fusedmlp._optimizers import LearningRate
from fusedmlp._problem import Problem
from fusedmlp._settings import Settings
from fusedmlp.losses import Loss
from fusedmlp.schedules import Schedule

# Rates and the shuffle are worked out a stretch at a time, which bounds their memory and their time.
_STRETCH_STEPS = 4096
_STRETCH_ROWS = 1 << 19
_PROBE_ROWS = 128  # Wild weights show in these, and a large batch would add half a step to every call.
_SECONDS_PER_CALL = 0.1  # how often the progress bar gets a turn


def epoch_keys(key: int, epoch: int) -> tuple[int, int]:
    """Return the keys of an epoch's shuffle and dropout."""
    return derive_key(key, 2 * epoch), derive_key(key, 2 * epoch + 1)


class Epochs:
    """Runs epochs of one problem with fixed settings."""

    def __init__(self, learner: Learner, problem: Problem, settings: Settings) -> None:
        self.settings = settings
        self._rows, self._batch = problem.rows, settings.batch_rows(problem.rows)
        self._steps = -(-self._rows // self._batch)
        self._stretch = min(max(_STRETCH_ROWS // self._batch, 1), _STRETCH_STEPS, self._steps)
        self._order = np.empty(self._rows, np.int64) if settings.shuffle and self._steps > 1 else None
        self._loss_is_built_in = isinstance(problem.loss, Loss)
        self._run = learner.prepare(problem, settings, self._order)

    @property
    def is_one_step(self) -> bool:
        """Whether a batch is the whole training set."""
        return self._steps == 1

    def overflows(self) -> bool:
        """Tell whether the current weights give the first rows no finite loss. A user's function is not asked."""
        return self._loss_is_built_in and not math.isfinite(self._run.first_rows_loss(min(self._batch, _PROBE_ROWS)))

    def run(
        self, epoch: int, key: int, deadline: float = math.inf, report: Callable[[float], None] | None = None
    ) -> tuple[float, bool]:
        """Run epoch number `epoch`, stopping at the deadline or at a loss that is not finite.

        Return the mean loss of the rows met, and whether those were all. `report` hears what share is done.
        """
        shuffle_key, dropout_key = epoch_keys(key, epoch)
        step, loss, rates = 0, 0.0, np.empty(0)
        while step < self._steps:
            if len(rates) == 0:
                end = min(step + self._stretch, self._steps)
                rates = self._rates(self.settings.optimizer.learning_rate, epoch, step, end)
                if self._order is not None:
                    shuffle(self._order, step * self._batch, end * self._batch, shuffle_key)
            steps = Steps(step * self._batch, rates, self._l2(step, len(rates)), dropout_key)
            if self.settings.fade is not None:
                steps.fades = self.settings.fade.rates(epoch + np.arange(step, step + len(rates)) / self._steps)
            taken, loss = self._run.take(steps, loss, min(_SECONDS_PER_CALL, deadline - time.monotonic()))
            step, rates = step + taken, rates[taken:]
            if not math.isfinite(loss) or time.monotonic() >= deadline:
                break
            if report and step < self._steps:
                report(step / self._steps)
        return loss / min(step * self._batch, self._rows), step == self._steps

    def _l2(self, first: int, count: int) -> Array:
        settings = self.settings
        l2 = _filled(count, settings.l2 + settings.batch_l2 / self._batch)
        l2[-1] = settings.l2 + settings.batch_l2 / min(self._batch, self._rows - (first + count - 1) * self._batch)
        return l2

    def _rates(self, learning_rate: LearningRate, epoch: int, first: int, end: int) -> Array:
        if not callable(learning_rate):
            return _filled(end - first, learning_rate)
        epochs = epoch + np.arange(first, end) / self._steps
        if isinstance(learning_rate, Schedule):
            rates = _arrays.cast(learning_rate.rates(epochs), epochs.dtype)
            if rates.shape == epochs.shape and rates.min() >= 0 and rates.max() < math.inf:
                return rates
        return np.array([_checked_rate(learning_rate(when), when) for when in epochs.tolist()])


def _filled(count: int, value: float) -> Array:
    array = np.empty(count)  # a third of the time of numpy.full, which counts in a call of one step
    array.fill(value)
    return array


def _checked_rate(rate: object, epoch: float) -> float:
    if isinstance(rate, float) and 0 <= rate < math.inf:
        return rate
    scalar = rate[()] if isinstance(rate, np.ndarray) else rate  # as numpy.where returns
    with checking_a_result():
        return _checks.number(f"learning_rate({epoch:g})", scalar)

"""One pass over a training set: the shuffle, each step's settings, and the calls to the backend."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from fusedmlp._backend.problem import Problem
from fusedmlp._backend.protocols import Learner, Steps
from fusedmlp._backend.settings import Settings
from fusedmlp._errors import UnusableResultError, checking_a_result
from fusedmlp._native.runtime import derive_key, shuffle
from fusedmlp._utils import arrays, checks
from fusedmlp._utils.typing import Array
from fusedmlp.losses import Loss
from fusedmlp.schedules import Schedule

Report = Callable[[float], None]  # is told what share of an epoch is done

# The rates and the shuffle are computed for a stretch of steps at a time, which bounds their memory and their time.
_STRETCH_STEPS = 4096
_STRETCH_ROWS = 1 << 19
_PROBE_ROWS = 128  # to check the final weights on; a whole large batch would add half a step to every call
_PROBE_RATES = 257  # points at which a schedule is sampled, to tell whether it has ended
_SECONDS_PER_CALL = 0.1  # of the backend, after which the progress is reported
_NO_RATES = np.empty(0)


def epoch_keys(key: int, epoch: int) -> tuple[int, int]:
    """Return the keys of an epoch's shuffle and dropout."""
    return derive_key(key, 2 * epoch), derive_key(key, 2 * epoch + 1)


def key_from_row(key: int, first_row: int) -> int:
    """Return the key for the part of an epoch that begins at this row."""
    # `epoch_keys` uses the counters from 0 upwards, so these are taken from the top.
    return derive_key(key, 2**64 - first_row) if first_row else key


@dataclass(slots=True)
class Span:
    """Where a pass over some rows lies on a schedule, in fractional epochs."""

    start: float
    length: float = 1.0
    limit: float = math.inf  # A pass over chunks that is longer than expected stays at its epoch's end.
    call_end: float | None = None  # where the whole call would end, if this is its first pass

    def at(self, shares: Array) -> Array:
        """Return the epochs at which these shares of the rows are done."""
        epochs = self.start + shares * self.length
        return epochs if self.limit == math.inf else np.minimum(epochs, self.limit)


class Epochs:
    """Runs epochs of one problem with fixed settings."""

    def __init__(self, learner: Learner, problem: Problem, settings: Settings) -> None:
        self.settings = settings
        self._rows = problem.rows
        self._batch = settings.batch_rows(self._rows)
        self._steps = -(-self._rows // self._batch)
        self._stretch = min(max(_STRETCH_ROWS // self._batch, 1), _STRETCH_STEPS, self._steps)
        self._order = np.empty(self._rows, np.int64) if settings.shuffle and self._steps > 1 else None
        self._shuffled: tuple[int, int] | None = None  # the key and the first step of the latest stretch
        self._loss_is_built_in = isinstance(problem.loss, Loss)
        # The penalty of each step of a stretch, followed by that of the epoch's last step, whose batch may be smaller.
        self._l2 = _filled(self._stretch + 1, settings.l2 + settings.batch_l2 / self._batch)
        self._l2[-1] = settings.l2 + settings.batch_l2 / (self._rows % self._batch or self._batch)
        rate = settings.optimizer.learning_rate
        self._constant_rates = _NO_RATES if callable(rate) else _filled(self._stretch, rate)
        self._run = learner.prepare(problem, settings, self._order)

    def overflows(self) -> bool:
        """Tell whether the current weights give the first rows no finite loss. A user's function is not asked."""
        return self._loss_is_built_in and not math.isfinite(self._run.first_rows_loss(min(self._batch, _PROBE_ROWS)))

    def run(
        self,
        epoch: int,
        key: int,
        deadline: float = math.inf,
        report: Report | None = None,
        span: Span | None = None,
    ) -> tuple[float, bool]:
        """Run epoch number `epoch`, stopping at the deadline or at a loss that is not finite.

        Return the mean loss of the rows that it reached, and whether it reached them all. Pass `span` for rows that
        are not the whole epoch, or that begin a call.
        """
        shuffle_key, dropout_key = epoch_keys(key, epoch)
        span = span or Span(epoch)
        rate = self.settings.optimizer.learning_rate
        step = 0
        loss = 0.0
        rates = _NO_RATES
        while step < self._steps:
            if len(rates) == 0:
                end = min(step + self._stretch, self._steps)
                if callable(rate):
                    rates = _rates(rate, span.at(np.arange(step, end) / self._steps))
                    if step == 0 and rates[0] == 0 and span.call_end is not None:
                        _require_rate_left(rate, span.start, span.call_end)
                else:
                    rates = self._constant_rates[: end - step]
                if self._order is not None:
                    self._shuffle(shuffle_key, step)
            l2 = self._l2[-len(rates) :] if end == self._steps else self._l2[: len(rates)]
            steps = Steps(step * self._batch, rates, l2, dropout_key)
            if self._order is not None:
                upcoming = (shuffle_key, end) if end < self._steps else (epoch_keys(key, epoch + 1)[0], 0)
                steps.meanwhile = partial(self._shuffle, *upcoming)
            if self.settings.fade is not None:
                steps.fades = self.settings.fade.rates(epoch + np.arange(step, step + len(rates)) / self._steps)
            taken, loss = self._run.take(steps, loss, min(_SECONDS_PER_CALL, deadline - time.perf_counter()))
            step += taken
            rates = rates[taken:]
            if not math.isfinite(loss) or time.perf_counter() >= deadline:
                break
            if report and step < self._steps:
                report(step / self._steps)
        return loss / min(step * self._batch, self._rows), step == self._steps

    def _shuffle(self, key: int, step: int) -> None:
        """Settle the order of the stretch that begins at this step, unless that was done during the one before."""
        assert self._order is not None
        if self._shuffled != (key, step):
            shuffle(self._order, step * self._batch, (step + self._stretch) * self._batch, key)
            self._shuffled = key, step


def rate_of_epoch(rate: float | Callable[[float], float], epoch: int) -> float:
    """Return the learning rate for a call of one step, which is a whole epoch."""
    if not callable(rate):
        return rate
    value = float(_rates(rate, np.array([float(epoch)]))[0])
    if value == 0:
        _require_rate_left(rate, epoch, epoch + 1)
    return value


def _rates(rate: Callable[[float], float], epochs: Array) -> Array:
    if isinstance(rate, Schedule):
        rates = arrays.cast(rate.rates(epochs), epochs.dtype)
        if rates.shape == epochs.shape and rates.min() >= 0 and rates.max() < math.inf:
            return rates
    return np.array([_checked_rate(rate(when), when) for when in epochs.tolist()])


def _require_rate_left(rate: Callable[[float], float], start: float, end: float) -> None:
    """Refuse a call whose rate is 0 throughout because its schedule has ended. A rate that is yet to rise is fine."""
    shares = np.arange(_PROBE_RATES) / _PROBE_RATES
    if start > 0 and not _rates(rate, start + shares * (end - start)).any() and _rates(rate, shares * start).any():
        raise UnusableResultError(
            f"The learning rate's schedule has ended: it is 0 from epoch {start:g}, where this call begins, so nothing "
            "would be learnt. A schedule counts the epochs of all of a trainer's calls, and each call to step "
            "is one epoch, as is each partial_fit unless you pass n_rows. Assign trainer.optimizer with a longer "
            "schedule, or make a new Trainer."
        )


def _filled(count: int, value: float) -> Array:
    array = np.empty(count)  # a third of the time of numpy.full, which counts in a call of one step
    array.fill(value)
    return array


def _checked_rate(rate: object, epoch: float) -> float:
    if isinstance(rate, float) and 0 <= rate < math.inf:
        return rate
    scalar = rate[()] if isinstance(rate, np.ndarray) else rate  # as numpy.where returns
    with checking_a_result():
        return checks.number(f"learning_rate({epoch:g})", scalar)

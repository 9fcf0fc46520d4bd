"""The one loop over epochs. The trainer, the MLP estimators and the members of an ensemble all train through it."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NoReturn, Protocol

from fusedmlp._backend.problem import Problem
from fusedmlp._errors import DivergenceError
from fusedmlp._training.epochs import Epochs, Report, Span, key_from_row
from fusedmlp._training.evaluation import ChunkSample, Evaluation, Rows
from fusedmlp._training.history import History
from fusedmlp._training.metrics import Scorer
from fusedmlp._training.state import TrainingState


class TrainingData(Protocol):
    """The rows of a call: `WholeData`, `PartialData`, `Chunks` from a user's source, or those of `partitioned`."""

    latest: Epochs | None  # what took the last step

    def run_epoch(self, state: TrainingState, deadline: float, report: Report, call_epochs: int) -> tuple[float, bool]:
        """Make one pass. Return the mean loss of the rows that it reached, and whether it reached them all.

        `call_epochs` is the length of the call in its first pass, and 0 in later ones.
        """


Validation = Rows


@dataclass(slots=True)
class WholeData:
    """A data set that is in memory. Each pass is an epoch."""

    problem: Problem
    latest: Epochs | None = None

    def run_epoch(self, state: TrainingState, deadline: float, report: Report, call_epochs: int) -> tuple[float, bool]:
        if self.latest is None or self.latest.settings is not state.settings:
            self.latest = Epochs(state.learner, self.problem, state.settings)
        epoch = state.epochs
        state.advance_to(epoch + 1)
        span = Span(epoch, call_end=epoch + call_epochs if call_epochs else None)
        return self.latest.run(epoch, state.key, deadline, report, span)


@dataclass(slots=True)
class PartialData:
    """The rows of one `partial_fit`, which are the next part of an epoch of `epoch_rows`."""

    problem: Problem
    epoch_rows: int
    latest: Epochs | None = None

    def run_epoch(self, state: TrainingState, deadline: float, report: Report, call_epochs: int) -> tuple[float, bool]:
        rows, epoch_rows = self.problem.rows, self.epoch_rows
        first_row = state.rows_into_epoch if state.rows_into_epoch < epoch_rows else 0
        end_row = first_row + rows
        epoch = state.epochs - 1 if first_row else state.epochs
        self.latest = Epochs(state.learner, self.problem, state.settings)
        state.advance_to(epoch + math.ceil(end_row / epoch_rows), end_row % epoch_rows)
        span = Span(epoch + first_row / epoch_rows, rows / epoch_rows, call_end=epoch + end_row / epoch_rows)
        return self.latest.run(epoch, key_from_row(state.key, first_row), deadline, report, span)


@dataclass(slots=True)
class Loop:
    """The epochs of one call. The state must already be on its device."""

    state: TrainingState
    data: TrainingData
    max_epochs: int
    advice: str  # what to tell the user if training diverges
    validation: Validation | None = None
    start: float = field(default_factory=time.perf_counter)
    deadline: float = math.inf  # on the perf_counter clock
    metrics: tuple[Scorer, Rows | ChunkSample] | None = None  # with the training rows to work them out on
    history: History = field(default_factory=History)

    def epochs(self, report: Report = lambda share: None) -> Iterator[bool]:
        """Train, and yield after each epoch whether it reached every row.

        Between epochs the caller may assign ``state.settings``, or set ``history.stop_reason`` to end the loop.
        `report` is told now and then what share is done of the epoch after those in the history.
        """
        state, history = self.state, self.history
        deadline = self.deadline
        while history.stop_reason is None:
            loss, is_whole = self.data.run_epoch(state, deadline, report, 0 if history.loss else self.max_epochs)
            state.net.replicas.changed()  # A callback may read the network on another device.
            history.loss.append(loss)
            if not math.isfinite(loss):
                self._diverged(f"the loss became {loss}")
            if self.validation is not None or self.metrics is not None:
                deadline = self.deadline - self._evaluate()  # This leaves time for the last evaluation.
            history.seconds.append(time.perf_counter() - self.start)
            yield is_whole
            report(0.0)
            if not is_whole:
                history.stop_reason = "time_limit"
            elif history.stop_reason is None and len(history.loss) == self.max_epochs:
                history.stop_reason = "epochs"
            elif history.stop_reason is None and time.perf_counter() >= deadline:
                history.stop_reason = "time_limit"

    def require_finite_weights(self) -> None:
        """Check the final weights, whose loss no step has computed."""
        if not self.state.learner.is_finite():
            self._diverged("the weights or the optimizer's state overflowed")
        if self.data.latest is not None and self.data.latest.overflows():
            self._diverged("the last step made the loss overflow")

    def require_progress(self, first: float, last: float, growth: float) -> None:
        """Refuse a fit whose loss never fell below `first`, if it ended more than `growth` times as high."""
        if last - first > (growth - 1) * abs(first) > 0:
            self._diverged(f"the loss never fell below its first value, {first:.4g}, and rose to {last:.4g}")

    def _evaluate(self) -> float:
        """Record the validation loss and the metrics, and return the seconds that they took."""
        start = time.perf_counter()
        evaluation, history = Evaluation(self.state), self.history
        if self.validation is not None:
            loss = evaluation.mean_loss(self.validation)
            # An outlying row that overflows only makes its epoch a bad one, but the first epoch must give a best loss.
            if not math.isfinite(loss) and not history.validation_loss:
                self._diverged(f"the validation loss became {loss} (does it have outlying rows?)")
            history.validation_loss.append(loss if math.isfinite(loss) else math.inf)
        if self.metrics is not None:
            scorer, training_rows = self.metrics
            for rows, curves in ((training_rows, history.metrics), (self.validation, history.validation_metrics)):
                if rows is not None:
                    for name, score in evaluation.scores(rows, scorer).items():
                        curves.setdefault(name, []).append(score)
        return time.perf_counter() - start

    def _diverged(self, symptom: str) -> NoReturn:
        raise DivergenceError.of(f"{symptom} in epoch {len(self.history.loss)} of this call", self.advice)

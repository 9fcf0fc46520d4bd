"""One call to `Trainer.fit`: its epochs, what is recorded after each, and the weights that it ends with."""

from __future__ import annotations

import math
import time
from typing import TYPE_CHECKING

from fusedmlp._backend.problem import Problem
from fusedmlp._errors import DivergenceError
from fusedmlp._network.claims import exclusively
from fusedmlp._training.best_epoch import BestEpoch
from fusedmlp._training.chunks import Chunks
from fusedmlp._training.epochs import Epochs, Span
from fusedmlp._training.fit_options import FitOptions, call_back
from fusedmlp._training.history import History
from fusedmlp._training.progress import ProgressBar

if TYPE_CHECKING:
    from fusedmlp._training.trainer import Trainer

Runner = Epochs | Chunks


class FitLoop:
    """Takes a trainer through the epochs of one call."""

    __slots__ = ("_data", "_history", "_options", "_trainer", "_validation")

    def __init__(
        self, trainer: Trainer, data: Problem | Chunks, validation: Problem | None, options: FitOptions
    ) -> None:
        self._trainer, self._data, self._validation, self._options = trainer, data, validation, options
        self._history = History()

    def run(self, weight_seen: tuple[int, float]) -> History:
        """Train until the options say to stop. After an error, the trainer keeps the training or undoes the call."""
        trainer, data, options, history = self._trainer, self._data, self._options, self._history
        runner: Runner | None = None
        in_callback = False
        with exclusively(trainer._net), ProgressBar(options.progress, options.epochs, history) as bar:
            before = trainer._begin(weight_seen)
            best = BestEpoch(history, options.tol, trainer._net.replicas.home if options.restores_best else None)
            try:
                while history.stop_reason is None:
                    if runner is None or runner.settings is not trainer._settings:
                        runner = data if isinstance(data, Chunks) else Epochs(trainer._learner, data, trainer._settings)
                    best.begin_epoch(runner.is_one_step and self._validation is None)
                    whole = self._run_epoch(runner, bar)
                    best.end_epoch(whole)
                    bar.show()
                    in_callback = True  # which may run a fit of its own that diverges
                    asked = call_back(options.callbacks, trainer, history)
                    in_callback = False
                    history.stop_reason = options.stop_reason(history, best.epochs_without_gain, asked, whole)
                assert runner is not None
                self._conclude(runner, best)
            except BaseException as error:
                best.restore()
                trainer._recover(None if in_callback else error, before)
                raise
        return history

    def _run_epoch(self, runner: Runner, bar: ProgressBar) -> bool:
        """Add an epoch to the history, and return whether it met every row."""
        trainer, history, options = self._trainer, self._history, self._options
        epoch = trainer._epochs
        trainer._epochs += 1  # first, so that training after an interrupt does not repeat this shuffle
        trainer._rows_into_epoch = 0
        span = Span(epoch, call_end=None if history.loss else epoch + options.epochs)
        loss, whole = runner.run(epoch, trainer._key, options.deadline, bar.show, span)
        trainer._net.replicas.changed()  # for the callbacks, which may read it on another device
        history.loss.append(loss)
        if not math.isfinite(loss):
            raise diverged(f"the loss became {loss}", len(history.loss))
        if self._validation is not None:
            start = time.monotonic()
            loss = trainer._net.replicas.home.mean_loss(self._validation, trainer.n_threads)
            options.validation_seconds = time.monotonic() - start
            # Later on, an outlying row that overflows only makes its epoch a bad one. Now, nothing would be the best.
            if not math.isfinite(loss) and not history.validation_loss:
                raise diverged(f"the validation loss became {loss} (does it have outlying rows?)", 1)
            history.validation_loss.append(loss if math.isfinite(loss) else math.inf)
        history.seconds.append(time.monotonic() - options.start)
        return whole

    def _conclude(self, runner: Runner, best: BestEpoch) -> None:
        """Settle on the final weights."""
        trainer, data, losses = self._trainer, self._data, self._history.loss
        if isinstance(data, Problem):
            best.judge_last_step(lambda: trainer._net.replicas.home.mean_loss(data, trainer.n_threads))
        # Patience would otherwise hand back untrained weights as converged. In a later fit the first loss may be
        # so small that doubling it is only noise.
        if self._options.patience and best.only_got_worse and trainer._epochs == len(losses):
            raise diverged(f"the loss never fell below its first value, {losses[0]:.4g}, and had doubled", len(losses))
        best.restore()
        require_sound_weights(trainer, runner, len(losses))


def require_sound_weights(trainer: Trainer, runner: Runner, epochs: int) -> None:
    """Check the final weights, since no step's loss has."""
    if not trainer._learner.is_finite():
        raise diverged("the weights or the optimizer's state overflowed", epochs)
    if runner.overflows():
        raise diverged("the last step made the loss overflow", epochs)


def diverged(symptom: str, epoch: int) -> DivergenceError:
    """Return the error for a call that is about to be undone."""
    return DivergenceError.of(
        f"{symptom} in epoch {epoch} of this call",
        "Try a lower learning_rate, standardised X and y, or clip_norm. "
        "The network and the trainer are as they were before the call.",
    )

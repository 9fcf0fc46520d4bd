"""An estimator's side of the loop: after each epoch it records, scores, and decides on the rate and on stopping."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from fusedmlp._backend.problem import Problem
from fusedmlp._errors import ArgumentError
from fusedmlp._estimators.config import Config, config_of, training_settings
from fusedmlp._estimators.scaled_network import layers_of, like
from fusedmlp._estimators.state import BestSoFar, State, Stopping
from fusedmlp._training.callbacks import call_back, check_callbacks
from fusedmlp._training.early_stopping import BestWeights, LowestLoss
from fusedmlp._training.history import History
from fusedmlp._training.loop import Loop, TrainingData, Validation, WholeData
from fusedmlp._training.progress import ProgressBar
from fusedmlp._training.transaction import Transaction

Score = Callable[[History], float]

_READ_ONCE = ("class_weight", "scoring", "random_state", "progress")  # the parameters outside `Config`
_ADAPTIVE_DIVISOR = 5
_LEAST_ADAPTIVE_RATE = 1e-6
_MOST_GROWTH = 10  # of a loss that never fell


@dataclass(slots=True)
class Monitor:
    """Keeps the estimator's fitted attributes up to date during a call, for the user's callbacks."""

    estimator: Any
    state: State
    config: Config
    transaction: Transaction
    rows: int  # of an epoch
    mean_weight: float
    score: Score | None = None
    validation_checksum: int = 0
    _best: BestWeights = field(init=False)

    @property
    def advice(self) -> str:
        """What to try if training diverges."""
        scaled = "" if self.config.standardize else ", standardize='auto'"
        return f"Try a lower learning_rate_init{scaled} or another solver. The estimator is as it was."

    def begin(self, carries_on: bool) -> None:
        """Reset what belongs to one call. Unless it `carries_on` from the last, progress is judged afresh.

        Under early stopping, only a copy that was made during a fit can carry on: no other has the best weights.
        """
        estimator, config, state = self.estimator, self.config, self.state
        if estimator.callbacks is not None:
            check_callbacks(estimator.callbacks, "estimator")
        self.transaction.begin_training(state.training, config.device)
        has_best = state.best is not None and state.best.validation_checksum == self.validation_checksum
        if not carries_on or state.stopping.objective != config.objective or (config.early_stopping and not has_best):
            state.stopping = Stopping(config.learning_rate_init, config.objective)
            state.best = None
        estimator.n_iter_ = 0
        estimator.stop_reason_ = "interrupted"
        estimator.best_loss_ = None if config.early_stopping else -state.stopping.plateau.best
        estimator.best_validation_score_ = None if self.score is None else -math.inf
        if self.score is not None and estimator.validation_scores_ is None:
            estimator.validation_scores_, estimator.validation_loss_curve_ = [], []
        self._best = BestWeights(state.scaled.net.replicas.home)
        if state.best is not None:
            estimator.best_validation_score_ = state.best.score
            best_net = like(state.scaled.net, state.best.layers, config.dtype)
            self._best.checkpoint = best_net.replicas.to_read(config.device).checkpoint()
        self._configure()

    def train(self, data: TrainingData, validation: Validation | None) -> str | None:
        """Run the epochs of a `fit`. Return why it did not converge, if it did not."""
        estimator, config, state = self.estimator, self.config, self.state
        loop = Loop(state.training, data, config.max_iter, self.advice, validation)
        history = loop.history
        lowest = LowestLoss(loop)  # for the `best_epoch` that callbacks see
        try:
            with self._best, ProgressBar(estimator.progress, config.max_iter, history) as bar:
                for is_whole in loop.epochs(bar.show):
                    lowest.end_epoch(is_whole)
                    self._end_epoch(history)
                    self._configure()
                loop.require_finite_weights()
        finally:
            state.scaled.layers = state.best = None
        if config.early_stopping and self._best.checkpoint is None:
            raise ValueError("The validation score was not a finite number in any epoch. Check `scoring`.")
        is_first_fit = len(history.loss) == len(estimator.loss_curve_)
        if is_first_fit and 0 < history.loss[0] == min(history.loss):
            loop.require_progress(history.loss[0], history.loss[-1], _MOST_GROWTH)
        estimator.stop_reason_ = history.stop_reason
        if history.stop_reason == "epochs":
            return f"it reached max_iter={config.max_iter}. Raise that, or raise tol."
        return None

    def train_one_pass(self, problem: Problem) -> None:
        """Run the epoch of a `partial_fit`."""
        loop = Loop(self.state.training, WholeData(problem), 1, self.advice)
        self.state.scaled.layers = None
        for _ in loop.epochs():
            loop.require_finite_weights()
            self._end_epoch(loop.history)
        self.estimator.stop_reason_ = loop.history.stop_reason

    def _end_epoch(self, history: History) -> None:
        """Take note of the history's last epoch, and set its `stop_reason` if training should stop."""
        config = self.config
        self.estimator.t_ += self.rows
        self.record(history)
        score = -math.inf if self.score is None else self._validate(self.score, history)
        plateau_ends = self._judge(score if config.early_stopping else -history.loss[-1])
        if self.call_back(history):
            history.stop_reason = "callback"
        elif plateau_ends:
            history.stop_reason = "patience" if config.early_stopping else "converged"

    def record(self, history: History) -> None:
        """Take note of an iteration's loss, and that the weights have changed."""
        estimator = self.estimator
        self.state.scaled.layers = None
        estimator.n_iter_ += 1
        estimator.loss_ = history.loss[-1]
        estimator.loss_curve_.append(estimator.loss_)
        if self.config.verbose:
            print(f"Iteration {estimator.n_iter_}, loss = {estimator.loss_:.8f}")

    def call_back(self, history: History) -> bool:
        """Run the user's callbacks, take up the parameters that they set, and return whether one asked to stop."""
        if not self.estimator.callbacks:
            return False
        self.transaction.in_callback = True
        before = {name: getattr(self.estimator, name, None) for name in _READ_ONCE}
        asked = call_back(self.estimator.callbacks, self.estimator, history)
        for name, value in before.items():
            if getattr(self.estimator, name, None) is not value:
                raise ArgumentError(f"{name} cannot change during a fit.")
        config = config_of(self.estimator)
        config.require_usable_after(self.config)
        if config.learning_rate_init != self.config.learning_rate_init:
            self.state.stopping = Stopping(config.learning_rate_init, config.objective, self.state.stopping.plateau)
        self.config = config
        self.transaction.in_callback = False
        return asked

    def _validate(self, score_of: Score, history: History) -> float:
        estimator = self.estimator
        score = float(score_of(history))
        estimator.validation_scores_.append(score)
        estimator.validation_loss_curve_.append(history.validation_loss[-1])
        if self.config.verbose:
            print(f"Validation score: {score:f}")
        if score > estimator.best_validation_score_:
            estimator.best_validation_score_ = score
            if self.config.early_stopping:
                self._best.checkpoint = self._best.replica.checkpoint()
                self.state.best = None
                if estimator.callbacks:  # Nothing else can save the estimator before the fit ends.
                    self.state.best = BestSoFar(score, layers_of(self.state.scaled.net), self.validation_checksum)
        return -math.inf if math.isnan(score) else score

    def _judge(self, score: float) -> bool:
        """Count this epoch as a gain or not, lower the adaptive rate if it is due, and return whether to stop."""
        config, stopping = self.config, self.state.stopping
        plateau = stopping.plateau.after(score, config.tol, ties_gain=True)
        rate = stopping.rate
        ends = False
        if plateau.epochs_without_gain > config.n_iter_no_change:
            ends = config.learning_rate != "adaptive" or rate <= _LEAST_ADAPTIVE_RATE
            if not ends:
                plateau = plateau._replace(epochs_without_gain=0)
                rate /= _ADAPTIVE_DIVISOR
            if config.verbose:
                watched = "validation score" if config.early_stopping else "training loss"
                outcome = "Stopping." if ends else f"The learning rate is now {rate:g}."
                print(f"The {watched} has gained less than tol={config.tol:g} for too many epochs. {outcome}")
        self.state.stopping = Stopping(rate, stopping.objective, plateau, ends)
        if not config.early_stopping:
            self.estimator.best_loss_ = -plateau.best
        return ends

    def _configure(self) -> None:
        config, state = self.config, self.state
        rate = state.stopping.rate
        if config.learning_rate == "invscaling":
            rate *= (self.estimator.t_ + 1) ** -config.power_t
        state.training.settings = training_settings(config, state.scaled.net.architecture, rate, self.mean_weight)

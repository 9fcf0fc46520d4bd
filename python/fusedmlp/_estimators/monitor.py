"""What an estimator does after each epoch: record it, score it, and decide on the rate and on stopping."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from fusedmlp._errors import ArgumentError, DivergenceError
from fusedmlp._estimators.config import Config, trainer_settings
from fusedmlp._estimators.scaled_network import like
from fusedmlp._estimators.state import BestSoFar, Plateau, State
from fusedmlp._training.fit_options import call_back, check_callbacks
from fusedmlp._training.history import History

Score = Callable[[History], float]

_READ_ONCE = ("class_weight", "scoring", "random_state", "progress")  # the parameters outside `Config`
_ADAPTIVE_DIVISOR = 5
_LEAST_ADAPTIVE_RATE = 1e-6
_BLOW_UP = 10  # times the first loss


@dataclass(slots=True)
class Monitor:
    """The trainer's one callback. It keeps the estimator's fitted attributes up to date, for the user's callbacks."""

    estimator: Any
    state: State
    config: Config
    rows: int
    mean_weight: float
    score: Score | None
    validation_checksum: int = 0
    in_callback: bool = False
    _best_weights: Any = None

    def __post_init__(self) -> None:
        if self.estimator.callbacks is not None:
            check_callbacks(self.estimator.callbacks, "estimator")

    def begin(self, carries_on: bool) -> None:
        """Reset what belongs to one call. Unless it `carries_on` from the last, progress is judged afresh.

        Under early stopping, only a copy that was made during a fit can carry on: no other has the best weights.
        """
        estimator, config, state = self.estimator, self.config, self.state
        has_best = state.best is not None and state.best.validation_checksum == self.validation_checksum
        if not carries_on or state.plateau.objective != config.objective or (config.early_stopping and not has_best):
            state.plateau, state.best = Plateau(config.learning_rate_init, config.objective), None
        estimator.n_iter_, estimator.stop_reason_ = 0, "interrupted"
        estimator.best_loss_ = None if config.early_stopping else -state.plateau.best
        estimator.best_validation_score_ = None if self.score is None else -math.inf
        if self.score is not None and estimator.validation_scores_ is None:
            estimator.validation_scores_, estimator.validation_loss_curve_ = [], []
        if state.best is not None:
            estimator.best_validation_score_ = state.best.score
            self._best_weights = (
                like(state.model.net, state.best.layers, config.dtype).replicas.to_write(config.device).checkpoint()
            )
        self._configure()

    def __call__(self, trainer: object, history: History) -> bool:
        stops = self.end_epoch(history)
        self._configure()
        return stops

    def end_epoch(self, history: History) -> bool:
        """Take note of the history's last epoch, and return whether to stop."""
        estimator, config = self.estimator, self.config
        estimator.t_ += self.rows
        self.record(history)
        score = -math.inf if self.score is None else self._validate(self.score, history)
        plateau_ends = self._judge(score if config.early_stopping else -history.loss[-1])
        if asked := self.call_back(history):
            estimator.stop_reason_ = "callback"
        elif plateau_ends:
            estimator.stop_reason_ = "patience" if config.early_stopping else "converged"
        return asked or plateau_ends

    def record(self, history: History) -> None:
        """Take note of an iteration's loss, and that the weights have changed."""
        estimator = self.estimator
        self.state.model.layers = None
        estimator.n_iter_ += 1
        estimator.loss_ = history.loss[-1]
        estimator.loss_curve_.append(estimator.loss_)
        if self.config.verbose:
            print(f"Iteration {estimator.n_iter_}, loss = {estimator.loss_:.8f}")

    def call_back(self, history: History) -> bool:
        """Run the user's callbacks, take up the parameters that they set, and return whether one asked to stop."""
        if not self.estimator.callbacks:
            return False
        self.in_callback = True
        before = {name: getattr(self.estimator, name, None) for name in _READ_ONCE}
        asked = call_back(self.estimator.callbacks, self.estimator, history)
        for name, value in before.items():
            if getattr(self.estimator, name, None) is not value:
                raise ArgumentError(f"{name} cannot change during a fit.")
        config = self.estimator._config()
        config.require_usable_after(self.config)
        if config.learning_rate_init != self.config.learning_rate_init:
            old = self.state.plateau
            self.state.plateau = Plateau(config.learning_rate_init, config.objective, old.best, old.epochs_without_gain)
        self.config, self.in_callback = config, False
        return asked

    def restore_best(self) -> None:
        """Under early stopping, go back to the weights of the best score."""
        self.state.model.layers = self.state.best = None
        if self._best_weights is not None:
            self.state.model.net.replicas.to_write(self.config.device).restore(self._best_weights)

    def require_progress(self, history: History) -> None:
        """Refuse to pass off a first fit that only blew up, or one that was never scored, as trained."""
        if self.config.early_stopping and self._best_weights is None:
            raise ValueError("The validation score was not a finite number in any epoch. Check `scoring`.")
        first, last = history.loss[0], history.loss[-1]
        is_first_fit = len(history.loss) == len(self.estimator.loss_curve_)
        if is_first_fit and min(history.loss) == first and last > _BLOW_UP * first > 0:
            raise DivergenceError.of(f"the loss never fell below its first value, {first:.4g}, and rose to {last:.4g}")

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
                model = self.state.model.net.replicas.home
                self._best_weights, self.state.best = model.checkpoint(), None
                if estimator.callbacks:  # Nothing else can save the estimator before the fit ends.
                    self.state.best = BestSoFar(
                        score, self.state.model.net.architecture.pairs(model.get_parameters()), self.validation_checksum
                    )
        return -math.inf if math.isnan(score) else score

    def _judge(self, value: float) -> bool:
        """Count this epoch as a gain or not, lower the adaptive rate if it is due, and return whether to stop."""
        config, plateau = self.config, self.state.plateau
        gained = value > -math.inf and value >= plateau.best + config.tol
        count, rate, ends = 0 if gained else plateau.epochs_without_gain + 1, plateau.rate, False
        if count > config.n_iter_no_change:
            ends = config.learning_rate != "adaptive" or rate <= _LEAST_ADAPTIVE_RATE
            if not ends:
                count, rate = 0, rate / _ADAPTIVE_DIVISOR
            if config.verbose:
                watched = "validation score" if config.early_stopping else "training loss"
                outcome = "Stopping." if ends else f"The learning rate is now {rate:g}."
                print(f"The {watched} has gained less than tol={config.tol:g} for too many epochs. {outcome}")
        self.state.plateau = Plateau(rate, plateau.objective, max(value, plateau.best), count, ends)
        if not config.early_stopping:
            self.estimator.best_loss_ = -self.state.plateau.best
        return ends

    def _configure(self) -> None:
        config, state = self.config, self.state
        rate = state.plateau.rate
        if config.learning_rate == "invscaling":
            rate *= (self.estimator.t_ + 1) ** -config.power_t
        state.trainer._settings = trainer_settings(config, state.model.net.architecture, rate, self.mean_weight)

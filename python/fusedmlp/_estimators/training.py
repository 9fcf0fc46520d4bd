"""One call to `fit` or `partial_fit`: from the user's arguments to a problem for the trainer, and back."""

import math
import time
import zlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.metrics import get_scorer, log_loss, make_scorer

from fusedmlp import _devices
from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.problem import Problem, sample_weights
from fusedmlp._errors import ArgumentError, DivergenceError
from fusedmlp._estimators.config import Config
from fusedmlp._estimators.lbfgs import train_by_lbfgs
from fusedmlp._estimators.monitor import Monitor, Score
from fusedmlp._estimators.state import State
from fusedmlp._estimators.table import FLOAT64, Table, read_table
from fusedmlp._estimators.targets import check_index_order
from fusedmlp._training.fit_options import FitOptions, check_progress
from fusedmlp._training.history import History
from fusedmlp._utils import checks
from fusedmlp._utils.arrays import SPARSE_ON_A_GPU, Inputs
from fusedmlp._utils.typing import Array
from fusedmlp.losses import Loss, Quantile

if TYPE_CHECKING:
    from fusedmlp._estimators.base import BaseMLP

_CURVES = ("loss_curve_", "validation_scores_", "validation_loss_curve_")


@dataclass(slots=True)
class Rows:
    """A checked data set, of which only the `chosen` rows may count."""

    X: Table
    y: Array  # class indices, or a matrix
    weights: Array | None  # those of the samples times those of their classes
    chosen: Array | None = None

    def pick(self, array: Array) -> Array:
        """Return the chosen rows of `y` or `weights`."""
        return array if self.chosen is None else array[self.chosen]


class Call:
    """A context in which a failure leaves the estimator as it was. Ctrl-C and a callback's error keep the training."""

    __slots__ = ("_before", "_estimator", "_is_piece", "_lengths", "_monitor")

    def __init__(self, estimator: "BaseMLP", is_piece: bool) -> None:
        self._estimator, self._is_piece = estimator, is_piece
        self._monitor: Monitor | None = None
        before = self._before = dict(vars(estimator))
        self._lengths = [(curve, len(curve)) for name in _CURVES if (curve := before.get(name)) is not None]

    def __enter__(self) -> "Call":
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return
        monitor, diverged = self._monitor, isinstance(error, DivergenceError)
        # A piece trains the old state's own weights, which the trainer takes back only after divergence.
        if monitor and (monitor.in_callback or not isinstance(error, Exception) or (self._is_piece and not diverged)):
            return
        attributes = self._estimator.__dict__
        attributes.clear()
        attributes.update(self._before)
        for curve, length in self._lengths:
            del curve[length:]
        if isinstance(error, DivergenceError):
            scaled = "" if self._estimator.standardize else ", standardize='auto'"
            advice = f"Try a lower learning_rate_init{scaled} or another solver. The estimator is as it was."
            raise DivergenceError.of(error.symptom, advice) from None

    def fit(self, X: Any, y: Any, sample_weight: Any, validation: tuple[Any, Any, Any]) -> str | None:
        """Train on a whole data set. Return why it did not converge, if it did not."""
        estimator = self._estimator
        config = estimator._config(recheck=True)
        check_progress(estimator.progress)
        fresh = not (config.warm_start and estimator.__sklearn_is_fitted__())
        training = self._read("", X, y, sample_weight, config, fresh)
        held_out = self._read_validation(validation, config)
        training.weights = self._with_class_weights(training, held_out)
        state = self._state(training, config, fresh)

        if config.early_stopping and held_out is None:
            strata = training.y if training.y.ndim == 1 else None
            state.holdout, training.chosen, held = state.holdout.split(
                len(training.y), config.validation_fraction, strata, training.weights
            )
            held_out = Rows(training.X, training.y, training.weights, held)
        before, state.checksums = state.checksums, _checksums(training)
        same_data = before == state.checksums
        if not same_data:
            self._standardize(state, training, config, same_rows=before is not None and before[0] == state.checksums[0])
        state.origin = "fit" if state.origin == "stream" else state.origin

        shares_table = held_out is not None and held_out.X is training.X
        scaling, sets = state.model.inputs, [training] if held_out is None else [training, held_out]
        if shares_table:
            inputs = scaling.for_training(training.X, [rows.chosen for rows in sets], config.dtype)
        else:
            inputs = [scaling.for_training(rows.X, [None], config.dtype)[0] for rows in sets]
        means = [_mean_weight(rows, label) for rows, label in zip(sets, ("training", "validation"), strict=False)]
        problem, *others = (self._problem(*each, state, config) for each in zip(sets, inputs, means, strict=True))
        held_problem = others[0] if others else None
        score = self._score(held_out, held_problem, state, config) if held_out and held_problem else None

        monitor = Monitor(estimator, state, config, problem.rows, means[0], score)
        if config.early_stopping and held_out is not None:
            monitor.validation_checksum = _validation_checksum(held_out, estimator.scoring)
        monitor.begin(carries_on=same_data and not state.plateau.ended_a_fit)
        self._monitor = monitor
        if config.solver == "lbfgs":
            return train_by_lbfgs(monitor, problem, estimator.progress)
        options = FitOptions(config.max_iter, callbacks=(monitor,), progress=estimator.progress)
        try:
            history = state.trainer._fit(problem, held_problem, options, (problem.rows, means[0]))
        finally:
            monitor.restore_best()
        monitor.require_progress(history)
        if history.stop_reason != "epochs":
            return None
        estimator.stop_reason_ = "epochs"
        return f"it reached max_iter={config.max_iter}. Raise that, or raise tol."

    def partial_fit(self, X: Any, y: Any, sample_weight: Any, classes: Any) -> None:
        """Train for one pass over the next piece of a data set."""
        estimator = self._estimator
        config, fresh = estimator._config(), not estimator.__sklearn_is_fitted__()
        if config.early_stopping:
            raise ArgumentError("early_stopping must be False for partial_fit, which runs one epoch. Or call fit.")
        piece = self._read("", X, y, sample_weight, config, fresh, classes)
        piece.weights = self._with_class_weights(piece, None)
        state = self._state(piece, config, fresh)
        state.checksums = None
        self._standardize(state, piece, config, same_rows=False)

        seen = state.trainer._weight_seen_with(len(piece.y), _mean_weight(piece, None))
        mean = seen[1] or 1.0
        (inputs,) = state.model.inputs.for_training(piece.X, [None], config.dtype)
        monitor = Monitor(estimator, state, config, len(piece.y), mean, None)
        monitor.begin(carries_on=True)
        problem = self._problem(piece, inputs, mean, state, config)
        self._monitor, start = monitor, time.monotonic()
        try:
            loss = state.trainer._fit_piece(problem, seen)
        finally:
            state.model.layers = None
        if not monitor.end_epoch(History([loss], [], [time.monotonic() - start])):
            estimator.stop_reason_ = "epochs"

    def _read(
        self, suffix: str, X: Any, y: Any, weights: Any, config: Config, fresh: bool, classes: Any = None
    ) -> Rows:
        estimator = self._estimator
        table = read_table(estimator, "X" + suffix, X, reset=fresh)
        if table.native is not None:
            check_index_order("y" + suffix, X, y)
            check_index_order("sample_weight" + suffix, X, weights)
        rows, limit = table.shape[0], FLOAT64 if config.standardize else config.dtype
        table.require_finite(limit, config.n_threads)
        if config.device != "cpu":
            if table.is_sparse:
                raise ArgumentError(SPARSE_ON_A_GPU)
            y = _devices.to_host("y" + suffix, y, config.device)
            classes = _devices.to_host("classes", classes, config.device)
            weights = _devices.to_host("sample_weight" + suffix, weights, config.device)
        targets = estimator._read_y("y" + suffix, y, rows, config, fresh, self._is_piece, classes)
        if weights is not None:
            weights = np.full(rows, weights) if np.isscalar(weights) else weights
            weights = sample_weights("sample_weight" + suffix, weights, rows)
        return Rows(table, targets, weights)

    def _read_validation(self, validation: tuple[Any, Any, Any], config: Config) -> Rows | None:
        X, y, weights = validation
        if X is None and y is None and weights is None:
            return None
        if X is None or y is None:
            raise ArgumentError("A validation set needs both X_val and y_val.")
        if config.solver == "lbfgs":
            checks.refuse("solver", "lbfgs", "'adam' or 'sgd' to make use of X_val")
        return self._read("_val", X, y, weights, config, fresh=False)

    def _with_class_weights(self, training: Rows, held_out: Rows | None) -> Array | None:
        by_class = self._estimator._class_weights(training.y, training.weights, self._is_piece)
        if by_class is None:
            return training.weights
        if held_out is not None:
            held_out.weights = by_class[held_out.y] * (1 if held_out.weights is None else held_out.weights)
        weights: Array = by_class[training.y] * (1 if training.weights is None else training.weights)
        return weights

    def _state(self, rows: Rows, config: Config, fresh: bool) -> State:
        estimator = self._estimator
        outputs, output = estimator._output_layer(rows.y, config)
        if fresh:
            hidden = config.hidden_layer_sizes
            sizes, activations = (rows.X.shape[1], *hidden, outputs), (config.activation,) * len(hidden)
            architecture = Architecture.dense(sizes, activations, output, config.dtype)
            estimator._adopt(State.draw(architecture, config, estimator.random_state, estimator._SCALES_TARGETS))
        else:
            estimator._state = estimator._state.resumed(config, output, estimator.random_state, self._is_piece)
        estimator._state.quantile_ranks = _quantile_ranks(config.loss, rows.y)
        if estimator._state.trainer.device != config.device:
            estimator._state.trainer.device = config.device
        return estimator._state

    def _standardize(self, state: State, rows: Rows, config: Config, same_rows: bool) -> None:
        weights = rows.weights
        if rows.chosen is not None:
            weights = np.zeros(len(rows.y))
            weights[rows.chosen] = 1 if rows.weights is None else rows.pick(rows.weights)
        y = None if state.targets.survey is None else Table("y", rows.y.shape, rows.y)
        rate = math.inf if config.solver == "lbfgs" else config.learning_rate_init
        is_robust = not self._estimator._aims_at_the_mean(config.loss)
        state.standardize(None if same_rows else rows.X, y, weights, rate, is_robust)

    def _problem(self, rows: Rows, inputs: Inputs, mean_weight: float, state: State, config: Config) -> Problem:
        targets, loss, gain = self._estimator._objective(rows.pick(rows.y), state.model.targets, config)
        weights = None if rows.weights is None else rows.pick(rows.weights)
        return Problem(inputs, targets, loss, state.model.net.output, weights, mean_weight / gain)

    def _score(self, rows: Rows, problem: Problem, state: State, config: Config) -> Score:
        estimator, y, weights = self._estimator, rows.pick(rows.y), problem.sample_weight
        scoring = estimator.scoring
        if scoring == "loss" or (scoring is None and not estimator._aims_at_the_mean(config.loss)):
            return lambda history: -history.validation_loss[-1]
        if scoring is None:
            net, score = state.model.net, estimator._default_score(y, problem)

            def default_score(_: History) -> float:
                raw = net.replicas.home.forward(
                    net.replicas.home.inputs_of(problem), "identity", False, config.n_threads
                )
                return math.nan if raw is None else score(_devices.to_host("scores", raw[0], config.device))

            return default_score
        if not (isinstance(scoring, str) or callable(scoring)):
            checks.refuse("scoring", scoring, "None, 'loss', a scorer's name or a function of (estimator, X, y)")
        scorer, X, y = get_scorer(scoring), rows.X.as_given(rows.chosen), estimator._as_given(y)
        if scoring == "neg_log_loss" and y.ndim == 1 and hasattr(estimator, "classes_"):
            # The validation rows may lack a class.
            options = {"greater_is_better": False, "response_method": "predict_proba", "labels": estimator.classes_}
            scorer = make_scorer(log_loss, **options)

        def users_score(_: History) -> float:
            try:
                return float(scorer(estimator, X, y, **{} if weights is None else {"sample_weight": weights}))
            except TypeError as error:  # Whether one of scikit-learn's scorers takes weights is not public.
                if "unexpected keyword argument 'sample_weight'" not in str(error):
                    raise
            return float(scorer(estimator, X, y))

        return users_score


def _quantile_ranks(loss: Loss, y: Array) -> Array | None:
    """Return each quantile's place in rising order, if they are all of one target, which `y` then repeats."""
    if not isinstance(loss, Quantile) or np.size(loss.quantile) == 1 or y.strides[1] != 0:
        return None
    return np.argsort(np.argsort(loss.quantile))


def _mean_weight(rows: Rows, label: str | None) -> float:
    """Return the mean weight. Only a piece of a data set, which has no `label`, may weigh nothing."""
    if rows.weights is None:
        return 1.0
    with np.errstate(over="ignore"):
        mean = float(rows.pick(rows.weights).mean())
    if not (1e-300 < mean < math.inf or (mean == 0 and label is None)):
        checks.refuse(f"The mean weight of the {label or 'given'} rows", mean, "finite and above zero")
    return mean


def _checksums(rows: Rows) -> tuple[int, int]:
    """Tell one data set from another: by a sample of X, and by the targets and weights.

    Model files hold these sums, so the types of the arrays summed are part of the format.
    """
    _, block = next(rows.X.blocks())
    sample = block[:: len(rows.y) // 64 + 1]
    of_rows, of_targets = zlib.crc32(np.ascontiguousarray(sample.data if rows.X.is_sparse else sample).data), 0
    for part in (rows.y, rows.weights, rows.chosen):
        if part is not None:
            of_targets = zlib.crc32(np.ascontiguousarray(part).data, of_targets)
    return of_rows, of_targets


def _validation_checksum(rows: Rows, scoring: object) -> int:
    """Tell one way of scoring from another. Functions cannot be told apart, and count as the same."""
    return zlib.crc32(f"{_checksums(rows)} {'function' if callable(scoring) else scoring}".encode())

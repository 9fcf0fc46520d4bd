"""One call to `fit` or `partial_fit`: from the user's arguments to the problems that the loop trains on."""

import inspect
import math
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.metrics import get_scorer, log_loss, make_scorer

from fusedmlp import _devices
from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.problem import Problem, mean_weight, sample_weights
from fusedmlp._errors import ArgumentError
from fusedmlp._estimators.config import Config
from fusedmlp._estimators.input_matrix import InputMatrix
from fusedmlp._estimators.lbfgs import train_by_lbfgs
from fusedmlp._estimators.monitor import Monitor, Score
from fusedmlp._estimators.reading import read_matrix
from fusedmlp._estimators.state import State, attach
from fusedmlp._estimators.targets import check_index_order
from fusedmlp._estimators.task import Task
from fusedmlp._estimators.wild_targets import warn_of_wild_targets
from fusedmlp._training.history import History
from fusedmlp._training.progress import check_progress
from fusedmlp._training.state import WeightSeen
from fusedmlp._training.transaction import Transaction
from fusedmlp._utils import checks
from fusedmlp._utils.arrays import FLOAT64, SPARSE_ON_A_GPU, Inputs
from fusedmlp._utils.typing import Array


@dataclass(slots=True)
class Dataset:
    """A checked data set, of which only the `chosen` rows may count."""

    X: InputMatrix
    y: Array  # class indices, or a matrix
    weights: Array | None  # those of the samples times those of their classes
    chosen: Array | None = None

    def pick(self, array: Array) -> Array:
        """Return the chosen rows of `y` or `weights`."""
        return array if self.chosen is None else array[self.chosen]

    def mean_weight(self, which: str, zero_allowed: bool = False) -> float:
        """Return the mean weight of the chosen rows. In a message, they are the `which` rows."""
        if self.weights is None:
            return 1.0
        return mean_weight(f"The mean weight of the {which} rows", self.pick(self.weights), zero_allowed)


@dataclass(slots=True)
class Fit:
    """Reads and standardises the data of one call, and hands it to a `Monitor` to train on."""

    estimator: Any
    config: Config
    task: Task
    earlier: State | None  # to carry on from
    transaction: Transaction

    def on_whole_data(self, X: Any, y: Any, sample_weight: Any, validation: tuple[Any, Any, Any]) -> str | None:
        """Do the work of `fit`. Return why it did not converge, if it did not."""
        config = self.config
        check_progress(self.estimator.progress)
        data = self._read("", X, y, sample_weight)
        held_out = self._read_validation(*validation)
        self._apply_class_weights(data, held_out)
        state = self._attach_state(data, shares_weights=False)

        is_split = config.early_stopping and held_out is None
        if is_split:
            strata = data.y if data.y.ndim == 1 else None
            state.holdout, data.chosen, held = state.holdout.split(
                len(data.y), config.validation_fraction, strata, data.weights
            )
            held_out = Dataset(data.X, data.y, data.weights, held)
        before, state.checksums = state.checksums, _checksums(data)
        same_data = before == state.checksums
        if not same_data:
            self._standardize(state, data, same_rows=before is not None and before[0] == state.checksums[0])
        state.origin = "fit" if state.origin == "stream" else state.origin

        scaling = state.scaled.inputs
        inputs = data.X.for_training(scaling, [data.chosen, held] if is_split else [None], config.dtype)
        mean = data.mean_weight("training")
        problem = self._problem(data, inputs[0], mean, state)
        monitor = Monitor(self.estimator, state, config, self.transaction, problem, mean)
        validation_problem = None
        if held_out is not None:
            held_inputs = inputs[1] if is_split else held_out.X.for_training(scaling, [None], config.dtype)[0]
            validation_problem = self._problem(held_out, held_inputs, held_out.mean_weight("validation"), state)
            monitor.score = self._score(held_out, validation_problem, state)
            if config.early_stopping:
                monitor.validation_checksum = _validation_checksum(held_out, self.estimator.scoring)
        monitor.begin(carries_on=same_data and not state.stopping.ended_a_fit)
        if config.solver == "lbfgs":
            return train_by_lbfgs(monitor)
        state.training.weight_seen = WeightSeen(problem.rows, mean)
        return monitor.train(validation_problem)

    def on_more_data(self, X: Any, y: Any, sample_weight: Any) -> None:
        """Do the work of `partial_fit`."""
        config = self.config
        if config.early_stopping:
            raise ArgumentError("early_stopping must be False for partial_fit, which runs one epoch. Or call fit.")
        data = self._read("", X, y, sample_weight)
        self._apply_class_weights(data, None)
        state = self._attach_state(data, shares_weights=True)
        state.checksums = None
        self._standardize(state, data, same_rows=False)

        seen = state.training.weight_seen.including(len(data.y), data.mean_weight("given", zero_allowed=True))
        mean = seen.mean or 1.0
        (inputs,) = data.X.for_training(state.scaled.inputs, [None], config.dtype)
        problem = self._problem(data, inputs, mean, state)
        monitor = Monitor(self.estimator, state, config, self.transaction, problem, mean)
        monitor.begin(carries_on=True)
        state.training.weight_seen = seen
        monitor.train_one_pass()

    def _read(self, suffix: str, X: Any, y: Any, weights: Any) -> Dataset:
        config = self.config
        matrix = read_matrix(self.estimator, "X" + suffix, X, reset=self.earlier is None and not suffix)
        if matrix.native is not None:
            check_index_order("y" + suffix, X, y)
            check_index_order("sample_weight" + suffix, X, weights)
        rows = matrix.shape[0]
        matrix.require_finite(FLOAT64 if config.standardize else config.dtype, config.n_threads)
        if matrix.is_sparse and not _devices.takes_sparse(config.device):
            raise ArgumentError(SPARSE_ON_A_GPU)
        targets = self.task.read_y("y" + suffix, _devices.to_host("y" + suffix, y, config.device), rows)
        if weights is not None:
            name = "sample_weight" + suffix
            weights = np.full(rows, weights) if np.isscalar(weights) else _devices.to_host(name, weights, config.device)
            weights = sample_weights(name, weights, rows)
        if not suffix and self.task.scales_targets and self.task.aims_at_the_mean:
            warn_of_wild_targets(targets, weights, " If it is real but should count for less, pass loss='huber'.")
        return Dataset(matrix, targets, weights)

    def _read_validation(self, X: Any, y: Any, weights: Any) -> Dataset | None:
        if X is None and y is None and weights is None:
            return None
        if X is None or y is None:
            raise ArgumentError("A validation set needs both X_val and y_val.")
        if self.config.solver == "lbfgs":
            checks.refuse("solver", "lbfgs", "'adam' or 'sgd' to make use of X_val")
        return self._read("_val", X, y, weights)

    def _apply_class_weights(self, data: Dataset, held_out: Dataset | None) -> None:
        if (by_class := self.task.class_weights(data.y, data.weights)) is not None:
            for each in filter(None, (data, held_out)):
                each.weights = by_class[each.y] * (1 if each.weights is None else each.weights)

    def _attach_state(self, data: Dataset, shares_weights: bool) -> State:
        """Give the estimator a new state, or a copy of the earlier one."""
        config, random_state = self.config, self.estimator.random_state
        outputs, output = self.task.output_layer()
        if self.earlier is None:
            hidden = config.hidden_layer_sizes
            sizes = (data.X.shape[1], *hidden, outputs)
            architecture = Architecture.dense(sizes, (config.activation,) * len(hidden), output, config.dtype)
            state = State.draw(architecture, config, random_state, self.task.scales_targets)
        else:
            state = self.earlier.resumed(config, output, random_state, shares_weights)
        state.labels = self.task.labels
        state.quantile_ranks = self.task.quantile_ranks(data.y)
        attach(self.estimator, state, is_new=self.earlier is None)
        if self.task.target_formats != getattr(self.estimator, "target_formats_", ()):
            self.estimator.target_formats_ = self.task.target_formats
        return state

    def _standardize(self, state: State, data: Dataset, same_rows: bool) -> None:
        weights = data.weights
        if data.chosen is not None:
            weights = np.zeros(len(data.y))
            weights[data.chosen] = 1 if data.weights is None else data.pick(data.weights)
        y = None if state.targets.survey is None else InputMatrix("y", data.y.shape, data.y)
        rate = math.inf if self.config.solver == "lbfgs" else self.config.learning_rate_init
        state.standardize(None if same_rows else data.X, y, weights, rate, not self.task.aims_at_the_mean)

    def _problem(self, data: Dataset, inputs: Inputs, mean: float, state: State) -> Problem:
        targets, loss, gain = self.task.objective(data.pick(data.y), state.scaled.targets)
        weights = None if data.weights is None else data.pick(data.weights)
        return Problem(inputs, targets, loss, state.scaled.net.architecture.output, weights, mean / gain)

    def _score(self, data: Dataset, problem: Problem, state: State) -> Score:
        estimator, config = self.estimator, self.config
        y = data.pick(data.y)
        weights = problem.sample_weight
        scoring = estimator.scoring
        if scoring == "loss" or (scoring is None and not self.task.aims_at_the_mean):
            return lambda history: -history.validation_loss[-1]
        if scoring is None:
            score = self.task.default_score(y, problem)

            def default_score(_: History) -> float:
                replica = state.scaled.net.replicas.home
                raw = replica.forward(replica.inputs_of(problem), "identity", False, config.n_threads)
                return math.nan if raw is None else score(_devices.to_host("scores", raw[0], config.device))

            return default_score
        if not (isinstance(scoring, str) or callable(scoring)):
            checks.refuse("scoring", scoring, "None, 'loss', a scorer's name or a function of (estimator, X, y)")
        scorer = get_scorer(scoring)
        X, y = data.X.as_given(data.chosen), self.task.as_given(y)
        if scoring == "neg_log_loss" and y.ndim == 1 and hasattr(estimator, "classes_"):
            # The validation rows may lack a class.
            options = {"greater_is_better": False, "response_method": "predict_proba", "labels": estimator.classes_}
            scorer = make_scorer(log_loss, **options)
        weighted = {"sample_weight": weights} if weights is not None and _takes_weights(scorer) else {}
        return lambda _: float(scorer(estimator, X, y, **weighted))


def _takes_weights(scorer: Any) -> bool:
    # One of scikit-learn's scorers passes `sample_weight` on, whether or not its metric has that parameter.
    parameters = inspect.signature(getattr(scorer, "_score_func", scorer)).parameters.values()
    return any(each.name == "sample_weight" or each.kind is each.VAR_KEYWORD for each in parameters)


def _checksums(data: Dataset) -> tuple[int, int]:
    """Tell one data set from another: by a sample of X, and by the targets and weights.

    Model files hold these sums, so the types of the arrays summed are part of the format.
    """
    _, block = next(data.X.blocks(len(data.y)))
    sample = block[:: len(data.y) // 64 + 1]
    of_rows = zlib.crc32(np.ascontiguousarray(sample.data if data.X.is_sparse else sample).data)
    of_targets = 0
    for part in (data.y, data.weights, data.chosen):
        if part is not None:
            of_targets = zlib.crc32(np.ascontiguousarray(part).data, of_targets)
    return of_rows, of_targets


def _validation_checksum(data: Dataset, scoring: object) -> int:
    """Tell one way of scoring from another. Functions cannot be told apart, and count as the same."""
    return zlib.crc32(f"{_checksums(data)} {'function' if callable(scoring) else scoring}".encode())

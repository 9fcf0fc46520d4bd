"""One call to `fit` or `partial_fit`: from the user's arguments to the problems that the loop trains on."""

import math
from dataclasses import dataclass
from typing import Any

from fusedmlp import _devices
from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.problem import Problem
from fusedmlp._errors import ArgumentError
from fusedmlp._estimators.config import Config
from fusedmlp._estimators.dataset import Dataset, read_dataset
from fusedmlp._estimators.input_matrix import InputMatrix
from fusedmlp._estimators.lbfgs import train_by_lbfgs
from fusedmlp._estimators.monitor import Monitor, Score
from fusedmlp._estimators.reading import read_matrix
from fusedmlp._estimators.scoring import users_scorer, validation_checksum, watches_the_loss
from fusedmlp._estimators.state import State, attach
from fusedmlp._estimators.task import Task
from fusedmlp._training.history import History
from fusedmlp._training.loop import WholeData
from fusedmlp._training.progress import check_progress
from fusedmlp._training.state import WeightSeen
from fusedmlp._training.transaction import Transaction
from fusedmlp._utils import checks
from fusedmlp._utils.arrays import Inputs
from fusedmlp._utils.typing import Array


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
        state = self._attach_state(data.X.shape[1], self.task.quantile_ranks(data.y), shares_weights=False)

        is_split = config.early_stopping and held_out is None
        if is_split:
            state.holdout, data.chosen, held = state.holdout.split(
                len(data.y), config.validation_fraction, data.strata, data.weights
            )
            held_out = Dataset(data.X, data.y, data.weights, held)
        same_data, same_rows = self._compare(state, data.checksums())
        if not same_data:
            self._standardize(state, data, same_rows)
        state.origin = "fit" if state.origin == "stream" else state.origin

        scaling = state.scaled.inputs
        inputs = data.X.for_training(scaling, [data.chosen, held] if is_split else [None], config.dtype)
        mean = data.mean_weight("training")
        problem = self._problem(data, inputs[0], mean, state)
        monitor = Monitor(self.estimator, state, config, self.transaction, problem.rows, mean)
        validation_problem = None
        if held_out is not None:
            held_inputs = inputs[1] if is_split else held_out.X.for_training(scaling, [None], config.dtype)[0]
            validation_problem = self._watch(monitor, held_out, held_inputs)
        monitor.begin(carries_on=same_data and not state.stopping.ended_a_fit)
        if config.solver == "lbfgs":
            return train_by_lbfgs(monitor, problem)
        state.training.weight_seen = WeightSeen(problem.rows, mean)
        return monitor.train(WholeData(problem), validation_problem)

    def on_more_data(self, X: Any, y: Any, sample_weight: Any) -> None:
        """Do the work of `partial_fit`."""
        config = self.config
        if config.early_stopping:
            raise ArgumentError("early_stopping must be False for partial_fit, which runs one epoch. Or call fit.")
        data = self._read("", X, y, sample_weight)
        self._apply_class_weights(data, None)
        state = self._attach_state(data.X.shape[1], self.task.quantile_ranks(data.y), shares_weights=True)
        state.checksums = None
        self._standardize(state, data, same_rows=False)

        seen = state.training.weight_seen.including(len(data.y), data.mean_weight("given", zero_allowed=True))
        mean = seen.mean or 1.0
        (inputs,) = data.X.for_training(state.scaled.inputs, [None], config.dtype)
        problem = self._problem(data, inputs, mean, state)
        monitor = Monitor(self.estimator, state, config, self.transaction, problem.rows, mean)
        monitor.begin(carries_on=True)
        state.training.weight_seen = seen
        monitor.train_one_pass(problem)

    def _read(self, suffix: str, X: Any, y: Any, weights: Any) -> Dataset:
        matrix = read_matrix(self.estimator, "X" + suffix, X, reset=self.earlier is None and not suffix)
        return read_dataset(self.task, self.config, suffix, matrix, y, weights)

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
                each.weigh_classes(by_class)

    def _attach_state(self, columns: int, quantile_ranks: Array | None, shares_weights: bool) -> State:
        """Give the estimator a new state, or a copy of the earlier one."""
        config, random_state = self.config, self.estimator.random_state
        outputs, output = self.task.output_layer()
        if self.earlier is None:
            sizes = (columns, *config.hidden_layer_sizes, outputs)
            architecture = Architecture.from_arguments(
                sizes, config.activation, output, config.dtype, config.norm, config.residual
            )
            state = State.draw(architecture, config, random_state, self.task.scales_targets)
        else:
            state = self.earlier.resumed(config, output, random_state, shares_weights)
        state.labels = self.task.labels
        state.quantile_ranks = quantile_ranks
        attach(self.estimator, state, is_new=self.earlier is None)
        if self.task.target_formats != getattr(self.estimator, "target_formats_", ()):
            self.estimator.target_formats_ = self.task.target_formats
        return state

    def _compare(self, state: State, checksums: tuple[int, int]) -> tuple[bool, bool]:
        """Record the data's checksums. Return whether the last fit had the same data, and whether the same X."""
        before, state.checksums = state.checksums, checksums
        return before == checksums, before is not None and before[0] == checksums[0]

    def _standardize(self, state: State, data: Dataset, same_rows: bool) -> None:
        y = None if state.targets.survey is None else InputMatrix("y", data.y.shape, data.y)
        self._standardize_by(state, None if same_rows else data.X, y, data.masked_weights())

    def _standardize_by(
        self, state: State, X: InputMatrix | None, y: InputMatrix | None, weights: Array | None
    ) -> None:
        rate = math.inf if self.config.solver == "lbfgs" else self.config.learning_rate_init
        state.standardize(X, y, weights, rate, not self.task.aims_at_the_mean)

    def _problem(self, data: Dataset, inputs: Inputs, mean: float, state: State) -> Problem:
        return data.problem(self.task, inputs, state.scaled.targets, state.scaled.net.architecture.output, mean)

    def _watch(self, monitor: Monitor, data: Dataset, inputs: Inputs) -> Problem:
        """Have the monitor score these validation rows, and return their problem."""
        problem = self._problem(data, inputs, data.mean_weight("validation"), monitor.state)
        monitor.score = self._score(data, problem, monitor.state)
        if self.config.early_stopping:
            monitor.validation_checksum = validation_checksum(data.checksums(), self.estimator.scoring)
        return problem

    def _score(self, data: Dataset, problem: Problem, state: State) -> Score:
        estimator, config = self.estimator, self.config
        y = data.pick(data.y)
        scoring = estimator.scoring
        if watches_the_loss(scoring, self.task):
            return lambda history: -history.validation_loss[-1]
        if scoring is None:
            score = self.task.default_score(y, problem)

            def default_score(_: History) -> float:
                replica = state.scaled.net.replicas.home
                raw = replica.forward(replica.inputs_of(problem), "identity", False, config.n_threads)
                return math.nan if raw is None else score(_devices.to_host("scores", raw[0], config.device))

            return default_score
        scorer = users_scorer(scoring, self.task)
        X, y = data.X.as_given(data.chosen), self.task.as_given(y)
        return lambda _: scorer(estimator, X, y, problem.sample_weight)

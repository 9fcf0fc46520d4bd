"""A `fit` on Dask collections. It takes the steps of any other, but each is a pass over the partitions."""

import copy
import math
import zlib
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fusedmlp._backend.problem import Problem
from fusedmlp._dask.collections import example_row, stacked_columns
from fusedmlp._dask.partitions import Partition, Partitions, require_rows
from fusedmlp._dask.reading import read_partitions
from fusedmlp._errors import ArgumentError, held_back_warnings, warn_caller
from fusedmlp._estimators.config import Config
from fusedmlp._estimators.dataset import Dataset, read_dataset, read_weights
from fusedmlp._estimators.fit import Fit
from fusedmlp._estimators.holdout import Holdout, require_enough_held
from fusedmlp._estimators.input_matrix import InputMatrix
from fusedmlp._estimators.monitor import Monitor, Score
from fusedmlp._estimators.partitioned_matrix import (
    PartitionedMatrix,
    SparsePartitionedMatrix,
    Weighted,
)
from fusedmlp._estimators.partitioned_prediction import snapshot
from fusedmlp._estimators.reading import read_form, read_matrix
from fusedmlp._estimators.scaling import Scaling
from fusedmlp._estimators.scoring import Scorer, users_scorer, validation_checksum, watches_the_loss
from fusedmlp._estimators.state import State
from fusedmlp._estimators.task import Task
from fusedmlp._training.loop import TrainingData, Validation
from fusedmlp._training.partitioned.data import prepare
from fusedmlp._training.partitioned.shards import Shard, total_size
from fusedmlp._training.partitioned.validation import PartitionedValidation
from fusedmlp._training.progress import check_progress
from fusedmlp._utils import checks
from fusedmlp._utils.dask import is_collection
from fusedmlp._utils.typing import Array


class Form(NamedTuple):
    """What reading a partition showed."""

    rows: int
    is_sparse: bool
    dtype: np.dtype[Any]
    y_dtype: np.dtype[Any]
    quantile_ranks: Array | None
    warnings: list[tuple[str, type[Warning]]]


class Size(NamedTuple):
    """The chosen rows of a partition."""

    rows: int
    counted: int  # those with a weight above 0
    weight: float
    checksums: tuple[int, int]


@dataclass(slots=True)
class PartitionedFit(Fit):
    """The values of its partitions are `Dataset`s, unless a method says otherwise."""

    def on_whole_data(self, X: Any, y: Any, sample_weight: Any, validation: tuple[Any, Any, Any]) -> str | None:
        check_progress(self.estimator.progress)
        if self.config.solver == "lbfgs":
            checks.refuse("solver", "lbfgs", "'adam' or 'sgd' for a Dask collection", "Or pass X.compute().")
        monitor, data, held_out = self._prepare((X, y, sample_weight), validation)
        return monitor.train(data, held_out)

    def _prepare(
        self, given: tuple[Any, Any, Any], validation: tuple[Any, Any, Any]
    ) -> tuple[Monitor, TrainingData, Validation | None]:
        """Get ready to train. Returning frees the workers' partitions, which their shards replace."""
        config, task = self.config, self.task
        partitions = self._partitions("", *given)
        by_class = self._learn_y(partitions)
        training, form = self._read_all("", partitions, by_class)
        held_out: Partitions | Dataset | None
        if is_collection(validation[0]) and validation[1] is not None:
            held_out, _ = self._read_all("_val", self._partitions("_val", *validation), by_class)
        elif (held_out := self._read_validation(*validation)) is not None:
            held_out.weigh_classes(by_class)
        state = self._attach_state(self.estimator.n_features_in_, form.quantile_ranks, shares_weights=False)

        is_split = config.early_stopping and held_out is None
        if is_split:
            split = training.map(partial(_split, state.holdout, config.validation_fraction)).kept()
            training, held_out = split.map(partial(_part, 0)), split.map(partial(_part, 1))
            require_enough_held(sum(held_out.collect(_rows).values()), form.rows, config.validation_fraction)
        sizes = training.collect(_size)
        total_size(training, [(size.rows, size.weight) for size in sizes.values()])
        same_data, same_rows = self._compare(state, _checksums(sizes))
        if not same_data:
            X, y = self._matrices(training, form, sizes, state)
            self._standardize_by(state, None if same_rows else X, y, None)
        state.origin = "fit" if state.origin == "stream" else state.origin

        _, _, gain = task.objective(np.zeros((0, state.scaled.net.sizes[-1])), state.scaled.targets)
        data, size = prepare(self._shards(training, state), state.scaled.net.architecture, gain)
        monitor = Monitor(self.estimator, state, config, self.transaction, size.rows, size.mean)
        watched: Validation | None = None
        if isinstance(held_out, Dataset):
            (inputs,) = held_out.X.for_training(state.scaled.inputs, [None], config.dtype)
            watched = self._watch(monitor, held_out, inputs)
        elif held_out is not None:
            watched = PartitionedValidation(self._shards(held_out, state), state.scaled.net.architecture, gain)
            monitor.score = self._partitioned_score(held_out, watched, state)
            if config.early_stopping:
                monitor.validation_checksum = validation_checksum(
                    _checksums(held_out.collect(_size)), self.estimator.scoring
                )
        monitor.begin(carries_on=same_data and not state.stopping.ended_a_fit)
        state.training.weight_seen = size
        return monitor, data, watched

    def _partitions(self, suffix: str, X: Any, y: Any, weights: Any) -> Partitions:
        """Check the columns, and return the partitions as the user gave them."""
        name = "X" + suffix
        read_matrix(self.estimator, name, example_row(name, X), reset=self.earlier is None and not suffix)
        return read_partitions(X, y, weights, "{}" + suffix, self.config.device)

    def _learn_y(self, partitions: Partitions) -> Array | None:
        """Find the classes, or the form of the targets. Return the classes' weights, if they have any."""
        found = partitions.collect(partial(_describe_y, self.task))
        require_rows("X", len(found))
        return self.task.learn_y(list(found.values()))

    def _read_all(self, suffix: str, partitions: Partitions, by_class: Array | None) -> tuple[Partitions, Form]:
        """Check every partition, and return their datasets with the form of them all."""
        read = partitions.map(partial(_read, self.task, self.config, suffix, by_class)).kept()
        forms = list(read.collect(partial(_part, 1)).items())
        require_rows("X" + suffix, len(forms))
        first = forms[0][1]
        for index, form in forms:
            if form.is_sparse != first.is_sparse:
                raise ArgumentError(
                    f"The partitions of X{suffix} must be all sparse or all dense, unlike {forms[0][0]} and {index}."
                )
        if warned := [(index, form.warnings) for index, form in forms if form.warnings]:
            for message, category in warned[0][1]:  # The other partitions would mostly repeat them.
                warn_caller(f"{message} This is in partition {warned[0][0]}, counting from 0.", category)
        return read.map(partial(_part, 0)), first._replace(rows=sum(form.rows for _, form in forms))

    def _matrices(
        self, training: Partitions, form: Form, sizes: dict[int, Size], state: State
    ) -> tuple[InputMatrix, InputMatrix | None]:
        """Return X and, if it is to be standardised, y."""
        counted = {index: size.counted for index, size in sizes.items()}
        weight = sum(size.weight for size in sizes.values())

        def matrix(kind: type[PartitionedMatrix], name: str, columns: int, dtype: Any) -> InputMatrix:
            partitions = training.map(partial(_weighted, name))
            return kind(
                name, (form.rows, columns), np.empty(0, dtype), partitions=partitions, counted=counted, weight=weight
            )

        kind = SparsePartitionedMatrix if form.is_sparse else PartitionedMatrix
        X = matrix(kind, "X", self.estimator.n_features_in_, form.dtype)
        if state.targets.survey is None:
            return X, None
        return X, matrix(PartitionedMatrix, "y", state.scaled.net.sizes[-1], form.y_dtype)

    def _shards(self, datasets: Partitions, state: State) -> Partitions:
        scaled = state.scaled
        return datasets.map(
            partial(_shard, self.task, scaled.inputs, scaled.targets, scaled.net.output, self.config.dtype)
        )

    def _partitioned_score(self, datasets: Partitions, validation: PartitionedValidation, state: State) -> Score:
        estimator, task, net = self.estimator, self.task, state.scaled.net
        if watches_the_loss(estimator.scoring, task):
            return lambda history: -history.validation_loss[-1]
        if estimator.scoring is None:
            score = partial(_default_score, task, self.config.loss, net.output)
            return lambda _: validation.judge(net.replicas.home.get_parameters(), self.config.n_threads, score)
        scorer = users_scorer(estimator.scoring, task)
        return lambda _: datasets.reduce(partial(_as_given, task), partial(_scored, scorer, snapshot(estimator)))


def _describe_y(task: Task, index: int, partition: Partition) -> Any:
    rows = partition.X.shape[0]
    with held_back_warnings():  # Reading the partition finds them again.
        return copy.copy(task).describe_y(
            partition.y, rows, read_weights("sample_weight", partition.sample_weight, rows, "cpu")
        )


def _read(
    task: Task, config: Config, suffix: str, by_class: Array | None, index: int, partition: Partition
) -> tuple[Dataset, Form]:
    with held_back_warnings() as warnings:
        matrix = read_form("X" + suffix, partition.X, config.device)
        data = read_dataset(copy.copy(task), config, suffix, matrix, partition.y, partition.sample_weight)
    data.weigh_classes(by_class)
    dtype = matrix.values.dtype if matrix.is_array or matrix.is_sparse else np.dtype(np.float64)
    return data, Form(len(data.y), matrix.is_sparse, dtype, data.y.dtype, task.quantile_ranks(data.y), warnings)


def _part(which: int, index: int, parts: tuple[Any, ...]) -> Any:
    return parts[which]


def _split(holdout: Holdout, fraction: float, index: int, data: Dataset) -> tuple[Dataset, Dataset | None]:
    training, held = holdout.split_partition(index, len(data.y), fraction, data.strata, data.weights)
    return replace(data, chosen=training), replace(data, chosen=held) if len(held) else None


def _rows(index: int, data: Dataset) -> int:
    return len(data.y if data.chosen is None else data.chosen)


def _size(index: int, data: Dataset) -> Size:
    rows = _rows(index, data)
    weights = np.ones(rows) if data.weights is None else data.pick(data.weights)
    return Size(rows, int(np.count_nonzero(weights)), float(weights.sum()), data.checksums())


def _checksums(sizes: dict[int, Size]) -> tuple[int, int]:
    of_rows, of_targets = np.array([size.checksums for size in sizes.values()], np.int64).T.copy()
    return zlib.crc32(of_rows.data), zlib.crc32(of_targets.data)


def _weighted(name: str, index: int, data: Dataset) -> Weighted:
    return data.X if name == "X" else InputMatrix("y", data.y.shape, data.y), data.masked_weights()


def _shard(
    task: Task, inputs: Scaling, targets: Scaling, output: str, dtype: np.dtype[Any], index: int, data: Dataset
) -> Shard:
    (standardized,) = data.X.for_training(inputs, [data.chosen], dtype)
    return Shard(data.problem(task, standardized, targets, output, 1.0))


def _default_score(
    task: Task, loss: Any, output: str, raw: Array | None, targets: Array, weights: Array | None
) -> float:
    if raw is None:
        return math.nan
    y = targets[:, 0] if targets.shape[1:] == (1,) else targets
    return task.default_score(y, Problem(raw[:, :0], targets, loss, output, weights, 1.0))(raw)


def _as_given(task: Task, index: int, data: Dataset) -> tuple[Any, Array, Array | None]:
    return data.X.as_given(data.chosen), task.as_given(data.pick(data.y)), data.chosen_weights()


def _scored(scorer: Scorer, model: Any, parts: list[tuple[Any, Array, Array | None]]) -> float:
    return scorer(model, *stacked_columns(parts))

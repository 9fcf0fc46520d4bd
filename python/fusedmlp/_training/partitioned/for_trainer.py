"""The Dask collections that are given to `Trainer.fit`."""

from functools import partial
from typing import Any

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.problem import make_problem
from fusedmlp._dask.collections import example_row
from fusedmlp._dask.partitions import Partition, Partitions
from fusedmlp._dask.reading import read_partitions
from fusedmlp._errors import ArgumentError
from fusedmlp._network.network import inputs_for
from fusedmlp._training.loop import TrainingData
from fusedmlp._training.partitioned.data import prepare
from fusedmlp._training.partitioned.shards import Shard
from fusedmlp._training.partitioned.validation import PartitionedValidation
from fusedmlp.losses import Loss, LossFunction

Given = tuple[Any, Any, Any]  # X, y and the sample weights


def training_data(architecture: Architecture, loss: Loss | LossFunction, device: str, given: Given) -> TrainingData:
    """Check a training set, and get it ready for the loop."""
    return prepare(_checked_partitions(architecture, loss, device, given, ""), architecture).data


def validation(architecture: Architecture, loss: Loss | LossFunction, given: Given) -> PartitionedValidation:
    """Check a validation set. It is scored on CPUs."""
    return PartitionedValidation(_checked_partitions(architecture, loss, "cpu", given, "validation "), architecture)


def _checked_partitions(
    architecture: Architecture, loss: Loss | LossFunction, device: str, given: Given, prefix: str
) -> Partitions:
    """Return the partitions of X, y and the sample weights as shards. In messages, `prefix` goes before each name."""
    X, y, weights = given
    columns = example_row(prefix + "X", X).shape[1]
    if columns != architecture.inputs:
        raise ArgumentError(
            f"{prefix}X must have a column for each of the network's {architecture.inputs} inputs, but has {columns}."
        )
    partitions = read_partitions(X, y, weights, prefix + "{}", device)
    return partitions.map(partial(_checked, architecture, loss, device, prefix))


def _checked(
    architecture: Architecture, loss: Loss | LossFunction, device: str, prefix: str, index: int, partition: Partition
) -> Shard:
    inputs = inputs_for(architecture, prefix + "X", partition.X, None, device)
    return Shard(make_problem(architecture, loss, inputs, partition.y, partition.sample_weight, prefix, True))

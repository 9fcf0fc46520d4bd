"""An estimator's X, y and sample weights, checked against one another."""

import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusedmlp import _devices
from fusedmlp._backend.problem import Problem, mean_weight, sample_weights
from fusedmlp._errors import ArgumentError
from fusedmlp._estimators.config import Config
from fusedmlp._estimators.input_matrix import InputMatrix
from fusedmlp._estimators.scaling import Scaling
from fusedmlp._estimators.targets import check_index_order
from fusedmlp._estimators.task import Task
from fusedmlp._estimators.wild_targets import warn_of_wild_targets
from fusedmlp._utils.arrays import FLOAT64, SPARSE_ON_A_GPU, Inputs
from fusedmlp._utils.typing import Array


@dataclass(slots=True)
class Dataset:
    """A checked data set, of which only the `chosen` rows may count."""

    X: InputMatrix
    y: Array  # class indices, or a matrix
    weights: Array | None  # those of the samples times those of their classes
    chosen: Array | None = None

    @property
    def strata(self) -> Array | None:
        """Each row's class, if it has just one."""
        return self.y if self.y.ndim == 1 else None

    def pick(self, array: Array) -> Array:
        """Return the chosen rows of `y` or `weights`."""
        return array if self.chosen is None else array[self.chosen]

    def chosen_weights(self) -> Array | None:
        """Return the weights of the chosen rows."""
        return None if self.weights is None else self.pick(self.weights)

    def masked_weights(self) -> Array | None:
        """Return a weight for every row, which is 0 unless the row is chosen."""
        if self.chosen is None:
            return self.weights
        weights = np.zeros(len(self.y))
        weights[self.chosen] = 1 if self.weights is None else self.pick(self.weights)
        return weights

    def mean_weight(self, which: str, zero_allowed: bool = False) -> float:
        """Return the mean weight of the chosen rows. In a message, they are the `which` rows."""
        if self.weights is None:
            return 1.0
        return mean_weight(f"The mean weight of the {which} rows", self.pick(self.weights), zero_allowed)

    def weigh_classes(self, by_class: Array | None) -> None:
        """Multiply each row's weight by that of its class, if the classes have weights."""
        if by_class is not None:
            self.weights = by_class[self.y] * (1 if self.weights is None else self.weights)

    def problem(self, task: Task, inputs: Inputs, scaling: Scaling, output: str, mean: float) -> Problem:
        """Return the chosen rows as a problem, given their inputs, the targets' scaling and the mean weight."""
        targets, loss, gain = task.objective(self.pick(self.y), scaling)
        return Problem(inputs, targets, loss, output, self.chosen_weights(), mean / gain)

    def checksums(self) -> tuple[int, int]:
        """Tell one data set from another: by a sample of X, and by the targets and weights.

        Model files hold these sums, so the types of the arrays summed are part of the format.
        """
        _, block = next(self.X.blocks(len(self.y)))
        sample = block[:: len(self.y) // 64 + 1]
        of_rows = zlib.crc32(np.ascontiguousarray(sample.data if self.X.is_sparse else sample).data)
        of_targets = 0
        for part in (self.y, self.weights, self.chosen):
            if part is not None:
                of_targets = zlib.crc32(np.ascontiguousarray(part).data, of_targets)
        return of_rows, of_targets


def read_dataset(task: Task, config: Config, suffix: str, X: InputMatrix, y: Any, weights: Any) -> Dataset:
    """Check X's values, y and the weights. In messages, `suffix` follows each argument's name."""
    if X.native is not None:
        check_index_order("y" + suffix, X.native, y)
        check_index_order("sample_weight" + suffix, X.native, weights)
    rows = X.shape[0]
    X.require_finite(FLOAT64 if config.standardize else config.dtype, config.n_threads)
    if X.is_sparse and not _devices.takes_sparse(config.device):
        raise ArgumentError(SPARSE_ON_A_GPU)
    targets = task.read_y("y" + suffix, _devices.to_host("y" + suffix, y, config.device), rows)
    weights = read_weights("sample_weight" + suffix, weights, rows, config.device)
    if not suffix and task.scales_targets and task.aims_at_the_mean:
        warn_of_wild_targets(targets, weights, " If it is real but should count for less, pass loss='huber'.")
    return Dataset(X, targets, weights)


def read_weights(name: str, weights: Any, rows: int, device: str) -> Array | None:
    """Check sample weights, which may be one number for all the rows."""
    if weights is None:
        return None
    each = np.full(rows, weights) if np.isscalar(weights) else _devices.to_host(name, weights, device)
    return sample_weights(name, each, rows)

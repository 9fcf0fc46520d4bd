"""What differs between training a classifier and training a regressor."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from fusedmlp._backend.problem import Problem
from fusedmlp._columns import TargetFormat
from fusedmlp._estimators.scaling import Scaling
from fusedmlp._estimators.targets import Labels
from fusedmlp._utils.typing import Array
from fusedmlp.losses import Loss, LossFunction


class Task(ABC):
    """Reads the y of one call, and chooses the output layer, the loss and the score."""

    labels: Labels | None = None  # A classifier's, once y has been read.
    target_formats: tuple[TargetFormat, ...] = ()  # A regressor's, if its y has come as text.
    scales_targets = False
    aims_at_the_mean = True  # whether the loss rewards what `score` does, and heeds outliers

    @abstractmethod
    def read_y(self, name: str, y: Any, rows: int) -> Array:
        """Return class indices, or a matrix with a column for each output."""

    @abstractmethod
    def describe_y(self, y: Any, rows: int, sample_weight: Array | None) -> Any:
        """Return what `learn_y` needs to know of one partition. It holds none of the rows."""

    @abstractmethod
    def learn_y(self, descriptions: list[Any]) -> Array | None:
        """Learn from all the partitions what `read_y` would from a whole y. Return what `class_weights` would."""

    @abstractmethod
    def as_given(self, y: Array) -> Array:
        """Undo `read_y`, for a scorer."""

    @abstractmethod
    def output_layer(self) -> tuple[int, str]:
        """Return its size and its function."""

    @abstractmethod
    def objective(self, y: Array, scaling: Scaling) -> tuple[Array, Loss | LossFunction, float]:
        """Return the network's targets, its loss, and a factor on that loss."""

    @abstractmethod
    def default_score(self, y: Array, problem: Problem) -> Callable[[Array], float]:
        """Return what `score` would give, as a function of the raw outputs for a validation problem."""

    def class_weights(self, y: Array, sample_weight: Array | None) -> Array | None:
        """Return a weight for each class, if the classes are weighted."""
        return None

    def quantile_ranks(self, y: Array) -> Array | None:
        """Return each output's place in rising order, if they are several quantiles of one target."""
        return None

"""The built-in losses. Each is summed over a row's outputs and averaged over the rows.

Wherever a loss is asked for, give its name, one of these objects, or your own function
``f(raw_outputs, y) -> (row_losses, gradient)``.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from numpy.typing import ArrayLike, NDArray

from fusedmlp._utils import checks

__all__ = ["AbsoluteError", "CrossEntropy", "Huber", "Loss", "Perceptron", "Poisson", "Quantile", "SquaredError"]


@dataclass(frozen=True)
class Loss:
    """The base of the built-in losses.

    Attributes
    ----------
    name : str
        The name that stands for this loss with its default settings.
    outputs : tuple of str
        The output functions that it can follow.
    """

    name: ClassVar[str]
    outputs: ClassVar[tuple[str, ...]] = ("identity", "sigmoid", "exp")

    @property
    def setting(self) -> float | Sequence[float]:
        """The number that shapes the loss, or one for each output."""
        return 0.0


LossFunction = Callable[[NDArray[Any], NDArray[Any]], tuple[ArrayLike, ArrayLike]]
LossLike = str | Loss | LossFunction | None


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """Minus the log-likelihood of class indices or of rows of probabilities.

    After a softmax the classes exclude one another. After a sigmoid each output is a yes or no of its own.
    """

    name = "cross_entropy"
    outputs = ("softmax", "sigmoid")


@dataclass(frozen=True)
class SquaredError(Loss):
    """Half the squared difference between prediction and target."""

    name = "squared_error"


@dataclass(frozen=True)
class AbsoluteError(Loss):
    """The absolute difference between prediction and target, which predicts the median."""

    name = "absolute_error"


@dataclass(frozen=True)
class Huber(Loss):
    """Half the squared difference up to `delta`, and a straight line beyond, so that outliers count less.

    Parameters
    ----------
    delta : float or sequence of float, default 1.0
        In the target's units. A sequence has one for each output.
    """

    delta: float | Sequence[float] = 1.0
    name = "huber"

    def __post_init__(self) -> None:
        checks.set_fields(self, delta=_positive("delta", self.delta))

    @property
    def setting(self) -> float | Sequence[float]:
        """The `delta`."""
        return self.delta


@dataclass(frozen=True)
class Quantile(Loss):
    """The pinball loss, which predicts a quantile of the target.

    Parameters
    ----------
    quantile : float or sequence of float, default 0.5
        Between 0 and 1. A sequence has one for each output; a `y` of one column then serves them all.
        `MLPRegressor` sorts those predictions so that they never cross. Sort a bare network's with `numpy.sort`.
    """

    quantile: float | Sequence[float] = 0.5
    name = "quantile"

    def __post_init__(self) -> None:
        checks.set_fields(self, quantile=_positive("quantile", self.quantile, below=1))

    @property
    def setting(self) -> float | Sequence[float]:
        """The `quantile`."""
        return self.quantile


@dataclass(frozen=True)
class Poisson(Loss):
    """Half the Poisson deviance, ``y log(y / prediction) - y + prediction``, for counts and rates."""

    name = "poisson"
    outputs = ("exp",)


@dataclass(frozen=True)
class Perceptron(Loss):
    """Rosenblatt's rule for targets of 0 and 1: a wrong answer costs the size of its raw output."""

    name = "perceptron"
    outputs = ("step",)


def _positive(name: str, value: Any, below: float = float("inf")) -> float | tuple[float, ...]:
    if checks.is_sequence(value):
        return tuple(checks.number(f"{name}[{i}]", item, zero=False, below=below) for i, item in enumerate(value))
    return checks.number(name, value, zero=False, below=below)


# The tests run over this table. An output's default loss is the first that can follow it.
BY_NAME: dict[str, type[Loss]] = {
    loss.name: loss for loss in (CrossEntropy, Poisson, Perceptron, SquaredError, AbsoluteError, Huber, Quantile)
}

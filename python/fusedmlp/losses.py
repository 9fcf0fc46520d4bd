"""The built-in losses. Each is summed over a row's outputs and averaged over the rows.

Wherever a loss is asked for, give its name, one of these objects, or your own function
``f(raw_outputs, y) -> (row_losses, gradient)``.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

from numpy.typing import ArrayLike, NDArray

from fusedmlp._utils import checks

__all__ = [
    "AbsoluteError",
    "CrossEntropy",
    "Gamma",
    "Huber",
    "Loss",
    "Perceptron",
    "Poisson",
    "Quantile",
    "SquaredError",
    "Tweedie",
]

_POSITIVE_OUTPUTS = ("exp", "softplus")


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
    outputs: ClassVar[tuple[str, ...]] = ("identity", "sigmoid", "exp", "tanh", "softplus")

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

    Parameters
    ----------
    label_smoothing : float, default 0.0
        The share of each target that is spread evenly over the classes, which after a sigmoid are yes and no.
    """

    label_smoothing: float = 0.0
    name = "cross_entropy"
    outputs = ("softmax", "sigmoid")

    def __post_init__(self) -> None:
        checks.set_fields(self, label_smoothing=checks.number("label_smoothing", self.label_smoothing, below=1))

    @property
    def setting(self) -> float:
        """The `label_smoothing`."""
        return self.label_smoothing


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
        A model that is trained so sorts its predictions, and they never cross.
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
    outputs = _POSITIVE_OUTPUTS
    power = 1.0


@dataclass(frozen=True)
class Gamma(Loss):
    """Half the Gamma deviance, ``log(prediction / y) + y / prediction - 1``, for amounts above 0.

    It depends only on the ratio of the two, so large and small amounts count alike.
    """

    name = "gamma"
    outputs = _POSITIVE_OUTPUTS
    power = 2.0


@dataclass(frozen=True)
class Tweedie(Loss):
    """Half the Tweedie deviance, for amounts that are often exactly 0, such as insurance claims.

    Parameters
    ----------
    power : float, default 1.5
        At least 1, which is `Poisson`. 2 is `Gamma`, and from there on the targets must be above 0.
    """

    power: float = 1.5
    name = "tweedie"
    outputs = _POSITIVE_OUTPUTS

    def __post_init__(self) -> None:
        if isinstance(self.power, Real) and not 1 <= float(self.power) < math.inf:
            checks.refuse("power", self.power, "a finite number of at least 1", "For 0, use SquaredError.")
        checks.set_fields(self, power=checks.number("power", self.power))

    @property
    def setting(self) -> float:
        """The `power`."""
        return self.power


@dataclass(frozen=True)
class Perceptron(Loss):
    """Rosenblatt's rule for targets of 0 and 1: a wrong answer costs the size of its raw output."""

    name = "perceptron"
    outputs = ("step",)


def _positive(name: str, value: Any, below: float = float("inf")) -> float | tuple[float, ...]:
    if checks.is_sequence(value):
        return tuple(checks.number(f"{name}[{i}]", item, zero=False, below=below) for i, item in enumerate(value))
    return checks.number(name, value, zero=False, below=below)


# These predict a positive mean, for a target whose variance grows as that mean to their `power`.
Deviance = Poisson | Gamma | Tweedie
# The tests run over this table.
BY_NAME: dict[str, type[Loss]] = {
    loss.name: loss
    for loss in (CrossEntropy, Poisson, Gamma, Tweedie, Perceptron, SquaredError, AbsoluteError, Huber, Quantile)
}

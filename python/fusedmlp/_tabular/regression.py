"""What a regressor's loss decides: the units that its members train in, and how their predictions are judged."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import optimize, special

from fusedmlp._utils.typing import Array
from fusedmlp.losses import AbsoluteError, Deviance, Huber, Loss, Quantile

Robust = AbsoluteError | Huber | Quantile  # A far target pulls on these no harder than a near one.

_REACH = 10  # times the usual distance from the median; a robust loss's units count no target as farther than that
_LEAST_DELTA = 1e-3  # Huber's slope is at most delta, and a much smaller one would be lost in Adam's epsilon.
_FARTHEST = 1e6  # Under a robust loss, a standardised target beyond this has the same slope as one there.
_LEAST_AMOUNT = 1e-30  # of the mean; it is normal in float32, and has a logarithm


def output_of(loss: Loss) -> str:
    """Return the function between a member's last layer and its standardised prediction."""
    return "exp" if isinstance(loss, Deviance) else "identity"


def mean_and_deviation(values: Array, weights: Array) -> tuple[Array, Array]:
    """Return each column's. A constant's deviation is given as its last digit, so that it can be divided by."""
    size = abs(values).max(axis=0)
    size[size == 0] = 1
    mean = np.average(values / size, axis=0, weights=weights)
    deviation = np.sqrt(np.average((values / size - mean) ** 2, axis=0, weights=weights))
    return mean * size, np.maximum(deviation, np.finfo(float).eps) * size


def quantiles(values: Array, weights: Array, levels: Array | float) -> Array:
    """Return each column's least value that has this share of the weight at or below it.

    The weights are a vector, or a matrix like the values.
    """
    order = np.argsort(values, axis=0)
    weights = np.broadcast_to(weights.reshape(len(values), -1), values.shape)
    totals = np.cumsum(np.take_along_axis(weights, order, axis=0), axis=0)
    columns = np.arange(values.shape[1])
    found: Array = values[order[(totals >= levels * totals[-1]).argmax(axis=0), columns], columns]
    return found


@dataclass(frozen=True)
class Standardized:
    """A loss on ``(y - offset) / scale``, in which targets of any size are near 1."""

    loss: Loss
    offset: Array
    scale: Array

    @classmethod
    def learn(cls, loss: Loss, targets: Array, weights: Array) -> Self:
        """Choose the units for a loss and targets that are in the user's."""
        if isinstance(loss, Robust):
            median = quantiles(targets, weights, 0.5)
            distances = abs(targets - median)
            reach = _REACH * quantiles(distances, weights[:, np.newaxis] * (distances > 0), 0.5)
            targets = targets.clip(median - reach, median + reach)
        offset, scale = mean_and_deviation(targets, weights)
        if isinstance(loss, Deviance):
            offset, scale = np.zeros_like(offset), np.where(offset > 0, offset, scale)
        elif isinstance(loss, Huber):
            with np.errstate(over="ignore", under="ignore"):
                loss = replace(loss, delta=(np.array(loss.delta) / scale).clip(_LEAST_DELTA, _FARTHEST).tolist())
        return cls(loss, offset, scale)

    def values(self, values: Array) -> Array:
        """Convert targets or predictions."""
        with np.errstate(over="ignore", under="ignore"):
            converted: Array = (values - self.offset) / self.scale
        if isinstance(self.loss, Deviance):
            return np.maximum(converted, _LEAST_AMOUNT if self.loss.power >= 2 else 0)
        return converted.clip(-_FARTHEST, _FARTHEST) if isinstance(self.loss, Robust) else converted


def row_losses(loss: Loss, predictions: Array, targets: Array) -> Array:
    """Return the loss of each prediction."""
    found: Array
    if not isinstance(loss, Deviance):
        misses, slope = predictions - targets, slopes(loss, predictions, targets)
        found = slope * misses if isinstance(loss, AbsoluteError | Quantile) else slope * (misses - slope / 2)
    else:
        # Box-Cox's function is the integral of a power, and passes smoothly through the logarithm at 0.
        predictions, power = np.maximum(predictions, _LEAST_AMOUNT), loss.power
        first = special.boxcox(predictions, 2 - power) - special.boxcox(targets, 2 - power)
        second = special.boxcox(predictions, 1 - power) - special.boxcox(np.where(targets > 0, targets, 1), 1 - power)
        found = first - targets * second
    return found


def slopes(loss: Loss, predictions: Array, targets: Array) -> Array:
    """Return the derivative of `row_losses` in each prediction."""
    found: Array = predictions - targets
    if isinstance(loss, Deviance):
        found = found / np.maximum(predictions, _LEAST_AMOUNT) ** loss.power
    elif isinstance(loss, Huber):
        found = found.clip(-np.array(loss.delta), loss.delta)
    elif isinstance(loss, Quantile):
        found = (found > 0) - np.array(loss.quantile)
    elif isinstance(loss, AbsoluteError):
        found = np.sign(found)
    return found


def best_constants(loss: Loss, targets: Array, weights: Array) -> Array:
    """Return the prediction of each target that has the least loss, if every row gets the same."""
    if isinstance(loss, AbsoluteError | Quantile):
        return quantiles(targets, weights, np.array(loss.quantile) if isinstance(loss, Quantile) else 0.5)
    if not isinstance(loss, Huber):
        return np.asarray(np.average(targets, axis=0, weights=weights))

    def slope(constant: float, column: Array, delta: float) -> float:
        return float(np.average(slopes(Huber(delta), np.array(constant), column), weights=weights))

    pairs = zip(targets.T, np.broadcast_to(loss.delta, targets.shape[1]), strict=True)
    return np.array([optimize.brentq(slope, pair[0].min(), pair[0].max(), pair, maxiter=500) for pair in pairs])


def share_explained(loss: Loss, predictions: Array, targets: Array, weights: Array) -> float:
    """Return the share of the best constant's loss that the predictions remove, averaged over the targets.

    This is scikit-learn's D², which for squared error is R².
    """
    if len(targets) < 2:
        return np.nan
    units = Standardized.learn(loss, targets, weights)
    is_constant = np.ptp(targets[weights > 0], axis=0) == 0
    is_exact = (predictions == targets)[weights > 0].all(axis=0)
    predictions, targets = units.values(predictions), units.values(targets)
    with np.errstate(all="ignore"):
        left, whole = (
            np.average(row_losses(units.loss, each, targets), axis=0, weights=weights)
            for each in (predictions, best_constants(units.loss, targets, weights))
        )
        return float(np.where(is_constant, is_exact, 1 - left / whole).mean())

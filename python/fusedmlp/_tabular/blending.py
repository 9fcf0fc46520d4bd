"""What is fitted to held-out predictions: the stages' shares, the calibration, and the widths of intervals."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize

from fusedmlp._columns.rounding import roundest
from fusedmlp._tabular.ensemble import probabilities
from fusedmlp._tabular.regression import row_losses, slopes
from fusedmlp._utils.typing import Array
from fusedmlp.losses import Loss

COVERAGE_STEPS = 1000
_ROUNDING = 1 / 128  # the most by which a stored number differs, relatively, from the one that it stands for
# Where every held-out row is right, the likelihood alone would sharpen without end.
_LEAST_SHARPNESS, _MOST_SHARPNESS = 0.02, 2.0
_USUAL_SHIFT = 0.5  # the deviation of a prior, without which a class that a few rows lack would be ruled out


def fit_inverse_temperature(logits: Array, labels: Array, weights: Array) -> float:
    """Return the factor on the logits that makes the labels likeliest: 1 over the temperature."""
    right = logits[np.arange(len(labels)), labels]

    def slope(inverse_temperature: float) -> float:
        return float(
            np.average(
                np.einsum("ij,ij->i", probabilities(inverse_temperature * logits), logits) - right, weights=weights
            )
        )

    if slope(_MOST_SHARPNESS) <= 0:
        return _MOST_SHARPNESS
    if slope(_LEAST_SHARPNESS) >= 0:
        return _LEAST_SHARPNESS
    return float(optimize.brentq(slope, _LEAST_SHARPNESS, _MOST_SHARPNESS))


def fit_calibration(logits: Array, labels: Array, weights: Array) -> tuple[float, Array]:
    """Return a factor on the logits and a shift for each. The factor alone would move the classes' frequencies."""
    rows = np.arange(len(labels))
    # Repeated rows count once, as a row with their summed weight does.
    stiffness = 1 / (_USUAL_SHIFT**2 * len(np.unique(logits[:, 0])))

    def loss(parameters: Array) -> tuple[float, Array]:
        inverse_temperature, shifts = parameters[0], parameters[1:]
        misses = probabilities(inverse_temperature * logits + shifts)
        value = stiffness * (shifts**2).sum() / 2 - np.average(np.log(misses[rows, labels]), weights=weights)
        misses[rows, labels] -= 1
        misses *= (weights / weights.sum())[:, np.newaxis]
        return value, np.append(np.einsum("ij,ij", misses, logits), misses.sum(axis=0) + stiffness * shifts)

    bounds = [(_LEAST_SHARPNESS, _MOST_SHARPNESS), *[(None, None)] * logits.shape[1]]
    best = optimize.minimize(loss, np.eye(1, len(bounds))[0], jac=True, bounds=bounds, tol=1e-10).x
    return float(best[0]), best[1:]


def fit_shares(errors: Sequence[Array]) -> Array:
    """Return the shares, from 0 to 1 and summing to 1, that give the least sum of squared errors."""
    # Not by BLAS, whose threads would spin on beside the next stage, and whose sums depend on their number.
    return least_square_shares(np.array([[np.einsum("ij,ij", one, other) for other in errors] for one in errors]))


def least_square_shares(products: Array) -> Array:
    """Do the same from the sum of products of each pair of errors."""
    conditioned = products / (products.diagonal().min() or 1) + 1e-6 * np.eye(len(products))
    # The objective is a square, so a sum that falls short of 1 only scales the best shares.
    system = np.vstack([np.linalg.cholesky(conditioned).T, np.ones(len(products))])
    shares: Array = optimize.nnls(system, np.eye(len(system))[-1])[0]
    shares /= shares.sum()
    return shares


def fit_shares_by_loss(loss: Loss, predictions: Array, targets: Array, weights: Array) -> Array:
    """Return the shares of some stages' predictions, (stages, rows, outputs), that give the least of any loss."""
    count = len(predictions)
    start = np.full(count, 1 / count)
    weights = weights[:, np.newaxis]
    unit = (weights * row_losses(loss, predictions.mean(axis=0), targets)).sum()
    if count == 1 or not unit > 0:
        return start

    def relative_loss(shares: Array) -> tuple[float, Array]:
        blend = np.einsum("i,ijk->jk", shares, predictions)
        gradient = np.einsum("ijk,jk->i", predictions, weights * slopes(loss, blend, targets))
        return (weights * row_losses(loss, blend, targets)).sum() / unit, gradient / unit

    whole = optimize.LinearConstraint(np.ones(count), 1, 1)
    found = optimize.minimize(relative_loss, start, jac=True, bounds=[(0, 1)] * count, constraints=whole, tol=1e-6).x
    shares: Array = found / found.sum()
    return shares


def half_widths(errors: Array, weights: Array) -> Array:
    """Return each output's conformal quantile of the absolute errors, at every step of coverage from 0 to 1.

    It is infinite where there are too few rows. A new row counts as one more, of a typical weight. A quantile is one
    row's error, so it is rounded up.
    """
    weights = weights / weights.max()
    total = weights.sum() + (weights**2).sum() / weights.sum()
    wanted = total * np.arange(COVERAGE_STEPS + 1) / COVERAGE_STEPS
    columns = []
    for sizes in abs(errors).T:
        order = np.argsort(sizes)
        places = np.searchsorted(np.cumsum(weights[order]), wanted)
        quantiles = sizes[order[places.clip(max=len(order) - 1)]]
        rounded = np.maximum.accumulate(roundest(quantiles, (1 + _ROUNDING) * quantiles))
        columns.append(np.where(places < len(order), rounded, np.inf))
    return np.column_stack(columns)


def target_bounds(targets: Array) -> Array:
    """Return each output's least and greatest value, rounded inwards so that neither is one row's own number."""
    least, greatest = targets.min(axis=0), targets.max(axis=0)
    lower, upper = (_ROUNDING * np.minimum(abs(end), greatest / 2 - least / 2) for end in (least, greatest))
    return np.array([roundest(least, least + lower), roundest(greatest - upper, greatest)])

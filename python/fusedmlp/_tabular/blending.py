"""What is fitted to held-out predictions: the stages' shares, the calibration, and the widths of intervals."""

from collections.abc import Sequence

import numpy as np
from scipy import optimize

from fusedmlp._architecture import Array
from fusedmlp._tabular.ensemble import probabilities

COVERAGE_STEPS = 1000
# Where every held-out row is right, the likelihood alone would sharpen without end.
_LEAST_SHARPNESS, _MOST_SHARPNESS = 0.02, 2.0


def fit_sharpness(logits: Array, labels: Array, weights: Array) -> float:
    """Return the factor on the logits that makes the labels likeliest: 1 over the temperature."""
    right = logits[np.arange(len(labels)), labels]

    def slope(sharpness: float) -> float:
        return float(
            np.average(np.einsum("ij,ij->i", probabilities(logits, sharpness), logits) - right, weights=weights)
        )

    if slope(_MOST_SHARPNESS) <= 0:
        return _MOST_SHARPNESS
    if slope(_LEAST_SHARPNESS) >= 0:
        return _LEAST_SHARPNESS
    return float(optimize.brentq(slope, _LEAST_SHARPNESS, _MOST_SHARPNESS))


def fit_shares(errors: Sequence[Array]) -> tuple[Array, float]:
    """Return the shares, from 0 to 1 and summing to 1, that give the least sum of squared errors, and that sum."""
    # Not by BLAS, whose threads would spin on beside the next stage, and whose sums depend on their number.
    products = np.array([[np.einsum("ij,ij", one, other) for other in errors] for one in errors])
    conditioned = products / (products.diagonal().min() or 1) + 1e-6 * np.eye(len(errors))
    # The objective is a square, so a sum that falls short of 1 only scales the best shares.
    system = np.vstack([np.linalg.cholesky(conditioned).T, np.ones(len(errors))])
    shares = optimize.nnls(system, np.eye(len(system))[-1])[0]
    shares /= shares.sum()
    return shares, float(shares @ products @ shares)


def half_widths(errors: Array, weights: Array) -> Array:
    """Return each output's conformal quantile of the absolute errors, at every step of coverage from 0 to 1.

    It is infinite where there are too few rows. A new row counts as one more, of a typical weight.
    """
    weights = weights / weights.max()
    total = weights.sum() + (weights**2).sum() / weights.sum()
    wanted = total * np.arange(COVERAGE_STEPS + 1) / COVERAGE_STEPS
    columns = []
    for sizes in abs(errors).T:
        order = np.argsort(sizes)
        columns.append(np.append(sizes[order], np.inf)[np.searchsorted(np.cumsum(weights[order]), wanted)])
    return np.column_stack(columns)

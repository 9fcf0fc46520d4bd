"""Migrations of the trainer and of the MLP estimators."""

import numpy as np

from fusedmlp._file.upgrade import Tree


def trainer_from_version_1(tree: Tree) -> Tree:
    """Upgrade a trainer. In a pickle, ``network`` is a `Network` that has been upgraded already."""
    tree["progress"]["rows_into_epoch"] = 0
    return tree


def from_version_1(tree: Tree) -> Tree:
    """Upgrade an MLP estimator. Before a fit, ``network`` is None and the fields that follow it are absent."""
    if tree["network"] is None:
        return tree
    for name in ("feature_scaling", "target_scaling"):
        if tree[name] is not None:
            tree[name] = _scaling_from_version_1(tree[name])
    tree["target_formats"] = []
    tree["quantile_ranks"] = None  # Its predictions stay as they were until it trains again.
    return trainer_from_version_1(tree)


def _scaling_from_version_1(old: Tree) -> Tree:
    """Keep the offset and the scale, and turn the moments about the mean into moments about a pivot."""
    mean, weight = old["mean"], old["weight"]
    values = np.array([np.zeros_like(mean), old["low"], old["high"]])
    weights = np.array([old["weight_at_zero"], old["weight_at_low"], old["weight_at_high"]])
    # The pivot is 0 where nothing is centred, else the value that most rows hold, and else the mean.
    commonest = weights.argmax(axis=0) * old["centres"], np.arange(len(mean))
    rests = (weights[commonest] > weight / 2) | (not old["centres"])
    pivot = np.where(rests, values[commonest], mean)
    factor = np.ldexp(1.0, -np.frexp(old["scale"])[1])
    with np.errstate(all="ignore"):
        drift = (mean - pivot) * factor
        squares = old["squares"] * factor * factor
        return {name: old[name] for name in ("offset", "scale", "every_column", "centres", "rows", "weight")} | {
            "first_rows": None,
            "pivot": pivot,
            "reach": np.full_like(mean, np.inf),
            "factor": factor,
            "first_moment": weight * drift,
            # Version 1 let squares overflow, and then the scale is the best measure left.
            "second_moment": np.where(np.isfinite(squares), squares, weight / 2) + weight * drift**2,
            "moving_weight": np.maximum(weight - np.where(rests, weights[commonest], 0), 0),
            "outlying_weight": np.zeros_like(mean),
            "streak": np.zeros_like(mean),
        }

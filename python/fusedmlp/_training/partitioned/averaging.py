"""The arithmetic of a round: the average of the copies' results, and the outer momentum.

This is local SGD, with Nesterov's momentum on the averaged change as in DiLoCo (arXiv 2311.08105).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any

import numpy as np

from fusedmlp._backend.protocols import OptimizerState
from fusedmlp._optimizers import SGD, Optimizer
from fusedmlp._utils.typing import Parameters


def outer_momentum(weights: Sequence[float], batches: float, optimizer: Optimizer) -> float:
    """Choose the momentum from the copies' weights in the average, and the batches that a round's rows would fill."""
    total = sum(weights)
    # This many equal copies would average out as much noise.
    copies = 1 / sum((weight / total) ** 2 for weight in weights)
    # The momentum makes up for the steps that one machine would take, and that takes only one for each batch.
    momentum = min(1 - 1 / max(min(copies, batches), 1), 0.8)
    if isinstance(optimizer, SGD):
        # SGD with momentum oscillates, and each step damps that by the square root of its momentum. Looking ahead
        # amplifies it by up to 1 + 2 * momentum, and training diverges if that wins. Adam's steps are bounded.
        damping = optimizer.momentum ** (max(batches / len(weights), 1) / 2)
        if damping * (1 + 2 * momentum) > 1:
            return float(1 / damping - 1) / 2
    return momentum


@dataclass(slots=True)
class Outcome:
    """The result of a round for one copy, or the weighted mean of several copies' results."""

    weight: float
    change: Parameters  # A frozen layer's is exactly 0, which a mean of the parameters themselves might not keep.
    optimizer: OptimizerState
    loss: float
    is_whole: bool


def average(outcomes: Sequence[Outcome]) -> Outcome:
    """Return the weighted mean, in the order given."""
    if len(outcomes) == 1:
        return outcomes[0]
    weight = sum(outcome.weight for outcome in outcomes)
    shares = [outcome.weight / weight for outcome in outcomes]

    def mean(*values: Any) -> Any:
        total = values[0] * shares[0]
        for value, share in zip(values[1:], shares[1:], strict=True):
            total += value * share
        return total

    with np.errstate(all="ignore"):
        change, optimizer, loss = _map(mean, *([each.change, each.optimizer, each.loss] for each in outcomes))
    return Outcome(weight, change, optimizer, loss, all(outcome.is_whole for outcome in outcomes))


def look_ahead(parameters: Parameters, velocity: Parameters | None, momentum: float) -> Parameters:
    """Return where the copies start from. The model itself is always an average, and never such a guess."""
    if velocity is None:
        return parameters
    return {name: array + momentum * velocity[name] for name, array in parameters.items()}


def outer_step(parameters: Parameters, start: Parameters, change: Parameters) -> tuple[Parameters, Parameters]:
    """Return the new parameters, and the velocity. What no copy has changed stays still, whatever its momentum."""
    with np.errstate(all="ignore"):
        moved = {name: start[name] + change[name] if change[name].any() else old for name, old in parameters.items()}
        return moved, {name: moved[name] - old for name, old in parameters.items()}


def _map(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply a function to the corresponding arrays and numbers of some lists, dictionaries or dataclasses."""
    first = trees[0]
    if is_dataclass(first) and not isinstance(first, type):
        return replace(
            first, **_map(function, *({f.name: getattr(tree, f.name) for f in fields(first)} for tree in trees))
        )
    if isinstance(first, dict):
        return {name: _map(function, *(tree[name] for tree in trees)) for name in first}
    if isinstance(first, list):
        return [_map(function, *items) for items in zip(*trees, strict=True)]
    return None if first is None else function(*trees)

"""The arithmetic of a round: how long it is, the average of the workers' results, and the outer momentum.

This is local SGD, with Nesterov's momentum on the averaged change as in DiLoCo (arXiv 2311.08105).
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from fusedmlp._backend.protocols import OptimizerState
from fusedmlp._utils.typing import Parameters

# A round moves the model over the network, and takes Dask some milliseconds. These make its arithmetic outweigh both.
_LEAST_ROUND_ROWS = 1 << 15  # for each worker
_LEAST_ROUND_MULTIPLY_ADDS = 1 << 32  # in a worker's forward passes
_MOST_ROUND_STEPS = 1000  # With more, the workers drift too far apart.


class EpochPlan(NamedTuple):
    """How an epoch is cut up. Every worker takes the same steps, so one with more rows has larger batches."""

    rounds: int
    steps: int  # of a round


def plan_epoch(shard_rows: float, batch_rows: int, parameters: int) -> EpochPlan:
    """Choose the interval between averages, from the shards' mean size. It depends on no timing."""
    steps = math.ceil(shard_rows / batch_rows)
    round_rows = max(_LEAST_ROUND_ROWS, _LEAST_ROUND_MULTIPLY_ADDS / parameters)
    rounds = max(round(steps / min(math.ceil(round_rows / batch_rows), _MOST_ROUND_STEPS)), 1)
    return EpochPlan(rounds, math.ceil(steps / rounds))


def outer_momentum(shares: Sequence[float]) -> float:
    """Choose the momentum from the workers' shares of the rows."""
    workers = 1 / sum(share**2 for share in shares)  # as many equal ones as would average out as much noise
    return min(1 - 1 / workers, 0.8)


@dataclass(slots=True)
class Outcome:
    """The result of a round on one worker, or the weighted mean of several workers' results."""

    weight: float
    change: Parameters  # A frozen layer's is exactly 0, which a mean of the parameters themselves might not keep.
    optimizer: OptimizerState
    loss: float
    is_whole: bool


def average(outcomes: Sequence[Outcome | None]) -> Outcome | None:
    """Return the weighted mean, in the order given. None stands for a worker that had no rows in this round."""
    present = [outcome for outcome in outcomes if outcome is not None]
    if len(present) <= 1:
        return present[0] if present else None
    weight = sum(outcome.weight for outcome in present)
    shares = [outcome.weight / weight for outcome in present]

    def mean(*values: Any) -> Any:
        total = values[0] * shares[0]
        for value, share in zip(values[1:], shares[1:], strict=True):
            total += value * share
        return total

    with np.errstate(all="ignore"):
        change, optimizer, loss = _map(mean, *([each.change, each.optimizer, each.loss] for each in present))
    return Outcome(weight, change, optimizer, loss, all(outcome.is_whole for outcome in present))


def look_ahead(parameters: Parameters, velocity: Parameters | None, momentum: float) -> Parameters:
    """Return where the workers start from. The model itself is always an average, and never such a guess."""
    if velocity is None:
        return parameters
    return {name: array + momentum * velocity[name] for name, array in parameters.items()}


def outer_step(parameters: Parameters, start: Parameters, change: Parameters) -> tuple[Parameters, Parameters]:
    """Return the new parameters, and the velocity. What no worker has changed stays still, whatever its momentum."""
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

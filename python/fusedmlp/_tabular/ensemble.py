"""A fitted ensemble, and how its members' outputs become one prediction."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from fusedmlp import _devices
from fusedmlp._backend.protocols import Group, Replica
from fusedmlp._errors import DivergenceError
from fusedmlp._network.network import Network
from fusedmlp._network.quantiles import in_order
from fusedmlp._utils.arrays import BLOCK_VALUES, Inputs
from fusedmlp._utils.typing import Array

if TYPE_CHECKING:
    from fusedmlp._native.engine import Blend

LEAST_PROBABILITY = 1e-300  # so that each has a logarithm
LEAST_TRIMMED = 1e-9
LEAST_TO_TRIM = 3  # members of a stage


@dataclass(frozen=True, eq=False)
class Member:
    """A network and its units. A regressor's predicts ``(y - offset) / scale``; a classifier's has 0 and 1 there."""

    net: Network
    offset: Array
    scale: Array

    def outputs(self, replica: Replica, inputs: Inputs, n_threads: int | None) -> Array:
        """Return targets in their own units, or a logit for each class, from one of the network's replicas."""
        results = replica.forward(inputs, "identity", False, n_threads)
        if results is None:
            raise _divergence()
        raw = np.exp(results[0], dtype=np.float64) if self.net.output == "exp" else results[0]
        outputs: Array = raw * self.scale + self.offset
        return np.hstack([np.zeros_like(outputs), outputs]) if self.net.output == "sigmoid" else outputs


Members = tuple[Member, ...]


@dataclass(frozen=True)
class Stage:
    """Members that were trained alike, one on each fold."""

    members: Members
    inverse_temperature: float  # the factor on a classifier's logits
    share: float  # of the prediction


@dataclass(frozen=True)
class Ensemble:
    """The stages' mean predictions, added up by their shares."""

    stages: tuple[Stage, ...]
    inverse_temperature: float  # the factor on the logarithms of a classifier's blended probabilities
    shifts: Array  # added to those, one for each class; empty for a regressor
    bounds: Array | None  # the range of a regressor's training targets, to which it is clipped: (2, outputs)
    half_widths: Array | None = None  # of a regressor's intervals, by coverage: (COVERAGE_STEPS + 1, outputs)
    # Whether a stage's mean leaves out its highest and lowest output. This suits known entities, since each was held
    # out from one member, whose output for it is an outlier.
    trims: bool = False
    quantile_ranks: Array | None = None  # where the outputs are quantiles of one target, each one's place among them
    spread: "Ensemble | None" = None  # predicts the logarithm of a factor on each row's `half_widths`
    keeps_sign: bool = False  # whether an interval stops at 0 if the `bounds` are on one side of it
    usual_row: Array | None = None  # of the features' matrix; cells that equal its own are quicker to predict

    @cached_property
    def members(self) -> Members:
        """Those of every stage, in order."""
        return tuple(member for stage in self.stages for member in stage.members)

    @cached_property
    def most_coverage_step(self) -> int:
        """The last step of coverage at which a regressor's intervals are finite."""
        assert self.half_widths is not None
        return int(np.isfinite(self.half_widths).all(axis=1).sum()) - 1

    def predict(self, matrix: Array, device: str, n_threads: int | None) -> Array:
        """Return targets or probabilities, in float64."""
        rows = max(BLOCK_VALUES // (len(self.members) * self._blend.width), 1)
        if len(matrix) <= rows:
            return self.finish(self.blend(matrix, device, n_threads))
        blocks = (matrix[start : start + rows] for start in range(0, len(matrix), rows))
        return np.concatenate([self.finish(self.blend(block, device, n_threads)) for block in blocks])

    def blend(self, matrix: Array, device: str, n_threads: int | None) -> Array:
        """Return the weighted sum of the stages."""
        if (raw := self._group_on(device).forward(matrix, n_threads)) is None:
            raise _divergence()
        blend = np.empty((len(matrix), self._blend.width))
        self._blend.apply(raw, blend)
        # Trimming's subtraction may round a small probability away.
        return np.maximum(blend, LEAST_TRIMMED) if self.trims and self.bounds is None else blend

    def _group_on(self, device: str) -> Group:
        replicas = self.members[0].net.replicas
        first = replicas.to_predict(device)
        if first not in self._groups:
            device = "cpu" if first is replicas.cpu else device
            usual = np.zeros(self.members[0].net.sizes[0], np.float32) if self.usual_row is None else self.usual_row
            self._groups[first] = first.group([member.net.replicas.to_read(device) for member in self.members], usual)
        return self._groups[first]

    @cached_property
    def _groups(self) -> dict[Replica, Group]:
        """The members on each device that has predicted, by the first one's replica there."""
        return {}

    @cached_property
    def _blend(self) -> "Blend":
        blend: Blend = _devices.host_engine().Blend(
            self.members[0].net.output,
            np.array([member.offset for member in self.members]),
            np.array([member.scale for member in self.members]),
            [(len(stage.members), stage.inverse_temperature, stage.share) for stage in self.stages],
            self.trims,
            LEAST_PROBABILITY,
        )
        return blend

    def finish(self, blend: Array) -> Array:
        """Calibrate the weighted sum of the stages, or clip it and put any quantiles in order."""
        if self.bounds is not None:
            blend = np.minimum(np.maximum(blend, self.bounds[0]), self.bounds[1])
            return in_order(blend, self.quantile_ranks)
        return probabilities(self.inverse_temperature * np.log(blend) + self.shifts)

    def half_widths_of(self, matrix: Array, step: int, device: str, n_threads: int | None) -> Array:
        """Return how far these rows' intervals reach to each side, at a step of coverage. It may be one row for all."""
        assert self.half_widths is not None
        widths: Array = self.half_widths[step]
        return widths * np.exp(self.spread.predict(matrix, device, n_threads)) if self.spread else widths

    def interval(self, matrix: Array, predictions: Array, step: int, device: str, n_threads: int | None) -> Array:
        """Return the lower and the upper ends round these rows' predictions, at a step of coverage."""
        assert self.bounds is not None
        widths = self.half_widths_of(matrix, step, device, n_threads)
        ends = np.array([predictions - widths, predictions + widths])
        if self.keeps_sign:
            ends = ends.clip(np.where(self.bounds[0] >= 0, 0, -np.inf), np.where(self.bounds[1] <= 0, 0, np.inf))
        return ends


def probabilities(logits: Array) -> Array:
    """Return the softmax of each row, with no 0 in it."""
    with np.errstate(under="ignore"):
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        result: Array = np.maximum(odds / odds.sum(axis=1, keepdims=True), LEAST_PROBABILITY)
    return result


def _divergence() -> DivergenceError:
    # The inputs are bounded, so the weights are at fault.
    return DivergenceError.of("a member's outputs are not finite", "Check y and sample_weight for wild values.")

"""A fitted ensemble, and how its members' outputs become one prediction."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from fusedmlp._backend.protocols import Replica
from fusedmlp._errors import DivergenceError
from fusedmlp._network.network import Network
from fusedmlp._utils.arrays import BLOCK_VALUES, Inputs
from fusedmlp._utils.typing import Array

LEAST_PROBABILITY = 1e-300  # so that each has a logarithm
LEAST_TRIMMED = 1e-9
LEAST_TO_TRIM = 3  # members of a stage


@dataclass(frozen=True, eq=False)
class Member:
    """A network and its units. A regressor's learnt ``(y - offset) / scale``; a classifier's has 0 and 1 there."""

    net: Network
    offset: Array
    scale: Array

    def outputs(self, replica: Replica, inputs: Inputs, n_threads: int | None) -> Array:
        """Return targets in their own units, or a logit for each class, from one of the network's replicas."""
        results = replica.forward(inputs, "identity", False, n_threads)
        if results is None:  # The inputs are bounded, so the weights are at fault.
            raise DivergenceError.of("a member's outputs are not finite", "Check y and sample_weight for wild values.")
        outputs: Array = results[0] * self.scale + self.offset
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

    def predict(self, matrix: Array, device: str, n_threads: int | None) -> Array:
        """Return targets or probabilities, in float64."""
        first = self.stages[0].members[0].net
        if first.replicas.to_predict(device) is first.replicas.cpu:
            device = "cpu"
        rows = max(BLOCK_VALUES // first.sizes[-1], 1)
        blocks = (matrix[start : start + rows] for start in range(0, len(matrix), rows))
        return np.concatenate([self.finish(self._blend(block, device, n_threads)) for block in blocks])

    def _blend(self, matrix: Array, device: str, n_threads: int | None) -> Array:
        total: Any = 0.0
        for stage in self.stages:
            share = stage.share / (len(stage.members) - 2 * self.trims)
            lowest, highest = np.array(np.inf), np.array(-np.inf)
            for member in stage.members:
                outputs = member.outputs(member.net.replicas.to_read(device), matrix, n_threads)
                if self.bounds is None:
                    outputs = probabilities(stage.inverse_temperature * outputs)
                total = total + share * outputs
                if self.trims:
                    lowest, highest = np.minimum(lowest, outputs), np.maximum(highest, outputs)
            if self.trims:
                total = total - share * lowest - share * highest
        # The subtraction may round a small probability away.
        blend: Array = np.maximum(total, LEAST_TRIMMED) if self.trims and self.bounds is None else total
        return blend

    def finish(self, blend: Array) -> Array:
        """Calibrate or clip the weighted sum of the stages."""
        if self.bounds is not None:
            return blend.clip(self.bounds[0], self.bounds[1])
        return probabilities(self.inverse_temperature * np.log(blend) + self.shifts)


def probabilities(logits: Array) -> Array:
    """Return the softmax of each row, with no 0 in it."""
    with np.errstate(under="ignore"):
        result: Array = np.maximum(special.softmax(logits, axis=1), LEAST_PROBABILITY)
    return result

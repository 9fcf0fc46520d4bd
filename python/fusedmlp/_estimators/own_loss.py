"""A user's loss function, which works in y's units, on a network that works in standardised ones."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from fusedmlp._backend.loss_function import call_loss
from fusedmlp._estimators.scaling import Scaling
from fusedmlp._utils.arrays import FLOAT64
from fusedmlp._utils.typing import Array
from fusedmlp.losses import LossFunction


@dataclass(frozen=True, slots=True, eq=False)
class OwnLoss:
    """A loss function of the standardised outputs and the user's own y."""

    function: LossFunction
    scaling: Scaling
    divisor: float = 1.0

    @classmethod
    def normalized(cls, function: LossFunction, scaling: Scaling) -> Self:
        """Divide the loss by its slope one scale from the target, where the built-in losses have a slope of 1.

        Otherwise `alpha`, `tol` and SGD's rate would depend on y's units. The divisor follows from the scaling alone,
        so all the calls and validation sets under that scaling share it.
        """
        loss = cls(function, scaling)
        if scaling.is_identity:
            return loss
        raw = np.outer([-1.0, 1.0], np.ones_like(scaling.scale))
        with np.errstate(all="ignore"):
            slope = float(abs(loss(raw, np.tile(scaling.offset, (2, 1)))[1]).mean(axis=0).max())
        return replace(loss, divisor=slope) if 0 < slope < np.inf else loss

    def __call__(self, raw: Array, y: Array) -> tuple[Array, Array]:
        scale = self.scaling.scale
        row_losses, gradient = call_loss(self.function, raw * scale + self.scaling.offset, y.astype(FLOAT64))
        return row_losses / self.divisor, gradient * (scale / self.divisor)

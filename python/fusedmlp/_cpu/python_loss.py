"""The call into the user's loss function, in the middle of a step."""

from dataclasses import dataclass

import numpy as np

from fusedmlp._backend.loss_function import call_loss
from fusedmlp._utils.typing import Array
from fusedmlp.losses import LossFunction


@dataclass(frozen=True, slots=True)
class PythonLoss:
    """Turns the raw outputs in `exchange` into their gradient, and fills `row_losses`."""

    function: LossFunction
    targets: Array
    order: Array | None
    exchange: Array
    row_losses: Array

    def __call__(self, first: int, rows: int) -> None:
        positions = slice(first, first + rows)
        # The function gets copies, which it may keep or change.
        y = self.targets[positions].copy() if self.order is None else self.targets[self.order[positions]]
        row_losses, gradient = call_loss(self.function, self.exchange[:rows].copy(), y)
        with np.errstate(over="ignore", under="ignore"):
            self.row_losses[:rows] = row_losses
            self.exchange[:rows] = gradient

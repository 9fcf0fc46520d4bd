"""The call into the user's loss function, in the middle of a step."""

from dataclasses import dataclass

import numpy as np

from fusedmlp._errors import ArgumentError, checking_a_result
from fusedmlp._utils import arrays, checks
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
        result = self.function(self.exchange[:rows].copy(), y)
        with checking_a_result():
            self._accept(result, rows, y)

    def _accept(self, result: object, rows: int, y: Array) -> None:
        if not isinstance(result, tuple | list) or len(result) != 2:
            checks.refuse("The loss function's result", result, "a pair: (row losses, gradient)")
        for what, value, target in zip(
            ("row losses", "gradient"), result, (self.row_losses, self.exchange), strict=True
        ):
            array, expected = arrays.numeric(f"The loss function's {what}", value), target[:rows]
            if array.shape[:1] != (rows,) or array.ndim > 2 or array.size != expected.size:
                raise ArgumentError(
                    f"The loss function's {what} must have shape {expected.shape}, but has shape {array.shape}. "
                    f"It was given raw outputs of shape {self.exchange[:rows].shape} and y of shape {y.shape}."
                )
            with np.errstate(over="ignore", under="ignore"):
                expected[:] = array.reshape(expected.shape)

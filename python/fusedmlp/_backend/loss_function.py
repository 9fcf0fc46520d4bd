"""Checking a user's loss function, and what it returns."""

import math

from fusedmlp._errors import ArgumentError, checking_a_result
from fusedmlp._utils import arrays, checks
from fusedmlp._utils.typing import Array
from fusedmlp.losses import Loss, LossFunction


def own_function(loss: LossFunction) -> LossFunction:
    """Check a `loss` argument that can be called."""
    if isinstance(loss, type):
        checks.refuse("loss", loss.__name__, "an instance, not a class", f"Write {loss.__name__}().")
    # Whatever is a Loss goes to a built-in kernel, so a callable subclass is passed on as its method.
    return loss.__call__ if isinstance(loss, Loss) else loss


def call_loss(function: LossFunction, raw: Array, y: Array) -> tuple[Array, Array]:
    """Return the function's row losses and gradient, checked, in the shapes (rows,) and (rows, outputs)."""
    rows, outputs = raw.shape
    result = function(raw, y)

    def checked(what: str, value: object, shape: tuple[int, ...]) -> Array:
        array = arrays.numeric(f"The loss function's {what}", value)
        if array.shape[:1] != (rows,) or array.ndim > 2 or array.size != math.prod(shape):
            raise ArgumentError(
                f"The loss function's {what} must have shape {shape}, but has shape {array.shape}. "
                f"It was given raw outputs of shape {(rows, outputs)} and y of shape {y.shape}."
            )
        return array.reshape(shape)

    with checking_a_result():
        if not isinstance(result, tuple | list) or len(result) != 2:
            checks.refuse("The loss function's result", result, "a pair: (row losses, gradient)")
        return checked("row losses", result[0], (rows,)), checked("gradient", result[1], (rows, outputs))

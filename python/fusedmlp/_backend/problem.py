"""Inputs, targets, sample weights and a loss, checked against a network and against one another."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fusedmlp import losses
from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.loss_function import own_function
from fusedmlp._errors import ArgumentError
from fusedmlp._utils import arrays, checks
from fusedmlp._utils.arrays import Inputs, require
from fusedmlp._utils.typing import Array
from fusedmlp.losses import Loss, LossFunction, LossLike

_PROBABILITY_SLACK = 0.02  # lets through rows typed to two places, such as 0.33, 0.33, 0.33
_CLASSIFYING = (losses.CrossEntropy, losses.Perceptron)
_DEFAULT_LOSSES = {"softmax": "cross_entropy", "sigmoid": "cross_entropy", "exp": "poisson", "step": "perceptron"}
_LABEL_REMEDY = "Number the classes from 0, as numpy.unique(y, return_inverse=True)[1] does."


@dataclass(frozen=True)
class Linear(Loss):
    """Target times prediction. Its gradient is the target, which makes it a vector-Jacobian product."""

    name = "linear"


@dataclass(slots=True, eq=False, weakref_slot=True)
class Problem:
    """What a backend needs in order to find a loss and its gradient. A GPU keeps its copy while this lives."""

    inputs: Inputs
    targets: Array  # for a built-in loss, int32 class indices (rows,) or values (rows, outputs)
    loss: Loss | LossFunction
    output: str  # the function between the last layer and the loss
    sample_weight: Array | None  # float64
    mean_weight: float  # what the weights are divided by

    @property
    def rows(self) -> int:
        """The number of rows."""
        return len(self.targets)


def resolve_loss(loss: LossLike, architecture: Architecture) -> Loss | LossFunction:
    """Check a `loss` argument against the network's output."""
    suitable = [name for name, kind in losses.BY_NAME.items() if architecture.output in kind.outputs]
    if callable(loss):
        return own_function(loss)
    if loss is None:
        loss = _DEFAULT_LOSSES.get(architecture.output, "squared_error")
    if type(loss) not in losses.BY_NAME.values():
        loss = losses.BY_NAME[checks.choice("loss", loss, losses.BY_NAME)]()
    assert isinstance(loss, Loss)
    if loss.name not in suitable:
        checks.refuse(
            "loss",
            loss.name,
            f"{' or '.join(map(repr, suitable))} for a network with output={architecture.output!r}",
            f"Change the loss, or build the network with output={loss.outputs[0]!r}.",
        )
    checks.one_for_each(f"The {loss.name} setting", loss.setting, architecture.sizes[-1], "outputs", checks.number)
    return loss


def require_built_in(loss: Loss | LossFunction) -> Loss:
    """Refuse a loss that a GPU cannot run."""
    if not isinstance(loss, Loss):
        raise ArgumentError("A loss written in Python runs only on the CPU. Pick from fm.losses, or use device='cpu'.")
    return loss


def make_problem(
    architecture: Architecture,
    loss: Loss | LossFunction,
    inputs: Inputs,
    y: Any,
    sample_weight: Any,
    prefix: str = "",
    weightless_allowed: bool = False,
) -> Problem:
    """Check what goes with the checked inputs. In messages, `prefix` goes before each argument's name."""
    targets = _targets(prefix + "y", y, inputs.shape[0], architecture, loss)
    if sample_weight is None:
        return Problem(inputs, targets, loss, architecture.output, None, 1.0)
    weights = sample_weights(prefix + "sample_weight", sample_weight, inputs.shape[0])
    mean = mean_weight(f"The mean of {prefix}sample_weight", weights, weightless_allowed)
    return Problem(inputs, targets, loss, architecture.output, weights, mean)


def mean_weight(name: str, weights: Array, zero_allowed: bool) -> float:
    """Check the mean of some sample weights. It may be zero only for a part of a data set."""
    with np.errstate(over="ignore"):
        mean = float(weights.mean())
    if not (1e-300 < mean < np.inf or (mean == 0 and zero_allowed)):
        checks.refuse(name, mean, "finite and above zero", "Give some row a weight.")
    return mean


def one_per_row(name: str, value: Any, rows: int, dtype: np.dtype[Any], remedy: str = "Pass numbers.") -> Array:
    """Check finite numbers of shape (rows,) or (rows, columns)."""
    array = None if value is None else arrays.numeric(name, value, remedy)
    if array is None or array.ndim not in (1, 2) or len(array) != rows:
        shown = "is None" if array is None else f"has shape {array.shape}"
        raise ArgumentError(f"{name} must have one value or one row for each of the {rows} rows of X, but {shown}.")
    arrays.require_finite(name, array, dtype)
    return array


def one_per_output(name: str, array: Array, outputs: int) -> Array:
    """Return shape (rows, outputs), and never by broadcasting."""
    matrix = array.reshape(len(array), -1)
    if matrix.shape[1] != outputs:
        raise ArgumentError(
            f"{name} must have shape ({len(array)}, {outputs}), a column for each of the network's outputs, "
            f"but has shape {array.shape}."
        )
    return matrix


def sample_weights(name: str, value: Any, rows: int) -> Array:
    """Check a weight for each row."""
    weights = one_per_row(name, value, rows, np.dtype(np.float64))
    if weights.size != rows:
        raise ArgumentError(f"{name} must have shape ({rows},), but has shape {weights.shape}.")
    require(name, weights, lambda w: w >= 0, "at least 0")
    return arrays.cast(weights.reshape(rows), np.dtype(np.float64))


def require_amounts(name: str, y: Array, loss: losses.Deviance, dtype: np.dtype[Any]) -> None:
    """Check that a deviance is finite for these targets, once they and its power are rounded to `dtype`."""
    which = f"for the {type(loss).__name__} loss"
    if dtype.type(loss.power) < 2:
        require(name, y, lambda y: y >= 0, f"at least 0 {which}", "Use another loss for signed targets.")
        return
    require(
        name, y, lambda y: y > 0, f"above 0 {which}", "For targets that may be 0, use Tweedie with a power below 2."
    )
    least = np.finfo(dtype).smallest_normal
    require(name, y, lambda y: y >= least, f"at least {least:.2g} {which} in {dtype}", "Use a smaller unit.")


def _targets(name: str, value: Any, rows: int, architecture: Architecture, loss: Loss | LossFunction) -> Array:
    outputs = architecture.sizes[-1]
    classifies = isinstance(loss, _CLASSIFYING)
    y = one_per_row(name, value, rows, architecture.dtype, _LABEL_REMEDY if classifies else "Pass numbers.")
    one_column = y.size == rows
    if not isinstance(loss, Loss):
        return y.reshape((rows, 1) if outputs == 1 else rows) if one_column else y
    if classifies and one_column and outputs > 1:
        if y.dtype != np.int64 or _largest_unsigned(y) >= outputs:
            require(name, y, lambda y: _is_index(y, outputs), f"a class index from 0 to {outputs - 1}", _LABEL_REMEDY)
        return y.reshape(rows).astype(np.int32)  # a copy, so that the indices stay as they were checked
    if isinstance(loss, losses.Quantile) and one_column and checks.is_sequence(loss.quantile):
        return np.broadcast_to(y.reshape(rows, 1), (rows, outputs))

    matrix = one_per_output(name, y, outputs)
    if isinstance(loss, losses.Deviance):
        require_amounts(name, y, loss, architecture.dtype)
    elif isinstance(loss, losses.Perceptron):
        require(name, y, lambda y: _is_index(y, 2), "0 or 1 for the perceptron loss", _LABEL_REMEDY)
    elif classifies:
        require(name, y, lambda y: (y >= 0) & (y <= 1), "from 0 to 1 for cross-entropy", _LABEL_REMEDY)
        if architecture.output == "softmax":
            require(
                f"The sum of {name}",
                matrix.sum(axis=1, dtype=np.float64),
                lambda total: abs(total - 1) <= _PROBABILITY_SLACK,
                "1 after a softmax",
                "For several labels a row, use output='sigmoid'.",
            )
    return matrix


def _largest_unsigned(labels: Array) -> int:
    """Read a negative index as a huge one, so that one pass checks both ends of the range."""
    unsigned = labels.view(np.uint64)
    # On a few rows `argmax` is several times as fast as `max`, but it may copy its array.
    return int(unsigned.item(unsigned.argmax()) if unsigned.size < 4096 else unsigned.max())


def _is_index(values: Array, count: int) -> Array:
    if values.dtype.kind in "iu":
        return (values >= 0) & (values <= min(count - 1, np.iinfo(values.dtype).max))
    exact = values.astype(np.float64)
    result: Array = (exact >= 0) & (exact < count) & (exact == np.floor(exact))
    return result

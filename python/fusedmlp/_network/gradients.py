"""What differentiating a network returns."""

from dataclasses import dataclass

from fusedmlp._utils.typing import Array


@dataclass(frozen=True, eq=False)
class Pullback:
    """The gradient of one number with respect to a network's parameters and inputs.

    Attributes
    ----------
    weights, biases : tuple of ndarray
        Shaped like the network's own.
    inputs : ndarray of shape (rows, inputs), or None
        None if it was not asked for.
    """

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    inputs: Array | None


@dataclass(frozen=True, eq=False)
class Gradients(Pullback):
    """A loss and its gradient.

    Attributes
    ----------
    loss : float
        The mean over the rows.
    weights, biases, inputs
        As in `Pullback`.
    """

    loss: float

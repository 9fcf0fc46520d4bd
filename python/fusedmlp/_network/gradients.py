"""What differentiating a network returns."""

from dataclasses import dataclass, field

from fusedmlp._utils.typing import Array, Parameters


@dataclass(frozen=True, eq=False)
class Pullback:
    """The gradient of one number with respect to a network's parameters and inputs.

    Attributes
    ----------
    weights, biases : tuple of ndarray
        Shaped like the network's own. They are empty unless all its layers are dense.
    inputs : ndarray of shape (rows, inputs), or None
        None if it was not asked for.
    parameters : dict of ndarray
        Named and shaped like the network's own. It holds the very arrays that `weights` and `biases` do.
    """

    weights: tuple[Array, ...]
    biases: tuple[Array, ...]
    inputs: Array | None
    parameters: Parameters = field(default_factory=dict, kw_only=True, repr=False)


@dataclass(frozen=True, eq=False)
class Gradients(Pullback):
    """A loss and its gradient.

    Attributes
    ----------
    loss : float
        The mean over the rows.
    weights, biases, inputs, parameters
        As in `Pullback`.
    """

    loss: float

"""The kinds of layer, for `Network.from_layers`.

A layer is only a description. The values of its parameters belong to a network, so a layer that is placed twice has
two sets of them.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any

from fusedmlp._utils import checks

__all__ = ["Activation", "Dense", "Embedding", "LayerNorm", "Periodic", "Residual", "Scale"]

# The tests run over these.
ACTIVATIONS = ("identity", "sigmoid", "tanh", "relu", "leaky_relu", "gelu", "silu", "sine", "softplus", "elu", "mish")
MAX_WIDTH = 2**31 - 1  # sparse column indices have 32 bits
AMPLITUDES = 3  # of each of a `Periodic` layer's cosines; the kernels have the same constant
COSINE_ROWS = 2 + AMPLITUDES
_MOST_COSINES = 2**16  # With no columns, the size of a model's file would not bound them.


def _activation(name: str, value: object) -> str:
    if isinstance(value, str) and value == "softmax":
        checks.refuse(name, value, "a function of one unit", "Leave it out, and give the network output='softmax'.")
    return checks.choice(name, value, ACTIVATIONS)


def arguments_of(layer: "Layer") -> dict[str, Any]:
    """Return the arguments that make this layer, leaving out any keyword-only flag that has its default."""
    values = ((each, getattr(layer, each.name)) for each in fields(layer))
    return {each.name: value for each, value in values if not each.kw_only or value != each.default}


def _brief_repr(layer: "Dense | LayerNorm") -> str:
    return f"{type(layer).__name__}({', '.join(f'{name}={value!r}' for name, value in arguments_of(layer).items())})"


@dataclass(frozen=True, slots=True, repr=False)
class Dense:
    """``activation(x @ weights + biases)``.

    Parameters
    ----------
    units : int
        The width of the result.
    activation : str, default "identity"
        Any that `Network` takes.
    bias : bool, default True
        Whether the layer has biases.
    """

    units: int
    activation: str = "identity"
    _: KW_ONLY
    bias: bool = True
    __repr__ = _brief_repr

    def __post_init__(self) -> None:
        checks.set_fields(
            self,
            units=checks.integer("Dense's units", self.units, 1, MAX_WIDTH),
            activation=_activation("Dense's activation", self.activation),
            bias=checks.flag("Dense's bias", self.bias),
        )


@dataclass(frozen=True, slots=True)
class Activation:
    """An activation by itself, for use after a layer that is not dense.

    Parameters
    ----------
    name : str
        Any that `Network` takes.
    """

    name: str

    def __post_init__(self) -> None:
        checks.set_fields(self, name=_activation("Activation's name", self.name))


@dataclass(frozen=True, slots=True, repr=False)
class LayerNorm:
    """``(x - mean) / sqrt(variance + epsilon) * weights + biases``, with each row's own mean and variance.

    Parameters
    ----------
    epsilon : float, default 1e-5
    affine : bool, default True
        With False, the layer has neither weights nor biases.
    bias : bool, default True
        With False, it has no biases.
    """

    epsilon: float = 1e-5
    _: KW_ONLY
    affine: bool = True
    bias: bool = True
    __repr__ = _brief_repr

    def __post_init__(self) -> None:
        checks.set_fields(
            self,
            epsilon=checks.number("LayerNorm's epsilon", self.epsilon, zero=False, most=1e30),
            affine=checks.flag("LayerNorm's affine", self.affine),
            bias=checks.flag("LayerNorm's bias", self.bias),
        )


@dataclass(frozen=True, slots=True)
class Residual:
    """``x + layers(x)``.

    Parameters
    ----------
    layers : sequence of layers
        They must end at the width at which they begin.
    """

    layers: Sequence["Layer"]

    def __post_init__(self) -> None:
        checks.set_fields(self, layers=checked_stack("Residual's layers", self.layers))


@dataclass(frozen=True, slots=True)
class Periodic:
    """Replaces each of some numbers with three learnt sums of cosines. It can only be a network's first layer.

    Sum k of a number x adds up ``amplitude[k] cos(2π (frequency x + phase))`` over the cosines. The first sums of all
    the numbers come first. The weights have a column for each number, and five rows for each cosine: its frequency, its
    phase and its three amplitudes.

    Parameters
    ----------
    first : int
        The first column to replace.
    columns : int
        How many to replace. They should be standardised. The other columns pass through.
    cosines : int, default 16
    """

    first: int
    columns: int
    cosines: int = 16

    def __post_init__(self) -> None:
        checks.set_fields(
            self,
            first=checks.integer("Periodic's first", self.first, 0),
            columns=checks.integer("Periodic's columns", self.columns, 0),
            cosines=checks.integer("Periodic's cosines", self.cosines, 1, _MOST_COSINES),
        )


@dataclass(frozen=True, slots=True)
class Embedding:
    """Replaces each of the last columns, which hold categories' codes, with the weights of its level.

    It comes first in a network, or straight after `Periodic`. The other columns pass through. The weights have a row
    for each level, one category after another.

    Parameters
    ----------
    levels : int or sequence of int
        How many levels each category has. Its codes are whole numbers from 0.
    width : int
        How many weights each level has.
    """

    levels: tuple[int, ...]
    width: int

    def __init__(self, levels: int | Sequence[int], width: int) -> None:
        counts = levels if isinstance(levels, Sequence) or checks.is_sequence(levels) else (levels,)
        checks.set_fields(
            self,
            levels=tuple(checks.integer("Embedding's levels", count, 1, MAX_WIDTH) for count in counts),  # type: ignore[union-attr]
            width=checks.integer("Embedding's width", width, 1, MAX_WIDTH),
        )


@dataclass(frozen=True, slots=True)
class Scale:
    """Multiplies each column by a weight of its own, which starts at 1. The weights are a matrix of one row."""


Layer = Dense | Activation | LayerNorm | Residual | Periodic | Embedding | Scale


def checked_stack(name: str, layers: Sequence[Layer]) -> tuple[Layer, ...]:
    """Check a list of layers, each by itself."""
    if not checks.is_sequence(layers) or len(layers) == 0:
        checks.refuse(name, layers, "a list of at least one layer from fusedmlp.layers")
    for index, layer in enumerate(layers):
        if isinstance(layer, type) and issubclass(layer, Layer):
            checks.refuse(f"{name}[{index}]", layer.__name__, "a layer, not a class", f"Write {layer.__name__}(...).")
        if type(layer) not in Layer.__args__:
            checks.refuse(f"{name}[{index}]", layer, "a layer from fusedmlp.layers")
    return tuple(layers)

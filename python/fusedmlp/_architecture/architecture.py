"""A network's description: its list of layers, and the table of their named parameters."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from fusedmlp._architecture.layers import Dense, Embedding, Layer, Periodic, Scale
from fusedmlp._utils import checks
from fusedmlp._utils.typing import Array, LayerArrays, Parameters

# The tests run over these.
ACTIVATIONS = ("identity", "sigmoid", "tanh", "relu", "leaky_relu", "gelu", "silu", "sine", "softplus", "elu", "mish")
OUTPUTS = ("softmax", "sigmoid", "identity", "exp", "step", "tanh", "softplus")
MAX_WIDTH = 2**31 - 1  # sparse column indices have 32 bits


class Parameter(NamedTuple):
    """One array of a network's parameters."""

    layer: int  # an index into the list of layers
    role: str  # "weights" or "biases"
    shape: tuple[int, ...]


class InputLayers(NamedTuple):
    """The layers that may come before the dense ones. Both backends run the three as one kernel."""

    periodic: Periodic
    embedding: Embedding
    scale: Scale


@dataclass(frozen=True, slots=True)
class Architecture:
    """The width of a row of inputs, the layers, the function after the last of them, and the float type.

    The layers are dense, after any `InputLayers`. The last has no activation of its own.
    """

    inputs: int
    layers: tuple[Layer, ...]
    output: str
    dtype: np.dtype[Any]
    # The other fields follow from those.
    parameters: dict[str, Parameter] = field(init=False, compare=False)  # by names such as "0.weights"
    input_layers: InputLayers | None = field(init=False, compare=False)
    sizes: tuple[int, ...] = field(init=False, compare=False)  # the first dense layer's inputs, then each one's units
    activations: tuple[str, ...] = field(init=False, compare=False)  # of the dense layers but the last

    def __post_init__(self) -> None:
        parameters, widths = {}, [self.inputs]
        for index, layer in enumerate(self.layers):
            for role, shape in layer.shapes(widths[-1]).items():
                parameters[f"{index}.{role}"] = Parameter(index, role, shape)
            widths.append(layer.outputs(widths[-1]))
        dense = [layer for layer in self.layers if isinstance(layer, Dense)]
        checks.set_fields(
            self,
            parameters=parameters,
            input_layers=_input_layers(self.inputs, self.layers[: -len(dense)]),
            sizes=tuple(widths[-len(dense) - 1 :]),
            activations=tuple(layer.activation for layer in dense[:-1]),
        )

    def __hash__(self) -> int:
        return hash(self.sizes)  # Hashing every layer would show in the time of a small `partial_fit`.

    @classmethod
    def dense(cls, sizes: Sequence[int], activations: Sequence[str], output: str, dtype: np.dtype[Any]) -> Self:
        """Describe dense layers alone, from their sizes and the hidden ones' activations."""
        pairs = zip(sizes[1:], (*activations, "identity"), strict=True)
        return cls(sizes[0], tuple(Dense(*pair) for pair in pairs), output, dtype)

    @classmethod
    def from_arguments(cls, sizes: Any, activation: object, output: object, dtype: Any) -> Self:
        """Check the arguments of `Network`."""
        if not checks.is_sequence(sizes) or len(sizes) < 2:
            checks.refuse("sizes", sizes, "a list of layer sizes from inputs to outputs, such as [784, 128, 10]")
        widths = tuple(checks.integer(f"sizes[{i}]", size, 1, MAX_WIDTH) for i, size in enumerate(sizes))
        activations = checks.one_for_each(
            "activation", activation, len(widths) - 2, "hidden layers", partial(checks.choice, options=ACTIVATIONS)
        )
        output = checks.choice("output", output, OUTPUTS)
        if output == "softmax" and widths[-1] == 1:
            checks.refuse(
                "output",
                output,
                "something else for one output unit, where a softmax is always 1",
                "Use output='sigmoid' for two classes, or output='identity' for regression.",
            )
        return cls.dense(widths, activations, output, float_type(dtype))

    @property
    def first_dense(self) -> int:
        """The index of the first dense layer."""
        return len(self.input_layers or ())

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Each dense layer's (fan_in, fan_out)."""
        return list(pairwise(self.sizes))

    @property
    def weight_shapes(self) -> list[tuple[int, ...]]:
        """The shape of every layer's weights."""
        return [parameter.shape for parameter in self.parameters.values() if parameter.role == "weights"]

    @property
    def n_parameters(self) -> int:
        """The number of weights and biases."""
        return sum(prod(parameter.shape) for parameter in self.parameters.values())

    def by_layer(self, arrays: Parameters) -> list[dict[str, Array]]:
        """Sort arrays that are named like the parameters by layer, and then by role."""
        layers: list[dict[str, Array]] = [{} for _ in self.layers]
        for name, parameter in self.parameters.items():
            layers[parameter.layer][parameter.role] = arrays[name]
        return layers

    def pairs(self, arrays: Parameters) -> LayerArrays:
        """Return the weights and biases of each dense layer."""
        return [(arrays[f"{i}.weights"], arrays[f"{i}.biases"]) for i in range(self.first_dense, len(self.layers))]

    def named(self, pairs: LayerArrays) -> Parameters:
        """Undo `pairs`."""
        names = (name for name, parameter in self.parameters.items() if parameter.layer >= self.first_dense)
        return dict(zip(names, (array for pair in pairs for array in pair), strict=True))


def _input_layers(inputs: int, layers: tuple[Layer, ...]) -> InputLayers | None:
    match layers:
        case ():
            return None
        case (Periodic() as periodic, Embedding() as embedding, Scale() as scale):
            if periodic.first + periodic.columns + len(embedding.levels) == inputs:
                return InputLayers(periodic, embedding, scale)
    raise ValueError(f"The backends cannot run {layers} on {inputs} columns before the dense layers.")


def float_type(dtype: Any, expected: str = "'float32' or 'float64'") -> np.dtype[Any]:
    """Check a `dtype` argument."""
    try:
        kind = None if dtype is None else np.dtype(dtype).type
    except (TypeError, ValueError):
        kind = None
    if kind not in (np.float32, np.float64):
        checks.refuse("dtype", dtype, expected)
    return np.dtype(np.float32 if kind is np.float32 else np.float64)

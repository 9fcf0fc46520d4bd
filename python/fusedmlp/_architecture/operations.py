"""From a network's nested layers to the flat list of operations that a backend runs.

Operation i reads tensor i and writes tensor i + 1. Tensor 0 is the input, and the last is the raw output.
"""

from collections.abc import Sequence
from typing import Literal, NamedTuple, NoReturn

from fusedmlp._errors import ArgumentError
from fusedmlp.layers import (
    AMPLITUDES,
    COSINE_ROWS,
    Activation,
    Dense,
    Embedding,
    Layer,
    LayerNorm,
    Periodic,
    Residual,
    Scale,
)

WeightedLayer = Dense | LayerNorm | Periodic | Embedding | Scale
Kind = Literal["dense", "activate", "normalize", "scale", "add", "periodic", "embedding"]


class Operation(NamedTuple):
    """One pass over the rows. An affine `LayerNorm` is "normalize", then "scale". A `Residual` ends with "add"."""

    kind: Kind
    width: int  # of the tensor that it writes
    layer: int = -1  # whose parameters it uses: an index into the weighted layers
    activation: str = "identity"  # of "dense" and "activate"
    skip: int = -1  # the other tensor that "add" reads
    epsilon: float = 0.0  # of "normalize"


class Parameter(NamedTuple):
    """One array of a network's parameters."""

    layer: int  # an index into the weighted layers
    role: str  # "weights" or "biases"
    shape: tuple[int, ...]


class Flattened:
    """Walks a list of layers, and refuses one that does not fit its place."""

    def __init__(self, inputs: int, layers: Sequence[Layer]) -> None:
        self._width = inputs
        self._numbers_end = 0  # the column after those that a `Periodic` layer writes
        self.operations: list[Operation] = []
        self.weighted_layers: list[WeightedLayer] = []
        self.parameters: dict[str, Parameter] = {}
        self.layer_tensors = self._add_all(layers, "")  # the tensor that each of the outermost layers writes
        # A backend may overwrite the last tensor, so the derivative of no operation may need its values.
        if self.operations[-1].activation != "identity" or self.operations[-1].kind == "normalize":
            self._append("activate")
            self.layer_tensors[-1] += 1

    def _add_all(self, layers: Sequence[Layer], prefix: str) -> list[int]:
        tensors = []
        for index, layer in enumerate(layers):
            self._add(layer, f"{prefix}{index}")
            tensors.append(len(self.operations))
        return tensors

    def _add(self, layer: Layer, name: str) -> None:
        width, tensor = self._width, len(self.operations)
        match layer:
            case Dense(units, activation):
                self._width = units
                self._append("dense", self._weigh(layer, name, (width, units), layer.bias), activation)
            case Activation(activation):
                self._append("activate", activation=activation)
            case LayerNorm(epsilon):
                if width == 1:
                    _refuse(layer, name, "takes one column, which it would always turn into 0")
                self.operations.append(Operation("normalize", width, epsilon=epsilon))
                if layer.affine:
                    self._append("scale", self._weigh(layer, name, (width,), layer.bias))
            case Scale():
                self._append("scale", self._weigh(layer, name, (1, width)))
            case Residual(layers):
                self._add_all(layers, f"{name}.")
                if self._width != width:
                    problem = f"takes {width} columns and ends with {self._width}, so the two cannot be added"
                    _refuse(layer, name, f"{problem}. End it with Dense({width})")
                self.operations.append(Operation("add", width, skip=tensor))
            case Periodic(first, columns, cosines):
                if name != "0":
                    _refuse(layer, name, "must be the network's first layer")
                if first + columns > width:
                    _refuse(layer, name, f"reads past the network's {width} inputs")
                self._width += (AMPLITUDES - 1) * columns
                self._numbers_end = first + AMPLITUDES * columns
                self._append("periodic", self._weigh(layer, name, (COSINE_ROWS * cosines, columns)))
            case Embedding(levels, level_width):
                if name != "0" and not (name == "1" and self.operations[-1].kind == "periodic"):
                    _refuse(layer, name, "must come first, or straight after Periodic, since it reads codes from X")
                if (room := width - self._numbers_end) < len(levels):
                    _refuse(layer, name, f"reads {len(levels)} columns of codes, but only {room} are left for it")
                self._width += (level_width - 1) * len(levels)
                self._append("embedding", self._weigh(layer, name, (sum(levels), level_width)))

    def _append(self, kind: Kind, layer: int = -1, activation: str = "identity") -> None:
        self.operations.append(Operation(kind, self._width, layer, activation))

    def _weigh(self, layer: WeightedLayer, name: str, shape: tuple[int, ...], bias: bool = False) -> int:
        """Enter a layer's parameters, and return its index among the weighted layers."""
        index = len(self.weighted_layers)
        self.weighted_layers.append(layer)
        self.parameters[f"{name}.weights"] = Parameter(index, "weights", shape)
        if bias:
            self.parameters[f"{name}.biases"] = Parameter(index, "biases", shape[-1:])
        return index


def _refuse(layer: Layer, name: str, problem: str) -> NoReturn:
    raise ArgumentError(f"Layer {name}, {'a Residual' if isinstance(layer, Residual) else layer}, {problem}.")

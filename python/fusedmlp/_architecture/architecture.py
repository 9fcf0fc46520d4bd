"""A network's description: its list of layers, and all that follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple, Self

import numpy as np

from fusedmlp._architecture.operations import Flattened, Operation, Parameter, WeightedLayer
from fusedmlp._errors import ArgumentError
from fusedmlp._utils import checks
from fusedmlp._utils.typing import Array, LayerArrays, Parameters
from fusedmlp.layers import (
    ACTIVATIONS,
    MAX_WIDTH,
    Activation,
    Dense,
    Embedding,
    Layer,
    LayerNorm,
    Periodic,
    Residual,
    Scale,
    checked_stack,
)

OUTPUTS = ("softmax", "sigmoid", "identity", "exp", "step", "tanh", "softplus")


class InputLayers(NamedTuple):
    """The layers with which a tabular estimator's members begin."""

    periodic: Periodic
    embedding: Embedding
    scale: Scale


@dataclass(frozen=True, slots=True)
class Architecture:
    """The width of a row of inputs, the layers, the function after the last of them, and the float type."""

    inputs: int
    layers: tuple[Layer, ...]
    output: str
    dtype: np.dtype[Any]
    # The other fields follow from those.
    operations: tuple[Operation, ...] = field(init=False, compare=False)
    weighted_layers: tuple[WeightedLayer, ...] = field(init=False, compare=False)  # those with parameters, unnested
    parameters: dict[str, Parameter] = field(init=False, compare=False)  # by names such as "0.weights" and "2.1.biases"
    layer_tensors: tuple[int, ...] = field(init=False, compare=False)  # the tensor that each of `layers` writes
    dropout_tensors: tuple[int, ...] = field(init=False, compare=False)  # those that take a rate of dropout
    widths: tuple[int, ...] = field(init=False, compare=False)  # of each tensor
    biased_layers: frozenset[int] = field(init=False, compare=False)  # the weighted layers that have biases
    is_dense: bool = field(init=False, compare=False)  # whether all the layers are dense
    is_plain: bool = field(init=False, compare=False)  # and have biases, so that `sizes` and `activations` say all
    reads_sparse: bool = field(init=False, compare=False)  # whether sparse inputs can stay sparse
    sizes: tuple[int, ...] = field(init=False, compare=False)  # the first dense layer's inputs, then each one's units
    activations: tuple[str, ...] = field(init=False, compare=False)  # that of each of `dropout_tensors`
    embedding: Embedding | None = field(init=False, compare=False)

    def __post_init__(self) -> None:
        flat = Flattened(self.inputs, self.layers)
        dense = [layer for layer in flat.weighted_layers if isinstance(layer, Dense)]
        if not dense:
            checks.refuse("layers", list(self.layers), "a list with at least one Dense layer")
        checks.set_fields(
            self,
            operations=tuple(flat.operations),
            weighted_layers=tuple(flat.weighted_layers),
            parameters=flat.parameters,
            layer_tensors=tuple(flat.layer_tensors),
            widths=(self.inputs, *(operation.width for operation in flat.operations)),
            biased_layers=frozenset(layer for layer, role, _ in flat.parameters.values() if role == "biases"),
            is_dense=len(dense) == len(flat.operations),
            is_plain=sum(layer.bias for layer in dense) == len(flat.operations),
            reads_sparse=isinstance(self.layers[0], Dense),
            embedding=next((layer for layer in self.layers if isinstance(layer, Embedding)), None),
        )
        first = next(i for i, operation in enumerate(self.operations) if operation.kind == "dense")
        sizes = (self.widths[first], *(layer.units for layer in dense))
        hidden = self._find_dropout_tensors()
        activations = tuple(self.operations[tensor - 1].activation for tensor in hidden)
        checks.set_fields(self, sizes=sizes, dropout_tensors=hidden, activations=activations)

    def _find_dropout_tensors(self) -> tuple[int, ...]:
        """Dropout follows each activation before the last dense layer. Among dense layers alone, "identity" counts."""
        last = max(i for i, operation in enumerate(self.operations) if operation.kind == "dense")
        return tuple(
            tensor
            for tensor, operation in enumerate(self.operations[:last], 1)
            if self.is_dense or operation.kind == "activate" or operation.activation != "identity"
        )

    def __hash__(self) -> int:
        return hash(self.sizes)  # Hashing every layer would show in the time of a small `partial_fit`.

    @classmethod
    def dense(cls, sizes: Sequence[int], activations: Sequence[str], output: str, dtype: np.dtype[Any]) -> Self:
        """Describe dense layers alone, from their sizes and the hidden ones' activations."""
        return cls(sizes[0], stack(sizes, activations), output, dtype)

    @classmethod
    def from_arguments(
        cls, sizes: Any, activation: object, output: object, dtype: Any, norm: object = None, residual: object = False
    ) -> Self:
        """Check the arguments of `Network`."""
        if not checks.is_sequence(sizes) or len(sizes) < 2:
            checks.refuse("sizes", sizes, "a list of layer sizes from inputs to outputs, such as [784, 128, 10]")
        widths = tuple(checks.integer(f"sizes[{i}]", size, 1, MAX_WIDTH) for i, size in enumerate(sizes))
        activations = checks.one_for_each(
            "activation", activation, len(widths) - 2, "hidden layers", partial(checks.choice, options=ACTIVATIONS)
        )
        if not (norm is None or (isinstance(norm, str) and norm == "layer")):
            checks.refuse("norm", norm, "None or 'layer'")
        skips = checks.flag("residual", residual)
        if skips and all(before != after for before, after in pairwise(widths[1:-1])):
            expected = "False unless two hidden layers in a row have the same width"
            checks.refuse("residual", residual, expected, "A skip adds one to the other.")
        return cls.from_layers(widths[0], stack(widths, activations, norm is not None, skips), output, dtype)

    @classmethod
    def from_layers(cls, inputs: object, layers: Sequence[Layer], output: object, dtype: Any) -> Self:
        """Check the arguments of `Network.from_layers`."""
        width, function = checks.integer("inputs", inputs, 1, MAX_WIDTH), checks.choice("output", output, OUTPUTS)
        self = cls(width, checked_stack("layers", layers), function, float_type(dtype))
        if function == "softmax" and self.sizes[-1] == 1:
            checks.refuse(
                "output",
                output,
                "something else for one output unit, where a softmax is always 1",
                "Use output='sigmoid' for two classes, or output='identity' for regression.",
            )
        if (
            function != "identity"
            and self.operations[-1].kind == "activate"
            and self.operations[-2].kind != "normalize"
        ):
            raise ArgumentError(
                f"Layer {len(layers) - 1}, {layers[-1]}, ends with an activation, and output={function!r} would apply "
                "a second function after it. Remove the activation, or pass output='identity'."
            )
        if self.embedding and self.dtype == np.float32 and max(self.embedding.levels, default=0) > 2**24:
            expected = f"'float64' for {self.embedding}, since float32 holds whole numbers only up to {2**24:,}"
            checks.refuse("dtype", "float32", expected)
        return self

    @property
    def input_layers(self) -> InputLayers | None:
        """The first three layers, if they are those of a tabular member."""
        match self.layers:
            case (Periodic() as periodic, Embedding() as embedding, Scale() as scale, *_):
                return InputLayers(periodic, embedding, scale)
        return None

    @property
    def first_dense(self) -> int:
        """The index of the first dense layer among the weighted layers."""
        return next(i for i, layer in enumerate(self.weighted_layers) if isinstance(layer, Dense))

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Each dense layer's (fan_in, fan_out)."""
        return list(pairwise(self.sizes))

    @property
    def weight_shapes(self) -> list[tuple[int, ...]]:
        """The shape of each weighted layer's weights, as a matrix. A vector counts as one row."""
        return [(1, *shape)[-2:] for _, role, shape in self.parameters.values() if role == "weights"]

    @property
    def n_parameters(self) -> int:
        """The number of weights and biases."""
        return sum(prod(parameter.shape) for parameter in self.parameters.values())

    def by_layer(self, arrays: Parameters) -> list[dict[str, Array]]:
        """Sort arrays that are named like the parameters by weighted layer, and then by role."""
        layers: list[dict[str, Array]] = [{} for _ in self.weighted_layers]
        for name, parameter in self.parameters.items():
            layers[parameter.layer][parameter.role] = arrays[name]
        return layers

    def pairs(self, arrays: Parameters) -> LayerArrays:
        """Return the weights and biases of each `Dense` and `LayerNorm`, with zeros for the biases that one lacks."""
        paired = ((arrays[f"{name}.weights"], arrays.get(f"{name}.biases")) for name in self.paired_layers)
        return [
            (weights, np.zeros_like(weights, shape=weights.shape[-1:]) if biases is None else biases)
            for weights, biases in paired
        ]

    def named(self, pairs: LayerArrays) -> Parameters:
        """Undo `pairs`."""
        arrays = {}
        for name, (weights, biases) in zip(self.paired_layers, pairs, strict=True):
            arrays[f"{name}.weights"] = weights
            if f"{name}.biases" in self.parameters:
                arrays[f"{name}.biases"] = biases
            elif biases.any():
                raise ArgumentError(f"Layer {name} has bias=False, so the biases for it must all be 0.")
        return arrays

    @property
    def paired_layers(self) -> dict[str, tuple[int, ...]]:
        """The name of each layer in `pairs`, and the shape of its weights."""
        return {
            name.removesuffix(".weights"): shape
            for name, (layer, role, shape) in self.parameters.items()
            if role == "weights" and isinstance(self.weighted_layers[layer], (Dense, LayerNorm))
        }


def stack(
    sizes: Sequence[int], activations: Sequence[str], norm: bool = False, residual: bool = False
) -> tuple[Layer, ...]:
    """Return the layers for the shorthands of `Network`.

    A skip goes from one hidden layer's sums to the next one's, before any normalisation or activation, as in a
    pre-activation ResNet (He et al., 2016, arXiv 1603.05027).
    """
    if not (norm or residual):
        return tuple(Dense(*pair) for pair in zip(sizes[1:], (*activations, "identity"), strict=True))
    layers: list[Layer] = [Dense(sizes[1])]
    for index, (activation, (width, units)) in enumerate(zip(activations, pairwise(sizes[1:]), strict=True), 1):
        block: list[Layer] = [*[LayerNorm()] * norm, Activation(activation), Dense(units)]
        layers += [Residual(block)] if residual and units == width and index < len(activations) else block
    return tuple(layers)


def float_type(dtype: Any, expected: str = "'float32' or 'float64'") -> np.dtype[Any]:
    """Check a `dtype` argument."""
    try:
        kind = None if dtype is None else np.dtype(dtype).type
    except (TypeError, ValueError):
        kind = None
    if kind not in (np.float32, np.float64):
        checks.refuse("dtype", dtype, expected)
    return np.dtype(np.float32 if kind is np.float32 else np.float64)

"""A network in a file, and anything else that has an array for each of its parameters."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._errors import ArgumentError
from fusedmlp._file.fields import Fields
from fusedmlp._network.network import Network, initialize
from fusedmlp._utils.typing import Array, LayerArrays, Parameters

FITTED = ()
_LAYER_TENSOR = re.compile(r"(?!attributes\.|parameters\.).*\d\.(weights|biases)")


class NotFiniteError(ArgumentError):
    """The model has overflowed, so its file would not load."""


def describe_state(net: Network) -> dict[str, Any]:
    """Return a network's fields."""
    return {
        "dtype": net.dtype.name,
        "activations": list(net.activation),
        "output": net.output,
        "layers": net.architecture.by_layer(net.replicas.home.get_parameters()),
    }


def restore_state(net: Network, fields: Fields) -> None:
    """Undo `describe_state`. The sizes are those of the tensors, so they can claim no more than the file holds."""
    dtype = fields.choice("dtype", ("float32", "float64"))
    shapes = [layer.array("weights", dtype, (None, None), finite=False).shape for layer in fields.children("layers")]
    sizes = [shape[0] for shape in shapes[:1]] + [shape[1] for shape in shapes]
    architecture = Architecture.from_arguments(sizes, fields.get("activations", list), fields.get("output", str), dtype)
    initialize(net, architecture, build_parameters(fields, "layers", architecture, architecture.dtype).items())


describe = describe_state  # A network has nothing else.


def build(kind: str, fields: Fields) -> Network:
    """Undo `describe`."""
    net = Network.__new__(Network)
    restore_state(net, fields)
    return net


def supply(net: Network, arguments: dict[str, Any]) -> Network:
    """Refuse any arguments."""
    if arguments:
        raise ArgumentError(f"This file holds a Network, for which fm.load takes no {' or '.join(arguments)}.")
    return net


def describe_layers(layers: Iterable[tuple[Array, Array]]) -> list[dict[str, Array]]:
    """Return the fields of each layer's weights and biases."""
    return [{"weights": weights, "biases": biases} for weights, biases in layers]


def require_finite(tensors: Mapping[str, Array]) -> None:
    """Refuse to write layers that `build_parameters` would refuse to read."""
    if not all(np.isfinite(tensor).all() for name, tensor in tensors.items() if _LAYER_TENSOR.fullmatch(name)):
        raise NotFiniteError("The model cannot be saved: its weights or its optimizer's state are not finite.")


def build_parameters(fields: Fields, key: str, architecture: Architecture, dtype: DTypeLike) -> Parameters:
    """Read an array for each parameter of the dense layers, from a list with the fields of each of those."""
    layers, first, depth = fields.children(key), architecture.first_dense, len(architecture.shapes)
    if len(layers) != depth:
        raise ValueError(f"{fields.name(key)} must have the network's {depth} layers, but has {len(layers)}.")
    return {
        name: layers[layer - first].array(role, dtype, shape)
        for name, (layer, role, shape) in architecture.parameters.items()
        if layer >= first
    }


def build_layers(fields: Fields, key: str, architecture: Architecture, dtype: DTypeLike) -> LayerArrays:
    """Undo `describe_layers`."""
    return architecture.pairs(build_parameters(fields, key, architecture, dtype))

"""A network in a file, and anything else that has a matrix and a vector for each of its layers."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fusedmlp._architecture import Architecture, Array, LayerArrays
from fusedmlp._errors import ArgumentError
from fusedmlp._file.fields import Fields
from fusedmlp._network import Network


class NotFiniteError(ArgumentError):
    """The model has overflowed, so its file would not load."""


def describe(net: Network) -> dict[str, Any]:
    """Return a network's fields."""
    return {
        "dtype": net.dtype.name,
        "activations": list(net.activation),
        "output": net.output,
        "layers": describe_layers(net._model.get_layers()),
    }


def build(kind: str, fields: Fields) -> Network:
    """Undo `describe`. The sizes are those of the tensors, so they can claim no more than the file holds."""
    dtype, layers = fields.choice("dtype", ("float32", "float64")), fields.children("layers")
    return Network.from_weights(
        [layer.array("weights", dtype, (None, None)) for layer in layers],
        [layer.array("biases", dtype, (None,)) for layer in layers],
        activation=fields.get("activations", list),
        output=fields.get("output", str),
        dtype=dtype,
    )


def supply(net: Network, arguments: dict[str, Any]) -> Network:
    """Refuse any arguments."""
    if arguments:
        raise ArgumentError(f"This file holds a Network, for which fm.load takes no {' or '.join(arguments)}.")
    return net


def describe_layers(layers: Iterable[tuple[Array, Array]]) -> list[dict[str, Array]]:
    """Return the fields of each layer's weights and biases."""
    described = [{"weights": weights, "biases": biases} for weights, biases in layers]
    if not all(np.isfinite(array).all() for layer in described for array in layer.values()):
        raise NotFiniteError("The model cannot be saved: its weights or its optimizer's state are not finite.")
    return described


def build_layers(fields: Fields, key: str, architecture: Architecture, dtype: DTypeLike) -> LayerArrays:
    """Undo `describe_layers`, for layers of these shapes."""
    layers, shapes = fields.children(key), architecture.shapes
    if len(layers) != len(shapes):
        raise ValueError(f"{fields.name(key)} must have the network's {len(shapes)} layers, but has {len(layers)}.")
    pairs = zip(layers, shapes, strict=True)
    return [(layer.array("weights", dtype, shape), layer.array("biases", dtype, shape[1:])) for layer, shape in pairs]

"""A network in a file, and anything else that has an array for each of its parameters."""

import dataclasses
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fusedmlp import layers
from fusedmlp._architecture.architecture import Architecture
from fusedmlp._errors import ArgumentError
from fusedmlp._file.fields import Fields
from fusedmlp._network.network import Network, initialize
from fusedmlp._utils import checks
from fusedmlp._utils.typing import Array, LayerArrays, Parameters

FITTED = ()
_LAYER_TENSOR = re.compile(r"(?!attributes\.|parameters\.).*\d\.(weights|biases)")


class NotFiniteError(ArgumentError):
    """The model has overflowed, so its file would not load."""


def describe_state(net: Network) -> dict[str, Any]:
    """Return a network's fields."""
    architecture = net.architecture
    form: dict[str, Any] = {"activations": list(architecture.activations)}
    if not architecture.is_plain:
        form = {"inputs": architecture.inputs, "stack": list(map(_describe_layer, architecture.layers))}
    arrays = architecture.by_layer(net.replicas.home.get_parameters())
    if net.quantile_ranks is not None:
        form["quantile_ranks"] = net.quantile_ranks
    if net.frozen_layers:
        form["frozen_layers"] = list(net.frozen_layers)
    if net.why_untrainable:
        form["why_untrainable"] = net.why_untrainable
    return {"dtype": net.dtype.name, **form, "output": net.output, "layers": arrays}


def _describe_layer(layer: layers.Layer) -> dict[str, Any]:
    arguments = layers.arguments_of(layer)
    if isinstance(layer, layers.Residual):
        arguments["layers"] = list(map(_describe_layer, layer.layers))
    return {"type": type(layer).__name__, **arguments}


def restore_state(net: Network, fields: Fields) -> None:
    """Undo `describe_state`. Nothing is allocated until the file has shown a tensor of every shape that it claims."""
    dtype, output = fields.choice("dtype", ("float32", "float64")), fields.get("output", str)
    if "stack" in fields:
        stack = list(map(_build_layer, fields.children("stack")))
        architecture = Architecture.from_layers(fields.get("inputs"), stack, output, dtype)
    else:
        shapes = [each.array("weights", dtype, (None, None), finite=False).shape for each in fields.children("layers")]
        sizes = [shape[0] for shape in shapes[:1]] + [shape[1] for shape in shapes]
        architecture = Architecture.from_arguments(sizes, fields.get("activations", list), output, dtype)
    initialize(net, architecture, build_parameters(fields, "layers", architecture, architecture.dtype).items())
    if "quantile_ranks" in fields:
        net.quantile_ranks = build_quantile_ranks(fields, net.sizes[-1])
    if "frozen_layers" in fields:
        name, last = f"Each of {fields.name('frozen_layers')}", len(architecture.weighted_layers) - 1
        net.frozen_layers = tuple(checks.integer(name, index, 0, last) for index in fields.get("frozen_layers", list))
    if "why_untrainable" in fields:
        net.why_untrainable = fields.get("why_untrainable", str)


def build_quantile_ranks(fields: Fields, outputs: int) -> Array | None:
    """Read the outputs' ranks among the quantiles of one target, or null."""
    if fields.get("quantile_ranks") is None:
        return None
    ranks = fields.array("quantile_ranks", np.int64, (outputs,))
    if sorted(ranks) != list(range(outputs)):
        raise ValueError(f"{fields.name('quantile_ranks')} must hold each number from 0 to {outputs - 1}.")
    return ranks


def _build_layer(fields: Fields) -> layers.Layer:
    """Undo `_describe_layer`. A layer checks its own arguments."""
    kind = getattr(layers, fields.choice("type", layers.__all__))
    names = (field.name for field in dataclasses.fields(kind) if field.name in fields or not field.kw_only)
    arguments = {name: fields.get(name) for name in names}
    if kind is layers.Residual:
        arguments["layers"] = list(map(_build_layer, fields.children("layers")))
    layer: layers.Layer = kind(**arguments)
    return layer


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


def describe_layers(pairs: Iterable[tuple[Array, Array]]) -> list[dict[str, Array]]:
    """Return the fields of each layer's weights and biases."""
    return [{"weights": weights, "biases": biases} for weights, biases in pairs]


def require_finite(tensors: Mapping[str, Array]) -> None:
    """Refuse to write layers that `build_parameters` would refuse to read."""
    if not all(np.isfinite(tensor).all() for name, tensor in tensors.items() if _LAYER_TENSOR.fullmatch(name)):
        raise NotFiniteError("The model cannot be saved: its weights or its optimizer's state are not finite.")


def build_parameters(
    fields: Fields, key: str, architecture: Architecture, dtype: DTypeLike, first: int = 0
) -> Parameters:
    """Read an array for each parameter, from a list with the fields of each weighted layer from the `first` on."""
    children, count = fields.children(key), len(architecture.weighted_layers) - first
    if len(children) != count:
        raise ValueError(f"{fields.name(key)} must have the network's {count} layers, but has {len(children)}.")
    return {
        name: children[layer - first].array(role, dtype, shape)
        for name, (layer, role, shape) in architecture.parameters.items()
        if layer >= first
    }


def build_layers(fields: Fields, key: str, architecture: Architecture, dtype: DTypeLike) -> LayerArrays:
    """Undo `describe_layers`."""
    return architecture.pairs(build_parameters(fields, key, architecture, dtype))

"""Checking the arrays that a user gives for a network's parameters, or for their gradients."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._errors import ArgumentError
from fusedmlp._utils import arrays, checks
from fusedmlp._utils.typing import Array, LayerArrays, Parameters


def checked_layers(
    architecture: Architecture, weights: Any, biases: Any, names: tuple[str, str] = ("weights", "biases")
) -> LayerArrays:
    """Check a user's weights and biases for each `Dense` and `LayerNorm`."""
    shapes = list(architecture.paired_layers.values())
    matrices = _checked_arrays(names[0], weights, shapes, architecture.dtype)
    vectors = _checked_arrays(names[1], biases, [shape[-1:] for shape in shapes], architecture.dtype)
    return list(zip(matrices, vectors, strict=True))


def _checked_arrays(name: str, values: Any, shapes: Sequence[tuple[int, ...]], dtype: np.dtype[Any]) -> list[Array]:
    if not checks.is_sequence(values) or len(values) != len(shapes):
        checks.refuse(name, values, f"a list with one array for each of the network's {len(shapes)} layers")
    return [_checked_array(f"{name}[{i}]", values[i], shape, dtype) for i, shape in enumerate(shapes)]


def checked_parameters(name: str, values: Any, architecture: Architecture) -> Parameters:
    """Check a user's arrays for some of a network's named parameters."""
    if not isinstance(values, Mapping):
        checks.refuse(name, values, "a dict of arrays, by the names in the network's `parameters`")
    known = architecture.parameters
    return {
        checks.choice(f"Each name in {name}", key, known): _checked_array(
            f"{name}[{key!r}]", value, known[key].shape, architecture.dtype
        )
        for key, value in values.items()
    }


def _checked_array(name: str, value: Any, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    array = arrays.numeric(name, value)
    if array.shape != shape:
        remedy = " Transpose it: the shape is (fan_in, fan_out)." if array.shape == shape[::-1] else ""
        raise ArgumentError(f"{name} must have shape {shape}, but has shape {array.shape}.{remedy}")
    arrays.require_finite(name, array, dtype)
    return array

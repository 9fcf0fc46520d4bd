"""What a network is, apart from its parameters, and how those start out."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np

from fusedmlp._architecture.encoder import Encoder
from fusedmlp._utils import checks
from fusedmlp._utils.typing import Array


class Initialisation(NamedTuple):
    """Weights start uniform, with variance gain² / fan_in, or gain² / the mean of fan_in and fan_out."""

    gain: float
    averages_fans: bool


_HE = Initialisation(math.sqrt(2), averages_fans=False)  # a rectifier passes half of the variance
_GLOROT = Initialisation(1, averages_fans=True)

# The tests run over this table.
ACTIVATIONS = {
    "identity": _GLOROT,
    "sigmoid": Initialisation(4, averages_fans=True),  # its slope at 0 is 1/4
    "tanh": _GLOROT,
    "relu": _HE,
    "leaky_relu": _HE,
    "gelu": _HE,
    "silu": _HE,
}
OUTPUTS = ("softmax", "sigmoid", "identity", "exp", "step")
MAX_WIDTH = 2**31 - 1  # sparse column indices have 32 bits


@dataclass(frozen=True, slots=True)
class Architecture:
    """Layer sizes from inputs to outputs, each hidden layer's activation, the output function and the float type."""

    sizes: tuple[int, ...]
    activations: tuple[str, ...]
    output: str
    dtype: np.dtype[Any]
    encoder: Encoder | None = None  # whose outputs are then the first of the sizes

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
        return cls(widths, activations, output, float_type(dtype))

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Each layer's (fan_in, fan_out)."""
        return list(pairwise(self.sizes))

    @property
    def group_shapes(self) -> list[tuple[int, int]]:
        """The shapes of the layers, and then of any encoder's groups. A backend keeps those as layers too."""
        return self.shapes + (self.encoder.shapes if self.encoder else [])

    @property
    def bias_counts(self) -> list[int]:
        """For each of `group_shapes`."""
        return [*self.sizes[1:], *(0 for _ in self.group_shapes[len(self.shapes) :])]

    @property
    def columns(self) -> int:
        """The width of a row of inputs."""
        return self.encoder.inputs if self.encoder else self.sizes[0]

    @property
    def n_parameters(self) -> int:
        """The number of weights and biases."""
        return sum((fan_in + 1) * fan_out for fan_in, fan_out in self.shapes)

    def initial_layers(self, seed: int) -> Iterator[tuple[Array, Array]]:
        """Draw each layer's weights and biases. A seed gives both float types the same values."""
        generator = np.random.default_rng(seed)
        for (fan_in, fan_out), activation in zip(self.shapes, (*self.activations, "identity"), strict=True):
            gain, averages_fans = ACTIVATIONS[activation]
            limit = gain * math.sqrt(3 / ((fan_in + fan_out) / 2 if averages_fans else fan_in))
            weights = generator.random((fan_in, fan_out), np.float32)
            weights -= 0.5
            weights *= 2 * limit
            yield weights, np.zeros(fan_out)


def float_type(dtype: Any, expected: str = "'float32' or 'float64'") -> np.dtype[Any]:
    """Check a `dtype` argument."""
    try:
        name = None if dtype is None else np.dtype(dtype).name
    except (TypeError, ValueError):
        name = None
    if name not in ("float32", "float64"):
        checks.refuse("dtype", dtype, expected)
    return np.dtype(np.float32 if name == "float32" else np.float64)

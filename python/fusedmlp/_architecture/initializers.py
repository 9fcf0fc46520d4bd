"""The ways to draw a network's starting weights.

Each yields a name and an array at a time, so that a network too large for the memory is refused before any is drawn.
"""

import math
from collections.abc import Iterator

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._architecture.layers import COSINE_ROWS, Periodic
from fusedmlp._utils.typing import Array

Draws = Iterator[tuple[str, Array]]

_RECTIFIERS = (
    "relu",
    "leaky_relu",
    "gelu",
    "silu",
    "softplus",
    "elu",
    "mish",
)  # These pass about half of the variance.
_LOWEST_FREQUENCY = 0.1  # in turns for each unit of rank
_AMPLITUDE = 0.1


def by_activation(architecture: Architecture, seed: int) -> Draws:
    """Draw He's weights before a rectifier, and otherwise Glorot's. A seed gives both float types the same values."""
    generator, activations = np.random.default_rng(seed), (*architecture.activations, "identity")
    for name, (layer, role, shape) in architecture.parameters.items():
        if role == "biases":
            yield name, np.zeros(shape, architecture.dtype)
            continue
        if activations[layer] in _RECTIFIERS:
            limit = math.sqrt(2) * math.sqrt(3 / shape[0])
        else:
            gain = 4 if activations[layer] == "sigmoid" else 1  # The sigmoid's slope at 0 is 1/4.
            limit = gain * math.sqrt(3 / (sum(shape) / 2))
        weights = generator.random(shape, np.float32)
        weights -= 0.5
        weights *= 2 * limit
        yield name, weights


def like_scikit_learn(architecture: Architecture, activation: str, random: np.random.RandomState) -> Draws:
    """Draw the very weights and biases that scikit-learn would."""
    fans = list(map(sum, architecture.shapes))
    for name, (layer, _, shape) in architecture.parameters.items():
        limit = math.sqrt((2 if activation == "sigmoid" else 6) / fans[layer])
        yield name, random.uniform(-limit, limit, shape)


def like_real_mlp(
    architecture: Architecture, last_biases: Array, highest_frequency: float, generator: np.random.Generator
) -> Draws:
    """Draw a tabular member, which has input layers."""
    assert architecture.input_layers
    *hidden, last = architecture.shapes
    dense = [(generator.normal(0, 1.4 * shape[0] ** -0.5, shape), np.zeros(shape[1])) for shape in hidden]
    dense.append((generator.normal(0, 0.3 * last[0] ** -0.5, last), last_biases))
    yield from architecture.named(dense).items()

    (periodic, _), (embedding, embedding_row), (scale, scale_row), *_ = architecture.parameters.items()
    yield periodic, _cosines(architecture.input_layers.periodic, highest_frequency, generator)
    yield embedding, generator.normal(0, 0.1, embedding_row.shape)
    yield scale, np.ones(scale_row.shape)


def _cosines(layer: Periodic, highest_frequency: float, generator: np.random.Generator) -> Array:
    """Spread the frequencies evenly on a logarithmic scale."""
    count, columns = layer.cosines, layer.columns
    exponents = (np.arange(count)[:, np.newaxis] + generator.random((count, columns))) / count
    frequencies = _LOWEST_FREQUENCY * (highest_frequency / _LOWEST_FREQUENCY) ** exponents
    # The amplitudes start small, most of all at high frequencies, where large ones would fit the noise.
    deviations = _AMPLITUDE * np.sqrt(np.minimum(1, 0.5 / frequencies) / count)
    weights = generator.normal(0, deviations[:, np.newaxis], (count, COSINE_ROWS, columns))
    weights[:, 0] = frequencies
    weights[:, 1] = generator.uniform(-0.5, 0.5, frequencies.shape)
    return weights.reshape(count * COSINE_ROWS, columns)

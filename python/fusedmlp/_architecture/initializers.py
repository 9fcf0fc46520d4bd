"""The ways to draw a network's starting weights.

Each yields a name and an array at a time, so that a network too large for the memory is refused before any is drawn.
"""

import math
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._utils.typing import Array
from fusedmlp.layers import COSINE_ROWS, Dense, Embedding, Periodic

Draws = Iterator[tuple[str, Array]]

_RECTIFIERS = ("relu", "leaky_relu", "gelu", "silu", "softplus", "elu", "mish")  # These pass about half the variance.
_LOWEST_FREQUENCY = 0.1  # in turns for each unit of rank
_HIGHEST_FREQUENCY = 4
_MEMBER_AMPLITUDE = 0.1
_SIREN_FREQUENCY = 30  # Sitzmann et al. (2020, arXiv 2006.09661) multiply the sums by this, which is folded in here.


def by_activation(architecture: Architecture, seed: int, siren: bool = True) -> Draws:
    """Draw weights that suit each layer's activation and the depth. A seed gives both float types the same values."""
    generator, limits = np.random.default_rng(seed), _dense_limits(architecture, siren)
    for name, (index, role, shape) in architecture.parameters.items():
        match architecture.weighted_layers[index]:
            case Dense() if limit := limits[index][role == "biases"]:
                weights = generator.random(shape, np.float32)
                weights -= 0.5
                weights *= 2 * limit
                yield name, weights
            case Periodic() as layer:
                yield name, _cosines(layer, _HIGHEST_FREQUENCY, 1, generator).astype(np.float32)
            case Embedding():
                yield name, np.float32(0.1) * generator.standard_normal(shape, np.float32)
            case _:  # Biases start at 0, and scales at 1.
                yield name, np.full(shape, role == "weights", architecture.dtype)


def _dense_limits(architecture: Architecture, siren: bool) -> dict[int, tuple[float, float]]:
    """Return the limits of the uniform weights and biases of each dense layer, by its index among the weighted ones.

    They are He's before a rectifier, SIREN's before and after a sine, and otherwise Glorot's. The last layer of each of
    n residual blocks is divided by sqrt(n), so that their sum keeps its size at any depth.
    """
    operations, widths = architecture.operations, architecture.widths
    starts = [i for i, operation in enumerate(operations) if operation.kind == "dense"]
    blocks = sum(operation.kind == "add" for operation in operations)
    limits, before = {}, "identity"
    for start, end in pairwise([*starts, len(operations)]):
        following, fan_in, fan_out = operations[start:end], widths[start], widths[start + 1]
        after = next((each.activation for each in following if each.activation != "identity"), "identity")
        biases = 0.0
        if siren and after == "sine":
            weights = math.sqrt(6 / fan_in) if before == "sine" else _SIREN_FREQUENCY / fan_in
            biases = _SIREN_FREQUENCY / math.sqrt(fan_in)
        elif siren and before == "sine":
            weights = math.sqrt(6 / fan_in) / _SIREN_FREQUENCY
        elif after in _RECTIFIERS:
            weights = math.sqrt(2) * math.sqrt(3 / fan_in)
        else:
            gain = 4 if after == "sigmoid" else 1  # The sigmoid's slope at 0 is 1/4.
            weights = gain * math.sqrt(3 / ((fan_in + fan_out) / 2))
        if any(each.kind == "add" and each.skip <= start for each in following):
            weights /= math.sqrt(blocks)
        limits[operations[start].layer], before = (weights, biases), after
    return limits


def like_scikit_learn(architecture: Architecture, activation: str, random: np.random.RandomState) -> Draws:
    """Draw the very weights and biases that scikit-learn would, for a network that it has.

    Sines get them too, since SIREN's high frequencies would only memorise the rows of a table.
    """
    if not architecture.is_dense:
        yield from by_activation(architecture, int(random.randint(2**31 - 1)), siren=False)
        return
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
    yield periodic, _cosines(architecture.input_layers.periodic, highest_frequency, _MEMBER_AMPLITUDE, generator)
    yield embedding, generator.normal(0, 0.1, embedding_row.shape)
    yield scale, np.ones(scale_row.shape)


def _cosines(layer: Periodic, highest_frequency: float, amplitude: float, generator: np.random.Generator) -> Array:
    """Spread the frequencies evenly on a logarithmic scale."""
    count, columns = layer.cosines, layer.columns
    exponents = (np.arange(count)[:, np.newaxis] + generator.random((count, columns))) / count
    frequencies = _LOWEST_FREQUENCY * (highest_frequency / _LOWEST_FREQUENCY) ** exponents
    # The amplitudes start small, most of all at high frequencies, where large ones would fit the noise.
    deviations = amplitude * np.sqrt(np.minimum(1, 0.5 / frequencies) / count)
    weights = generator.normal(0, deviations[:, np.newaxis], (count, COSINE_ROWS, columns))
    weights[:, 0] = frequencies
    weights[:, 1] = generator.uniform(-0.5, 0.5, frequencies.shape)
    return weights.reshape(count * COSINE_ROWS, columns)

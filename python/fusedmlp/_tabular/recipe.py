"""How a member is built and trained.

The recipe follows RealMLP (Holzmüller et al., 2024, arXiv 2407.04491), but is smaller and shorter.
"""

from dataclasses import dataclass

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._architecture.encoder import WAVE_ROWS, Encoder
from fusedmlp._backend.settings import Factors, Settings, Swaps
from fusedmlp._optimizers import Adam
from fusedmlp._tabular.features import Features
from fusedmlp._utils.typing import Array, LayerArrays
from fusedmlp.schedules import Cosine, Schedule

BATCH_ROWS = 256  # at most
_STEPS_FOR_AN_EPOCH = 120  # A stage of n steps takes at least n / this many epochs, which matters on large tables.
_MOST_EPOCHS = 1000

_WAVES, _EMBEDDING, _LOUDNESS = 16, 4, 0.1
_LOWEST_FREQUENCY = 0.1  # in turns for each unit of rank
_SCALES, _WAVE_GROUP, _TABLE = Factors(6, 0, 0), Factors(0.03, 0, 3), Factors(1, 0, 3)
_BIAS_RATE, _WEIGHT_DECAY, _WARMUP = 0.1, 0.02, 0.1


@dataclass(frozen=True)
class _Fade(Schedule):
    """1 for the first half of the epochs, and then down to 0 along a cosine."""

    epochs: int

    def rates(self, epochs: Array) -> Array:
        rates: Array = (1 + np.cos(np.pi * np.clip(2 * epochs / self.epochs - 1, 0, 1))) / 2
        return rates


@dataclass(frozen=True)
class Recipe:
    """A kind of member. The peak `rate` is that of weights in units of 1 / sqrt(fan_in)."""

    hidden: tuple[int, ...]
    activation: str
    rate: float
    dropout: float
    swaps: float = 0  # the chance that a row takes a feature from another
    # Members take these in rotation: some tables are smooth, and some have spikes.
    highest_frequencies: tuple[float, ...] = (2, 4, 8, 32, 64)

    def architecture(self, features: Features, outputs: int, output: str) -> Architecture:
        """Return the network for these features."""
        plain, periodic, _ = features.widths
        encoder = Encoder(plain, periodic, _WAVES, features.levels, _EMBEDDING)
        sizes = (encoder.outputs, *self.hidden, outputs)
        return Architecture(sizes, (self.activation,) * len(self.hidden), output, np.dtype(np.float32), encoder)

    def initial_layers(
        self, architecture: Architecture, last_biases: Array, member: int, generator: np.random.Generator
    ) -> LayerArrays:
        """Draw the layers and the encoder's groups for the member with this number."""
        *hidden, last, scales, (_, numbers), table = architecture.group_shapes
        layers = [(generator.normal(0, 1.4 * shape[0] ** -0.5, shape), np.zeros(shape[1])) for shape in hidden]
        layers.append((generator.normal(0, 0.3 * last[0] ** -0.5, last), last_biases))

        octaves = self.highest_frequencies[member % len(self.highest_frequencies)] / _LOWEST_FREQUENCY
        places = (np.arange(_WAVES)[:, np.newaxis] + generator.random((_WAVES, numbers))) / _WAVES
        frequencies = _LOWEST_FREQUENCY * octaves**places
        # Waves start quiet, the fast ones most of all, and have to earn their part. Loud ones would learn noise.
        loudness = _LOUDNESS * np.sqrt(np.minimum(1, 0.5 / frequencies) / _WAVES)
        waves = generator.normal(0, loudness[:, np.newaxis], (_WAVES, WAVE_ROWS, numbers))
        waves[:, 0], waves[:, 1] = frequencies, generator.uniform(-0.5, 0.5, frequencies.shape)
        groups = np.ones(scales), waves.reshape(_WAVES * WAVE_ROWS, numbers), generator.normal(0, 0.1, table)
        return layers + [(weights, np.empty(0)) for weights in groups]

    def settings(
        self, architecture: Architecture, features: Features, rows: int, epochs: int, n_threads: int
    ) -> Settings:
        """Return how to train on this many rows."""
        rate = Cosine(self.rate, epochs=epochs, warmup=_WARMUP * epochs)
        layers = (Factors(fan_in**-0.5, _BIAS_RATE, fan_in**0.5) for fan_in, _ in architecture.shapes)
        return Settings(
            architecture,
            Adam(rate, betas=(0.9, 0.95), weight_decay=_WEIGHT_DECAY),
            batch_size=-(-rows // batches_in(rows)),  # even, since a last batch of a few rows would be a wild step
            shuffle=True,
            l2=0,
            dropout=self.dropout,
            clip_norm=None,
            layer_rates=None,
            n_threads=n_threads,
            groups=(*layers, _SCALES, _WAVE_GROUP, _TABLE),
            fade=_Fade(epochs),
            swaps=Swaps(self.swaps, features.owners) if self.swaps else None,
        )


def epochs_for(steps: float, rows: int) -> int:
    """Return the epochs of a stage of about this many steps."""
    return min(max(round(steps / min(batches_in(rows), _STEPS_FOR_AN_EPOCH)), 1), _MOST_EPOCHS)


def batches_in(rows: int) -> int:
    """Return the steps of an epoch."""
    return -(-rows // BATCH_ROWS)

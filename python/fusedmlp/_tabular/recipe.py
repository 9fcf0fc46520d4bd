"""How a member is built and trained.

The recipe follows RealMLP (Holzmüller et al., 2024, arXiv 2407.04491), but is smaller and shorter.
"""

from dataclasses import dataclass, replace

import numpy as np

from fusedmlp._architecture.architecture import Architecture
from fusedmlp._architecture.initializers import like_real_mlp
from fusedmlp._backend.settings import Factors, Settings, Swaps
from fusedmlp._network.network import Network, new_network
from fusedmlp._optimizers import Adam
from fusedmlp._tabular.features import Features
from fusedmlp._utils.typing import Array
from fusedmlp.layers import Embedding, Periodic, Scale
from fusedmlp.schedules import Cosine, Schedule

BATCH_ROWS = 256  # at most
_STEPS_FOR_AN_EPOCH = 120  # A stage of n steps takes at least n / this many epochs, which matters on large tables.
_MOST_EPOCHS = 1000
# A long stage on a small table takes smaller batches rather than more epochs than this. They do as well, and cost less.
_ENOUGH_EPOCHS, _FEWEST_BATCH_ROWS = 75, 64
_MANY_EPOCHS, _DECAY_FOR_MANY = 150, 0.05  # Without more weight decay, a stage that long gains a small table nothing.
_EPOCHS_TO_MEMORISE = 5  # With fewer, regularising only holds a member back.

_COSINES = 16
_EMBEDDING_WIDTH = 4
_INPUT_FACTORS = {Periodic: Factors(0.03, 0, 3), Embedding: Factors(1, 0, 3), Scale: Factors(6, 0, 0)}
_BIAS_RATE = 0.1
_WARMUP = 0.1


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
    weight_decay: float = 0.02
    swaps: float = 0  # the chance that a row takes a feature from another
    # Members take these in rotation, since a target may be smooth in a column or have narrow peaks.
    highest_frequencies: tuple[float, ...] = (2, 4, 8, 32, 64)
    batch_rows: int = BATCH_ROWS  # at most
    regularized: "Recipe | None" = None  # takes its place in a stage that would memorise rows to no purpose

    def for_stage(self, steps: float, rows: int, has_known_entities: bool) -> "Recipe":
        """Return the recipe that suits this many steps on this many rows. A single batch stays whole.

        Memorising an entity helps to predict its other rows, so a table with known entities is not regularised.
        """
        if self.regularized and not has_known_entities and self.epochs_for(steps, rows) >= _EPOCHS_TO_MEMORISE:
            return self.regularized.for_stage(steps, rows, has_known_entities)
        wanted = max(round(_ENOUGH_EPOCHS * rows / steps), _FEWEST_BATCH_ROWS)
        return replace(self, batch_rows=min(wanted, self.batch_rows)) if rows > self.batch_rows else self

    def batches_in(self, rows: int) -> int:
        """Return the steps of an epoch."""
        return -(-rows // self.batch_rows)

    def epochs_for(self, steps: float, rows: int) -> int:
        """Return the epochs of a stage of about this many steps."""
        return min(max(round(steps / min(self.batches_in(rows), _STEPS_FOR_AN_EPOCH)), 1), _MOST_EPOCHS)

    def architecture(self, features: Features, outputs: int, output: str) -> Architecture:
        """Return the network for these features."""
        sizes, activations = (sum(features.widths), *self.hidden, outputs), (self.activation,) * len(self.hidden)
        dense = Architecture.dense(sizes, activations, output, np.dtype(np.float32))
        return with_input_layers(dense, features, _COSINES, _EMBEDDING_WIDTH)

    def network(
        self, architecture: Architecture, last_biases: Array, member: int, generator: np.random.Generator
    ) -> Network:
        """Draw the starting network of the member with this number."""
        highest_frequency = self.highest_frequencies[member % len(self.highest_frequencies)]
        return new_network(architecture, like_real_mlp(architecture, last_biases, highest_frequency, generator))

    def settings(
        self, architecture: Architecture, features: Features, rows: int, epochs: int, n_threads: int
    ) -> Settings:
        """Return how to train on this many rows."""
        rate = Cosine(self.rate, epochs=epochs, warmup=_WARMUP * epochs)
        weight_decay = max(self.weight_decay, _DECAY_FOR_MANY if epochs >= _MANY_EPOCHS else 0)
        dense = (Factors(fan_in**-0.5, _BIAS_RATE, fan_in**0.5) for fan_in, _ in architecture.shapes)
        return Settings(
            architecture,
            Adam(rate, betas=(0.9, 0.95), weight_decay=weight_decay),
            batch_size=-(-rows // self.batches_in(rows)),  # equal batches, since a small last one would be noisy
            shuffle=True,
            l2=0,
            dropout=self.dropout,
            clip_norm=None,
            layer_rates=None,
            n_threads=n_threads,
            layer_factors=(*(_INPUT_FACTORS[type(layer)] for layer in architecture.input_layers or ()), *dense),
            fade=_Fade(epochs),
            swaps=Swaps(self.swaps, features.owners) if self.swaps else None,
            lazy=False,
        )


def with_input_layers(dense: Architecture, features: Features, cosines: int, embedding_width: int) -> Architecture:
    """Put the layers that suit these features before some dense ones."""
    plain, periodic, _ = features.widths
    first = Periodic(plain, periodic, cosines), Embedding(features.levels, embedding_width), Scale()
    return replace(dense, layers=(*first, *dense.layers))

"""The networks and batches that are timed, and their data."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

RATE = 1e-3
SWEPT = {"small": (4, 16, 2), "tabular": (54, 100, 7), "image": (784, 256, 128, 10)}
SWEPT_ON_A_GPU = SWEPT | {"wide": (1024, 1024, 1024, 10)}  # The others all take the kernel for narrow networks.
BATCHES = [2**power for power in range(15)]


@dataclass(frozen=True)
class Case:
    """A ReLU classifier, and an epoch of whole batches."""

    sizes: tuple[int, ...]
    batch: int
    steps: int = 1

    def __str__(self) -> str:
        return f"{'-'.join(map(str, self.sizes))} at batch {self.batch}"

    @property
    def rows(self) -> int:
        """The rows of an epoch."""
        return self.batch * self.steps

    @property
    def step_flop(self) -> int:
        """Two for each weight and row in the forward pass, the weight gradient and, after the first layer, back."""
        weights = [fan_in * fan_out for fan_in, fan_out in pairwise(self.sizes)]
        return 2 * self.batch * (3 * sum(weights) - weights[0])

    def data(self) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Draw normal inputs, labelled by a random linear model so that there is something to learn."""
        generator = np.random.default_rng(0)
        X = generator.standard_normal((self.rows, self.sizes[0]), np.float32)
        truth = generator.standard_normal((self.sizes[0], self.sizes[-1]), np.float32)
        return X, np.einsum("ij,jk", X, truth).argmax(axis=1)  # not by BLAS, whose threads would go on spinning

    def layers(self) -> list[tuple[NDArray[np.float32], NDArray[np.float32]]]:
        """Draw the weights and biases from which every library starts."""
        generator = np.random.default_rng(1)
        return [
            (generator.standard_normal((m, n), np.float32) * np.float32(m**-0.5), np.zeros(n, np.float32))
            for m, n in pairwise(self.sizes)
        ]

    def probabilities(self, count: int) -> NDArray[np.float64]:
        """Return the first of the values that the starting weights predict, worked out in float64."""
        values = Case(self.sizes, min(self.rows, count)).data()[0].astype(np.float64)
        for weights, biases in self.layers():
            raw = np.einsum("ij,jk", values, weights) + biases
            values = np.maximum(raw, 0)
        return (np.exp(raw) / np.exp(raw).sum(axis=1, keepdims=True)).ravel()[:count]


def swept(network: str, batch: int) -> Case:
    """Return a point of the sweep, with an epoch short enough for the slowest library."""
    lengths = {"small": (512, 2**17), "tabular": (256, 2**16), "image": (96, 2**14), "wide": (96, 2**14)}
    most_steps, most_rows = lengths[network]
    return Case(SWEPT_ON_A_GPU[network], batch, min(most_steps, most_rows // batch))


# Each with the speed-up over the fastest peer, or else the share of the machine's peak, that we aim at.
TARGETS = {
    Case((4, 16, 2), 32, 2000): (5, None),
    Case((54, 100, 7), 200, 500): (3.5, 0.65),
    Case((32, 64, 64, 2), 64, 600): (4, 0.65),
    Case((64, 256, 256, 256, 2), 256, 60): (2, 0.88),
    Case((784, 256, 128, 10), 128, 120): (1.9, 0.85),
    Case((784, 256, 128, 10), 32, 240): (2.2, 0.60),
    Case((1024, 1024, 1024, 10), 1024, 5): (1.15, 0.88),
    # Awkward shapes: odd widths, deep and narrow, very wide inputs, and a full batch.
    Case((97, 131, 67, 5), 100, 300): (1.5, 0.85),
    Case((16, *[24] * 8, 3), 64, 300): (1.5, 0.85),
    Case((8192, 64, 4), 64, 80): (1.5, 0.85),
    Case((54, 100, 7), 100_000, 1): (1.5, 0.85),
}

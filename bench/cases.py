"""The networks and batches that are timed."""

from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np
import training_data
from numpy.typing import NDArray
from training_data import Data

Layers = list[tuple[NDArray[np.float32], NDArray[np.float32]]]

RATE = 1e-3
GAUSSIAN, FASHION, FASHION_TEST, ADULT = "Gaussian", "Fashion-MNIST", "Fashion-MNIST test", "adult"
IMAGE = (784, 256, 128, 10)
SWEPT = {"small": (4, 16, 2), "tabular": (54, 100, 7), "image": IMAGE}
SWEPT_ON_A_GPU = SWEPT | {"wide": (1024, 1024, 1024, 10)}  # The others all take the kernel for narrow networks.


@dataclass(frozen=True)
class Case:
    """A classifier and its data, which is cut into `parts`. Each timed call takes the next part, of `steps` batches."""

    sizes: tuple[int, ...]
    batch: int
    steps: int = 1
    parts: int = 1
    data_name: str = GAUSSIAN
    activation: str = "relu"
    folder: Path | None = None  # of real data
    trained: Layers | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return f"{self.network} at batch {self.batch:,}"

    @property
    def network(self) -> str:
        """The layers' widths, and the activation unless it is ReLU."""
        return "-".join(map(str, self.sizes)) + ("" if self.activation == "relu" else f" with {self.activation}")

    @property
    def id(self) -> str:
        """A name that pytest's ``-k`` can match."""
        return f"{self.network}-b{self.batch}-{self.data_name}".replace(" ", "-")

    @property
    def rows(self) -> int:
        """The rows of one part."""
        return self.batch * self.steps

    def data(self) -> list[Data]:
        """Return the inputs and labels of each part."""
        rows = self.rows * self.parts
        if self.data_name == GAUSSIAN:
            X, y = training_data.gaussian(rows, self.sizes[0], self.sizes[-1])
        elif self.data_name == ADULT:
            X, y = training_data.adult(self.folder)
        else:
            X, y = training_data.fashion_mnist(self.folder, "train" if self.data_name == FASHION else "t10k")
        assert X[:rows].shape == (rows, self.sizes[0]), f"{self.data_name} has the shape {X.shape}"
        return list(zip(np.split(X[:rows], self.parts), np.split(y[:rows], self.parts), strict=True))

    def layers(self) -> Layers:
        """Return the weights and biases from which every library starts."""
        generator = np.random.default_rng(1)
        return self.trained or [
            (generator.standard_normal((m, n), np.float32) * np.float32(m**-0.5), np.zeros(n, np.float32))
            for m, n in pairwise(self.sizes)
        ]

    def probabilities(self, count: int) -> NDArray[np.float64]:
        """Return the first of the values that a ReLU network predicts from those weights, worked out in float64."""
        values = self.data()[0][0][:count].astype(np.float64)
        for weights, biases in self.layers():
            raw = np.einsum("ij,jk", values, weights) + biases
            values = np.maximum(raw, 0)
        return (np.exp(raw) / np.exp(raw).sum(axis=1, keepdims=True)).ravel()[:count]


def swept(network: str, batch: int) -> Case:
    """Return a point of the sweep, with an epoch short enough for the slowest library."""
    lengths = {"small": (256, 2**17), "tabular": (128, 2**15), "image": (64, 2**13), "wide": (96, 2**14)}
    most_steps, most_rows = lengths[network]
    return Case(SWEPT_ON_A_GPU[network], batch, max(min(most_steps, most_rows // batch), 2))


TYPICAL = [
    Case(IMAGE, 128, 117, 4, FASHION),
    Case(IMAGE, 32, 234, 8, FASHION),
    Case((784, 1024, 1024, 10), 256, 13, 18, FASHION),
    Case((105, 256, 256, 256, 2), 256, 50, 2, ADULT),
    Case((64, 256, 256, 256, 2), 256, 50, 5),
    Case((1024, 1024, 1024, 10), 1024, 4, 8),
    Case((54, 100, 7), 200, 400),
    Case((32, 64, 64, 2), 64, 600, 2),
    Case((4, 16, 2), 32, 1000),
]
AWKWARD = [
    # Odd widths.
    Case((784, 517, 301, 10), 100, 50, 12, FASHION),
    Case((211, 389, 277, 13), 200, 40, 8),
    Case((97, 643, 419, 331, 5), 96, 30, 16),
    # No zeros to skip; deep and narrow; a full batch.
    Case((64, 256, 256, 256, 2), 256, 50, 5, activation="tanh"),
    Case((16, *[24] * 8, 3), 64, 300, 3),
    Case((54, 100, 7), 100_000),
]
TRAINING = TYPICAL + AWKWARD

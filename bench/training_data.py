"""The data that networks are trained on. Each function returns float32 inputs and class indices."""

import gzip
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

Data = tuple[NDArray[np.float32], NDArray[np.int64]]
DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")
_SIGNAL = 4  # the deviation of the true logits; the best possible loss is then about a third of chance's


def gaussian(rows: int, columns: int, classes: int) -> Data:
    """Draw normal inputs, and labels from a random softmax model: learnable, but with noise that no fit removes."""
    inputs, weights, noise = np.random.default_rng(0).spawn(3)
    X = inputs.standard_normal((rows, columns), np.float32)
    truth = weights.standard_normal((columns, classes), np.float32)
    truth *= _SIGNAL / np.linalg.norm(truth, axis=0)
    logits = np.einsum("ij,jk", X, truth)  # not by BLAS, whose threads would go on spinning
    return X, (logits + noise.gumbel(size=logits.shape)).argmax(axis=1)


def fashion_mnist(folder: Path, part: str = "train") -> Data:
    """Read "train" or "t10k" from the gzipped IDX files, with the pixels scaled to lie between 0 and 1."""
    pixels, labels = (
        np.frombuffer(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return pixels.reshape(len(labels), -1) / np.float32(255), labels.astype(np.int64)


def adult(folder: Path) -> Data:
    """Read the training rows from a folder of tables, with the numbers standardised and the text one-hot."""
    import tables  # It needs pandas, which the others do not.

    split = tables.load(folder, {entry["name"]: entry for entry in tables.index(folder)}["adult"]).as_numbers()
    X = split.X.astype(np.float32)
    is_number = X.max(axis=0) > 1
    X[:, is_number] = (X[:, is_number] - X[:, is_number].mean(axis=0)) / X[:, is_number].std(axis=0)
    return X, np.unique(split.y, return_inverse=True)[1]

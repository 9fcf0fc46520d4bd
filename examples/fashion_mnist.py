"""Train 784-256-128-10 on Fashion-MNIST (Xiao, Rasul and Vollgraf, Zalando Research, 2017).

The data is not downloaded. Install Debian's dataset-fashion-mnist, or name a folder with the four
``*-ubyte.gz`` files.
"""

import argparse
import gzip
from pathlib import Path

import fusedmlp as fm
import numpy as np
from numpy.typing import NDArray

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
EPOCHS = 10


def read_idx(path: Path) -> NDArray[np.uint8]:
    """Read an IDX file of bytes: a type code, the number of dimensions, their sizes, then the data."""
    data = gzip.decompress(path.read_bytes())
    if data[:3] != b"\0\0\x08":
        raise ValueError(f"{path} is not an IDX file of bytes")
    shape = np.frombuffer(data, ">u4", count=data[3], offset=4)
    return np.frombuffer(data, np.uint8, offset=4 + shape.nbytes).reshape(shape)


def load(folder: Path, part: str) -> tuple[NDArray[np.float32], NDArray[np.uint8]]:
    """Return a row of pixels from 0 to 1 for each image, and the labels."""
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz")
    return images.reshape(len(images), -1) / np.float32(255), read_idx(folder / f"{part}-labels-idx1-ubyte.gz")


def report(_: fm.Trainer, history: fm.History) -> None:
    """Print a line for the epoch just ended."""
    print(f"epoch {len(history.loss):2}  loss {history.loss[-1]:.4f}  {history.seconds[-1]:5.2f} s")


def main() -> None:
    """Train, and print the accuracy on the test images."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, default=DEBIAN_FOLDER, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    try:
        (X, y), (X_test, y_test) = load(arguments.folder, "train"), load(arguments.folder, "t10k")
    except (OSError, EOFError, ValueError) as error:
        parser.error(f"{error}. Install Debian's dataset-fashion-mnist, or name the folder that holds its four files.")

    net = fm.Network([784, 256, 128, 10], seed=arguments.seed)
    optimizer = fm.Adam(fm.schedules.Cosine(2e-3, epochs=EPOCHS, warmup=0.5))
    trainer = fm.Trainer(net, optimizer=optimizer, batch_size=128, seed=arguments.seed)
    trainer.fit(X, y, epochs=EPOCHS, callbacks=[report], progress=False)
    print(f"test accuracy {np.mean(net.predict(X_test).argmax(axis=1) == y_test):.2%}")


if __name__ == "__main__":
    main()

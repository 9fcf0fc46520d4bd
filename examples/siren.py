"""Fit an image with SIREN (Sitzmann et al., 2020, arXiv 2006.09661): a network of sines from a place to its colour.

It saves the image, the network's copy and the copy's edges, which come from the network's own derivatives.
It needs the `plots` extra. Without an image, it takes the portrait that comes with Matplotlib.
"""

import argparse
from pathlib import Path

import fusedmlp as fm
import numpy as np
from matplotlib import cbook
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image, ImageOps


def read_image(path: Path, size: int) -> NDArray[np.float32]:
    """Return red, green and blue from 0 to 1, with at most `size` pixels a side."""
    with Image.open(path) as file:
        image = ImageOps.exif_transpose(file).convert("RGB")
    image.thumbnail((size, size))
    return np.asarray(image, np.float32) / 255


def places_of(height: int, width: int) -> NDArray[np.float64]:
    """Return each pixel's row and column, from -1 to 1. The starting weights of a sine layer expect that range."""
    return np.stack(np.meshgrid(np.linspace(-1, 1, height), np.linspace(-1, 1, width), indexing="ij"), -1).reshape(
        -1, 2
    )


def fit(image: NDArray[np.float32], epochs: int, activation: str = "sine") -> fm.Network:
    """Return a network that has learnt the image."""
    net = fm.Network([2, 128, 128, 128, 3], activation=activation, output="identity", seed=0)
    optimizer = fm.Adam(fm.schedules.Cosine(3e-3, epochs=epochs))
    trainer = fm.Trainer(net, optimizer=optimizer, batch_size=256, seed=0)
    trainer.fit(places_of(*image.shape[:2]), image.reshape(-1, 3), epochs=epochs)
    return net


def psnr(net: fm.Network, image: NDArray[np.float32]) -> float:
    """Return the peak signal-to-noise ratio of the network's copy, in decibels."""
    errors = net.predict(places_of(*image.shape[:2])) - image.reshape(-1, 3)
    return float(-10 * np.log10(np.mean(errors**2)))


def draw(net: fm.Network, image: NDArray[np.float32]) -> Figure:
    """Draw the image beside the network's copy, and the size of the copy's gradient."""
    places = places_of(*image.shape[:2])
    pictures = {
        "image": image,
        f"SIREN, {psnr(net, image):.1f} dB": net.predict(places).reshape(image.shape).clip(0, 1),
        "its gradient": np.linalg.norm(net.jacobian(places), axis=(1, 2)).reshape(image.shape[:2]),
    }
    figure = Figure((9, 4), layout="constrained")
    for ax, (title, picture) in zip(figure.subplots(1, 3), pictures.items(), strict=True):
        ax.imshow(picture, cmap="gray")
        ax.set_title(title)
        ax.set_axis_off()
    return figure


def main() -> None:
    """Fit the image with sines and, to compare, with ReLUs."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, default=cbook.get_sample_data("grace_hopper.jpg", False))
    parser.add_argument("--size", type=int, default=128, help="the most pixels a side; default: %(default)s")
    parser.add_argument("--epochs", type=int, default=100, help="default: %(default)s")
    parser.add_argument("--output", type=Path, default=Path("siren.png"), help="default: %(default)s")
    arguments = parser.parse_args()
    try:
        image = read_image(arguments.image, arguments.size)
    except OSError as error:
        parser.error(str(error))
    net, rival = fit(image, arguments.epochs), fit(image, arguments.epochs, "relu")
    print(f"PSNR: {psnr(net, image):.1f} dB with sines, {psnr(rival, image):.1f} dB with ReLUs")
    draw(net, image).savefig(arguments.output)
    print(f"saved {arguments.output}")


if __name__ == "__main__":
    main()

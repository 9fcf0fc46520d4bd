"""Draw the pictures of docs/stairs.md into a folder. This needs the `plots` extra.

python examples/stairs_pictures.py docs/pictures
"""

import argparse
from pathlib import Path

import fusedmlp as fm
import matplotlib.pyplot as plt
import numpy as np
import stairs
from fusedmlp import plots
from matplotlib.figure import Figure

PIXELS = ["x1", "x2", "x3", "x4"]


def images() -> Figure:
    """Show some images of each kind."""
    X, y = fm.datasets.make_stairs()
    light_X, light_y = fm.datasets.make_stairs(shade="light")
    kinds = {"stairs": X[y == 1], "not stairs": X[y == 0], "light stairs": light_X[light_y == 1]}
    figure, grid = plt.subplots(len(kinds), 8, figsize=(7, 2.5), layout="constrained")
    for row, (name, examples) in zip(grid, kinds.items(), strict=True):
        row[0].set_ylabel(name, rotation=0, ha="right", va="center")
        for ax, pixels in zip(row, examples, strict=False):
            ax.imshow(pixels.reshape(2, 2), cmap="gray_r", vmin=0, vmax=255)
            ax.set(xticks=[], yticks=[])
    return figure


def responses() -> Figure:
    """Darken x1 over a dark bottom row. That makes stairs if x2 is white, and spoils them if x2 is dark."""
    shades = np.arange(256)
    models = {
        "perceptron: score": (stairs.perceptron(), True),
        "sigmoid perceptron: probability": (stairs.sigmoid_perceptron(), False),
        "hidden layer: probability": (stairs.left_or_right(), False),
    }
    figure, axes = plt.subplots(1, len(models), figsize=(8.4, 2.9), layout="constrained")
    for ax, (title, (net, raw)) in zip(axes, models.items(), strict=True):
        for x2, name, style in ((0, "x2 white", "-"), (200, "x2 dark", "--")):
            ax.plot(shades, net.predict([[x1, x2, 150, 150] for x1 in shades], raw=raw), style, label=name)
        ax.set_title(title, fontsize="medium")
        ax.set(xlabel="shade of x1", xticks=[0, 85, 170, 255])
        ax.grid(alpha=0.25)
    axes[0].legend()
    return figure


def training() -> tuple[fm.Network, fm.History]:
    """Train on few enough images to overfit, until the loss of the others stops falling."""
    (X, y), _ = stairs.split(*fm.datasets.make_stairs())
    net = fm.Network([4, 8, 1], output="sigmoid", seed=0)
    trainer = fm.Trainer(net, optimizer=fm.Adam(0.01), batch_size=32, seed=0)
    return net, trainer.fit(X[:200], y[:200], epochs=1000, validation=(X[200:], y[200:]), patience=100)


def main(folder: Path) -> None:
    """Save every picture."""
    net, history = training()
    figures = {
        "images": images(),
        "responses": responses(),
        "diagram": plots.diagram(stairs.left_or_right(), input_labels=PIXELS, output_labels=["stairs"]).figure,
        "losses": plots.loss_curves(history).figure,
        "weights": plots.weight_images(net).figure,
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, figure in figures.items():
        figure.savefig(folder / f"stairs-{name}.png", dpi=100)
        plt.close(figure)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    main(parser.parse_args().folder)

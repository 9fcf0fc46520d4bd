"""A network's units and weights, or its layers and skips."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fusedmlp._errors import ArgumentError
from fusedmlp._network.network import Network
from fusedmlp._utils.typing import Array
from fusedmlp.layers import Activation, Dense, Layer, Residual
from fusedmlp.plots._drawing import NEGATIVE, POSITIVE, axes_for, write
from fusedmlp.plots._models import checked_labels, classes_of, network_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fusedmlp._estimators import MLPClassifier, MLPRegressor

_DENSE_COLOUR = "#d1e5f0"
_MOST_DRAWN_UNITS = 32
_MOST_WRITTEN_WEIGHTS = 16  # in one layer


def diagram(
    model: Network | MLPClassifier | MLPRegressor,
    ax: Axes | None = None,
    *,
    input_labels: Iterable[object] | None = None,
    output_labels: Iterable[object] | None = None,
) -> Axes:
    """Draw a small network's units and weights or, if it has other layers than dense ones, its layers and skips.

    A positive weight is blue and a negative one red, and its line is as strong as it is large within its layer.
    Where there is room, weights are written on their lines and biases in their units.

    Parameters
    ----------
    model : Network, MLPClassifier or MLPRegressor
        With at most 32 units in each layer, if all are dense. An estimator's weights are those for unscaled X.
    ax : matplotlib.axes.Axes, optional
    input_labels, output_labels : sequence, optional
        One for each unit. By default, an estimator's column names and classes.

    Returns
    -------
    matplotlib.axes.Axes
    """
    net = network_of(model)
    sizes, tallest = net.sizes, max(net.sizes)
    inputs = checked_labels("input_labels", input_labels, sizes[0], getattr(model, "feature_names_in_", ()))
    outputs = checked_labels("output_labels", output_labels, sizes[-1], classes_of(model, net))
    if not net.architecture.is_dense:
        return _draw_layers(ax, net, inputs, outputs)
    if tallest > _MOST_DRAWN_UNITS:
        raise ArgumentError(
            f"A diagram has room for {_MOST_DRAWN_UNITS} units in a layer, but the sizes are {list(sizes)}. "
            "weight_images can show the first layer."
        )
    ax = axes_for(ax, min(2.6 * len(sizes) - 1, 12), min(max(0.7 * tallest + 1, 2.5), 7))
    ax.set(xlim=(-0.15, len(sizes) - 0.85), ylim=(0, 1))
    ax.set_axis_off()

    points = np.array(ax.bbox.size) * 72 / ax.figure.dpi  # the room, in the unit of lines and letters
    heights = [0.5 - (np.arange(size) - (size - 1) / 2) / min(tallest, 1.5 * size) for size in sizes]
    diameter = min(0.75 * points[1] / tallest, 0.3 * points[0] / len(sizes), 32)
    _draw_units(ax, 0, heights[0], diameter, "inputs", "0.88")
    for i, (weights, biases, name) in enumerate(
        zip(net.weights, net.biases, (*net.activation, net.output), strict=True), 1
    ):
        _draw_weights(ax, i - 1, weights, heights[i - 1], heights[i], points / (len(sizes) - 0.7, 1))
        _draw_units(ax, i, heights[i], diameter, name, "white")
        if diameter >= 24:
            for height, bias in zip(heights[i], biases, strict=True):
                write(ax, _short(bias), (i, height), (0, 0), fontsize=8)
    for x, labels, side in ((0, inputs, -1), (len(sizes) - 1, outputs, 1)):
        for text, height in zip(labels, heights[x], strict=False):
            write(ax, text, (x, height), (side * (diameter / 2 + 5), 0), ha="left" if side > 0 else "right")
    return ax


def _draw_layers(ax: Axes | None, net: Network, inputs: list[str], outputs: list[str]) -> Axes:
    """Draw a box for each layer, from the top down, and a line from where each skip begins to its sum."""
    boxes = [(_with_labels(f"inputs {net.sizes[0]}", inputs), "0.88")]
    skips: list[tuple[int, int, int]] = []  # each with the boxes at its ends, and how many skips it encloses in depth

    def add(stack: Sequence[Layer]) -> int:
        depth = 0
        for layer in stack:
            if isinstance(layer, Residual):
                start, own_depth = len(boxes) - 1, add(layer.layers) + 1
                skips.append((start, len(boxes), own_depth))
                depth = max(depth, own_depth)
            boxes.append((_caption(layer), _DENSE_COLOUR if isinstance(layer, Dense) else "white"))
        return depth

    add(net.layers)
    boxes.append((_with_labels(f"output: {net.output}", outputs), "0.88"))
    ax = axes_for(ax, 6.4, min(0.4 * len(boxes) + 0.2, 40))
    ax.set(xlim=(-1, 1), ylim=(len(boxes) - 0.5, -0.5))
    ax.set_axis_off()
    size = min(0.4 * ax.bbox.height * 72 / ax.figure.dpi / len(boxes), 10)
    line: dict[str, Any] = {"color": "0.2", "linewidth": 1}
    ax.plot([0, 0], [0, len(boxes) - 1], **line)
    for start, end, depth in skips:
        side = 0.95 - 0.4 / depth
        ax.plot([0, side, side, 0], [start + 0.5, start + 0.5, end, end], **line)
    for row, (text, colour) in enumerate(boxes):
        frame = {"boxstyle": "circle,pad=0.1" if text == "+" else "round", "facecolor": colour, "edgecolor": "0.2"}
        write(ax, text, (0, row), (0, 0), fontsize=size, bbox=frame)
    return ax


def _caption(layer: Layer) -> str:
    match layer:
        case Residual():
            return "+"
        case Activation(name):
            return name
        case Dense(units, activation):
            return f"Dense {units}" + ("" if activation == "identity" else f", {activation}")
    return type(layer).__name__


def _with_labels(text: str, labels: list[str]) -> str:
    shown = labels if len(labels) <= 4 else [*labels[:2], "\N{HORIZONTAL ELLIPSIS}", labels[-1]]
    return f"{text} ({', '.join(shown)})" if labels else text


def _draw_units(ax: Axes, x: int, heights: Array, diameter: float, name: str, colour: str) -> None:
    ax.scatter([x] * len(heights), heights, diameter**2, colour, edgecolors="0.2", zorder=3, clip_on=False)
    write(ax, name, (x, 0), (0, -4), va="top", color="0.35")


def _draw_weights(ax: Axes, layer: int, weights: Array, left: Array, right: Array, points: Array) -> None:
    """Join two columns of units at these heights. `points` is the size of one step along each axis."""
    from matplotlib.collections import LineCollection

    sources, targets = np.unravel_index(np.argsort(abs(weights), axis=None), weights.shape)  # the strongest on top
    values = weights[sources, targets]
    drawn = values != 0
    if not drawn.any():
        return
    starts, ends, values = left[sources[drawn]], right[targets[drawn]], values[drawn]
    strength, colours = abs(values / values[-1]), [POSITIVE if value > 0 else NEGATIVE for value in values]
    lines = [[(layer, start), (layer + 1, end)] for start, end in zip(starts, ends, strict=True)]
    thickest = float(np.clip(20 / math.sqrt(len(values)), 1.2, 3.5))
    ax.add_collection(
        LineCollection(lines, colors=colours, linewidths=0.4 + thickest * strength, alpha=0.3 + 0.6 * strength)
    )
    if len(values) <= _MOST_WRITTEN_WEIGHTS and points[0] >= 110:
        box = {"boxstyle": "round,pad=0.12", "facecolor": "white", "edgecolor": "none"}
        for value, colour, (along, height) in zip(values, colours, _clear_spots(starts, ends, points), strict=True):
            write(ax, _short(value), (layer + along, height), (0, 0), fontsize=8, color=colour, bbox=box)


def _clear_spots(starts: Array, ends: Array, points: Array) -> list[tuple[float, float]]:
    """Return a place on each line that is far from the other lines, and from the places chosen before."""
    along = np.linspace(0.25, 0.75, 21)
    heights = starts[:, None] + (ends - starts)[:, None] * along
    spots: list[tuple[float, float]] = []
    for line, own in enumerate(heights):
        # Measured in lines of text, of which a number is about three wide.
        room = (abs(np.delete(heights, line, 0) - own) * points[1] / 10).min(axis=0, initial=2)
        for x, y in spots:
            room -= 3 * np.maximum(1 - np.maximum(abs(along - x) * points[0] / 32, abs(own - y) * points[1] / 12), 0)
        best = np.argmax(room - 0.1 * abs(along - 0.5))
        spots.append((along[best], own[best]))
    return spots


def _short(value: float) -> str:
    """Spell a number in few letters."""
    text = f"{value + 0:.0f}" if 10 <= abs(value) < 10_000 else f"{value + 0:.2g}"
    return text.replace("e-0", "e-").replace("e+0", "e").replace("-", "\N{MINUS SIGN}")

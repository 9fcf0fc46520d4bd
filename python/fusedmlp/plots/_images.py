"""The first layer's weights as images."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from fusedmlp._errors import ArgumentError
from fusedmlp._network.network import Network
from fusedmlp._utils import checks
from fusedmlp.plots._drawing import COLOURS, axes_for, write
from fusedmlp.plots._models import checked_labels, classes_of, network_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fusedmlp._estimators import MLPClassifier, MLPRegressor

_SHARE_ON_SCALE = 0.99  # of the weights. A rarely used pixel can have a huge one, which would wash out the rest.
_IMAGE_GAP = 0.15  # of an image's width


def weight_images(
    model: Network | MLPClassifier | MLPRegressor,
    ax: Axes | None = None,
    *,
    shape: tuple[int, int] | None = None,
    units: Iterable[int] | None = None,
    labels: Iterable[object] | None = None,
) -> Axes:
    """Draw the weights into each unit of the first dense layer as an image, on one colour scale that is white at 0.

    The largest hundredth of the weights may lie beyond the scale's ends, which are then drawn as arrows.

    Parameters
    ----------
    model : Network, MLPClassifier or MLPRegressor
        An estimator's weights are those for unscaled X.
    ax : matplotlib.axes.Axes, optional
    shape : (int, int), optional
        The height and width of the images that were flattened, row by row, into the inputs. By default, a square.
    units : sequence of int, optional
        The units to show. By default, all.
    labels : sequence, optional
        One for each image. By default the units' numbers or, with no hidden layer, a classifier's classes.

    Returns
    -------
    matplotlib.axes.Axes
    """
    net = network_of(model)
    weights = net.architecture.by_layer(dict(net.parameters))[net.architecture.first_dense]["weights"]
    if len(weights) != net.sizes[0] or net.architecture.embedding:
        raise ArgumentError(f"weight_images needs a weight for each input, but {net.layers[0]} replaces the inputs.")
    height, width = _image_shape(shape, len(weights))
    chosen = _units(units, weights.shape[1])
    names = (len(net.sizes) == 2 and classes_of(model, net)) or range(weights.shape[1])
    titles = checked_labels("labels", labels, len(chosen), [names[unit] for unit in chosen])

    # In units of one image's width, with room for a title above each.
    tall = height / width
    pitch = 1 + _IMAGE_GAP, tall + 2.2 * _IMAGE_GAP
    rows = max(round(math.sqrt(len(chosen) * pitch[0] / pitch[1] / 2)), 1)
    columns = -(-len(chosen) // rows)
    rows = -(-len(chosen) // columns)
    inches = min(8 / (columns * pitch[0]), 7 / (rows * pitch[1]), 1.1)
    ax = axes_for(ax, columns * pitch[0] * inches + 1.2, max(rows * pitch[1] * inches + 0.3, 1.5))
    from matplotlib.colors import CenteredNorm
    from matplotlib.patches import Rectangle

    magnitudes = abs(weights[:, chosen])
    limit = float(np.quantile(magnitudes, _SHARE_ON_SCALE, method="higher") or magnitudes.max() or 1)
    scale = CenteredNorm(halfrange=limit)
    for place, (unit, title) in enumerate(zip(chosen, titles, strict=True)):
        left, top = place % columns * pitch[0], place // columns * pitch[1]
        pixels, extent = weights[:, unit].reshape(height, width), (left, left + 1, top + tall, top)
        image = ax.imshow(pixels, COLOURS, scale, extent=extent, origin="upper", interpolation="nearest")
        ax.add_patch(Rectangle((left, top), 1, tall, fill=False, edgecolor="0.5", linewidth=0.6, clip_on=False))
        write(ax, title, (left + 0.5, top), (0, 1.5), va="bottom", fontsize=min(16 * inches, 9))
    ax.set(xlim=(0, columns * pitch[0]), ylim=(max((rows - 1) * pitch[1] + tall, 1), 0))
    ax.set_axis_off()
    bar = ax.inset_axes((1.01, 0, 0.12 / (columns * pitch[0] * inches), 1))
    ax.figure.colorbar(image, bar, label="weight", extend="both" if magnitudes.max() > limit else "neither")
    return ax


def _units(units: Iterable[int] | None, count: int) -> list[int]:
    if units is None:
        return list(range(count))
    chosen = list(units) if isinstance(units, Iterable) else []
    if not chosen:
        checks.refuse("units", units, "a list or a range of units' numbers")
    return [checks.integer(f"units[{i}]", unit, 0, count - 1) for i, unit in enumerate(chosen)]


def _image_shape(shape: Sequence[int] | None, inputs: int) -> tuple[int, int]:
    sides = (math.isqrt(inputs),) * 2 if shape is None else shape
    if checks.is_sequence(sides) and len(sides) == 2:
        height, width = (checks.integer(f"shape[{i}]", side) for i, side in enumerate(sides))
        if height * width == inputs:
            return height, width
    checks.refuse("shape", shape, f"(height, width), whose product is the network's {inputs} inputs")

"""Pictures of a model: its loss curves, a diagram, its first layer's weights as images, and its explanations.

Each function draws on the `Axes` that it is given, or on a new figure, and returns it. Matplotlib is loaded by the
first call. Labels are drawn as they are written, never as mathematics.
"""

from __future__ import annotations

import math
import weakref
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fusedmlp._errors import ArgumentError
from fusedmlp._explain.explanation import Explanation, column_names
from fusedmlp._network.network import Network
from fusedmlp._training.history import History
from fusedmlp._utils import checks
from fusedmlp._utils.typing import Array
from fusedmlp.layers import Activation, Dense, Layer, Residual

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from fusedmlp._estimators import MLPClassifier, MLPRegressor

__all__ = ["contributions", "diagram", "importances", "loss_curves", "weight_images"]

_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_POSITIVE, _NEGATIVE, _COLOURS = "#2166ac", "#b2182b", "RdBu"  # The first two are from the ends of the third.
_DENSE_COLOUR = "#d1e5f0"
_MOST_DRAWN_UNITS = 32
_MOST_WRITTEN_WEIGHTS = 16  # in one layer
_SHARE_ON_SCALE = 0.99  # of the weights. A rarely used pixel can have a huge one, which would wash out the rest.
_IMAGE_GAP = 0.15  # of an image's width
_LONGEST_LABEL = 48  # letters
_our_curves: weakref.WeakSet[object] = weakref.WeakSet()  # Others on the same Axes may want their mathematics.


def loss_curves(fit: History | MLPClassifier | MLPRegressor, ax: Axes | None = None, *, label: object = None) -> Axes:
    """Draw the training and validation loss of each epoch, counted from 1, and mark the best.

    Parameters
    ----------
    fit : History, MLPClassifier or MLPRegressor
        What `Trainer.fit` returned, or a fitted estimator. The best epoch of an estimator with validation rows
        is the one with the highest score in its last call.
    ax : matplotlib.axes.Axes, optional
    label : str, optional
        Names this fit in the legend, to tell it from others on the same `Axes`.

    Returns
    -------
    matplotlib.axes.Axes
        With a logarithmic scale if the losses are positive and span more than a factor of 10.
    """
    training, validation, best, merit = _curves(fit)
    ax = _axes(ax, 6.4, 4)
    from matplotlib.ticker import MaxNLocator

    suffix, epochs = "" if label is None else f" ({label})", np.arange(1, len(training) + 1)
    style: dict[str, Any] = {"marker": "." if len(training) == 1 else None}
    (watched,) = ax.plot(epochs, training, label=f"training{suffix}", **style)
    _our_curves.add(watched)
    if np.isfinite(validation).any():
        if label is not None:  # one colour for each fit
            style |= {"color": watched.get_color(), "linestyle": "--"}
        (watched,) = ax.plot(epochs, validation, label=f"validation{suffix}", **style)
        _our_curves.add(watched)
    height = np.asarray(watched.get_ydata())[best]
    mark: dict[str, Any] = {"color": watched.get_color(), "markeredgecolor": "black", "markersize": 7, "zorder": 3}
    ax.plot(best + 1, height, "o", label=f"{merit}: epoch {best + 1}", **mark)

    _choose_loss_scale(ax)
    ax.set(xlabel="epoch", ylabel="loss")
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    ax.grid(alpha=0.25)
    handles, names = ax.get_legend_handles_labels()
    for handle, text in zip(handles, ax.legend(handles, names).get_texts(), strict=True):
        if handle in _our_curves:
            text.set(**_PLAIN)
    return ax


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
    net = _network(model)
    sizes, tallest = net.sizes, max(net.sizes)
    inputs = _labels("input_labels", input_labels, sizes[0], getattr(model, "feature_names_in_", ()))
    outputs = _labels("output_labels", output_labels, sizes[-1], _classes(model, net))
    if not net.architecture.is_dense:
        return _draw_layers(ax, net, inputs, outputs)
    if tallest > _MOST_DRAWN_UNITS:
        raise ArgumentError(
            f"A diagram has room for {_MOST_DRAWN_UNITS} units in a layer, but the sizes are {list(sizes)}. "
            "weight_images can show the first layer."
        )
    ax = _axes(ax, min(2.6 * len(sizes) - 1, 12), min(max(0.7 * tallest + 1, 2.5), 7))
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
                _write(ax, _short(bias), (i, height), (0, 0), fontsize=8)
    for x, labels, side in ((0, inputs, -1), (len(sizes) - 1, outputs, 1)):
        for text, height in zip(labels, heights[x], strict=False):
            _write(ax, text, (x, height), (side * (diameter / 2 + 5), 0), ha="left" if side > 0 else "right")
    return ax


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
    net = _network(model)
    weights = net.architecture.by_layer(dict(net.parameters))[net.architecture.first_dense]["weights"]
    if len(weights) != net.sizes[0] or net.architecture.embedding:
        raise ArgumentError(f"weight_images needs a weight for each input, but {net.layers[0]} replaces the inputs.")
    height, width = _image_shape(shape, len(weights))
    chosen = _units(units, weights.shape[1])
    names = (len(net.sizes) == 2 and _classes(model, net)) or range(weights.shape[1])
    titles = _labels("labels", labels, len(chosen), [names[unit] for unit in chosen])

    # In units of one image's width, with room for a title above each.
    tall = height / width
    pitch = 1 + _IMAGE_GAP, tall + 2.2 * _IMAGE_GAP
    rows = max(round(math.sqrt(len(chosen) * pitch[0] / pitch[1] / 2)), 1)
    columns = -(-len(chosen) // rows)
    rows = -(-len(chosen) // columns)
    inches = min(8 / (columns * pitch[0]), 7 / (rows * pitch[1]), 1.1)
    ax = _axes(ax, columns * pitch[0] * inches + 1.2, max(rows * pitch[1] * inches + 0.3, 1.5))
    from matplotlib.colors import CenteredNorm
    from matplotlib.patches import Rectangle

    magnitudes = abs(weights[:, chosen])
    limit = float(np.quantile(magnitudes, _SHARE_ON_SCALE, method="higher") or magnitudes.max() or 1)
    scale = CenteredNorm(halfrange=limit)
    for place, (unit, title) in enumerate(zip(chosen, titles, strict=True)):
        left, top = place % columns * pitch[0], place // columns * pitch[1]
        pixels, extent = weights[:, unit].reshape(height, width), (left, left + 1, top + tall, top)
        image = ax.imshow(pixels, _COLOURS, scale, extent=extent, origin="upper", interpolation="nearest")
        ax.add_patch(Rectangle((left, top), 1, tall, fill=False, edgecolor="0.5", linewidth=0.6, clip_on=False))
        _write(ax, title, (left + 0.5, top), (0, 1.5), va="bottom", fontsize=min(16 * inches, 9))
    ax.set(xlim=(0, columns * pitch[0]), ylim=(max((rows - 1) * pitch[1] + tall, 1), 0))
    ax.set_axis_off()
    bar = ax.inset_axes((1.01, 0, 0.12 / (columns * pitch[0] * inches), 1))
    ax.figure.colorbar(image, bar, label="weight", extend="both" if magnitudes.max() > limit else "neither")
    return ax


def contributions(
    explanation: Explanation, ax: Axes | None = None, *, row: int = 0, output: object = None, top: int = 10
) -> Axes:
    """Draw how one row's parts lead from the base value, at the bottom, to its prediction, at the top.

    Parameters
    ----------
    explanation : Explanation
    ax : matplotlib.axes.Axes, optional
    row : int, default 0
        Its position among the rows that were explained.
    output : optional
        One of `output_names`, where there are several. By default, the likeliest class or the first target.
    top : int, default 10
        The number of columns to name. The rest share one bar.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if not isinstance(explanation, Explanation):
        checks.refuse("explanation", explanation, "what a fitted estimator's explain(X) returns")
    row = checks.integer("row", row, 0, len(explanation.values) - 1)
    parts, base, units = explanation.values[row], explanation.base_values[row], explanation.units
    if names := explanation.output_names:
        usual = names[np.argmax(base + parts.sum(axis=0)) if units == "log-odds" else 0]
        place = names.index(checks.choice("output", usual if output is None else str(output), names))
        parts, base, units = parts[:, place], base[place], f"{units} of {names[place]}"
    elif output is not None:
        checks.refuse("output", output, "None, since this explanation has only one")
    cells = (f"{cell:,.7g}" if isinstance(cell, float) else cell for cell in explanation.data[row])
    labels = [f"{name} = {cell}" for name, cell in zip(explanation.feature_names, cells, strict=True)]

    ax, parts = _ranked_bars(ax, labels, parts, top)
    ends = base + np.cumsum(parts)
    bars = ax.barh(range(len(parts)), parts, left=ends - parts, color=np.where(parts < 0, _NEGATIVE, _POSITIVE))
    for height, (bar, part) in enumerate(zip(bars, parts, strict=True)):
        bar.sticky_edges.x.clear()
        right = max(ends[height], ends[height] - part)
        _write(ax, "+" * int(part > 0) + _amount(part), (right, height), (3, 0), ha="left", fontsize=9)
    for name, value, height, side in (("base value", base, 0, "bottom"), ("this row", ends[-1], 1, "top")):
        ax.axvline(value, color="0.5", linewidth=0.8, linestyle=":", zorder=0)
        _write(ax, f"{name}: {_amount(value)}", (value, height), (0, 0), xycoords=("data", "axes fraction"), va=side)
    ax.set_ylim(-1.3, len(parts) + 0.3)
    ax.set_xlabel(units, **_PLAIN)
    return ax


def importances(model: Any, ax: Axes | None = None, *, top: int = 20) -> Axes:
    """Draw how much each column matters, the most first.

    Parameters
    ----------
    model : fitted estimator or Explanation
        An estimator's `feature_importances_` are drawn, or the mean size of an explanation's parts.
    ax : matplotlib.axes.Axes, optional
    top : int, default 20
        The number of columns to name. The rest share one bar.

    Returns
    -------
    matplotlib.axes.Axes
    """
    if isinstance(model, Explanation):
        names, units = model.feature_names, f"mean size of the part in the {model.units}"
        sizes = abs(model.values).reshape(len(model.values), len(names), -1).mean(axis=(0, 2))
    elif hasattr(model, "explain"):
        sizes, units = model.feature_importances_, "share of importance"
        names = column_names(model)
    else:
        checks.refuse("model", model, "a fitted estimator, or what its explain(X) returns")
    ax, sizes = _ranked_bars(ax, names, sizes, top)
    ax.barh(range(len(sizes)), sizes, color=_POSITIVE)
    ax.set_xlabel(units)
    return ax


def _ranked_bars(ax: Axes | None, labels: list[str], lengths: Array, top: int) -> tuple[Axes, Array]:
    """Label the places of the longest bars and of one for all the rest. Return their lengths, from the bottom up."""
    order = np.argsort(-abs(lengths), kind="stable")
    named, rest = np.split(order, [top if len(order) > checks.integer("top", top) + 1 else len(order)])
    labels = [labels[i] if len(labels[i]) <= _LONGEST_LABEL else labels[i][:_LONGEST_LABEL] + "…" for i in named]
    shown = list(lengths[named])
    if len(rest):
        labels.append(f"{len(rest):,} other columns")
        shown.append(lengths[rest].sum())
    ax = _axes(ax, 7.5, 1.2 + 0.3 * len(shown))
    ax.set_yticks(range(len(shown)), labels[::-1], **_PLAIN)
    ax.spines[["top", "right"]].set_visible(False)
    ax.margins(x=0.15)
    return ax, np.array(shown[::-1])


def _amount(value: float) -> str:
    return (f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value + 0:.3g}").replace("-", "\N{MINUS SIGN}")


def _axes(ax: Axes | None, width: float, height: float) -> Axes:
    """Check an `ax` argument. For None, make a figure of this many inches."""
    try:
        from matplotlib.axes import Axes
    except ImportError as error:
        raise ImportError("fusedmlp.plots needs Matplotlib. Run: pip install 'fusedmlp[plots]'") from error
    if ax is None:
        from matplotlib import pyplot

        return pyplot.subplots(figsize=(width, height), layout="constrained")[1]
    if not isinstance(ax, Axes):
        checks.refuse("ax", ax, "one Matplotlib Axes, or None")
    return ax


def _network(model: Any) -> Network:
    if not isinstance(model, Network) and not hasattr(model, "to_network"):
        checks.refuse("model", model, "a Network, or a fitted MLPClassifier or MLPRegressor")
    return model if isinstance(model, Network) else model.to_network()


def _curves(fit: Any) -> tuple[Array, Array, int, str]:
    """Return the training and validation losses, with NaN where there is none to draw, and the best epoch and why."""
    last_call = 0
    if isinstance(fit, History):
        losses, held_out, best = fit.loss, fit.validation_loss, fit.best_epoch
    elif hasattr(fit, "to_network"):
        from sklearn.utils.validation import check_is_fitted

        check_is_fitted(fit)
        losses, held_out = fit.loss_curve_, fit.validation_loss_curve_ or []
        last_call = fit.n_iter_ if held_out and fit.best_validation_score_ is not None else 0
        if len(held_out) != len(losses):  # Some calls had no validation rows, and only the last one's place is known.
            held_out = held_out[len(held_out) - last_call :]
        merits = fit.validation_scores_[-last_call:] if last_call else np.negative(losses)
        best = len(losses) - len(merits) + int(np.argmax(np.fmax(merits, -np.inf))) if losses else 0
    else:
        checks.refuse("fit", fit, "the History that Trainer.fit returns, or a fitted MLPClassifier or MLPRegressor")
    if not losses:
        raise ArgumentError("There is no loss to draw, since no epoch was recorded. Train first.")
    curves = np.array([losses, [math.nan] * (len(losses) - len(held_out)) + held_out], float)
    curves[np.isinf(curves)] = math.nan
    return curves[0], curves[1], best, "best score" if last_call else "lowest loss"


def _choose_loss_scale(ax: Axes) -> None:
    from matplotlib.ticker import LogLocator, NullLocator

    lowest, highest = ax.dataLim.intervaly
    if highest > 10 * lowest > 0:
        ax.set_yscale("log")
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5) if highest < 1000 * lowest else (1,)))
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_locator(NullLocator())
    elif lowest <= 0 and ax.get_yscale() == "log":  # as an earlier fit may have left it
        ax.set_yscale("linear")


def _classes(model: object, net: Network) -> list[object]:
    """Return a classifier's class for each output. Of two classes, the one output stands for the second."""
    return list(getattr(model, "classes_", ()))[-net.sizes[-1] :]


def _labels(name: str, labels: Iterable[object] | None, count: int, default: Iterable[object]) -> list[str]:
    if labels is None:
        return [str(label) for label in default]
    texts = [] if isinstance(labels, str) or not isinstance(labels, Iterable) else [str(label) for label in labels]
    if len(texts) != count:
        checks.refuse(name, labels, f"a list of length {count}")
    return texts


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
    ax = _axes(ax, 6.4, min(0.4 * len(boxes) + 0.2, 40))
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
        _write(ax, text, (0, row), (0, 0), fontsize=size, bbox=frame)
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
    _write(ax, name, (x, 0), (0, -4), va="top", color="0.35")


def _draw_weights(ax: Axes, layer: int, weights: Array, left: Array, right: Array, points: Array) -> None:
    """Join two columns of units at these heights. `points` is the size of one step along each axis."""
    from matplotlib.collections import LineCollection

    sources, targets = np.unravel_index(np.argsort(abs(weights), axis=None), weights.shape)  # the strongest on top
    values = weights[sources, targets]
    drawn = values != 0
    if not drawn.any():
        return
    starts, ends, values = left[sources[drawn]], right[targets[drawn]], values[drawn]
    strength, colours = abs(values / values[-1]), [_POSITIVE if value > 0 else _NEGATIVE for value in values]
    lines = [[(layer, start), (layer + 1, end)] for start, end in zip(starts, ends, strict=True)]
    thickest = float(np.clip(20 / math.sqrt(len(values)), 1.2, 3.5))
    ax.add_collection(
        LineCollection(lines, colors=colours, linewidths=0.4 + thickest * strength, alpha=0.3 + 0.6 * strength)
    )
    if len(values) <= _MOST_WRITTEN_WEIGHTS and points[0] >= 110:
        box = {"boxstyle": "round,pad=0.12", "facecolor": "white", "edgecolor": "none"}
        for value, colour, (along, height) in zip(values, colours, _clear_spots(starts, ends, points), strict=True):
            _write(ax, _short(value), (layer + along, height), (0, 0), fontsize=8, color=colour, bbox=box)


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


def _write(ax: Axes, text: str, place: tuple[float, float], points_away: tuple[float, float], **style: Any) -> None:
    options: dict[str, Any] = {"ha": "center", "va": "center", "zorder": 4, **_PLAIN, **style}
    ax.annotate(text, place, points_away, textcoords="offset points", annotation_clip=False, **options)


def _short(value: float) -> str:
    """Spell a number in few letters."""
    text = f"{value + 0:.0f}" if 10 <= abs(value) < 10_000 else f"{value + 0:.2g}"
    return text.replace("e-0", "e-").replace("e+0", "e").replace("-", "\N{MINUS SIGN}")

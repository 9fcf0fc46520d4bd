"""Each column's part in one prediction, or its importance over all."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fusedmlp._explain.explanation import Explanation, column_names
from fusedmlp._utils import checks
from fusedmlp._utils.typing import Array
from fusedmlp.plots._drawing import NEGATIVE, PLAIN, POSITIVE, axes_for, write

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_LONGEST_LABEL = 48  # letters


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
    bars = ax.barh(range(len(parts)), parts, left=ends - parts, color=np.where(parts < 0, NEGATIVE, POSITIVE))
    for height, (bar, part) in enumerate(zip(bars, parts, strict=True)):
        bar.sticky_edges.x.clear()
        right = max(ends[height], ends[height] - part)
        write(ax, "+" * int(part > 0) + _amount(part), (right, height), (3, 0), ha="left", fontsize=9)
    for name, value, height, side in (("base value", base, 0, "bottom"), ("this row", ends[-1], 1, "top")):
        ax.axvline(value, color="0.5", linewidth=0.8, linestyle=":", zorder=0)
        write(ax, f"{name}: {_amount(value)}", (value, height), (0, 0), xycoords=("data", "axes fraction"), va=side)
    ax.set_ylim(-1.3, len(parts) + 0.3)
    ax.set_xlabel(units, **PLAIN)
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
    ax.barh(range(len(sizes)), sizes, color=POSITIVE)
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
    ax = axes_for(ax, 7.5, 1.2 + 0.3 * len(shown))
    ax.set_yticks(range(len(shown)), labels[::-1], **PLAIN)
    ax.spines[["top", "right"]].set_visible(False)
    ax.margins(x=0.15)
    return ax, np.array(shown[::-1])


def _amount(value: float) -> str:
    return (f"{value:,.0f}" if 100 <= abs(value) < 1e12 else f"{value + 0:.3g}").replace("-", "\N{MINUS SIGN}")

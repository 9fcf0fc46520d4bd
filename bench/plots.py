"""The benchmarks' charts."""

from collections.abc import Callable
from pathlib import Path

from libraries import OURS, OURS_ON_GPU
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from results import Contest, Contests, crossover, is_on_gpu, points, uses_tf32

_COLOURS = {OURS: "#000000", "JAX": "#0072b2", "PyTorch": "#d55e00", "scikit-learn": "#009e73", "ONNX": "#cc79a7"}
_WORK = {"train": "Training", "predict": "Prediction"}


def draw_fits(fits: Contests, path: Path, hardware: str, spell: Callable[[float], str]) -> None:
    """Save a pair of bars for each table, with our time for a fit below scikit-learn's, and the slowest table first."""
    names = sorted(fits, key=lambda name: fits[name]["scikit-learn"].median)
    figure = Figure(figsize=(8, 1.2 + 0.34 * len(names)), layout="constrained")
    axes = figure.subplots()
    for library, shift, colour in (("scikit-learn", 0.2, "#b0b7bf"), (OURS, -0.2, "#0072b2")):
        seconds = [fits[name][library].median for name in names]
        bars = axes.barh([place + shift for place in range(len(names))], seconds, 0.4, color=colour, label=library)
        axes.bar_label(bars, [spell(each) for each in seconds], padding=3, fontsize=8)
    axes.set_yticks(range(len(names)), names)
    axes.set_xticks([])
    axes.margins(x=0.08, y=0.02)
    axes.tick_params(length=0)
    axes.spines[["top", "right", "bottom"]].set_visible(False)
    axes.legend(loc="lower right", frameon=False)
    axes.set_title("Time to fit MLPClassifier or MLPRegressor for 50 epochs", loc="left")
    axes.set_xlabel(hardware, loc="left", color="dimgrey", fontsize=8)
    figure.savefig(path, dpi=110)


def draw_sweep(sweep: Contests, path: Path, title: str) -> None:
    """Save a panel for each network, with training above prediction."""
    networks = list(dict.fromkeys(network for work in _WORK for network in points(sweep, work)))
    figure = Figure(figsize=(4 * max(len(networks), 3), 7.6), layout="constrained")
    panels = figure.subplots(2, len(networks), squeeze=False)
    for (work, heading), row in zip(_WORK.items(), panels, strict=True):
        for network, axes in zip(networks, row, strict=True):
            _draw_panel(axes, points(sweep, work).get(network, {}))
            axes.set_title(f"{heading}: {network}", loc="left")
        row[0].set_ylabel("Microseconds a row (lower is faster)")
    for axes in panels[1]:
        axes.set_xlabel("Batch size")
    lines = {line.get_label(): line for axes in panels.flat for line in axes.get_legend_handles_labels()[0]}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=min(len(lines), 7), frameon=False)
    figure.suptitle(title)
    figure.savefig(path, dpi=100)


def _draw_panel(axes: Axes, by_batch: dict[int, Contest]) -> None:
    curves: dict[str, dict[int, float]] = {}
    for batch, contest in by_batch.items():
        for label, result in contest.items():
            curves.setdefault(label, {})[batch] = result.median * 1e6 / batch
    for label, curve in curves.items():
        library = next(name for name in _COLOURS if label.startswith(name))
        is_variant = label.removesuffix(", GPU") not in (library, "ONNX Runtime")
        axes.plot(
            list(curve),
            list(curve.values()),
            label=label,
            color=_COLOURS[library],
            linestyle=":" if uses_tf32(label) else "--" if is_variant else "-",
            linewidth=2.4 if library == OURS else 1.2,
            marker="s" if is_on_gpu(label) else "",
            markersize=4,
        )
    if batch := crossover(curves.get(OURS, {}), curves.get(OURS_ON_GPU, {})):
        axes.axvline(batch, color="grey", linestyle=":")
        axes.text(0.98, 0.95, f"GPU ahead from {batch:,}", ha="right", color="grey", transform=axes.transAxes)
    axes.set(xscale="log", yscale="log")
    axes.set_xticks(list(by_batch), [f"{batch:,}" for batch in by_batch], fontsize=8)
    axes.set_xticks([], minor=True)
    axes.grid(color="#e6e6e6")

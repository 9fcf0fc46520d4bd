"""The sweep, drawn."""

from pathlib import Path

from cases import BATCHES, SWEPT_ON_A_GPU
from libraries import OURS
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from results import Run, crossover, is_on_gpu

EPOCH_ROWS = 65_536
_COLOURS = {OURS: "#000000", "JAX": "#0072b2", "PyTorch": "#d55e00", "scikit-learn": "#009e73", "ONNX": "#cc79a7"}


def draw_sweep(run: Run, path: Path, title: str) -> None:
    """Save a panel for each network, with training above prediction."""
    figure = Figure(figsize=(4 * max(len(run.networks), 3), 7.6), layout="constrained")
    panels = figure.subplots(2, len(run.networks), sharex=True, squeeze=False)
    for work, row in zip(("train", "predict"), panels, strict=True):
        for network, axes in zip(run.networks, row, strict=True):
            _draw_panel(axes, run, work, network)
        row[0].set_ylabel(f"Seconds {'an epoch of' if work == 'train' else 'to predict'} {EPOCH_ROWS:,} rows")
    for axes in panels[1]:
        axes.set_xlabel("Batch size")
    lines = {line.get_label(): line for axes in panels.flat for line in axes.get_legend_handles_labels()[0]}
    figure.legend(lines.values(), lines, loc="outside lower center", ncols=min(len(lines), 7), frameon=False)
    figure.suptitle(title)
    figure.savefig(path, dpi=100)


def _draw_panel(axes: Axes, run: Run, work: str, network: str) -> None:
    curves = {
        label: {batch: result.median * EPOCH_ROWS / result.info["rows"] for batch, result in curve.items()}
        for label, curve in run.curves(work, network).items()
    }
    for label, curve in curves.items():
        library = next(name for name in _COLOURS if label.startswith(name))
        is_variant = label.removesuffix(", GPU") not in (library, "ONNX Runtime")
        axes.plot(
            list(curve),
            list(curve.values()),
            label=label,
            color=_COLOURS[library],
            linestyle="--" if is_variant else "-",
            linewidth=2.4 if library == OURS else 1.2,
            marker="s" if is_on_gpu(label) else "",
            markersize=4,
        )
    if batch := crossover(curves.get(OURS, {}), curves.get(f"{OURS}, GPU", {})):
        axes.axvline(batch, color="grey", linestyle=":")
        axes.set_title(f"GPU ahead from {batch:,}", loc="right", fontsize=9, color="grey")
    axes.set_title(
        f"{'Training' if work == 'train' else 'Prediction'}: {'-'.join(map(str, SWEPT_ON_A_GPU[network]))}", loc="left"
    )
    axes.set(xscale="log", yscale="log")
    axes.set_xticks(BATCHES[::2], [f"{batch:,}" for batch in BATCHES[::2]], fontsize=8)
    axes.set_xticks([], minor=True)
    axes.grid(color="#e6e6e6")

"""The progress bar."""

import sys
import time
from typing import Any, Literal, Self

import numpy as np

from fusedmlp._training.history import History
from fusedmlp._utils import checks

Progress = bool | Literal["auto"]

_AUTO_DELAY = 1.0  # seconds; shorter fits show nothing
_REFRESH = 0.1
_FORMAT = "{percentage:3.0f}%|{bar}| epoch {n:.1f}/{total} [{elapsed}<{remaining}{postfix}]"


def check_progress(progress: object) -> None:
    """Check a `progress` argument."""
    if not isinstance(progress, (bool, np.bool_)) and progress != "auto":
        checks.refuse("progress", progress, "True, False or 'auto'")


def _is_interactive() -> bool:
    """Tell a terminal or a notebook from a log."""
    stream = sys.stderr
    in_notebook = any(kind.__module__.startswith(("ipykernel", "marimo")) for kind in type(stream).__mro__)
    return in_notebook or (hasattr(stream, "isatty") and not getattr(stream, "closed", False) and stream.isatty())


class ProgressBar:
    """A bar over a fit's epochs. It costs nothing, not even the import of tqdm, until it is due."""

    def __init__(self, progress: Progress, epochs: int, history: History) -> None:
        self._epochs = epochs
        self._history = history
        self._auto = progress == "auto"
        self._due = time.perf_counter() + (_AUTO_DELAY if self._auto else 0 if progress else float("inf"))
        self._bar: Any = None

    def __enter__(self) -> Self:
        return self

    def show(self, fraction: float = 0.0) -> None:
        """Show the history's epochs and this much of the next, if it is time to."""
        now = time.perf_counter()
        if now < self._due:
            return
        if self._bar is None and self._auto and not _is_interactive():
            self._due = float("inf")
            return
        self._due = now + _REFRESH
        self._draw(len(self._history.loss) + fraction)

    def _draw(self, epochs_done: float) -> None:
        if self._bar is None:
            # The text bar also serves notebooks, where it needs no widget extension.
            from tqdm import tqdm

            self._bar = tqdm(
                total=self._epochs, initial=epochs_done, bar_format=_FORMAT, dynamic_ncols=True, file=sys.stderr
            )
        history = self._history
        latest = [("loss", history.loss), *history.metrics.items(), ("validation", history.validation_loss)]
        latest += [(f"validation {name}", values) for name, values in history.validation_metrics.items()]
        self._bar.n = epochs_done
        self._bar.set_postfix_str(", ".join(f"{name} {values[-1]:.4g}" for name, values in latest if values))

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._draw(max(self._bar.n, len(self._history.loss)))
            self._bar.close()

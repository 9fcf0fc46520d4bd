"""What all the plots share: their axes, colours and plain text."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from fusedmlp._utils import checks

if TYPE_CHECKING:
    from matplotlib.axes import Axes


PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
POSITIVE, NEGATIVE = "#2166ac", "#b2182b"  # from the ends of the next
COLOURS = "RdBu"


def axes_for(ax: Axes | None, width: float, height: float) -> Axes:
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


def write(ax: Axes, text: str, place: tuple[float, float], points_away: tuple[float, float], **style: Any) -> None:
    """Put text at some distance from a place."""
    options: dict[str, Any] = {"ha": "center", "va": "center", "zorder": 4, **PLAIN, **style}
    ax.annotate(text, place, points_away, textcoords="offset points", annotation_clip=False, **options)

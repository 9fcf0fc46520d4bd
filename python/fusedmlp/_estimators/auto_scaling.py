"""The rule of ``standardize="auto"``, which docs/scikit-learn.md states."""

import numpy as np

from fusedmlp._estimators.survey import Statistics
from fusedmlp._utils.typing import Array

_LEAST_SPREAD, _MOST_SPREAD = 0.4, 2.0  # that count as unit scale
_LEAST_LENGTH = 0.25  # of a vector at unit scale
_ROWS_TO_SHOW_A_DRIFT = 256


def choose(columns: Statistics, *, is_target: bool, is_stream: bool, rounding: float) -> tuple[Array, Array]:
    """Return each column's offset and scale. `rounding` is the noise that arithmetic leaves in values of about 1."""
    centre, share = columns.centre, columns.share
    # Counting only the rows that move keeps a rare word or a border pixel from looking tiny.
    spread = np.where(share < 0.5, columns.step, columns.deviation)
    centred = columns.varies & (share > 0.5) & (abs(columns.mean) < spread / 2) & (not is_target)
    varies = columns.varies & (spread > rounding * min(spread[centred].max(initial=0), 1))
    shown = varies & columns.has_moved
    small, large = shown & (spread < _LEAST_SPREAD), varies & (spread > _MOST_SPREAD)
    scale = np.where(small | large, spread, 1)
    if not is_target:
        scale[_in_one_vector(small, large, spread, columns)] = 1
    if (components := _components(centred, small | large, spread)).any():
        scale[components] = _component_scales(spread[components])

    # A stream may be sorted, so that its rows so far are narrower than the rest, and off their centre.
    size = np.hypot(centre, columns.deviation)
    if is_stream and (size.max() < 30 if components.any() else size.max() < 5 and (is_target or np.median(size) < 2)):
        tiny = (scale < 0.02) & (is_target or ~columns.drifts & (columns.rows >= _ROWS_TO_SHOW_A_DRIFT))
        return np.where(tiny, centre, 0), np.where(tiny, scale, 1)
    if not shown.all():  # Later values of a column of unknown scale must not dominate the others.
        guess = np.maximum(np.median(scale[shown]) if shown.any() else 1, 0 if is_target else abs(centre))
        scale = np.where(shown | (columns.step == 1), scale, np.maximum(scale, guess))
    return np.where((scale != 1) | (abs(centre) > 1), centre, 0), scale


def _in_one_vector(small: Array, large: Array, spread: Array, columns: Statistics) -> Array:
    """Find the small columns that are of unit scale together, as an embedding's or an image's are.

    Their sizes say how much each matters, and scaling them one by one would bring up the noise.
    """
    if small.sum() < 10 * large.sum() or np.linalg.norm(spread[small]) < _LEAST_LENGTH:
        return np.zeros_like(small)
    # One that is far smaller than the others, or than its own mean, is in some other unit. A border pixel may be faint.
    least = np.sort(spread[small])[small.sum() // 2] / np.where(columns.share > 0.5, 10, 1000)
    result: Array = small & (spread > np.maximum(least, abs(columns.centre) / 100))
    return result


def _components(centred: Array, off_scale: Array, spread: Array) -> Array:
    """Find the centred columns that come largest first, as principal components do."""
    at, result = np.flatnonzero(centred & off_scale), np.zeros_like(centred)
    if len(at) >= max(3, off_scale.sum() / 2):
        falls = np.count_nonzero(spread[centred] < spread[centred.argmax()] / 2) >= 3
        seldom_rises = np.mean(spread[at[1:]] > 2 * spread[at[:-1]]) <= 0.1
        result[at[0] :] = centred[at[0] :] & falls & seldom_rises
    return result


def _component_scales(spread: Array) -> Array:
    """Magnify components only together. Shrink the first to 4, and later ones by less, so that their order stays."""
    first = spread.max()
    if np.linalg.norm(spread) < _LEAST_LENGTH:
        return np.full_like(spread, first)
    # Shrinking all alike would make the later ones negligible, if the first is in far larger units.
    result: Array = np.maximum(first / 4 * (spread / first) ** 0.35, 1)
    return result

"""The rule of ``standardize="auto"``, which docs/scikit-learn.md states."""

import numpy as np

from fusedmlp._estimators.survey import Statistics
from fusedmlp._utils.typing import Array

_LEAST_SPREAD, _MOST_SPREAD = 0.4, 2.0  # that count as unit scale
_MOST_WORDS = 100.0  # the spread of the commonest word's count in long texts
_LEAST_LENGTH = 0.25  # of a vector at unit scale
_ROWS_TO_SHOW_A_DRIFT = 256


def choose(columns: Statistics, *, is_target: bool, is_stream: bool, rounding: float) -> tuple[Array, Array]:
    """Return each column's offset and scale. `rounding` is the noise that arithmetic leaves in values of about 1."""
    centre, is_dense = columns.centre, columns.share > 0.5
    # Counting only the rows that move keeps a rare word or a border pixel from looking tiny.
    spread = np.where(is_dense, columns.deviation, columns.step)
    centred = columns.varies & is_dense & (abs(columns.mean) < spread / 2) & (not is_target)
    varies = columns.varies & (spread > rounding * min(spread[centred].max(initial=0), 1))
    shown = varies & columns.has_moved
    small, large = shown & (spread < _LEAST_SPREAD), varies & (spread > _MOST_SPREAD)
    scale = np.where(small | large, spread, 1)
    if not is_target:
        scale[_in_one_vector(small, large, spread, columns)] = 1
    if are_components := _are_components(centred, small | large, spread, columns):
        scale[centred] = _component_scales(spread[centred])

    # A stream may be sorted, so that its rows so far are narrower than the rest, and off their centre.
    size = np.hypot(centre, columns.deviation)
    if is_stream and (spread.max() < 30 if are_components else size.max() < 5 and (is_target or np.median(size) < 2)):
        tiny = (scale < 0.02) & (is_target or ~columns.drifts & (columns.rows >= _ROWS_TO_SHOW_A_DRIFT))
        return np.where(tiny, centre, 0), np.where(tiny, scale, 1)
    if not shown.all():  # Later values of a column of unknown scale must not dominate the others.
        guess = np.maximum(np.median(scale[shown]) if shown.any() else 1, 0 if is_target else abs(centre))
        scale = np.where(shown | (columns.step == 1), scale, np.maximum(scale, guess))
    return np.where((scale != 1) | (abs(centre) > 1), centre, 0), scale


def _in_one_vector(small: Array, large: Array, spread: Array, columns: Statistics) -> Array:
    """Find the columns that are of unit scale together, as an embedding's, an image's or a text's words are.

    Their sizes say how much each matters, and scaling them one by one would bring up the noise.
    """
    rare_words = (columns.share < 0.5) & (spread > 1) & ~large
    result: Array = large & (spread < _MOST_WORDS) & (rare_words.sum() >= 5 * large.sum())
    if small.sum() >= 10 * large.sum() and np.linalg.norm(spread[small]) >= _LEAST_LENGTH:
        # One far smaller than the others, or than its own mean, is in some other unit. A border pixel may be faint.
        least = np.median(spread[small]) / np.where(columns.share > 0.5, 10, 1000)
        result |= small & (spread > np.maximum(least, abs(columns.centre) / 100))
    return result


def _are_components(centred: Array, off_scale: Array, spread: Array, columns: Statistics) -> bool:
    """Tell principal components from columns in different units, which come in no order and are centred by chance."""
    spread = spread[centred]
    if np.sum(centred & off_scale) < max(3, off_scale.sum() / 2) or np.sum(spread < spread.max() / 2) < 3:
        return False
    standard_errors = abs(columns.mean[centred]) / spread * columns.rows**0.5
    return bool(np.mean(spread[1:] > 2 * spread[:-1]) < 0.05 or np.mean(standard_errors < 0.5) > 0.8)


def _component_scales(spread: Array) -> Array:
    """Magnify components only together. Shrink the largest to 4, and the others by less, so that their order stays."""
    first = spread.max()
    if np.linalg.norm(spread) < _LEAST_LENGTH:
        return np.full_like(spread, first)
    # Shrinking all alike would make the smaller ones negligible, if the largest is in far larger units.
    result: Array = np.maximum(first / 4 * (spread / first) ** 0.35, 1)
    return result

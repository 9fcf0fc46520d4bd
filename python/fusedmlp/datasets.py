"""Data that needs no download."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from fusedmlp._utils import checks

__all__ = ["make_stairs"]

_DARK, _SHADED, _WHITE, _ANY = (150, 255), (50, 110), (0, 10), (0, 255)


def make_stairs(
    n_samples: int = 500, *, shade: Literal["dark", "light"] = "dark", seed: int | None = 0
) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Draw 2 by 2 grey images, half of which show a staircase.

    The problem comes from Ben Gorman's article "Introduction to Neural Networks". In a staircase both bottom
    pixels and one top pixel, left and right equally often, are shaded, and the other top pixel is white.

    Parameters
    ----------
    n_samples : int, default 500
    shade : {"dark", "light"}, default "dark"
        "dark" shades a staircase from 150 to 255, and the other images are uniform noise. "light" shades it
        from 50 to 110, and the others are dark staircases, blanks and noise in equal parts.
    seed : int or None, default 0

    Returns
    -------
    X : ndarray of shape (n_samples, 4)
        Top left, top right, bottom left and bottom right, in whole numbers from 0 (white) to 255 (black).
    y : ndarray of shape (n_samples,)
        1 for a staircase, else 0. The rows are shuffled.
    """
    n_samples = checks.integer("n_samples", n_samples)
    light = checks.choice("shade", shade, ("dark", "light")) == "light"
    generator = np.random.default_rng(checks.seed(seed))

    def images(count: int, grey: tuple[int, int]) -> NDArray[np.int64]:
        return generator.integers(*grey, size=(count, 4), endpoint=True)

    def stairs(count: int, grey: tuple[int, int]) -> NDArray[np.int64]:
        pixels = images(count, grey)
        pixels[np.arange(count), np.arange(count) % 2] = images(count, _WHITE)[:, 0]
        return pixels

    yes = n_samples // 2
    no = n_samples - yes
    if light:
        parts = [stairs(yes, _SHADED), stairs(no // 3, _DARK), images(no // 3, _WHITE), images(no - no // 3 * 2, _ANY)]
    else:
        parts = [stairs(yes, _DARK), images(no, _ANY)]
    order = generator.permutation(n_samples)
    return np.concatenate(parts)[order].astype(np.float64), (order < yes).astype(np.int64)

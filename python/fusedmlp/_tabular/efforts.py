"""What each effort trains.

Averaging networks gains more than widening one: ten of 64 units beat five of 128, in less time. Only a table that is
still improving after a thousand steps has a use for more units.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

from fusedmlp._tabular.recipe import Recipe


class StagePlan(NamedTuple):
    """What a stage's members are, and for about how many steps they train."""

    recipe: Recipe
    steps: float


Series = tuple[StagePlan, ...]  # from the shortest stage to the longest


def series_of(recipe: Recipe, *steps: int) -> Series:
    """Plan a stage of each length."""
    return tuple(StagePlan(recipe, each) for each in steps)


@dataclass(frozen=True)
class Effort:
    """The stages of each series are trained until one cuts the error by less than the share `least_gain`."""

    series: tuple[Series, ...]
    least_gain: float
    members: int  # of a stage, unless the user's folds are more or do not divide it


_NARROW = Recipe((64, 64, 64), "silu", rate=0.12, dropout=0.05)
# A noisy table's blend rests on the short stages, which gain from being regularised. The long ones serve clean tables.
_DECAYED = replace(_NARROW, regularized=replace(_NARROW, weight_decay=0.15))
_SWAPPED = replace(_NARROW, regularized=replace(_NARROW, weight_decay=0.15, swaps=0.05))
_MEDIUM = Recipe((96, 96, 96), "silu", rate=0.09, dropout=0.08)
_WIDE = Recipe((128, 128, 128), "silu", rate=0.07, dropout=0.1)
# These two make different errors from the rest, so a blend gains from them.
_UNLIKE = Recipe((160, 160, 160), "relu", rate=0.08, dropout=0.12, highest_frequencies=(0.5, 1, 2, 4, 16))
_NOISY = Recipe((128, 128), "silu", rate=0.2, dropout=0.1, swaps=0.05)
_USUAL = tuple(map(StagePlan, (_NARROW, _DECAYED, _SWAPPED, _NARROW, _MEDIUM), (25, 90, 300, 1000, 3000)))
EFFORTS = {
    # It takes the default's first stages, with half the members, and stops sooner, so that it is the quicker.
    "fast": Effort((_USUAL[:-1],), 0.04, 5),
    "default": Effort((_USUAL,), 0.03, 10),
    "best": Effort(
        (_USUAL + series_of(_WIDE, 8000), series_of(_NOISY, 75, 225, 700), series_of(_UNLIKE, 90, 300, 1000, 3500)),
        0.01,
        14,
    ),
}

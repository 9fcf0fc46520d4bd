"""What each effort trains.

Averaging networks gains more than widening one: ten of 64 units beat five of 128, in less time. Only a table that is
still improving after a thousand steps has a use for more units.
"""

from dataclasses import dataclass
from typing import NamedTuple

from fusedmlp._tabular.recipe import Recipe


class Rung(NamedTuple):
    """The plan for a stage."""

    recipe: Recipe
    steps: float


Ladder = tuple[Rung, ...]


def rungs(recipe: Recipe, *steps: int) -> Ladder:
    """Plan a stage of each length."""
    return tuple(Rung(recipe, each) for each in steps)


@dataclass(frozen=True)
class Effort:
    """Each ladder is climbed until a stage cuts its squared error by less than the share `least_gain`."""

    ladders: tuple[Ladder, ...]
    least_gain: float
    members: int  # of a stage, unless the user's folds are more or do not divide it


_SHALLOW = Recipe((128, 128), "silu", rate=0.2, dropout=0.1)
_NARROW = Recipe((64, 64, 64), "silu", rate=0.12, dropout=0.05)
_MEDIUM = Recipe((96, 96, 96), "silu", rate=0.09, dropout=0.08)
_WIDE = Recipe((128, 128, 128), "silu", rate=0.07, dropout=0.1)
# These two err in other places than the rest, which is what a blend gains from.
_UNLIKE = Recipe((160, 160, 160), "relu", rate=0.08, dropout=0.12, highest_frequencies=(0.5, 1, 2, 4, 16))
_NOISY = Recipe((128, 128), "silu", rate=0.2, dropout=0.1, swaps=0.05)
_USUAL = rungs(_NARROW, 25, 90, 300, 1000) + rungs(_MEDIUM, 3000)
EFFORTS = {
    "fast": Effort((rungs(_SHALLOW, 25, 75, 225, 700),), 0.01, 5),
    "default": Effort((_USUAL,), 0.03, 10),
    "best": Effort(
        (_USUAL + rungs(_WIDE, 8000), rungs(_NOISY, 75, 225, 700), rungs(_UNLIKE, 90, 300, 1000, 3500)), 0.01, 14
    ),
}

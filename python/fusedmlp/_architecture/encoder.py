"""A trainable stage before a network's first layer, which suits the columns of a table."""

from dataclasses import dataclass

MIXES = 3  # values that a periodic number becomes; the kernels have the same constant
WAVE_ROWS = 2 + MIXES


@dataclass(frozen=True, slots=True)
class Encoder:
    """A raw row holds `plain` numbers, then `periodic` numbers, then a code for each category. It becomes:

    - the plain numbers;
    - for each mix m, and each periodic number x: the sum over waves of ``mix[m] cos(2π (frequency x + phase))``;
    - for each category, its code's row of a table, which is `embedding` wide;

    and each of those values is multiplied by a scale of its own.

    The parameters are three groups, which follow the layers and have no biases: the scales (1, outputs); the waves,
    with a column for each number and each wave's frequency, phase and mixes in consecutive rows; and the categories'
    tables, one below another.
    """  # noqa: D400

    plain: int
    periodic: int
    waves: int
    levels: tuple[int, ...]  # of each category
    embedding: int

    @property
    def inputs(self) -> int:
        """The width of a raw row."""
        return self.plain + self.periodic + len(self.levels)

    @property
    def outputs(self) -> int:
        """The width that the first layer takes."""
        return self.plain + MIXES * self.periodic + self.embedding * len(self.levels)

    @property
    def shapes(self) -> list[tuple[int, int]]:
        """Those of the three groups. The last two may be empty."""
        return [(1, self.outputs), (WAVE_ROWS * self.waves, self.periodic), (sum(self.levels), self.embedding)]

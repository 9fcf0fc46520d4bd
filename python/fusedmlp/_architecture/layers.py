"""The kinds of layer. A layer is only a description: the values of its parameters belong to a network.

Given the width of the rows that it takes, each tells the width that it returns and the shapes of its parameters.
"""

from dataclasses import dataclass

Shapes = dict[str, tuple[int, ...]]  # by role: every layer has a matrix of "weights", and some have "biases"

AMPLITUDES = 3  # of each of a `Periodic` layer's cosines; the kernels have the same constant
COSINE_ROWS = 2 + AMPLITUDES


@dataclass(frozen=True, slots=True)
class Dense:
    """``activation(x @ weights + biases)``."""

    units: int
    activation: str = "identity"

    def outputs(self, inputs: int) -> int:
        return self.units

    def shapes(self, inputs: int) -> Shapes:
        return {"weights": (inputs, self.units), "biases": (self.units,)}


@dataclass(frozen=True, slots=True)
class Periodic:
    """Replaces each of `columns` numbers, from the column `first` on, with `AMPLITUDES` learnt sums of cosines.

    Sum k of a number x adds up ``amplitude[k] cos(2π (frequency x + phase))`` over the cosines. The first sums of all
    the numbers come first. The weights have a column for each number, and `COSINE_ROWS` rows for each cosine: its
    frequency, its phase and its amplitudes.
    """

    first: int
    columns: int
    cosines: int

    def outputs(self, inputs: int) -> int:
        return inputs + (AMPLITUDES - 1) * self.columns

    def shapes(self, inputs: int) -> Shapes:
        return {"weights": (COSINE_ROWS * self.cosines, self.columns)}


@dataclass(frozen=True, slots=True)
class Embedding:
    """Replaces each of the last columns, which hold categories' codes, with the `width` weights of its level.

    The weights have a row for each level, one category after another. A code out of range counts as code 0.
    """

    levels: tuple[int, ...]  # of each category
    width: int

    def outputs(self, inputs: int) -> int:
        return inputs + (self.width - 1) * len(self.levels)

    def shapes(self, inputs: int) -> Shapes:
        return {"weights": (sum(self.levels), self.width)}


@dataclass(frozen=True, slots=True)
class Scale:
    """Multiplies each column by a weight of its own."""

    def outputs(self, inputs: int) -> int:
        return inputs

    def shapes(self, inputs: int) -> Shapes:
        return {"weights": (1, inputs)}


Layer = Dense | Periodic | Embedding | Scale

"""From a table's vectors of numbers and codes to the matrix that the input layers read.

The transforms are learnt here, and applied by the engine's `features.pxi`.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from fusedmlp import _devices
from fusedmlp._columns import Feature
from fusedmlp._columns.rounding import Grid
from fusedmlp._tabular.coordinates import joint_scale
from fusedmlp._tabular.derived import Derived
from fusedmlp._utils.typing import Array

if TYPE_CHECKING:
    from fusedmlp._native.engine import FeatureWriter

_FEWEST_KNOTS, _MOST_KNOTS = 32, 1024  # if there are that many values
_ROWS_PER_KNOT = 5
_ROUNDING = 1e-10  # Equal weights often sum to just a quantile, and rounding must not decide which value that is.
_MOST_ONE_HOT = 10  # codes, with those for rare and missing; more are embedded
_RANK_REACH = 3**0.5  # which gives evenly spread ranks a variance of 1
_DERIVED_ROWS = 2048  # at a time, which keeps the temporary arrays in the cache
SOFT_LIMIT = 3.0  # in interquartile ranges
SMALLEST, LARGEST = 1e-290, 1e300  # Outside these sizes, a difference of two numbers or a slope could overflow.
FARTHEST = 1e150  # a distance that can still be squared


def _tamed(values: Array) -> Array:
    return np.where(abs(values) < SMALLEST, 0, values).clip(-LARGEST, LARGEST)


def _knots(values: Array, shares: Array, most: int, grid: Grid) -> tuple[Array, Array]:
    """Return numbers that lie between these rising values, and the share below each, from that up to each value."""
    after = np.arange(len(values) - 1)  # the values that a knot follows
    if len(after) > most:
        # On both sides of each quantile, if it falls on a value so common that the next one does too.
        places = np.searchsorted(shares, np.arange(1, most) / most - _ROUNDING)
        common = places[1:][places[1:] == places[:-1]]
        after = np.unique(np.concatenate([places, common - 1]).clip(0, after[-1]))
    # The outer knots lie beyond the extremes, by about the distance between the values there.
    first, last = values[after[0] + 1] - values[0], values[-1] - values[after[-1]]
    below = np.concatenate([[values[0] - first / (after[0] + 1)], values[after], values[-1:]])
    above = np.concatenate([values[:1], values[after + 1], [values[-1] + last / (len(values) - 1 - after[-1])]])
    margin = (above - below) / 4
    knots, kept = np.unique(grid.between(below + margin, above - margin), return_index=True)
    return knots, np.concatenate([[0], shares[after], [1]])[kept]


@dataclass(frozen=True)
class Numeric:
    """A number enters as a softly clipped distance from the median and, unless it has only two values, as a rank.

    Its plain columns are the distance, any flag for gaps, and the rank. Its periodic column is the rank again.
    """

    median: float
    spread: float
    knots: Array  # round numbers that lie between training values, and at which `ranks` hold; empty for no rank
    ranks: Array
    flags_gaps: bool  # A gap reads as the median. Where training had some, a column says so.

    @classmethod
    def learn(cls, vector: Array, weights: Array) -> Self:
        """Describe the training rows, in round numbers that give away no row's own."""
        present = ~np.isnan(vector)
        values, which = np.unique(_tamed(vector[present]), return_inverse=True)
        if len(values) == 0:
            return cls(0.0, 1.0, values, values, False)
        masses = np.bincount(which, weights[present])
        totals = np.cumsum(masses)
        low, median, high = values[np.searchsorted(totals, totals[-1] * (np.array([0.25, 0.5, 0.75]) - _ROUNDING))]
        grid, spread = Grid.of(values), high - low or (values[-1] - values[0]) / 2 or abs(median) or 1
        median = float(grid.between(median - spread / 16, median + spread / 16))
        spread = float(Grid(unit=grid.unit).between(spread * 15 / 16, spread * 17 / 16))
        if len(values) <= 2:
            return cls(median, spread, np.empty(0), np.empty(0), not present.all())
        # The rank among distinct values keeps a common value from squeezing the others together.
        shares = (totals / totals[-1] + np.arange(1, len(values) + 1) / len(values)) / 2
        most = min(max(len(which) // _ROWS_PER_KNOT, _FEWEST_KNOTS), _MOST_KNOTS)
        knots, shares = _knots(values, shares, most, grid)
        return cls(median, spread, knots, (2 * shares - 1) * _RANK_REACH, not present.all())

    @classmethod
    def learn_jointly(cls, coordinates: Sequence[Array], weights: Array) -> list[Self]:
        """Describe an embedding's coordinates, with one spread, one flag for gaps, and no ranks."""
        centers, spread = joint_scale(list(map(_tamed, coordinates)), weights)
        has_gaps, none = bool(np.isnan(coordinates[0][weights > 0]).any()), np.empty(0)
        return [cls(center, spread, none, none, has_gaps and i == 0) for i, center in enumerate(centers.tolist())]

    @property
    def widths(self) -> tuple[int, int, int]:
        """Its numbers of plain, periodic and code columns."""
        return 1 + self.flags_gaps + (len(self.knots) > 0), int(len(self.knots) > 0), 0


@dataclass(frozen=True)
class OneHot:
    """A category with few levels. A code that training never met reads as the average row."""

    table: Array  # (codes, columns)

    @classmethod
    def learn(cls, masses: Array) -> Self:
        """Describe a category from the weight of each code."""
        met = np.flatnonzero(masses)
        table = np.eye(len(masses))[:, met[1:] if len(met) == 2 else met]
        table[masses == 0] = masses @ table / masses.sum()
        return cls(table)

    @property
    def widths(self) -> tuple[int, int, int]:
        """Its numbers of plain, periodic and code columns."""
        return self.table.shape[1], 0, 0


@dataclass(frozen=True)
class Embedded:
    """A category whose codes an embedding looks up."""

    levels: int
    widths = (0, 0, 1)


@dataclass(frozen=True)
class Statistics:
    """A key, which enters as what the training rows of its level had in common."""

    table: Array  # (codes, columns)

    @property
    def widths(self) -> tuple[int, int, int]:
        """Its numbers of plain, periodic and code columns."""
        return self.table.shape[1], 0, 0


Transform = Numeric | OneHot | Embedded | Statistics


@dataclass(frozen=True)
class Features:
    """A transform for each of a schema's features, and then for each derived vector."""

    transforms: tuple[Transform, ...]
    derived: Derived = field(default_factory=Derived)

    @classmethod
    def learn(cls, features: Sequence[Feature], vectors: Iterable[Array], weights: Array) -> Self:
        """Describe a training table. Rows without weight play no part."""
        transforms: list[Transform] = []
        counted = weights > 0
        widths, coordinates = Counter(feature.column for feature in features), list[Array]()
        for feature, vector in zip(features, vectors, strict=True):
            if feature.is_coordinate:
                coordinates.append(vector)
                if len(coordinates) == widths[feature.column]:
                    transforms += Numeric.learn_jointly(coordinates, weights)
                    coordinates = []
            elif feature.levels == 0:
                transforms.append(Numeric.learn(vector[counted], weights[counted]))
            elif feature.levels <= _MOST_ONE_HOT:
                transforms.append(OneHot.learn(np.bincount(vector, weights, feature.levels)))
            else:
                transforms.append(Embedded(feature.levels))
        return cls(tuple(transforms))

    @cached_property
    def widths(self) -> tuple[int, int, int]:
        """The numbers of plain, periodic and code columns. With no feature, as in some old files, there is one of 0."""
        plain, periodic, codes = (sum(each.widths[kind] for each in self.transforms) for kind in range(3))
        return plain if self.transforms else 1, periodic, codes

    @cached_property
    def own(self) -> tuple[Transform, ...]:
        """The transforms of the schema's features."""
        return self.transforms[: len(self.transforms) - len(self.derived)]

    @property
    def levels(self) -> tuple[int, ...]:
        """The number of codes in each embedded category."""
        return tuple(each.levels for each in self.transforms if isinstance(each, Embedded))

    @property
    def owners(self) -> tuple[int, ...]:
        """The transform from which each column of the matrix comes."""
        widths = [each.widths for each in self.transforms]
        return tuple(i for kind in range(3) for i, each in enumerate(widths) for _ in range(each[kind])) or (0,)

    def matrix(self, vectors: Iterable[Array], rows: int) -> Array:
        """Return the input layers' raw rows, in float32."""
        matrix = np.zeros((rows, sum(self.widths)), np.float32)
        sources = []
        for i, (_, vector) in enumerate(zip(self.own, vectors, strict=True)):
            self._writer.write(i, 1, np.ascontiguousarray(vector, np.float64), matrix)
            if self.derived and i in self.derived.sources:
                sources.append(vector)
        for start in range(0, rows if sources else 0, _DERIVED_ROWS):
            block = slice(start, start + _DERIVED_ROWS)
            self._write_derived(np.array([each[block] for each in sources], np.float64), matrix[block])
        return matrix

    def row(self, values: Sequence[float]) -> Array:
        """Return the `matrix` of one row, from its number or code for each feature."""
        matrix = np.zeros((1, sum(self.widths)), np.float32)
        numbers = np.array(values, np.float64)
        self._writer.write(0, len(self.own), numbers, matrix)
        if len(self.own) < len(self.transforms):
            self._write_derived(numbers[self.derived.sources, np.newaxis], matrix)
        return matrix

    def _write_derived(self, sources: Array, matrix: Array) -> None:
        self._writer.write(len(self.own), len(self.derived), self.derived.compute(sources), matrix)

    @cached_property
    def _writer(self) -> "FeatureWriter":
        writer: FeatureWriter = _devices.host_engine().FeatureWriter(
            len(self.transforms), sum(self.widths), SMALLEST, LARGEST, FARTHEST, SOFT_LIMIT
        )
        places = np.cumsum((0, *self.widths[:2]))
        for each in self.transforms:
            plain, periodic, code = places
            if isinstance(each, Numeric):
                knots, ranks = map(np.ascontiguousarray, (each.knots, each.ranks))
                writer.add_number(plain, periodic, each.median, each.spread, each.flags_gaps, knots, ranks)
            elif isinstance(each, OneHot | Statistics):
                writer.add_category(plain, len(each.table), np.ascontiguousarray(each.table))
            else:
                writer.add_category(code, each.levels, None)
            places += each.widths
        return writer

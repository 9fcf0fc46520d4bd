"""Which rows each copy of the model trains on in each round of an epoch.

The plan follows from the partitions' sizes alone, and never from the workers or from where the partitions lie. That is
why any cluster gives the same result.
"""

import bisect
import itertools
import math
from typing import NamedTuple

# Each copy's rows are steps that the others do not take, and on a small cluster more copies gain no time for that. So
# only long epochs get many: their number doubles at each of these sizes. Powers of 2 divide evenly among most clusters.
_ROWS_FOR_MORE_COPIES = (15_000, *(4_000_000 * 8**power for power in range(5)))

# A round moves the model over the network, and takes Dask some milliseconds. These make its arithmetic outweigh both.
_LEAST_ROUND_ROWS = 1 << 15  # for each copy
_LEAST_ROUND_MULTIPLY_ADDS = 1 << 32  # in a copy's forward passes
_MOST_ROUND_STEPS = 1000  # With more, the copies drift too far apart.
_SLACK = 1 / 16  # A route is longer or shorter by up to this share at each end, if it then ends with a partition.


class Piece(NamedTuple):
    """The rows from `first` to `end` of a partition that has `total`."""

    partition: int
    first: int
    end: int
    total: int

    @property
    def rows(self) -> int:
        """How many there are."""
        return self.end - self.first


Route = list[Piece]  # what one copy trains on in one round, in order
Plan = list[list[Route]]  # for each round, the route of each copy


def count_copies(rows: list[int]) -> int:
    """Choose how many copies of the model train at once, given the rows of each partition."""
    total = sum(rows)
    copies = 1 << bisect.bisect_right(_ROWS_FOR_MORE_COPIES, total)
    return min(copies, round(total / max(rows)))  # Any more would only queue for the largest partition's worker.


def plan_epoch(rows: dict[int, int], copies: int, batch_rows: int, parameters: int) -> Plan:
    """Cut the partitions, whose rows are given by their numbers, into routes of about equal length."""
    total = sum(rows.values())
    if batch_rows >= total:  # A step needs every partition, so each takes it apart and the results are averaged.
        return [[[Piece(index, 0, count, count)] for index, count in rows.items()]]
    copies = min(copies, len(rows))
    rounds = _count_rounds(total / copies, batch_rows, parameters)
    routes = _cut([Piece(index, 0, rows[index], rows[index]) for index in _order(list(rows), copies)], copies * rounds)
    return [routes[number::rounds] for number in range(rounds)]


def _count_rounds(copy_rows: float, batch_rows: int, parameters: int) -> int:
    round_rows = max(_LEAST_ROUND_ROWS, _LEAST_ROUND_MULTIPLY_ADDS / parameters)
    round_steps = min(math.ceil(round_rows / batch_rows), _MOST_ROUND_STEPS)
    return max(round(copy_rows / batch_rows / round_steps), 1)


def _order(partitions: list[int], copies: int) -> list[int]:
    """Deal the partitions to the copies in turn, and have each copy begin in another stretch of the data.

    The copies are then on different workers at any moment, whether those hold runs of partitions or take turns.
    """
    order = []
    for copy in range(copies):
        own, start = partitions[copy::copies], partitions[copy * len(partitions) // copies]
        turn = bisect.bisect_left(own, start)
        order += own[turn:] + own[:turn]
    return order


def _cut(partitions: list[Piece], count: int) -> list[Route]:
    starts = list(itertools.accumulate((piece.rows for piece in partitions), initial=0))
    total = starts[-1]

    def cut_near(row: int) -> int:
        after = bisect.bisect_left(starts, row)
        nearest = min(starts[max(after - 1, 0) : after + 1], key=lambda start: abs(start - row))
        return nearest if abs(nearest - row) <= _SLACK * total / count else row

    routes = []
    for first, end in itertools.pairwise(cut_near(total * number // count) for number in range(count + 1)):
        places = range(bisect.bisect_right(starts, first) - 1, bisect.bisect_left(starts, end))
        routes.append(
            [
                partitions[i]._replace(first=max(first - starts[i], 0), end=min(end, starts[i + 1]) - starts[i])
                for i in places
            ]
        )
    return routes

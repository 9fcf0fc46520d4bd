"""Partitions that lie on the workers of a cluster."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

from fusedmlp._dask.partitions import Partition, Partitions, Step, Steps
from fusedmlp._dask.workers import Result, Workers
from fusedmlp._errors import ArgumentError

T = TypeVar("T")


class Group(dict[Any, Any]):
    """One worker's values, by the numbers of their partitions."""

    def __sizeof__(self) -> int:
        """Tell Dask how much memory they take. It would count a plain dictionary from a sample."""
        from dask.sizeof import sizeof

        return sum(map(sizeof, self.values()))


@dataclass(frozen=True)
class PlacedPartitions(Partitions):
    """A pass is one task for each worker. What it gives does not depend on which partitions lie together."""

    workers: Workers
    groups: dict[int, Result]  # by slot
    slots: list[int]  # of each partition

    @classmethod
    def load(cls, client: Any, steps: Steps, sources: list[Partition], lengths: tuple[int, ...] | None) -> Self:
        """Start computing lazy partitions. `lengths` are their rows, if those are known."""
        from fusedmlp._dask.loading import load  # It needs `distributed`, which is only there with a client.

        workers, slots, results = load(client, sources, lengths)
        groups = {
            slot: workers.submit(slot, "group", partial(_grouped, members), [results[index] for index in members])
            for slot, members in _members(slots).items()
        }
        return cls(steps, workers, groups, slots)

    def collect(self, function: Callable[[int, Any], T]) -> dict[int, T]:
        return _joined(self.workers.gather(list(self._start("read", self.steps.then(function)).values())))

    def reduce(self, function: Step, combine: Callable[[list[Any]], T]) -> T:
        groups = list(self._start("read", self.steps.then(function)).values())
        combined = self.workers.submit(self.slots[0], "combine", partial(_combined, combine), groups)
        result: T = self.workers.gather([combined])[0]
        return result

    def kept(self) -> Self:
        return replace(self, steps=Steps(self.steps.name), groups=self._start("keep", self.steps))

    def shuffled(self, count: int, cut: Callable[[int, int, Any], Any], merge: Callable[[list[Any]], Any]) -> Self:
        """Return `count` partitions. The n-th is merged from ``cut(n, index, value)`` of each of these, in order."""
        from fusedmlp._dask.loading import consecutive_slots

        workers = self.workers
        slots = consecutive_slots((1,) * count, len(workers.addresses))
        groups, sources = {}, self.kept().groups
        for slot, members in _members(slots).items():
            for_slot = Steps(self.steps.name).then(partial(_cut, cut, members))
            pieces = [workers.submit(each, "cut", partial(_applied, for_slot), sources[each]) for each in sources]
            groups[slot] = workers.submit(slot, "merge", partial(_merged, merge, members), pieces)
        return replace(self, steps=Steps(self.steps.name), groups=groups, slots=slots)

    def _start(self, name: str, steps: Steps) -> dict[int, Result]:
        shared = self.workers.share(self.slots[0], steps)
        return {slot: self.workers.submit(slot, name, _applied, shared, group) for slot, group in self.groups.items()}


def _members(slots: list[int]) -> dict[int, list[int]]:
    """Return the partitions of each slot that has some."""
    members: dict[int, list[int]] = {}
    for index, slot in enumerate(slots):
        members.setdefault(slot, []).append(index)
    return members


def _grouped(indices: list[int], values: list[Any]) -> Group:
    return Group(zip(indices, values, strict=True))


def _applied(steps: Steps, group: Group) -> Group:
    """Give a refusal in place of its partition's result. Raised here, it would race with other workers' refusals."""
    results = Group()
    for index, value in group.items():
        try:
            result = value if isinstance(value, ArgumentError) else steps(index, value)
        except ArgumentError as error:
            return Group({index: ArgumentError(*error.args)})
        if result is not None:
            results[index] = result
    return results


def _joined(groups: list[Group]) -> dict[int, Any]:
    results = dict(sorted(item for group in groups for item in group.items()))
    for result in results.values():
        if isinstance(result, ArgumentError):
            raise ArgumentError(*result.args)  # Its own traceback would refer to it, and keep the rows on the workers.
    return results


def _combined(combine: Callable[[list[Any]], T], groups: list[Group]) -> T:
    return combine(list(_joined(groups).values()))


def _cut(cut: Callable[[int, int, Any], Any], numbers: list[int], index: int, value: Any) -> Group:
    return Group({number: cut(number, index, value) for number in numbers})


def _merged(merge: Callable[[list[Any]], Any], numbers: list[int], groups: list[Group]) -> Group:
    pieces = _joined(groups).values()
    return Group({number: merge([each[number] for each in pieces]) for number in numbers})

"""Partitions that lie on the workers of a cluster."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self, TypeVar

from fusedmlp._dask.partitions import Partition, Partitions, Step, Steps
from fusedmlp._dask.workers import Future, Workers, addresses_of
from fusedmlp._errors import ArgumentError

T = TypeVar("T")


class Group(dict[int, Any]):
    """One worker's values, by the numbers of their partitions."""

    def __sizeof__(self) -> int:
        """Tell Dask what it would cost to move them. It would count a plain dictionary from a sample."""
        from dask.sizeof import sizeof

        return sum(map(sizeof, self.values()))


@dataclass(frozen=True)
class PlacedPartitions(Partitions):
    """Each slot of `workers` holds a `Group`. A pass is one task for each, since Dask steals from busy workers."""

    workers: Workers
    groups: list[Future]
    members: list[list[int]]  # the partitions of each group

    @classmethod
    def load(cls, client: Any, steps: Steps, sources: list[Partition], lengths: tuple[int, ...] | None) -> Self:
        """Start computing lazy partitions. `lengths` are their rows, if those are known."""
        import dask

        addresses = addresses_of(client)
        members = _deal(lengths or (1,) * len(sources), len(addresses))
        holders = _holders(client, [source.X for source in sources])
        workers = Workers(client, _choose_workers(members, holders, addresses))
        grouped = dask.delayed(_grouped, name="fusedmlp-load")
        groups = [grouped(indices, *(part for index in indices for part in sources[index])) for indices in members]
        return cls(steps, workers, workers.compute(groups), members)

    def collect(self, function: Callable[[int, Any], T]) -> dict[int, T]:
        return _joined(self.workers.gather(self._start("read", self.steps.then(function))))

    def reduce(self, function: Step, combine: Callable[[list[Any]], T]) -> T:
        groups = self._start("read", self.steps.then(function))
        result: T = self.workers.gather([self.workers.submit(0, "combine", partial(_combined, combine), groups)])[0]
        return result

    def kept(self) -> Self:
        return replace(self, steps=Steps(self.steps.name), groups=self._start("keep", self.steps))

    def merged(self, slot: int, merge: Callable[[list[Any]], Any]) -> Future:
        """Start making one value from all the values of a worker, on that worker."""
        return self.workers.submit(slot, "merge", partial(_merged, self.steps, merge), self.groups[slot])

    def _start(self, name: str, steps: Steps) -> list[Future]:
        shared = self.workers.share(steps)
        return [self.workers.submit(slot, name, _applied, shared, group) for slot, group in enumerate(self.groups)]


def _holders(client: Any, partitions: list[Any]) -> list[str | None]:
    """Return the worker that holds each partition, or what it is made from, if the user has persisted that."""
    from distributed import futures_of, wait

    if not (persisted := futures_of(partitions[0])):  # Every partition carries the whole graph.
        return [None] * len(partitions)
    wait(persisted)
    holders = {key: min(addresses) for key, addresses in client.who_has(persisted).items() if addresses}
    inputs = [sorted(each.dask.cull({each.key}).keys() & holders.keys(), key=str) for each in partitions]
    uses = Counter(key for keys in inputs for key in keys)
    # What every partition uses, such as the columns' means, says nothing about where one belongs.
    own = [[key for key in keys if uses[key] < max(len(partitions), 2)] for keys in inputs]
    return [holders[min(keys, key=uses.__getitem__)] if keys else None for keys in own]


def _deal(lengths: tuple[int, ...], workers: int) -> list[list[int]]:
    """Give each partition, longest first, to the group with the fewest rows.

    Where the partitions lie plays no part, since Dask decides that by timings and a result must not depend on them.
    """
    groups: list[list[int]] = [[] for _ in range(workers)]
    rows = [0] * workers
    for index in sorted(range(len(lengths)), key=lambda index: -lengths[index]):
        emptiest = rows.index(min(rows))
        groups[emptiest].append(index)
        rows[emptiest] += lengths[index]
    return sorted(sorted(group) for group in groups if group)


def _choose_workers(groups: list[list[int]], holders: list[str | None], addresses: list[str]) -> list[str]:
    """Return a worker for each group, if possible the one that holds the most of it already."""
    held = Counter((slot, holders[index]) for slot, group in enumerate(groups) for index in group)
    free = list(addresses)
    chosen: dict[int, str] = {}
    for (slot, address), _ in held.most_common():
        if slot not in chosen and address in free:
            chosen[slot] = free.pop(free.index(address))
    return [chosen.get(slot) or free.pop(0) for slot in range(len(groups))]


def _grouped(indices: list[int], *parts: Any) -> Group:
    return Group(zip(indices, map(Partition, parts[0::3], parts[1::3], parts[2::3]), strict=True))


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
            raise result
    return results


def _combined(combine: Callable[[list[Any]], T], groups: list[Group]) -> T:
    return combine(list(_joined(groups).values()))


def _merged(steps: Steps, merge: Callable[[list[Any]], Any], group: Group) -> Any:
    return _combined(merge, [_applied(steps, group)])

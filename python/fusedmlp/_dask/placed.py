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

        by_worker = _assign(addresses_of(client), _holders(client, [source.X for source in sources]), lengths)
        workers = Workers(client, list(by_worker))
        groups = []
        for slot, indices in enumerate(by_worker.values()):
            parts = [part for index in indices for part in sources[index]]
            groups.append(workers.compute(slot, dask.delayed(_grouped, name="fusedmlp-load")(indices, *parts)))
        return cls(steps, workers, groups, list(by_worker.values()))

    def collect(self, function: Callable[[int, Any], T]) -> dict[int, T]:
        return _joined(self.workers.gather(self.map(function).by_worker("read", _unless_refused)))

    def reduce(self, function: Step, combine: Callable[[list[Any]], T]) -> T:
        groups = self.map(function).by_worker("read", _unless_refused)
        result: T = self.workers.gather([self.workers.submit(0, "combine", partial(_combined, combine), groups)])[0]
        return result

    def kept(self) -> Self:
        return replace(self, steps=Steps(self.steps.name), groups=self.by_worker("keep", _applied))

    def merged(self, slot: int, merge: Callable[[list[Any]], Any]) -> Future:
        """Start making one value from all the values of a worker, on that worker."""
        return self.workers.submit(slot, "merge", partial(_merged, self.steps, merge), self.groups[slot])

    def by_worker(self, name: str, function: Callable[[Steps, Group], Any]) -> list[Future]:
        """Start a task on each group."""
        steps = self.workers.share(self.steps)
        return [self.workers.submit(slot, name, function, steps, group) for slot, group in enumerate(self.groups)]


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


def _assign(addresses: list[str], holders: list[str | None], lengths: tuple[int, ...] | None) -> dict[str, list[int]]:
    """Leave each partition with its holder, and deal out the others, longest first, to the worker with fewest rows."""
    lengths = lengths or (1,) * len(holders)
    groups: dict[str, list[int]] = {address: [] for address in addresses}
    rows = dict.fromkeys(addresses, 0)
    for index in sorted(range(len(holders)), key=lambda index: (holders[index] not in rows, -lengths[index])):
        holder = holders[index]
        address = holder if holder in rows else min(rows, key=rows.__getitem__)
        groups[address].append(index)
        rows[address] += lengths[index]
    # Ordering by partition keeps the workers' addresses from having any effect on a result.
    ordered = sorted((sorted(indices), address) for address, indices in groups.items() if indices)
    return {address: indices for indices, address in ordered}


def _grouped(indices: list[int], *parts: Any) -> Group:
    return Group(zip(indices, map(Partition, parts[0::3], parts[1::3], parts[2::3]), strict=True))


def _applied(steps: Steps, group: Group) -> Group:
    results = ((index, steps(index, value)) for index, value in group.items())
    return Group((index, result) for index, result in results if result is not None)


def _unless_refused(steps: Steps, group: Group) -> Group:
    """Return a refusal in place of its partition's result. Raised here, it would race with other workers' refusals."""
    results = Group()
    for index, value in group.items():
        try:
            results.update(_applied(steps, Group({index: value})))
        except ArgumentError as error:
            return Group({index: ArgumentError(*error.args)})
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
    return merge(list(_applied(steps, group).values()))

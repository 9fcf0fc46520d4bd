"""Partitions that this process computes one at a time, since there is no cluster."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeVar

from fusedmlp._dask.partitions import Partition, Partitions, Step, Steps

T = TypeVar("T")

MOST_CACHED_BYTES = 256 << 20


@dataclass
class _Cache:
    """Keeps the partitions of a small data set, which would take longer to compute again than to train on."""

    partitions: dict[int, Any] = field(default_factory=dict)
    bytes_seen: int = 0

    def offer(self, index: int, partition: Partition) -> None:
        from dask.sizeof import sizeof

        self.bytes_seen += sum(map(sizeof, partition))
        self.partitions[index] = partition
        if self.bytes_seen > MOST_CACHED_BYTES:
            self.partitions.clear()


@dataclass(frozen=True)
class StreamedPartitions(Partitions):
    """`sources` are the lazy partitions."""

    sources: list[Partition]
    scheduler: str | None  # None for the user's choice
    cache: _Cache = field(default_factory=_Cache)

    @property
    def is_in_memory(self) -> bool:
        """Whether every partition has been read, and they were small enough to keep."""
        return len(self.cache.partitions) == len(self.sources)

    def read(self, index: int) -> Any:
        """Return one partition's value."""
        import dask

        if index in self.cache.partitions:
            return self.steps(index, self.cache.partitions[index])
        partition = Partition(*dask.compute(*self.sources[index], scheduler=self.scheduler))
        self.cache.offer(index, partition)
        return self.steps(index, partition)

    def collect(self, function: Callable[[int, Any], T]) -> dict[int, T]:
        results = map(self.map(function).read, range(len(self.sources)))
        return {index: result for index, result in enumerate(results) if result is not None}

    def reduce(self, function: Step, combine: Callable[[list[Any]], T]) -> T:
        return combine(list(self.collect(function).values()))

    def kept(self) -> Self:
        if not self.is_in_memory:
            return self
        values = {index: self.read(index) for index in range(len(self.sources))}
        return replace(self, steps=Steps(self.steps.name), cache=_Cache(values))

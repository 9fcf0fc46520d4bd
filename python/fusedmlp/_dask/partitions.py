"""A data set in partitions, to which functions are applied where the partitions lie."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self, TypeVar

from fusedmlp._dask.collections import in_partition
from fusedmlp._errors import ArgumentError

T = TypeVar("T")
Step = Callable[[int, Any], Any]  # takes a partition's number and its value


class Partition(NamedTuple):
    """Some rows as the user gave them."""

    X: Any
    y: Any
    sample_weight: Any


@dataclass(frozen=True)
class Steps:
    """The functions through which each partition goes, in order."""

    name: str  # of X, for messages
    functions: tuple[Step, ...] = ()

    def then(self, function: Step) -> "Steps":
        """Add a function at the end."""
        return Steps(self.name, (*self.functions, function))

    def __call__(self, index: int, value: Any) -> Any:
        """Return the last function's result, or None if the partition has no rows or a function leaves none."""
        if isinstance(value, Partition) and _is_empty(value):
            return None
        try:
            for function in self.functions:
                value = None if value is None else function(index, value)
        except ArgumentError as error:
            raise ArgumentError(in_partition(self.name, index, error)) from None
        return value


def require_rows(name: str, count: int) -> None:
    """Refuse a collection, given its number of rows or of partitions that have some."""
    if not count:
        raise ArgumentError(f"{name} has no rows: all its partitions are empty. Pass at least one.")


def _is_empty(partition: Partition) -> bool:
    shapes = ((len(part),) if isinstance(part, list) else getattr(part, "shape", ()) for part in partition)
    return not any(shape and shape[0] for shape in shapes)


@dataclass(frozen=True)
class Partitions(ABC):
    """Each value starts as a `Partition`. Functions never see one that has no rows."""

    steps: Steps

    def map(self, function: Step) -> Self:
        """Return the partitions of a function's results. It runs anew whenever they are used."""
        return replace(self, steps=self.steps.then(function))

    @abstractmethod
    def collect(self, function: Callable[[int, Any], T]) -> dict[int, T]:
        """Bring a function's results to this process, in the order of the partitions. They must not hold rows."""

    @abstractmethod
    def reduce(self, function: Step, combine: Callable[[list[Any]], T]) -> T:
        """Bring a function's results together on one worker, and return what `combine` makes of them there."""

    @abstractmethod
    def kept(self) -> Self:
        """Return the same partitions, computed once and for all if there is room for that."""

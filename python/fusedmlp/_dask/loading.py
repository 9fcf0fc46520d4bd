"""Choosing the worker of each partition, and computing it there.

The part of the user's graph that only one partition needs runs inside one task of ours. Left to Dask, it could run on
any worker, and take a persisted partition with it.
"""

import itertools
from collections import Counter
from functools import partial
from typing import Any, NamedTuple

import dask.core
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import DataNode, GraphNode, Task
from distributed import Future, futures_of, wait

from fusedmlp._dask.partitions import Partition
from fusedmlp._dask.workers import Graph, Output, Result, Workers

Key = Any  # of a task
Tasks = dict[Key, Any]

_SHARED = -1  # in place of the number of the only partition that needs a task


class Loaded(NamedTuple):
    """The slot and the value of each partition."""

    workers: Workers
    slots: list[int]
    results: list[Result]


def load(client: Any, sources: list[Partition], lengths: tuple[int, ...] | None) -> Loaded:
    """Start computing lazy partitions. `lengths` are their rows, if those are known."""
    graphs = [part.dask for source in sources for part in source if isinstance(part, Delayed)]
    graph = HighLevelGraph.merge(*{id(each): each for each in graphs}.values())
    tasks = graph.to_dict()
    persisted = {future.key: future for future in futures_of(tasks)}
    tasks |= persisted
    needs = {key: _dependencies(tasks, key) for key in tasks if key not in persisted}
    # A graph may name a future by its key alone. The scheduler knows whether that still has a value.
    persisted |= Graph({}, list(set().union(*needs.values()) - tasks.keys())).start(client)

    wanted = [[part.key for part in source if isinstance(part, Delayed)] for source in sources]
    own: list[Tasks] = [{} for _ in sources]
    if not _needs_the_scheduler(graph):
        for key, owner in _owners(needs, wanted).items():
            if owner != _SHARED:
                own[owner][key] = tasks[key]
    inputs = [_inputs(needs, *each) for each in zip(own, wanted, strict=True)]
    others = {key for keys in inputs for key in keys} - persisted.keys()
    rest = Graph(graph.cull(others), list(others))
    futures = rest.start(client) | persisted

    inputs_of_X = [_inputs(needs, mine, [source.X.key]) for mine, source in zip(own, sources, strict=True)]
    holders = _holders(client, inputs_of_X, futures)
    workers = Workers(client)
    slots = consecutive_slots(lengths or (1,) * len(sources), len(workers.addresses))
    results = []
    for index, source in enumerate(sources):
        if held := [slot for slot, address in enumerate(workers.addresses) if address in holders[index]]:
            slots[index] = slots[index] if slots[index] in held else held[index % len(held)]
        parts = [part.key if isinstance(part, Delayed) else None for part in source]
        constants = [None if isinstance(part, Delayed) else part for part in source]
        compute = partial(_computed, own[index], parts, constants, inputs[index])
        values = [Output(rest, key) if key in others else persisted[key] for key in inputs[index]]
        results.append(workers.submit(slots[index], "load", compute, values))
    return Loaded(workers, slots, results)


def consecutive_slots(lengths: tuple[int, ...], workers: int) -> list[int]:
    """Give each worker a run of partitions with an even share of the rows, so that a model seldom has to move."""
    middles = (2 * end - length for end, length in zip(itertools.accumulate(lengths), lengths, strict=True))
    total = 2 * sum(lengths) + 1
    return [middle * workers // total for middle in middles]


def _dependencies(tasks: Tasks, key: Key) -> set[Key]:
    task = tasks[key]
    return set(task.dependencies if isinstance(task, GraphNode) else dask.core.get_dependencies(tasks, key))


def _needs_the_scheduler(graph: HighLevelGraph) -> bool:
    """Tell whether some task has annotations, or is of a kind that the scheduler treats specially, as in a shuffle."""
    is_special = (isinstance(task, Task) and type(task).__module__ != Task.__module__ for task in graph.values())
    return any(layer.annotations for layer in graph.layers.values()) or any(is_special)


def _owners(needs: dict[Key, set[Key]], wanted: list[list[Key]]) -> dict[Key, int]:
    """Return the partition that needs each task, or `_SHARED`."""
    owners: dict[Key, int] = {}
    pending = [(key, index) for index, keys in enumerate(wanted) for key in keys]
    while pending:
        key, owner = pending.pop()
        if key in needs and owners.get(key) not in (owner, _SHARED):
            owners[key] = _SHARED if key in owners else owner
            pending += [(each, owners[key]) for each in needs[key]]
    return owners


def _inputs(needs: dict[Key, set[Key]], own: Tasks, wanted: list[Key]) -> list[Key]:
    """Return what a partition's own tasks must be given, to compute the wanted keys."""
    seen, pending = set(), list(wanted)
    while pending:
        if (key := pending.pop()) not in seen:
            seen.add(key)
            pending += needs[key] if key in own else ()
    return sorted(seen - own.keys(), key=str)


def _holders(client: Any, inputs: list[list[Key]], futures: dict[Key, Future]) -> list[list[str]]:
    """Return the workers that hold what each partition is made from."""
    uses = Counter(key for keys in inputs for key in keys)
    # What every partition uses, such as the columns' means, says nothing about where one belongs.
    telling = [[key for key in keys if uses[key] < max(len(inputs), 2)] for keys in inputs]
    chosen = {index: futures[min(keys, key=uses.__getitem__)] for index, keys in enumerate(telling) if keys}
    wait(list(chosen.values()))
    holders = client.who_has(list(chosen.values())) if chosen else {}
    return [holders.get(chosen[index].key, []) if index in chosen else [] for index in range(len(inputs))]


def _computed(tasks: Tasks, parts: list[Key], constants: list[Any], keys: list[Key], values: list[Any]) -> Partition:
    given = {key: DataNode(key, value) for key, value in zip(keys, values, strict=True)}
    lazy = [key for key in parts if key is not None]
    found = dict(zip(lazy, dask.core.get(tasks | given, lazy), strict=True))
    return Partition(*map(found.get, parts, constants))

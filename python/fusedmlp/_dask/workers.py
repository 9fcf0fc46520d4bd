"""Running tasks on chosen workers of a cluster, and running them again elsewhere if a worker is lost.

Dask moves a task that merely prefers a worker to an idle one, and the task's rows with it. So each task here is bound
to its worker. Dask would then wait for ever for a dead one, which is why each result keeps the means to make it again.
"""

import sys
import uuid
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from fusedmlp._utils.dask import is_in_task

Future = Any  # distributed's

_SECONDS_BETWEEN_CHECKS = 0.5


def current_client() -> Any:
    """Return the current Dask client, or None. Inside a task there is none, since waiting there could deadlock."""
    if "distributed" not in sys.modules or is_in_task():
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def threads_by_worker(client: Any) -> dict[str, int]:
    """Return the threads of each worker, in the order of their addresses, once there is a worker."""
    while not (threads := client.nthreads()):
        client.submit(int, pure=False).result()  # An adaptive cluster starts a worker only when it has a task.
    return dict(sorted(threads.items()))


@dataclass(frozen=True, eq=False)
class Graph:
    """Part of a user's graph, which Dask runs wherever it likes."""

    tasks: Any
    keys: list[Any]  # that are wanted
    futures: WeakValueDictionary[Any, Future] = field(default_factory=WeakValueDictionary)

    def start(self, client: Any) -> dict[Any, Future]:
        """Return a future for each key. While the caller holds them, they are not started again."""
        if len(futures := dict(self.futures)) < len(self.keys):
            futures = dict(zip(self.keys, client.get(self.tasks, self.keys, sync=False), strict=True))
            self.futures.update(futures)
        return futures


class Output(NamedTuple):
    """An argument that stands for the value of one of a graph's keys."""

    graph: Graph
    key: Any


@dataclass(frozen=True, eq=False)
class _Call:
    """How to make a result. It holds the calls of its arguments, and so keeps none of their values in memory."""

    slot: int
    name: str
    function: Callable[..., Any]
    arguments: list[Any]


@dataclass(eq=False)
class Result:
    """The value of a task, which stays on its worker for as long as this object lives."""

    call: _Call
    future: Future


class Workers:
    """A numbered slot for each worker that a client has at the start. A lost worker's slot passes to another."""

    def __init__(self, client: Any) -> None:
        self._client = client
        self._threads = threads_by_worker(client)
        self.addresses = list(self._threads)  # by slot
        self._results: WeakValueDictionary[_Call, Result] = WeakValueDictionary()

    def threads(self, slot: int) -> int:
        """Return how many tasks a slot's worker runs at once."""
        return self._threads[self.addresses[slot]]

    def submit(self, slot: int, name: str, function: Callable[..., Any], *arguments: Any) -> Result:
        """Start a task. An argument may be a future, a `Result`, an `Output`, or a list of those."""
        call = _Call(slot, name, function, _replaced(list(arguments), Result, lambda result: result.call))
        self._results[call] = result = Result(call, self._start(call, {}))
        return result

    def share(self, slot: int, value: Any) -> Result:
        """Send a value to one worker, from which the others fetch it. Unlike scattered data, it cannot be lost."""
        return self.submit(slot, "share", partial(_same, value))

    def gather(self, results: Sequence[Result]) -> list[Any]:
        """Wait for values."""
        import dask

        losses = 0
        # A worker may die as late as when its value is being fetched, so another thread waits for that too.
        with ThreadPoolExecutor(1) as thread:
            while True:
                futures = [result.future for result in results]
                values = thread.submit(self._client.gather, futures)
                try:
                    while not wait([values], _SECONDS_BETWEEN_CHECKS).done and not (lost := self._lost()):
                        pass
                finally:
                    # This frees the thread. It also makes the client forget an error, whose traceback holds results.
                    if not (is_done := values.done()) or values.exception():
                        self._client.cancel(futures)
                if is_done:
                    return list(values.result())
                losses += not lost.isdisjoint(self.addresses)
                if losses > dask.config.get("distributed.scheduler.allowed-failures"):
                    raise RuntimeError(
                        f"{losses} Dask workers in a row died during one step of this call. See their logs: they may "
                        "lack the memory for their partitions."
                    )
                self.replace_lost()

    def replace_lost(self) -> None:
        """Give the slots of workers that have left to others, and start again whatever was lost with them."""
        before, self._threads = self._threads, threads_by_worker(self._client)
        self.addresses = spread_slots(self.addresses, list(self._threads))
        results = list(self._results.values())
        if before.keys() <= self._threads.keys() and not any(result.future.cancelled() for result in results):
            return
        finished = {result.call: result.future for result in results if result.future.status == "finished"}
        holders = self._client.who_has(list(finished.values()))
        started = {call: future for call, future in finished.items() if holders.get(future.key)}
        self._results.clear()
        for result in results:
            result.future = self._start(result.call, started)
        self._results.update((result.call, result) for result in results)

    def _lost(self) -> set[str]:
        return set(self._threads).difference(self._client.nthreads())

    def _start(self, call: _Call, started: dict[Any, Any]) -> Future:
        """Start a call, and whatever it needs that is not under way. A chain of calls may be too long for recursion."""
        pending = [call]

        def future_of(source: _Call | Output) -> Future | None:
            if isinstance(source, Output):
                if source.graph not in started:
                    started[source.graph] = source.graph.start(self._client)
                return started[source.graph][source.key]
            if source in self._results:
                return self._results[source].future
            if source not in started:
                pending.append(source)
            return started.get(source)

        while pending:
            if (last := pending[-1]) in started:
                pending.pop()
                continue
            arguments = _replaced(last.arguments, _Call | Output, future_of)
            if pending[-1] is last:
                worker = self.addresses[last.slot]
                started[last] = _submit(self._client, last.name, last.function, *arguments, workers=[worker])
        return started[call]


def spread_slots(addresses: list[str], live: list[str]) -> list[str]:
    """Give each slot whose worker has left, or has too many slots, to the live worker with the fewest."""
    addresses = addresses.copy()
    slots = Counter(dict.fromkeys(live, 0))
    slots.update(address for address in addresses if address in slots)
    for slot, address in reversed(list(enumerate(addresses))):
        idlest = min(slots, key=slots.__getitem__)
        if address in slots and slots[address] <= slots[idlest] + 1:
            continue
        if address in slots:
            slots[address] -= 1
        slots[idlest] += 1
        addresses[slot] = idlest
    return addresses


def shared_by(backend: Any, value: Any) -> Any:
    """Return a large argument for the tasks of a joblib backend. Dask's would scatter it, and lose it with a worker."""
    if "distributed" in sys.modules and isinstance(getattr(backend, "client", None), sys.modules["distributed"].Client):
        return _submit(backend.client, "share", partial(_same, value))
    return value


def _submit(client: Any, name: str, function: Callable[..., Any], *arguments: Any, **options: Any) -> Future:
    import dask

    # Dask would take a large model for data that should have been loaded on the workers.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": sys.maxsize}):
        return client.submit(function, *arguments, key=f"fusedmlp-{name}-{uuid.uuid4().hex}", **options)


def _replaced(value: Any, kind: Any, replacement: Callable[[Any], Any]) -> Any:
    if type(value) is list:
        return [_replaced(item, kind, replacement) for item in value]
    return replacement(value) if isinstance(value, kind) else value


def _same(value: Any) -> Any:
    return value

"""The workers of a cluster, each of which has a numbered slot for the length of a call."""

import sys
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

Future = Any  # distributed's

_SECONDS_BETWEEN_CHECKS = 2.0


def is_in_task() -> bool:
    """Tell whether a Dask worker is running this code."""
    try:
        return "distributed" in sys.modules and sys.modules["distributed"].get_worker() is not None
    except ValueError:
        return False


def current_client() -> Any:
    """Return the current Dask client, or None. Inside a task there is none, since waiting there could deadlock."""
    if "distributed" not in sys.modules or is_in_task():
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def addresses_of(client: Any) -> list[str]:
    """Return the workers' addresses, once there is a worker."""
    while not (addresses := sorted(client.nthreads())):
        client.submit(int, pure=False).result()  # An adaptive cluster starts a worker only when it has a task.
    return addresses


class Workers:
    """Sends each task to the worker of a slot. If that one dies, Dask runs the task, and all it needs, on another."""

    def __init__(self, client: Any, addresses: list[str]) -> None:
        self._client = client
        self._addresses = addresses  # by slot

    def submit(self, slot: int, name: str, function: Callable[..., Any], *arguments: Any) -> Future:
        """Start a task, whose arguments may be futures or lists of them."""
        key = f"fusedmlp-{name}-{uuid.uuid4().hex}"
        return self._client.submit(
            function, *arguments, key=key, workers=[self._addresses[slot]], allow_other_workers=True
        )

    def compute(self, delayed: Sequence[Any]) -> list[Future]:
        """Start a `Delayed` for each slot. A task that only one of them needs runs on that slot's worker."""
        import dask

        needs = [each.dask.cull({each.key}).keys() for each in delayed]
        uses = Counter(key for keys in needs for key in keys)
        places = {key: [self._addresses[slot]] for slot, keys in enumerate(needs) for key in keys if uses[key] == 1}
        with dask.annotate(workers=defaultdict(list, places).__getitem__, allow_other_workers=True):
            return list(self._client.compute(delayed))

    def share(self, value: Any) -> Future:
        """Send a value to one worker, from which the others fetch it. Unlike scattered data, it cannot be lost."""
        return _share(partial(self.submit, 0, "share"), value)

    def gather(self, futures: Sequence[Future]) -> list[Any]:
        """Wait for results."""
        from distributed import wait

        while True:
            try:
                wait(futures, timeout=_SECONDS_BETWEEN_CHECKS)
            except TimeoutError:
                self._client.run_on_scheduler(_schedule_stranded_tasks)
            else:
                return list(self._client.gather(futures))

    def replace_lost(self) -> None:
        """Give each slot whose worker has left, or has another slot too, to the worker with the fewest."""
        slots = Counter(dict.fromkeys(addresses_of(self._client), 0))
        slots.update(address for address in self._addresses if address in slots)
        for slot, address in reversed(list(enumerate(self._addresses))):
            idlest = min(slots, key=slots.__getitem__)
            if address in slots and slots[address] <= slots[idlest] + 1:
                continue
            if address in slots:
                slots[address] -= 1
            slots[idlest] += 1
            self._addresses[slot] = idlest


def shared_by(backend: Any, value: Any) -> Any:
    """Return a large argument for the tasks of a joblib backend. Dask's would scatter it, and lose it with a worker."""
    if "distributed" in sys.modules and isinstance(getattr(backend, "client", None), sys.modules["distributed"].Client):
        return _share(partial(backend.client.submit, key=f"fusedmlp-share-{uuid.uuid4().hex}"), value)
    return value


def _share(submit: Callable[..., Future], value: Any) -> Future:
    import dask

    # Dask would take a large model for data that should have been loaded on the workers.
    with dask.config.set({"distributed.admin.large-graph-warning-threshold": sys.maxsize}):
        return submit(partial(_same, value))


def _schedule_stranded_tasks(dask_scheduler: Any) -> None:
    """Once a cluster has had no workers, Dask never gives a newcomer the tasks that merely prefer a dead one."""
    if stranded := [task.key for task in dask_scheduler.unrunnable if task.loose_restrictions]:
        dask_scheduler.transitions(dict.fromkeys(stranded, "processing"), f"fusedmlp-{uuid.uuid4().hex}")


def _same(value: Any) -> Any:
    return value

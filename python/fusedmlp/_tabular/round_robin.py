"""Round-robin scheduling, which keeps a few cores equally busy with any number of trainings."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from threading import Event

from fusedmlp import _devices

_SLICE_SECONDS = 0.02  # much longer than it takes to refill a core's cache, and much shorter than a fit
_WAKE_SECONDS = 0.1


def run_round_robin(
    jobs: Sequence[Iterator[None]], workers: int, stop: Event, meanwhile: Callable[[], None], device: str
) -> None:
    """Run every job to its end on this many threads, while this one calls `meanwhile` and can be interrupted.

    After an error, `stop` is set, which a job should check if it seldom yields.
    """
    waiting = deque(jobs)

    def work() -> None:
        while not stop.is_set():
            try:
                job = waiting.popleft()
            except IndexError:
                return
            end = time.perf_counter() + _SLICE_SECONDS
            for _ in job:
                if time.perf_counter() > end:
                    waiting.append(job)
                    break

    with ThreadPoolExecutor(workers, "fusedmlp", _devices.thread_initializer(device)) as pool:
        try:
            running = {pool.submit(work) for _ in range(workers)}
            while running:
                done, running = wait(running, _WAKE_SECONDS, FIRST_EXCEPTION)
                for future in done:
                    future.result()
                meanwhile()
        except BaseException:
            stop.set()
            raise

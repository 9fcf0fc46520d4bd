"""Sharing a few cores evenly among trainings, however their numbers divide."""

import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from threading import Event

from fusedmlp import _devices

_TURN_SECONDS = 0.02  # long beside refilling a core's cache, and short beside a fit
_WAKE_SECONDS = 0.1


def take_turns(
    jobs: Sequence[Iterator[None]], workers: int, stop: Event, meanwhile: Callable[[], None], device: str
) -> None:
    """Run every job to its end on this many threads, while this one calls `meanwhile` and hears Ctrl-C.

    After an error, `stop` is set, which a job should heed if it yields seldom. On a GPU, the jobs use this thread's
    current stream.
    """
    waiting = deque(jobs)
    gpu = _devices.find_gpu(device)
    use_callers_stream = gpu.lend_stream() if gpu else None

    def work() -> None:
        if use_callers_stream:
            use_callers_stream()
        while not stop.is_set():
            try:
                job = waiting.popleft()
            except IndexError:
                return
            end = time.monotonic() + _TURN_SECONDS
            for _ in job:
                if time.monotonic() > end:
                    waiting.append(job)
                    break

    with ThreadPoolExecutor(workers, "fusedmlp") as pool:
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

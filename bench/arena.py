"""Timing several calls in alternating rounds, since a shared machine's speed drifts by the second."""

import os
import random
import time
from dataclasses import dataclass, field
from typing import Any

from worker import Worker

_LEAST_ROUNDS = 3
_FAR_BEHIND = 1.25  # times the best round of the fastest peer
_LEAST_ROUND_SECONDS = 0.015
# With too few cores, the libraries' spinning threads make each other many times slower.
_SET_UP_AT_ONCE = max(len(os.sched_getaffinity(0)) // 2, 1)


@dataclass(frozen=True)
class Entry:
    """A function in `contenders` that sets up a call, its arguments, and the name of the process that runs it."""

    process: str
    path: str
    keywords: dict[str, Any] = field(default_factory=dict)


@dataclass
class Timing:
    """Round i of one entry is next in time to round i of the others. A slow entry drops out early."""

    first_result: Any
    seconds: list[float] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)


class Arena:
    """Keeps the processes from one contest to the next."""

    def __init__(self, pythons: dict[str, str]) -> None:
        self._pythons, self._workers = pythons, dict[str, Worker]()

    def worker(self, process: str) -> Worker:
        """Return the process of this name, which is confined to one core if the name says so."""
        if process not in self._workers:
            python = {"python": self._pythons[process]} if process in self._pythons else {}
            self._workers[process] = Worker(**python, one_core=process.endswith("on one core"))
        return self._workers[process]

    def contest(
        self, entries: dict[str, Entry], rounds: int, seconds: float, ours: str | None = None
    ) -> dict[str, Timing | RuntimeError]:
        """Time the entries for this many rounds, though after the first three for only so many seconds.

        If `ours` names an entry, the others are its peers, and those far behind the fastest run only the first three.
        An entry that fails gives its error.
        """
        outcomes = self._set_up(entries)
        shuffler = random.Random(0)
        for index in range(rounds):
            timings = {label: outcome for label, outcome in outcomes.items() if isinstance(outcome, Timing)}
            if index == _LEAST_ROUNDS:
                end = time.perf_counter() + seconds
                remaining = _still_in_the_race(timings, ours) if ours else set(timings)
            if index >= _LEAST_ROUNDS:
                if time.perf_counter() > end:
                    break
                timings = {label: timing for label, timing in timings.items() if label in remaining}
            for label in shuffler.sample(list(timings), len(timings)):
                process = entries[label].process
                try:
                    self._time(self.worker(process), label, timings[label])
                except RuntimeError as error:
                    outcomes[label] = error
                    self._dismiss(process)
        return outcomes

    def _time(self, worker: Worker, label: str, timing: Timing) -> None:
        if not timing.seconds:
            worker.ask("calibrate", label, _LEAST_ROUND_SECONDS)
        seconds, result = worker.ask("time", label)
        timing.seconds.append(seconds)
        timing.results.append(result)

    def _dismiss(self, process: str) -> None:
        """Let the next contest have a new process, since an error on a GPU may be for good."""
        self._workers.pop(process).close()

    def _set_up(self, entries: dict[str, Entry]) -> dict[str, Timing | RuntimeError]:
        """Let several processes compile at once, if there are the cores for it."""
        by_process: dict[str, dict[str, Any]] = {}
        for label, entry in entries.items():
            by_process.setdefault(entry.process, {})[label] = entry.path, entry.keywords
        outcomes: dict[str, Timing | RuntimeError] = {}
        processes = list(by_process)
        for first in range(0, len(processes), _SET_UP_AT_ONCE):
            together = processes[first : first + _SET_UP_AT_ONCE]
            for process in together:
                self.worker(process).send("set_up", by_process[process])
            for process in together:
                try:
                    outcomes |= {label: Timing(result) for label, result in self.worker(process).receive().items()}
                except RuntimeError as error:
                    outcomes |= dict.fromkeys(by_process[process], error)
                    self._dismiss(process)
        return outcomes

    def close(self) -> None:
        """End the processes."""
        for worker in self._workers.values():
            worker.close()


def _still_in_the_race(timings: dict[str, Timing], ours: str) -> set[str]:
    peers = {label: min(timing.seconds) for label, timing in timings.items() if label != ours}
    return {ours} | {label for label, seconds in peers.items() if seconds <= _FAR_BEHIND * min(peers.values())}

"""Timing several calls in alternating rounds, since a shared machine's speed drifts by the second."""

import random
from dataclasses import dataclass, field
from typing import Any

from worker import Worker

_LEAST_ROUNDS = 3
_LEAST_ROUND_SECONDS = 0.015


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

    def contest(self, entries: dict[str, Entry], rounds: int, seconds_each: float) -> dict[str, Timing | RuntimeError]:
        """Time every entry for this many rounds, or until it has had its seconds. One that fails gives its error."""
        outcomes = self._set_up(entries)
        shuffler = random.Random(0)
        for index in range(rounds):
            for label in shuffler.sample(list(outcomes), len(outcomes)):
                timing, process = outcomes[label], entries[label].process
                if isinstance(timing, Timing) and (index < _LEAST_ROUNDS or sum(timing.seconds) < seconds_each):
                    try:
                        self._time(self.worker(process), label, timing)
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
        """Let all the processes compile at once."""
        by_process: dict[str, dict[str, Any]] = {}
        for label, entry in entries.items():
            by_process.setdefault(entry.process, {})[label] = entry.path, entry.keywords
        for process, own in by_process.items():
            self.worker(process).send("set_up", own)
        outcomes: dict[str, Timing | RuntimeError] = {}
        for process, own in by_process.items():
            try:
                outcomes |= {label: Timing(result) for label, result in self.worker(process).receive().items()}
            except RuntimeError as error:
                outcomes |= dict.fromkeys(own, error)
                self._dismiss(process)
        return outcomes

    def close(self) -> None:
        """End the processes."""
        for worker in self._workers.values():
            worker.close()

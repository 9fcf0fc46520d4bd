"""Each library trains in a process of its own, so that no two share a thread pool or a floating-point mode."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from typing import Self

from contenders import CONTENDERS, Case, Epoch

_epochs: list[Epoch] = []  # in the child, its one contender


def _set_up(library: str, case: Case) -> None:
    _epochs.append(CONTENDERS[library](case))


def _run_epoch() -> float:
    return _epochs[0]()


class Worker:
    """A context that holds a library ready to train, compiled and warmed up by one epoch."""

    def __init__(self, library: str, case: Case) -> None:
        self.losses: list[float] = []
        self._process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_up, (library, case))

    def __enter__(self) -> Self:
        self.epoch()
        return self

    def epoch(self) -> None:
        """Run an epoch and wait for its loss."""
        self.losses.append(self._process.submit(_run_epoch).result())

    def __exit__(self, *error: object) -> None:
        self._process.shutdown()

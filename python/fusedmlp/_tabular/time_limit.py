"""The time limit of a tabular fit, which counts from the call."""

import time
from collections.abc import Iterable, Iterator
from typing import NoReturn

from fusedmlp._errors import ArgumentError
from fusedmlp._utils.typing import Array

_GRACE = 0.1  # of the limit


class TimeLimit:
    """A number of seconds from now, which may be infinite."""

    def __init__(self, seconds: float) -> None:
        start = time.perf_counter()
        self.seconds = seconds
        self.deadline = start + seconds  # what the work is planned to end by
        self.cutoff = start + (1 + _GRACE) * seconds  # A late member may train until then, so as not to be lost.

    def check(self) -> None:
        """Refuse to go on preparing the table once the time is up."""
        if time.perf_counter() >= self.deadline:
            self.refuse("it ran out while the table was being read")

    def watch(self, vectors: Iterable[Array]) -> Iterator[Array]:
        """Yield a table's vectors, with a check before each."""
        for vector in vectors:
            self.check()
            yield vector

    def refuse(self, reason: str) -> NoReturn:
        """Raise the error for a limit in which nothing can be learnt."""
        raise ArgumentError(
            f"time_limit={self.seconds:g} is too short to learn anything: {reason}. "
            "Allow more seconds, or fit on a sample of the rows."
        )

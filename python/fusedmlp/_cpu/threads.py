"""How many threads a piece of work gets, and the pools that they come from."""

import weakref

from fusedmlp._native.runtime import MAX_THREADS, Pool
from fusedmlp._utils import machine

# Multiply-adds for which one more thread pays. Training keeps its threads spinning from step to step;
# a single call may have to wake them.
WORK_PER_THREAD_IN_A_STEP = 300_000
WORK_PER_THREAD_IN_A_CALL = 1_100_000

_ALONE = Pool()  # with one thread a pool has no state, so every caller can share this
ALONE = _ALONE.team
_idle: list[tuple[Pool, set[int]]] = []  # each with the affinity that its threads inherited
_pools: weakref.WeakSet[Pool] = weakref.WeakSet()


def choose(n_threads: int | None, worthwhile: float) -> int:
    """Return `n_threads` if it is given, or else as many of the `worthwhile` threads as are allowed."""
    if n_threads is not None:
        return n_threads
    return 1 if worthwhile < 2 else min(int(worthwhile), machine.allowed_threads(), MAX_THREADS)


class Team:
    """A context that takes `size` threads from an idle pool. Concurrent callers get different pools."""

    __slots__ = ("_size", "_taken")

    def __init__(self, size: int) -> None:
        self._size = size

    def __enter__(self) -> object:
        if self._size == 1:
            return ALONE
        affinity = machine.affinity()
        try:
            pool, inherited = _idle.pop()
        except IndexError:
            inherited = None
        if inherited != affinity:
            pool = Pool()
            _pools.add(pool)
        pool.resize(self._size)
        self._taken = pool, affinity
        return pool.team

    def __exit__(self, *error: object) -> None:
        if self._size > 1:
            _idle.append(self._taken)


def _forget_threads() -> None:
    for pool in _pools:
        pool.forget_threads()


machine.after_fork(_forget_threads)

"""How many cores and how much memory this process may use, and whether it can fork."""

import ctypes
import math
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from pathlib import Path

import threadpoolctl

from fusedmlp._native import runtime
from fusedmlp._utils.dask import worker_threads
from fusedmlp._version import __version__

_ROOT = Path("/")
_tasks_on_worker = ContextVar("tasks_on_worker", default=0)
SURELY_FITS = 1 << 26  # bytes


def after_fork(action: Callable[[], None]) -> None:
    """Have the child of every fork call `action`."""
    if sys.platform != "win32":
        os.register_at_fork(after_in_child=action)


def affinity() -> set[int]:
    """Return the CPUs that the calling thread may run on."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


class _Controller(threadpoolctl.LibController):  # type: ignore[misc]
    """Lets `threadpoolctl.threadpool_limits` cap our threads, as it caps those of the BLAS whose work we do."""

    user_api = "blas"
    internal_api = "fusedmlp"
    filename_prefixes = (Path(runtime.__file__).name.lower(),)
    limit = sys.maxsize

    def get_num_threads(self) -> int:
        return allowed_threads()

    def set_num_threads(self, num_threads: int) -> None:
        # Leaving a `with` block sets the count from before it, which must not outlast a change of affinity.
        _Controller.limit = num_threads if 0 < num_threads < _share_of_cores() else sys.maxsize

    def get_version(self) -> str:
        return __version__


threadpoolctl.register(_Controller)


def allowed_threads() -> int:
    """Return the most threads that a call may choose to use."""
    return min(_share_of_cores(), _Controller.limit)


def _share_of_cores() -> int:
    """Return the least of the affinity mask, the container's quota, ``OMP_NUM_THREADS`` and a Dask task's share."""
    if tasks := _tasks_on_worker.get():
        return max(1, int(min(len(affinity()), cpu_quota(), worker_threads()) / tasks))
    return _least_allowed(len(affinity()), cpu_quota(), os.environ.get("OMP_NUM_THREADS", ""), worker_threads())


@contextmanager
def shared_dask_worker(tasks: int) -> Iterator[None]:
    """Allow one of so many tasks, which have their Dask worker to themselves, its share of that worker's threads."""
    token = _tasks_on_worker.set(tasks)
    try:
        yield
    finally:
        _tasks_on_worker.reset(token)


@cache
def _least_allowed(cores: int, quota: float, omp_num_threads: str, dask_threads: int) -> int:
    # OpenMP takes a list, one number for each level of nesting, and ignores what it cannot read.
    requested = omp_num_threads.partition(",")[0].strip()
    limit = int(requested) if requested.isdecimal() else 0
    if dask_threads:
        # Dask counts a core for each task, but sets OMP_NUM_THREADS=1 only in the workers that its nanny starts.
        return max(1, int(min(min(cores, quota) / dask_threads, limit or 1)))
    return max(1, int(min(cores, quota, limit or math.inf)))


@cache
def cpu_quota() -> float:
    """Return the cores' worth of time that the control groups allow."""
    quotas = [math.inf]
    for group in _control_groups("cpu"):
        words = _read(group / "cpu.max") or _read(group / "cpu.cfs_quota_us") + _read(group / "cpu.cfs_period_us")
        if len(words) == 2 and words[0].isdecimal():  # "max" and -1 mean no limit
            quotas.append(int(words[0]) / int(words[1]))
    return min(quotas)


@cache
def memory_limit() -> int:
    """Return the bytes of physical memory, or the control groups' limit if that is less."""
    limits = [_physical_memory()]
    for group in _control_groups("memory"):
        words = _read(group / "memory.max") or _read(group / "memory.limit_in_bytes")
        limits += [int(word) for word in words if word.isdecimal()]
    return min(limits)


def _physical_memory() -> int:
    if sys.platform == "win32":
        status = (ctypes.c_uint64 * 8)(64)  # a MEMORYSTATUSEX, which starts with its own size and then the total
        ctypes.windll.kernel32.GlobalMemoryStatusEx(status)
        return int(status[1])
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def require_memory(size: int, purpose: str, remedy: str) -> None:
    """Refuse what cannot fit. The system would promise the memory, and kill the process for touching it."""
    if size > SURELY_FITS and size > memory_limit():
        raise MemoryError(
            f"{purpose} needs {size / 2**30:,.1f} GiB, but this process may use {memory_limit() / 2**30:,.1f} GiB "
            f"of memory. {remedy}"
        )


def _control_groups(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's groups and of their ancestors, whose limits bind it too."""
    for line in _read(_ROOT / "proc/self/cgroup", separator="\n"):
        controllers, _, path = line.partition(":")[2].partition(":")
        if path and (not controllers or controller in controllers.split(",")):  # version 2 names no controller
            # In a container the path may be the host's, with the group mounted at the top instead.
            mount, group = _ROOT / "sys/fs/cgroup" / (controllers and controller), Path(path.lstrip("/"))
            yield from (mount / ancestor for ancestor in (group, *group.parents))


def _read(path: Path, separator: str | None = None) -> list[str]:
    try:
        return path.read_text().split(separator)
    except OSError:
        return []

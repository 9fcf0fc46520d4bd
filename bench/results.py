"""pytest-benchmark's JSON, arranged for the report."""

import json
import statistics
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Result:
    """One library's rounds in one contest."""

    seconds: list[float]
    info: dict[str, Any]

    @property
    def median(self) -> float:
        """The seconds of a call, or of a step."""
        return statistics.median(self.seconds)


Contest = dict[str, Result]  # by library
Contests = dict[str, Contest]  # by name


@dataclass(frozen=True)
class Run:
    """A machine, and its contests by suite."""

    machine: dict[str, Any]
    suites: dict[str, Contests]

    @classmethod
    def read(cls, path: Path) -> "Run":
        """Read a file that ``--benchmark-json`` wrote."""
        saved, suites = json.loads(path.read_text(encoding="utf-8")), dict[str, Contests]()
        for benchmark in saved["benchmarks"]:
            info = benchmark["extra_info"]
            contest = suites.setdefault(info["suite"], {}).setdefault(benchmark["group"], {})
            contest[info["label"]] = Result(benchmark["stats"]["data"], info)
        return cls(saved["machine_info"], suites)


def points(sweep: Contests, work: str) -> dict[str, dict[int, Contest]]:
    """Arrange a sweep's contests of one kind of work by network, and then by rising batch size."""
    found: dict[str, dict[int, Contest]] = {}
    for contest in sweep.values():
        info = next(iter(contest.values())).info
        if info["work"] == work:
            found.setdefault(info["network"], {})[info["batch"]] = contest
    return {network: dict(sorted(by_batch.items())) for network, by_batch in found.items()}


def is_on_gpu(label: str) -> bool:
    """Tell a library's device from its label."""
    return label.endswith(", GPU")


def uses_tf32(label: str) -> bool:
    """Tell a library's precision from its label."""
    return "TF32" in label


def fastest_peer(contest: Contest, ours: str) -> str | None:
    """Return the fastest other library on the same device and at the same precision."""
    kind = is_on_gpu(ours), uses_tf32(ours)
    peers = [label for label in contest if label != ours and (is_on_gpu(label), uses_tf32(label)) == kind]
    return min(peers, key=lambda label: contest[label].median, default=None)


def crossover(cpu: dict[int, float], gpu: dict[int, float]) -> int | None:
    """Return the least batch size from which on the GPU always takes less time, if there is one."""
    least = None
    for batch in sorted(cpu.keys() & gpu.keys(), reverse=True):
        if gpu[batch] >= cpu[batch]:
            break
        least = batch
    return least

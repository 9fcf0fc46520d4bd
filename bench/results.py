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
        """The seconds of a call."""
        return statistics.median(self.seconds)

    def ratios_to(self, other: "Result") -> list[float]:
        """Return how many times as long this took as the other, in each round that both ran."""
        return [own / theirs for own, theirs in zip(self.seconds, other.seconds, strict=False)]

    def ratio_to(self, other: "Result") -> float:
        """Return the median of those ratios."""
        return statistics.median(self.ratios_to(other))

    @property
    def share_of_peak(self) -> float:
        """The median operations a second, over the median peak of the same rounds."""
        share: float = self.info["flop"] / self.median / statistics.median(self.info["peak"])
        if share > 1.1:  # A drifting clock explains a little.
            raise ValueError(f"Nothing runs at {share:.0%} of the peak, so the peak was measured wrongly.")
        return share


Contest = dict[str, Result]  # by library


@dataclass(frozen=True)
class Run:
    """A machine, and its contests by suite and by name."""

    machine: dict[str, Any]
    suites: dict[str, dict[str, Contest]]

    @classmethod
    def read(cls, path: Path) -> "Run":
        """Read a file that ``--benchmark-json`` wrote."""
        saved, suites = json.loads(path.read_text(encoding="utf-8")), dict[str, dict[str, Contest]]()
        for benchmark in saved["benchmarks"]:
            info = benchmark["extra_info"]
            contest = suites.setdefault(info["suite"], {}).setdefault(benchmark["group"], {})
            contest[info["label"]] = Result(benchmark["stats"]["data"], info)
        return cls(saved["machine_info"], suites)

    @property
    def has_gpu(self) -> bool:
        """Whether anything in the sweep ran on one."""
        return any(is_on_gpu(label) for contest in self.suites.get("train", {}).values() for label in contest)

    def curves(self, work: str, network: str) -> dict[str, dict[int, Result]]:
        """Return each library's results in the sweep, by batch size."""
        curves: dict[str, dict[int, Result]] = {}
        for contest in self.suites.get(work, {}).values():
            for label, result in contest.items():
                if result.info["network"] == network:
                    curves.setdefault(label, {})[result.info["batch"]] = result
        return {label: dict(sorted(curve.items())) for label, curve in curves.items()}

    @property
    def networks(self) -> list[str]:
        """The names of those in the sweep."""
        results = (result for contest in self.suites["train"].values() for result in contest.values())
        return list(dict.fromkeys(result.info["network"] for result in results))


def is_on_gpu(label: str) -> bool:
    """Tell a library's device from its label."""
    return label.endswith(", GPU")


def fastest_peer(contest: Contest, ours: str) -> str:
    """Return the library on the same device that we lead by least."""
    peers = [label for label in contest if label != ours and is_on_gpu(label) == is_on_gpu(ours)]
    return min(peers, key=lambda label: contest[label].ratio_to(contest[ours]))


def crossover(cpu: dict[int, float], gpu: dict[int, float]) -> int | None:
    """Return the least batch size from which on the GPU always takes less time, if there is one."""
    least = None
    for batch in sorted(cpu.keys() & gpu.keys(), reverse=True):
        if gpu[batch] >= cpu[batch]:
            break
        least = batch
    return least

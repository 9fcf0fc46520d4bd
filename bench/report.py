"""Print the table of docs/performance.md from pytest-benchmark's JSON: ``python bench/report.py build/bench.json``."""

import json
import statistics
import sys
from pathlib import Path


def main(path: str) -> None:
    """Print one row for each case and library."""
    results = json.loads(Path(path).read_text())
    cpu = results["machine_info"]["cpu"]
    print(f"{cpu['brand_raw']}, {cpu['count']} cores\n")
    print("| Network | Library | Its step, µs | Ours beside it, µs | Speed-up (quartiles) |\n|---|---|--:|--:|---|")
    for result in results["benchmarks"]:
        info = result["extra_info"]
        theirs, ours = (
            1e6 * s / info["steps"] for s in (result["stats"]["median"], statistics.median(info["our_seconds"]))
        )
        low, median, high = info["speed_up_quartiles"]
        library = info["library"] + (" (control)" if info["library"] == "fusedmlp" else "")
        print(
            f"| {result['group']} | {library} | {theirs:,.0f} | {ours:,.0f} | {median:.2f} ({low:.2f} to {high:.2f}) |"
        )


if __name__ == "__main__":
    main(sys.argv[1])

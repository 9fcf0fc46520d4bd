"""Print the figures of docs/performance.md from pytest-benchmark's JSON, whose path is the one argument."""

import json
import statistics
import sys
from pathlib import Path
from typing import Any


def table_row(result: dict[str, Any]) -> str:
    """Describe one library's epochs beside ours."""
    info = result["extra_info"]
    theirs = 1e6 * result["stats"]["median"] / info["steps"]
    ours = 1e6 * statistics.median(info["our_seconds"]) / info["steps"]
    low, median, high = info["speed_up_quartiles"]
    library = info["library"] + (" (control)" if info["library"] == "fusedmlp" else "")
    return f"| {result['group']} | {library} | {theirs:,.0f} | {ours:,.0f} | {median:.2f} ({low:.2f} to {high:.2f}) |"


def main(path: str) -> None:
    """Print the processor, the table of peers and the other findings."""
    run = json.loads(Path(path).read_text())
    print("{brand_raw}, {count} cores\n".format(**run["machine_info"]["cpu"]))
    print("| Network | Library | Its step, µs | Ours beside it, µs | Speed-up (quartiles) |\n|---|---|--:|--:|---|")
    for result in run["benchmarks"]:
        print(result["extra_info"].get("finding") or table_row(result))


if __name__ == "__main__":
    main(sys.argv[1])

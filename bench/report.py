"""Write the tables and plots of the manual from pytest-benchmark's JSON files, which are the arguments.

A table goes between ``<!-- name -->`` and ``<!-- end -->``. Those that the files do not cover stay as they are, and one
that has no place on a page is printed.
"""

import re
import statistics
import sys
from collections.abc import Iterable, Iterator
from operator import truediv
from pathlib import Path

from libraries import OURS, TRAINERS
from plots import draw_sweep
from results import Contest, Result, Run, fastest_peer, is_on_gpu

DOCS = Path(__file__).parent.parent / "docs"
Contests = dict[str, Contest]
Rows = Iterator[Iterable[str]]


def three_digits(value: float) -> str:
    """Spell a number without an exponent."""
    return f"{float(f'{value:.3g}'):g}"


def duration(seconds: float) -> str:
    """Spell a time to about three digits."""
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{three_digits(seconds / size)} {unit}"


def speed_up(contest: Contest, peer: str, ours: str = OURS) -> str:
    """Spell the median of the rounds' ratios, and their quartiles."""
    low, median, high = statistics.quantiles(contest[peer].ratios_to(contest[ours]), method="inclusive")
    digits = 1 if median >= 5 else 2
    return f"**{median:.{digits}f}** ({low:.{digits}f}–{high:.{digits}f})"  # noqa: RUF001


def targets(contests: Contests) -> Rows:
    """Tabulate the time of a step, and whether it meets our aim."""
    yield "Network", *TRAINERS, "Speed-up", "Share of peak", "Aim"
    for name, contest in contests.items():
        ours, peer = contest[OURS], fastest_peer(contest, OURS)
        ratio, share = ours.info["target"]
        met = contest[peer].ratio_to(ours) >= ratio or (share and ours.share_of_peak >= share)
        aim = f"{ratio}" + (f" or {share:.0%}" if share else "") + (": met" if met else ": **missed**")
        steps = (duration(contest[label].median / ours.info["steps"]) for label in TRAINERS)
        yield name, *steps, speed_up(contest, peer), f"{ours.share_of_peak:.0%}", aim


def sweep(run: Run, ours: str) -> Rows:
    """Tabulate the speed-up over the fastest peer at each batch size."""
    columns = [(work, network) for work in ("train", "predict") for network in run.networks]
    yield "Batch", *(f"{work.capitalize()}, {network}" for work, network in columns)
    cells: dict[int, dict[tuple[str, str], str]] = {}
    for work in ("train", "predict"):
        for contest in run.suites.get(work, {}).values():
            if ours in contest and sum(is_on_gpu(label) == is_on_gpu(ours) for label in contest) > 1:
                info, ratio = contest[ours].info, contest[fastest_peer(contest, ours)].ratio_to(contest[ours])
                cell = f"{ratio:.2f}" if round(ratio, 2) >= 1 else f"**{ratio:.2f}**"
                cells.setdefault(info["batch"], {})[work, info["network"]] = cell
    for batch, row in sorted(cells.items()):
        yield f"{batch:,}", *(row.get(column, "") for column in columns)


def one_row(contests: Contests) -> Rows:
    """Tabulate the time to predict one row."""
    singles = {name: contest for name, contest in contests.items() if contest[OURS].info["batch"] == 1}
    labels = list(next(iter(singles.values())))
    yield "Network", *labels
    for name, contest in singles.items():
        yield name.split()[1], *(duration(contest[label].median) for label in labels)


def matmul(contests: Contests) -> Rows:
    """Tabulate the products."""
    yield "Product", OURS, "Share of peak", "NumPy", "Share of peak", "Speed-up"
    for name, contest in contests.items():
        cells = (
            cell for result in contest.values() for cell in (duration(result.median), f"{result.share_of_peak:.0%}")
        )
        yield name, *cells, speed_up(contest, "NumPy")


def beside_peers(contests: Contests) -> Rows:
    """Tabulate each library's time, and our speed-up over the fastest other."""
    labels = list(next(iter(contests.values())))
    yield "", *labels, "Speed-up"
    for name, contest in contests.items():
        yield (
            name,
            *(duration(contest[label].median) for label in labels),
            speed_up(contest, fastest_peer(contest, OURS)),
        )


def variants(contests: Contests) -> Rows:
    """Tabulate what each change costs."""
    yield "Network", "Change", "Times as long"
    for name, contest in contests.items():
        (_, usual), *others = contest.items()
        yield from ((name, label, f"{result.ratio_to(usual):.2f}") for label, result in others)


def threads(contests: Contests) -> Rows:
    """Tabulate a step's time by the number of threads, for the five cases where the automatic count does worst."""

    def loss(contest: Contest) -> float:
        return max(contest["automatic"].ratio_to(result) for label, result in contest.items() if label != "automatic")

    labels = list(next(iter(contests.values())))
    yield f"The worst of {len(contests)} cases", *(f"Threads: {label}" for label in labels), "Automatic over best"
    for name, contest in sorted(contests.items(), key=lambda item: -loss(item[1]))[:5]:
        steps = (duration(result.median / result.info["steps"]) for result in contest.values())
        yield name.partition(",")[0], *steps, f"{loss(contest):.2f}"


def findings(contests: Contests) -> Rows:
    """Tabulate what the benchmarks put in words."""
    yield "Situation", "Result"
    yield from ((name, contest[OURS].info["result"]) for name, contest in contests.items())


def tables(contests: Contests) -> Rows:
    """Tabulate whole fits, and our test errors over scikit-learn's."""
    yield "Table", "Rows", "Columns", OURS, "scikit-learn", "Speed-up", "Error", "Brier", "Data by"
    ratios = []
    for name, contest in contests.items():
        ours, theirs = contest[OURS], contest["scikit-learn"]
        ratios.append([theirs.ratio_to(ours), *(ours.info[key] / theirs.info[key] for key in ("error", "brier"))])
        sizes, times = (f"{size:,}" for size in ours.info["shape"]), (duration(each.median) for each in (ours, theirs))
        yield name, *sizes, *times, *(f"{ratio:.2f}" for ratio in ratios[-1]), ours.info["credit"]
    means = (f"**{statistics.geometric_mean(column):.2f}**" for column in zip(*ratios, strict=True))
    yield "Geometric mean", "", "", "", "", *means, ""


def tabular(contests: Contests) -> Rows:
    """Tabulate CatBoost's results, and each effort's over those."""

    def figures(result: Result) -> list[float]:
        return [result.info["error"], result.info["brier"], result.median]

    def cell(ratios: Iterable[float]) -> str:
        spelt = (f"{ratio:.{places}f}" for ratio, places in zip(ratios, (3, 3, 2), strict=True))
        return " / ".join(f"**{text}**" if float(text) > 1 else text for text in spelt)

    peer, *efforts = next(iter(contests.values()))
    yield "Table", f"{peer}: error / Brier / time", *(f"`{effort}`" for effort in efforts), "Data by"
    for name, contest in contests.items():
        error, brier, seconds = theirs = figures(contest[peer])
        ours = (cell(map(truediv, figures(contest[effort]), theirs)) for effort in efforts)
        yield (
            name,
            f"{three_digits(error)} / {three_digits(brier)} / {duration(seconds)}",
            *ours,
            contest[peer].info["credit"],
        )

    def overall(label: str) -> list[float]:
        errors, briers, seconds = zip(*(figures(contest[label]) for contest in contests.values()), strict=True)
        return [statistics.geometric_mean(errors), statistics.geometric_mean(briers), sum(seconds)]

    ours = (cell(map(truediv, overall(effort), overall(peer))) for effort in efforts)
    yield "Geometric means, total time", duration(overall(peer)[-1]), *ours, ""


TABLES = {
    "targets": targets,
    "matmul": matmul,
    "activations": beside_peers,
    "calls": beside_peers,
    "quick": beside_peers,
    "variants": variants,
    "threads": threads,
    "findings": findings,
    "tables": tables,
    "tabular": tabular,
}


def markdown(rows: Rows) -> str:
    """Lay out a table whose first row is its heading."""
    heading, *body = map(list, rows)
    return "\n".join("| " + " | ".join(row) + " |" for row in (heading, ["---"] * len(heading), *body))


def processor(run: Run) -> str:
    """Name the hardware."""
    cpu = run.machine["cpu"]
    model = f" (family {cpu['family']}, model {cpu['model']})" if "family" in cpu else ""
    return f"{cpu['count']} cores of {cpu['brand_raw']}{model}, {run.machine['instruction_set']} build"


def sections(run: Run) -> dict[str, str]:
    """Return the page's parts that this run covers, and draw its plot."""
    parts = {name: markdown(table(run.suites[name])) for name, table in TABLES.items() if name in run.suites}
    versions = ", ".join(f"{name} {version}" for name, version in run.machine["versions"].items())
    machine = f"Measured on {processor(run)}, with Python {run.machine['python_version']}, {versions}."
    for name, peer in {"tables": "scikit-learn", "tabular": "catboost"}.items():
        if name in parts:
            parts[name] += f"\n\nMeasured on {processor(run)}, with {peer} {run.machine['versions'][peer]}."
    if "targets" in parts:
        peaks = [peak for contest in run.suites["targets"].values() for peak in contest[OURS].info["peak"]]
        low, median, high = (peak / 1e9 for peak in statistics.quantiles(peaks))
        parts["machine"] = (
            f"{machine}\nThe float32 peak was {median:.0f} GFLOP/s, with quartiles {low:.0f} and {high:.0f}."
        )
    if "train" in run.suites and "predict" in run.suites:
        name, ours = ("gpu", f"{OURS}, GPU") if run.has_gpu else ("sweep", OURS)
        gpu = f", and {run.machine['gpu']}" if run.has_gpu else ""
        draw_sweep(run, DOCS / f"pictures/{name}.png", processor(run) + gpu)
        parts[name] = f"![Time against batch size](pictures/{name}.png)\n\n{markdown(sweep(run, ours))}"
        parts |= {name: f"{machine} The GPU was {run.machine['gpu']}.\n\n{parts[name]}"} if run.has_gpu else {}
        parts |= {} if run.has_gpu else {"one row": markdown(one_row(run.suites["predict"]))}
    return parts


def main(paths: list[str]) -> None:
    """Rewrite the pages."""
    for path in paths:
        for name, text in sections(Run.read(Path(path))).items():
            page = DOCS / ("tables.md" if name == "tabular" else "performance.md")
            old = page.read_text(encoding="utf-8")
            if place := re.search(f"<!-- {name} -->\n(.*?)<!-- end -->", old, re.DOTALL):
                # The blank lines keep the comments out of the table.
                page.write_text(f"{old[: place.start(1)]}\n{text}\n\n{old[place.end(1) :]}", encoding="utf-8")
            else:
                print(text)


if __name__ == "__main__":
    main(sys.argv[1:])

"""Write the tables and plots of the manual and the README from pytest-benchmark's JSON files.

A table goes between ``<!-- name -->`` and ``<!-- end -->``. Those that the files do not cover stay as they are, and one
that has no place on a page is printed. Each time is a median, each ratio is that of two figures in its row as they are
printed, and bold marks a loss to a peer.
"""

import argparse
import math
import re
import statistics
from collections.abc import Collection, Iterable, Iterator
from functools import partial
from pathlib import Path

from libraries import OURS, OURS_ON_GPU, OURS_WITH_TF32
from results import Contest, Contests, Result, Run, fastest_peer, points

DOCS = Path(__file__).parent.parent / "docs"
Rows = Iterator[Iterable[str]]
README_PEERS = ("JAX", "PyTorch", "scikit-learn")
README_CASES = (  # by their ids in cases.py
    "4-16-2-b32-Gaussian",
    "54-100-7-b200-Gaussian",
    "105-256-256-256-2-b256-adult",
    "784-256-128-10-b128-Fashion-MNIST",
    "1024-1024-1024-10-b1024-Gaussian",
)


def rounded(value: float) -> float:
    """Keep three digits."""
    return float(f"{value:.3g}")


def three_digits(value: float) -> str:
    """Spell a number without an exponent."""
    return f"{rounded(value):g}"


def duration(seconds: float) -> str:
    """Spell a time to about three digits."""
    seconds = rounded(seconds)
    unit, size = ("s", 1) if seconds >= 1 else ("ms", 1e-3) if seconds >= 1e-3 else ("µs", 1e-6)
    return f"{three_digits(seconds / size)} {unit}"


def time_of(contest: Contest, label: str | None) -> str:
    """Spell a library's time, if it ran."""
    return duration(contest[label].median) if label in contest else ""


def ratio(result: Result, other: Result) -> float:
    """Divide two times as they are printed."""
    return rounded(result.median) / rounded(other.median)


def spell_speed_up(value: float) -> str:
    """Spell a peer's time over ours."""
    text = f"{value:.1f}" if value >= 10 else f"{value:.2f}"
    return f"**{text}**" if float(text) < 1 else text


def speed_up(contest: Contest, ours: str = OURS) -> str:
    """Spell the fastest peer's time over ours, if both ran."""
    peer = fastest_peer(contest, ours)
    return spell_speed_up(ratio(contest[peer], contest[ours])) if peer and ours in contest else ""


def labels_of(contests: Contests) -> list[str]:
    """Return every library that ran in any of these."""
    return list(dict.fromkeys(label for contest in contests.values() for label in contest))


def beside_peers(heading: str, contests: Contests) -> Rows:
    """Tabulate each library's time, and our speed-up over the fastest other."""
    labels = labels_of(contests)
    yield heading, *labels, "Speed-up"
    for name, contest in contests.items():
        yield name, *(time_of(contest, label) for label in labels), speed_up(contest)


def training(contests: Contests) -> Rows:
    """Tabulate the time of a step, and the share of our inputs and hidden values that were not zero."""
    labels = labels_of(contests)
    yield "Layers", "Batch", "Data", "Not zero", *labels, "Speed-up"
    for contest in contests.values():
        info, shares = next(iter(contest.values())).info, ""
        if OURS in contest:
            inputs, *hidden = contest[OURS].info["nonzero"]
            shares = f"{inputs:.0%}, {statistics.mean(hidden):.0%}"
        times = (time_of(contest, label) for label in labels)
        yield info["network"], f"{info['batch']:,}", info["data"], shares, *times, speed_up(contest)


def speed_ups(contests: Contests) -> Rows:
    """Tabulate our speed-up over each library's fastest set-up, on a few networks and on the one where it is least."""

    def leads(contest: Contest) -> dict[str, float]:
        ratios = {label: ratio(result, contest[OURS]) for label, result in contest.items()}
        by_peer = {peer: [ratios[label] for label in contest if label.startswith(peer)] for peer in README_PEERS}
        return {peer: min(each) for peer, each in by_peer.items() if each}

    by_case = {name: leads(contest) for name, contest in contests.items() if OURS in contest}
    worst = min(by_case, key=lambda name: min(by_case[name].values(), default=math.inf), default=None)
    yield "Layers", "Batch", "Data", *(f"than {peer}" for peer in README_PEERS)
    for name in dict.fromkeys([*README_CASES, worst]):
        if name in by_case:
            info, found = contests[name][OURS].info, by_case[name]
            cells = (spell_speed_up(found[peer]) if peer in found else "" for peer in README_PEERS)
            yield info["network"], f"{info['batch']:,}", info["data"], *cells


def whole_fit(contests: Contests) -> Rows:
    """Tabulate each library's time and accuracy."""
    [contest] = contests.values()
    yield "Library", "Time", "Test accuracy", "Our speed-up"
    for label, result in contest.items():
        lead = spell_speed_up(ratio(result, contest[OURS])) if label != OURS and OURS in contest else ""
        yield label, duration(result.median), f"{result.info['accuracy']:.1%}", lead


def depth(contests: Contests) -> Rows:
    """Tabulate each deep network's time, and its accuracy with each seed."""
    [contest] = contests.values()
    yield "Network", "Time", "Mean test accuracy", "By seed"
    for label, result in contest.items():
        accuracies = result.info["accuracies"]
        by_seed = ", ".join(f"{each:.1%}" for each in accuracies)
        yield label, duration(result.median), f"{statistics.mean(accuracies):.1%}", by_seed


def against_fastest(contest: Contest, ours: str) -> tuple[str, str]:
    """Spell the fastest peer's time and name, and our speed-up over it."""
    peer = fastest_peer(contest, ours)
    return f"{time_of(contest, peer)} ({peer.removesuffix(', GPU')})" if peer else "", speed_up(contest, ours)


def sweep(work: str, contests: Contests) -> Rows:
    """Tabulate our time and the fastest peer's at each batch size."""
    yield "Layers", "Batch", OURS, "Fastest peer", "Speed-up"
    for network, by_batch in points(contests, work).items():
        for batch, contest in by_batch.items():
            yield network, f"{batch:,}", time_of(contest, OURS), *against_fastest(contest, OURS)


def gpu_sweep(work: str, contests: Contests) -> Rows:
    """Tabulate our time on the CPU, and ours and the fastest peer's on the GPU at each precision."""
    yield "Layers", "Batch", "CPU", "GPU", "Fastest float32 peer", "Speed-up", "TF32", "Fastest TF32 peer", "Speed-up"
    for network, by_batch in points(contests, work).items():
        for batch, contest in by_batch.items():
            exact, tf32 = (
                (time_of(contest, ours), *against_fastest(contest, ours)) for ours in (OURS_ON_GPU, OURS_WITH_TF32)
            )
            yield network, f"{batch:,}", time_of(contest, OURS), *exact, *tf32


def variants(contests: Contests) -> Rows:
    """Tabulate what each change does to the time of a step."""
    yield "Network", "Change", "Before", "After", "Times as long"
    for name, contest in contests.items():
        (first, usual), *others = contest.items()
        for label, result in others:
            times = duration(usual.median), duration(result.median)
            yield f"{name}, {first}", label, *times, f"{ratio(result, usual):.2f}"


def threads(contests: Contests) -> Rows:
    """Tabulate a step's time by the number of threads."""
    labels = labels_of(contests)
    yield "Network", *labels
    yield from ((name, *(time_of(contest, label) for label in labels)) for name, contest in contests.items())


def findings(contests: Contests) -> Rows:
    """Tabulate what the benchmarks put in words."""
    yield "Situation", "Result"
    yield from ((name, contest[OURS].info["result"]) for name, contest in contests.items())


def tables(contests: Contests) -> Rows:
    """Tabulate whole fits, and both libraries' test errors."""
    yield "Table", "Rows", "Columns", OURS, "scikit-learn", "Speed-up", "Our error", "Its error", "Data by"
    leads = []
    for name, contest in contests.items():
        ours, theirs = contest[OURS], contest["scikit-learn"]
        leads.append(ratio(theirs, ours))
        sizes = (f"{size:,}" for size in ours.info["shape"])
        times = (duration(each.median) for each in (ours, theirs))
        our_error, their_error = (three_digits(each.info["error"]) for each in (ours, theirs))
        our_error = f"**{our_error}**" if float(our_error) > float(their_error) else our_error
        yield name, *sizes, *times, speed_up(contest), our_error, their_error, ours.info["credit"]
    yield "Geometric mean", "", "", "", "", spell_speed_up(statistics.geometric_mean(leads)), "", "", ""


def over_peer(value: float, places: int) -> str:
    """Spell our error or time over a peer's."""
    text = f"{value:.{places}f}"
    return f"**{text}**" if float(text) > 1 else text


def tabular_errors(contests: Contests) -> Rows:
    """Tabulate CatBoost's error and Brier score, and each effort's over those."""
    peer, *efforts = labels_of(contests)

    def cells(measure: str, among: Collection[Contest]) -> list[str]:
        theirs, *ours = (
            statistics.geometric_mean(contest[label].info[measure] for contest in among) for label in (peer, *efforts)
        )
        return [three_digits(theirs) if len(among) == 1 else "", *(over_peer(each / theirs, 3) for each in ours)]

    headings = [f"`{effort}`" for effort in efforts]
    yield "Table", f"{peer} error", *headings, f"{peer} Brier", *headings
    for name, contest in contests.items():
        yield name, *cells("error", [contest]), *cells("brier", [contest])
    yield "Geometric mean", *cells("error", contests.values()), *cells("brier", contests.values())


def tabular_times(contests: Contests) -> Rows:
    """Tabulate CatBoost's time, and each effort's over that."""
    peer, *efforts = labels_of(contests)

    def cells(among: Collection[Contest]) -> list[str]:
        theirs, *ours = (sum(contest[label].median for contest in among) for label in (peer, *efforts))
        return [duration(theirs), *(over_peer(each / theirs, 2) for each in ours)]

    yield "Table", f"{peer} time", *(f"`{effort}`" for effort in efforts), "Data by"
    for name, contest in contests.items():
        yield name, *cells([contest]), contest[peer].info["credit"]
    yield "Total", *cells(contests.values()), ""


def tabular_thirds(contests: Contests) -> Rows:
    """Tabulate each fit's error and time, with each effort's error over CatBoost's."""
    peer, *efforts = labels_of(contests)
    headings = (text for effort in efforts for text in (f"`{effort}` error", "Ratio", "Time"))
    yield "Table", f"{peer} error", "Time", *headings, "Data by"
    ratios: dict[str, list[float]] = {effort: [] for effort in efforts}
    for name, contest in contests.items():
        errors = {label: float(f"{result.info['error']:.4g}") for label, result in contest.items()}
        cells = [f"{errors[peer]:g}", time_of(contest, peer)]
        for effort in efforts:
            ratios[effort].append(errors[effort] / errors[peer])
            cells += [f"{errors[effort]:g}", over_peer(ratios[effort][-1], 3), time_of(contest, effort)]
        yield name, *cells, contest[peer].info["credit"]
    means = (text for effort in efforts for text in ("", over_peer(statistics.geometric_mean(ratios[effort]), 3), ""))
    yield "Geometric mean", "", "", *means, ""


def explanations(contests: Contests) -> Rows:
    """Tabulate the time to explain a row, and how far the parts are from a reference."""
    yield "Table", "Columns", "Model", "Time for a row", "Error", "Importances", "Data by"
    for name, contest in contests.items():
        for label, result in contest.items():
            info = result.info
            figures = duration(result.median), f"{info['error']:.0%}", duration(info["importances"])
            yield name, str(info["columns"]), label, *figures, info["credit"]


def cluster(contests: Contests) -> Rows:
    """Tabulate a fit's time and accuracy on each set-up, and its speed-up over one worker."""
    [contest] = contests.values()
    one = next((result for result in contest.values() if result.info.get("workers") == 1), None)
    yield "Set-up", "Time", "Speed-up over 1 worker", "Test accuracy"
    for label, result in contest.items():
        lead = f"{ratio(one, result):.2f}" if one else ""
        yield label, duration(result.median), lead, f"{result.info['accuracy']:.1%}"


def simulated_cluster(contests: Contests) -> Rows:
    """Tabulate the accuracy and the traffic by the number of workers."""
    [contest] = contests.values()
    yield "Workers", "Test accuracy", "Steps in a round", "All the traffic of a round", "The client's part"
    for label, result in contest.items():
        traffic = (f"{three_digits(result.info[name] / 1e6)} MB" for name in ("round_bytes", "client_bytes"))
        yield label, f"{result.info['accuracy']:.1%}", str(result.info["steps"]), *traffic


TABULAR_FORMS = {
    "dict": "A row as a dict",
    "list": "As a list",
    "frame": "As a frame",
    "text": "4,000 rows with text",
    "categories": "With categoricals",
}


def tabular_prediction(contests: Contests) -> Rows:
    """Tabulate our time to predict each form of input, and our speed over CatBoost's."""
    by_table: dict[str, dict[str, str]] = {}
    for contest in contests.values():
        info = contest[OURS].info
        by_table.setdefault(info["table"], {})[info["form"]] = f"{time_of(contest, OURS)} ({speed_up(contest)})"
    yield "Table", *TABULAR_FORMS.values()
    for name, cells in by_table.items():
        yield name, *(cells.get(form, "") for form in TABULAR_FORMS)


# For each marker, the suite that it shows and the function that tabulates it.
TABLES = {
    "training": ("training", training),
    "speed-ups": ("training", speed_ups),
    "whole fit": ("whole fit", whole_fit),
    "prediction": ("prediction", partial(beside_peers, "Rows")),
    "training by batch": ("sweep", partial(sweep, "train")),
    "prediction by batch": ("sweep", partial(sweep, "predict")),
    "residual": ("residual", partial(beside_peers, "Network")),
    "cost of layers": ("cost of layers", variants),
    "jacobians": ("jacobians", partial(beside_peers, "Jacobian")),
    "depth": ("depth", depth),
    "calls": ("calls", partial(beside_peers, "Call")),
    "weights": ("weights", partial(beside_peers, "Action")),
    "matmul": ("matmul", partial(beside_peers, "Product")),
    "activations": ("activations", partial(beside_peers, "Function")),
    "quick": ("quick", partial(beside_peers, "Work")),
    "variants": ("variants", variants),
    "threads": ("threads", threads),
    "cluster": ("cluster", cluster),
    "simulated cluster": ("simulated cluster", simulated_cluster),
    "explanations": ("explanations", explanations),
    "findings": ("findings", findings),
    "tables": ("tables", tables),
    "tabular errors": ("tabular", tabular_errors),
    "tabular times": ("tabular", tabular_times),
    "tabular thirds": ("tabular thirds", tabular_thirds),
    "tabular prediction": ("tabular prediction", tabular_prediction),
}
GPU_WORK = {
    "train": "A step of a settled epoch:",
    "step": "A whole call that takes one step:",
    "predict": "A whole call that predicts one batch:",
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


def hardware(run: Run, suite: str) -> str:
    """Name the processor, and the GPU if this suite used one."""
    return processor(run) + (f", and {run.machine.get('gpu', 'an unnamed GPU')}" if suite == "gpu" else "")


def sections(run: Run) -> dict[str, str]:
    """Return the pages' parts that this run covers."""
    parts = {name: markdown(table(run.suites[suite])) for name, (suite, table) in TABLES.items() if suite in run.suites}
    versions = ", ".join(f"{name} {version}" for name, version in run.machine["versions"].items())
    software = f"with Python {run.machine['python_version']}, {versions}"
    # These have commands of their own, so they may come from another machine than the rest of their page.
    beside_catboost = dict.fromkeys(("tabular times", "tabular thirds", "tabular prediction"), "catboost")
    for name, peer in ({"tables": "scikit-learn"} | beside_catboost).items():
        if name in parts:
            parts[name] += f"\n\nMeasured on {processor(run)}, with {peer} {run.machine['versions'][peer]}."
    for name in {"threads", "cluster", "speed-ups", "explanations"} & parts.keys():
        parts[name] += f"\n\nMeasured on {processor(run)}."
    if "training" in parts:
        parts["machine"] = f"Measured on {processor(run)}, {software}."
    if "gpu" in run.suites:
        measured = (f"{text}\n\n{markdown(gpu_sweep(work, run.suites['gpu']))}" for work, text in GPU_WORK.items())
        picture = "![Time against batch size](pictures/gpu.png)"
        parts["gpu"] = "\n\n".join([f"Measured on {hardware(run, 'gpu')}, {software}.", picture, *measured])
    return parts


def rewrite_pages(run: Run) -> None:
    """Put this run's tables and plots in the manual."""
    from plots import draw_fits, draw_sweep  # Only this needs Matplotlib.

    for suite in {"sweep", "gpu"} & run.suites.keys():
        draw_sweep(run.suites[suite], DOCS / f"pictures/{suite}.png", hardware(run, suite))
    if "tables" in run.suites:
        draw_fits(run.suites["tables"], DOCS / "pictures/fits.png", processor(run), duration)
    for name, text in sections(run).items():
        if not any(replace_section(page, name, text) for page in (*DOCS.glob("*.md"), *DOCS.parent.glob("README.md"))):
            print(f"No page has a place for <!-- {name} -->\n\n{text}\n")


def replace_section(page: Path, name: str, text: str) -> bool:
    """Put the text after its marker, and tell whether the page has one."""
    old = page.read_text(encoding="utf-8")
    if place := re.search(f"<!-- {name} -->\n(.*?)<!-- end -->", old, re.DOTALL):
        # The blank lines keep the comments out of the table.
        page.write_text(f"{old[: place.start(1)]}\n{text}\n\n{old[place.end(1) :]}", encoding="utf-8")
    return place is not None


def main(arguments: list[str] | None = None) -> None:
    """Rewrite the pages, or print their tables."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--print", action="store_true", help="print the tables, and leave the manual as it is")
    options = parser.parse_args(arguments)
    for run in map(Run.read, options.files):
        if options.print:
            print(*(f"{name}\n\n{text}\n" for name, text in sections(run).items()), sep="\n")
        else:
            rewrite_pages(run)


if __name__ == "__main__":
    main()

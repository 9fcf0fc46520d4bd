"""Migrations of a tabular estimator, after those of its columns."""

from fusedmlp._file.upgrade import Tree


def from_version_1(tree: Tree) -> Tree:
    """Upgrade its parameters, ensemble and report. Before a fit, ``stages`` is None and the last two are absent."""
    if tree["stages"] is None:
        return tree
    # There was one blend, whose fields lay in the stages and beside them.
    terms = [
        {"stage": i, "share": stage.pop("share"), "sharpness": stage.pop("sharpness")}
        for i, stage in enumerate(tree["stages"])
    ]
    blend = {name: tree.pop(name) for name in ("sharpness", "shifts", "half_widths") if name in tree}
    report = tree["report"] | {"related_rows_": None, "stop_reason_": None}
    return tree | {"blend": blend | {"terms": terms}, "memory": None, "target_formats": [], "report": report}

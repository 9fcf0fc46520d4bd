"""Migrations of a tabular estimator, after those of its columns."""

from fusedmlp._file.upgrade import Tree


def from_version_1(tree: Tree) -> Tree:
    """Upgrade its parameters, ensemble and report. Before a fit, ``stages`` is None and the last two are absent."""
    return tree

"""Migrations of a tabular estimator's ``feature_names``, ``columns`` and ``features``."""

from fusedmlp._file.upgrade import Tree


def from_version_1(tree: Tree) -> Tree:
    """Upgrade those fields. Before a fit, ``stages`` is None and they are absent."""
    return tree

"""Migrations of the trainer and of the MLP estimators."""

from fusedmlp._file.upgrade import Tree


def trainer_from_version_1(tree: Tree) -> Tree:
    """Upgrade a trainer. In a pickle, ``network`` is a `Network` that has been upgraded already."""
    return tree


def from_version_1(tree: Tree) -> Tree:
    """Upgrade an MLP estimator. Before a fit, ``network`` is None and the fields that follow it are absent."""
    return tree

"""Everything that exists only so that older files and pickles open.

A migration is a function from one format version's tree of fields to the next's. It gets decoded values (arrays, not
references to them), may change the tree in place, and knows nothing of today's classes. Its result is checked like any
other tree, and an error that it raises on a malformed one is reported as a fault of the file.

Under ``parameters``, a pickle has an estimator's parameters together with the attributes that its user has added.
"""

from importlib import import_module
from typing import Any

FORMAT_VERSION = 2

Tree = dict[str, Any]

# For each version, the migrations that lead on from it: (module, function, the kinds to which it applies).
_MLP = ("MLPClassifier", "MLPRegressor")
_TABULAR = ("TabularClassifier", "TabularRegressor")
_MIGRATIONS = {
    1: [
        ("mlp", "trainer_from_version_1", ("Trainer",)),
        ("mlp", "from_version_1", _MLP),
        ("columns", "from_version_1", _TABULAR),
        ("tabular", "from_version_1", _TABULAR),
    ],
}


def upgrade(kind: str, version: int, tree: Tree) -> Tree:
    """Turn the tree of a model of this kind from an older format version into the current one."""
    for older in range(version, FORMAT_VERSION):
        for module, function, kinds in _MIGRATIONS[older]:
            if kind in kinds:
                tree = getattr(import_module(f"{__name__}.{module}"), function)(tree)
    return tree

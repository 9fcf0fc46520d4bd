"""Migrations of a tabular estimator's ``feature_names``, ``columns`` and ``features``."""

import numpy as np

from fusedmlp._file.upgrade import Tree


def from_version_1(tree: Tree) -> Tree:
    """Upgrade those fields. Before a fit, ``stages`` is None and they are absent."""
    if tree["stages"] is None:
        return tree
    for column in tree["columns"]:
        match column["type"]:
            case "number":
                decimal = column.pop("decimal")
                column["notation"] = {"decimal": decimal, "scale": "", "brackets_negate": True, "suffix": ""}
                column["unit"] = column["unit"].casefold().removesuffix(".")
            case "datetime":
                column["packed"] = False
            case "duration":
                column["minutes_first"] = False
            case "category":
                levels = column.pop("levels")
                column["text"] = np.frombuffer("".join(levels).encode(errors="surrogatepass"), np.uint8)
                column["lengths"] = np.array(list(map(len, levels)), np.int64)
                column["hash_digits"] = 0
    return tree | {"profiles": None}

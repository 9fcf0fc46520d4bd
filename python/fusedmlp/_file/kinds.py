"""The kinds of model that can be stored. Each has a codec, which is a module with these names.

For files and pickles alike:

- ``describe_state(model)`` returns the model's tree: nested dicts and lists, of arrays and plain values.
- ``restore_state(model, fields)`` undoes that on a new object, and trusts none of the fields.
- ``FITTED`` names the entries of the model's ``__dict__`` that those two stand for.

For files alone:

- ``describe(model)`` adds what a pickle keeps as it is, such as parameters, in a form that `values` can encode.
- ``build(kind, fields)`` makes the model from that.
- ``supply(model, arguments)`` applies the keyword arguments of `load`, and returns the model.
"""

from functools import cache
from importlib import import_module
from types import ModuleType

KINDS = {
    "Network": "network",
    "Trainer": "trainer",
    "MLPClassifier": "mlp",
    "MLPRegressor": "mlp",
    "TabularClassifier": "tabular",
    "TabularRegressor": "tabular",
}


@cache
def codec(kind: str) -> ModuleType:
    """Import a kind's codec, which for an estimator loads scikit-learn."""
    return import_module(f"fusedmlp._file.{KINDS[kind]}")

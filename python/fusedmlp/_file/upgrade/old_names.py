"""The private names that pickles of format version 1 look up, whatever has become of those modules and classes.

A public class is provided under its old path. In place of a private class that no longer exists there is a `Record`.
One that does exist may have any fields, because unpickling only fills its ``__dict__`` with the old ones. It must
therefore take a new name if it gains slots or a ``__setstate__``, or becomes a tuple.
"""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any

# For the package that a pickle imports before it needs them: the old modules, and the classes in each.
_OLD_NAMES = {
    "fusedmlp": {
        "_backend": "OptimizerState",
        "_errors": "ArgumentError DeviceError DeviceMemoryError DivergenceError UnusableResultError",
        "_file": "Checkpoint",
        "_gradients": "Gradients Pullback",
        "_history": "History",
        "_network": "Gradients Network Pullback",
        "_not_stored": "NotStored",
        "_optimizers": "SGD Adam",
        "_trainer": "Trainer",
    },
    "fusedmlp._estimators": {"_estimators.classifier": "MLPClassifier", "_estimators.regressor": "MLPRegressor"},
    "fusedmlp._tabular": {
        "_architecture": "Architecture",
        "_encoder": "Encoder",
        "_table.categories": "Category",
        "_table.quantities": "Datetime Duration Number",
        "_table.schema": "Feature Ignored Schema",
        "_tabular.base": "Fitted",
        "_tabular.ensemble": "Ensemble Member Stage",
        "_tabular.estimators": "TabularClassifier TabularRegressor",
        "_tabular.features": "Embedded Features Numeric OneHot",
    },
}


class Record:
    """Holds the fields of an object whose class is gone."""

    def __setstate__(self, state: Any) -> None:
        if isinstance(state, list):  # An Architecture or an Encoder, by position. Only this field is ever read.
            state = {"activations": state[1]}
        vars(self).update(state[1] if isinstance(state, tuple) else state)  # A tuple has the slots second.


def provide(package: str) -> None:
    """Make the old names resolve. A package calls this once it has imported its public classes."""
    for path, names in _OLD_NAMES[package].items():
        module = _old_module(f"fusedmlp.{path}")
        for name in names.split():
            if not hasattr(module, name):
                setattr(module, name, vars(sys.modules[package]).get(name) or type(name, (Record,), {}))
            if name == "Member":  # A member was pickled as a call of `Member.loaded`.
                module.Member.loaded = staticmethod(_member_arguments)


def _old_module(name: str) -> ModuleType:
    try:
        return import_module(name)
    except ModuleNotFoundError:
        sys.modules[name] = ModuleType(name)
        return sys.modules[name]


def _member_arguments(*arguments: Any) -> tuple[Any, ...]:
    return arguments

"""Finding the module that saves or exports a model, without loading those of the other kinds."""

from collections.abc import Collection

import fusedmlp
from fusedmlp._errors import ArgumentError


def kind_of(model: object, kinds: Collection[str], function: str) -> str:
    """Return the public name of the model's class, which must be among `kinds`."""
    for cls in type(model).__mro__:
        name = cls.__name__
        if name in kinds and cls.__module__.startswith("fusedmlp.") and cls is getattr(fusedmlp, name):
            if cls is type(model):
                return name
            raise ArgumentError(
                f"{function} cannot take {type(model).__name__!r}, a subclass of {name}: "
                f"its own code and attributes would be lost. Use a plain {name}, or pickle."
            )
    remedy = {
        "Trainer": " Pass trainer.net.",
        "MLPClassifier": " Convert scikit-learn's with fm.from_sklearn.",
        "MLPRegressor": " Convert scikit-learn's with fm.from_sklearn.",
    }.get(type(model).__name__, "")
    raise ArgumentError(f"{function} takes one of fusedmlp's {', '.join(kinds)}, not {type(model).__name__!r}.{remedy}")

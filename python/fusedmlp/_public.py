"""The public classes, which are known by their names so that using one does not load the others."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, ClassVar

from fusedmlp._errors import ArgumentError

_PACKAGE = "fusedmlp"


class Pickled:
    """A class whose pickles hold the tree of its model file. It must come before any other base that pickles.

    The file's package depends on every such class, so it is that package which fills in the two methods.
    """

    __slots__ = ()
    __getstate__: ClassVar[Callable[[Any], dict[str, Any]]]
    __setstate__: ClassVar[Callable[[Any, dict[str, Any]], None]]


def publish(objects: Iterable[object]) -> None:
    """Make pickles name these classes and functions as users do, and not by the private module that defines them."""
    for each in objects:
        if callable(each):
            each.__module__ = _PACKAGE


def public_class(model: object, kinds: Collection[str]) -> type:
    """Return the class among `kinds` of which the model is an instance, or `object` if there is none."""
    for cls in type(model).__mro__:
        if cls.__module__ == _PACKAGE and cls.__name__ in kinds:
            return cls
    return object


def kind_of(model: object, kinds: Collection[str], function: str) -> str:
    """Return the public name of the model's class, which must be among `kinds`."""
    if (cls := public_class(model, kinds)) is not object:
        name = cls.__name__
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

"""What stands in for a user's function, or other object, that a model file could not hold."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn, Self

from fusedmlp._errors import ArgumentError


@dataclass(frozen=True)
class NotStored:
    """What a loaded estimator has in place of a parameter that its file could not hold, such as your own function.

    Calling it, or training with it, raises an error that says what to pass again.

    Attributes
    ----------
    name : str
        The name of the function or class that it stands for.
    """

    name: str

    @classmethod
    def of(cls, value: object) -> Self:
        """Keep only the name, since a `repr` may show the data that a function is bound to."""
        return cls(_name(value))

    def __call__(self, *_: object) -> NoReturn:
        raise ArgumentError(f"{self.name!r} was not stored in the model's file. Pass it to fm.load.")


def require_stored(arguments: Mapping[str, object], remedy: str) -> None:
    """Refuse to go on while any of these arguments is a stand-in."""
    if missing := [f"{key} (it was {value.name!r})" for key, value in arguments.items() if type(value) is NotStored]:
        raise ArgumentError(f"A model file holds no code, so this one lacks {' and '.join(missing)}. {remedy}")


def _name(value: object) -> str:
    if isinstance(value, NotStored):
        return value.name
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_name, value))}]"
    return str(getattr(value, "__name__", type(value).__name__))

"""What a model puts in a pickle or a copy: the tree that its file would hold, and its other attributes as they are.

So a pickle names no private class, and an old one goes through the same migrations as an old file.
"""

from typing import Any

from fusedmlp._file.fields import Fields
from fusedmlp._file.kinds import KINDS, codec
from fusedmlp._file.upgrade import FORMAT_VERSION, upgrade
from fusedmlp._public import public_class

_KEY = "__fusedmlp__"


def get_state(model: object) -> dict[str, Any]:
    """Do the work of `__getstate__`."""
    module = codec(public_class(model, KINDS).__name__)
    attributes = {
        name: value
        for name, value in getattr(model, "__dict__", {}).items()
        if name not in module.FITTED or name == "classes_"  # which a subclass that encodes its labels assigns
    }
    return attributes | {_KEY: {"format_version": FORMAT_VERSION, "model": module.describe_state(model)}}


def set_state(model: object, state: dict[str, Any]) -> None:
    """Do the work of `__setstate__`."""
    cls = public_class(model, KINDS)
    if _KEY in state:
        attributes = dict(state)
        saved = attributes.pop(_KEY)
        version, tree = saved["format_version"], saved["model"]
    else:
        from fusedmlp._file.upgrade import old_pickles

        version = 1
        tree, attributes = old_pickles.split(cls.__name__, state)
    if version > FORMAT_VERSION:
        raise ValueError(f"This {cls.__name__} was pickled by a newer fusedmlp, in format version {version}. Upgrade.")
    if version < FORMAT_VERSION:
        tree = upgrade(cls.__name__, version, tree | {"parameters": attributes, "attributes": {}})
        attributes = tree["parameters"] | tree["attributes"]
    if hasattr(cls, "get_params"):  # Parameters that are newer than the pickle take their defaults.
        attributes = vars(cls()) | attributes

    own = getattr(model, "__dict__", {})
    own.update(attributes)
    codec(cls.__name__).restore_state(model, Fields(tree, is_pickled=True))
    if "classes_" in attributes:
        own["classes_"] = attributes["classes_"]

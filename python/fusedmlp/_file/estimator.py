"""What any estimator has in a file: its parameters, its labels, and the attributes that its user has added."""

from collections.abc import Collection
from typing import Any

import numpy as np

from fusedmlp._errors import ArgumentError
from fusedmlp._estimators.targets import Labels
from fusedmlp._file.fields import Fields
from fusedmlp._file.values import or_stand_in
from fusedmlp._utils import checks

_INDICATOR_TYPES = (None, *(np.dtype(code).name for code in "?bhiqBHIQefdg"))


def describe(estimator: Any, fitted_attributes: Collection[str]) -> dict[str, Any]:
    """Return the fields that do not come from fitting."""
    parameters = estimator.get_params(deep=False)
    known = {*parameters, *fitted_attributes}
    added = {name: value for name, value in vars(estimator).items() if name not in known and name[:1] != "_"}
    if shadowing := [name for name in added if _is_taken(type(estimator), name)]:
        raise ArgumentError(f"{shadowing[0]} cannot be stored in a model file: it replaces that of the class.")
    parameters = {name: or_stand_in(_by_name(value)) for name, value in parameters.items()}
    return {"parameters": parameters, "attributes": added}


def build(cls: type, fields: Fields, fitted_attributes: Collection[str]) -> Any:
    """Undo `describe`. As ever, the parameters are checked when they are used."""
    estimator = cls(**fields.get("parameters", dict))
    for name, value in fields.get("attributes", dict).items():
        if name[:1] == "_" or name in fitted_attributes or name in vars(estimator) or _is_taken(cls, name):
            checks.refuse("Each name in attributes", name, "one that the estimator does not use")
        setattr(estimator, name, value)
    return estimator


def supply(estimator: Any, arguments: dict[str, Any]) -> Any:
    """Set parameters."""
    return estimator.set_params(**arguments)


def describe_labels(labels: Labels) -> dict[str, Any]:
    """Return a classifier's labels."""
    return {"classes": labels.classes, "indicator_dtype": labels.indicator_dtype, "sparse": labels.indicator_format}


def build_labels(fields: Fields) -> Labels:
    """Undo `describe_labels`."""
    classes, dtype = fields.get("classes", np.ndarray), fields.choice("indicator_dtype", _INDICATOR_TYPES)
    if classes.ndim != 1 or not (1 if dtype else 0) < len(classes) == len(set(classes)):
        checks.refuse(fields.name("classes"), classes, "a list of different labels")
    return Labels(classes, dtype, fields.choice("sparse", (None, "csr_matrix", "csr_array") if dtype else (None,)))


def _is_taken(cls: type, name: str) -> bool:
    return hasattr(cls, name) and name != "feature_importances_"  # which a user may assign


def _by_name(value: object) -> object:
    """Spell a float type, which is otherwise a class, as text."""
    is_float_type = isinstance(value, np.dtype) or any(value is kind for kind in (float, np.float32, np.float64))
    return np.dtype(value).name if is_float_type else value  # type: ignore[call-overload]

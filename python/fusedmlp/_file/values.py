"""Python values as strict JSON and tensors. What JSON lacks is an object whose only key starts with "$"."""

import datetime
import math
import re
import sys
from collections.abc import Mapping
from importlib import import_module
from typing import Any

import numpy as np

from fusedmlp import losses, schedules
from fusedmlp._errors import ArgumentError
from fusedmlp._file.fields import Fields
from fusedmlp._optimizers import SGD, Adam
from fusedmlp._utils import checks
from fusedmlp._utils.not_stored import NotStored
from fusedmlp._utils.typing import Array

_EXACT_IN_JSON = 2**53  # Many parsers read every number as a float64.
_TWISTER_WORDS = 624

# The only classes that a file can name, with their arguments.
SETTINGS: dict[str, tuple[type, tuple[str, ...]]] = {
    "adam": (Adam, ("learning_rate", "betas", "epsilon", "weight_decay")),
    "sgd": (SGD, ("learning_rate", "momentum", "nesterov")),
    "step": (schedules.Step, ("initial", "every", "factor")),
    "exponential": (schedules.Exponential, ("initial", "final", "epochs")),
    "cosine": (schedules.Cosine, ("peak", "epochs", "warmup", "final")),
    "cross_entropy": (losses.CrossEntropy, ("label_smoothing",)),
    "squared_error": (losses.SquaredError, ()),
    "absolute_error": (losses.AbsoluteError, ()),
    "huber": (losses.Huber, ("delta",)),
    "quantile": (losses.Quantile, ("quantile",)),
    "poisson": (losses.Poisson, ()),
    "gamma": (losses.Gamma, ()),
    "tweedie": (losses.Tweedie, ("power",)),
    "perceptron": (losses.Perceptron, ()),
}
_OPTIONAL = {"label_smoothing"}  # These are left out where they are 0.
_TAG_OF = {cls: tag for tag, (cls, _) in SETTINGS.items()}


def encode(tree: Mapping[str, Any]) -> tuple[Any, dict[str, Array]]:
    """Return the JSON for a tree of values, and the tensors that it refers to, each named for its place."""
    tensors: dict[str, Array] = {}
    return _encode(tree, "", tensors), tensors


def decode(tree: Any, tensors: dict[str, Array]) -> Any:
    """Undo `encode`. Each tensor is used up, so that a small file cannot become a large model."""
    value = _decode(tree, tensors)
    if tensors:
        raise ValueError(f"nothing refers to the tensor {min(tensors)!r}.")
    return value


def or_stand_in(value: object) -> object:
    """Return an argument if it can be stored, and otherwise its name."""
    try:
        _encode(value, "", {})
    except ArgumentError:
        return NotStored.of(value)
    return value


def _encode(value: Any, place: str, tensors: dict[str, Array]) -> Any:
    def inner(key: object, item: object) -> Any:
        return _encode(item, f"{place}.{key}" if place else str(key), tensors)

    def each(items: Any) -> list[Any]:
        return [inner(i, item) for i, item in enumerate(items)]

    if isinstance(value, datetime.datetime | datetime.timedelta) and not getattr(value, "tzinfo", None):
        value = value.to_numpy() if hasattr(value, "to_numpy") else value  # pandas' own, which has nanoseconds
    match value:
        case None | bool():
            return value
        case np.generic():
            return {"$scalar": _encode(np.asarray(value), place, tensors)}
        case str():
            return value
        case int():
            return int(value) if abs(value) <= _EXACT_IN_JSON else {"$int": str(int(value))}
        case float():
            return float(value) if math.isfinite(value) else {"$float": str(float(value))}
        case bytes():
            return {"$bytes": value.hex()}
        case list():
            return each(value)
        case tuple() | range():
            return {"$tuple": each(value)}
        case Mapping() if all(type(key) is str and key.isascii() and key.isidentifier() for key in value):
            return {key: inner(key, item) for key, item in value.items()}
        case Mapping():
            return {"$dict": each(map(list, value.items()))}
        case np.ndarray() if value.dtype == object and value.ndim == 1:
            return {"$objects": each(value)}
        case np.ndarray() if _is_tensor(value.dtype) or value.dtype.kind in "USmM":
            return _encode_array(value, place, tensors)
        case datetime.timedelta():
            return {"$timedelta": [value.days, value.seconds, value.microseconds]}
        case datetime.date() if not getattr(value, "tzinfo", None):
            return {"$datetime" if isinstance(value, datetime.datetime) else "$date": value.isoformat()}
        case NotStored():
            return {"$not_stored": value.name}
    if type(value) is np.random.RandomState and (state := value.get_state(legacy=False))["bit_generator"] == "MT19937":
        gaussian = state["gauss"] if state["has_gauss"] else None
        parts = {"key": state["state"]["key"], "position": state["state"]["pos"], "gaussian": gaussian}
        return {"$mt19937": _encode(parts, place, tensors)}
    if (pandas := sys.modules.get("pandas")) and type(value) is pandas.Interval:
        return {"$interval": each([value.left, value.right, value.closed])}
    if tag := _TAG_OF.get(type(value)):
        names = [name for name in SETTINGS[tag][1] if name not in _OPTIONAL or getattr(value, name)]
        return {f"${tag}": {name: inner(name, or_stand_in(getattr(value, name))) for name in names}}
    what = f"an array of {value.dtype}" if isinstance(value, np.ndarray) else f"a {type(value).__name__!r}"
    raise ArgumentError(f"{place} cannot be stored in a model file: it is {what}. Use a built-in type, or pickle.")


def _is_tensor(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def _encode_array(array: Array, place: str, tensors: dict[str, Array]) -> Any:
    array = np.array(array, array.dtype.newbyteorder("="), order="C")
    if array.dtype.kind in "US":
        unit = np.dtype(np.uint32 if array.dtype.kind == "U" else np.uint8)
        tensors[place] = array.reshape(-1).view(unit).reshape(*array.shape, array.itemsize // unit.itemsize)
        return {"$characters": place}
    if array.dtype.kind in "mM":
        tensors[place] = array.view(np.int64)
        return {"$times": [place, array.dtype.name]}
    tensors[place] = array
    return {"$tensor": place}


def _decode(value: Any, tensors: dict[str, Array]) -> Any:
    def tensor(name: str) -> Array:
        if name not in tensors or not _is_tensor(tensors[name].dtype):
            raise ValueError(f"the tensor {name!r} is missing, used twice or of an unknown type.")
        return tensors.pop(name)

    if isinstance(value, list):
        return [_decode(item, tensors) for item in value]
    if not isinstance(value, dict):
        return value
    if not any(key.startswith("$") for key in value):
        return {key: _decode(item, tensors) for key, item in value.items()}
    ((tag, content),) = value.items()
    match tag[1:], _decode(content, tensors):
        case "tensor", str(name):
            return tensor(name)
        case "characters", str(name):
            return _from_characters(name, tensor(name))
        case "times", [str(name), str(dtype)] if re.fullmatch(
            r"(datetime|timedelta)64(\[([1-9]\d*)?[A-Za-z]+])?", dtype
        ):
            return tensor(name).astype(np.int64, casting="no").view(dtype)
        case "objects", list(items):
            return np.fromiter(items, object, len(items))
        case "scalar", np.ndarray(ndim=0) as array:
            return array[()]
        case "int", str(digits):
            return int(digits)
        case "float", "nan" | "inf" | "-inf" as word:
            return float(word)
        case "bytes", str(digits):
            return bytes.fromhex(digits)
        case "tuple", list(items):
            return tuple(items)
        case "dict", list(pairs):
            return dict(pairs)
        case "date" | "datetime" as kind, str(text):
            return (datetime.date if kind == "date" else datetime.datetime).fromisoformat(text)
        case "timedelta", [int(days), int(seconds), int(microseconds)]:
            return datetime.timedelta(days, seconds, microseconds)
        case "interval", [left, right, str(closed)]:
            return _interval(left, right, closed)
        case "not_stored", str(name):
            return NotStored(name)
        case "mt19937", dict(parts):
            return _random_state(Fields(parts, tag))
        case name, dict(arguments) if name in SETTINGS and arguments.keys() ^ SETTINGS[name][1] <= _OPTIONAL:
            return SETTINGS[name][0](**arguments)
    checks.refuse("Each value", value, "one that the format defines")


def _from_characters(name: str, codes: Array) -> Array:
    if codes.dtype not in (np.uint8, np.uint32) or codes.ndim == 0 or codes.max(initial=0) > sys.maxunicode:
        raise ValueError(f"the tensor {name!r} does not hold characters.")
    return codes.view(f"{'S' if codes.dtype == np.uint8 else 'U'}{codes.shape[-1]}")[..., 0]


def _interval(left: object, right: object, closed: str) -> Any:
    pandas = import_module("pandas")
    types = {np.datetime64: pandas.Timestamp, np.timedelta64: pandas.Timedelta}
    ends = [types[type(end)](end) if type(end) in types else end for end in (left, right)]
    return pandas.Interval(*ends, closed)


def _random_state(fields: Fields) -> "np.random.RandomState":  # Unquoted, it would load numpy.random.
    key, gaussian = fields.array("key", np.uint32, (_TWISTER_WORDS,)), fields.get("gaussian", float, None)
    position = fields.integer("position", most=_TWISTER_WORDS)  # NumPy would read wherever this pointed.
    random = np.random.RandomState(0)
    random.set_state(("MT19937", key, position, gaussian is not None, gaussian or 0.0))
    return random

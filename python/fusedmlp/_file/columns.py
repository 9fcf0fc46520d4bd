"""How a tabular estimator reads its columns and turns them into features, in a file."""

import dataclasses
from itertools import accumulate, pairwise
from typing import Any, cast

import numpy as np

from fusedmlp._columns import (
    Category,
    Column,
    Datetime,
    Duration,
    Embedding,
    Feature,
    Ignored,
    Number,
    NumberWithText,
    Schema,
    TargetFormat,
    Text,
)
from fusedmlp._columns.drift import PERCENTILES, Profile
from fusedmlp._columns.numerals import MOST_NUMBERS, Notation
from fusedmlp._columns.quantities import DECIMALS
from fusedmlp._columns.text import HASHES, Vocabulary
from fusedmlp._columns.times import ORDERS, PARTS
from fusedmlp._columns.units import SCALES
from fusedmlp._file.fields import Fields
from fusedmlp._tabular.derived import PRIME, Derived, Difference, Key
from fusedmlp._tabular.features import Embedded, Features, Numeric, OneHot, Statistics, Transform
from fusedmlp._utils import checks

# Files hold these names, and the classes' fields.
_TAGS = {
    Number: "number",
    NumberWithText: "number_with_text",
    Datetime: "datetime",
    Duration: "duration",
    Category: "category",
    Text: "text",
    Embedding: "embedding",
    Ignored: "ignored",
    Numeric: "numeric",
    OneHot: "one_hot",
    Embedded: "embedded",
}


def describe(schema: Schema, features: Features) -> dict[str, Any]:
    """Return the fields of the columns and their features."""
    return {
        "feature_names": schema.names and list(schema.names),
        "columns": list(map(_tagged, schema.columns)),
        "features": list(map(_tagged, features.own)),
        **_describe_derived(features),
        "profiles": schema.profiles and list(map(_described, schema.profiles)),
    }


def build(fields: Fields) -> tuple[Schema, Features]:
    """Undo `describe`."""
    described = fields.children("features")
    columns = tuple(_build_column(column, len(described)) for column in fields.children("columns"))
    names = None if fields.get("feature_names") is None else fields.texts("feature_names")
    if names is not None and len(names) != len(columns):
        checks.refuse("feature_names", names, f"a name for each of the {len(columns)} columns")
    profiles = None if fields.get("profiles") is None else tuple(map(_build_profile, fields.children("profiles")))
    schema = Schema(columns, names, profiles)
    for count in {len(described), len(described if profiles is None else profiles)} - {len(schema.features)}:
        raise ValueError(f"the columns give {len(schema.features)} features, but {count} are described.")
    own = tuple(map(_build_transform, described, schema.features))
    return schema, _with_derived(own, fields.child("derived")) if "derived" in fields else Features(own)


def _describe_derived(features: Features) -> dict[str, Any]:
    if not (derived := features.derived):
        return {}
    transforms = iter(features.transforms[len(features.own) :])
    differences = [_described(each) | _described(next(transforms)) for each in derived.differences]
    keys = [_described(each) | _described(next(transforms)) for each in derived.keys]
    return {"derived": {"differences": differences, "keys": keys}}


def _with_derived(own: tuple[Transform, ...], fields: Fields) -> Features:
    transforms, differences, keys = list(own), [], []
    for part in fields.children("differences"):
        left, right = (part.integer(side, 0, len(own) - 1) for side in ("left", "right"))
        if not (isinstance(own[left], Numeric) and isinstance(own[right], Numeric)):
            raise ValueError(f"{part.name('left')} and {part.name('right')} must be numbers.")
        differences.append(Difference(left, right, part.number("step", zero=False)))
        transforms.append(_build_numeric(part))
    for part in fields.children("keys"):
        left, right = (part.integer(side, 0, len(own) - 1) for side in ("left", "right"))
        modulus, hashes = part.integer("modulus", 1, PRIME), part.array("hashes", np.int64, (None,))
        if not (len(hashes) and hashes[0] >= 0 and hashes[-1] < modulus and (hashes[1:] > hashes[:-1]).all()):
            raise ValueError(f"{part.name('hashes')} must rise, from 0 or more to less than the modulus.")
        keys.append(Key(left, right, modulus, hashes))
        transforms.append(Statistics(part.array("table", np.float64, (len(hashes) + 1, None))))
    return Features(tuple(transforms), Derived(tuple(differences), tuple(keys)))


def describe_target_formats(formats: tuple[TargetFormat, ...]) -> list[dict[str, Any]]:
    """Return how a regressor reads each target that came as text."""
    return list(map(_tagged, formats))


def build_target_formats(fields: Fields) -> tuple[TargetFormat, ...]:
    """Undo `describe_target_formats`."""
    children = fields.children("target_formats")
    for child in children:
        child.choice("type", ("number", "duration"))
    return tuple(cast(TargetFormat, _build_column(child)) for child in children)


def _tagged(part: Column | Transform) -> dict[str, Any]:
    return {"type": _TAGS[type(part)], **_described(part)}


def _described(part: Any) -> dict[str, Any]:
    if isinstance(part, Category):
        # As tensors, since the JSON may not exceed 100 MB. A lone surrogate is a valid part of a Python string.
        text = np.frombuffer("".join(part.levels).encode(errors="surrogatepass"), np.uint8)
        return {
            "text": text,
            "lengths": np.array(list(map(len, part.levels)), np.int64),
            "has_missing": part.has_missing,
            "hash_digits": part.hash_digits,
            **({"aliases": np.array(part.aliases, np.int64).reshape(-1, 2)} if part.hash_digits else {}),
        }
    values = {field.name: getattr(part, field.name) for field in dataclasses.fields(part)}
    return {
        name: list(value)
        if isinstance(value, tuple)
        else _described(value)
        if dataclasses.is_dataclass(value)
        else value
        for name, value in values.items()
    }


def _build_column(fields: Fields, most_features: int = 1) -> Column:
    match fields.choice("type", [tag for kind, tag in _TAGS.items() if issubclass(kind, Column)]):
        case "number":
            notation = _build_notation(fields.child("notation"))
            return Number(fields.get("kind", str), notation, fields.get("unit", str), fields.get("lenient", bool))
        case "number_with_text":
            notation, forms = _build_notation(fields.child("notation")), fields.optional_child("forms")
            count = fields.integer("count", 1, MOST_NUMBERS)
            return NumberWithText(notation, count, _build_category(forms) if forms else None)
        case "datetime":
            parts = tuple(checks.choice(fields.name("parts"), part, PARTS) for part in fields.texts("parts"))
            order = fields.choice("order", ("", *ORDERS))
            return Datetime(
                parts, fields.get("aware", bool), order, fields.get("lenient", bool), fields.get("packed", bool)
            )
        case "duration":
            return Duration(fields.get("lenient", bool), fields.get("minutes_first", bool))
        case "category":
            return _build_category(fields)
        case "text":
            return _build_text(fields)
        case "embedding":
            return Embedding(fields.integer("width", 1, most_features))
    return Ignored(fields.get("reason", str))


def _build_notation(fields: Fields) -> Notation:
    decimal, scale = fields.choice("decimal", ("", *DECIMALS)), fields.choice("scale", ("", *SCALES))
    return Notation(decimal, scale, fields.get("brackets_negate", bool), fields.get("suffix", str))


def _build_category(fields: Fields) -> Category:
    text = fields.array("text", np.uint8, (None,)).tobytes().decode(errors="surrogatepass")
    lengths = fields.array("lengths", np.int64, (None,)).tolist()
    levels = tuple(text[start:end] for start, end in pairwise([0, *accumulate(lengths)]))
    if min(lengths, default=0) < 0 or sum(lengths) != len(text) or len(set(levels)) < len(levels):
        raise ValueError(f"{fields.name('lengths')} must cut the text into different levels.")
    digits = fields.integer("hash_digits", 0, 8)
    aliases = fields.array("aliases", np.int64, (None, 2)).tolist() if digits else []
    column = Category(levels, fields.get("has_missing", bool), digits, tuple(map(tuple, aliases)))
    if digits and not all(0 <= code < column.n_codes for code in column.codes_of_hashes.values()):
        raise ValueError(f"{fields.name('aliases')} must give codes of the column.")
    return column


def _build_text(fields: Fields) -> Text:
    category, vocabulary = fields.optional_child("category"), fields.child("vocabulary")
    hashes = vocabulary.array("hashes", np.int64, (None,))
    idf = vocabulary.array("idf", np.float64, hashes.shape)
    if not len(hashes) or (np.diff(hashes, prepend=-1, append=HASHES) <= 0).any() or (idf < 1).any():
        raise ValueError(f"{vocabulary.name('hashes')} must rise, each with an idf of at least 1.")
    intercepts = fields.array("intercepts", np.float64, (None,))
    coefficients = fields.array("coefficients", np.float64, (len(hashes), len(intercepts)))
    return Text(_build_category(category) if category else None, Vocabulary(hashes, idf), coefficients, intercepts)


def _build_profile(fields: Fields) -> Profile:
    sizes = tuple(checks.number(fields.name("sizes"), size, zero=False) for size in fields.get("sizes", list))
    if len(sizes) not in (0, len(PERCENTILES)):
        checks.refuse(fields.name("sizes"), sizes, f"empty, or {len(PERCENTILES)} percentiles")
    return Profile(fields.number("missing"), fields.number("unseen"), sizes, fields.number("zeros"))


def _build_transform(fields: Fields, feature: Feature) -> Transform:
    match fields.choice("type", ("one_hot", "embedded") if feature.levels else ("numeric",)):
        case "one_hot":
            return OneHot(fields.array("table", np.float64, (feature.levels, None)))
        case "embedded":
            return Embedded(fields.integer("levels", feature.levels, feature.levels))
    return _build_numeric(fields)


def _build_numeric(fields: Fields) -> Numeric:
    knots = fields.array("knots", np.float64, (None,))
    if (knots[1:] <= knots[:-1]).any():
        raise ValueError(f"{fields.name('knots')} must rise.")
    return Numeric(
        fields.real("median"),
        fields.number("spread", zero=False),
        knots,
        fields.array("ranks", np.float64, knots.shape),
        fields.get("flags_gaps", bool),
    )

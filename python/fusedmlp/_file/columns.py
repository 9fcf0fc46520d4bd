"""How a tabular estimator reads its columns and turns them into features, in a file."""

from dataclasses import asdict
from typing import Any

import numpy as np

from fusedmlp import _checks
from fusedmlp._file.fields import Fields
from fusedmlp._table import Category, Column, Datetime, Duration, Feature, Ignored, Number, Schema
from fusedmlp._table.quantities import DECIMALS, ORDERS, PARTS
from fusedmlp._tabular.features import Embedded, Features, Numeric, OneHot, Transform

# Files hold these names, and the classes' fields.
_TAGS = {
    Number: "number",
    Datetime: "datetime",
    Duration: "duration",
    Category: "category",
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
        "features": list(map(_tagged, features.transforms)),
    }


def build(fields: Fields) -> tuple[Schema, Features]:
    """Undo `describe`."""
    columns = tuple(map(_build_column, fields.children("columns")))
    names = None if fields.get("feature_names") is None else fields.texts("feature_names")
    if names is not None and len(names) != len(columns):
        _checks.refuse("feature_names", names, f"a name for each of the {len(columns)} columns")
    schema, described = Schema(columns, names), fields.children("features")
    if len(described) != len(schema.features):
        raise ValueError(f"the columns give {len(schema.features)} features, but {len(described)} are described.")
    return schema, Features(tuple(map(_build_transform, described, schema.features)))


def _tagged(part: Column | Transform) -> dict[str, Any]:
    values = {name: list(value) if isinstance(value, tuple) else value for name, value in asdict(part).items()}
    return {"type": _TAGS[type(part)], **values}


def _build_column(fields: Fields) -> Column:
    match fields.choice("type", ("number", "datetime", "duration", "category", "ignored")):
        case "number":
            kind, decimal = fields.get("kind", str), fields.choice("decimal", ("", *DECIMALS))
            return Number(kind, decimal, fields.get("unit", str), fields.get("lenient", bool))
        case "datetime":
            parts = tuple(_checks.choice(fields.name("parts"), part, PARTS) for part in fields.texts("parts"))
            order = fields.choice("order", ("", *ORDERS))
            return Datetime(parts, fields.get("aware", bool), order, fields.get("lenient", bool))
        case "duration":
            return Duration(fields.get("lenient", bool))
        case "category":
            return Category(fields.texts("levels"), fields.get("has_missing", bool))
    return Ignored(fields.get("reason", str))


def _build_transform(fields: Fields, feature: Feature) -> Transform:
    match fields.choice("type", ("one_hot", "embedded") if feature.levels else ("numeric",)):
        case "one_hot":
            return OneHot(fields.array("table", np.float64, (feature.levels, None)))
        case "embedded":
            return Embedded(fields.integer("levels", feature.levels, feature.levels))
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

"""`TabularClassifier` and `TabularRegressor` in a file."""

import copy
import math
from functools import partial
from typing import Any

import numpy as np

from fusedmlp import _tabular
from fusedmlp._architecture.architecture import Architecture
from fusedmlp._columns import Schema
from fusedmlp._estimators.config import built_in_regression_loss
from fusedmlp._estimators.targets import Labels
from fusedmlp._file import columns, estimator, network
from fusedmlp._file.estimator import supply as supply
from fusedmlp._file.fields import Fields
from fusedmlp._network.network import new_network
from fusedmlp._tabular import TabularClassifier, TabularRegressor
from fusedmlp._tabular.blending import COVERAGE_STEPS
from fusedmlp._tabular.ensemble import LEAST_TO_TRIM, Ensemble, Member, Members, Stage
from fusedmlp._tabular.features import Features
from fusedmlp._tabular.fitted import Fitted, Memory, attach, fitted_of
from fusedmlp._tabular.known import KnownEntities
from fusedmlp._tabular.recipe import with_input_layers
from fusedmlp._tabular.search import STOP_REASONS
from fusedmlp._tabular.training import output_layer
from fusedmlp._utils.typing import Array
from fusedmlp.layers import Dense, Embedding, Periodic, Scale
from fusedmlp.losses import CrossEntropy, Loss, SquaredError

_REPORTED = ("oof_prediction_", "oof_score_", "related_rows_", "stop_reason_")
FITTED = (
    *_REPORTED,
    "n_features_in_",
    "feature_names_in_",
    "column_kinds_",
    "classes_",
    "target_formats_",
    "_fitted",
)
_WEIGHTS_FIELD = {Periodic: "wave_table", Embedding: "level_table", Scale: "scales"}  # of a member
_MOST_WIDTH = 1024  # of the cosines and the embedding, which an empty tensor would not bound


def describe(model: TabularClassifier | TabularRegressor) -> dict[str, Any]:
    """Return an estimator's fields."""
    fields = estimator.describe(model, FITTED) | describe_state(model)
    if "report" in fields:
        fields["report"]["oof_prediction_"] = None  # A file holds no number that belongs to one row.
    return fields


def build(kind: str, fields: Fields) -> TabularClassifier | TabularRegressor:
    """Undo `describe`."""
    model: TabularClassifier | TabularRegressor = estimator.build(getattr(_tabular, kind), fields, FITTED)
    restore_state(model, fields)
    return model


def describe_state(model: TabularClassifier | TabularRegressor) -> dict[str, Any]:
    """Return the fields that come from fitting."""
    if not model.__sklearn_is_fitted__():
        return {"stages": None}
    fitted = fitted_of(model)
    if isinstance(model, TabularClassifier):
        fields: dict[str, Any] = {"labels": estimator.describe_labels(Labels(model.classes_))}
    else:
        fields = {"is_vector": fitted.target_shape == (), "bounds": fitted.ensemble.bounds}
        fields["target_formats"] = columns.describe_target_formats(model.target_formats_)
        if fitted.loss != SquaredError():
            fields |= {"loss": fitted.loss, "quantile_ranks": fitted.ensemble.quantile_ranks}
    if fitted.background is not None:
        fields["background"] = fitted.background
    stages = fitted.stages
    return fields | {
        **columns.describe(fitted.schema, fitted.features),
        "stages": list(map(_describe_stage, stages)),
        "blend": _describe_blend(fitted.ensemble, stages),
        "memory": fitted.memory and _describe_memory(fitted.memory, stages),
        "report": {name: vars(model).get(name) for name in _REPORTED} | {"oof_score_": float(model.oof_score_)},
    }


def restore_state(model: TabularClassifier | TabularRegressor, fields: Fields) -> None:
    """Undo `describe_state`."""
    if fields.get("stages") is None:
        return
    if isinstance(model, TabularClassifier):
        fields.child("labels").get("indicator_dtype", None)
        model.classes_ = estimator.build_labels(fields.child("labels")).classes
        classes, targets = max(len(model.classes_), 2), 0  # One class trains as two.
        bounds = ranks = None
        loss: Loss = CrossEntropy()
        shape: tuple[int, ...] = model.classes_.shape
    else:
        is_vector = fields.get("is_vector", bool)
        bounds = fields.array("bounds", np.float64, (2, 1 if is_vector else None))
        classes, targets = 0, bounds.shape[1]
        model.target_formats_ = columns.build_target_formats(fields)
        shape = () if is_vector else (targets,)
        loss, ranks = _build_loss(fields, targets)

    schema, features = columns.build(fields)
    outputs, output = output_layer(classes, targets, loss)
    stages = [_build_stage(stage, features, outputs, output) for stage in fields.children("stages")]
    build_blend = partial(_build_blend, stages=stages, features=features, classes=classes, bounds=bounds, ranks=ranks)
    memory = None
    if part := fields.optional_child("memory"):
        memory = Memory(_build_known(part, features), build_blend(part.child("blend"), trims=True))
    blend = build_blend(fields.child("blend"), trims=False)
    attach(model, Fitted(schema, features, blend, memory, shape, loss, _build_background(fields, schema)))

    report = fields.child("report")
    model.oof_score_ = report.get("oof_score_", float)
    model.stop_reason_ = report.choice("stop_reason_", (*STOP_REASONS, None))
    model.related_rows_ = copy.deepcopy(report.get("related_rows_", dict, None))
    if report.get("oof_prediction_") is not None:
        model.oof_prediction_ = report.array("oof_prediction_", np.float64, (None, *shape), finite=False)


def _build_background(fields: Fields, schema: Schema) -> Array | None:
    if "background" not in fields:
        return None
    rows = fields.array("background", np.float64, (None, len(schema.features)), finite=False)
    levels = np.array([feature.levels for feature in schema.features])
    codes = rows[:, levels > 0]
    if not (len(rows) and ((codes >= 0) & (codes < levels[levels > 0]) & (codes == np.rint(codes))).all()):
        raise ValueError(f"{fields.name('background')} must have rows, with a code for each category.")
    return rows


def _build_loss(fields: Fields, targets: int) -> tuple[Loss, Array | None]:
    """Return a regressor's loss, and its `quantile_ranks`."""
    if "loss" not in fields:
        return SquaredError(), None
    loss = built_in_regression_loss(fields.get("loss"))
    if isinstance(loss.setting, tuple) and len(loss.setting) != targets:
        raise ValueError(f"{fields.name('loss')} must be set once, or once for each target.")
    if fields.get("quantile_ranks") is None:
        return loss, None
    ranks = fields.array("quantile_ranks", np.int64, (targets,))
    if sorted(ranks) != list(range(targets)):
        raise ValueError(f"{fields.name('quantile_ranks')} must give each output a place of its own.")
    return loss, ranks


def _describe_terms(ensemble: Ensemble, stages: list[Members]) -> list[dict[str, Any]]:
    return [
        {"stage": stages.index(stage.members), "share": stage.share, "sharpness": stage.inverse_temperature}
        for stage in ensemble.stages
    ]


def _describe_blend(ensemble: Ensemble, stages: list[Members]) -> dict[str, Any]:
    terms = _describe_terms(ensemble, stages)
    if ensemble.bounds is None:
        return {"terms": terms, "sharpness": ensemble.inverse_temperature, "shifts": ensemble.shifts}
    fields: dict[str, Any] = {"terms": terms, "half_widths": ensemble.half_widths}
    if ensemble.keeps_sign:
        fields["keeps_sign"] = True
    if spread := ensemble.spread:
        own = [stage.members for stage in spread.stages]
        described = list(map(_describe_stage, own))
        fields["spread"] = {"stages": described, "terms": _describe_terms(spread, own), "bounds": spread.bounds}
    return fields


def _build_terms(fields: Fields, stages: list[Members]) -> tuple[Stage, ...]:
    terms = tuple(
        Stage(
            stages[term.integer("stage", 0, len(stages) - 1)],
            term.number("sharpness", zero=False),
            term.number("share"),
        )
        for term in fields.children("terms")
    )
    if not math.isclose(sum(term.share for term in terms), 1):
        raise ValueError(f"the shares in {fields.name('terms')} must sum to 1.")
    return terms


def _build_blend(
    fields: Fields,
    stages: list[Members],
    features: Features,
    classes: int,
    bounds: Array | None,
    ranks: Array | None,
    trims: bool,
) -> Ensemble:
    terms = _build_terms(fields, stages)
    if trims and any(len(term.members) < LEAST_TO_TRIM for term in terms):
        raise ValueError(f"the stages in {fields.name('terms')} must have at least {LEAST_TO_TRIM} members.")
    if bounds is None:
        shifts = fields.array("shifts", np.float64, (classes,))
        return Ensemble(terms, fields.number("sharpness", zero=False), shifts, None, None, trims)
    half_widths = fields.array("half_widths", np.float64, (COVERAGE_STEPS + 1, bounds.shape[1]), finite=False)
    spread = _build_spread(fields.child("spread"), features, bounds.shape[1]) if "spread" in fields else None
    keeps_sign = "keeps_sign" in fields and fields.get("keeps_sign", bool)
    return Ensemble(terms, 1.0, np.empty(0), bounds, half_widths, trims, ranks, spread, keeps_sign)


def _build_spread(fields: Fields, features: Features, targets: int) -> Ensemble:
    stages = [_build_stage(stage, features, targets, "identity") for stage in fields.children("stages")]
    return Ensemble(_build_terms(fields, stages), 1.0, np.empty(0), fields.array("bounds", np.float64, (2, targets)))


def _describe_memory(memory: Memory, stages: list[Members]) -> dict[str, Any]:
    known = memory.known
    blend = _describe_blend(memory.ensemble, stages)
    return {"columns": known.columns, "multipliers": known.multipliers, "bits": known.bits, "blend": blend}


def _build_known(fields: Fields, features: Features) -> KnownEntities:
    places = fields.array("columns", np.int64, (None,))
    multipliers = fields.array("multipliers", np.int64, (len(places), None))
    bits = fields.array("bits", np.bool_, (None,))
    if not (multipliers.size and bits.size and places.min() >= 0 and places.max() < sum(features.widths)):
        raise ValueError(f"{fields.name('columns')} must be columns of the features, with multipliers and bits.")
    return KnownEntities(places, multipliers, bits)


def _describe_stage(members: Members) -> dict[str, Any]:
    architecture = members[0].net.architecture
    assert architecture.input_layers
    return {
        "hidden": list(architecture.sizes[1:-1]),
        "activations": list(architecture.activations),
        "waves": architecture.input_layers.periodic.cosines,
        "embedding": architecture.input_layers.embedding.width,
        "members": list(map(_describe_member, members)),
    }


def _describe_member(member: Member) -> dict[str, Any]:
    architecture = member.net.architecture
    fields: dict[str, Any] = {"layers": [], "offset": member.offset, "scale": member.scale}
    arrays = architecture.by_layer(member.net.replicas.home.get_parameters())
    for layer, own in zip(architecture.layers, arrays, strict=True):
        if isinstance(layer, Dense):
            fields["layers"].append(own)
        else:
            fields[_WEIGHTS_FIELD[type(layer)]] = own["weights"]
    return fields


def _build_stage(fields: Fields, features: Features, outputs: int, output: str) -> Members:
    cosines, width = (fields.integer(name, 1, _MOST_WIDTH) for name in ("waves", "embedding"))
    sizes = [sum(features.widths), *fields.get("hidden", list), outputs]
    dense = Architecture.from_arguments(sizes, fields.get("activations", list), output, "float32")
    architecture = with_input_layers(dense, features, cosines, width)
    members = tuple(_build_member(each, architecture) for each in fields.children("members"))
    if not members:
        raise ValueError(f"{fields.name('members')} must not be empty.")
    return members


def _build_member(fields: Fields, architecture: Architecture) -> Member:
    parameters = network.build_parameters(fields, "layers", architecture, np.float32, architecture.first_dense)
    for name, (layer, _, shape) in architecture.parameters.items():
        if field := _WEIGHTS_FIELD.get(type(architecture.layers[layer])):
            parameters[name] = fields.array(field, np.float32, shape)
    offset, scale = (fields.array(name, np.float64, architecture.sizes[-1:]) for name in ("offset", "scale"))
    net = new_network(architecture, parameters.items())
    net.replicas.was_loaded = True  # so that it predicts on the CPU if its GPU is missing
    return Member(net, offset, scale)

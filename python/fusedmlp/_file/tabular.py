"""`TabularClassifier` and `TabularRegressor` in a file."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from fusedmlp import _tabular
from fusedmlp._architecture import Architecture
from fusedmlp._encoder import Encoder
from fusedmlp._estimators.targets import Labels
from fusedmlp._file import columns, estimator, network
from fusedmlp._file.estimator import supply as supply
from fusedmlp._file.fields import Fields
from fusedmlp._tabular import TabularClassifier, TabularRegressor
from fusedmlp._tabular.base import Fitted
from fusedmlp._tabular.blending import COVERAGE_STEPS
from fusedmlp._tabular.ensemble import Ensemble, Member, Stage
from fusedmlp._tabular.features import Features
from fusedmlp._tabular.training import output_layer

_REPORTED = ("n_features_in_", "feature_names_in_", "column_kinds_", "classes_", "oof_prediction_", "oof_score_")
FITTED = (*_REPORTED, "_fitted", "_target_shape", "_half_widths")
_GROUPS = ("scales", "wave_table", "level_table")  # the encoder's, in order
_MOST_WIDTH = 1024  # of the waves and the embedding, which an empty tensor would not bound


def describe(model: TabularClassifier | TabularRegressor) -> dict[str, Any]:
    """Return an estimator's fields."""
    return estimator.describe(model, FITTED) | describe_state(model)


def build(kind: str, fields: Fields) -> TabularClassifier | TabularRegressor:
    """Undo `describe`."""
    model: TabularClassifier | TabularRegressor = estimator.build(getattr(_tabular, kind), fields, FITTED)
    restore_state(model, fields)
    return model


def describe_state(model: TabularClassifier | TabularRegressor) -> dict[str, Any]:
    """Return the fields that come from fitting."""
    if not model.__sklearn_is_fitted__():
        return {"stages": None}
    fitted, ensemble = model._fitted, model._fitted.ensemble
    if isinstance(model, TabularClassifier):
        labels = estimator.describe_labels(Labels(model.classes_))
        fields = {"labels": labels, "sharpness": ensemble.sharpness, "shifts": ensemble.shifts}
    else:
        is_vector = model._target_shape == ()
        fields = {"is_vector": is_vector, "bounds": ensemble.bounds, "half_widths": model._half_widths}
    return fields | {
        **columns.describe(fitted.schema, fitted.features),
        "stages": list(map(_describe_stage, ensemble.stages)),
        # A user may have dropped these predictions, of which there is one for each training row.
        "report": {"oof_score_": float(model.oof_score_), "oof_prediction_": vars(model).get("oof_prediction_")},
    }


def restore_state(model: TabularClassifier | TabularRegressor, fields: Fields) -> None:
    """Undo `describe_state`."""
    if fields.get("stages") is None:
        return
    if isinstance(model, TabularClassifier):
        fields.child("labels").get("indicator_dtype", None)
        model.classes_ = estimator.build_labels(fields.child("labels")).classes
        sharpness, bounds, targets = fields.number("sharpness", zero=False), None, 0
        shifts = fields.array("shifts", np.float64, (model._outputs(),))
        shape: tuple[int, ...] = model.classes_.shape
    else:
        is_vector = fields.get("is_vector", bool)
        bounds = fields.array("bounds", np.float64, (2, 1 if is_vector else None))
        sharpness, shifts, targets = 1.0, np.empty(0), bounds.shape[1]
        shape = model._target_shape = () if is_vector else (targets,)
        model._half_widths = fields.array("half_widths", np.float64, (COVERAGE_STEPS + 1, targets), finite=False)

    schema, features = columns.build(fields)
    outputs, output = output_layer(model._outputs(), targets)
    stages = tuple(_build_stage(stage, features, outputs, output) for stage in fields.children("stages"))
    if not math.isclose(sum(stage.share for stage in stages), 1):
        raise ValueError("the stages' shares must sum to 1.")
    model._adopt(Fitted(schema, features, Ensemble(stages, sharpness, shifts, bounds)))
    report = fields.child("report")
    model.oof_score_ = report.get("oof_score_", float)
    if report.get("oof_prediction_") is not None:
        model.oof_prediction_ = report.array("oof_prediction_", np.float64, (None, *shape), finite=False)


def _describe_stage(stage: Stage) -> dict[str, Any]:
    architecture = stage.members[0].architecture
    assert architecture.encoder
    return {
        "share": stage.share,
        "sharpness": stage.sharpness,
        "hidden": list(architecture.sizes[1:-1]),
        "activations": list(architecture.activations),
        "waves": architecture.encoder.waves,
        "embedding": architecture.encoder.embedding,
        "members": list(map(_describe_member, stage.members)),
    }


def _describe_member(member: Member) -> dict[str, Any]:
    layers, depth = member.layers, len(member.architecture.shapes)
    return {
        **{name: weights for name, (weights, _) in zip(_GROUPS, layers[depth:], strict=True)},
        "layers": network.describe_layers(layers[:depth]),
        "offset": member.offset,
        "scale": member.scale,
    }


def _build_stage(fields: Fields, features: Features, outputs: int, output: str) -> Stage:
    plain, periodic, _ = features.widths
    waves, embedding = (fields.integer(name, 1, _MOST_WIDTH) for name in ("waves", "embedding"))
    encoder = Encoder(plain, periodic, waves, features.levels, embedding)
    sizes = [encoder.outputs, *fields.get("hidden", list), outputs]
    architecture = Architecture.from_arguments(sizes, fields.get("activations", list), output, "float32")
    members = tuple(_build_member(each, replace(architecture, encoder=encoder)) for each in fields.children("members"))
    if not members:
        raise ValueError(f"{fields.name('members')} must not be empty.")
    return Stage(members, fields.number("sharpness", zero=False), fields.number("share"))


def _build_member(fields: Fields, architecture: Architecture) -> Member:
    layers = network.build_layers(fields, "layers", architecture, np.float32)
    shapes = zip(_GROUPS, architecture.group_shapes[len(layers) :], strict=True)
    layers += [(fields.array(name, np.float32, shape), np.empty(0)) for name, shape in shapes]
    offset, scale = (fields.array(name, np.float64, architecture.sizes[-1:]) for name in ("offset", "scale"))
    member = Member(architecture, layers, offset, scale)
    member.copies.was_loaded = True  # so that it predicts on the CPU if its GPU is missing
    return member

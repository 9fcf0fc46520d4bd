"""`MLPClassifier` and `MLPRegressor` in a file."""

from typing import Any

import numpy as np

from fusedmlp import _estimators
from fusedmlp._architecture.architecture import stack
from fusedmlp._estimators import MLPClassifier
from fusedmlp._estimators.base import CURVES, BaseMLP
from fusedmlp._estimators.holdout import Holdout
from fusedmlp._estimators.scaled_network import ScaledNetwork
from fusedmlp._estimators.state import BestSoFar, State, Stopping, attach, shorthands_of, state_of
from fusedmlp._file import columns, estimator, network, scaling, trainer
from fusedmlp._file.estimator import supply as supply
from fusedmlp._file.fields import Fields
from fusedmlp._file.values import or_stand_in
from fusedmlp._network.network import Network
from fusedmlp._training.early_stopping import Plateau
from fusedmlp._utils import checks
from fusedmlp._utils.not_stored import NotStored
from fusedmlp.losses import BY_NAME

_COUNTS = ("n_iter_", "t_")
_SCORES = ("loss_", "best_loss_", "best_validation_score_")
_SHAPES = ("n_features_in_", "feature_names_in_", "n_layers_", "n_outputs_", "classes_")
FITTED = (*_COUNTS, *_SCORES, *CURVES, *_SHAPES, "stop_reason_", "target_formats_", "_state", "_checked")
_OBJECTIVE: dict[str, tuple[type, ...]] = {
    "solver": (str,),
    "loss": (*BY_NAME.values(), NotStored),
    "alpha": (float,),
    "dropout": (tuple,),
    "early_stopping": (bool,),
    "learning_rate": (str,),
    "learning_rate_init": (float,),
}


def describe(model: BaseMLP) -> dict[str, Any]:
    """Return an estimator's fields."""
    return estimator.describe(model, FITTED) | describe_state(model)


def build(kind: str, fields: Fields) -> BaseMLP:
    """Undo `describe`."""
    model: BaseMLP = estimator.build(getattr(_estimators, kind), fields, FITTED)
    restore_state(model, fields)
    return model


def describe_state(model: BaseMLP) -> dict[str, Any]:
    """Return the fields that come from fitting."""
    if not model.__sklearn_is_fitted__():
        return {"network": None}
    state = state_of(model)
    names = getattr(model, "feature_names_in_", None)
    assigned = state.scaled.layers if state.origin == "user" else None  # Otherwise they follow from the network.
    return {
        "network": network.describe(state.scaled.net),
        "feature_names": None if names is None else [str(name) for name in names],
        "feature_scaling": scaling.describe(state.inputs),
        "target_scaling": scaling.describe(state.targets),
        "target_formats": columns.describe_target_formats(getattr(model, "target_formats_", ())),
        "labels": None if state.labels is None else estimator.describe_labels(state.labels),
        "assigned_layers": assigned and network.describe_layers(assigned),
        "quantile_ranks": state.quantile_ranks,
        **({} if state.moments is None else {"feature_moments": state.moments}),
        "report": _describe_report(model),
        "progress": trainer.describe_progress(state.training),
        "training": _describe_training(state, model.random_state),
    }


def restore_state(model: BaseMLP, fields: Fields) -> None:
    """Undo `describe_state`."""
    if (described := fields.optional_child("network")) is None:
        return
    net = network.build("Network", described)
    labels = None
    if isinstance(model, MLPClassifier):
        labels = estimator.build_labels(fields.child("labels"))
        if (net.sizes[-1], net.output) != (labels.outputs, labels.output):
            raise ValueError(f"the network's {net.sizes[-1]} {net.output} outputs do not suit the labels.")
        fields.get("target_scaling", None)
    else:
        described.choice("output", ("identity", "exp"))
        if formats := columns.build_target_formats(fields):
            model.target_formats_ = formats
    activation, norm, residual = shorthands_of(net.architecture)
    if net.layers != stack(net.sizes, [activation] * (len(net.sizes) - 2), norm is not None, residual):
        raise ValueError("the network's layers must be those that an estimator's parameters can describe.")
    state = _build_state(fields, net, model.random_state)
    state.labels = labels
    if "feature_moments" in fields:
        state.moments = fields.array("feature_moments", np.float64, (4, net.sizes[0]))
    attach(model, state, is_new=True)
    net.replicas.was_loaded = isinstance(model.device, str) and model.device != "cpu"
    model.n_features_in_ = net.sizes[0]
    if (names := fields.get("feature_names", list, None)) is not None:
        if len(names) != net.sizes[0] or not all(isinstance(name, str) for name in names):
            checks.refuse("feature_names", names, f"a name for each of the network's {net.sizes[0]} inputs")
        model.feature_names_in_ = np.array(names, object)
    model.__dict__.update(_build_report(fields.child("report")))


def _describe_report(model: BaseMLP) -> dict[str, Any]:
    def converted(names: tuple[str, ...], convert: Any) -> dict[str, Any]:
        return {name: None if (value := getattr(model, name, None)) is None else convert(value) for name in names}

    curves = converted(CURVES, lambda curve: np.array(curve, np.float64))  # as tensors, since a header has a limit
    if curves["loss_curve_"] is None:  # A user may drop it to save room.
        curves["loss_curve_"] = np.empty(0)
    return converted(_COUNTS, int) | converted(_SCORES, float) | curves | {"stop_reason_": model.stop_reason_}


def _build_report(fields: Fields) -> dict[str, Any]:
    was_validated = fields.get("validation_scores_") is not None
    return {
        **{name: fields.integer(name) for name in _COUNTS},
        **{name: fields.get(name, float, None) for name in _SCORES},
        **{
            name: fields.array(name, np.float64, (None,), finite=False).tolist()
            for name in (CURVES if was_validated else ("loss_curve_",))
        },
        "stop_reason_": fields.get("stop_reason_", str, None),
    }


def _describe_training(state: State, random_state: object) -> dict[str, Any]:
    """Return what a warm fit needs, beyond the training's progress."""
    split, stopping, best = state.holdout, state.stopping, state.best
    is_current = state.random_state is random_state  # A RandomState is equal only to itself.
    return {
        "shaped_by": state.origin,
        "earlier_random_state": None if is_current else {"value": or_stand_in(state.random_state)},
        "data_checksums": state.checksums and dict(zip(("rows", "targets"), state.checksums, strict=True)),
        "validation_split": {
            "seed": split.seed,
            "rows": split.rows,
            "fraction": split.fraction,
            "held": np.frombuffer(split.held, np.uint8),
        },
        "stopping": {
            "parameters": dict(zip(_OBJECTIVE, stopping.objective, strict=True)),
            "rate": float(stopping.rate),
            "best": float(stopping.plateau.best),
            "epochs_without_gain": stopping.plateau.epochs_without_gain,
            "stopped": bool(stopping.ended_a_fit),
        }
        if stopping.objective
        else None,
        "best_epoch": best
        and {
            "score": best.score,
            "layers": network.describe_layers(best.layers),
            "validation_checksum": best.validation_checksum,
        },
    }


def _build_state(fields: Fields, net: Network, random_state: object) -> State:
    inputs = scaling.build(fields.optional_child("feature_scaling"), net.sizes[0], is_target=False)
    targets = scaling.build(fields.optional_child("target_scaling"), net.sizes[-1], is_target=True)
    assigned = None
    if fields.get("assigned_layers") is not None:
        assigned = network.build_layers(fields, "assigned_layers", net.architecture, np.float64)
    training = fields.child("training")
    earlier, checksums = training.optional_child("earlier_random_state"), training.optional_child("data_checksums")
    return State(
        ScaledNetwork(net, inputs.scaling, targets.scaling, assigned),
        trainer.build_progress(fields.child("progress"), net),
        inputs,
        targets,
        _build_split(training.child("validation_split")),
        _build_stopping(training.optional_child("stopping")),
        random_state if earlier is None else earlier.get("value"),
        None if checksums is None else (checksums.integer("rows"), checksums.integer("targets")),
        training.choice("shaped_by", ("stream", "fit", "user")),
        _build_best(training.optional_child("best_epoch"), net),
        network.build_quantile_ranks(fields, net.sizes[-1]),
    )


def _build_split(fields: Fields) -> Holdout:
    rows = fields.integer("rows")
    held = fields.array("held", np.uint8, (-(-rows // 8),))
    if rows and not 0 < np.count_nonzero(np.unpackbits(held, count=rows)) < rows:
        raise ValueError(f"{fields.name('held')} must leave rows both to train on and to validate on.")
    return Holdout(fields.seed("seed"), rows, fields.number("fraction"), held.tobytes())


def _build_stopping(fields: Fields | None) -> Stopping:
    if fields is None:
        return Stopping()
    parameters = fields.child("parameters")
    return Stopping(
        fields.number("rate"),
        tuple(parameters.get(name, *types) for name, types in _OBJECTIVE.items()),
        Plateau(fields.get("best", float), fields.integer("epochs_without_gain")),
        fields.get("stopped", bool),
    )


def _build_best(fields: Fields | None, net: Network) -> BestSoFar | None:
    if fields is None:
        return None
    layers = network.build_layers(fields, "layers", net.architecture, net.dtype)
    return BestSoFar(fields.get("score", float), layers, fields.integer("validation_checksum"))

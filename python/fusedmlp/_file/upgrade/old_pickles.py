"""From the state in a pickle of format version 1 to the tree that a file of that version holds.

Nothing here may follow today's code: the names are those of version 1, and the migrations do the rest.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from fusedmlp._file.upgrade import Tree

_MEMORIES = (("none", ()), ("momentum", ("velocity",)), ("adam", ("gradient_sum", "square_sum")))
_OBJECTIVE = ("solver", "loss", "alpha", "dropout", "early_stopping", "learning_rate", "learning_rate_init")
_STATISTICS = ("mean", "squares", "low", "high", "weight_at_low", "weight_at_high", "weight_at_zero")
_ENCODER_GROUPS = ("scales", "wave_table", "level_table")


def split(kind: str, state: dict[str, Any]) -> tuple[Tree, dict[str, Any]]:
    """Return the model's tree, and the attributes that are no part of it, among them an estimator's parameters."""
    if kind == "Network":
        layers = zip(state["weights"], state["biases"], strict=True)
        return _network(state["dtype"], state["activation"], state["output"], layers), state["subclass"]
    if kind == "Trainer":
        return _trainer(state), state["subclass"]
    attributes = dict(state)
    tree = _mlp(attributes) if kind.startswith("MLP") else _tabular(attributes)
    return tree, attributes


def _layers(layers: Iterable[tuple[Any, Any]]) -> list[Tree]:
    return [{"weights": weights, "biases": biases} for weights, biases in layers]


def _network(dtype: str, activations: Iterable[str], output: str, layers: Iterable[tuple[Any, Any]]) -> Tree:
    return {"dtype": dtype, "activations": list(activations), "output": output, "layers": _layers(layers)}


def _trainer(state: dict[str, Any]) -> Tree:
    arguments = {"device": "cpu"} | state["arguments"]
    optimizer = state["optimizer_state"]
    seed = arguments.pop("seed")
    progress = _progress(seed, state["epochs"], state["weight_seen"], optimizer.moments, optimizer.beta_sums)
    return {"network": state["net"], **arguments, "progress": progress}


def _progress(seed: Any, epochs: int, weight_seen: tuple[int, float], moments: list[Any], beta_sums: Any) -> Tree:
    memory, names = _MEMORIES[len(moments)]
    return {
        "seed": seed,
        "epochs": epochs,
        "rows_seen": int(weight_seen[0]),
        "mean_sample_weight": float(weight_seen[1]),
        "memory": memory,
        **dict(zip(names, map(_layers, moments), strict=True)),
        **({"beta_sums": beta_sums} if memory == "adam" else {}),
    }


def _labels(classes: Any, indicator_dtype: str | None = None, indicator_format: str | None = None) -> Tree:
    return {"classes": classes, "indicator_dtype": indicator_dtype, "sparse": indicator_format}


def _take(attributes: dict[str, Any], names: str, convert: Any = lambda value: value) -> Tree:
    """Remove these attributes, and return them as fields."""
    values = {name: attributes.pop(name, None) for name in names.split()}
    return {name: None if value is None else convert(value) for name, value in values.items()}


def _curve(values: list[float]) -> Any:
    return np.array(values, np.float64)


def _mlp(attributes: dict[str, Any]) -> Tree:
    if "_state" not in attributes:
        return {"network": None}
    state = attributes.pop("_state")
    net = state["net"]
    labels = attributes.pop("_labels", None)
    names = attributes.pop("feature_names_in_", None)
    assigned = state["user_layers"] if state["origin"] == "user" else None
    attributes["loss_curve_"] = attributes.get("loss_curve_") or []  # A user may have dropped it, to save space.
    _take(attributes, "n_features_in_ n_layers_ n_outputs_")
    return {
        "network": _network(net.dtype.name, net.activation, net.output, zip(net.weights, net.biases, strict=True)),
        "feature_names": None if names is None else [str(name) for name in names],
        "feature_scaling": _scaling(state["inputs"]),
        "target_scaling": _scaling(state["targets"]),
        "labels": labels and _labels(**labels),
        "assigned_layers": assigned and _layers(assigned),
        "report": {
            **_take(attributes, "n_iter_ t_", int),
            **_take(attributes, "loss_ best_loss_ best_validation_score_", float),
            **_take(attributes, "loss_curve_ validation_scores_ validation_loss_curve_", _curve),
            **_take(attributes, "stop_reason_"),
        },
        "progress": _progress(**state["trainer"]),
        "training": _training(state, attributes["random_state"]),
    }


def _scaling(standardizer: dict[str, Any]) -> Tree | None:
    if (survey := standardizer["survey"]) is None:
        return None
    return {
        "offset": standardizer["scaling"][0],
        "scale": standardizer["scaling"][1],
        "every_column": bool(standardizer["every_column"]),
        "centres": bool(standardizer["centres"]),
        "guessed": standardizer["guessed"],
        "outgrown": standardizer["outgrown"],
        "next_review": int(standardizer["next_review"]),
        "rows": int(survey["rows"]),
        "weight": float(survey["weight"]),
        **dict(zip(_STATISTICS, survey["sums"][:, : survey["columns"]], strict=True)),
    }


def _training(state: dict[str, Any], random_state: object) -> Tree:
    plateau, best, earlier = state["plateau"], state.get("best"), state["random_state"]
    is_current = earlier is random_state or earlier == random_state
    return {
        "shaped_by": state["origin"],
        "earlier_random_state": None if is_current else {"value": earlier},
        "data_checksums": state["checksums"] and dict(zip(("rows", "targets"), state["checksums"], strict=True)),
        "validation_split": state["holdout"] | {"held": np.frombuffer(state["holdout"]["held"], np.uint8)},
        "stopping": {
            "parameters": dict(zip(_OBJECTIVE, plateau["objective"], strict=True)),
            "rate": float(plateau["rate"]),
            "best": float(plateau["best"]),
            "epochs_without_gain": plateau["epochs_without_gain"],
            "stopped": bool(plateau["ended_a_fit"]),
        }
        if plateau["objective"]
        else None,
        "best_epoch": best and best | {"layers": _layers(best["layers"])},
    }


def _tabular(attributes: dict[str, Any]) -> Tree:
    if "_fitted" not in attributes:
        return {"stages": None}
    fitted = vars(attributes.pop("_fitted"))
    schema, features, ensemble = (vars(fitted[name]) for name in ("schema", "features", "ensemble"))
    _take(attributes, "n_features_in_ feature_names_in_ column_kinds_")
    if ensemble["bounds"] is None:
        labels = _labels(attributes["classes_"])
        targets = {"labels": labels, "sharpness": ensemble["sharpness"], "shifts": ensemble["shifts"]}
    else:
        is_vector = attributes.pop("_target_shape") == ()
        targets = {"is_vector": is_vector, "bounds": ensemble["bounds"], "half_widths": attributes.pop("_half_widths")}
    return targets | {
        "feature_names": schema["names"] and list(schema["names"]),
        "columns": list(map(_tagged, schema["columns"])),
        "features": list(map(_tagged, features["transforms"])),
        "stages": [_stage(**vars(stage)) for stage in ensemble["stages"]],
        "report": _take(attributes, "oof_score_", float) | _take(attributes, "oof_prediction_"),
    }


def _tagged(part: object) -> Tree:
    tag = type(part).__name__.replace("OneHot", "one_hot").lower()
    return {"type": tag} | {name: list(value) if type(value) is tuple else value for name, value in vars(part).items()}


def _stage(members: Any, sharpness: float, share: float) -> Tree:
    described = [_member(*arguments[1:]) for arguments in members]
    first = described[0]
    return {
        "share": share,
        "sharpness": sharpness,
        "hidden": [len(layer["biases"]) for layer in first["layers"][:-1]],
        "activations": list(members[0][0].activations),
        "waves": len(first["wave_table"]) // 5,
        "embedding": first["level_table"].shape[1],
        "members": described,
    }


def _member(layers: list[tuple[Any, Any]], offset: Any, scale: Any) -> Tree:
    groups = {name: weights for name, (weights, _) in zip(_ENCODER_GROUPS, layers[-3:], strict=True)}
    return groups | {"layers": _layers(layers[:-3]), "offset": offset, "scale": scale}

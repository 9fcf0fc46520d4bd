"""A trainer in a file."""

from dataclasses import replace
from typing import Any

import numpy as np

from fusedmlp import _devices
from fusedmlp._backend import OptimizerState
from fusedmlp._errors import ArgumentError
from fusedmlp._file import network
from fusedmlp._file.fields import Fields
from fusedmlp._file.values import or_stand_in
from fusedmlp._kinds import kind_of
from fusedmlp._network import Network
from fusedmlp._not_stored import require_stored
from fusedmlp._trainer import Trainer

SETTINGS = ("optimizer", "batch_size", "shuffle", "l2", "dropout", "clip_norm", "layer_rates", "n_threads", "device")
_SUPPLIED = ("loss", "learning_rate", "device")
_MOMENTS = {"none": (), "momentum": ("velocity",), "adam": ("gradient_sum", "square_sum")}


def describe(trainer: Trainer) -> dict[str, Any]:
    """Return a trainer's fields."""
    kind_of(trainer.net, ("Network",), "fm.save")
    return {
        "network": network.describe(trainer.net),
        "loss": or_stand_in(trainer.loss),
        **{name: getattr(trainer, name) for name in SETTINGS},
        "progress": describe_progress(trainer),
    }


def build(kind: str, fields: Fields) -> Trainer:
    """Undo `describe`."""
    settings = {name: fields.get(name) for name in ("loss", *SETTINGS)}
    _devices.full_name(settings["device"])
    return resumed(network.build("Network", fields.child("network")), settings, fields.child("progress"))


def supply(trainer: Trainer, arguments: dict[str, Any]) -> Trainer:
    """Put the user's functions back. A trainer is of no use without them."""
    if unknown := [name for name in arguments if name not in _SUPPLIED]:
        raise ArgumentError(
            f"This file holds a Trainer, for which fm.load takes {', '.join(_SUPPLIED)}, but no {' or '.join(unknown)}."
        )
    if "loss" in arguments:  # which cannot be assigned
        state = trainer.__getstate__()
        state["arguments"]["loss"] = arguments["loss"]
        trainer = _from_state(state)
    if "learning_rate" in arguments:
        trainer.optimizer = replace(trainer.optimizer, learning_rate=arguments["learning_rate"])
    functions = {"loss": trainer.loss, "learning_rate": trainer.optimizer.learning_rate}
    require_stored(functions, "Pass each to fm.load again, by that keyword.")
    if "device" in arguments:
        trainer.device = arguments["device"]
    return trainer


def describe_progress(trainer: Trainer) -> dict[str, Any]:
    """Return what a trainer has gathered. The shuffles and the dropout follow from the seed and the epochs."""
    state = trainer.__getstate__()
    optimizer, (rows, mean_weight) = state["optimizer_state"], state["weight_seen"]
    memory, names = list(_MOMENTS.items())[len(optimizer.moments)]
    return {
        "seed": trainer.seed,
        "epochs": trainer.epochs,
        "rows_seen": int(rows),
        "mean_sample_weight": float(mean_weight),
        "memory": memory,
        **dict(zip(names, map(network.describe_layers, optimizer.moments), strict=True)),
        **({"beta_sums": optimizer.beta_sums} if memory == "adam" else {}),
    }


def resumed(net: Network, settings: dict[str, Any], progress: Fields) -> Trainer:
    """Make a trainer that carries on from what `describe_progress` returned."""
    memory, shape = progress.choice("memory", _MOMENTS), (len(net.sizes) - 1, 2)
    moments = [network.build_layers(progress, name, net._architecture, net.dtype) for name in _MOMENTS[memory]]
    beta_sums = progress.array("beta_sums", np.float64, shape) if memory == "adam" else np.zeros(shape)
    return _from_state(
        {
            "net": net,
            "arguments": settings | {"seed": progress.seed("seed")},
            "optimizer_state": OptimizerState(moments, beta_sums),
            "epochs": progress.integer("epochs"),
            "weight_seen": (progress.integer("rows_seen"), progress.number("mean_sample_weight")),
            "subclass": {},
        }
    )


def _from_state(state: dict[str, Any]) -> Trainer:
    trainer = Trainer.__new__(Trainer)
    trainer.__setstate__(state)  # which, unlike the constructor, does not look for the GPU
    return trainer

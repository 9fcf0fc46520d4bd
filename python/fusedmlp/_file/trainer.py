"""A trainer in a file."""

from dataclasses import replace
from typing import Any

import numpy as np

from fusedmlp._backend.protocols import OptimizerState
from fusedmlp._errors import ArgumentError
from fusedmlp._file import network
from fusedmlp._file.fields import Fields
from fusedmlp._file.values import or_stand_in
from fusedmlp._network.network import Network
from fusedmlp._public import kind_of
from fusedmlp._training.state import TrainingState, WeightSeen
from fusedmlp._training.trainer import SETTINGS, Trainer, resume, state_of
from fusedmlp._utils.not_stored import NotStored, require_stored

FITTED = ()
ARGUMENTS = ("loss", *SETTINGS, "metrics", "device")
_LEFT_OUT: dict[str, object] = {"ema": None, "lazy": "auto", "metrics": {}}  # where they have these values
_SUPPLIED = ("loss", "learning_rate", "metrics", "device")
_MOMENTS = {"none": (), "momentum": ("velocity",), "adam": ("gradient_sum", "square_sum")}


def describe_state(trainer: Trainer) -> dict[str, Any]:
    """Return a trainer's fields. The network stays an object, since a pickle may share it with other things."""
    arguments = {name: getattr(trainer, name) for name in ARGUMENTS}
    return {
        "network": trainer.net,
        **{name: value for name, value in arguments.items() if (name, value) not in _LEFT_OUT.items()},
        "progress": describe_progress(state_of(trainer)),
    }


def restore_state(trainer: Trainer, fields: Fields) -> None:
    """Undo `describe_state`."""
    net = fields.get("network")
    if not isinstance(net, Network):
        net = network.build("Network", fields.child("network"))
    arguments = {name: fields.get(name) for name in ARGUMENTS if name in fields or name not in _LEFT_OUT}
    resume(trainer, build_progress(fields.child("progress"), net), **arguments)


def describe(trainer: Trainer) -> dict[str, Any]:
    """Return a trainer's fields as a file can hold them."""
    kind_of(trainer.net, ("Network",), "fm.save")
    fields = describe_state(trainer) | {"network": network.describe(trainer.net), "loss": or_stand_in(trainer.loss)}
    if trainer.metrics:
        fields["metrics"] = {name: or_stand_in(metric) for name, metric in trainer.metrics.items()}
    return fields


def build(kind: str, fields: Fields) -> Trainer:
    """Undo `describe`."""
    trainer = Trainer.__new__(Trainer)
    restore_state(trainer, fields)
    return trainer


def supply(trainer: Trainer, arguments: dict[str, Any]) -> Trainer:
    """Put the user's functions back. A trainer is of no use without them."""
    if unknown := [name for name in arguments if name not in _SUPPLIED]:
        raise ArgumentError(
            f"This file holds a Trainer, for which fm.load takes {', '.join(_SUPPLIED)}, but no {' or '.join(unknown)}."
        )
    if "loss" in arguments:  # which cannot be assigned
        current = {name: getattr(trainer, name) for name in ARGUMENTS}
        resume(trainer, state_of(trainer), **current | {"loss": arguments["loss"]})
    if "learning_rate" in arguments:
        trainer.optimizer = replace(trainer.optimizer, learning_rate=arguments["learning_rate"])
    if "metrics" in arguments:
        trainer.metrics = arguments["metrics"]
    lost_metric = next((metric for metric in trainer.metrics.values() if isinstance(metric, NotStored)), None)
    functions = {"loss": trainer.loss, "learning_rate": trainer.optimizer.learning_rate, "metrics": lost_metric}
    require_stored(functions, "Pass each to fm.load again, by that keyword.")
    if "device" in arguments:
        trainer.device = arguments["device"]
    return trainer


def describe_progress(state: TrainingState) -> dict[str, Any]:
    """Return how far training has come. The shuffles and the dropout follow from the seed and the epochs."""
    optimizer = state.learner.get_state()
    memory, names = list(_MOMENTS.items())[len(optimizer.moments)]
    return {
        "seed": state.seed,
        "epochs": state.epochs,
        "rows_into_epoch": state.rows_into_epoch,
        "rows_seen": int(state.weight_seen.rows),
        "mean_sample_weight": float(state.weight_seen.mean),
        "memory": memory,
        **dict(zip(names, map(state.net.architecture.by_layer, optimizer.moments), strict=True)),
        **({"beta_sums": optimizer.beta_sums} if memory == "adam" else {}),
        **_describe_average(optimizer, state.net),
        **({"outer_velocity": state.net.architecture.by_layer(state.outer_velocity)} if state.outer_velocity else {}),
    }


def _describe_average(optimizer: OptimizerState, net: Network) -> dict[str, Any]:
    if optimizer.average is None:
        return {}
    return {"average": net.architecture.by_layer(optimizer.average), "average_count": optimizer.average_count}


def build_progress(fields: Fields, net: Network) -> TrainingState:
    """Undo `describe_progress`."""
    memory = fields.choice("memory", _MOMENTS)
    shape = (len(net.architecture.weighted_layers), 2)
    moments = [network.build_parameters(fields, name, net.architecture, net.dtype) for name in _MOMENTS[memory]]
    beta_sums = fields.array("beta_sums", np.float64, shape) if memory == "adam" else np.zeros(shape)
    state = TrainingState(net, fields.seed("seed"))
    optimizer = OptimizerState(moments, beta_sums)
    if "average" in fields:
        optimizer.average = network.build_parameters(fields, "average", net.architecture, net.dtype)
        optimizer.average_count = fields.number("average_count", zero=False)
    state.learner.set_state(optimizer)
    state.weight_seen = WeightSeen(fields.integer("rows_seen"), fields.number("mean_sample_weight"))
    state.advance_to(fields.integer("epochs"), fields.integer("rows_into_epoch"))
    if "outer_velocity" in fields:
        state.outer_velocity = network.build_parameters(fields, "outer_velocity", net.architecture, net.dtype)
    if state.rows_into_epoch and not state.epochs:
        raise ValueError(f"{fields.name('rows_into_epoch')} must be 0 before the first epoch.")
    return state

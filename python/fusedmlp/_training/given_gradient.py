"""A step on a gradient that the user has worked out."""

from collections.abc import Mapping

from fusedmlp import _devices
from fusedmlp._architecture.architecture import Architecture
from fusedmlp._errors import ArgumentError, DivergenceError
from fusedmlp._network.given_arrays import checked_layers, checked_parameters
from fusedmlp._network.gradients import Pullback
from fusedmlp._training.epochs import rate_of_epoch
from fusedmlp._training.state import TrainingState
from fusedmlp._utils import checks
from fusedmlp._utils.typing import Parameters


def checked_gradients(gradients: object, architecture: Architecture, device: str) -> Parameters:
    """Return an array on the host for each of the network's parameters."""
    if isinstance(gradients, Pullback) and gradients.weights and not gradients.parameters:  # The user has built it.
        names = ("gradients.weights", "gradients.biases")
        return architecture.named(checked_layers(architecture, gradients.weights, gradients.biases, names))
    if isinstance(gradients, Pullback):
        by_layer = set(map(id, (*gradients.weights, *gradients.biases)))
        if by_layer and not by_layer.issuperset(map(id, gradients.parameters.values())):
            raise ArgumentError(
                "These gradients have other arrays in `parameters` than in `weights` and `biases`. "
                "Pass a dict like `parameters`, or fm.Pullback(weights, biases, None)."
            )
        gradients = gradients.parameters
    if not isinstance(gradients, Mapping):
        checks.refuse("gradients", gradients, "what Network.gradients or Network.vjp returns, or a dict of arrays")
    if device != "cpu":
        gradients = {name: _devices.to_host(f"gradients[{name!r}]", array, device) for name, array in gradients.items()}
    arrays = checked_parameters("gradients", gradients, architecture)
    if len(arrays) < len(architecture.parameters):
        missing = next(name for name in architecture.parameters if name not in arrays)
        raise ArgumentError(
            f"gradients must have an array for each of the network's parameters, but lacks {missing!r}."
        )
    return arrays


def take_step(state: TrainingState, gradients: Parameters, advice: str) -> None:
    """Update the parameters once. It counts as an epoch."""
    rate = rate_of_epoch(state.settings.optimizer.learning_rate, state.epochs)
    state.advance_to(state.epochs + 1)
    state.learner.apply(gradients, state.settings, rate)
    if not state.learner.is_finite():
        raise DivergenceError.of("the weights or the optimizer's state overflowed", advice)

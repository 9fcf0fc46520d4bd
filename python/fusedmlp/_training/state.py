"""Everything that training carries from one call to the next."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from fusedmlp import _devices
from fusedmlp._backend.protocols import Learner, Replica
from fusedmlp._backend.settings import Settings
from fusedmlp._network.network import Network, new_network
from fusedmlp._utils.arrays import Inputs
from fusedmlp._utils.typing import Parameters


class WeightSeen(NamedTuple):
    """The number of rows so far and their mean sample weight, by which the weights of a stream are divided."""

    rows: int = 0
    mean: float = 0.0

    def including(self, rows: int, mean: float) -> "WeightSeen":
        """Add more rows, which have this mean weight."""
        total = self.rows + rows
        return WeightSeen(total, self.mean + (mean - self.mean) * (rows / total))


class TrainingState:
    """A network, its optimizer's state, the current settings, and how far training has come.

    The shuffles and the dropout masks are a function of `key` and the epoch. By default the key follows from the seed.
    """

    __slots__ = (
        "_replica",
        "device",
        "epochs",
        "has_trained",
        "key",
        "learner",
        "net",
        "outer_velocity",
        "rows_into_epoch",
        "seed",
        "settings",
        "weight_seen",
    )

    def __init__(self, net: Network, seed: int, settings: Settings | None = None, key: int | None = None) -> None:
        self.net = net
        self.seed = seed
        self.key = int(np.random.SeedSequence(seed).generate_state(1, np.uint64)[0]) if key is None else key
        self.settings = settings or Settings(net.architecture)
        # The learner stays on the CPU until there is a step to take, so that a saved model loads without its GPU.
        self._replica: Replica = net.replicas.cpu
        self.device = "cpu"  # where the learner is
        self.learner: Learner = _devices.new_learner(self._replica)
        self.epochs = 0  # An unfinished epoch counts.
        self.rows_into_epoch = 0  # if `partial_fit` has left the last epoch unfinished
        self.weight_seen = WeightSeen()
        self.outer_velocity: Parameters | None = None  # the change of the last round, if that ran on a cluster
        self.has_trained = False  # since the last checkpoint

    def copy_for(self, net: Network, seed: int) -> "TrainingState":
        """Return a state that carries on from this one, for another network with the same layer sizes."""
        state = TrainingState(net, seed, replace(self.settings, architecture=net.architecture))
        state.learner.set_state(self.learner.get_state())
        state.epochs, state.rows_into_epoch = self.epochs, self.rows_into_epoch
        state.weight_seen = self.weight_seen
        state.outer_velocity = self.outer_velocity
        return state

    def move_to(self, device: str) -> None:
        """Bring the parameters and the optimizer's state to the device that is about to train."""
        replica = self.net.replicas.to_write(device)
        if replica is not self._replica:
            learner = _devices.new_learner(replica)
            learner.set_state(self.learner.get_state())
            self.learner, self._replica = learner, replica
        self.device = device

    def averaged_net(self) -> Network:
        """Return a new network with the average of the parameters or, before the first step, with the parameters."""
        parameters = self.learner.get_average() or self.net.replicas.home.get_parameters()
        net = new_network(self.net.architecture, parameters.items())
        net.quantile_ranks = self.net.quantile_ranks
        return net

    def advance_to(self, epochs: int, rows_into_epoch: int = 0) -> None:
        """Count rows just before training on them, so that training after an interrupt does not repeat a shuffle."""
        self.epochs, self.rows_into_epoch = epochs, rows_into_epoch
        self.outer_velocity = None
        self.has_trained = True

    def checkpoint(self, only_inputs: Inputs | None = None) -> tuple[Any, ...]:
        """Copy all that a call may change. That may be less if it will only train on some inputs, as it is set now."""
        self.has_trained = False
        progress = self.epochs, self.rows_into_epoch, self.weight_seen, self.outer_velocity
        saved = self.learner.checkpoint(None if only_inputs is None else (only_inputs, self.settings))
        return saved, self.settings, self.net.quantile_ranks, progress

    def restore(self, checkpoint: tuple[Any, ...]) -> None:
        """Go back to a checkpoint. Each can be restored only once."""
        saved, self.settings, self.net.quantile_ranks, progress = checkpoint
        self.epochs, self.rows_into_epoch, self.weight_seen, self.outer_velocity = progress
        self.learner.restore(saved)

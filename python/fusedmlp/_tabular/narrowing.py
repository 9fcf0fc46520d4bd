"""Dropping the hidden units that a prediction can do without.

After training, many of a layer's units are nearly linear functions of the others. The next layer can then read those
functions in their place, with no more training. The units to keep are chosen one at a time, each as the one that
explains most of what the rest still do to the output.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from fusedmlp import _devices, kernels
from fusedmlp._architecture.architecture import Architecture
from fusedmlp._network.network import new_network
from fusedmlp._tabular.ensemble import Ensemble, Member
from fusedmlp._utils.arrays import BLOCK_VALUES
from fusedmlp._utils.typing import Array
from fusedmlp.layers import Dense

_UNITS = 8  # A layer keeps a multiple of this many, since a part of a vector takes as long as a whole one.
_RIDGE = 1e-5  # of the units' mean variance, so that one which hardly varies gets no huge weights
_LEAST_ATTENTION = 0.1  # Each row counts for this share of an average one, besides what its gradient gives it.


class Narrower:
    """Makes narrower copies of an ensemble, from its members' values on some rows.

    `directions` has a random gradient of the raw outputs for each row, whose size says how much an error there matters.
    """

    def __init__(self, ensemble: Ensemble, matrix: Array, directions: Array, n_threads: int | None) -> None:
        self._ensemble = ensemble
        self._members = {member: _Units(member, matrix, directions, n_threads) for member in ensemble.members}

    def narrow(self, unexplained: float) -> Ensemble:
        """Keep in each layer as few units as leave this share of its effect unexplained."""
        # Members that were alike stay so, since a GPU then runs them together.
        alike: defaultdict[Architecture, list[Member]] = defaultdict(list)
        for member in self._members:
            alike[member.net.architecture].append(member)
        narrowed = {}
        for architecture, members in alike.items():
            by_layer = zip(*(self._members[member].layers for member in members), strict=True)
            narrow = _with_widths(architecture, [_width(layers, unexplained) for layers in by_layer])
            for member in members:
                narrowed[member] = member if narrow == architecture else self._members[member].member_of(narrow)
        stages = (replace(each, members=tuple(narrowed[m] for m in each.members)) for each in self._ensemble.stages)
        return replace(self._ensemble, stages=tuple(stages))


class _Layer:
    """Greedy least squares on one hidden layer, which is carried on only as far as it is asked for."""

    def __init__(self, values: Array, gradients: Array, n_threads: int | None) -> None:
        self.width: int = values.shape[1]
        attention = np.einsum("ij,ij->i", gradients, gradients, dtype=np.float64)
        attention += _LEAST_ATTENTION * attention.mean() or 1
        attention = (attention / attention.sum()).astype(np.float32)
        self.means = np.einsum("i,ij->j", attention, values, dtype=np.float64)
        centered = (values - self.means.astype(np.float32)) * np.sqrt(attention)[:, np.newaxis]
        # Not by BLAS, whose sums depend on its number of threads.
        covariances, importance = (
            kernels.matmul(each.T, each, n_threads=n_threads).astype(np.float64) for each in (centered, gradients)
        )
        identity = np.eye(self.width)
        covariances += (_RIDGE * covariances.diagonal().mean() or 1) * identity
        effects = kernels.matmul(covariances, importance, n_threads=1)
        # Gaussian elimination leaves in each part what the chosen units do not explain.
        self._system = np.hstack([covariances, effects / (effects.trace() or 1), identity])
        self._is_chosen = np.zeros(self.width, bool)
        self._steps: list[tuple[float, Array, Array]] = []  # after each `_UNITS`: as `unexplained` and `choose` return

    def unexplained(self, count: int) -> float:
        """Return the share of the layer's effect that so many of its units leave unexplained."""
        return self._step(count)[0]

    def choose(self, count: int) -> tuple[Array, Array]:
        """Return so many units, and the coefficients by which they predict all: (count, width)."""
        return (np.arange(count), np.eye(count)) if count == self.width else self._step(count)[1:]

    def _step(self, count: int) -> tuple[float, Array, Array]:
        eliminate, width = _devices.host_engine().eliminate_best_unit, self.width
        while len(self._steps) < count // _UNITS:
            for _ in range(_UNITS):
                eliminate(self._system, self._is_chosen)
            units = np.flatnonzero(self._is_chosen)
            coefficients = -self._system[:, 2 * width + units].T
            coefficients[:, units] = np.eye(len(units))
            self._steps.append((float(self._system.trace(width)), units, coefficients))
        return self._steps[count // _UNITS - 1]


class _Units:
    """One member's hidden layers."""

    def __init__(self, member: Member, matrix: Array, directions: Array, n_threads: int | None) -> None:
        architecture, replica = member.net.architecture, member.net.replicas.home
        self._member = member
        self._parameters = replica.get_parameters()
        arrays = architecture.by_layer(self._parameters)[architecture.first_dense :]
        self._dense = [(each["weights"], each["biases"]) for each in arrays]

        rows, blocks = max(BLOCK_VALUES // max(architecture.widths), 1), []
        for start in range(0, len(matrix), rows):
            every_layer = replica.forward(matrix[start : start + rows], "identity", True, n_threads)
            assert every_layer is not None  # The member has predicted these rows before.
            blocks.append(every_layer[-len(self._dense) : -1])
        hidden = [np.concatenate(each) for each in zip(*blocks, strict=True)]

        self.layers: list[_Layer] = []
        gradients = directions
        for i in reversed(range(len(hidden))):
            gradients = kernels.matmul(gradients, self._dense[i + 1][0].T, n_threads=n_threads)
            self.layers.insert(0, _Layer(hidden[i], gradients, n_threads))
            if i > 0:
                weights, biases = self._dense[i]
                sums = kernels.matmul(hidden[i - 1], weights, n_threads=n_threads) + biases
                gradients *= getattr(kernels, architecture.activations[i])(sums, derivative=True, n_threads=n_threads)

    def member_of(self, architecture: Architecture) -> Member:
        """Return the member with this architecture's fewer units."""
        dense = []
        weights, biases = self._dense[0]
        for layer, width, (above, above_biases) in zip(
            self.layers, architecture.sizes[1:-1], self._dense[1:], strict=True
        ):
            units, coefficients = layer.choose(width)
            dense.append((weights[:, units], biases[units]))
            weights = kernels.matmul(coefficients, above, n_threads=1)
            lost = np.einsum("i,ij->j", layer.means, above) - np.einsum("i,ij->j", layer.means[units], weights)
            biases = above_biases + lost
        parameters = self._parameters | architecture.named([*dense, (weights, biases)])
        return replace(self._member, net=new_network(architecture, parameters.items()))


def _width(layers: tuple[_Layer, ...], unexplained: float) -> int:
    """Return the fewest units with which these layers, of equal width, leave so little unexplained on average."""
    for count in range(_UNITS, layers[0].width, _UNITS):
        if sum(layer.unexplained(count) for layer in layers) <= unexplained * len(layers):
            return count
    return layers[0].width


def _with_widths(architecture: Architecture, hidden: list[int]) -> Architecture:
    widths = iter([*hidden, architecture.sizes[-1]])
    layers = (replace(each, units=next(widths)) if isinstance(each, Dense) else each for each in architecture.layers)
    return replace(architecture, layers=tuple(layers))

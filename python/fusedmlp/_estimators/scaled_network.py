"""A network that works in standardised units, and how it looks in the user's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fusedmlp import _devices
from fusedmlp._estimators.input_matrix import InputMatrix
from fusedmlp._estimators.scaling import Scaling
from fusedmlp._network.given_arrays import checked_layers
from fusedmlp._network.network import Network, new_network, refuse_overflow
from fusedmlp._utils.arrays import BLOCK_VALUES, FLOAT64
from fusedmlp._utils.typing import Array, LayerArrays

Place = tuple[str, int | None]  # a device, and a number of threads


@dataclass(slots=True)
class ScaledNetwork:
    """The network, with the scaling of its inputs and of its predictions."""

    net: Network
    inputs: Scaling
    targets: Scaling
    layers: LayerArrays | None = None  # in the user's units, until training changes them

    def user_layers(self) -> LayerArrays:
        """Return float64 parameters that take raw inputs to predictions in the user's units."""
        if self.layers is None:
            identities = (Scaling.identity(size) for size in (self.net.sizes[0], self.net.sizes[-1]))
            self.layers = self.layers_under(*identities)
        return self.layers

    def layers_under(
        self, inputs: Scaling, targets: Scaling, kept_inputs: Any = False, kept_targets: Any = False
    ) -> LayerArrays:
        """Return the float64 parameters that give the same predictions under other scalings.

        The columns marked as kept are the exception: their weights stay as they are, the right size for standardised
        values. For such an input the biases keep the predictions the same at its old offset.
        """
        layers = [(weights.astype(FLOAT64), biases.astype(FLOAT64)) for weights, biases in layers_of(self.net)]
        weights, biases = layers[0]
        weights *= np.where(kept_inputs, 1, inputs.scale / self.inputs.scale)[:, np.newaxis]
        biases += (inputs.offset - self.inputs.offset) / inputs.scale @ weights
        weights, biases = layers[-1]
        ratio = self.targets.scale / targets.scale
        if self.net.output == "exp":
            biases += np.where(kept_targets, 0, np.log(ratio))
        else:
            weights *= np.where(kept_targets, 1, ratio)
            moved = biases * ratio + (self.targets.offset - targets.offset) / targets.scale
            biases[:] = np.where(kept_targets, biases, moved)
        return layers

    def with_user_layers(self, layers: LayerArrays) -> LayerArrays:
        """Return parameters in the user's units as this network's own."""
        plain = ScaledNetwork(
            like(self.net, layers, FLOAT64), Scaling.identity(self.net.sizes[0]), Scaling.identity(self.net.sizes[-1])
        )
        return plain.layers_under(self.inputs, self.targets)

    def map_raw_outputs(self, matrix: InputMatrix, finish: Callable[[Array], Array], place: Place) -> Array:
        """Apply `finish` to the standardised outputs before the output function, a block of rows at a time."""
        if matrix.is_array and matrix.shape[0] * matrix.shape[1] <= BLOCK_VALUES // self.net.architecture.sizes[-1]:
            return finish(self._forward_block(matrix, matrix.values, False, place)[0])
        result = None
        for first, (raw,) in self.forward(matrix, False, place):
            part = finish(raw)
            if result is None:
                result = np.empty((matrix.shape[0], *part.shape[1:]), part.dtype)
            result[first : first + len(part)] = part
        assert result is not None
        return result

    def forward(self, matrix: InputMatrix, every_layer: bool, place: Place) -> Iterator[tuple[int, list[Array]]]:
        """Yield each block's first row and, on the host, the values of its last layer or of every layer."""
        sizes = self.net.sizes
        widest = max(sizes[1:]) if every_layer else sizes[-1]
        if matrix.is_sparse and self.inputs.is_centred:
            widest = max(widest, sizes[0])
        rows = BLOCK_VALUES // 4 // widest + 1
        for first, block in matrix.blocks_to_predict(rows):
            values = self._forward_block(matrix, block, every_layer, place)
            yield first, [_devices.to_host("values", layer, place[0]) for layer in values]

    def _forward_block(self, matrix: InputMatrix, block: Any, every_layer: bool, place: Place) -> list[Array]:
        device, n_threads = place
        net = self.net
        replica = net.replicas.to_predict(device)
        values = replica.forward(
            matrix.standardized(block, self.inputs, net.architecture.dtype), "identity", every_layer, n_threads
        )
        if values is None:
            matrix.require_finite(FLOAT64, n_threads)
            refuse_overflow(net, "outputs")
        return values


def layers_of(net: Network) -> LayerArrays:
    """Return a copy of each layer's weights and biases."""
    return net.architecture.pairs(net.replicas.home.get_parameters())


def like(net: Network, layers: LayerArrays, dtype: np.dtype[Any]) -> Network:
    """Return a network of the same form, with other parameters."""
    architecture = net.architecture if dtype == net.dtype else replace(net.architecture, dtype=dtype)
    weights, biases = zip(*layers, strict=True)
    return new_network(architecture, architecture.named(checked_layers(architecture, weights, biases)).items())

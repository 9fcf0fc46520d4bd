"""A network that works in standardised units, and how it looks in the user's."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fusedmlp._estimators.scaling import Scaling
from fusedmlp._estimators.table import BLOCK_VALUES, FLOAT64, Table
from fusedmlp._network.network import Network, refuse_overflow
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
        own = self.net.architecture.pairs(self.net.replicas.home.get_parameters())
        layers = [(weights.astype(FLOAT64), biases.astype(FLOAT64)) for weights, biases in own]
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

    def map_raw_outputs(self, table: Table, finish: Callable[[Array], Array], place: Place) -> Array:
        """Apply `finish` to the standardised outputs before the output function, a block of rows at a time."""
        if table.matrix is not None and table.shape[0] * table.shape[1] <= BLOCK_VALUES // self.net.sizes[-1]:
            return finish(self._forward_block(table, table.matrix, False, place)[0])
        result = None
        for first, (raw,) in self.forward(table, False, place):
            part = finish(raw)
            if result is None:
                result = np.empty((table.shape[0], *part.shape[1:]), part.dtype)
            result[first : first + len(part)] = part
        assert result is not None
        return result

    def forward(self, table: Table, every_layer: bool, place: Place) -> Iterator[tuple[int, list[Array]]]:
        """Yield each block's first row and, on the host, the values of its last layer or of every layer."""
        sizes = self.net.sizes
        widest = max(sizes[1:]) if every_layer else sizes[-1]
        if table.is_sparse and self.inputs.is_centred:
            widest = max(widest, sizes[0])
        rows = BLOCK_VALUES // 4 // widest + 1
        if table.on_gpu is None:
            for first, block in table.blocks(rows):
                yield first, self._forward_block(table, block, every_layer, place)
            return
        for first in range(0, table.shape[0], rows):
            values: list[Any] = self._forward_block(table, table.on_gpu[first : first + rows], every_layer, place)
            yield first, [layer.get() for layer in values]

    def _forward_block(self, table: Table, block: Any, every_layer: bool, place: Place) -> list[Array]:
        net, (device, n_threads) = self.net, place
        model = net.replicas.to_predict(device)
        values = model.forward(self.inputs.inputs(block, net.dtype), "identity", every_layer, n_threads)
        if values is None:
            # Either X is at fault, or it lies so far from the training data that float32 overflows.
            table.require_finite(FLOAT64, n_threads)
            device = "cpu" if model is net.replicas.cpu else device
            net = like(net, net.architecture.pairs(model.get_parameters()), FLOAT64)
            model = net.replicas.to_write(device)
            values = model.forward(self.inputs.inputs(block, FLOAT64), "identity", every_layer, n_threads)
        return refuse_overflow(net, "outputs") if values is None else values


def like(net: Network, layers: LayerArrays, dtype: np.dtype[Any]) -> Network:
    """Return a network of the same form, with other parameters."""
    weights, biases = zip(*layers, strict=True)
    return Network.from_weights(weights, biases, activation=net.activation, output=net.output, dtype=dtype)

"""Names for types that every package uses."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Parameters = dict[str, Array]  # by the names in `Architecture.parameters`, and in their order
LayerArrays = list[tuple[Array, Array]]  # (weights, biases) for each dense layer

"""Names for types that every package uses."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
LayerArrays = list[tuple[Array, Array]]  # (weights, biases) for each layer, in NumPy's plain layout

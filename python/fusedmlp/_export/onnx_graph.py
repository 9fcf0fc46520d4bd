"""Building an ONNX graph as one would write an expression."""

import json
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import TensorProto, helper, numpy_helper

from fusedmlp._version import __version__

# Old enough for most runtimes. The library's default is its own newest, which they would refuse.
_OPSET, _IR_VERSION = 17, 8


class Graph:
    """Values go by name. Every input and output has the rows as its first axis."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []
        self._metadata: dict[str, str] = {}

    def input(self, name: str, dtype: DTypeLike, *columns: int) -> str:
        """Declare an input."""
        self._inputs.append(_declaration(name, dtype, columns))
        return name

    def output(self, name: str, value: str, dtype: DTypeLike, *columns: int) -> None:
        """Declare a value to be the next output."""
        self._nodes.append(helper.make_node("Identity", [value], [name], name))
        self._outputs.append(_declaration(name, dtype, columns))

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        """Add numbers, or an array of Python strings."""
        self._constants.append(numpy_helper.from_array(np.asarray(value, dtype), f"constant_{len(self._constants)}"))
        return str(self._constants[-1].name)

    def node(self, operator: str, *inputs: str, **attributes: object) -> str:
        """Add an operator with one result."""
        name = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def cast(self, value: str, dtype: DTypeLike) -> str:
        """Convert a value."""
        return self.node("Cast", value, to=_element_type(dtype))

    def note(self, key: str, value: object) -> None:
        """Record something in the model's metadata, as JSON."""
        self._metadata[key] = json.dumps(value)

    def finish(self, name: str) -> Any:
        """Return the `onnx.ModelProto`."""
        model = helper.make_model(
            helper.make_graph(self._nodes, name, self._inputs, self._outputs, self._constants),
            opset_imports=[helper.make_opsetid("", _OPSET)],
            ir_version=_IR_VERSION,
            producer_name="fusedmlp",
            producer_version=__version__,
        )
        helper.set_model_props(model, self._metadata)
        return model


def _element_type(dtype: DTypeLike) -> Any:
    return TensorProto.STRING if np.dtype(dtype).kind == "O" else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declaration(name: str, dtype: DTypeLike, columns: tuple[int, ...]) -> Any:
    return helper.make_tensor_value_info(name, _element_type(dtype), ("rows", *columns))

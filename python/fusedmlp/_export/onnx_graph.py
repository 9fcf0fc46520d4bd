"""Building an ONNX graph as one would write an expression."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import TensorProto, helper, numpy_helper

from fusedmlp._version import __version__

# Old enough for most runtimes. The library's default is its own newest, which they would refuse.
_OPSET = 17


class Graph:
    """Every input and output has the rows as its first axis."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: dict[str, Any] = {}
        self._outputs: list[Any] = []
        self._metadata: dict[str, str] = {}
        self._opsets = {"": _OPSET}

    def require(self, domain: str, version: int) -> None:
        """Use operators from this set, in this version or a later one."""
        self._opsets[domain] = max(version, self._opsets.get(domain, 0))

    def input(self, name: str, dtype: DTypeLike, *columns: int) -> "Term":
        """Declare an input. They all come before any other value, whose name then avoids theirs."""
        self._inputs[name] = _declaration(name, dtype, columns)
        return Term(self, name)

    def output(self, name: str, value: "Term", dtype: DTypeLike, *columns: int) -> None:
        """Declare a value to be the next output."""
        self._nodes.append(helper.make_node("Identity", [value.name], [name], name))
        self._outputs.append(_declaration(name, dtype, columns))

    def constant(self, value: Any) -> "Term":
        """Add an array, a text or a number. A Python number is a float64, and a list is axes or a shape."""
        name = self._unused(f"constant_{len(self._constants)}")
        dtype = {int: np.float64, list: np.int64, str: object}.get(type(value))
        self._constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return Term(self, name)

    def apply(self, operator: str, *operands: Any, results: int = 1, **attributes: Any) -> "Term":
        """Add an operator of terms and constants, and return its first result."""
        inputs = [(each if isinstance(each, Term) else self.constant(each)).name for each in operands]
        names = [self._unused(f"{operator}_{len(self._nodes)}_{i}") for i in range(results)]
        self._nodes.append(helper.make_node(operator, inputs, names, names[0], **attributes))
        return Term(self, names[0])

    def note(self, key: str, value: object) -> None:
        """Record something in the model's metadata, as JSON."""
        self._metadata[key] = json.dumps(value)

    def finish(self, name: str) -> Any:
        """Return the `onnx.ModelProto`."""
        opsets = [helper.make_opsetid(*opset) for opset in self._opsets.items()]
        model = helper.make_model(
            helper.make_graph(self._nodes, name, list(self._inputs.values()), self._outputs, self._constants),
            opset_imports=opsets,
            ir_version=helper.find_min_ir_version_for(opsets, ignore_unknown=True),
            producer_name="fusedmlp",
            producer_version=__version__,
        )
        helper.set_model_props(model, self._metadata)
        return model

    def _unused(self, name: str) -> str:
        while name in self._inputs:
            name += "_"
        return name


@dataclass(frozen=True)
class Term:
    """A value in a graph, with Python's arithmetic."""

    graph: Graph
    name: str

    def apply(self, operator: str, *others: Any, **attributes: Any) -> "Term":
        """Add an operator that has this as its first operand."""
        return self.graph.apply(operator, self, *others, **attributes)

    def cast(self, dtype: DTypeLike) -> "Term":
        """Convert it."""
        return self.apply("Cast", to=_element_type(dtype))

    def choose(self, if_true: Any, if_false: Any) -> "Term":
        """Select by this condition."""
        return self.apply("Where", if_true, if_false)

    def __add__(self, other: Any) -> "Term":
        return self.apply("Add", other)

    def __sub__(self, other: Any) -> "Term":
        return self.apply("Sub", other)

    def __mul__(self, other: Any) -> "Term":
        return self.apply("Mul", other)

    def __truediv__(self, other: Any) -> "Term":
        return self.apply("Div", other)

    def __floordiv__(self, other: Any) -> "Term":
        return self.apply("Div", other).apply("Floor")

    def __mod__(self, other: Any) -> "Term":
        return self.apply("Sub", self // other * other)

    def __lt__(self, other: Any) -> "Term":
        return self.apply("Less", other)

    def __gt__(self, other: Any) -> "Term":
        return self.apply("Greater", other)


def _element_type(dtype: DTypeLike) -> Any:
    return TensorProto.STRING if np.dtype(dtype).kind == "O" else helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def _declaration(name: str, dtype: DTypeLike, columns: tuple[int, ...]) -> Any:
    return helper.make_tensor_value_info(name, _element_type(dtype), ("rows", *columns))

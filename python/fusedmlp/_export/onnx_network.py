"""A network in ONNX, in the operators that ONNX Runtime has for both float types."""

import math

import numpy as np
from numpy.polynomial import chebyshev
from numpy.typing import DTypeLike

from fusedmlp._architecture.layers import COSINE_ROWS, Dense, Embedding, Periodic, Scale
from fusedmlp._export.onnx_graph import Graph, Term
from fusedmlp._network.network import Network
from fusedmlp._utils.typing import Array

_LEAKY_SLOPE = 0.01
_TAIL_LIMIT = 9.0  # The normal distribution has 1e-19 beyond it.
_TAIL_PIVOT, _TAIL_DEGREE = 4.0, 18  # enough for the polynomial to be as good as float64 allows


def add_model(graph: Graph, net: Network) -> None:
    """Add the graph of `Network.predict`."""
    inputs = graph.input("X", net.dtype, net.sizes[0])
    outputs = function(graph, net.output, raw_outputs(graph, net, inputs), net.dtype)
    graph.output("output", outputs, net.dtype, net.sizes[-1])


def raw_outputs(graph: Graph, net: Network, inputs: str) -> str:
    """Add the layers, without the output function."""
    values = add_layers(graph, net, [graph.term(inputs)]).name
    # A graph cannot refuse a row that is not finite, and an activation may hide it. x - x is NaN for those alone.
    fault = graph.node("ReduceSum", graph.node("Sub", inputs, inputs), graph.constant([1], np.int64))
    return graph.node("Add", values, fault)


def add_layers(graph: Graph, net: Network, parts: list[Term | None]) -> Term:
    """Add each layer in turn.

    The rows come as matrices that lie side by side. Dense layers take one. The input layers take three: the plain
    numbers, the periodic numbers and the codes, with None for any that has no columns.
    """
    arrays = net.architecture.by_layer(net.replicas.home.get_parameters())
    for layer, own in zip(net.architecture.layers, arrays, strict=True):
        match layer, parts:
            case Periodic(), [plain, numbers, codes]:
                parts = [plain, numbers and _periodic(graph, layer, own["weights"], numbers), codes]
            case Embedding(), [plain, numbers, codes]:
                parts = [plain, numbers, codes and _embedding(graph, layer, own["weights"], codes)]
            case Scale(), _:
                parts = [graph.apply("Concat", *filter(None, parts), axis=1) * own["weights"]]
            case Dense(), [Term() as values]:
                sums = values.apply("Gemm", own["weights"], own["biases"])
                parts = [graph.term(function(graph, layer.activation, sums.name, net.dtype))]
            case _:
                raise NotImplementedError(f"fm.to_onnx lacks the layer {layer}.")
    assert parts[0]
    return parts[0]


def _periodic(graph: Graph, layer: Periodic, weights: Array, numbers: Term) -> Term:
    frequencies, phases, *amplitudes = weights.reshape(layer.cosines, COSINE_ROWS, layer.columns).swapaxes(0, 1)
    turns = numbers.apply("Unsqueeze", [1]) * frequencies + phases
    # Whole turns go first, since a large angle would lose digits.
    cosines = ((turns - turns.apply("Round")) * weights.dtype.type(2 * np.pi)).apply("Cos")
    return graph.apply("Concat", *((cosines * each).apply("ReduceSum", [1], keepdims=0) for each in amplitudes), axis=1)


def _embedding(graph: Graph, layer: Embedding, weights: Array, codes: Term) -> Term:
    starts = np.cumsum([0, *layer.levels[:-1]], dtype=np.int64)
    return graph.apply("Gather", weights, codes + starts).apply("Flatten")


def function(graph: Graph, name: str, z: str, dtype: DTypeLike) -> str:
    """Add an activation or an output function."""
    node = graph.node

    def number(value: float) -> str:
        return graph.constant(value, dtype)

    match name:
        case "identity":
            return z
        case "relu" | "tanh" | "exp" | "softmax":
            return node(name.capitalize(), z)
        case "sigmoid" | "silu":  # The runtime's Sigmoid has no relative precision near 0.
            denominator = node("Add", node("Exp", node("Neg", z)), number(1))
            return node("Reciprocal", denominator) if name == "sigmoid" else node("Div", z, denominator)
        case "leaky_relu":
            return node("Max", z, node("Mul", z, number(_LEAKY_SLOPE)))
        case "gelu" if dtype == np.float32:
            twice_the_share = node("Add", node("Erf", node("Div", z, number(math.sqrt(2)))), number(1))
            return node("Mul", node("Mul", z, twice_the_share), number(0.5))
        case "gelu":
            return _gelu_without_erf(graph, z)
        case "step":  # A comparison would turn NaN into 0.
            return node("Ceil", node("Min", node("Max", z, number(0)), number(1)))
    raise NotImplementedError(f"fm.to_onnx lacks the function {name!r}.")


def _gelu_without_erf(graph: Graph, z: str) -> str:
    """Add max(z, 0) - a Φ(-a), for a = |z|. The runtime has no Erf in float64, and float32's would lose nine digits.

    Φ(-a) exp(a² / 2) is smooth in a / (a + pivot), so a short polynomial matches it.
    """
    node, number = graph.node, graph.constant
    stretch = 2 * (_TAIL_LIMIT + _TAIL_PIVOT) / _TAIL_LIMIT  # takes that ratio to a width of 2, as u needs

    def scaled_tail(u: Array) -> Array:
        sizes = _TAIL_PIVOT * (u + 1) / (stretch - u - 1)
        return np.array([math.erfc(a / math.sqrt(2)) / 2 * math.exp(a * a / 2) for a in sizes])

    points = chebyshev.chebpts1(4 * _TAIL_DEGREE)
    *rest, leading = chebyshev.cheb2poly(chebyshev.chebfit(points, scaled_tail(points), _TAIL_DEGREE))
    a = node("Min", node("Abs", z), number(_TAIL_LIMIT))
    u = node("Sub", node("Div", node("Mul", a, number(stretch)), node("Add", a, number(_TAIL_PIVOT))), number(1.0))
    polynomial = number(leading)
    for coefficient in reversed(rest):
        polynomial = node("Add", node("Mul", u, polynomial), number(coefficient))
    tail = node("Mul", polynomial, node("Exp", node("Mul", node("Mul", a, a), number(-0.5))))
    return node("Sub", node("Relu", z), node("Mul", a, tail))

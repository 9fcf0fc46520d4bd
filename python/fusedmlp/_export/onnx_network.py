"""A network in ONNX, in the operators that ONNX Runtime has for both float types."""

import math

import numpy as np
from numpy.typing import DTypeLike

from fusedmlp._export.onnx_graph import Graph, Term
from fusedmlp._network.network import Network
from fusedmlp._utils.typing import Array
from fusedmlp.layers import COSINE_ROWS, Dense, Embedding, Periodic, Scale

_LEAKY_SLOPE = 0.01


def add_model(graph: Graph, net: Network) -> None:
    """Add the graph of `Network.predict`."""
    inputs = graph.input("X", net.dtype, net.sizes[0])
    graph.output("output", function(net.output, raw_outputs(graph, net, inputs), net.dtype), net.dtype, net.sizes[-1])


def raw_outputs(graph: Graph, net: Network, inputs: Term) -> Term:
    """Add the layers, without the output function."""
    # A graph cannot refuse a row that is not finite, and an activation may hide it. x - x is NaN for those alone.
    return add_layers(graph, net, [inputs]) + (inputs - inputs).apply("ReduceSum", [1])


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
                parts = [function(layer.activation, values.apply("Gemm", own["weights"], own["biases"]), net.dtype)]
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


def function(name: str, z: Term, dtype: DTypeLike) -> Term:
    """Add an activation or an output function."""
    number = np.float32 if dtype == np.float32 else np.float64
    match name:
        case "identity":
            return z
        case "relu" | "tanh" | "exp" | "softmax":
            return z.apply(name.capitalize())
        case "sigmoid" | "silu":  # The runtime's Sigmoid has no relative precision near 0.
            denominator = z.apply("Neg").apply("Exp") + number(1)
            return denominator.apply("Reciprocal") if name == "sigmoid" else z / denominator
        case "leaky_relu":
            return z.apply("Max", z * number(_LEAKY_SLOPE))
        case "gelu" if dtype == np.float32:
            return z * ((z / number(math.sqrt(2))).apply("Erf") + number(1)) * number(0.5)
        case "gelu":
            return _gelu_without_erf(z)
        case "sine":
            return z.apply("Sin")
        case "softplus":  # The runtime has this and the next only in float32.
            small = z.apply("Abs").apply("Neg").apply("Exp")
            rounded = small + number(1)  # The last term below returns what this sum rounds away.
            return z.apply("Relu") + (rounded.apply("Log") + (small - (rounded - number(1))) / rounded)
        case "elu":
            return z.apply("Relu") + (z.apply("Min", number(0)).apply("Exp") - number(1))
        case "mish":
            return z * function("softplus", z, dtype).apply("Tanh")
        case "step":  # A comparison would turn NaN into 0.
            return z.apply("Max", number(0)).apply("Min", number(1)).apply("Ceil")
    raise NotImplementedError(f"fm.to_onnx lacks the function {name!r}.")


def _gelu_without_erf(z: Term) -> Term:
    """Add max(z, 0) - a Φ(-a), for a = |z|. The runtime has no Erf in float64, and float32's would lose nine digits.

    Φ(-a) is the midpoint rule for an integral of exp(-t² / 2) / (t² + a²), plus a term for that integrand's pole.
    """
    a = z.apply("Abs").apply("Min", 9.0)  # Beyond that, Φ(-a) is below 1e-18.
    square, step = a * a, 0.7  # The rule's error is about exp(-2 π² / step²).
    nodes = (np.arange(12) + 0.5) * step
    total = z.graph.apply("Sum", *(z.graph.apply("Div", math.exp(-t * t / 2), square + t * t) for t in nodes))
    pole = ((a * (2 * math.pi / step)).apply("Exp") + 1).apply("Reciprocal")
    return z.apply("Relu") - a * (a * (square * -0.5).apply("Exp") * total * (step / math.pi) + pole)

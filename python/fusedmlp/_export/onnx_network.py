"""A network in ONNX, in the operators that ONNX Runtime has for both float types."""

import math
from itertools import pairwise

import numpy as np
from numpy.typing import DTypeLike

from fusedmlp._export.onnx_graph import Graph, Term
from fusedmlp._network.network import Network
from fusedmlp._utils.typing import Array
from fusedmlp.layers import COSINE_ROWS, Embedding, Periodic

_LEAKY_SLOPE = 0.01


def add_model(graph: Graph, net: Network) -> None:
    """Add the graph of `Network.predict`."""
    inputs = graph.input("X", net.dtype, net.sizes[0])
    values = function(net.output, raw_outputs(graph, net, inputs), net.dtype)
    graph.output("output", in_order(values, net.quantile_ranks), net.dtype, net.sizes[-1])


def in_order(values: Term, quantile_ranks: Array | None) -> Term:
    """Sort each row's quantiles of one target, if that is what they are, into these places."""
    if quantile_ranks is None:
        return values
    return values.apply("TopK", [len(quantile_ranks)], results=2, largest=0).apply("Gather", quantile_ranks, axis=1)


def raw_outputs(graph: Graph, net: Network, inputs: Term) -> Term:
    """Add the layers, without the output function."""
    architecture = net.architecture
    # A graph cannot refuse a row that is not finite, and an activation may hide it. x - x is NaN for those alone.
    fault = (inputs - inputs).apply("ReduceSum", [1])
    first, levels = architecture.layers[0], architecture.embedding.levels if architecture.embedding else ()
    start, count = (first.first, first.columns) if isinstance(first, Periodic) else (0, 0)
    edges = (0, start, start + count, architecture.inputs - len(levels), architecture.inputs)
    parts = [_columns(inputs, *ends, architecture.inputs) for ends in pairwise(edges)]
    if codes := parts[-1]:  # Nor can it refuse a code that is no level.
        number = net.dtype.type
        nearest = codes.apply("Round").apply("Max", number(0)).apply("Min", np.array(levels, net.dtype) - 1)
        is_level = codes.apply("Equal", nearest)
        fault += is_level.choose(number(0), number(np.nan)).apply("ReduceSum", [1])
        parts[-1] = is_level.choose(codes, number(0)).cast(np.int64)
    return add_layers(graph, net, parts) + fault


def _columns(matrix: Term, start: int, end: int, width: int) -> Term | None:
    if start == end:
        return None
    return matrix if end - start == width else matrix.apply("Slice", [start], [end], [1])


def add_layers(graph: Graph, net: Network, parts: list[Term | None]) -> Term:
    """Add each of the network's operations in turn.

    The rows come as matrices that lie side by side, with None for any that has no columns. The second has the numbers
    for a `Periodic` layer, and the last has the codes for an `Embedding`, as integers.
    """
    architecture, parts = net.architecture, list(parts)
    arrays = architecture.by_layer(net.replicas.home.get_parameters())
    fronts = 0
    for layer, own in zip(architecture.weighted_layers, arrays, strict=True):
        if isinstance(layer, Periodic):
            parts[1] = parts[1] and _periodic(graph, layer, own["weights"], parts[1])
        elif isinstance(layer, Embedding):
            parts[-1] = parts[-1] and _embedding(graph, layer, own["weights"], parts[-1])
        else:
            break
        fronts += 1
    present = [part for part in parts if part]
    values = graph.apply("Concat", *present, axis=1) if len(present) > 1 else present[0]

    tensors = {fronts: values}
    for index, operation in enumerate(architecture.operations[fronts:], fronts + 1):
        own = arrays[operation.layer]
        match operation.kind:
            case "dense":
                values = values.apply("Gemm", *own.values())
            case "normalize":
                values = _normalized(values, *np.array([operation.width, operation.epsilon], net.dtype))
            case "scale":
                values = values * own["weights"] + own["biases"] if "biases" in own else values * own["weights"]
            case "add":
                values += tensors[operation.skip]
            case kind if kind != "activate":
                raise NotImplementedError(f"fm.to_onnx lacks the operation {kind!r}.")
        values = tensors[index] = function(operation.activation, values, net.dtype)
    return values


def _normalized(x: Term, width: np.floating, epsilon: np.floating) -> Term:
    """ONNX's own LayerNormalization has its epsilon, and by default its statistics, in float32."""
    centred = x - x.apply("ReduceSum", [1]) / width
    variance = (centred * centred).apply("ReduceSum", [1]) / width
    return centred / ((variance + epsilon).apply("Sqrt") + (variance - variance))  # which is NaN after an overflow


def _periodic(graph: Graph, layer: Periodic, weights: Array, numbers: Term) -> Term:
    frequencies, phases, *amplitudes = weights.reshape(layer.cosines, COSINE_ROWS, layer.columns).swapaxes(0, 1)
    turns = numbers.apply("Unsqueeze", [1]) * frequencies + phases
    # Whole turns go first, since a large angle would lose digits. Older runtimes have Sin in float64, but not Cos.
    number = weights.dtype.type
    cosines = ((turns - turns.apply("Round") + number(0.25)) * number(2 * np.pi)).apply("Sin")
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

"""The estimators in ONNX: their scaling before the network, and their labels or units after it."""

import numpy as np

from fusedmlp._errors import ArgumentError
from fusedmlp._estimators.base import BaseMLP
from fusedmlp._estimators.classifier import GREATEST_PROBABILITY, LEAST_PROBABILITY
from fusedmlp._estimators.scaling import Scaling
from fusedmlp._estimators.state import state_of
from fusedmlp._estimators.targets import Labels
from fusedmlp._export.onnx_graph import Graph
from fusedmlp._export.onnx_network import function, raw_outputs
from fusedmlp._utils.typing import Array


def add_model(graph: Graph, estimator: BaseMLP) -> None:
    """Add the graph of `predict` and, for a classifier, of `predict_proba`."""
    state = state_of(estimator)
    model = state.scaled
    net, values = model.net, graph.input("X", np.float64, model.net.sizes[0])
    if hasattr(estimator, "feature_names_in_"):
        graph.note("feature_names", estimator.feature_names_in_.tolist())
    if not model.inputs.is_identity:  # before the cast, which would round away a small spread about a large offset
        centred = graph.node("Sub", values, graph.constant(model.inputs.offset))
        values = graph.node("Mul", centred, graph.constant(model.inputs.factor))
    raw = graph.cast(raw_outputs(graph, net, graph.cast(values, net.dtype)), np.float64)
    if state.labels is not None:
        add_classes(graph, raw, state.labels)
    else:
        add_numbers(graph, function(graph, net.output, raw, np.float64), model.targets, state.quantile_ranks)


def add_numbers(graph: Graph, standardised: str, targets: Scaling, quantile_ranks: Array | None = None) -> None:
    """Add a regressor's output, in y's own units."""
    values = graph.node("Mul", standardised, graph.constant(targets.scale))
    values = graph.node("Add", values, graph.constant(targets.offset))
    if quantile_ranks is not None:
        rising = graph.node("TopK", values, graph.constant([len(quantile_ranks)], np.int64), results=2, largest=0)
        values = graph.node("Gather", rising, graph.constant(quantile_ranks), axis=1)
    if len(targets.scale) == 1:
        graph.output("prediction", graph.node("Squeeze", values, graph.constant([1], np.int64)), np.float64)
    else:
        graph.output("prediction", values, np.float64, len(targets.scale))


def add_classes(graph: Graph, raw: str, labels: Labels) -> None:
    """Add a classifier's outputs, from the float64 values before the softmax or sigmoid."""
    count = len(labels.classes)
    logits = graph.node("Mul", raw, graph.constant([-1.0, 1.0])) if count == 2 and labels.outputs == 1 else raw
    if labels.indicator_dtype is not None:
        flags = graph.cast(graph.node("Greater", logits, graph.constant(0.0)), labels.indicator_dtype)
        graph.output("label", flags, labels.indicator_dtype, count)
        graph.note("classes", labels.classes.tolist())
    else:
        add_label(graph, logits, labels.classes)
    probabilities = function(graph, "softmax" if count == 1 else labels.output, logits, np.float64)
    if count > 1:
        probabilities = graph.node(
            "Clip", probabilities, graph.constant(LEAST_PROBABILITY), graph.constant(GREATEST_PROBABILITY)
        )
    graph.output("probabilities", probabilities, np.float64, count)


def add_label(graph: Graph, scores: str, classes: Array) -> None:
    """Add the output that is each row's class of highest score."""
    classes, index = _expressible(classes), graph.node("ArgMax", scores, axis=1, keepdims=0)
    graph.note("classes", classes.tolist())
    graph.output("label", graph.node("Gather", graph.constant(classes), index), classes.dtype)


def _expressible(classes: Array) -> Array:
    """Return the labels as numbers if ONNX has their type, and otherwise as text."""
    if classes.dtype.kind in "biuf" and classes.itemsize <= 8:
        return classes.astype(classes.dtype.newbyteorder("="))
    texts = []
    for label in classes:
        try:
            texts.append((label if isinstance(label, bytes) else str(label).encode()).decode())
        except UnicodeError:
            raise ArgumentError(f"The label {label!r} cannot go into ONNX, whose text must be valid UTF-8.") from None
    return np.array(texts, object)

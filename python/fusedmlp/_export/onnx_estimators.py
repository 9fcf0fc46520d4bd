"""The estimators in ONNX: their scaling before the network, and their labels or units after it."""

import numpy as np

from fusedmlp._errors import ArgumentError
from fusedmlp._estimators.base import BaseMLP
from fusedmlp._estimators.classifier import GREATEST_PROBABILITY, LEAST_PROBABILITY
from fusedmlp._estimators.scaling import Scaling
from fusedmlp._estimators.state import state_of
from fusedmlp._estimators.targets import Labels
from fusedmlp._export.onnx_graph import Graph, Term
from fusedmlp._export.onnx_network import function, in_order, raw_outputs
from fusedmlp._utils.typing import Array


def add_model(graph: Graph, estimator: BaseMLP) -> None:
    """Add the graph of `predict` and, for a classifier, of `predict_proba`."""
    state = state_of(estimator)
    scaled, net = state.scaled, state.scaled.net
    values = graph.input("X", np.float64, net.sizes[0])
    if hasattr(estimator, "feature_names_in_"):
        graph.note("feature_names", estimator.feature_names_in_.tolist())
    for placeholders, stand_ins in zip(scaled.inputs.placeholders, scaled.inputs.stand_ins, strict=True):
        values = values.cast(np.float32).apply("Equal", placeholders).choose(stand_ins, values)
    if not scaled.inputs.is_identity:  # before the cast, which would round away a small spread about a large offset
        values = (values - scaled.inputs.offset) * scaled.inputs.factor
    raw = raw_outputs(graph, net, values.cast(net.dtype)).cast(np.float64)
    if state.labels is not None:
        _add_classes(graph, raw, state.labels)
    else:
        _add_numbers(graph, function(net.output, raw, np.float64), scaled.targets, state.quantile_ranks)


def _add_numbers(graph: Graph, standardised: Term, targets: Scaling, quantile_ranks: Array | None) -> None:
    """Add a regressor's output, in y's own units."""
    values = in_order(standardised * targets.scale + targets.offset, quantile_ranks)
    if len(targets.scale) == 1:
        graph.output("prediction", values.apply("Squeeze", [1]), np.float64)
    else:
        graph.output("prediction", values, np.float64, len(targets.scale))


def _add_classes(graph: Graph, raw: Term, labels: Labels) -> None:
    """Add a classifier's outputs, from the float64 values before the softmax or sigmoid."""
    count = len(labels.classes)
    logits = raw * np.array([-1.0, 1.0]) if count == 2 and labels.outputs == 1 else raw
    if labels.indicator_dtype is not None:
        graph.output("label", (logits > 0).cast(labels.indicator_dtype), labels.indicator_dtype, count)
        graph.note("classes", labels.classes.tolist())
    else:
        add_label(graph, logits, labels.classes)
    probabilities = function("softmax" if count == 1 else labels.output, logits, np.float64)
    if count > 1:
        probabilities = probabilities.apply("Clip", LEAST_PROBABILITY, GREATEST_PROBABILITY)
    graph.output("probabilities", probabilities, np.float64, count)


def add_label(graph: Graph, scores: Term, classes: Array) -> None:
    """Add the output that is each row's class of highest score."""
    classes = _expressible(classes)
    graph.note("classes", classes.tolist())
    graph.output("label", graph.apply("Gather", classes, scores.apply("ArgMax", axis=1, keepdims=0)), classes.dtype)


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

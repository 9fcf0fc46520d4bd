"""The tabular estimators in ONNX: every member, and their blend."""

import numpy as np

from fusedmlp._export.onnx_columns import add_columns
from fusedmlp._export.onnx_estimators import add_label
from fusedmlp._export.onnx_features import Rows, add_features
from fusedmlp._export.onnx_graph import Graph, Term
from fusedmlp._export.onnx_network import add_layers, in_order
from fusedmlp._tabular import TabularClassifier, TabularRegressor
from fusedmlp._tabular.ensemble import LEAST_PROBABILITY, LEAST_TRIMMED, Ensemble, Member
from fusedmlp._tabular.fitted import fitted_of
from fusedmlp._tabular.known import PRIME, RESOLUTION, KnownEntities


def add_model(graph: Graph, estimator: TabularClassifier | TabularRegressor) -> None:
    """Add the graph of `predict` and, for a classifier, of `predict_proba`."""
    fitted = fitted_of(estimator)
    vectors, fault = add_columns(graph, fitted.schema)
    rows = add_features(graph, fitted.features, vectors)
    outputs = {member: _outputs(graph, member, rows) for members in fitted.stages for member in members}
    predictions = _predictions(graph, fitted.ensemble, outputs)
    if fitted.memory:
        is_known = _are_known(graph, fitted.memory.known, rows)
        predictions = is_known.choose(_predictions(graph, fitted.memory.ensemble, outputs), predictions)
    fault = fault.apply("Reshape", [-1, 1])

    if isinstance(estimator, TabularClassifier):
        count = len(estimator.classes_)
        # A single class trains as two, so the second logit may have to go.
        probabilities = _probabilities(predictions.apply("Gather", np.arange(count), axis=1))
        add_label(graph, probabilities, estimator.classes_)
        graph.output("probabilities", probabilities + fault, np.float64, count)
    else:
        shape = fitted.target_shape
        graph.output("prediction", (predictions + fault).apply("Reshape", [-1, *shape]), np.float64, *shape)


def _predictions(graph: Graph, ensemble: Ensemble, outputs: dict[Member, Term]) -> Term:
    """Mirror `Ensemble.predict`, but for a classifier's last softmax."""
    terms = []
    for stage in ensemble.stages:
        values = [outputs[member] for member in stage.members]
        if ensemble.bounds is None:
            values = [_probabilities(each * stage.inverse_temperature) for each in values]
        share = stage.share / (len(values) - 2 * ensemble.trims)
        terms += [each * share for each in values]
        if ensemble.trims:
            terms += [graph.apply(extreme, *values) * -share for extreme in ("Min", "Max")]
    blend = graph.apply("Sum", *terms)
    if ensemble.bounds is not None:
        return in_order(
            blend.apply("Max", ensemble.bounds[0]).apply("Min", ensemble.bounds[1]), ensemble.quantile_ranks
        )
    if ensemble.trims:
        blend = blend.apply("Max", LEAST_TRIMMED)
    return blend.apply("Log") * ensemble.inverse_temperature + ensemble.shifts


def _are_known(graph: Graph, known: KnownEntities, rows: Rows) -> Term:
    """Mirror `KnownEntities.contain`, as a column."""
    matrix = graph.apply("Concat", *(part.cast(np.float32) for part in rows if part), axis=1)
    steps = (matrix.apply("Gather", known.columns, axis=1) * np.float32(RESOLUTION)).apply("Round").cast(np.int64)
    places = (
        steps.apply("MatMul", known.multipliers).apply("Mod", np.int64(PRIME)).apply("Mod", np.int64(len(known.bits)))
    )
    return graph.apply("Gather", ~known.bits, places).cast(np.float64).apply("ReduceSum", [1]) < 1


def _outputs(graph: Graph, member: Member, rows: Rows) -> Term:
    """Mirror `Member.outputs`."""
    raw = add_layers(graph, member.net, list(rows)).cast(np.float64)
    if member.net.output == "exp":
        raw = raw.apply("Exp")
    return raw * np.array([0.0, 1.0]) if member.net.output == "sigmoid" else raw * member.scale + member.offset


def _probabilities(logits: Term) -> Term:
    return logits.apply("Softmax").apply("Max", LEAST_PROBABILITY)

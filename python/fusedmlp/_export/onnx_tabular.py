"""The tabular estimators in ONNX: every member, and their blend."""

import numpy as np
from sklearn.utils.validation import check_is_fitted

from fusedmlp._encoder import MIXES, WAVE_ROWS
from fusedmlp._export.onnx_columns import add_columns
from fusedmlp._export.onnx_estimators import add_label
from fusedmlp._export.onnx_features import Rows, add_features
from fusedmlp._export.onnx_graph import Graph, Term
from fusedmlp._export.onnx_network import add_layers
from fusedmlp._tabular import TabularClassifier, TabularRegressor
from fusedmlp._tabular.ensemble import LEAST_PROBABILITY, Member


def add_model(graph: Graph, estimator: TabularClassifier | TabularRegressor) -> None:
    """Add the graph of `predict` and, for a classifier, of `predict_proba`."""
    check_is_fitted(estimator)
    vectors, fault = add_columns(graph, estimator._fitted.schema)
    rows, ensemble = add_features(graph, estimator._fitted.features, vectors), estimator._fitted.ensemble
    terms = []
    for stage in ensemble.stages:
        for member in stage.members:
            outputs = _outputs(graph, member, rows)
            if ensemble.bounds is None:
                outputs = _probabilities(outputs * stage.sharpness)
            terms.append(outputs * (stage.share / len(stage.members)))
    blend, fault = graph.apply("Sum", *terms), fault.apply("Reshape", [-1, 1])

    if ensemble.bounds is None:
        count = len(estimator.classes_)
        logits = blend.apply("Log") * ensemble.sharpness + ensemble.shifts
        probabilities = _probabilities(logits.apply("Gather", np.arange(count), axis=1))  # One class trains as two.
        add_label(graph, probabilities.name, estimator.classes_)
        graph.output("probabilities", (probabilities + fault).name, np.float64, count)
    else:
        values, shape = blend.apply("Max", ensemble.bounds[0]).apply("Min", ensemble.bounds[1]), estimator._target_shape
        graph.output("prediction", (values + fault).apply("Reshape", [-1, *shape]).name, np.float64, *shape)


def _outputs(graph: Graph, member: Member, rows: Rows) -> Term:
    """Mirror `Member.outputs`."""
    architecture, encoder = member.architecture, member.architecture.encoder
    assert encoder
    *layers, (scales, _), (waves, _), (table, _) = member.layers
    pieces = [rows.plain] if rows.plain else []
    if rows.periodic:
        waves = waves.reshape(encoder.waves, WAVE_ROWS, encoder.periodic)
        turns = rows.periodic.apply("Unsqueeze", [1]) * waves[:, 0] + waves[:, 1]
        # Whole turns go first, since a large angle would lose digits.
        cosines = ((turns - turns.apply("Round")) * np.float32(2 * np.pi)).apply("Cos")
        pieces += [(cosines * waves[:, 2 + mix]).apply("ReduceSum", [1], keepdims=0) for mix in range(MIXES)]
    if rows.codes:
        starts = np.cumsum([0, *encoder.levels[:-1]], dtype=np.int64)
        pieces.append(graph.apply("Gather", table, rows.codes + starts).apply("Flatten"))
    encoded = graph.apply("Concat", *pieces, axis=1) * scales
    raw = graph.term(add_layers(graph, architecture, layers, encoded.name)).cast(np.float64)
    return raw * np.array([0.0, 1.0]) if architecture.output == "sigmoid" else raw * member.scale + member.offset


def _probabilities(logits: Term) -> Term:
    return logits.apply("Softmax").apply("Max", LEAST_PROBABILITY)

"""Converters by which skl2onnx takes the MLP estimators, alone or in a `Pipeline`. Importing this registers them.

Each embeds the graph of `fm.to_onnx`, and gives its outputs the types that scikit-learn's own MLPs have there.
"""

from types import SimpleNamespace
from typing import Any

from onnx import TensorProto, checker, version_converter
from skl2onnx import update_registered_converter
from skl2onnx.common.data_types import DoubleTensorType, FloatTensorType, Int64TensorType, StringTensorType
from skl2onnx.common.data_types import guess_proto_type as element_type

from fusedmlp._errors import ArgumentError
from fusedmlp._estimators import MLPClassifier, MLPRegressor
from fusedmlp._estimators.state import state_of
from fusedmlp._export import to_onnx

# Between this set and ours, operators only gained types, yet ONNX's converter cannot go back through them.
_OLDEST_ALIKE = 13
_CLASSIFIER_OPTIONS = {"zipmap": [True, False, "columns"], "output_class_labels": [False, True], "nocl": [False]}


def _set_output_types(operator: Any) -> None:
    (inputs,) = operator.inputs
    state, rows = state_of(operator.raw_operator), inputs.get_first_dimension()
    floats = DoubleTensorType if isinstance(inputs.type, DoubleTensorType) else FloatTensorType
    if (labels := state.labels) is None:
        operator.outputs[0].set_type(floats([rows, state.scaled.net.sizes[-1]]))
        return
    classes = labels.classes
    is_text = all(isinstance(label, str) for label in classes)
    if not is_text and classes.dtype.kind not in "biuf":
        raise ArgumentError(f"skl2onnx takes labels that are numbers or text, not {classes.dtype}. Use fm.to_onnx.")
    shape = [rows, len(classes)]
    label_type = StringTensorType if is_text else Int64TensorType
    operator.outputs[0].set_type(label_type(shape if labels.is_multilabel else [rows]))
    operator.outputs[1].set_type(floats(shape))


def _convert(scope: Any, operator: Any, container: Any) -> None:
    from skl2onnx.helpers.integration import add_onnx_graph

    def add(kind: str, inputs: list[str], output: str, **attributes: Any) -> None:
        container.add_node(kind, inputs, [output], name=scope.get_unique_operator_name(kind), **attributes)

    def variable() -> SimpleNamespace:
        return SimpleNamespace(onnx_name=scope.get_unique_variable_name("fusedmlp"))

    inner = SimpleNamespace(inputs=[variable()], outputs=[variable() for _ in operator.outputs])
    add("Cast", [operator.inputs[0].full_name], inner.inputs[0].onnx_name, to=TensorProto.DOUBLE)
    add_onnx_graph(scope, inner, container, _graph(operator.raw_operator, container.target_opset))
    for ours, theirs in zip(inner.outputs, operator.outputs, strict=True):
        name = ours.onnx_name
        if isinstance(operator.raw_operator, MLPRegressor):  # One target is a column there.
            add("Flatten", [ours.onnx_name], name := variable().onnx_name, axis=1)
        if isinstance(theirs.type, StringTensorType):
            add("Identity", [name], theirs.full_name)
        else:
            add("Cast", [name], theirs.full_name, to=element_type(theirs.type))


def _graph(estimator: Any, opset: int) -> Any:
    """Return the estimator's graph in the operator set of the whole."""
    model = to_onnx(estimator)
    own = model.opset_import[0].version
    model.opset_import[0].version = min(max(opset, _OLDEST_ALIKE), own)
    try:
        checker.check_model(model)
        return version_converter.convert_version(model, opset)
    except (checker.ValidationError, RuntimeError) as error:
        raise ArgumentError(f"This model needs more than target_opset={opset}. Pass {own} or later.") from error


update_registered_converter(
    MLPClassifier, "FusedmlpMLPClassifier", _set_output_types, _convert, options=_CLASSIFIER_OPTIONS
)
update_registered_converter(MLPRegressor, "FusedmlpMLPRegressor", _set_output_types, _convert)

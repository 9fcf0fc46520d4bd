"""Models for other ecosystems. Each of those is loaded on first use.

A kind of model for ONNX is a row of `_ONNX_KINDS` and a module whose ``add_model(graph, model)`` declares its inputs,
nodes and outputs.
"""

from importlib import import_module
from typing import Any

from fusedmlp._errors import ArgumentError
from fusedmlp._network.network import Network
from fusedmlp._public import kind_of
from fusedmlp._utils import checks

_ONNX_KINDS = {
    "Network": "fusedmlp._export.onnx_network",
    "MLPClassifier": "fusedmlp._export.onnx_estimators",
    "MLPRegressor": "fusedmlp._export.onnx_estimators",
    "TabularClassifier": "fusedmlp._export.onnx_tabular",
    "TabularRegressor": "fusedmlp._export.onnx_tabular",
}


def to_onnx(model: object) -> Any:
    """Express a model's predictions in ONNX's standard operators.

    Parameters
    ----------
    model : Network or fitted estimator

    Returns
    -------
    onnx.ModelProto
        Its input "X" has the network's type, or float64 for an estimator. A tabular estimator has an input for each
        column instead. A network's output is "output", a regressor's "prediction", and a classifier's are "label" and
        "probabilities".
    """
    kind = kind_of(model, _ONNX_KINDS, "fm.to_onnx")
    _require("onnx", "fm.to_onnx")
    from fusedmlp._export.onnx_graph import Graph

    graph = Graph()
    import_module(_ONNX_KINDS[kind]).add_model(graph, model)
    return graph.finish(kind)


def to_torch(net: Network, *, raw: bool = False) -> Any:
    """Copy a network into PyTorch.

    Parameters
    ----------
    net : Network
    raw : bool, default False
        Leave out the output function, as losses such as ``nn.CrossEntropyLoss`` expect.

    Returns
    -------
    torch.nn.Sequential
        On the CPU, in the network's type.
    """
    if not isinstance(net, Network):
        remedy = "Pass trainer.net, or estimator.to_network()."
        raise ArgumentError(f"fm.to_torch takes a Network, not {type(net).__name__!r}. {remedy}")
    _require("torch", "fm.to_torch")
    from fusedmlp._export import pytorch

    return pytorch.to_sequential(net, checks.flag("raw", raw))


def from_torch(module: Any, *, output: str | None = None) -> Network:
    """Copy a PyTorch model, as it predicts in evaluation mode.

    Parameters
    ----------
    module : torch.nn.Module
        Its `forward` must be a chain of linear layers, norms and activations, with any skips of the form ``x + f(x)``.
        Whatever a `Network` cannot match is refused by name. A last ``LogSoftmax`` becomes the output "softmax".
    output : str, optional
        The output function for a model that ends in a linear layer, such as "softmax" after logits. By default
        there is none, so that the predictions are the model's own.

    Returns
    -------
    Network
        In float64 if any parameter is, and otherwise in float32.
    """
    _require("torch", "fm.from_torch")
    from fusedmlp._export.from_pytorch import from_module

    return from_module(module, output)


def _require(package: str, function: str) -> None:
    try:
        import_module(package)
    except ImportError as error:
        raise ImportError(f"{function} needs {package}. Run: pip install 'fusedmlp[{package}]'") from error

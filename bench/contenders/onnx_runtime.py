"""ONNX Runtime, for prediction, with all its graph optimisations and a thread for each core that we may use."""

import os
from collections.abc import Callable
from itertools import cycle
from typing import Any

import onnxruntime
from cases import Case
from onnx import TensorProto, helper, numpy_helper


def predict(case: Case) -> Callable[[], Any]:
    """Run a graph of `Gemm` and `Relu` nodes, which it fuses, made for this very batch size."""
    nodes, constants, values = [], [], "X"
    for i, (weights, biases) in enumerate(case.layers()):
        constants += [numpy_helper.from_array(weights, f"W{i}"), numpy_helper.from_array(biases, f"b{i}")]
        function = "Softmax" if i == len(case.sizes) - 2 else "Relu"
        nodes += [
            helper.make_node("Gemm", [values, f"W{i}", f"b{i}"], [f"z{i}"]),
            helper.make_node(function, [f"z{i}"], [values := f"a{i}"]),
        ]
    source, result = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, (case.batch, size))
        for name, size in (("X", case.sizes[0]), (values, case.sizes[-1]))
    )
    graph = helper.make_graph(nodes, "mlp", [source], [result], constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    names, feeds = [values], cycle([{"X": X} for X, _ in case.data()])
    return lambda: session.run(names, next(feeds))[0]

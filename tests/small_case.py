"""A little work that reaches every kernel, checked against the CPU. As a script, it is compute-sanitizer's subject."""

import copy

import fusedmlp as fm
import gpus
import numpy as np
import pytest
import test_input_layers
import test_layers
from fusedmlp import _devices
from fusedmlp._cuda import source
from fusedmlp._utils.arrays import View
from support import assert_all_close, assert_close, parameters, random_data, random_network


def run(cupy, dtype):
    """Raise AssertionError if the GPU disagrees with the CPU."""
    net = random_network([70, 67, 9, 5], activation=["gelu", "tanh"], dtype=dtype)
    X, y = random_data(net, 70)
    assert_close(net.predict(cupy.asarray(X), device="cuda").get(), net.predict(X), dtype)
    on_gpu, on_cpu = (net.gradients(X, y, device=device) for device in ("cuda", "cpu"))
    assert_all_close([on_gpu.inputs, *on_gpu.weights], [on_cpu.inputs, *on_cpu.weights], dtype)

    for optimizer, clip_norm in [(fm.Adam(0.01, epsilon=1e-3), None), (fm.SGD(0.1, momentum=0.9), 0.3)]:
        options = {"optimizer": optimizer, "clip_norm": clip_norm, "batch_size": 40, "l2": 0.1, "dropout": 0.25}
        trainers = [fm.Trainer(copy.copy(net), seed=0, device=device, **options) for device in ("cuda", "cpu")]
        assert_close(*(trainer.fit(X, y, epochs=2).loss for trainer in trainers), dtype)
        assert_close(*(parameters(trainer.net) for trainer in trainers), dtype)

    rows, offset, factor = np.array([69, 0, 5]), X[1], X[2]
    view = _devices.read_view(cupy.asarray(X.astype(dtype)), rows, offset, factor, np.dtype(dtype))
    assert_close(view.get(), (X[rows] - offset) * factor, dtype)

    for function in (fm.kernels.silu, fm.kernels.softmax):
        assert_close(function(X.astype(dtype), device="cuda"), function(X), dtype)

    run_input_layers(dtype)
    run_other_layers(dtype)


def run_input_layers(dtype):
    """With more rows than a block takes at once."""
    results = []
    for device in ("cuda", "cpu"):
        architecture, replica, _, X, y = test_input_layers.case(test_input_layers.INPUTS["mixed"], dtype, 300, device)
        test_input_layers.train(architecture, replica, View(X, np.arange(299, -1, -1)), y, epochs=1, batch_size=300)
        results.append(test_input_layers.flat(replica.get_parameters()))
    assert_close(*results, dtype)


def run_other_layers(dtype):
    """A lazy embedding and residual blocks, with an average, a given gradient and both kinds of derivative."""
    results = []
    for device in ("cuda", "cpu"):
        net, X, y = test_layers.case(*test_layers.STACKS["embedding"], dtype, 9)
        settings, learner, _ = test_layers.train(net, X, y, device, epochs=1, ema=0.5)
        learner.apply(net.gradients(X, y, device=device).parameters, settings, 0.01)
        average = test_layers.flat(learner.get_average())
        results.append([average, net.jacobian(X, device=device), net.jvp(X, X, device=device)])
    assert_all_close(*results, dtype, 256)


def main(dtype):
    import cupy

    cupy.cuda.set_allocator(None)  # In a pool's large blocks, the sanitizer would miss a step past an array's end.
    for path in gpus.PATHS:
        with pytest.MonkeyPatch.context() as monkeypatch:
            gpus.force(path, monkeypatch)
            run(cupy, dtype)


if __name__ == "__main__":
    source.OPTIONS += ("-lineinfo",)  # so that the sanitizer names the line
    main("float32")

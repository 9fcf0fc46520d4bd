"""Stacks of any layers under each of a GPU's plans. test_layers.py covers the rest."""

from dataclasses import replace

import fusedmlp as fm
import gpus
import numpy as np
import pytest
from emulator import library
from fusedmlp._cuda import feed, plan
from fusedmlp._cuda.stages import fuse
from fusedmlp.layers import Activation, Dense, Embedding, LayerNorm, Periodic, Residual, Scale
from support import assert_close
from test_layers import STACKS, case, check_passes, check_training, flat, train

# Embeddings whose levels repeat within a batch, between the rows that a block takes at once, and between batches.
REPEATING = (3, [Embedding((5, 200), 3), LayerNorm(), Dense(5, "tanh"), Residual([Dense(5)]), Dense(3)])
FRONTS = {
    "periodic, scale": [Periodic(1, 2, 2), Scale()],
    "embedding, scale": [Embedding(7, 3), Scale()],
    "all, with plain columns between": [Periodic(1, 1, 2), Embedding(7, 3), Scale()],
    "two scales": [Embedding(7, 3), Scale(), Scale()],
    "a skip over the scale": [Embedding(7, 3), Residual([Scale()])],
    "an activation first": [Periodic(0, 4, 1), Activation("tanh")],
    "scale alone": [Scale()],
}


def test_a_pre_norm_block_is_three_stages():
    stages = fuse(case(*STACKS["pre-norm"], "float32", 1)[0].architecture)
    block = [("rows", -1), ("dense", -1)]
    assert [(stage.kind, stage.skip) for stage in stages[2:8]] == [*block, ("dense", 1), *block, ("dense", 4)]


@pytest.mark.parametrize("front", FRONTS)
def test_any_input_layers_may_come_first(front, cupy):
    net, X, y = case(4, [*FRONTS[front], Dense(5, "tanh"), Dense(3)], "float64", 11)
    check_passes(net, X, y, "cuda")
    assert_close(net.jvp(X, X[::-1], device="cuda"), net.jvp(X, X[::-1]), "float64")
    twin = case(4, net.layers, "float64", 11)[0]
    for each, device in ((net, "cuda"), (twin, "cpu")):
        train(each, X, y, device, epochs=1, l2=0.1, dropout=0.25)
    assert_close(flat(net.parameters), flat(twin.parameters), "float64")


@pytest.mark.parametrize(
    ("batch_size", "thresholds", "clip_norm"),
    [(520, {}, None), (70, {"_MOST_MICRO_BATCH_ROWS": 32}, 0.1), (70, {"_MOST_MICRO_BATCH_ROWS": 32}, None)],
)
def test_parts_and_micro_batches_of_a_lazy_embedding(batch_size, thresholds, clip_norm, cupy, monkeypatch):
    for name, value in thresholds.items():
        monkeypatch.setattr(plan, name, value)
    net, X, y = case(*REPEATING, "float64", batch_size + 9)
    check_training(net, X, y, "cuda", batch_size=batch_size, l2=0.1, dropout=0.25, clip_norm=clip_norm)


def test_a_lazy_step_takes_as_many_blocks_for_any_number_of_levels(machine, monkeypatch):
    def launch(module, name, grid, *arguments):
        grids[-1].append((name, grid))
        real_launch(module, name, grid, *arguments)

    grids, real_launch = [], library.launch
    monkeypatch.setattr(library, "launch", launch)
    for levels in (100, 100_000):
        net, X, y = case(2, [Embedding(levels, 4), Dense(3)], "float32", 8)
        grids.append([])
        train(net, X, y, "cuda", epochs=1, clip_norm=1.0)
    assert grids[0] == grids[1] != []


@pytest.mark.parametrize("outputs", [2, 7], ids=["reverse", "forward"])
@pytest.mark.parametrize("place", ["gpu", "streamed"])
def test_derivatives_in_micro_batches_lie_where_the_inputs_did(outputs, place, cupy, monkeypatch):
    gpus.force("cublas", monkeypatch)
    monkeypatch.setattr(plan, "_MOST_MICRO_BATCH_ROWS", 4)
    monkeypatch.setattr(feed, "_MOST_OF_FREE_MEMORY", 0)
    net, X, _ = case(3, [*REPEATING[1], Dense(outputs)], "float64", 5)
    inputs = cupy.asarray(X) if place == "gpu" else X
    for call in (net.jacobian, lambda X, device="cpu", tangent=X: net.jvp(X, tangent, device=device)):
        found = call(inputs, device="cuda")
        assert found.flags.c_contiguous
        assert_close(found.get() if place == "gpu" else found, call(X), "float64")


@pytest.mark.parametrize("outputs", [1, 3], ids=["reverse", "forward"])
def test_an_overflow_behind_a_finite_slope_is_refused(outputs, cupy):
    weights, biases = [np.full((2, 2), 1e30), np.full((2, outputs), 1e-30)], [np.zeros(2), np.zeros(outputs)]
    net = fm.Network.from_weights(weights, biases, output="identity")
    with pytest.raises(fm.ArgumentError, match="not finite"):
        net.jacobian(cupy.asarray(np.full((1, 2), 1e30)), device="cuda")


@pytest.mark.parametrize("ema", [None, 0.5], ids=["begun in the call", "begun before"])
def test_a_checkpoint_takes_the_average_back(ema, cupy):
    net, X, y = case(*REPEATING, "float64", 9)
    gradients, averages = net.gradients(X, y).parameters, []
    for is_undone in (True, False):
        settings, learner, _ = train(case(*REPEATING, "float64", 9)[0], X, y, "cuda", epochs=1, ema=ema)
        settings, checkpoint = replace(settings, ema=0.5), learner.checkpoint()
        if is_undone:
            learner.apply(gradients, settings, 0.1)
            learner.restore(checkpoint)
        learner.apply(gradients, settings, 0.01)
        averages.append(flat(learner.get_average()))
    np.testing.assert_array_equal(*averages)

"""Forward passes, losses and gradients against the reference, on every backend."""

import fusedmlp as fm
import numpy as np
import pytest
import reference
import scipy.sparse
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    EDGE_WIDTHS,
    HIDDEN,
    OBJECTIVES,
    assert_all_close,
    assert_close,
    objective_id,
    random_data,
    random_network,
)


def check_against_reference(net, device, X, y, loss=None, sample_weight=None, n_threads=None, roundings=64):
    model, dense = reference.Network.like(net), X.toarray() if scipy.sparse.issparse(X) else X
    assert_all_close(net.activations(X, n_threads=n_threads, device=device), model.layers(dense), net.dtype, roundings)
    found = net.gradients(X, y, loss=loss, sample_weight=sample_weight, n_threads=n_threads, device=device)
    row_weights = None if sample_weight is None else sample_weight / sample_weight.mean()
    value, weights, biases, inputs = model.gradients(dense, y, fm.Trainer(net, loss=loss).loss, row_weights)
    assert_close(found.loss, value, net.dtype, roundings)
    assert_close(found.inputs, inputs, net.dtype, roundings)
    # A layer's biases are measured with its weights: alone, a single sum may have cancelled.
    assert_all_close(
        map(np.vstack, zip(found.weights, found.biases, strict=True)),
        map(np.vstack, zip(weights, biases, strict=True)),
        net.dtype,
        roundings,
    )


@pytest.mark.parametrize("activation", HIDDEN)
def test_widths_around_every_tile(activation, dtype, device):
    for width in EDGE_WIDTHS:
        net = random_network([width, width + 1, width, 3], activation=activation, dtype=dtype)
        check_against_reference(net, device, *random_data(net, 13))


@pytest.mark.parametrize("activation", ["relu", "gelu"])
@pytest.mark.parametrize("rows", [*range(1, 19), 63, 64, 65, 255, 256, 257])
def test_rows_around_every_tile_and_part(rows, activation, dtype, device):
    net = random_network([7, 67, 20, 3], activation=activation, dtype=dtype)
    check_against_reference(net, device, *random_data(net, rows))


@pytest.mark.parametrize("width", [255, 256, 257, 513])
def test_widths_around_a_depth_block(width, dtype, device):
    net = random_network([width, 20, width, 20, width], activation=["relu", "silu", "tanh"], dtype=dtype)
    check_against_reference(net, device, *random_data(net, 9))


@pytest.mark.parametrize("inputs", range(288, 295))
@pytest.mark.usefixtures("build")
def test_packed_tiles_with_every_remainder(inputs, dtype):
    net = random_network([inputs, 130, 2], activation="tanh", dtype=dtype)
    check_against_reference(net, "cpu", *random_data(net, 100))


@pytest.mark.parametrize("rows", [4095, 4096, 4097, 9000])
@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.usefixtures("build")
def test_rows_around_a_micro_batch(rows, n_threads, dtype):
    net = random_network([5, 9, 3], activation="tanh", dtype=dtype)
    check_against_reference(net, "cpu", *random_data(net, rows), sample_weight=np.arange(rows) % 3, n_threads=n_threads)


@pytest.mark.parametrize("objective", OBJECTIVES, ids=objective_id)
def test_every_loss_at_outputs_around_a_vector(objective, dtype, device):
    output, loss = objective
    for outputs in [1, 2, 3, 4, 5, 8, 9, 16, 17, 33][output == "softmax" :]:
        net = random_network([4, 6, outputs], activation="tanh", output=output, dtype=dtype)
        check_against_reference(net, device, *random_data(net, 19, loss), loss, sample_weight=np.arange(19.0))


@pytest.mark.parametrize("loss", [fm.losses.Huber([0.1, 1, 5]), fm.losses.Quantile([0.1, 0.5, 0.9])], ids=repr)
def test_a_setting_for_each_output(loss, dtype, device):
    net = random_network([4, 3], output="identity", dtype=dtype)
    check_against_reference(net, device, *random_data(net, 30), loss)


@pytest.mark.parametrize("output", ["softmax", "sigmoid"])
def test_soft_targets(output, dtype, device):
    net = random_network([4, 6, 3], output=output, dtype=dtype)
    y = np.random.default_rng(0).dirichlet(np.ones(3), 20).round(2)
    check_against_reference(net, device, random_data(net, 20)[0], y)


@pytest.mark.parametrize("output", ["softmax", "sigmoid"])
def test_cross_entropy_stays_exact_far_from_the_data(output, dtype, device):
    net = random_network([4, 3], output=output, dtype=dtype)
    X, y = random_data(net, 20)
    check_against_reference(net, device, X * 2**20, y)


def test_a_confident_sigmoid_keeps_its_tiny_loss(dtype, device):
    net = fm.Network.from_weights([[[1]]], [[0]], output="sigmoid", dtype=dtype)
    assert net.gradients([[40]], [1], device=device).loss == pytest.approx(np.exp(-40), rel=1e-6, abs=0)


@pytest.mark.parametrize("error", [0.1, 0.7, 1.3])
@pytest.mark.usefixtures("build")
def test_a_million_rows_add_up_without_drift(error):
    # Equal terms are the worst case: every addition rounds the same way.
    net = fm.Network.from_weights([[[error]]], [[0]], output="identity")
    found = net.gradients(np.ones((10**6, 1), np.uint8), np.zeros(10**6, np.uint8), inputs=False)
    assert found.inputs is None
    expected = [error**2 / 2, error, error]
    assert [found.loss, found.weights[0].item(), found.biases[0].item()] == pytest.approx(expected, rel=4e-6)


def test_forty_layers(dtype, device):
    net = random_network([5] + [8] * 40 + [2], activation="tanh", dtype=dtype)
    check_against_reference(net, device, *random_data(net, 10), roundings=40 * 16)  # errors grow with the depth


@pytest.mark.parametrize("width", [1, 8, 17, 70])
@pytest.mark.parametrize("rows", [1, 40, 4100])
@pytest.mark.usefixtures("build")
def test_sparse_inputs(width, rows, dtype):
    net = random_network([300, width, 3], activation="silu", dtype=dtype)
    X, y = random_data(net, rows)
    check_against_reference(net, "cpu", scipy.sparse.csr_array(np.where(X > 2, X, 0)), y, n_threads=2)


@pytest.mark.parametrize("output", ["softmax", "sigmoid", "identity", "exp", "step", "softplus"])
@pytest.mark.parametrize("raw", [False, True])
def test_vjp(output, raw, dtype, device):
    net = random_network([5, 18, 9, 3], activation=["gelu", "tanh"], output=output, dtype=dtype)
    X, direction = random_data(net, 21)[0], np.random.default_rng(0).integers(-5, 5, (21, 3))
    if output == "step" and not raw:
        with pytest.raises(fm.ArgumentError, match="raw must be True for a step output"):
            net.vjp(X, direction, device=device)
        return
    model = reference.Network.like(net)
    model.output = "identity" if raw else output
    assert_close(net.predict(X, raw=raw, device=device), model.layers(X)[-1], dtype)
    found, (weights, biases, inputs) = net.vjp(X, direction, raw=raw, device=device), model.vjp(X, direction)
    assert_all_close([*found.weights, *found.biases, found.inputs], [*weights, *biases, inputs], dtype)


@settings(max_examples=60)
@given(
    sizes=st.lists(st.integers(2, 70), min_size=2, max_size=5),
    rows=st.integers(1, 300),
    objective=st.sampled_from(OBJECTIVES),
    n_threads=st.integers(1, 4),
    data=st.data(),
)
def test_any_shape(sizes, rows, objective, n_threads, data, device):
    activations = [data.draw(st.sampled_from(HIDDEN)) for _ in sizes[2:]]
    net = random_network(sizes, activation=activations, output=objective[0], dtype="float64")
    X, y = random_data(net, rows, objective[1])
    check_against_reference(net, device, X, y, objective[1], n_threads=n_threads, roundings=1000)

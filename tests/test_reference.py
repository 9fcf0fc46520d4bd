"""The reference is the judge of everything else, so it answers to finite differences and published values."""

import itertools

import fusedmlp as fm
import numpy as np
import pytest
import reference
from fusedmlp._architecture.architecture import OUTPUTS
from fusedmlp._cpu import isa
from support import HIDDEN, OBJECTIVES, random_data, random_network


def assert_is_gradient(function, arrays, gradients):
    for array, gradient in zip(arrays, gradients, strict=True):
        for index in np.ndindex(array.shape):
            centre = array[index]
            array[index] = centre + 1e-6
            above = function()
            array[index] = centre - 1e-6
            below = function()
            array[index] = centre
            assert gradient[index] == pytest.approx((above - below) / 2e-6, rel=1e-6, abs=1e-8)


@pytest.mark.parametrize(("activation", "objective"), list(zip(itertools.cycle(HIDDEN), OBJECTIVES)), ids=str)
def test_gradients_match_finite_differences(activation, objective):
    output, loss = objective
    net = random_network([3, 4, 3, 2], activation=activation, output=output)
    X, y = random_data(net, 5, loss)
    model, row_weights = reference.Network.like(net), np.arange(5) / 2
    masks = [reference.dropout_mask(7, range(5), units, 0.25) for units in (4, 3)]
    _, weights, biases, inputs = model.gradients(X, y, loss, row_weights, masks)
    assert_is_gradient(
        lambda: model.gradients(X, y, loss, row_weights, masks)[0],
        [*model.weights, *model.biases, X],
        [*weights, *biases, inputs],
    )


@pytest.mark.parametrize("output", ["softmax", "sigmoid", "identity", "exp", "tanh", "softplus"])
def test_vjp_matches_finite_differences(output):
    model = reference.Network.like(random_network([3, 4, 2], activation="tanh", output=output))
    generator = np.random.default_rng(0)
    X, direction = generator.normal(size=(5, 3)), generator.normal(size=(5, 2))
    weights, biases, inputs = model.vjp(X, direction)
    assert_is_gradient(
        lambda: (model.layers(X)[-1] * direction).sum(), [*model.weights, *model.biases, X], [*weights, *biases, inputs]
    )


def test_split_mix_gives_its_published_sequence():
    assert [reference.split_mix(0, i) for i in range(2)] == [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4]


def test_shuffles_are_uniform():
    _, counts = np.unique([reference.shuffled(4, key) for key in range(12_000)], axis=0, return_counts=True)
    assert len(counts) == 24
    assert abs(counts - 500).max() < 4 * np.sqrt(500)


def test_dropout_masks_are_independent_draws():
    kept = reference.dropout_mask(1, range(2000), 500, 0.3) > 0
    other = reference.dropout_mask(2, range(2000), 500, 0.3) > 0
    assert kept.mean() == pytest.approx(0.7, abs=0.002)
    assert kept.mean(axis=0).std() == pytest.approx(np.sqrt(0.21 / 2000), rel=0.15)
    assert kept.mean(axis=1).std() == pytest.approx(np.sqrt(0.21 / 500), rel=0.15)
    neighbours = [(kept[:, :-gap], kept[:, gap:]) for gap in (1, 2, 8, 16, 256)]
    for one, two in [*neighbours, (kept[:-1], kept[1:]), (kept, other)]:
        assert (one & two).mean() == pytest.approx(0.49, abs=0.003)


def test_the_tables_of_names_agree():
    engine = isa.engine(isa.selected, np.dtype("float32"))
    assert set(engine.ACTIVATIONS) == {*HIDDEN, *OUTPUTS} == {*reference.FUNCTIONS, "softmax"}
    assert set(fm.kernels.__all__) == {*engine.ACTIVATIONS, "matmul"}
    assert set(engine.LOSSES) == {*fm.losses.BY_NAME, "linear"}

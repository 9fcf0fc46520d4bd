"""Describing a stack of layers: its names, its shorthands, its starting weights and its refusals."""

import copy
import pickle

import fusedmlp as fm
import numpy as np
import pytest
from fusedmlp.layers import Activation, Dense, Embedding, LayerNorm, Periodic, Residual, Scale

BLOCK = Residual([LayerNorm(), Dense(8, "relu"), Dense(4)])


def test_a_layer_placed_twice_has_two_sets_of_parameters():
    net = fm.Network.from_layers(3, [Dense(4), BLOCK, BLOCK, Dense(2)], seed=0)
    names = ["0", "1.0", "1.1", "1.2", "2.0", "2.1", "2.2", "3"]
    assert list(net.parameters) == [f"{name}.{role}" for name in names for role in ("weights", "biases")]
    assert not np.array_equal(net.parameters["1.1.weights"], net.parameters["2.1.weights"])
    assert (net.sizes, net.n_parameters) == ((3, 4, 8, 4, 8, 4, 2), 16 + 2 * (8 + 40 + 36) + 10)
    assert eval(repr(net), {**vars(fm.layers), "Network": fm.Network}).layers == net.layers
    with pytest.raises(AttributeError, match="Use `parameters`"):
        net.weights = net.biases


def test_dense_layers_alone_are_an_ordinary_network():
    net = fm.Network.from_layers(3, [Dense(4, "relu"), Dense(2)], seed=0)
    assert net.architecture == fm.Network([3, 4, 2]).architecture
    np.testing.assert_array_equal(net.weights[1], fm.Network([3, 4, 2], seed=0).parameters["1.weights"])


def test_a_dense_layer_without_biases_shows_zeros_and_takes_no_others():
    net = fm.Network.from_layers(3, [Dense(4, "relu", bias=False), Dense(2)], seed=0)
    assert list(net.parameters) == ["0.weights", "1.weights", "1.biases"]
    assert eval(repr(net), {**vars(fm.layers), "Network": fm.Network}).layers == copy.copy(net).layers == net.layers
    net.weights, net.biases = [2 * each for each in net.weights], [np.zeros(4), [1, 2]]
    with pytest.raises(fm.ArgumentError, match="Layer 0 has bias=False"):
        net.biases = [np.ones(4, np.float32), np.ones(2, np.float32)]
    np.testing.assert_equal(net.biases, (np.zeros(4), np.array([1, 2])))
    gradients = net.gradients(np.ones((1, 3)), [0])
    np.testing.assert_equal(gradients.biases, (np.zeros(4), gradients.parameters["1.biases"]))
    fm.Trainer(net, optimizer=fm.SGD(1, momentum=0)).step(gradients)
    np.testing.assert_allclose(net.biases[1], [1, 2] - gradients.biases[1], 1e-6)


def test_assigning_some_parameters_changes_those_or_nothing():
    net = fm.Network.from_layers(4, [BLOCK, Dense(2)], seed=0)
    before = net.parameters
    for wrong, message in [
        ({"0.0.gain": np.ones(4)}, "Each name in parameters must be one of '0.0.weights'"),
        ({"1.weights": np.ones((2, 4))}, r"parameters\['1.weights'\] must have shape \(4, 2\).*Transpose"),
        ({"1.biases": [0, np.nan]}, "finite"),
    ]:
        with pytest.raises(fm.ArgumentError, match=message):
            net.parameters = {"0.0.biases": np.ones(4), **wrong}
    with pytest.raises(TypeError, match="Assign to it"):
        net.parameters["1.biases"] = [1, 2]
    with pytest.raises(ValueError, match="read-only"):
        net.parameters["1.biases"][0] = 1
    net.parameters = {"1.biases": [1, 2]}
    np.testing.assert_equal(dict(net.parameters), {**before, "1.biases": [1, 2]})
    net.parameters = copy.deepcopy(before)
    np.testing.assert_equal(pickle.loads(pickle.dumps(net.parameters)), dict(before))


def test_the_shorthands():
    relu, norm = Activation("relu"), LayerNorm()
    assert fm.Network([3, 4, 2], norm="layer").layers == (Dense(4), norm, relu, Dense(2))
    layers = fm.Network([5, 5, 5, 6, 6], norm="layer", residual=True).layers
    assert layers == (Dense(5), Residual([norm, relu, Dense(5)]), norm, relu, Dense(6), norm, relu, Dense(6))
    assert fm.Trainer(fm.Network([5, 5, 5, 6, 6], residual=True), dropout=0.5).dropout == (0.5,) * 3
    hidden = ("tanh", "identity", "elu")
    assert fm.Network([5, 5, 5, 6, 6], activation=hidden, norm="layer", residual=True).activation == hidden


@pytest.mark.parametrize("norm", [None, "layer"])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
def test_starting_weights_keep_values_and_gradients_of_one_size_at_any_depth(norm, activation):
    X = np.random.default_rng(0).standard_normal((200, 64))
    for depth in (2, 100):
        net = fm.Network([64] * (depth + 2), activation=activation, norm=norm, residual=True, output="identity", seed=0)
        assert 0.4 < net.predict(X).std() < 2.5
        assert 0.4 < net.vjp(X, X).inputs.std() < 2.5


def test_sines_start_as_in_siren():
    net = fm.Network([2, 300, 300, 300, 1], activation="sine", output="identity", seed=0)
    limits = [abs(weights).max() for weights in net.weights]
    np.testing.assert_allclose(limits, [30 / 2, 0.02**0.5, 0.02**0.5, 0.02**0.5 / 30], rtol=0.02)
    hidden = net.activations(np.random.default_rng(0).uniform(-1, 1, (500, 2)))[:-1]
    np.testing.assert_allclose([values.var() for values in hidden], 0.5, atol=0.03)


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (
            [Dense(4), Residual([BLOCK, Residual([Dense(5)])])],
            r"Layer 1\.1, a Residual, takes 4 columns and ends with 5",
        ),
        ([Dense(4), Embedding(3, 2)], r"Layer 1, Embedding\(.*must come first"),
        ([Residual([Embedding(3, 1)]), Dense(2)], r"Layer 0\.0, Embedding\(.*must come first"),
        ([Scale(), Periodic(0, 1), Dense(2)], r"Layer 1, Periodic\(.*first layer"),
        ([Periodic(2, 2), Dense(2)], "reads past the network's 3 inputs"),
        ([Periodic(0, 3), Embedding(4, 2), Dense(2)], "only 0 are left"),
        ([Embedding(2**24 + 1, 1), Dense(2)], "dtype must be 'float64'"),
        ([Dense(1), LayerNorm(), Dense(2)], r"Layer 1, LayerNorm\(.*one column"),
        ([Dense(2, "sigmoid")], "Layer 0, .* ends with an activation"),
        ([LayerNorm()], "at least one Dense"),
        ([], "at least one layer"),
        ([Dense(4), LayerNorm], r"layers\[1\] must be a layer, not a class.*Write LayerNorm\("),
        ([Dense(4), "relu"], r"layers\[1\] must be a layer from"),
    ],
)
def test_a_stack_that_makes_no_sense_is_refused(layers, message):
    with pytest.raises(fm.ArgumentError, match=message):
        fm.Network.from_layers(3, layers)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Dense(0), "units"),
        (lambda: Dense(3, "softmax"), "output='softmax'"),
        (lambda: Activation("swish"), "one of"),
        (lambda: LayerNorm(0), "epsilon"),
        (lambda: Residual(Dense(3)), "a list"),
        (lambda: Embedding([3, 0], 2), "levels"),
        (lambda: fm.Network([3, 4, 2], norm="batch"), "None or 'layer'"),
        (lambda: fm.Network([4, 4, 5, 5], residual=True), "two hidden layers in a row"),
        (lambda: fm.Network([2, 2], output="step").jacobian([[0, 1]]), "raw must be True"),
        (lambda: fm.Network([2, 2]).jvp([[0, 1]], [0, 1]), "tangent must have the shape of X"),
    ],
)
def test_bad_arguments(build, message):
    with pytest.raises(fm.ArgumentError, match=message):
        build()

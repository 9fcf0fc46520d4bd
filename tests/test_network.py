import copy
import pickle

import fusedmlp as fm
import numpy as np
import pytest
from support import HIDDEN, assert_same_bits, parameters, random_data, random_network


def test_description():
    net = fm.Network(np.array([4, 8, 6, 3]), activation=["relu", "tanh"], dtype=np.float64)
    assert (net.sizes, net.activation, net.output, net.n_parameters) == ((4, 8, 6, 3), ("relu", "tanh"), "softmax", 115)
    assert [w.shape for w in net.weights] == [(4, 8), (8, 6), (6, 3)]
    assert [b.dtype for b in net.biases] == [np.float64] * 3
    assert repr(net) == "Network([4, 8, 6, 3], activation=['relu', 'tanh'], output='softmax', dtype='float64')"


def test_a_seed_fixes_the_weights_for_every_build_and_type(build, dtype):
    weights = fm.Network([3, 2], dtype=dtype, seed=5).weights[0]
    uniform = np.random.default_rng(5).random((3, 2), np.float32)
    np.testing.assert_allclose(weights, (2 * uniform - 1) * np.sqrt(6 / 5), rtol=1e-6)
    assert not np.array_equal(fm.Network([3, 2]).weights[0], fm.Network([3, 2]).weights[0])


@pytest.mark.parametrize("activation", HIDDEN)
def test_initial_weights_keep_a_signal_alive_through_six_layers(activation):
    net = fm.Network([200] * 7 + [2], activation=activation, seed=0)
    spread_over_rows = net.activations(random_data(net, 100)[0])[-2].std(axis=0).mean()
    assert 0.01 < spread_over_rows < 2  # a sigmoid with a gain of 1 would leave 0.0002


def test_parameters_come_back_as_they_went_in(build, dtype):
    weights = [np.arange(9 * 131).reshape(131, 9).T, np.arange(131 * 2).reshape(131, 2)]
    net = fm.Network.from_weights(weights, [np.arange(131), [1, 2]], dtype=dtype)
    for found, given in zip([*net.weights, *net.biases], [*weights, np.arange(131), [1, 2]], strict=True):
        np.testing.assert_array_equal(found, given)


def test_assigning_takes_effect_even_under_a_trainer():
    net = fm.Network([1, 1], output="identity")
    trainer = fm.Trainer(net, optimizer=fm.SGD(0.5))
    trainer.fit([[1]], [0], epochs=1)
    weights = np.array([[2.0]])
    net.weights, net.biases = [weights], [[1]]
    weights[:] = 9
    assert net.predict([[3]]) == 7
    assert trainer.fit([[1]], [0], epochs=1).loss == [4.5]


def test_editing_in_place_raises():
    net = fm.Network([2, 2])
    for arrays in (net.weights, net.biases):
        with pytest.raises(ValueError, match="read-only"):
            arrays[0][0] = 1
        with pytest.raises(ValueError, match="WRITEABLE"):
            arrays[0].flags.writeable = True
        with pytest.raises(TypeError):
            arrays[0] = arrays[0]
    for name in ("sizes", "activation", "output", "dtype", "weigths"):
        with pytest.raises(AttributeError):
            setattr(net, name, None)


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (np.ones((2, 3)), r"weights\[1\] must have shape \(3, 2\), but has shape \(2, 3\). Transpose"),
        (np.full((3, 2), np.nan), r"weights\[1\]\[0, 0\] must be finite in float32, but is nan"),
        (np.full((3, 2), 1e39), r"weights\[1\]\[0, 0\] must be finite in float32, but is 1e\+39"),
    ],
)
def test_a_refused_assignment_changes_nothing(second, message):
    net = fm.Network([2, 3, 2])
    before = copy.copy(net)
    with pytest.raises(fm.ArgumentError, match=message):
        net.weights = [np.ones((2, 3)), second]
    assert_same_bits(net, before)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda net: pickle.loads(pickle.dumps(net))])
def test_copies_are_equal_and_independent(clone, dtype):
    net = random_network([3, 5, 4, 2], activation=["gelu", "tanh"], output="exp", dtype=dtype)
    twin, before = clone(net), parameters(net)
    assert repr(twin) == repr(net)
    assert_same_bits(twin, net)
    fm.Trainer(twin).fit(*random_data(net, 5), epochs=1)
    np.testing.assert_array_equal(parameters(net), before)


def test_subclasses_keep_their_attributes():
    class Named(fm.Network): ...

    class Logged(fm.Trainer): ...

    trainer = Logged(Named([2, 2]))
    trainer.log, trainer.net.name = [1], "first"
    twin = copy.deepcopy(trainer)
    assert (twin.log, twin.net.name) == ([1], "first")


def test_a_row_does_not_depend_on_its_neighbours(build, dtype):
    net = random_network([300, 70, 5], activation="gelu", dtype=dtype)
    X = random_data(net, 50)[0]
    np.testing.assert_array_equal(np.vstack([net.predict([row]) for row in X]), net.predict(X))


def test_a_step_is_zero_at_zero():
    net = fm.Network.from_weights([[[1]]], [[0]], output="step")
    np.testing.assert_array_equal(net.predict([[-1], [0], [1e-30]]), [[0], [0], [1]])


@pytest.mark.parametrize(("output", "x"), [("softmax", 1e38), ("step", 1e38), ("identity", 1e38), ("exp", 100)])
def test_overflow_is_an_error_and_not_a_number(output, x):
    net = fm.Network.from_weights([[[10, 10]]], [[0, 0]], output=output)
    with pytest.raises(fm.ArgumentError, match=r"outputs for this X are not finite in float32.*float64"):
        net.predict([[1], [x]])
    with pytest.raises(fm.ArgumentError, match="not finite in float32"):
        net.gradients([[1], [x]], [[0, 1], [0, 1]])


@pytest.mark.parametrize(
    ("sizes", "options", "message"),
    [
        ([4], {}, r"sizes must be a list of layer sizes.*but is \[4\]"),
        (4, {}, "sizes must be a list"),
        ([4, 0, 2], {}, r"sizes\[1\] must be an integer of at least 1.*but is 0"),
        ([4, 2.5], {}, r"sizes\[1\].*but is 2.5"),
        ([4, True], {}, r"sizes\[1\].*but is True"),
        ([2**63, 2], {}, r"sizes\[0\].*at most 2,147,483,647"),
        ([4, 1], {}, "softmax is always 1.*output='sigmoid'"),
        ([4, 2], {"activation": "Relu"}, "activation must be one of 'identity', .*but is 'Relu'"),
        ([4, 3, 2], {"activation": ["relu", "relu"]}, "one for each of the network's 1 hidden layers"),
        ([4, 2], {"output": "relu"}, "output must be one of"),
        ([4, 2], {"dtype": "float16"}, "dtype must be 'float32' or 'float64', but is 'float16'"),
        ([4, 2], {"dtype": "wide"}, "dtype must be"),
        ([4, 2], {"seed": -1}, "seed must be an integer of at least 0, but is -1"),
    ],
)
def test_bad_arguments(sizes, options, message):
    with pytest.raises(fm.ArgumentError, match=message):
        fm.Network(sizes, **options)


@pytest.mark.parametrize("sizes", [[10**7, 10**7, 2], [2**31 - 1] * 5, [10**5] * 1000])
def test_a_network_too_large_for_memory(sizes):
    with pytest.raises(MemoryError, match=r"needs .* GiB, but this process may use .* smaller layers"):
        fm.Network(sizes)


@pytest.mark.parametrize(
    ("weights", "biases", "message"),
    [
        ([], [], "weights must be a list with one matrix for each layer"),
        (np.ones((4, 2)), [np.ones(2)], r"weights\[0\] must be a matrix"),
        ([np.ones((4, 3)), np.ones((5, 2))], [np.ones(3), np.ones(2)], r"weights\[1\] must have shape \(3, 2\)"),
        ([np.ones((4, 2))], [1], r"biases\[0\] must have shape \(2,\)"),
        ([np.ones((4, 2))], [], "biases must be a list with one array for each"),
    ],
)
def test_bad_parameters(weights, biases, message):
    with pytest.raises(fm.ArgumentError, match=message):
        fm.Network.from_weights(weights, biases)


@pytest.mark.parametrize("name", ["weights", "biases"])
def test_assigning_arrays_of_the_networks_own_type_is_all_or_nothing(name):
    net, source = fm.Network([9, 70, 3], seed=0), fm.Network([9, 70, 3], seed=1)
    before, arrays = getattr(net, name), [array + 1 for array in getattr(source, name)]
    for bad in (np.full_like(arrays[1], np.inf), np.full_like(arrays[1], np.nan), arrays[1][:-1]):
        with pytest.raises(fm.ArgumentError, match=rf"{name}\[1\]"):
            setattr(net, name, [arrays[0], bad])
        np.testing.assert_equal(getattr(net, name), before)
    setattr(net, name, arrays)
    np.testing.assert_equal(list(getattr(net, name)), arrays)

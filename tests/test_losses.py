"""What the losses learn, and losses written in Python."""

import copy
import pickle

import fusedmlp as fm
import numpy as np
import pytest
from scipy.special import log_softmax
from support import assert_all_close, assert_close, assert_same_bits, parameters, random_data, random_network


def squared(raw, y):
    return ((raw - y) ** 2).sum(axis=1) / 2, raw - y


def cross_entropy(raw, y):
    log_p, rows = log_softmax(raw, axis=1), np.arange(len(y))
    gradient = np.exp(log_p)
    gradient[rows, y] -= 1
    return -log_p[rows, y], gradient


@pytest.mark.parametrize(("output", "function"), [("identity", squared), ("softmax", cross_entropy)])
@pytest.mark.parametrize(
    ("sizes", "batch", "rows"), [([5, 9, 3], 16, 50), ([5, 9, 3], 4200, 4300), ([270, 128, 3], 16, 40)]
)
def test_a_function_does_what_the_built_in_loss_does(output, function, sizes, batch, rows, build):
    net = random_network(sizes, output=output, dtype="float64")
    (X, y), weights = random_data(net, rows), np.arange(rows) % 3
    own, built_in = (net.gradients(X, y, loss=loss, sample_weight=weights) for loss in (function, None))
    assert_all_close(
        [own.loss, own.inputs, *own.weights], [built_in.loss, built_in.inputs, *built_in.weights], "float64"
    )

    results = []
    for loss in (function, None):
        trainer = fm.Trainer(
            copy.copy(net), loss=loss, optimizer=fm.SGD(), batch_size=batch, dropout=0.2, seed=0, n_threads=2
        )
        history = trainer.fit(X, y, epochs=2, sample_weight=weights, validation=(X, y))
        results.append([history.loss, history.validation_loss, parameters(trainer.net)])
    assert_all_close(*results, "float64")


def test_one_output_gets_a_column_of_targets():
    nets = [random_network([5, 1], output="identity") for _ in range(2)]
    X, y = random_data(nets[0], 20)
    fm.Trainer(nets[0], loss=squared).fit(X, y, epochs=2)
    fm.Trainer(nets[1], loss=squared).fit(X, y[:, 0], epochs=2)
    assert_same_bits(*nets)


def test_a_callable_subclass_of_a_built_in_loss_is_called():
    class Doubled(fm.losses.SquaredError):
        def __call__(self, raw, y):
            return [2 * part for part in squared(raw, y)]

    net = random_network([5, 2], output="identity")
    X, y = random_data(net, 20)
    assert net.gradients(X, y, loss=Doubled()).loss == pytest.approx(2 * net.gradients(X, y).loss)


def test_nan_from_a_function_is_blamed_on_it():
    with pytest.raises(fm.ArgumentError, match="Check the loss function"):
        fm.Network([1, 2]).gradients([[1]], [0], loss=lambda raw, y: ([np.nan], raw))


def test_a_function_may_spoil_its_arguments():
    def careless(raw, y):
        result = squared(raw, y)
        raw[:], y[:] = np.nan, np.nan
        return result

    net = random_network([5, 2], output="identity")
    X, y = random_data(net, 20)
    assert_close(net.gradients(X, y, loss=careless).loss, net.gradients(X, y).loss, "float32")


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda raw, y: raw, fm.ArgumentError, "must be a pair"),
        (lambda raw, y: (raw.mean(), raw), fm.ArgumentError, r"row losses must have shape \(4,\), but has shape \(\)"),
        (lambda raw, y: (raw[:, 0], raw.T), fm.ArgumentError, r"gradient must have shape \(4, 2\)"),
        (lambda raw, y: (raw[:, 0], raw * np.nan), fm.DivergenceError, "diverged"),
    ],
)
def test_a_faulty_function_undoes_the_call(function, error, message):
    net, calls = random_network([5, 6, 2], output="identity"), []
    before = pickle.dumps(net)

    def late(raw, y):
        calls.append(None)
        return (function if len(calls) > 2 else squared)(raw, y)

    with pytest.raises(error, match=message):
        fm.Trainer(net, loss=late, batch_size=4).fit(*random_data(net, 20), epochs=1)
    assert pickle.dumps(net) == before


SKEWED = np.random.default_rng(0).exponential(size=1001)


@pytest.mark.parametrize(
    ("output", "loss", "expected"),
    [
        ("identity", None, [SKEWED.mean()]),
        ("exp", None, [SKEWED.mean()]),
        ("identity", "absolute_error", [np.median(SKEWED)]),
        ("identity", fm.losses.Huber(1e-3), [np.median(SKEWED)]),
        ("identity", fm.losses.Quantile([0.1, 0.9]), np.quantile(SKEWED, [0.1, 0.9])),
    ],
)
def test_each_loss_finds_its_statistic(output, loss, expected):
    net = fm.Network([1, len(expected)], output=output)
    trainer = fm.Trainer(net, loss=loss, optimizer=fm.Adam(fm.schedules.Cosine(0.1, epochs=400)), batch_size=None)
    trainer.fit(np.zeros((1001, 1)), SKEWED, epochs=400)
    assert net.predict([[0]])[0] == pytest.approx(expected, abs=0.005)


def test_the_perceptron_rule_learns_and_from_zero_weights():
    X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], [0, 0, 0, 1]
    net = fm.Network.from_weights([[[0], [0]]], [[0]], output="step")
    fm.Trainer(net, optimizer=fm.SGD(1), batch_size=1, shuffle=False).fit(X, y, epochs=10)
    assert net.predict(X)[:, 0].tolist() == y
    assert parameters(net).tolist() == [2, 1, -2]

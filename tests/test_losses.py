"""What the losses learn, and losses written in Python."""

import copy
import pickle

import fusedmlp as fm
import gpus
import mpmath
import numpy as np
import pytest
import reference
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


@pytest.mark.parametrize(("output", "outputs"), [("softmax", 3), ("softmax", 33), ("sigmoid", 1), ("sigmoid", 3)])
def test_label_smoothing(output, outputs, dtype, device):
    net, loss = random_network([4, outputs], output=output, dtype=dtype), fm.losses.CrossEntropy(0.2)
    X, y = random_data(net, 19)
    soft = np.random.default_rng(0).dirichlet(np.ones(outputs), 19)
    for inputs, targets in [(X, y), (X, soft), (X * 2**20, y)]:
        found = net.gradients(inputs, targets, loss=loss, device=device)
        value, weights, _, _ = reference.Network.like(net).gradients(inputs, targets, loss)
        assert_all_close([found.loss, *found.weights], [value, *weights], dtype)


def exact_half_deviance(power, output, z, y):
    """The loss, its derivative in z, and the size of the terms that cancel in them."""
    with mpmath.workdps(80):
        z, y, power = mpmath.mpf(z), mpmath.mpf(y), mpmath.mpf(power) + mpmath.mpf("1e-30")  # which is never 1 or 2
        mean = mpmath.exp(z) if output == "exp" else mpmath.log1p(mpmath.exp(z))
        slope = mean if output == "exp" else mpmath.sigmoid(z)
        a, b = 2 - power, 1 - power
        value = y**a / (a * b) - y * mean**b / b + mean**a / a
        return float(value), float((mean - y) / mean**power * slope), float(mean**a + y * mean**b)


@pytest.mark.parametrize("output", ["exp", "softplus"])
@pytest.mark.parametrize("power", ["poisson", "gamma", 1, 1 + 2**-20, 1.5, 2 - 2**-20, 2, 3])
@pytest.mark.parametrize("device", gpus.backends(["planned"]), indirect=True)
def test_deviances_at_the_extremes(power, output, dtype, device):
    loss = fm.losses.BY_NAME[power]() if isinstance(power, str) else fm.losses.Tweedie(power)
    cases = [(0, 1), (0.25, 1), (-45, 2.0**-60), (-25, 3), (0, 2.0**-60), (0, 2.0**60), (60, 5), (41, 2.0**59)]
    if loss.power < 2:
        cases += [(0, 0), (-2000, 0), (60, 0)]
    for z, y in cases:
        net = fm.Network.from_weights([[[0]]], [[z]], output=output, dtype=dtype)
        found = net.gradients([[0]], [y], loss=loss, device=device)
        value, slope, size = exact_half_deviance(loss.power, output, z, y)
        # An exponential multiplies the rounding of its argument by that argument, here up to 120.
        rounding = 128 * float(np.finfo(dtype).eps)
        expected = pytest.approx([value, slope], rel=rounding, abs=rounding * size + float(np.finfo(dtype).tiny))
        assert [found.loss, found.biases[0].item()] == expected, (z, y)


@pytest.mark.parametrize(
    ("make", "y", "message"),
    [
        (fm.losses.Gamma, 0, "above 0 for the Gamma loss.*use Tweedie"),
        (fm.losses.Gamma, 1e-60, "at least 1.2e-38 for the Gamma loss in float32"),
        (fm.losses.Tweedie, -1, "at least 0 for the Tweedie loss"),
        (lambda: fm.losses.Tweedie(2 - 1e-12), 0, "above 0 for the Tweedie loss"),
        (lambda: fm.losses.Tweedie(0.5), 1, "power must be a finite number of at least 1"),
        (lambda: fm.losses.CrossEntropy(1), 1, "label_smoothing must be .* below 1"),
    ],
)
def test_settings_and_targets_outside_a_losses_range(make, y, message):
    with pytest.raises(fm.ArgumentError, match=message):
        fm.Network([1, 1], output="exp").gradients([[0]], [y], loss=make())


@pytest.mark.parametrize(
    ("output", "loss"),
    [("softmax", fm.losses.CrossEntropy(0.1)), ("exp", fm.losses.Gamma()), ("softplus", fm.losses.Tweedie(1.2))],
)
def test_a_file_keeps_the_loss(output, loss, tmp_path):
    fm.save(fm.Trainer(fm.Network([1, 2], output=output), loss=loss), tmp_path / "trainer")
    assert fm.load(tmp_path / "trainer").loss == loss


SKEWED = np.random.default_rng(0).exponential(size=1001)


@pytest.mark.parametrize(
    ("output", "loss", "expected"),
    [
        ("identity", None, [SKEWED.mean()]),
        ("exp", None, [SKEWED.mean()]),
        ("exp", "gamma", [SKEWED.mean()]),
        ("softplus", "tweedie", [SKEWED.mean()]),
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

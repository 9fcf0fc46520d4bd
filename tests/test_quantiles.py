"""A network that has learnt several quantiles of one target never lets them cross."""

import pickle

import fusedmlp as fm
import numpy as np
import pytest
from support import assert_close, random_data, random_network

LOSS = fm.losses.Quantile([0.9, 0.1, 0.5])
X = random_data(random_network([4, 2]), 40)[0]
Y = X[:, 0]


def trained(train=lambda trainer: trainer.fit(X, Y, epochs=1), **options):
    net = random_network([4, 9, 3], activation="tanh", output="identity", dtype="float64")
    trainer = fm.Trainer(net, loss=LOSS, **options)
    train(trainer)
    return trainer


def assert_sorted(predictions, net):
    raw = net.predict(X, raw=True)
    expected = np.sort(raw, axis=1)[:, [2, 0, 1]]
    assert (raw != expected).any()
    assert_close(predictions, expected, "float64")


@pytest.mark.parametrize(
    "train",
    [
        lambda trainer: trainer.fit(X, Y.tolist(), epochs=1),
        lambda trainer: trainer.partial_fit(X, Y[:, np.newaxis]),
        lambda trainer: trainer.fit([(X, Y)], epochs=1),
        lambda trainer: trainer.fit(*map(pytest.importorskip("dask.array").from_array, (X, Y)), epochs=1),
    ],
)
def test_every_way_of_training_sorts_the_predictions(train):
    trainer = trained(train, ema=0.9)
    for net in (trainer.net, trainer.averaged_net):
        assert_sorted(net.predict(X), net)
        assert_sorted(net.activations(X)[-1], net)


def test_a_metric_sees_the_sorted_predictions():
    trainer = trained(metrics=["mae"])
    history = trainer.fit(X, Y, epochs=1)
    assert history.metrics["mae"] == pytest.approx([abs(trainer.net.predict(X) - Y[:, np.newaxis]).mean()])


def test_several_targets_are_not_sorted_and_a_failed_call_changes_nothing():
    trainer = trained()
    with pytest.raises(fm.DivergenceError):
        fm.Trainer(trainer.net, optimizer=fm.SGD(1e300)).fit(X, X[:, :3], epochs=3)
    assert_sorted(trainer.net.predict(X), trainer.net)
    trainer.fit(X, X[:, :3], epochs=1)
    np.testing.assert_array_equal(trainer.net.predict(X), trainer.net.predict(X, raw=True))


def test_the_derivatives_are_those_of_the_sorted_predictions():
    net = trained().net
    expected = np.stack([(net.predict(X + step) - net.predict(X - step)) / 2e-6 for step in 1e-6 * np.eye(4)], axis=2)
    tangent, cotangent = X[::-1], X[:, :3]
    np.testing.assert_allclose(net.jacobian(X), expected, atol=1e-8)
    np.testing.assert_allclose(net.jvp(X, tangent), np.einsum("roi,ri->ro", expected, tangent), atol=1e-8)
    np.testing.assert_allclose(net.vjp(X, cotangent).inputs, np.einsum("roi,ro->ri", expected, cotangent), atol=1e-8)


def test_results_on_a_gpu_are_sorted(cupy):
    net = trained(device="cuda").net
    assert_sorted(net.predict(cupy.asarray(X), device="cuda").get(), net)


def test_files_and_exports_keep_the_order(tmp_path):
    torch, onnxruntime = pytest.importorskip("torch"), pytest.importorskip("onnxruntime")
    net = trained().net
    fm.save(net, tmp_path / "net")
    for copy in (fm.load(tmp_path / "net"), pickle.loads(pickle.dumps(net)), fm.from_torch(fm.to_torch(net))):
        assert_sorted(copy.predict(X), net)
    assert_sorted(fm.to_torch(net)(torch.tensor(X)).detach().numpy(), net)
    session = onnxruntime.InferenceSession(fm.to_onnx(net).SerializeToString(), providers=["CPUExecutionProvider"])
    assert_sorted(session.run(None, {"X": X})[0], net)
    assert np.isnan(session.run(None, {"X": X[:1] * np.nan})[0]).all()


@pytest.mark.filterwarnings("ignore:Training stopped")
def test_an_estimators_network_sorts_as_it_does():
    model = fm.MLPRegressor(LOSS, (5,), max_iter=1, dtype="float64", random_state=0).fit(X, 100 * Y)
    assert_sorted(model.predict(X), model.to_network())
    assert_sorted(model.to_network().predict(X), model.to_network())

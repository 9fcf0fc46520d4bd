"""`Trainer.step`, on gradients that the user has worked out."""

import pickle
from dataclasses import replace

import fusedmlp as fm
import numpy as np
import pytest
import reference
from fusedmlp.layers import Dense, LayerNorm, Residual
from support import assert_all_close, assert_same_bits, random_data, random_network

SCHEDULE = fm.schedules.Cosine(0.1, epochs=5, warmup=1)


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": fm.Adam(SCHEDULE, weight_decay=0.1), "l2": 0.1, "layer_rates": [0, 2, 1]},
        {"optimizer": fm.SGD(lambda epoch: 0.1 / (1 + epoch), momentum=0.9, nesterov=True), "clip_norm": 0.1, "l2": 1},
    ],
)
def test_steps_are_those_of_the_reference(settings, device):
    net = random_network([5, 17, 9, 3], activation="tanh", dtype="float64")
    (X, y), model = random_data(net, 20), reference.Network.like(net)
    trainer = fm.Trainer(net, batch_size=None, device=device, **settings)
    reference.train(model, trainer, X, y, 4)
    for _ in range(4):
        trainer.step(net.gradients(X, y, device=device))
    assert_all_close([*net.weights, *net.biases], model.weights + model.biases, "float64", 256)
    assert trainer.epochs == 4


def test_steps_and_fits_share_their_state_in_any_network():
    layers = [Dense(8), Residual([LayerNorm(), Dense(8, "gelu")]), Dense(3)]
    nets = [fm.Network.from_layers(5, layers, output="softmax", dtype="float64", seed=0) for _ in range(2)]
    mixed, fitted = (fm.Trainer(net, optimizer=fm.Adam(SCHEDULE), batch_size=None, ema=0.5) for net in nets)
    X, y = random_data(nets[0], 20)
    fitted.fit(X, y, epochs=4)
    mixed.fit(X, y, epochs=2)
    mixed.step(mixed.net.gradients(X, y))
    mixed.step(mixed.net.vjp(X, (mixed.net.predict(X) - np.eye(3)[y]) / 20, raw=True))
    for one, other in ((mixed.net, fitted.net), (mixed.averaged_net, fitted.averaged_net)):
        assert_all_close(one.parameters.values(), other.parameters.values(), "float64", 4096)


def test_every_form_of_the_gradients():
    nets = [random_network([4, 5, 2]) for _ in range(3)]
    found = nets[0].gradients(*random_data(nets[0], 9))
    as_lists = {name: array.tolist() for name, array in reversed(found.parameters.items())}
    for net, gradients in zip(nets, [found, as_lists, fm.Pullback(found.weights, found.biases, None)], strict=True):
        fm.Trainer(net).step(gradients)
        assert_same_bits(net, nets[0])


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda found: found.weights, fm.ArgumentError, "what Network.gradients or Network.vjp returns"),
        (lambda found: {"0.weights": found.weights[0]}, fm.ArgumentError, "lacks '0.biases'"),
        (lambda found: found.parameters | {"0.biases": [0, np.nan]}, fm.ArgumentError, "must be finite"),
        (lambda found: found.parameters | {"0.biases": [0]}, fm.ArgumentError, r"must have shape \(2,\)"),
        (lambda found: replace(found, biases=(-found.biases[0],)), fm.ArgumentError, "other arrays in `parameters`"),
        (lambda found: found.parameters | {"0.biases": [0, 1e30]}, fm.DivergenceError, "overflowed"),
    ],
)
def test_a_bad_step_changes_nothing(change, error, message):
    trainer = fm.Trainer(random_network([4, 2]), ema=0.9)
    found = trainer.net.gradients(*random_data(trainer.net, 9))
    trainer.step(found)
    before = pickle.dumps(trainer)
    with pytest.raises(error, match=message):
        trainer.step(change(found))
    assert pickle.dumps(trainer) == before


def test_a_step_past_the_end_of_the_schedule_is_refused():
    trainer = fm.Trainer(random_network([4, 2]), optimizer=fm.Adam(fm.schedules.Cosine(0.1, epochs=1)))
    found = trainer.net.gradients(*random_data(trainer.net, 9))
    trainer.step(found)
    with pytest.raises(fm.ArgumentError, match=r"schedule has ended.*each call to step is one epoch"):
        trainer.step(found)

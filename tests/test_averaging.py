"""The exponential average of the weights, as a trainer's user meets it."""

import pickle

import fusedmlp as fm
import numpy as np
import pytest
from support import assert_close, assert_same_bits, parameters, random_data, random_network


def new_trainer(**options):
    net = random_network([5, 17, 3], dtype=options.pop("dtype", "float32"))
    return fm.Trainer(net, **{"ema": 0.8, "batch_size": 8, "seed": 0} | options), *random_data(net, 40)


def test_the_average_is_a_weighted_mean_of_every_step(dtype, device):
    (whole, X, y), (plain, _, _) = (new_trainer(shuffle=False, dtype=dtype, device=device, ema=e) for e in (0.8, None))
    assert_same_bits(whole.averaged_net, whole.net)
    whole.fit(X, y, epochs=1)
    steps = []
    for rows in np.split(np.arange(40), 5):
        plain.partial_fit(X[rows], y[rows])
        steps.append(parameters(plain.net))
    assert_same_bits(whole.net, plain.net)
    assert_close(parameters(whole.averaged_net), np.average(steps, 0, 0.8 ** np.arange(5)[::-1]), dtype)


def test_validation_judges_the_average_and_its_best_epoch_is_restored(device):
    trainer, X, y = new_trainer(optimizer=fm.Adam(0.02), metrics=["mae"], device=device)
    held_out, seen = random_data(trainer.net, 30, seed=2), []

    def note(trainer, history):
        seen.append((pickle.loads(pickle.dumps(trainer.net)), trainer.averaged_net))
        assert history.validation_loss[-1] == pytest.approx(seen[-1][1].gradients(*held_out).loss, rel=1e-5)
        assert history.metrics["mae"][-1] == pytest.approx(abs(seen[-1][1].predict(X) - np.eye(3)[y]).mean(), rel=1e-5)

    history = trainer.fit(X, y, epochs=50, validation=held_out, patience=2, callbacks=[note])
    assert history.stop_reason == "patience"
    assert_same_bits(trainer.net, seen[history.best_epoch][0])
    assert_same_bits(trainer.averaged_net, seen[history.best_epoch][1])


@pytest.mark.parametrize("rate", [0.01, 1.0], ids=["the last step gains", "an earlier step was best"])
def test_a_full_batch_restores_the_average_of_the_same_step_as_the_weights(rate):
    trainer, X, y = new_trainer(ema=0.0, batch_size=None, optimizer=fm.Adam(rate))
    trainer.fit(X, y, epochs=4, restore_best=True)
    assert_close(parameters(trainer.averaged_net), parameters(trainer.net), "float32", 1)


def test_a_saved_trainer_carries_its_average_on(tmp_path):
    trainer, X, y = new_trainer(lazy=False)
    trainer.fit(X, y, epochs=1)
    fm.save(trainer, tmp_path / "trainer")
    copies = [fm.load(tmp_path / "trainer"), pickle.loads(pickle.dumps(trainer))]
    trainer.fit(X, y, epochs=1)
    for each in copies:
        each.fit(X, y, epochs=1)
        assert (each.ema, each.lazy) == (0.8, False)
        assert_same_bits(each.averaged_net, trainer.averaged_net)


def test_a_call_that_diverges_leaves_the_average_as_it_was(device):
    trainer, X, y = new_trainer(device=device)
    trainer.fit(X, y, epochs=1)
    trainer.optimizer = fm.Adam(lambda epoch: 1e-3 if epoch < 2 else 1e38)
    before = trainer.averaged_net
    with pytest.raises(fm.DivergenceError):
        trainer.fit(X, y, epochs=3, validation=(X, y), restore_best=True)
    assert_same_bits(trainer.averaged_net, before)


def test_an_average_can_begin_late_and_afresh():
    trainer, X, y = new_trainer(batch_size=None)
    trainer.fit(X, y, epochs=3)
    trainer.ema = None
    with pytest.raises(AttributeError, match="keeps no average"):
        _ = trainer.averaged_net
    trainer.fit(X, y, epochs=1)
    trainer.ema = 0.999
    trainer.fit(X, y, epochs=1)
    assert_close(parameters(trainer.averaged_net), parameters(trainer.net), "float32", 1)

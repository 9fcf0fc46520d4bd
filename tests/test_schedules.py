"""Learning rates, and the arguments of schedules, optimizers and losses."""

import pickle

import fusedmlp as fm
import numpy as np
import pytest
from fusedmlp.schedules import Cosine, Exponential, Step


@pytest.mark.parametrize(
    ("schedule", "points"),
    [
        (Step(1, every=2, factor=0.5), {0: 1, 1.99: 1, 2: 0.5, 5: 0.25}),
        (Step(1, every=0.1), {0.3: 1e-3}),
        (Exponential(1, final=0.01, epochs=4), {0: 1, 2: 0.1, 4: 0.01, 9: 0.01}),
        (Cosine(2, epochs=3), {0: 2, 1: 1.5, 3: 0, 9: 0}),
        (Cosine(2, epochs=6, warmup=2, final=1), {0: 0, 0.5: 0.5, 2: 2, 4: 1.5, 6: 1, 9: 1}),
    ],
)
def test_values(schedule, points):
    assert {epoch: schedule(epoch) for epoch in points} == pytest.approx(points)


def constant_slope_trainer(rate):
    """Each step lowers the bias by exactly its rate."""
    net = fm.Network.from_weights([[[0]]], [[0]], output="identity", dtype="float64")
    return fm.Trainer(net, loss="absolute_error", optimizer=fm.SGD(rate), batch_size=2)


DATA = np.zeros((7, 1)), np.full(7, -1000)


def test_a_function_is_read_once_a_step_and_carries_on():
    asked = []
    trainer = constant_slope_trainer(lambda epoch: asked.append(epoch) or np.where(epoch < 1, epoch, 2))
    trainer.fit(*DATA, epochs=1)
    trainer.fit(*DATA, epochs=1)
    assert asked == [step / 4 for step in range(8)]
    assert trainer.net.biases[0] == -(1.5 + 8)


@pytest.mark.parametrize("bad", [-1.0, np.nan, None])
def test_a_bad_rate_is_named_and_undoes_the_call(bad):
    trainer = constant_slope_trainer(lambda epoch: bad if epoch > 2 else 1)
    before = pickle.dumps(trainer.net)
    with pytest.raises(fm.ArgumentError, match=rf"learning_rate\(2.25\) must be a finite number.*{bad}"):
        trainer.fit(*DATA, epochs=3)
    assert (pickle.dumps(trainer.net), trainer.epochs) == (before, 0)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: Step(1, every=0), "every"),
        (lambda: Step(1, every=1, factor=2), "factor"),
        (lambda: Exponential(1, final=0, epochs=1), "final"),
        (lambda: Cosine(1, epochs=2, warmup=2), "warmup"),
        (lambda: Cosine(-1, epochs=2), "peak"),
        (lambda: fm.Adam("1e-3"), "learning_rate"),
        (lambda: fm.Adam(betas=0.9), "betas"),
        (lambda: fm.Adam(betas=(0.9, 1)), r"betas\[1\]"),
        (lambda: fm.Adam(epsilon=0), "epsilon"),
        (lambda: fm.Adam(weight_decay=-1), "weight_decay"),
        (lambda: fm.SGD(np.inf), "learning_rate"),
        (lambda: fm.SGD(momentum=1.01), "momentum"),
        (lambda: fm.SGD(nesterov=True), "momentum"),
        (lambda: fm.losses.Huber(0), "delta"),
        (lambda: fm.losses.Quantile([0.5, 1]), r"quantile\[1\]"),
    ],
)
def test_bad_arguments(make, name):
    with pytest.raises(fm.ArgumentError, match=f"{name} must be"):
        make()

"""Whole training runs against the reference, step for step, on every backend."""

import copy

import fusedmlp as fm
import numpy as np
import pytest
import reference
import scipy.sparse
from fusedmlp._backend.problem import make_problem
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    HIDDEN,
    OBJECTIVES,
    assert_close,
    assert_same_bits,
    objective_id,
    parameters,
    random_data,
    random_network,
)

# A large epsilon keeps Adam from turning a gradient's rounding error near 0 into a whole step.
OPTIMIZERS = {
    "sgd": fm.SGD(0.05),
    "momentum": fm.SGD(0.02, momentum=0.9),
    "nesterov": fm.SGD(fm.schedules.Step(0.02, every=1, factor=0.5), momentum=0.8, nesterov=True),
    "adam": fm.Adam(0.01, epsilon=1e-3),
    "adamw": fm.Adam(fm.schedules.Cosine(0.01, epochs=3, warmup=0.5), betas=(0.8, 0.9), epsilon=1e-3, weight_decay=0.5),
}
OPTIONS = {
    "plain": {},
    "in order": {"shuffle": False},
    "single rows": {"batch_size": 1},
    "full batch": {"batch_size": None},
    "l2": {"l2": 0.1},
    "dropout": {"dropout": [0.25, 0.5]},
    "clipped": {"clip_norm": 0.3, "l2": 0.1},
    "never clipped": {"clip_norm": 1e6, "l2": 0.1},
    "layer rates": {"layer_rates": [2, 0, 0.5], "l2": 0.1},
    "frozen below": {"layer_rates": [0, 0, 1], "clip_norm": 0.1, "dropout": 0.25},
}


def check_run(trainer, X, y, epochs=3, sample_weight=None, roundings=256):
    net, model = trainer.net, reference.Network.like(trainer.net)
    start = parameters(net)
    expected = reference.train(model, trainer, X.toarray() if scipy.sparse.issparse(X) else X, y, epochs, sample_weight)
    assert_close(trainer.fit(X, y, epochs=epochs, sample_weight=sample_weight).loss, expected, net.dtype, roundings)
    assert_close(parameters(net), parameters(model), net.dtype, roundings)
    return abs(parameters(net) - start).max()


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("options", OPTIONS)
def test_every_optimizer_with_every_option(optimizer, options, dtype, device):
    net = random_network([7, 19, 9, 3], activation=["tanh", "gelu"], dtype=dtype)
    trainer = fm.Trainer(
        net, optimizer=OPTIMIZERS[optimizer], seed=3, device=device, **{"batch_size": 8} | OPTIONS[options]
    )
    assert check_run(trainer, *random_data(net, 27), sample_weight=np.arange(27.0) % 4) > 1e-3


def test_adam_with_its_defaults(device):
    net = random_network([7, 19, 3], dtype="float64")
    check_run(fm.Trainer(net, batch_size=8, seed=0, device=device), *random_data(net, 50), epochs=30)


@pytest.mark.parametrize("objective", OBJECTIVES, ids=objective_id)
def test_every_loss(objective, device):
    net = random_network([5, 9, 2], output=objective[0], dtype="float64")
    trainer = fm.Trainer(net, loss=objective[1], optimizer=fm.SGD(0.002), batch_size=6, seed=0, device=device)
    check_run(trainer, *random_data(net, 20, objective[1]))


@pytest.mark.parametrize("activation", HIDDEN)
def test_every_activation_with_dropout(activation, dtype, device):
    net = random_network([5, 70, 9, 2], activation=activation, dtype=dtype)
    trainer = fm.Trainer(net, optimizer=fm.SGD(0.05), batch_size=9, dropout=0.25, seed=0, device=device)
    check_run(trainer, *random_data(net, 20))


@pytest.mark.parametrize("optimizer", ["momentum", "adam"])
def test_updates_around_every_tile_and_block(optimizer, dtype, device):
    for inputs, width in zip(
        [*range(1, 14), 47, 48, 49, 96, 97, 98], [*range(1, 65, 5), 63, 64, 65, 127, 128, 129], strict=True
    ):
        net = random_network([inputs, width, 2], activation="tanh", dtype=dtype)
        trainer = fm.Trainer(net, optimizer=OPTIMIZERS[optimizer], batch_size=5, l2=0.1, seed=0, device=device)
        check_run(trainer, *random_data(net, 9), epochs=1)


# name: (sizes, batch, rows, what the plan for two threads must say). Between them they take every path of a step.
SCHEDULES = {
    "one part": ([9, 20, 3], 40, 90, lambda p: p.part_rows == 40 and not p.first_layer_by_units),
    "gradient by part": ([9, 20, 3], 130, 300, lambda p: p.gradient_by_part and p.private_rows),
    "micro-batches by part": ([3, 5, 3], 4200, 4300, lambda p: p.gradient_by_part and p.micro_batch_rows < 4200),
    "wide total": ([3, 5, 3], 9000, 9100, lambda p: p.wide_total),
    "parts by block": ([600, 600, 3], 300, 310, lambda p: p.part_rows < 300 and not p.gradient_by_part),
    "micro-batches by block": ([1100, 600, 3], 530, 530, lambda p: p.micro_batch_rows < 530 and not p.gradient_by_part),
    "one row, wide": ([5, 270, 260, 3], 1, 3, lambda p: p.micro_batch_rows == 1),
    "two rows, wide": ([5, 270, 260, 3], 2, 4, lambda p: p.micro_batch_rows == 2),
    "split by units": ([270, 128, 3], 20, 50, lambda p: p.first_layer_by_units),
}


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("clip_norm", [None, 0.5])
@pytest.mark.usefixtures("build")
def test_every_schedule_is_right_and_the_same_on_any_threads(schedule, clip_norm, dtype):
    sizes, batch, rows, is_planned = SCHEDULES[schedule]
    net = random_network(sizes, activation="silu", dtype=dtype)
    X, y = random_data(net, rows)
    first = fm.Trainer(
        net,
        optimizer=OPTIMIZERS["adam"],
        batch_size=batch,
        l2=0.01,
        dropout=0.25,
        clip_norm=clip_norm,
        seed=0,
        n_threads=2,
    )
    assert is_planned(net.replicas.home.planner.steps(make_problem(net.architecture, first.loss, X, y, None), batch, 2))

    trainers, weights = [copy.deepcopy(first) for _ in range(3)], np.arange(rows) % 5
    check_run(first, X, y, epochs=1, sample_weight=weights)
    outcomes = set()
    for trainer, n_threads in zip(trainers, [1, 3, 8], strict=True):
        trainer.n_threads = n_threads
        history = trainer.fit(X, y, epochs=1, sample_weight=weights, validation=(X, y))
        assert_same_bits(trainer.net, net)
        outcomes.add((*history.loss, *history.validation_loss, net.predict(X, n_threads=n_threads).tobytes()))
    assert len(outcomes) == 1


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.usefixtures("build")
def test_sparse_inputs(options, dtype):
    net = random_network([300, 19, 9, 3], activation="tanh", dtype=dtype)
    X, y = random_data(net, 27)
    X = scipy.sparse.csr_array(np.where(X > 2.5, X, 0))
    trainer = fm.Trainer(
        net, optimizer=OPTIMIZERS["adam"], seed=0, n_threads=3, **{"batch_size": 14} | OPTIONS[options]
    )
    alone = copy.deepcopy(trainer)
    check_run(trainer, X, y)
    alone.n_threads = 1
    alone.fit(X, y, epochs=3)
    assert_same_bits(alone.net, net)


@pytest.mark.usefixtures("build")
def test_sparse_batches_of_several_parts_and_micro_batches():
    net = random_network([30, 9, 3], dtype="float64")
    X, y = random_data(net, 4500)
    trainer = fm.Trainer(net, optimizer=OPTIMIZERS["adam"], batch_size=4200, seed=0, n_threads=2)
    check_run(trainer, scipy.sparse.csr_array(np.where(X > 1, X, 0)), y)


@settings(max_examples=50)
@given(
    sizes=st.lists(st.integers(2, 70), min_size=2, max_size=4),
    rows=st.integers(1, 200),
    steps=st.integers(1, 5),
    objective=st.sampled_from([objective for objective in OBJECTIVES if objective[0] != "exp"]),
    options=st.fixed_dictionaries(
        {
            "optimizer": st.sampled_from(list(OPTIMIZERS.values())),
            "shuffle": st.booleans(),
            "l2": st.sampled_from([0, 0.01]),
            "clip_norm": st.sampled_from([None, 0.5]),
            "n_threads": st.integers(1, 5),
            "seed": st.integers(0, 2**70),
        }
    ),
    data=st.data(),
)
def test_any_shape_and_options(sizes, rows, steps, objective, options, data, device):
    activations = [data.draw(st.sampled_from(HIDDEN)) for _ in sizes[2:]]
    dropout = [data.draw(st.sampled_from([0, 0.25])) for _ in sizes[2:]]
    layer_rates = [data.draw(st.sampled_from([0.1, 0.03, 0])) for _ in sizes[1:]]
    net = random_network(sizes, activation=activations, output=objective[0], dtype="float64")
    trainer = fm.Trainer(
        net, loss=objective[1], batch_size=-(-rows // steps), dropout=dropout, layer_rates=layer_rates, **options
    )
    trainer.device = device
    X, y = random_data(net, rows, objective[1])
    if data.draw(st.booleans()) and device == "cpu":
        X = scipy.sparse.csr_array(np.maximum(X, 0))
    check_run(trainer, X, y, epochs=2, sample_weight=data.draw(st.sampled_from([None, np.arange(1.0, rows + 1)])))

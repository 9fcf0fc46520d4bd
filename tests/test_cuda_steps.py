"""What only a GPU's steps have: plans, graphs, streaming and the model axis. test_steps.py covers the rest."""

import copy
import math
from dataclasses import replace

import fusedmlp as fm
import gpus
import numpy as np
import pytest
from emulator import fake_cupy
from fusedmlp._architecture.architecture import Architecture
from fusedmlp._cuda import feed, plan, side_by_side, workspace
from fusedmlp._cuda.gpu import Gpu, open_gpu
from fusedmlp._optimizers import ScikitLearnAdam
from fusedmlp._training import epochs as _epochs
from fusedmlp._training.loop import Loop, WholeData
from fusedmlp._utils.arrays import View
from support import assert_close, assert_same_bits, parameters, random_data, random_network
from test_backprop import check_against_reference
from test_steps import OPTIMIZERS, check_run


def plan_for(sizes, rows, dtype="float32"):
    return plan.make_plan(Architecture.from_arguments(sizes, "relu", "softmax", dtype), open_gpu(0), rows, 2)


def lively_trainer(sizes=(7, 19, 9, 3), dtype="float32", **options):
    defaults = {"optimizer": OPTIMIZERS["adamw"], "batch_size": 8, "l2": 0.01, "dropout": 0.25, "seed": 0}
    net = random_network(list(sizes), activation="silu", dtype=dtype)
    return fm.Trainer(net, **{"device": "cuda"} | defaults | options)


# name: (sizes, batch, multiprocessors, thresholds, what the plan must say)
LAYERS, MICRO_BATCHES = {"_MOST_NARROW_WIDTH": 0}, {"_MOST_MICRO_BATCH_ROWS": 64}
SCHEDULES = {
    "widest narrow": ([1024, 256, 255, 3], 9, 132, {"_LEAST_SPREAD_WEIGHTS": 1 << 20}, lambda p: p.narrow.pitch > 256),
    "two groups": ([9, 253, 130, 3], 21, 3, {}, lambda p: p.narrow.groups == 2),
    "four groups": ([9, 256, 21, 40], 67, 2, {}, lambda p: p.narrow.groups == 4 and p.lanes < 32),
    "inputs' deltas apart": ([257, 9, 3], 9, 132, {}, lambda p: p.narrow.lowest_delta == 1),
    "too wide": ([9, 257, 3], 33, 132, {}, lambda p: p.narrow is None),
    "first layer apart": ([1025, 5, 3], 33, 132, {}, lambda p: p.narrow.first_held),
    "parts": ([9, 40, 3], 770, 132, {}, lambda p: p.narrow and p.parts == 3),
    "a long part": ([5, 9, 3], 1100, 1, {}, lambda p: p.parts == 1),
    "parts by layer": ([9, 70, 3], 515, 132, gpus.PATHS["large_tiles"], lambda p: p.parts == 2),
    "micro-batches": ([9, 40, 3], 150, 132, MICRO_BATCHES, lambda p: p.narrow and p.micro_batch_rows == 64),
    "micro-batches by layer": (
        [9, 40, 3],
        128,
        132,
        MICRO_BATCHES | LAYERS,
        lambda p: not p.narrow and p.micro_batch_rows == 64,
    ),
    "micro-batches by cublas": (
        [9, 40, 3],
        150,
        132,
        MICRO_BATCHES | gpus.PATHS["cublas"],
        lambda p: all(p.by_cublas[1:]),
    ),
    "some by cublas": (
        [9, 70, 60, 3],
        520,
        132,
        gpus.PATHS["cublas"] | {"_LEAST_CUBLAS_PRODUCT": 10**6},
        lambda p: p.by_cublas == (False, False, True, False) and p.parts == 2,
    ),
}


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("clip_norm", [None, 0.5])
def test_every_schedule_is_right(schedule, clip_norm, dtype, cupy, monkeypatch):
    sizes, batch, open_gpu(0).multiprocessors, thresholds, is_planned = SCHEDULES[schedule]
    for name, value in thresholds.items():
        monkeypatch.setattr(plan, name, value)
    if schedule == "two groups" and dtype == "float64":  # whose groups have half the rows
        open_gpu(0).multiprocessors = 4
    assert is_planned(plan_for(sizes, batch, dtype))

    trainer = lively_trainer(sizes, dtype, batch_size=batch, clip_norm=clip_norm)
    X, y = random_data(trainer.net, batch + 7)  # The last batch leaves most parts and blocks empty.
    weights = np.arange(len(X)) % 5
    if clip_norm is None:
        check_against_reference(trainer.net, "cuda", X, y, sample_weight=weights)
    check_run(trainer, X, y, epochs=2, sample_weight=weights)


@pytest.mark.parametrize("shared_bytes", [64 << 10, 99 << 10, 227 << 10], ids=["sm_75", "sm_86", "sm_90"])
def test_plans_fit_every_gpus_shared_memory(shared_bytes, dtype, machine):
    machine.shared_bytes = shared_bytes
    for sizes in ([4, 16, 2], [256, 256, 256], [1024, 256, 10], [1024, 1024, 10]):
        for rows in (1, 1000, 4096, 10**7):
            found = plan_for(sizes, rows, dtype)
            tiles = (
                plan.product_shared_bytes(t, np.dtype(dtype).itemsize) for t in (*found.tiles, found.gradient_tile)
            )
            assert (
                max(found.narrow.shared_bytes if found.narrow else 0, *tiles)
                <= shared_bytes - fake_cupy.STATIC_SHARED_BYTES
            )


def test_narrow_networks_are_fused_and_large_products_go_to_cublas(machine):
    assert [plan_for([54, 100, 7], rows).narrow.rows for rows in (32, 2048, 4096)] == [8, 16, 32]
    assert [plan_for([784, 256, 128, 10], rows).narrow.first_held for rows in (128, 2048)] == [1, 0]
    assert plan_for([784, 256, 128, 10], 4096).by_cublas == (False, True, False, False)
    assert plan_for([1024, 1024, 1024, 10], 128).by_cublas == (False,) * 4
    assert plan_for([1024, 1024, 1024, 10], 1024).by_cublas == (False, True, True, False)


@pytest.mark.parametrize("error", [0.1, 0.7, 1.3])
def test_many_rows_and_micro_batches_add_up_without_drift(error, cupy, monkeypatch):
    # Equal terms are the worst case: every addition rounds the same way.
    net, expected = fm.Network.from_weights([[[error]]], [[0]], output="identity"), [error**2 / 2, error, error]
    open_gpu(0).multiprocessors = 1
    for rows, micro_batch_rows in [(20_000, 1 << 16), (1000, 1)]:
        monkeypatch.setattr(plan, "_MOST_MICRO_BATCH_ROWS", micro_batch_rows)
        found = net.gradients(np.ones((rows, 1)), np.zeros(rows), inputs=False, device="cuda")
        assert [found.loss, found.weights[0].item(), found.biases[0].item()] == pytest.approx(expected, rel=4e-6)


@pytest.mark.parametrize("path", ["planned", "cublas"])
def test_graphs_and_the_cuts_between_them_change_no_bit(path, cupy, monkeypatch):
    gpus.force(path, monkeypatch)
    replayed, launched, cut = (lively_trainer(batch_size=2) for _ in range(3))
    X, y = random_data(replayed.net, 141)
    expected = replayed.fit(X, y, epochs=2).loss
    with monkeypatch.context() as patch:
        patch.setattr(Gpu, "capture", lambda gpu, calls, dtype: lambda: gpu.run(calls, dtype))
        assert launched.fit(X, y, epochs=2).loss == expected
    monkeypatch.setattr(_epochs, "_STRETCH_STEPS", 50)
    monkeypatch.setattr(workspace, "_KEPT_LOSSES", 32)
    assert [cut.partial_fit(X, y) for _ in range(2)] == expected
    assert_same_bits(launched.net, replayed.net)
    assert_same_bits(cut.net, replayed.net)


def test_a_settled_epoch_is_a_few_graphs_and_one_wait(machine, monkeypatch):
    monkeypatch.setattr(_epochs, "_SECONDS_PER_CALL", 1000)
    trainer, epochs = lively_trainer(batch_size=2), []
    X, y = random_data(trainer.net, 141)

    def collect(trainer, history):
        epochs.append(machine.events)
        machine.events = []

    trainer.fit(X, y, epochs=3, callbacks=[collect])
    assert [event.detail for event in epochs[2] if event.kind == "graph"] == [65, 65, 15]  # two kernels a step
    assert [event.kind for event in epochs[2] if event.kind not in ("graph", "upload")] == ["download", "wait"]


def test_the_next_shuffle_is_made_before_the_wait(machine, monkeypatch):
    def shuffle(*arguments):
        machine.events.append(fake_cupy.Event("shuffle", None, 0, None))
        real_shuffle(*arguments)

    real_shuffle, trainer = _epochs.shuffle, lively_trainer()
    monkeypatch.setattr(_epochs, "shuffle", shuffle)
    trainer.fit(*random_data(trainer.net, 20), epochs=3)
    kinds = [event.kind for event in machine.events if event.kind in ("shuffle", "graph", "wait")]
    last = len(kinds) - kinds[::-1].index("shuffle")
    assert kinds[last - 5 : last + 1] == ["graph", "shuffle", "wait"] * 2
    assert kinds.count("shuffle") == 4


def test_tf32_is_used_only_where_it_is_allowed(machine, monkeypatch):
    gpus.force("cublas", monkeypatch)
    single, double = (random_network([7, 19, 3], dtype=dtype) for dtype in ("float32", "float64"))
    X, _ = random_data(single, 20)
    exact = single.predict(X, device="cuda")
    with fm.allow_tf32():
        assert 1e-5 < abs(single.predict(X, device="cuda") - exact).max() < 1e-2
        assert_close(double.predict(X, device="cuda"), double.predict(X), "float64")
    np.testing.assert_array_equal(single.predict(X, device="cuda"), exact)


def test_the_data_goes_to_the_device_once_and_leaves_with_the_fit(machine, monkeypatch):
    monkeypatch.setattr(feed, "_MOST_CACHED_BYTES", 10_000)
    trainer = lively_trainer([100, 3], batch_size=50, dropout=0)
    (X, y), held_out = random_data(trainer.net, 150), random_data(trainer.net, 120)
    trainer.fit(X, y, epochs=3, validation=held_out, callbacks=[lambda trainer, _: setattr(trainer, "l2", 0.1)])
    uploads = [event.detail for event in machine.events if event.kind == "upload"]
    assert [size for size in uploads if size > 10_000] == [150 * 400, 120 * 400]
    used_bytes = machine.used_bytes
    open_gpu(0).clear_caches()
    assert used_bytes < 150 * 400 + 120 * 400
    assert machine.used_bytes < 10_000


@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"batch_size": 150}], ids=repr)
def test_streamed_data_gives_the_same_bits(options, cupy, monkeypatch):
    monkeypatch.setattr(plan, "_MOST_MICRO_BATCH_ROWS", 64)
    monkeypatch.setattr(plan, "MOST_WINDOW_LENGTH", 4)
    resident, streamed = (lively_trainer(**options) for _ in range(2))
    X, y = random_data(resident.net, 170)
    data = {"sample_weight": np.arange(170) % 3, "validation": (X[:70], np.eye(3)[y[:70]]), "epochs": 2}
    expected = resident.fit(X, y, **data)
    monkeypatch.setattr(feed, "_MOST_OF_FREE_MEMORY", 0)
    monkeypatch.setattr(feed, "_BLOCK_BYTES", 200)
    history = streamed.fit(X, y, **data)
    assert (history.loss, history.validation_loss) == (expected.loss, expected.validation_loss)
    assert_same_bits(streamed.net, resident.net)


@pytest.mark.parametrize("limit", ["memory_bytes", "pool_limit"])
def test_data_larger_than_the_device_is_streamed(limit, machine):
    trainer = lively_trainer([200, 3], batch_size=4, dropout=0, optimizer=OPTIMIZERS["sgd"])
    X, y = random_data(trainer.net, 400)
    setattr(machine, limit, X.size * 4 * 3 // 4)
    check_run(trainer, X, y, epochs=1)


@pytest.mark.parametrize("fits", [True, False])
@pytest.mark.parametrize("rows", [None, np.arange(59, 0, -2)])
def test_a_view_and_the_estimators_settings_train_as_on_the_cpu(rows, fits, cupy, monkeypatch):
    monkeypatch.setattr(feed, "_MOST_OF_FREE_MEMORY", 0.75 * fits)
    outcomes = []
    for device in ("cuda", "cpu"):
        trainer = lively_trainer(dtype="float64", optimizer=ScikitLearnAdam(0.01, epsilon=1e-2), device=device)
        trainer._state.settings = replace(trainer._state.settings, batch_l2=0.5)
        X, y = random_data(trainer.net, 60)
        view = View(X.astype(np.float32), rows, np.linspace(-1, 1, 7), np.linspace(0.5, 2, 7))
        problem = replace(trainer._problem(X[: view.shape[0]], y[: view.shape[0]], None), inputs=view)
        trainer._state.move_to(device)
        loop = Loop(trainer._state, WholeData(problem), 2, "", validation=problem)
        assert list(loop.epochs()) == [True, True]
        history = loop.history
        predictions = trainer.net.replicas.to_write(device).forward(view, "softmax", False, None)[0]
        outcomes.append([history.loss, history.validation_loss, parameters(trainer.net), predictions])
    for on_gpu, on_cpu in zip(*outcomes, strict=True):
        assert_close(on_gpu, on_cpu, "float64")


def train_together(trainers, sizes, epochs, together=True, deadline=math.inf):
    """Return the loops, each on a data set of its own size."""
    loops = []
    for trainer, rows, count in zip(trainers, sizes, epochs, strict=True):
        trainer._state.move_to("cuda")
        loops.append(
            Loop(trainer._state, WholeData(trainer._problem(*random_data(trainer.net, rows), None)), count, "")
        )
    learners, jobs = [loop.state.learner for loop in loops], [loop.epochs() for loop in loops]
    for job in learners[0].side_by_side(learners, jobs, deadline, "Some advice.") if together else jobs:
        list(job)
    return loops


@pytest.mark.parametrize(
    ("thresholds", "options"),
    [
        ({}, {}),
        ({}, {"clip_norm": 0.1, "shuffle": False}),
        (gpus.PATHS["cublas"], {}),
        ({"_MOST_MICRO_BATCH_ROWS": 4}, {"clip_norm": 0.1}),
        ({"_MOST_OF_FREE_MEMORY": 0}, {}),
    ],
    ids=repr,
)
def test_networks_side_by_side_train_as_they_would_alone(thresholds, options, cupy, monkeypatch):
    monkeypatch.setattr(side_by_side, "MOST_WINDOW_LENGTH", 4)
    for name, value in thresholds.items():
        monkeypatch.setattr(plan if hasattr(plan, name) else feed, name, value)
    alone = [lively_trainer((7, 19, 3), "float64", batch_size=rows, seed=rows, **options) for rows in (9, 3, 8)]
    together = copy.deepcopy(alone)
    for trainers in (alone, together):
        train_together(trainers, (20, 14, 5), (3, 2, 4), trainers is together)
    for one, other in zip(alone, together, strict=True):
        assert_close(parameters(other.net), parameters(one.net), "float64")


def test_networks_side_by_side_take_the_launches_of_one_and_few_waits(machine, monkeypatch):
    monkeypatch.setattr(side_by_side, "MOST_WINDOW_LENGTH", 4)
    monkeypatch.setattr(side_by_side, "_SECONDS_PER_WAIT", 1000)
    trainers = [lively_trainer((7, 5, 3), seed=seed) for seed in range(3)]
    train_together(trainers, [16] * 3, [10] * 3)
    events = machine.events[[event.kind for event in machine.events].index("kernel") :]
    assert [event.detail for event in events if event.kind == "graph"] == [2 * 4 + 1] * 4
    assert [event.kind for event in events].count("wait") == 2  # The first window shows how long one takes.


def test_networks_side_by_side_stop_at_the_deadline_and_at_divergence(cupy):
    loops = train_together([lively_trainer(), lively_trainer()], [16] * 2, [1000] * 2, deadline=0)
    assert [loop.history.stop_reason for loop in loops] == [None, None]
    trainers = [lively_trainer(optimizer=fm.SGD(rate)) for rate in (0.1, 1e30)]
    with pytest.raises(fm.DivergenceError, match="Some advice"):
        train_together(trainers, [16] * 2, [2] * 2)


@pytest.mark.parametrize("thresholds", [{}, gpus.PATHS["cublas"] | {"_MOST_MICRO_BATCH_ROWS": 8}], ids=repr)
def test_a_group_predicts_in_the_launches_of_one(thresholds, machine, monkeypatch):
    for name, value in thresholds.items():
        monkeypatch.setattr(plan, name, value)
    nets = [random_network([7, hidden, 3], seed=seed) for seed, hidden in enumerate((19, 19, 19, 5))]
    X, _ = random_data(nets[0], 21)
    replicas = [net.replicas.to_read("cuda") for net in nets]
    group = replicas[0].group(replicas, X[0])
    assert_close(group.forward(X, None), [net.predict(X, raw=True) for net in nets], "float32")
    assert thresholds or machine.count("kernel") == 2
    X[20, 0] = np.nan
    assert group.forward(X, None) is None

"""What only a GPU's steps have: plans, graphs, streaming and the model axis. test_steps.py covers the rest."""

import copy
from dataclasses import replace

import fusedmlp as fm
import gpus
import numpy as np
import pytest
from emulator import fake_cupy
from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.protocols import Steps
from fusedmlp._cuda import feed, plan, workspace
from fusedmlp._cuda.gpu import Gpu, open_gpu
from fusedmlp._cuda.launches import Launches
from fusedmlp._devices import new_learner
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
    "widest narrow": ([1024, 256, 255, 3], 9, 132, {}, lambda p: p.narrow.groups == 1),
    "two groups": ([9, 253, 130, 3], 21, 3, {}, lambda p: p.narrow.groups == 2),
    "four groups": ([9, 256, 21, 40], 67, 2, {}, lambda p: p.narrow.groups == 4 and p.lanes < 32),
    "inputs' deltas apart": ([257, 9, 3], 9, 132, {}, lambda p: p.narrow.lowest_delta == 1),
    "too wide": ([9, 257, 3], 33, 132, {}, lambda p: p.narrow is None),
    "too many inputs": ([1025, 5, 3], 33, 132, {}, lambda p: p.narrow is None),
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
    "micro-batches by cublas": ([9, 40, 3], 150, 132, MICRO_BATCHES | gpus.PATHS["cublas"], lambda p: all(p.by_cublas)),
    "some by cublas": (
        [9, 70, 60, 3],
        520,
        132,
        gpus.PATHS["cublas"] | {"_LEAST_CUBLAS_PRODUCT": 10**6},
        lambda p: p.by_cublas == (False, True, False) and p.parts == 2,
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
    assert [plan_for([784, 256, 128, 10], rows).narrow.rows for rows in (32, 2048, 4096)] == [8, 16, 32]
    assert plan_for([1024, 1024, 1024, 10], 128).by_cublas == (False, False, False)
    assert plan_for([1024, 1024, 1024, 10], 1024).by_cublas == (True, True, False)


@pytest.mark.parametrize("error", [0.1, 0.7, 1.3])
def test_many_rows_and_micro_batches_add_up_without_drift(error, cupy, monkeypatch):
    # Equal terms are the worst case: every addition rounds the same way.
    net, expected = fm.Network.from_weights([[[error]]], [[0]], output="identity"), [error**2 / 2, error, error]
    open_gpu(0).multiprocessors = 1
    for rows, micro_batch_rows in [(20_000, 1 << 16), (1000, 1)]:
        monkeypatch.setattr(plan, "_MOST_MICRO_BATCH_ROWS", micro_batch_rows)
        found = net.gradients(np.ones((rows, 1)), np.zeros(rows), inputs=False, device="cuda")
        assert [found.loss, found.weights[0].item(), found.biases[0].item()] == pytest.approx(expected, rel=4e-6)


def test_graphs_and_the_cuts_between_them_change_no_bit(cupy, monkeypatch):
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


def test_the_data_goes_to_the_device_once_and_leaves_with_the_fit(machine):
    trainer = lively_trainer([100, 3], batch_size=50, dropout=0)
    (X, y), held_out = random_data(trainer.net, 150), random_data(trainer.net, 120)
    trainer.fit(X, y, epochs=3, validation=held_out, callbacks=[lambda trainer, _: setattr(trainer, "l2", 0.1)])
    uploads = [event.detail for event in machine.events if event.kind == "upload"]
    assert [size for size in uploads if size > 10_000] == [150 * 400, 120 * 400]
    assert machine.used_bytes < 10_000


@pytest.mark.parametrize("options", [{}, {"shuffle": False}, {"batch_size": 150}], ids=repr)
def test_streamed_data_gives_the_same_bits(options, cupy, monkeypatch):
    monkeypatch.setattr(plan, "_MOST_MICRO_BATCH_ROWS", 64)
    monkeypatch.setattr(plan, "_MOST_WINDOW_LENGTH", 4)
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


@pytest.mark.parametrize("path", gpus.PATHS)
@pytest.mark.parametrize("clip_norm", [None, 0.1])
def test_several_models_train_in_the_launches_of_one(path, clip_norm, cupy, monkeypatch):
    gpus.force(path, monkeypatch)
    nets = [random_network([7, 19, 3], seed=seed) for seed in range(3)]
    X, y = random_data(nets[0], 20)

    def prepare(net, rate):
        trainer = fm.Trainer(copy.copy(net), batch_size=8, l2=0.1, dropout=0.25, clip_norm=clip_norm, device="cuda")
        learner = new_learner(trainer.net.replicas.to_write("cuda"))
        steps = Steps(0, np.full(3, rate), np.full(3, 0.1), dropout_key=int(1000 * rate))
        return trainer.net, learner, learner.prepare(trainer._problem(X, y, None), trainer._state.settings, None), steps

    alone, together = ([prepare(net, 0.01 * (i + 1)) for i, net in enumerate(nets)] for _ in range(2))
    expected = [run.take(steps, 0.0, 1.0)[1] for _, _, run, steps in alone]
    for _, _, run, steps in together:
        window, entries = run.runner.cut(steps)
        run.runner.upload(window, entries)
    launches = Launches([run.space for _, _, run, _ in together])
    open_gpu(0).run(launches.of_window(window), nets[0].dtype)
    assert [run.runner.sum_losses([slice(0, 20)]) for _, _, run, _ in together] == expected
    for one, other in zip(alone, together, strict=True):
        assert_same_bits(one[0], other[0])

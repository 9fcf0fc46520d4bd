"""The input layers under each of a GPU's plans. test_input_layers.py covers the rest."""

import gpus
import numpy as np
import pytest
import reference
from fusedmlp._cuda import feed, plan
from fusedmlp._cuda.gpu import Gpu
from fusedmlp._training import epochs
from support import assert_close
from test_input_layers import INPUTS, LOSS, case, flat, input_layers, train

MICRO_BATCHES = {"_MOST_MICRO_BATCH_ROWS": 64}
# name: (columns, batch, thresholds, what the plan must say)
SCHEDULES = {
    "parts": ("mixed", 770, {}, lambda p: p.narrow and p.parts == 3),
    "parts by cublas": ("mixed", 515, gpus.PATHS["cublas"], lambda p: all(p.by_cublas[2:]) and p.parts == 2),
    "micro-batches": ("mixed", 150, MICRO_BATCHES, lambda p: p.narrow and p.micro_batch_rows == 64),
    "micro-batches by layer": (
        "categories",
        150,
        MICRO_BATCHES | gpus.PATHS["small_tiles"],
        lambda p: p.micro_batch_rows == 64,
    ),
    "inputs' deltas apart": ("wide", 9, {}, lambda p: p.narrow.lowest_delta == 2),
}


def check_steps(columns, dtype, batch, clip_norm=None):
    architecture, replica, twin, X, y = case(columns, dtype, batch + 7, "cuda")  # The last batch leaves parts empty.
    settings, losses = train(architecture, replica, X, y, batch_size=batch, clip_norm=clip_norm)
    assert_close(losses, reference.train_by(twin, settings, LOSS, 7, X, y, 2), dtype, 256)
    assert_close(flat(replica.get_parameters()), flat(twin.parameters), dtype, 256)
    return replica


@pytest.mark.parametrize("schedule", SCHEDULES)
@pytest.mark.parametrize("clip_norm", [None, 0.1])
def test_every_schedule_is_right(schedule, clip_norm, dtype, cupy, monkeypatch):
    columns, batch, thresholds, is_planned = SCHEDULES[schedule]
    for name, value in thresholds.items():
        monkeypatch.setattr(plan, name, value)
    replica = check_steps(INPUTS[columns], dtype, batch, clip_norm)
    assert is_planned(plan.make_plan(replica.architecture, replica.gpu, batch, 2))


def test_an_embedding_far_larger_than_a_batch(cupy):
    check_steps(input_layers(1, 0, 1, (100_000, 3), 2), "float32", 20)


def test_graphs_streaming_and_shorter_windows_change_no_bit(cupy, monkeypatch):
    def outcome():
        architecture, replica, _, X, y = case(INPUTS["mixed"], "float32", 41, "cuda")
        return train(architecture, replica, X, y, batch_size=4, swaps=0.3)[1], flat(replica.get_parameters()).tobytes()

    monkeypatch.setattr(plan, "MOST_WINDOW_LENGTH", 4)
    expected = outcome()
    monkeypatch.setattr(feed, "_MOST_OF_FREE_MEMORY", 0)
    assert outcome() == expected
    monkeypatch.setattr(plan, "MOST_WINDOW_LENGTH", 3)
    monkeypatch.setattr(Gpu, "capture", lambda gpu, calls, dtype: lambda: gpu.run(calls, dtype))
    assert outcome() == expected


def test_a_step_is_five_launches_of_a_graph(machine, monkeypatch):
    monkeypatch.setattr(epochs, "_SECONDS_PER_CALL", 1000)
    architecture, replica, _, X, y = case(INPUTS["mixed"], "float32", 24, "cuda")
    train(architecture, replica, X, y)
    assert [event.detail for event in machine.events if event.kind == "graph"] == [3 * 5 + 1]


@pytest.mark.parametrize("column", [0, 3, -1], ids=["plain", "periodic", "code"])
def test_an_input_that_is_not_finite_is_noticed(column, cupy):
    _, replica, _, X, _ = case(INPUTS["mixed"], "float32", 3, "cuda")
    X[1, column] = np.nan
    assert replica.forward(X, "softmax", False, None) is None

"""Residual blocks and Jacobians beside the peers, what each kind of layer costs, and the accuracy of a deep network."""

import numpy as np
import pytest
from arena import Entry
from cases import FASHION, FASHION_TEST, IMAGE, Case
from fusedmlp.layers import Dense, LayerNorm, Residual
from libraries import COMPILED, OURS, assert_learnt

STEPS = Case((128, 10), 128, 50, 8)
TRAINERS = {
    OURS: ("ours", {}),
    "JAX": ("jax", {}),
    "JAX on one core": ("jax", {}),
    "PyTorch": ("pytorch", {}),
    COMPILED: ("pytorch", {"mode": "compiled"}),
}


def blocks(inner, dense_alone=False):
    pair = [Dense(inner, "relu"), Dense(128)]
    return [Dense(128), *(pair * 3 if dense_alone else [*[Residual([LayerNorm(), *pair])] * 3, LayerNorm()]), Dense(10)]


def costs(inner):
    return {
        "dense layers alone": ("ours", {"case": STEPS, "layers": blocks(inner, dense_alone=True)}),
        "with the norms and skips": ("ours", {"case": STEPS, "layers": blocks(inner)}),
    }


EMBEDDED, SPARSE = Case((17, 128, 10), 128, 2000), Case((100_000, 64, 10), 128, 200)
# Each is set beside the first.
COSTS = {
    "Three blocks, inner width 128": costs(128),
    "Three blocks, inner width 256": costs(256),
    "784-256-128-10": {
        label: ("ours", {"case": Case(IMAGE, 128, 50, 4), "layers": layers, "ema": ema})
        for layers in [[Dense(256, "relu"), Dense(128, "relu"), Dense(10)]]
        for label, ema in {"no average": None, "`ema=0.999`": 0.999}.items()
    },
    "An embedding 32 wide before 128-10": {
        "100 levels": ("embedding", {"case": EMBEDDED, "levels": 100, "lazy": True}),
        "100,000 levels": ("embedding", {"case": EMBEDDED, "levels": 100_000, "lazy": True}),
    },
    "100,000-64-10 on 30 entries a row": {
        f"`lazy={lazy}`": ("sparse", {"case": SPARSE, "entries": 30, "lazy": lazy}) for lazy in (False, True)
    },
}
JACOBIANS = [
    Case((5, 128, 128, 200), 100, activation="tanh"),
    Case((5, 128, 128, 200), 100),
    Case((5, 128, 128, 200), 1, activation="tanh"),
    Case((40, 96, 96, 60), 500, activation="tanh"),
    Case(IMAGE, 100),
]
DEEP = {
    "Plain": (OURS, {}),
    "`residual=True`": (OURS, {"residual": True}),
    '`residual=True, norm="layer"`': (OURS, {"residual": True, "norm": "layer"}),
    "The same in PyTorch": ("PyTorch", {"residual": True, "norm": "layer"}),
}


@pytest.mark.parametrize("library", TRAINERS)
@pytest.mark.parametrize("inner", [128, 256])
def test_residual(contest, record, inner, library):
    entries = {
        label: Entry(label, f"stacks.{function}", {"case": STEPS, "layers": blocks(inner)} | options)
        for label, (function, options) in TRAINERS.items()
    }
    timing = contest(f"residual {inner}", library, entries, 21, 3)
    assert_learnt(timing, STEPS)
    record(f"Inner width {inner}", library, [seconds / STEPS.steps for seconds in timing.seconds], suite="residual")


@pytest.mark.parametrize(("group", "variant"), [(group, name) for group, names in COSTS.items() for name in names])
def test_cost_of_layers(contest, record, group, variant):
    entries = {name: Entry(OURS, f"stacks.{function}", options) for name, (function, options) in COSTS[group].items()}
    timing, case = contest(group, variant, entries, 21, 3, with_peers=False), entries[variant].keywords["case"]
    assert_learnt(timing, case)
    record(group, variant, [seconds / case.steps for seconds in timing.seconds], suite="cost of layers")


@pytest.mark.parametrize("library", [OURS, "JAX", "PyTorch"])
@pytest.mark.parametrize("case", JACOBIANS, ids=lambda case: case.id)
def test_jacobian(contest, record, case, library):
    entries = {OURS: Entry(OURS, "stacks.jacobian", {"case": case, "library": OURS, "forward": True})}
    for peer in ("JAX", "PyTorch"):
        for forward in (True, False):
            options = {"case": case, "library": peer, "forward": forward}
            entries[f"{peer} {forward}"] = Entry(peer, "stacks.jacobian", options)
    timings = {label: contest(f"jacobian {case.id}", label, entries, 21, 1.5) for label in entries}
    timing = min(
        (each for label, each in timings.items() if label.startswith(library)), key=lambda t: np.median(t.seconds)
    )
    np.testing.assert_allclose(timing.first_result, timings["JAX False"].first_result, atol=1e-5)
    record(f"{case.network}, {case.batch} row{'s' * (case.batch > 1)}", library, timing.seconds, suite="jacobians")


@pytest.mark.parametrize("network", DEEP)
def test_depth(arena, record, with_data, network):
    library, shorthands = DEEP[network]
    case = with_data(Case((784, *[128] * 24, 10), 128, 15_000 // 128, data_name=FASHION))
    options = {"case": case, "test": with_data(Case(IMAGE, 10_000, data_name=FASHION_TEST)), "library": library}
    fits = [
        arena.worker(library).ask("call", "stacks.deep_fit", options | shorthands | {"seed": seed, "epochs": 4})
        for seed in range(5)
    ]
    seconds, accuracies = zip(*fits, strict=True)
    assert min(accuracies) > 0.6
    record("depth", network, seconds, suite="depth", accuracies=accuracies)

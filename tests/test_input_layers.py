"""The input layers, rates by layer, swaps and fading dropout, against the reference on every backend."""

import fusedmlp as fm
import numpy as np
import pytest
import reference
from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.problem import make_problem
from fusedmlp._backend.settings import Factors, Settings, Swaps
from fusedmlp._devices import new_learner
from fusedmlp._network.replicas import Replicas
from fusedmlp._training.epochs import Epochs
from fusedmlp._utils.arrays import View
from fusedmlp.layers import Dense, Embedding, Periodic, Scale
from reference_layers import Stack
from support import assert_close


def input_layers(plain, periodic, cosines, levels, width):
    return Periodic(plain, periodic, cosines), Embedding(levels, width), Scale()


def architecture_with(first, hidden, activation, dtype):
    periodic, embedding, _ = first
    inputs = periodic.first + periodic.columns + len(embedding.levels)
    return Architecture(inputs, (*first, Dense(hidden, activation), Dense(3)), "softmax", np.dtype(dtype))


# Each kind alone, and stretches of columns that start and end on and off every build's vectors and panels.
INPUTS = {
    "mixed": input_layers(3, 5, 4, (4, 7), 3),
    "plain": input_layers(17, 0, 4, (), 3),
    "periodic": input_layers(0, 1, 1, (), 3),
    "categories": input_layers(0, 0, 4, (1, 300, 2), 8),
    "whole vectors": input_layers(16, 16, 5, (3,), 16),
    "wide": input_layers(1, 67, 2, (5, 3), 70),
}
LOSS = fm.losses.CrossEntropy()
FADE = fm.schedules.Cosine(1, epochs=1.5)
GROUPS = tuple(Factors(*each) for each in [(0.1, 0, 0.5), (2, 0, 1), (6, 0, 0.1), (1, 0.1, 2), (0.5, 3, 0.2)])
FROZEN = Factors(0, 0, 0)


def case(first, dtype, rows, device):
    """A backend's replica, its twin in the reference, and data that both float types hold exactly."""
    generator = np.random.default_rng(0)
    architecture = architecture_with(first, 9, "silu", dtype)
    replica = Replicas(architecture).to_write(device)
    for name, (layer, role, shape) in architecture.parameters.items():
        deviation = 0.3 if role == "biases" else shape[0] ** -0.5 if layer >= len(first) else 0.5
        replica.set_parameter(name, generator.normal(0, deviation, shape))
    twin = Stack(architecture.layers, architecture.output, replica.get_parameters())
    periodic, embedding, _ = first
    numbers = generator.standard_normal((rows, periodic.first + periodic.columns), np.float32)
    X = np.column_stack([numbers, *(generator.integers(levels, size=rows) for levels in embedding.levels)])
    return architecture, replica, twin, X.astype(dtype), generator.integers(3, size=rows)


def flat(parameters):
    return np.concatenate([array.ravel() for array in parameters.values()])


def train(architecture, replica, X, y, epochs=2, batch_size=8, clip_norm=None, n_threads=None, groups=GROUPS, swaps=0):
    swaps = Swaps(swaps, tuple(column % 5 for column in range(X.shape[1]))) if swaps else None
    optimizer = fm.Adam(0.01, epsilon=1e-3, weight_decay=0.5)
    settings = Settings(
        architecture,
        optimizer,
        batch_size,
        True,
        0.01,
        0.25,
        clip_norm,
        None,
        n_threads,
        0,
        groups,
        FADE,
        swaps,
        lazy=False,
    )
    runner = Epochs(new_learner(replica), make_problem(architecture, LOSS, X, y, None), settings)
    return settings, [runner.run(epoch, 7)[0] for epoch in range(epochs)]


def test_the_reference_swaps_whole_features_at_the_rate_from_one_donor():
    own = np.arange(4000)[:, np.newaxis]
    rows = reference.swapped(own.repeat(4, axis=1), 7, range(4000), (0, 1, 0, 2), 0.25)
    np.testing.assert_allclose((rows != own).mean(axis=0), 0.25, atol=0.025)
    np.testing.assert_array_equal(rows[:, 0], rows[:, 2])
    both = (rows[:, :2] != own).all(axis=1)
    assert both.mean() == pytest.approx(0.25**2, abs=0.015)
    np.testing.assert_array_equal(rows[both, 0], rows[both, 1])


@pytest.mark.parametrize("columns", INPUTS)
def test_prediction_and_gradient(columns, dtype, device):
    architecture, replica, twin, X, y = case(INPUTS[columns], dtype, 37, device)
    for rows in (1, 37):
        assert_close(replica.forward(X[:rows], "softmax", False, None)[0], twin.predict(X[:rows]), dtype)
    loss, gradients, _ = replica.gradients(make_problem(architecture, LOSS, X, y, None), False, None)
    expected, for_weights, _, _ = twin.gradients(X, y, LOSS)
    assert_close(loss, expected, dtype)
    for layer, gradient in enumerate(for_weights):
        if gradient.size:
            assert_close(gradients[f"{layer}.weights"], gradient, dtype)


@pytest.mark.parametrize(
    ("columns", "rows", "options"),
    [
        *((name, 21, {}) for name in INPUTS),
        ("mixed", 21, {"clip_norm": 0.1}),
        ("mixed", 21, {"groups": (FROZEN, *GROUPS[1:3], FROZEN, GROUPS[4])}),
        ("mixed", 21, {"groups": (*GROUPS[:3], FROZEN, FROZEN)}),
        ("mixed", 21, {"groups": (FROZEN, FROZEN, FROZEN, *GROUPS[3:])}),
        ("mixed", 700, {"batch_size": 300}),
        ("categories", 700, {"batch_size": 300}),
        *((name, 17, {"swaps": 0.3}) for name in INPUTS),  # The last batch is one row.
        ("mixed", 21, {"swaps": 0.3, "batch_size": None}),
        ("mixed", 700, {"swaps": 0.3, "batch_size": 300}),
    ],
)
def test_steps(columns, rows, options, dtype, device):
    architecture, replica, twin, X, y = case(INPUTS[columns], dtype, rows, device)
    start = flat(replica.get_parameters())
    settings, losses = train(architecture, replica, X, y, **options)
    assert_close(losses, reference.train_by(twin, settings, LOSS, 7, X, y, 2), dtype, 256)
    assert_close(flat(replica.get_parameters()), flat(twin.parameters), dtype, 256)
    assert abs(flat(replica.get_parameters()) - start).max() > 1e-2


@pytest.mark.parametrize("columns", ["mixed", "categories", "wide"])
@pytest.mark.parametrize("batch_size", [50, 600, 5000])
def test_threads_and_views_change_no_bit(columns, batch_size, build):
    results = set()
    for n_threads in (1, 2, 5):
        architecture, replica, _, X, y = case(INPUTS[columns], "float32", 5000, "cpu")
        inputs = View(X[::-1], np.arange(5000)[::-1].copy()) if n_threads == 2 else X
        train(architecture, replica, inputs, y, 1, batch_size, n_threads=n_threads, swaps=0.1)
        results.add(flat(replica.get_parameters()).tobytes())
    assert len(results) == 1


def test_the_table_of_parameters_follows_the_layers():
    architecture = architecture_with(INPUTS["mixed"], 9, "silu", "float32")
    assert (architecture.inputs, architecture.sizes) == (10, (24, 9, 3))
    assert [(name, parameter.shape) for name, parameter in architecture.parameters.items()] == [
        ("0.weights", (20, 5)),
        ("1.weights", (11, 3)),
        ("2.weights", (1, 24)),
        ("3.weights", (24, 9)),
        ("3.biases", (9,)),
        ("4.weights", (9, 3)),
        ("4.biases", (3,)),
    ]

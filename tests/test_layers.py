"""Stacks of any layers against the reference, on every backend."""

import copy
import tracemalloc

import fusedmlp as fm
import numpy as np
import pytest
import reference
import scipy.sparse
from fusedmlp._backend.problem import make_problem
from fusedmlp._backend.settings import Settings
from fusedmlp._devices import new_learner
from fusedmlp._network.network import checked_inputs
from fusedmlp._training.epochs import Epochs
from fusedmlp.layers import Activation, Dense, Embedding, LayerNorm, Periodic, Residual, Scale
from reference_layers import Stack
from support import EDGE_WIDTHS, assert_all_close, assert_close

LOSS = fm.losses.CrossEntropy()
ADAM = fm.Adam(0.01, epsilon=1e-3, weight_decay=0.5)
BLOCK = Residual([LayerNorm(), Dense(21, "gelu"), Dense(9)])
BARE = LayerNorm(0.01, affine=False)
# name: (inputs, layers). Between them, each kind of layer follows and precedes an activation, a skip and the inputs.
STACKS = {
    "pre-norm": (6, [Dense(9), BLOCK, BLOCK, LayerNorm(), Dense(3)]),
    "post-norm": (6, [Dense(9, "tanh"), Residual([Dense(9, "relu")]), LayerNorm(0.1), Activation("silu"), Dense(3)]),
    "nested": (5, [Residual([Residual([Dense(5, "sigmoid")]), Residual([Scale(), Dense(5)])]), Dense(3)]),
    "norm first and last": (19, [LayerNorm(), Dense(17, "sigmoid"), LayerNorm(), Dense(7), LayerNorm()]),
    "skip last": (4, [Dense(3, "mish"), Residual([Activation("relu"), Activation("tanh"), Dense(3), Scale()])]),
    "no biases": (6, [Dense(9, "relu", bias=False), Dense(17, "tanh"), Dense(3, bias=False)]),
    "bare norms": (6, [BARE, Scale(), Dense(9, "elu"), LayerNorm(bias=False), Residual([BARE]), Dense(4), BARE]),
    "embedding": (5, [Embedding((4, 600), 9), Dense(9, "relu"), BLOCK, Dense(3)]),
    "codes alone": (1, [Embedding(30, 17), Residual([Dense(17, "elu")]), Dense(3)]),
    "periodic": (13, [Periodic(1, 9, 3), LayerNorm(), Dense(8, "softplus"), Dense(3)]),
    "both": (6, [Periodic(0, 3, 2), Embedding((5, 3), 2), Dense(8, "sine"), Dense(3)]),
}
OPTIONS = {
    "plain": {},
    "penalty and dropout": {"l2": 0.1, "dropout": 0.25},
    "clipped momentum": {"clip_norm": 0.2, "l2": 0.1, "optimizer": fm.SGD(0.02, momentum=0.9)},
    "eager": {"lazy": False, "l2": 0.1},
    "frozen below": {"layer_rates": (0, 0, 1, 0.5), "l2": 0.1, "clip_norm": 0.2},
    "frozen above": {"layer_rates": (2, 0, 1, 0)},
}


def case(inputs, layers, dtype, rows, output="softmax"):
    """A network with no parameter at 0 or 1, and data that both float types hold exactly."""
    generator = np.random.default_rng(0)
    net = fm.Network.from_layers(inputs, layers, output=output, dtype=dtype, seed=0)
    net.parameters = {
        name: generator.normal(0, len(array) ** -0.5 if array.ndim == 2 and len(array) > 1 else 0.7, array.shape)
        for name, array in net.parameters.items()
    }
    X = generator.standard_normal((rows, inputs), np.float32).astype(dtype)
    levels = net.architecture.embedding.levels if net.architecture.embedding else ()
    X[:, inputs - len(levels) :] = generator.integers(levels, size=(rows, len(levels))) if levels else 0
    return net, X, generator.integers(net.sizes[-1], size=rows)


def flat(parameters):
    return np.concatenate([array.ravel() for array in parameters.values()])


def train(net, X, y, device, epochs=2, **options):
    if "layer_rates" in options:
        options["layer_rates"] = np.resize(options["layer_rates"], len(net.architecture.weighted_layers))
    settings = Settings(net.architecture, **{"optimizer": ADAM, "batch_size": 8} | options)
    learner = new_learner(net.replicas.to_write(device))
    problem = make_problem(net.architecture, LOSS, checked_inputs(net, "X", X, None, device), y, None)
    runner = Epochs(learner, problem, settings)
    return settings, learner, [runner.run(epoch, 7)[0] for epoch in range(epochs)]


def check_training(net, X, y, device, epochs=2, **options):
    twin, start, dense = Stack.like(net), flat(net.parameters), X.toarray() if scipy.sparse.issparse(X) else X
    settings, learner, losses = train(net, X, y, device, epochs, ema=0.75, **options)
    rows_read = twin.embedded_rows if settings.lazy else None
    if settings.lazy is True and X is not dense:
        rows_read = lambda batch: {0: batch.any(axis=0)}  # noqa: E731
    steps = []
    expected = reference.train_by(
        twin, settings, LOSS, 7, dense, y, epochs, None, rows_read, lambda: steps.append(flat(twin.parameters))
    )
    assert_close(losses, expected, net.dtype, 256)
    assert_close(flat(net.parameters), steps[-1], net.dtype, 256)
    average = np.average(steps, axis=0, weights=0.75 ** np.arange(len(steps))[::-1])
    assert_close(flat(learner.get_average()), average, net.dtype, 256)
    assert abs(flat(net.parameters) - start).max() > 1e-3


@pytest.mark.parametrize("stack", STACKS)
def test_the_reference_agrees_with_finite_differences(stack):
    net, X, y = case(*STACKS[stack], "float64", 4)
    twin, generator = Stack.like(net), np.random.default_rng(1)
    _, weights, biases, for_x = twin.gradients(X, y, LOSS)
    numbers = X.shape[1] - len(net.architecture.embedding.levels if net.architecture.embedding else ())
    arrays, gradients = [*twin.weights, *twin.biases, X[:, :numbers]], [*weights, *biases, for_x[:, :numbers]]
    for array, gradient in zip(arrays, gradients, strict=True):
        direction, losses = generator.standard_normal(array.shape), []
        for step in (1e-6, -2e-6, 1e-6):
            array += step * direction
            losses.append(twin.gradients(X, y, LOSS)[0])
        assert (losses[0] - losses[1]) / 2e-6 == pytest.approx((gradient * direction).sum(), abs=1e-7)


def check_passes(net, X, y, device, roundings=64):
    twin, dtype = Stack.like(net), net.dtype
    assert_all_close(net.activations(X, device=device), twin.activations(X), dtype, roundings)
    assert_close(net.predict(X[:1], device=device), twin.predict(X[:1]), dtype, roundings)
    found, (loss, weights, biases, for_x) = net.gradients(X, y, device=device), twin.gradients(X, y, LOSS)
    assert_close(found.loss, loss, dtype, roundings)
    assert_close(found.inputs, for_x, dtype, roundings)
    expected = np.concatenate([array.ravel() for pair in zip(weights, biases, strict=True) for array in pair])
    assert_close(flat(found.parameters), expected, dtype, roundings)


@pytest.mark.parametrize("stack", STACKS)
def test_values_and_gradients(stack, dtype, device):
    check_passes(*case(*STACKS[stack], dtype, 13), device)


def test_widths_around_every_vector_and_panel(dtype, device):
    for width in EDGE_WIDTHS[2:] if device == "cpu" else (3, 4, 33, 65):
        block = Residual([LayerNorm(), Activation("sigmoid"), Dense(width), Scale()])
        check_passes(*case(3, [Dense(width, "sigmoid"), block, Dense(2)], dtype, 7), device, 256)


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("options", OPTIONS)
def test_steps(stack, options, dtype, device):
    check_training(*case(*STACKS[stack], dtype, 21), device, **OPTIONS[options])


@pytest.mark.parametrize(("rows", "batch_size"), [(300, 130), (4300, 4200), (9100, 9000)])
@pytest.mark.parametrize("stack", ["pre-norm", "embedding"])
@pytest.mark.parametrize("clip_norm", [None, 0.1])
@pytest.mark.usefixtures("build")
def test_large_batches_are_right_and_the_same_on_any_threads(stack, rows, batch_size, clip_norm):
    options, results = {"batch_size": batch_size, "dropout": 0.25, "l2": 0.01, "clip_norm": clip_norm}, set()
    for n_threads in (1, 2, 5):
        net, X, y = case(*STACKS[stack], "float32", rows)
        (check_training if n_threads == 2 else train)(net, X, y, "cpu", 1, n_threads=n_threads, **options)
        results.add(flat(net.parameters).tobytes() + net.jacobian(X[:200], n_threads=n_threads).tobytes())
    assert len(results) == 1


@pytest.mark.usefixtures("build")
def test_a_large_batch_needs_no_copy_of_a_lazy_embedding_for_each_part():
    net, X, y = case(2, [Periodic(0, 1), Embedding(50_000, 32), Dense(3)], "float32", 2048)
    assert net.replicas.cpu.planner.steps(
        make_problem(net.architecture, LOSS, X, y, None), 2048, 1, True
    ).gradient_by_part
    tracemalloc.start()
    try:
        train(net, X, y, "cpu", 1, batch_size=2048, optimizer=fm.SGD(0.1), n_threads=1)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2 * net.parameters["1.weights"].nbytes


@pytest.mark.usefixtures("build")
def test_a_wide_first_dense_layer_is_split_after_the_layers_before_it():
    net, X, y = case(200, [Embedding(9, 4), LayerNorm(), Dense(256, "relu"), Dense(3)], "float64", 40)
    problem = make_problem(net.architecture, LOSS, X, y, None)
    assert net.replicas.cpu.planner.steps(problem, 20, 2, True).first_layer_by_units
    check_training(net, X, y, "cpu", batch_size=20, n_threads=2)


@pytest.mark.parametrize("options", [*OPTIONS.values(), {"batch_size": 4200}, {"batch_size": 17000}], ids=str)
@pytest.mark.usefixtures("build")
def test_a_lazy_first_layer(options, dtype):
    rows = options.get("batch_size", 8) + 13
    net, X, y = case(300 if rows < 100 else 40, [Dense(19, "tanh"), Dense(5, "tanh"), Dense(3)], dtype, rows)
    X = scipy.sparse.csr_array(np.where(X > 2, X, 0))
    X.data[::7] = 0
    check_training(net, X, y, "cpu", n_threads=3, **{"lazy": True} | options)


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("failing", [fm.Adam(1e300), fm.SGD(1e300)], ids=["same moments", "other moments"])
@pytest.mark.usefixtures("build")
def test_a_failed_partial_fit_of_a_lazy_layer_is_undone_whole(sparse, failing, dtype):
    first = [] if sparse else [Periodic(0, 1), Embedding((300, 200), 19)]
    net, X, y = case(900 if sparse else 3, [*first, Dense(37, "tanh"), Dense(3)], dtype, 24)
    X = scipy.sparse.csr_array(np.where(X > 2.5, X, 0)) if sparse else X
    trainers = [fm.Trainer(each, lazy=True, batch_size=4, seed=0) for each in (net, copy.copy(net))]
    for trainer in trainers:
        trainer.partial_fit(X[:16], y[:16])
    optimizer, trainers[0].optimizer, trainers[0].l2 = trainers[0].optimizer, failing, 0.1
    with pytest.raises(fm.DivergenceError):
        trainers[0].partial_fit(X[12:20], y[12:20])
    trainers[0].optimizer, trainers[0].l2 = optimizer, 0
    for trainer in trainers:
        trainer.partial_fit(X, y)
    np.testing.assert_array_equal(flat(net.parameters), flat(trainers[1].net.parameters))


@pytest.mark.parametrize("stack", ["pre-norm", "nested", "norm first and last", "embedding"])
@pytest.mark.usefixtures("build")
def test_sparse_inputs(stack):
    net, X, y = case(*STACKS[stack], "float64", 21)
    X = np.maximum(X, 0)
    sparse, twin = scipy.sparse.csr_array(X), Stack.like(net)
    assert_close(net.predict(sparse), twin.predict(X), "float64")
    assert_close(net.jacobian(sparse), twin.jacobian(X), "float64")
    check_training(net, sparse, y, "cpu")


@pytest.mark.parametrize("stack", STACKS)
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_jacobian_and_jvp(stack, mode, dtype, device):
    inputs, layers = STACKS[stack]
    net, X, _ = case(inputs, [*layers, Dense(inputs + 1)] if mode == "forward" else layers, dtype, 9)
    expected, tangent = Stack.like(net).jacobian(X), np.random.default_rng(1).standard_normal(X.shape, np.float32)
    assert_close(net.jacobian(X, device=device), expected, dtype)
    assert_close(net.jvp(X, tangent, device=device), np.einsum("roi,ri->ro", expected, tangent), dtype)


@pytest.mark.parametrize("output", ["sigmoid", "identity", "exp", "tanh", "softplus"])
@pytest.mark.parametrize("outputs", [2, 70])
def test_the_jacobian_of_each_output(output, outputs, device):
    last = Dense(outputs, "silu" if output == "identity" else "identity")
    net, X, _ = case(5, [Dense(33, "relu"), last], "float64", 150 if device == "cpu" else 5, output)
    twin = Stack.like(net)
    assert_close(net.jacobian(X, device=device), twin.jacobian(X), "float64")
    twin.output = "identity"
    assert_close(net.jacobian(X, raw=True, device=device), twin.jacobian(X), "float64")


@pytest.mark.parametrize("options", OPTIONS)
def test_a_given_gradient_takes_the_same_step(options, device):
    net, X, y = case(*STACKS["embedding"], "float64", 8)
    other = case(*STACKS["embedding"], "float64", 8)[0]
    settings, learner, _ = train(net, X, y, device, 3, **OPTIONS[options] | {"lazy": False, "dropout": 0, "ema": 0.5})
    other_learner = new_learner(other.replicas.to_write(device))
    for _ in range(3):
        other_learner.apply(other.gradients(X, y, device=device).parameters, settings, settings.optimizer.learning_rate)
    assert_close(flat(other.parameters), flat(net.parameters), "float64")
    assert_close(flat(other_learner.get_average()), flat(learner.get_average()), "float64")


@pytest.mark.parametrize("code", [-1, 600, 2.5, 1e30])
def test_a_wrong_code_is_named(code, device):
    net, X, y = case(*STACKS["embedding"], "float32", 3)
    X[2, 4] = code
    for call in (net.predict, net.jacobian, lambda X, device: fm.Trainer(net, device=device).fit(X, y, epochs=1)):
        for matrix in [X, scipy.sparse.csr_array(X)] if device == "cpu" else [X]:
            with pytest.raises(fm.ArgumentError, match=r"X\[2, 4\] must be a whole number from 0 to 599"):
                call(matrix, device=device)


def test_normalisation_keeps_its_digits_far_from_zero_and_refuses_an_overflow(device):
    net = fm.Network.from_layers(40, [LayerNorm(), Dense(2)], output="identity", seed=0)
    X = np.random.default_rng(0).integers(-8, 9, (5, 40)).astype(np.float32)
    np.testing.assert_allclose(net.predict(X + 4096, device=device), net.predict(X, device=device), atol=1e-3)
    np.testing.assert_array_equal(net.predict(np.full((1, 40), 2.0), device=device), 0)
    for call in (net.predict, net.jacobian):
        with pytest.raises(fm.ArgumentError, match="not finite in float32"):
            call(X * 1e20, device=device)

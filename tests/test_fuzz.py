"""Random shapes, strides, number types and options. Neither the data's form nor the threads may change a bit.

The cases are numbered from FUZZ_SEED. There are a few of each kind, and then more until FUZZ_SECONDS have passed.
"""

import itertools
import os
import time

import fusedmlp as fm
import numpy as np
import pytest
import reference
import scipy.sparse
from fusedmlp._architecture.architecture import Architecture
from fusedmlp._backend.problem import make_problem
from fusedmlp._backend.settings import Factors, Settings
from fusedmlp._cpu import isa
from fusedmlp._cpu.replica import CpuReplica
from fusedmlp._devices import new_learner
from fusedmlp._training.epochs import Epochs
from fusedmlp._utils.arrays import View
from fusedmlp.layers import Activation, Dense, Embedding, LayerNorm, Periodic, Residual, Scale
from support import EDGE_WIDTHS, HIDDEN, OBJECTIVES, assert_close, parameters, random_data, random_network

LEAST_CASES = 10
TYPES = [*"?bBhHiIqQefd", ">f2", ">f4", ">f8", ">i2", ">u8"]


class Dice:
    def __init__(self, seed):
        self.generator = np.random.default_rng(seed)
        self.dtype = np.dtype(self.pick(["float32", "float64"]))
        self.threads = self.pick([None, 2, 3, 5, 8])

    def pick(self, options):
        return options[self.generator.integers(len(options))]

    def size(self, most):
        """As often at the edge of a vector or a panel as not, and more often small than large."""
        anywhere = round(most ** self.generator.random())
        return min(self.pick([self.pick(EDGE_WIDTHS), anywhere]), most)

    def numbers(self, *shape):
        """Whole numbers, so that every type holds them."""
        return self.generator.integers(self.pick([2, 4]), size=shape).astype(self.dtype)

    def disguise(self, values):
        """The same values in any type that holds them, with any strides, filling their memory to both ends."""
        kind = np.dtype(self.pick([values.dtype, self.pick(TYPES)]))
        if (values < 0).any() or not np.array_equal(values.astype(kind), values):
            kind = values.dtype
        strides, end = [0] * values.ndim, kind.itemsize
        for axis in self.generator.permutation(values.ndim):
            strides[axis] = end + self.pick([0, 0, 0, 1, 3 * kind.itemsize])
            end += strides[axis] * (values.shape[axis] - 1)
        offset = self.pick([0, 0, 0, 1])
        array = np.ndarray(values.shape, kind, np.empty(offset + end, np.uint8), offset, strides)
        array = array[tuple(slice(None, None, self.pick([1, 1, -1])) for _ in strides)]
        array[...] = values
        return array

    def optimizer(self):
        adam = fm.Adam(weight_decay=self.pick([0, 0.1]))
        return self.pick([adam, adam, fm.SGD(1e-5), fm.SGD(1e-5, momentum=0.9, nesterov=self.pick([False, True]))])


def assert_same(one, other):
    for first, second in zip(one, other, strict=True):
        assert np.isfinite(first).all()
        np.testing.assert_array_equal(first, second)


def products(dice):
    m, k, n = (dice.size(600) for _ in range(3))
    a, b = dice.numbers(m, k), dice.numbers(k, n)
    for left, right in (a, b), (dice.disguise(a), dice.disguise(b)):
        np.testing.assert_array_equal(fm.kernels.matmul(left, right, n_threads=dice.threads), a @ b)


def activations(dice):
    x, name = dice.disguise(dice.numbers(dice.size(300), dice.size(300))), dice.pick(HIDDEN)
    plain = np.ascontiguousarray(x, np.result_type(x.dtype, np.float32))
    function, derivative = getattr(fm.kernels, name), dice.pick([False, True])
    assert_same(
        [function(x, derivative=derivative, n_threads=dice.threads), fm.kernels.softmax(x)],
        [function(plain, derivative=derivative, n_threads=1), fm.kernels.softmax(plain)],
    )


def networks(dice):
    (output, loss), depth = dice.pick(OBJECTIVES), dice.pick([1, 2, 2, 3, 4])
    rows, widest = dice.pick([(dice.size(20), 600), (dice.size(600), 140), (dice.size(600), 70), (dice.size(9999), 9)])
    sizes = [dice.size(widest) for _ in range(depth)] + [dice.size(widest) + (output == "softmax")]
    hidden = [dice.pick(HIDDEN) for _ in range(depth - 1)]
    nets = [random_network(sizes, activation=hidden, output=output, dtype=dice.dtype) for _ in range(2)]
    for net in nets:  # so that exp stays in range
        net.weights = [weights / 4 for weights in net.weights]
    X, y = dice.numbers(rows, sizes[0]), random_data(nets[0], rows, loss)[1]
    weights = dice.pick([None, 1 + dice.numbers(rows)])
    raw = fm.Network.from_weights(nets[0].weights, nets[0].biases, activation=hidden, output="identity")
    assert_close(raw.predict(X), reference.Network.like(raw).layers(X)[-1], "float32")
    disguised = dice.disguise(X), dice.disguise(y), weights if weights is None else dice.disguise(weights)
    if dice.pick([False, False, True]):
        X = scipy.sparse.csr_array(X * (dice.generator.random(X.shape) < dice.pick([0, 0.05, 1])))
        disguised = X.asformat(dice.pick(["csr", "csc", "coo"])), *disguised[1:]
    options = {
        "loss": dice.pick([loss] * 4 + [lambda raw, _: ((raw**2).sum(axis=1) / 2, raw)]),
        "optimizer": dice.optimizer(),
        "batch_size": dice.pick([None, max(dice.size(rows), rows // 20)]),
        "shuffle": dice.pick([False, True]),
        "l2": dice.pick([0, 0.01]),
        "dropout": [dice.pick([0, 0.25]) for _ in hidden],
        "clip_norm": dice.pick([None, None, 0.5]),
        "layer_rates": [dice.pick([1, 1, 0]) for _ in range(depth)],
    }

    def outcome(net, X, y, weights, n_threads):
        gradients = net.gradients(X, y, loss=loss, sample_weight=weights, inputs=True, n_threads=n_threads)
        values = net.activations(X, n_threads=n_threads)
        yield from (gradients.loss, gradients.inputs, *gradients.weights, *gradients.biases, *values)
        yield from net.vjp(X, values[-1], raw=output == "step", n_threads=n_threads).weights
        trainer = fm.Trainer(net, seed=0, n_threads=n_threads, **options)
        history = trainer.fit(X, y, epochs=2, sample_weight=weights, validation=(X, y), progress=False)
        yield from (history.loss, history.validation_loss, parameters(net), net.predict(X, n_threads=n_threads))

    assert_same(outcome(nets[0], X, y, weights, 1), outcome(nets[1], *disguised, dice.threads))


def random_layers(dice, width, depth):
    """Layers that end at the width at which they begin."""
    inner = dice.size(70) + 1
    choices = [[Scale()], [Activation(dice.pick(HIDDEN))], [LayerNorm()] if width > 1 else []]
    choices.append([Dense(inner, dice.pick(HIDDEN)), LayerNorm(), Dense(width, dice.pick(HIDDEN))])
    if depth:
        choices += [[Residual([*random_layers(dice, width, depth - 1), Scale()])]] * 2
    return [*dice.pick(choices), *dice.pick(choices)]


def stacks(dice):
    levels = tuple(dice.size(700) for _ in range(dice.pick([0, 1, 3])))
    plain, periodic = (dice.pick([0, dice.size(70), dice.size(70)]) for _ in range(2))
    plain = plain if plain + periodic or levels else 1
    first = [Periodic(plain, periodic, dice.size(12))] * dice.pick([0, 1, 1])
    first += [Embedding(levels, dice.size(70))] * dice.pick([bool(levels), 1])
    inputs, hidden, rows = plain + periodic + len(levels), dice.size(140), dice.size(600)
    first += random_layers(
        dice, Architecture.from_layers(inputs, [*first, Dense(3)], "softmax", dice.dtype).sizes[0], 1
    )
    layers = [*first, Dense(hidden, "tanh"), *random_layers(dice, hidden, 1), Dense(dice.pick([3, 3, 20]))]
    architecture = Architecture.from_layers(inputs, layers, "softmax", dice.dtype)
    parameters = {name: dice.generator.normal(0, 0.1, each.shape) for name, each in architecture.parameters.items()}
    codes = (dice.generator.integers(count, size=rows) for count in levels)
    X = np.column_stack([dice.numbers(rows, plain + periodic), *codes]).astype(dice.dtype)
    y, order = dice.generator.integers(3, size=rows), dice.generator.permutation(rows)
    groups = tuple(Factors(*(dice.pick([1, 1, 0]) for _ in range(3))) for _ in architecture.weighted_layers)
    options = dice.optimizer(), max(dice.size(rows), rows // 20), True, 0.01, 0.25, dice.pick([None, 0.5]), None
    ema, lazy = dice.pick([None, 0.9]), dice.pick([False, True])

    def outcome(X, n_threads):
        replica, problem = CpuReplica(architecture), make_problem(architecture, fm.losses.CrossEntropy(), X, y, None)
        for name, array in parameters.items():
            replica.set_parameter(name, array)
        _, gradients, for_inputs = replica.gradients(problem, True, n_threads)
        yield from (*gradients.values(), for_inputs, replica.jacobian(X, "softmax", n_threads))
        settings = Settings(architecture, *options, n_threads, 0, groups, ema=ema, lazy=lazy)
        yield Epochs(new_learner(replica), problem, settings).run(0, 7)[0]
        yield from (replica.parameters, *replica.forward(X, "softmax", False, n_threads))

    scaling = dice.pick([(), (np.zeros(X.shape[1]), np.ones(X.shape[1]))])
    assert_same(outcome(X, 1), outcome(View(dice.disguise(X[order]), np.argsort(order), *scaling), dice.threads))


SHARES = {products: 0.1, activations: 0.05, networks: 0.45, stacks: 0.4}  # of the time


@pytest.mark.parametrize("kind", SHARES)
def test_random_cases(kind, monkeypatch):
    # With no slack for alignment, a sanitizer sees the first byte past a vector of parameters.
    monkeypatch.setattr(
        CpuReplica, "new_vector", lambda replica: np.zeros(replica.layout.size, replica.architecture.dtype)
    )
    builds = [isa.selected] if os.environ.get("FUSEDMLP_ISA") else isa.runnable()
    first = int(os.environ.get("FUZZ_SEED", 0))
    deadline = time.monotonic() + SHARES[kind] * float(os.environ.get("FUZZ_SECONDS", 0))
    for seed in itertools.count(first):
        if seed >= first + LEAST_CASES and time.monotonic() > deadline:
            break
        for build in builds:
            print(f"FUZZ_SEED={seed} FUSEDMLP_ISA={build}")  # `pytest -s` shows it even after a crash
            monkeypatch.setattr(isa, "selected", build)
            kind(Dice(seed))

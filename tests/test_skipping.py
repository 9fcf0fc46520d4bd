"""The kernels that skip zeros give the dense kernel's bits, and are safe on any operand."""

import fusedmlp as fm
import numpy as np
import pytest
import scipy.sparse
from fusedmlp._cpu import isa
from support import assert_same_bits, parameters, random_data, random_network

KERNELS = ["dense", "masked a", "masked b", None]
# Around a segment and a depth block, and with every number of vectors in the last stripe of every build.
WIDTHS = [1, 3, 5, 7, 9, 11, 13, 15, 17, 21, 25, 29, 33, 41, 49, 57, 63, 64, 65, 81, 97, 113, 128, 129, 255, 257, 321]
DENSITIES = {
    "none": lambda shape: 0,
    "all": lambda shape: 1,
    "half": lambda shape: 0.5,
    "ragged rows": lambda shape: np.resize([0, 1, 0.05, 0.9, 0.3], (shape[0], 1)),
    "ragged columns": lambda shape: np.resize([0, 1, 0.05, 0.9, 0.3], shape[1]),
}


@pytest.fixture
def each_kernel(build, dtype):
    """Call a function under each forced kernel and then the automatic choice, and return the results."""
    engine = isa.engine(build, np.dtype(dtype))

    def call(function):
        results = []
        for kernel in KERNELS:
            engine.force_kernel(kernel)
            results.append(function())
        return results

    yield call
    engine.force_kernel(None)


def thinned_data(net, rows, density="half"):
    X, y = random_data(net, rows)
    return X * (np.random.default_rng(2).random(X.shape) < DENSITIES[density](X.shape)), y


def passes(net, X, y):
    gradients = net.gradients(X, y)
    arrays = (*net.activations(X), *gradients.weights, *gradients.biases, gradients.inputs)
    return np.concatenate([array.ravel() for array in arrays])


def assert_all_equal(results):
    assert np.isfinite(results[0]).all()
    for kernel, result in zip(KERNELS, results, strict=True):
        assert result.tobytes() == results[0].tobytes(), kernel


def test_widths_around_every_stripe_and_segment(each_kernel, dtype):
    for width in WIDTHS:
        net = random_network([width, width + 1, width, 3], dtype=dtype)
        X, y = thinned_data(net, 7)
        assert_all_equal(each_kernel(lambda net=net, X=X, y=y: passes(net, X, y)))


@pytest.mark.parametrize("density", DENSITIES)
def test_rows_around_every_segment_and_part(density, each_kernel, dtype):
    net = random_network([70, 67, 20, 3], dtype=dtype)
    for rows in [1, 2, 63, 64, 65, 129, 256, 257, 600]:
        X, y = thinned_data(net, rows, density)
        assert_all_equal(each_kernel(lambda X=X, y=y: passes(net, X, y)))


@pytest.mark.parametrize("bias", [-100, 100], ids=["dead", "all active"])
def test_a_layer_with_no_zeros_or_nothing_else(bias, each_kernel, dtype):
    net = random_network([20, 130, 70, 3], output="identity", dtype=dtype)
    net.biases = [np.full(130, bias), *net.biases[1:]]
    assert_all_equal(each_kernel(lambda: passes(net, *thinned_data(net, 70))))


TRAININGS = {
    "adam": ("relu", {"optimizer": fm.Adam(0.01, weight_decay=0.1), "l2": 0.1}),
    "nesterov": ("relu", {"optimizer": fm.SGD(0.01, momentum=0.9, nesterov=True)}),
    "clipped": ("relu", {"clip_norm": 0.1}),
    "several parts": ("relu", {"batch_size": 300}),
    "dropped relu": ("relu", {"dropout": 0.5}),
    # Its padding is not zero, and a dropped unit's slope is not given by its value.
    "dropped sigmoid": ("sigmoid", {"dropout": 0.7}),
    "dropped gelu": ("gelu", {"dropout": 0.7}),
}


@pytest.mark.parametrize("training", TRAININGS)
def test_every_epilogue(training, each_kernel, dtype):
    activation, options = TRAININGS[training]
    threads = iter([1, 2, 3, 5])

    def train():
        net = random_network([270, 139, 75, 3], activation=activation, dtype=dtype)
        trainer = fm.Trainer(net, seed=0, n_threads=next(threads), **{"batch_size": 70} | options)
        history = trainer.fit(*thinned_data(net, 310, "ragged rows"), epochs=1)
        return np.append(parameters(net), history.loss)

    assert_all_equal(each_kernel(train))


def test_divergence_is_caught(each_kernel, dtype):
    def diverge():
        net = random_network([70, 70, 70, 1], output="identity", dtype=dtype)
        before = parameters(net)
        with pytest.raises(fm.DivergenceError):
            fm.Trainer(net, optimizer=fm.SGD(1e6), batch_size=16, seed=0).fit(*thinned_data(net, 640), epochs=5)
        return np.array_equal(parameters(net), before)

    assert all(each_kernel(diverge))


def test_an_overflow_among_zeros_is_not_skipped(each_kernel, dtype):
    # The first layer overflows, and the second subtracts infinity from infinity.
    huge = np.finfo(dtype).max
    first, second = np.zeros((1, 70)), np.zeros((70, 70))
    first[0, :2], second[:2, 0] = huge, [1, -1]
    weights = [first, second, np.ones((70, 1))]
    net = fm.Network.from_weights(weights, [np.zeros(70), np.zeros(70), [0]], output="identity", dtype=dtype)

    def predict():
        with pytest.raises(fm.ArgumentError, match="not finite"):
            net.predict(np.full((9, 1), 4))

    each_kernel(predict)


@pytest.mark.usefixtures("build")
def test_csr_gives_the_dense_bits_within_one_depth_block(dtype):
    for width in WIDTHS:
        dense, sparse = (random_network([200, width, 3], dtype=dtype) for _ in range(2))
        X, y = thinned_data(dense, 40, "ragged rows")
        for net, inputs in [(dense, X), (sparse, scipy.sparse.csr_array(X))]:
            fm.Trainer(net, batch_size=25, seed=0).fit(inputs, y, epochs=1)
        assert_same_bits(dense, sparse)


@pytest.mark.parametrize("value", [2**31 - 1, -(2**31), 0])
@pytest.mark.parametrize("array", ["indices", "indptr"])
@pytest.mark.usefixtures("build")
def test_a_csr_matrix_that_changes_during_a_fit_is_read_within_its_bounds(array, value):
    net = random_network([200, 70, 3])
    X, y = thinned_data(net, 100)
    X = scipy.sparse.csr_array(X.astype(np.float32))
    if array == "indptr":  # Only 64-bit ones are read in place.
        X.indptr = X.indptr.astype(np.int64)

    def change(*_):
        getattr(X, array)[1:-1:2] = value

    history = fm.Trainer(net, batch_size=16, seed=0).fit(X, y, epochs=3, callbacks=[change])
    assert len(history.loss) == 3

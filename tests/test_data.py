"""Data in every form gives the result of a clean copy, and bad data changes nothing."""

import copy
import pickle
import tracemalloc

import fusedmlp as fm
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from support import assert_close, assert_same_bits, parameters, random_network

X = np.random.default_rng(0).integers(0, 2, (50, 6)).astype(np.float32)
LABELS = np.arange(50) % 3


def outcome(X, y=LABELS, output="softmax", outputs=3, dtype="float32", **options):
    net = random_network([6, 10, outputs], output=output, dtype=dtype)
    history = fm.Trainer(net, batch_size=16, seed=0).fit(X, y, epochs=2, validation=(X, y), **options)
    parts = parameters(net), history.loss, history.validation_loss, net.predict(X), net.gradients(X, y).inputs
    return np.concatenate([np.ravel(part) for part in parts])


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def record_field(array):
    records = np.zeros(len(array), [("flag", "u1"), ("x", array.dtype, array.shape[1:])])
    records["x"] = array
    return records["x"]


FORMS = {
    "read-only": read_only,
    "Fortran": np.asfortranarray,
    "strided": lambda a: np.repeat(np.repeat(a, 2, 0), 2, -1)[::2, ::2],
    "reversed": lambda a: np.flip(np.flip(a).copy()),
    "unaligned": unaligned,
    "record field": record_field,
    "lists": lambda a: a.tolist(),
    "masked, nothing missing": np.ma.masked_invalid,
    "data frame": pd.DataFrame,
    "nullable data frame": lambda a: pd.DataFrame(a).convert_dtypes(),
    **{code: lambda a, code=code: a.astype(code) for code in [*"?bBhHiIlLqQefdgO", ">f4", ">f8", ">i2"]},
}


@pytest.mark.parametrize("form", FORMS)
def test_dense_forms(form, dtype):
    changed = FORMS[form](X)
    np.testing.assert_array_equal(outcome(changed, dtype=dtype), outcome(X, dtype=dtype))
    np.testing.assert_array_equal(outcome(X, changed, "sigmoid", 6, dtype), outcome(X, X, "sigmoid", 6, dtype))
    np.testing.assert_array_equal(np.asarray(changed, float), X)


@pytest.mark.parametrize("code", "bBhHiIqQe")
def test_each_type_is_read_over_its_whole_range(code, build, dtype):
    if code == "e":
        values = np.arange(2**16, dtype=np.uint16).view(code)
        values = values[np.isfinite(values)]
    else:
        values = np.array([np.iinfo(code).min, np.iinfo(code).max, 0, 100], code)
    net = fm.Network.from_weights([[[1]]], [[0]], output="identity", dtype=dtype)
    np.testing.assert_array_equal(net.predict(values[:, None])[:, 0], values.astype(dtype))


@pytest.mark.parametrize("order", "CF")
def test_memory_maps_are_read_in_place(order, tmp_path):
    data = np.asarray(np.tile(X, (4000, 1)), float, order=order)
    np.save(tmp_path / "X.npy", data)
    mapped, y = np.load(tmp_path / "X.npy", mmap_mode="r"), np.zeros(len(data), np.uint8)
    nets = [random_network([6, 1], output="identity") for _ in range(2)]
    fm.Trainer(nets[0], seed=0).fit(data, y, epochs=1)
    assert peak_bytes(lambda: fm.Trainer(nets[1], seed=0).fit(mapped, y, epochs=1)) < data.nbytes / 3
    assert_same_bits(*nets)


def wide_indices(matrix):
    matrix.indices, matrix.indptr = matrix.indices.astype(np.int64), matrix.indptr.astype(np.int64)
    return matrix


def split_and_unsorted(dense):
    matrix = sp.csr_array(dense[:, ::-1])
    return sp.csr_array(
        (np.repeat(matrix.data / 2, 2), np.repeat(5 - matrix.indices, 2), 2 * matrix.indptr), dense.shape
    )


@pytest.mark.parametrize(
    "form",
    [
        *(sp.csr_array, sp.csr_matrix, sp.csc_array, sp.csc_matrix, sp.coo_array, sp.lil_array, split_and_unsorted),
        lambda a: wide_indices(sp.csr_array(a)),
        lambda a: wide_indices(sp.csc_array(a)),
        lambda a: sp.csr_array(a.astype(bool)),
    ],
)
def test_sparse_forms(form, dtype):
    matrix = form(X)
    entries = matrix.nnz
    assert_close(outcome(matrix, dtype=dtype), outcome(X, dtype=dtype), dtype, roundings=4)
    assert matrix.nnz == entries


@pytest.mark.parametrize("form", ["unaligned", ">f8", ">i2"])
def test_long_rows_of_awkward_bytes(form):
    net, rows = fm.Network([129, 2]), np.arange(3 * 129.0).reshape(3, 129)
    np.testing.assert_array_equal(net.predict(FORMS[form](rows), raw=True), net.predict(rows, raw=True))


def test_a_sparse_matrix_with_no_entries():
    np.testing.assert_array_equal(outcome(sp.csr_array(X.shape)), outcome(0 * X))


def peak_bytes(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_sparse_input_is_never_made_dense():
    matrix, y = sp.csc_array(sp.identity(100_000)), np.arange(100_000) % 2
    trainer = fm.Trainer(fm.Network([100_000, 2]), batch_size=20_000)
    assert peak_bytes(lambda: (trainer.fit(matrix, y, epochs=1), trainer.net.predict(matrix))) < 100e6


@pytest.mark.parametrize("code", ["f4", "f8", "f2", "u1", ">f4"])
def test_working_memory_of_predict_does_not_grow_with_the_rows(code):
    net, rows = fm.Network([4, 32, 1], output="sigmoid"), np.ones((10_000_000, 4), code)
    assert peak_bytes(lambda: net.predict(rows, n_threads=2)) - 4 * len(rows) < 2e6


def test_a_fit_holds_twelve_bytes_a_row():
    rows, y = np.ones((2_000_000, 4), np.float32), np.arange(2_000_000) % 2
    trainer = fm.Trainer(fm.Network([4, 2]), batch_size=256, n_threads=2)
    assert peak_bytes(lambda: trainer.fit(rows, y, epochs=1)) - 12 * len(rows) < 2e6


def test_repeated_calls_leak_nothing():
    net = fm.Network([6, 4, 3])
    trainer, sparse = fm.Trainer(net), sp.csr_array(X)

    def calls(count):
        for _ in range(count):
            net.predict(X), net.gradients(sparse, LABELS), trainer.fit(X, LABELS, epochs=1)

    calls(50)
    assert peak_bytes(lambda: calls(2000)) < peak_bytes(lambda: calls(500)) + 20_000


@pytest.mark.parametrize(
    "y",
    [
        LABELS[:, None],
        LABELS.astype(float),
        LABELS.astype(">u2"),
        list(LABELS),
        pd.Series(LABELS, dtype="Int64"),
        np.eye(3)[LABELS],
    ],
)
def test_forms_of_class_labels(y):
    np.testing.assert_array_equal(outcome(X, y), outcome(X))


@pytest.mark.parametrize("output", ["sigmoid", "identity", "exp", "step"])
def test_one_column_or_none(output):
    y = LABELS == 1
    np.testing.assert_array_equal(outcome(X, y, output, 1), outcome(X, y[:, None], output, 1))


def test_class_indices_after_several_sigmoids_mean_one_against_the_rest():
    np.testing.assert_array_equal(outcome(X, LABELS, "sigmoid"), outcome(X, np.eye(3)[LABELS], "sigmoid"))


def changed(array, index, value, dtype=float):
    array = np.array(array, dtype)
    array[index] = value
    return array


def damaged(column):
    matrix = sp.csr_array(X)
    matrix.indices[-1] = column
    return matrix


BAD_X = [
    (changed(X, (7, 2), np.nan), r"X\[7, 2\] must be finite in float32, but is nan"),
    (changed(X, (49, 5), -np.inf, "f2"), r"X\[49, 5\] must be finite in float32, but is -inf"),
    (changed(X, (0, 0), 1e39), r"X\[0, 0\] must be finite in float32, but is 1e\+39"),
    (changed(X, (7, 2), None, object), r"X\[7, 2\] must be a number, but is None"),
    (changed(X, (7, 2), "02139", object), r"X\[7, 2\] must be a number, but is '02139'"),
    (changed(X, (7, 2), np.datetime64("NaT", "s"), object), r"X\[7, 2\] must be a number"),
    (changed(X, (7, 2), np.complex128(1j), object), r"X\[7, 2\] must be a number"),
    (changed(X, (7, 2), 10**400, object), "X holds a number that is no float: int too large"),
    (changed(X, (7, 2), pd.NA, object), r"X\[7, 2\] must be a number, but is <NA>"),
    (changed(X, (7, 2), "1,5", object), r"X\[7, 2\] must be a number, but is '1,5'"),
    (np.ma.masked_invalid(changed(X, (7, 2), np.nan)), r"X\[7, 2\] is masked"),
    (sp.csc_array(changed(X, (7, 2), np.inf)), r"X\[7, 2\] must be finite in float32, but is inf"),
    (damaged(6), "damaged sparse matrix"),
    (damaged(-1), "damaged sparse matrix"),
    (X.astype(complex), "X must hold real numbers, but holds complex128"),
    (sp.csr_array(X.astype(complex)), "X must hold real numbers"),
    (X.astype(str), "X must hold real numbers"),
    (X.astype("M8[s]"), "X must hold real numbers"),
    (X[:0], "X has no rows"),
    (X[0], r"shape \(rows, 6\), but has shape \(6,\). Use X.reshape\(1, -1\)"),
    (X.reshape(50, 2, 3), "Flatten each row"),
    (X[:, :5], r"X must have 6 columns.*\(50, 5\)"),
    ([[1] * 6, [1]], "rows of one length"),
]


def assert_refused(trainer, message, X, y, **options):
    before = pickle.dumps(trainer)
    with pytest.raises(fm.ArgumentError, match=message):
        trainer.fit(X, y, epochs=1, **options)
    assert pickle.dumps(trainer) == before


@pytest.mark.parametrize(("bad", "message"), BAD_X)
def test_bad_inputs(bad, message):
    # A tanh turns an infinite sum into 1, so nothing downstream would notice.
    net = fm.Network([6, 4, 3], activation="tanh")
    assert_refused(fm.Trainer(net), message, bad, LABELS)
    assert_refused(fm.Trainer(net), "validation ", X, LABELS, validation=(bad, LABELS))
    for call in (
        net.predict,
        net.activations,
        lambda X: net.gradients(X, LABELS),
        lambda X: net.vjp(X, np.ones((50, 3))),
    ):
        with pytest.raises(fm.ArgumentError, match=message):
            call(bad)


@pytest.mark.parametrize("place", [(0, 0), (5461, 0), (5461, 1), (99_999, 2)])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_flaw_is_found_at_the_edge_of_any_block(place, value, build, dtype):
    net, bad = fm.Network([3, 2], dtype=dtype), changed(np.ones((100_000, 3)), place, value, dtype)
    for call in (net.predict, lambda X, **options: net.gradients(X, np.zeros(100_000), **options)):
        with pytest.raises(fm.ArgumentError, match=rf"X\[{place[0]}, {place[1]}\]"):
            call(bad, n_threads=3)


@pytest.mark.parametrize(
    ("output", "outputs", "y", "message"),
    [
        ("softmax", 3, changed(LABELS, 9, 3, int), r"y\[9\] must be a class index from 0 to 2, but is 3. Number the"),
        ("softmax", 3, changed(LABELS, 9, -1, int), r"y\[9\] must be a class index"),
        ("softmax", 3, changed(LABELS, 9, 0.5), r"y\[9\] must be a class index.*0.5"),
        ("softmax", 3, changed(LABELS, 9, np.nan), r"y\[9\] must be finite"),
        ("softmax", 3, ["cat"] * 50, "y must hold real numbers.*'cat'.*Number the classes"),
        ("softmax", 3, LABELS[:49], r"each of the 50 rows of X, but has shape \(49,\)"),
        ("softmax", 3, None, "each of the 50 rows of X, but is None"),
        ("softmax", 3, np.ones((50, 3)), r"The sum of y\[0\] must be 1 after a softmax, but is 3.0.*sigmoid"),
        ("softmax", 3, np.eye(4)[LABELS], r"y must have shape \(50, 3\)"),
        ("softmax", 3, sp.csr_array(np.eye(3)[LABELS]), r"Pass y.toarray\(\)"),
        ("sigmoid", 1, LABELS, r"y\[2\] must be from 0 to 1"),
        ("step", 1, LABELS - 1, r"y\[0\] must be 0 or 1 for the perceptron loss, but is -1"),
        ("exp", 1, LABELS - 1, r"y\[0\] must be at least 0 for the Poisson loss, but is -1"),
        ("identity", 2, LABELS, r"y must have shape \(50, 2\)"),
        ("identity", 1, LABELS[None], r"has shape \(1, 50\)"),
        ("identity", 2, changed(np.ones((50, 2)), (4, 1), 1e39), r"y\[4, 1\] must be finite in float32"),
    ],
)
def test_bad_targets(output, outputs, y, message):
    assert_refused(fm.Trainer(fm.Network([6, outputs], output=output)), message, X, y)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        (changed(LABELS, 3, -1), r"sample_weight\[3\] must be at least 0, but is -1"),
        (changed(LABELS, 3, np.inf), r"sample_weight\[3\] must be finite"),
        (np.zeros(50), "The mean of sample_weight must be finite and above zero, but is 0"),
        (np.ones(49), "each of the 50 rows"),
        (np.ones((50, 2)), r"sample_weight must have shape \(50,\)"),
    ],
)
def test_bad_sample_weights(weights, message):
    assert_refused(fm.Trainer(fm.Network([6, 3])), message, X, LABELS, sample_weight=weights)


def test_weights_are_repeats_and_their_scale_does_not_matter():
    net, repeats = random_network([6, 4, 3], dtype="float64"), np.arange(50) % 4
    expected = net.gradients(X.repeat(repeats, 0), LABELS.repeat(repeats))
    for scale in (1, 1e-60, 1e60):
        found = net.gradients(X, LABELS, sample_weight=scale * repeats)
        assert found.loss == pytest.approx(expected.loss, rel=1e-14)
        assert_close(found.weights[0], expected.weights[0], "float64")


def test_a_row_of_weight_zero_counts_for_nothing():
    net = fm.Network.from_weights([[[1]]], [[0]], output="exp")
    assert net.gradients([[0], [1000]], [0, 0], sample_weight=[1, 0]).loss == 1


def test_weights_count_in_batches_of_one_row():
    trainer = fm.Trainer(fm.Network([1, 1], output="identity", seed=0), optimizer=fm.SGD(0.01), batch_size=1, seed=0)
    stream = copy.deepcopy(trainer)
    trainer.fit([[0], [0]], [0, 1], sample_weight=[1, 100], epochs=500)
    for _ in range(500):
        stream.partial_fit([[0]], [0], sample_weight=[1])
        stream.partial_fit([[0]], [1], sample_weight=[100])
    for one in (trainer, stream):
        assert one.net.predict([[0]]).item() == pytest.approx(100 / 101, abs=0.001)


def test_pieces_are_weighed_against_the_running_mean():
    trainer = fm.Trainer(fm.Network.from_weights([[[0]]], [[2]], output="identity"), optimizer=fm.SGD(0))
    losses = [trainer.partial_fit([[0]], [0], sample_weight=[weight]) for weight in (0, 2, 10, 0)]
    assert losses == pytest.approx([0, 2 * 2 / 1, 2 * 10 / 4, 0])

import math

import fusedmlp as fm
import gpus
import numpy as np
import pytest
from emulator import memory
from support import EDGE_WIDTHS, flushes_subnormals


def check_product(m, k, n, dtype, **options):
    # Small integers make every sum exact, so one misplaced element cannot hide in a tolerance.
    generator = np.random.default_rng([m, k, n])
    a, b = generator.integers(-9, 10, (m, k)), generator.integers(-9, 10, (k, n))
    product = fm.kernels.matmul(a.astype(dtype), b.astype(dtype), **options)
    assert product.dtype == dtype
    np.testing.assert_array_equal(product, a.astype(float) @ b)
    if options.get("device", "cpu") == "cpu":  # There an operand that lies by columns is read as it is.
        for left, right in ["CF", "FC"]:
            turned = fm.kernels.matmul(a.astype(dtype, order=left), b.astype(dtype, order=right), **options)
            np.testing.assert_array_equal(turned, product)
    if options.get("device", "cpu") == "cpu" and m * k * n:  # There a layer reaches the tiles by another way.
        layer = fm.Network.from_weights([b], [np.arange(n)], output="identity", dtype=dtype)
        np.testing.assert_array_equal(layer.predict(a.astype(dtype), **options), product + np.arange(n))


def test_rows_and_columns_around_every_tile(dtype, device):
    for m in range(1, 20):
        for n in EDGE_WIDTHS:
            check_product(m, 5, n, dtype, device=device)


@pytest.mark.parametrize("k", [1, 255, 256, 257, 511, 512, 513, 1000])
def test_depths_around_a_block(k, dtype, device):
    check_product(13, k, 70, dtype, device=device)


@pytest.mark.parametrize("m", [191, 192, 193, 257, 769, 4095, 4096, 4097])
@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.usefixtures("build")
def test_rows_around_a_task_and_a_chunk(m, n_threads, dtype):
    check_product(m, 7, 9, dtype, n_threads=n_threads)


@pytest.mark.parametrize("n", [255, 256, 257, 512, 530, 1025])
@pytest.mark.parametrize(("m", "k"), [(1, 300), (2, 300), (49, 256), (110, 512), (600, 3)])
@pytest.mark.parametrize("n_threads", [1, 3])
@pytest.mark.usefixtures("build")
def test_columns_around_a_wide_tile_and_a_task(m, k, n, n_threads, dtype):
    check_product(m, k, n, dtype, n_threads=n_threads)


@pytest.mark.parametrize("device", gpus.backends(["small_tiles", "large_tiles"]), indirect=True)  # not cuBLAS's
def test_rounding_error_is_a_few_ulp_of_the_terms(dtype, device):
    generator = np.random.default_rng(0)
    a, b = generator.random((20, 3000), np.float32), generator.random((3000, 20), np.float32)
    # float64 holds each product of two float32 numbers exactly, and fsum rounds their sum once.
    exact = np.array([[math.fsum(row * column) for column in b.T.astype(float)] for row in a.astype(float)])
    error = abs(fm.kernels.matmul(a.astype(dtype), b.astype(dtype), device=device) - exact) / exact
    assert error.max() < 4 * np.finfo(dtype).eps


@pytest.mark.usefixtures("build")
def test_a_row_has_the_same_bits_alone_as_among_many(dtype):
    generator = np.random.default_rng(0)
    a, b = generator.random((9, 603), dtype), generator.random((603, 259), dtype)
    for rows, n_threads in [(1, 1), (3, 1), (2, 4)]:
        alone = fm.kernels.matmul(a[:rows], b, n_threads=n_threads)
        np.testing.assert_array_equal(alone, fm.kernels.matmul(a, b)[:rows])


def test_any_strides_and_types(device):
    a, b = np.arange(120).reshape(10, 12), np.arange(84, dtype=np.float32).reshape(7, 12)
    np.testing.assert_array_equal(fm.kernels.matmul(a[::-2], b.T, device=device), a[::-2] @ b.T)
    assert fm.kernels.matmul(a, b.T, device=device).dtype == np.float64
    assert fm.kernels.matmul(a.astype(np.uint8), b.T, device=device).dtype == np.float32


@pytest.mark.parametrize("shape", [(0, 3, 2), (3, 0, 2), (3, 2, 0)])
def test_empty_matrices(shape, device):
    check_product(*shape, "float32", device=device)


def test_special_values_behave_as_in_numpy(dtype, device):
    tiny = np.finfo(dtype).smallest_subnormal
    a, b = np.array([[np.nan], [np.inf], [tiny], [1]], dtype), np.array([[2, 0]], dtype)
    product = fm.kernels.matmul(a, b, device=device)
    np.testing.assert_array_equal(product[[0, 1, 3]], [[np.nan, np.nan], [np.inf, np.nan], [2, 0]])
    assert product[2].tolist() == [0 if flushes_subnormals(device, dtype) else 2 * tiny, 0]


def test_shapes_that_do_not_fit(device):
    with pytest.raises(fm.ArgumentError, match=r"\(2, 3\) and \(2, 3\)"):
        fm.kernels.matmul(np.ones((2, 3)), np.ones((2, 3)), device=device)


def at_the_edge_of_memory(values):
    """A copy that ends where an unreadable page begins."""
    copy = memory.allocate(values.nbytes).view(values.dtype).reshape(values.shape)
    copy[:] = values
    return copy


def test_nothing_is_read_past_the_end_of_an_array(dtype, device):
    a, b, y = (at_the_edge_of_memory(np.ones(shape, dtype)) for shape in [(7, 5), (5, 3), (7, 3)])
    assert (fm.kernels.matmul(a, b, device=device) == 5).all()
    assert (fm.kernels.matmul(b.T, a.T, device=device) == 5).all()
    assert (fm.kernels.matmul(b[:, :1].T, at_the_edge_of_memory(np.ones((5, 19), dtype)), device=device) == 5).all()
    assert (fm.kernels.relu(a, device=device) == 1).all()
    assert fm.kernels.softmax(a, device=device) == pytest.approx(0.2)
    net = fm.Network.from_weights([b], [b[-1]], output="identity", dtype=dtype)
    weights = at_the_edge_of_memory(np.ones(7))
    trainer = fm.Trainer(net, optimizer=fm.SGD(0), batch_size=3, device=device)
    assert trainer.fit(a, y, epochs=1, sample_weight=weights).loss == [37.5]

"""The estimators' memory, threads and response to Ctrl-C."""

import signal
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from problems import assert_near, by_hand, estimator, few_epochs, raw_problem
from scipy import sparse

pytestmark = few_epochs


def peak_bytes(function):
    tracemalloc.start()  # which also sees NumPy's and the engine's allocations
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def large():
    return np.random.default_rng(0).standard_normal((200_000, 100), np.float32)


@pytest.mark.parametrize(
    ("form", "copies"),
    [
        pytest.param(lambda X: X, 0, id="float32"),
        pytest.param(lambda X: X.astype(float) * 50, 0, id="raw float64"),
        pytest.param(np.asfortranarray, 0, id="float32 by columns"),
        pytest.param(pd.DataFrame, 0, id="float32 frame"),
        pytest.param(lambda X: pd.DataFrame(X.astype(float) * 50), 1, id="raw float64 frame"),
        pytest.param(lambda X: pd.DataFrame(X * 50).astype({0: int, 1: bool}), 1, id="mixed frame"),
    ],
)
def test_a_fit_makes_at_most_one_copy(large, form, copies):
    X, model = form(large), estimator("binary", max_iter=1, early_stopping=True)
    assert peak_bytes(lambda: model.fit(X, large[:, 0] > 0)) < (copies + 0.25) * large.nbytes


def test_a_sparse_fit_that_needs_no_scaling_makes_no_copy():
    rows, entries = 400_000, 20_000_000
    indices = np.tile(np.arange(0, 100, 2, dtype=np.int32), rows)
    X = sparse.csr_array((np.ones(entries, np.float32), indices, np.arange(0, entries + 1, 50, np.int32)), (rows, 100))
    assert peak_bytes(lambda: estimator("binary", max_iter=1).fit(X, np.arange(rows) % 2)) < 0.25 * 8 * entries


def test_prediction_needs_no_more_memory_for_more_rows():
    X, y = raw_problem("multiclass")
    model, extra = estimator("multiclass").fit(X, y), []
    for rows in (300_000, 3_000_000):
        many = np.broadcast_to(X[0], (rows, 5))
        extra.append(peak_bytes(lambda many=many: model.predict_proba(many)) - rows * 3 * 8)
    assert extra[1] < 1.1 * extra[0]


def test_threads_may_share_a_model():
    X, y = raw_problem("multiclass", 2000)
    model = estimator("multiclass").fit(X, y)
    with ThreadPoolExecutor(4) as pool:
        parts = list(pool.map(model.predict_proba, np.split(X, 200)))
    np.testing.assert_array_equal(np.concatenate(parts), model.predict_proba(X))


@pytest.mark.parametrize("options", [{}, {"early_stopping": True}, {"solver": "lbfgs"}], ids=str)
def test_ctrl_c_leaves_a_usable_model(options):
    def send_soon(model, _):
        if model.n_iter_ == 1:
            threading.Timer(0.01, signal.raise_signal, [signal.SIGINT]).start()

    X, y = raw_problem("regression", 20_000)
    endless = {"max_iter": 10**6, "tol": 0, "n_iter_no_change": np.inf, "hidden_layer_sizes": (64, 64)}
    model = estimator("regression", callbacks=[send_soon], **endless, **options)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert model.stop_reason_ == "interrupted"
    assert_near(model.predict(X), by_hand(model, X), 1e-5)

"""The estimators with `device="cuda"`, on the emulator and on a GPU if there is one."""

import pickle

import fusedmlp as fm
import numpy as np
import pytest
from fusedmlp._cuda.gpu import open_gpu
from problems import KINDS, assert_near, assert_same_model, estimator, few_epochs, outputs, partial_fit, raw_problem
from scipy import sparse

pytestmark = few_epochs


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "options",
    [{"dropout": 0.2, "alpha": 1}, {"solver": "sgd", "early_stopping": True}, {"solver": "lbfgs"}],
    ids=str,
)
def test_both_devices_train_the_same_model(kind, options, cupy):
    (X, y), weights = raw_problem(kind), np.arange(120) % 3
    on_cpu, on_gpu = (
        estimator(kind, device=device, dtype="float64", batch_size=50, max_iter=3, **options).fit(X, y, weights)
        for device in ("cpu", "cuda")
    )
    assert_near(outputs(on_gpu, X), outputs(on_cpu, X), 1e-10)
    np.testing.assert_allclose(on_gpu.loss_curve_, on_cpu.loss_curve_, rtol=1e-10)
    np.testing.assert_allclose(on_gpu.hidden_activations(X)[0], on_cpu.hidden_activations(X)[0], atol=1e-10)


def test_normalised_residual_layers_train_and_explain_as_on_the_cpu(cupy):
    X, y = raw_problem("binary")
    options = {"hidden_layer_sizes": (6, 6), "norm": "layer", "residual": True, "dtype": "float64", "max_iter": 2}
    on_cpu, on_gpu = (estimator("binary", device=device, **options).fit(X, y) for device in ("cpu", "cuda"))
    assert_near(outputs(on_gpu, X), outputs(on_cpu, X), 1e-10)
    assert_near(on_gpu.hidden_activations(X)[1], on_cpu.hidden_activations(X)[1], 1e-10)
    explained = (model.explain(X[:2], background=X[:3], n_permutations=2).values for model in (on_gpu, on_cpu))
    assert_near(*explained, 1e-10)


def test_the_work_is_done_on_the_gpu_even_after_a_renewal(machine):
    X, y = raw_problem("regression")
    model = estimator("regression", device="cuda").partial_fit(X, y)
    for call in (lambda: model.partial_fit(50 * X, y), lambda: model.predict(X), lambda: model.fit(X, y)):
        machine.events.clear()
        call()
        assert "propagate_narrow" in [event.detail for event in machine.events]


@pytest.mark.parametrize("source", ["float32", "float64", "int32"])
@pytest.mark.parametrize(
    "options", [{}, {"solver": "lbfgs"}, {"early_stopping": True}, {"early_stopping": True, "scoring": "r2"}], ids=str
)
def test_arrays_on_the_gpu_give_the_same_model(source, options, dtype, cupy):
    X, y = raw_problem("regression")
    X = X.astype(source)
    from_host = estimator("regression", device="cuda", dtype=dtype, max_iter=2, **options).fit(X, y)
    model = estimator("regression", device="cuda", dtype=dtype, max_iter=2, **options)
    assert_same_model(model.fit(cupy.asarray(X), cupy.asarray(y)), from_host)
    np.testing.assert_array_equal(model.predict(cupy.asarray(X)), from_host.predict(X))
    assert model.score(cupy.asarray(X), cupy.asarray(y)) == from_host.score(X, y)


def test_an_array_on_the_gpu_is_not_uploaded_again(machine):
    import cupy

    X, y = raw_problem("binary", 2000)
    on_gpu = cupy.asarray(X)
    machine.events.clear()
    estimator("binary", device="cuda", max_iter=1, shuffle=False).fit(on_gpu, y).predict(on_gpu)
    assert sum(event.detail for event in machine.events if event.kind == "upload") < X.size * 4


def test_labels_and_classes_on_the_gpu(cupy):
    X, y = raw_problem("multiclass")
    model = estimator("multiclass", device="cuda").partial_fit(X, cupy.asarray(y), classes=cupy.asarray(np.arange(3)))
    assert model.score(X, cupy.asarray(y), cupy.asarray(y + 1)) == model.score(X, y, y + 1)


def test_the_validation_rows_are_uploaded_once(machine):
    X, y = raw_problem("binary", 777)
    estimator("binary", device="cuda", early_stopping=True).fit(X[:50], y[:50], X_val=X, y_val=y)
    assert [event.detail for event in machine.events if event.kind == "upload"].count(X.size * 4) == 1


def test_a_model_moves_between_devices_in_mid_training(cupy):
    X, y = raw_problem("multiclass")
    moving, staying = (estimator("multiclass", dtype="float64", batch_size=50) for _ in range(2))
    for device in ("cuda", "cpu", "cuda"):
        partial_fit(moving.set_params(device=device), X, y, "multiclass")
        partial_fit(staying, X, y, "multiclass")
    moving.coefs_[1], staying.coefs_[1] = 2 * moving.coefs_[1], 2 * staying.coefs_[1]
    for device in ("cuda", "cpu"):
        assert_near(moving.set_params(device=device).predict_proba(X), staying.predict_proba(X), 1e-10)


@pytest.mark.filterwarnings("ignore:.* is on another scale")
def test_far_rows_stay_finite(cupy):
    X, y = raw_problem("binary")
    assert np.isfinite(estimator("binary", device="cuda", max_iter=1).fit(X, y).predict_log_proba(X * 1e25)).all()


def test_what_a_gpu_cannot_take_is_refused_before_training(cupy):
    X, y = raw_problem("binary")
    model, bad = estimator("binary", device="cuda"), X.copy()
    bad[7, 2] = np.nan
    with pytest.raises(ValueError, match="Sparse input runs only on the CPU"):
        model.fit(X, y, X_val=sparse.csr_array(X), y_val=y)
    with pytest.raises(ValueError, match=r"X\[7, 2\] must be finite"):
        model.fit(cupy.asarray(bad), y)
    with pytest.raises(ValueError, match="X is on 'cuda:0'"):
        model.set_params(device="cpu").fit(cupy.asarray(X), y)
    assert not hasattr(model, "coefs_")


def test_without_the_gpu_only_a_loaded_model_predicts_and_it_says_so_once(machine):
    X, y = raw_problem("multiclass")
    model = estimator("multiclass", device="cuda", warm_start=True).fit(X, y)
    expected, saved = model.predict_proba(X), pickle.dumps(model)
    from_cpu = pickle.dumps(model.set_params(device="cpu"))
    machine.driver_status = 35
    open_gpu.cache_clear()

    loaded = pickle.loads(saved)
    with pytest.warns(UserWarning, match="predicts on the CPU"):
        assert_near(loaded.predict_proba(X), expected, 1e-5)
    loaded.predict(X)  # A second warning would be an error.
    for call in (
        lambda: loaded.fit(X, y),
        lambda: loaded.partial_fit(X, y),
        lambda: pickle.loads(from_cpu).set_params(device="cuda").predict(X),
    ):
        with pytest.raises(fm.DeviceError, match="no NVIDIA driver"):
            call()
    assert len(loaded.set_params(device="cpu").fit(X, y).loss_curve_) == 10

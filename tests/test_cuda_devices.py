"""`device=` as a user meets it: its errors, arrays that are already on a GPU, and moving between devices."""

import copy
import ctypes
import pickle
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fusedmlp as fm
import gpus
import numpy as np
import pytest
import scipy.sparse
from emulator import fake_cupy
from fusedmlp._cuda import cublas, plan, staging
from fusedmlp._cuda.gpu import open_gpu
from fusedmlp._errors import DeviceError, DeviceMemoryError
from support import (
    assert_all_close,
    assert_close,
    assert_same_bits,
    parameters,
    random_data,
    random_network,
    run_python,
)

X, Y = random_data(fm.Network([5, 3]), 60)
CALLS = {
    "Trainer": lambda net, X, device: fm.Trainer(net, device=device).fit(X, Y, epochs=1),
    "predict": lambda net, X, device: net.predict(X, device=device),
    "activations": lambda net, X, device: net.activations(X, device=device),
    "gradients": lambda net, X, device: net.gradients(X, Y, device=device),
    "vjp": lambda net, X, device: net.vjp(X, np.ones((60, 3)), device=device),
}
KERNEL_CALLS = {
    "matmul": lambda net, X, device: fm.kernels.matmul(X, np.ones((5, 2)), device=device),
    "relu": lambda net, X, device: fm.kernels.relu(X, device=device),
    "softmax": lambda net, X, device: fm.kernels.softmax(X, device=device),
}
EVERY_CALL = CALLS | KERNEL_CALLS


def make_trainer(device="cuda", dtype="float64", **options):
    defaults = {"optimizer": fm.Adam(0.01), "batch_size": 16, "dropout": 0.2, "seed": 0}
    return fm.Trainer(random_network([5, 32, 3], dtype=dtype), device=device, **defaults | options)


def remove_the_driver(machine):
    machine.driver_status = 35
    open_gpu.cache_clear()


class Foreign:
    """Another library's array, which offers nothing but DLPack."""

    def __init__(self, array):
        self._array, self.streams = array, []

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()

    def __dlpack__(self, *, stream, **options):
        self.streams.append(stream)
        return self._array.__dlpack__(stream=stream, **options)


@pytest.mark.parametrize("call", EVERY_CALL)
@pytest.mark.parametrize("device", ["gpu", "CUDA", "cuda:", "cuda:-1", "cuda:0\n", "cpu:0", 0, None, ["cuda"]])
def test_an_unknown_device_is_refused(call, device):
    with pytest.raises(fm.ArgumentError, match="device must be 'cpu', 'cuda' or a numbered GPU"):
        EVERY_CALL[call](random_network([5, 3]), X, device)


@pytest.mark.parametrize("call", EVERY_CALL)
def test_without_cupy_the_error_says_what_to_install(call, machine, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(DeviceError, match=r"CuPy, which is not installed.*fusedmlp\[cuda12\].*device='cpu'"):
        EVERY_CALL[call](random_network([5, 3]), X, "cuda")


@pytest.mark.parametrize(
    ("status", "message"), [(35, "no NVIDIA driver"), (100, "finds none"), (3, "after a fork"), (999, "error 999")]
)
def test_the_drivers_failures_are_explained(status, message, machine, capsys):
    machine.driver_status = status
    with pytest.raises(DeviceError, match=f"There is no GPU to use: .*{message}"):
        make_trainer()
    fm.show_config()
    assert message in capsys.readouterr().out.partition("CUDA: unavailable")[2]


@pytest.mark.parametrize(("status", "kind"), [(2, DeviceMemoryError), (3, DeviceError)])
def test_a_gpu_that_fails_later_gives_our_error(status, kind, machine):
    trainer = make_trainer()
    trainer.fit(X, Y, epochs=1)
    machine.driver_status = status
    with pytest.raises(kind, match=f"cuda:0 failed: .*error {status}"):
        trainer.net.predict(X)


def test_the_real_cupy_without_a_gpu_gives_our_error():
    result = run_python("fm.kernels.relu(0, device='cuda')", check=False, CUDA_VISIBLE_DEVICES="")
    assert result.stderr.splitlines()[-1].startswith("fusedmlp.DeviceError")


def test_a_missing_compiler_is_explained(machine, monkeypatch):
    def fail(module):
        raise RuntimeError("Failure finding libnvrtc.so.13")

    monkeypatch.setattr(fake_cupy.RawModule, "compile", fail)
    trainer = make_trainer()
    with pytest.raises(DeviceError, match=r"(?s)could not compile.*libnvrtc.*fusedmlp\[cuda13\]"):
        trainer.fit(X, Y, epochs=1)
    assert trainer.epochs == 0


def test_a_missing_cublas_is_explained(machine, monkeypatch):
    gpus.force("cublas", monkeypatch)
    monkeypatch.setattr(cublas, "load_library", lambda: ctypes.CDLL("libcublas.so.0"))
    trainer = make_trainer()
    with pytest.raises(DeviceError, match="need cuBLAS"):
        trainer.fit(X, Y, epochs=1)
    assert trainer.epochs == 0


@pytest.mark.parametrize(
    ("failure", "status", "kind", "message"),
    [
        ("loader_status", 2, DeviceMemoryError, "too little free memory"),
        ("handle_status", 8, DeviceError, "cuBLAS reports an error"),
        ("gemm_status", 3, DeviceMemoryError, "too little free memory"),
        ("gemm_status", 13, DeviceError, "cuBLAS reports an error"),
    ],
)
def test_failures_of_the_loader_and_cublas_are_explained(failure, status, kind, message, machine, monkeypatch):
    gpus.force("cublas", monkeypatch)
    trainer, twin = make_trainer(), make_trainer()
    setattr(machine, failure, status)
    with pytest.raises(kind, match=f"cuda:0 failed: .*{message}"):
        trainer.fit(X, Y, epochs=1)
    setattr(machine, failure, 0)
    assert_same_bits(trainer.net, twin.net)


def test_the_pool_makes_room_for_the_cublas_handle(machine, monkeypatch):
    gpus.force("cublas", monkeypatch)
    machine.handle_status = 1
    make_trainer().fit(X, Y, epochs=1)
    assert machine.count("gemm") > 0


def test_uploads_wait_only_to_bound_their_pinned_memory(machine, monkeypatch):
    monkeypatch.setattr(staging, "_BLOCK_BYTES", X.nbytes)
    monkeypatch.setattr(staging, "_BLOCKS", 3)
    gpu, target = open_gpu(0), fake_cupy.empty((4, *X.shape), X.dtype)
    for count in range(1, 6):
        gpu.send(target, count * X)
        assert (len(machine.pending), machine.count("wait")) == (min(count, 3), max(count - 3, 0))
    gpu.send(target, expected := np.arange(4.0).reshape(4, 1, 1) * X)
    np.testing.assert_array_equal(gpu.download(target)[0], expected)


def test_pinned_memory_is_not_reused_before_another_streams_upload_ends(machine):
    gpu, target = open_gpu(0), fake_cupy.empty(X.shape, X.dtype)
    gpu.send(target, X)
    with fake_cupy.cuda.Stream():
        gpu.download(target)
        assert not machine.pending


def test_a_numbered_gpu_gets_all_the_work(machine, capsys):
    with pytest.raises(DeviceError, match=r"no GPU 'cuda:2'\. Choose from 'cuda:0', 'cuda:1'"):
        make_trainer("cuda:2")
    for call in EVERY_CALL.values():
        call(random_network([5, 3]), X, "cuda:1")
    assert {event.device for event in machine.events} == {1}
    assert machine.contexts == {1}
    fake_cupy.cuda.Device(0).use()
    random_network([5, 3]).predict(X, device="cuda:1")
    assert machine.threads.device == 0
    fm.show_config()
    assert "cuda:1: Emulated GPU, 80.0 GiB" in capsys.readouterr().out


def test_running_out_of_memory_anywhere_is_explained_and_loses_nothing(machine):
    trainer = make_trainer()
    trainer.fit(X, Y, epochs=1)
    twin, failures = copy.deepcopy(trainer), 0
    for spare in range(0, 10**6, 1000):
        machine.memory_bytes = machine.used_bytes + spare
        try:
            trainer.fit(X, Y, epochs=1, patience=1)
            break
        except DeviceMemoryError as error:
            failures += "too little free memory" in str(error)
    assert failures == spare // 1000 > 10
    machine.memory_bytes = 1 << 30
    twin.fit(X, Y, epochs=trainer.epochs - 1)
    assert_same_bits(trainer.net, twin.net)


@pytest.mark.parametrize("call", CALLS)
def test_sparse_input_is_refused_by_name(call, cupy):
    net = random_network([5, 3])
    with pytest.raises(fm.ArgumentError, match="Sparse input runs only on the CPU"):
        CALLS[call](net, scipy.sparse.csr_array(X), "cuda")


def test_sparse_validation_is_refused_before_any_step(cupy):
    trainer = make_trainer()
    with pytest.raises(fm.ArgumentError, match="Sparse input"):
        trainer.fit(X, Y, epochs=1, validation=(scipy.sparse.csr_array(X), Y))
    assert trainer.epochs == 0


def test_a_python_loss_is_refused_by_name(cupy):
    trainer = make_trainer("cpu", loss=lambda raw, y: (raw[:, 0], raw))
    for call in (
        lambda: make_trainer(loss=trainer.loss),
        lambda: setattr(trainer, "device", "cuda"),
        lambda: trainer.net.gradients(X, Y, loss=trainer.loss, device="cuda"),
    ):
        with pytest.raises(fm.ArgumentError, match="A loss written in Python runs only on the CPU"):
            call()
    assert trainer.device == "cpu"


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("on_gpu", [False, True])
@pytest.mark.parametrize("value", [np.nan, 1e300])
def test_a_bad_input_is_named_with_its_place(call, on_gpu, value, cupy):
    bad = X.copy()
    bad[41, 2] = value
    with pytest.raises(fm.ArgumentError, match=r"X\[41, 2\] must be finite in float32"):
        CALLS[call](random_network([5, 3]), cupy.asarray(bad) if on_gpu else bad, "cuda")


@pytest.mark.parametrize("place", [np.asarray, lambda array: sys.modules["cupy"].asarray(array)], ids=["host", "gpu"])
def test_overflow_is_refused(place, cupy):
    net = fm.Network.from_weights([[[1.0]]], [[0.0]], output="exp")
    with pytest.raises(fm.ArgumentError, match="outputs for this X are not finite"):
        net.predict(place([[100.0]]), device="cuda")
    net = fm.Network.from_weights([[[0.0]]], [[0.0]], output="identity")
    with pytest.raises(fm.ArgumentError, match="loss and gradients for this X are not finite"):
        net.vjp(place([[1e30]]), [[1e30]], device="cuda")


@pytest.mark.parametrize(
    "convert", [np.asfortranarray, lambda X: X.astype(">f4"), lambda X: X.astype(np.int8), lambda X: X.tolist()]
)
def test_any_host_array_gives_numpy_back(convert, cupy):
    net, whole = random_network([5, 9, 3]), X.round()
    result = net.predict(convert(whole), device="cuda")
    assert type(result) is np.ndarray
    np.testing.assert_array_equal(result, net.predict(whole, device="cuda"))


@pytest.mark.parametrize(("wrap", "direction"), [(lambda array: array, -1), (Foreign, 1)], ids=["cupy", "dlpack"])
@pytest.mark.parametrize("kind", [np.float32, np.float64, np.int16])
def test_arrays_on_the_gpu_give_the_same_results_there(wrap, direction, kind, cupy, monkeypatch):
    monkeypatch.setattr(plan, "_MOST_MICRO_BATCH_ROWS", 16)
    net, wide = random_network([5, 9, 3]), (3 * np.repeat(X, 2, axis=1)).astype(kind)

    def results(X, put):
        gradients = net.gradients(X, put(Y), sample_weight=put(np.arange(60)), device="cuda")
        pullback = net.vjp(X, put(np.ones((60, 3))), raw=True, device="cuda")
        return [
            *net.activations(X, device="cuda"),
            *(array for found in (gradients, pullback) for array in (*found.weights, *found.biases, found.inputs)),
            *(call(net, X, "cuda") for call in KERNEL_CALLS.values()),
            fm.kernels.matmul(np.ones((2, 60), np.float32), X, device="cuda"),
            fm.kernels.matmul(np.ones((0, 60), np.float32), X, device="cuda"),
        ]

    on_gpu = results(wrap(cupy.asarray(wide)[::direction, ::2]), lambda array: wrap(cupy.asarray(array)))
    for found, expected in zip(on_gpu, results(wide[::direction, ::2], np.asarray), strict=True):
        assert isinstance(found, cupy.ndarray)
        np.testing.assert_array_equal(found.get(), expected, strict=True)


@pytest.mark.skipif("hardware" not in gpus.KINDS, reason="there is no GPU")
@pytest.mark.parametrize("cupy", ["hardware"], indirect=True)
@pytest.mark.parametrize("library", ["torch", "jax"])
def test_real_arrays_of_other_libraries(library, cupy):
    module, single = pytest.importorskip(library), X.astype(np.float32)
    if not (module.cuda.is_available() if library == "torch" else module.default_backend() == "gpu"):
        pytest.skip(f"this build of {library} has no GPU")
    put = (lambda array: module.tensor(array).cuda()) if library == "torch" else module.device_put
    from_host, in_place = make_trainer(dtype="float32"), make_trainer(dtype="float32")
    assert in_place.fit(put(single) * 2, put(Y), epochs=2).loss == from_host.fit(single * 2, Y, epochs=2).loss
    predicted = in_place.net.predict(put(single.T.copy()).T, device="cuda")
    np.testing.assert_array_equal(predicted.get(), from_host.net.predict(single, device="cuda"))


def test_training_on_arrays_on_the_gpu(cupy):
    from_host, in_place = make_trainer(), make_trainer()
    data = X, Y, np.arange(60)
    moved = [Foreign(cupy.asarray(array)) for array in data]
    expected = from_host.fit(*data[:2], sample_weight=data[2], validation=data, epochs=2)
    history = in_place.fit(*moved[:2], sample_weight=moved[2], validation=moved, epochs=2)
    assert (history.loss, history.validation_loss) == (expected.loss, expected.validation_loss)
    assert_same_bits(in_place.net, from_host.net)


def test_a_stream_chosen_by_use_stays_current_after_a_capture(machine):
    stream = fake_cupy.cuda.Stream(non_blocking=True).use()
    make_trainer().fit(X, Y, epochs=3)
    assert "graph" in {event.kind for event in machine.events}
    assert {event.stream for event in machine.events} == {stream}
    assert fake_cupy.get_current_stream() is stream


def test_an_array_on_the_gpu_is_read_in_place_on_the_current_stream(machine):
    net, wide = random_network([300, 3], dtype="float64"), Foreign(fake_cupy.asarray(np.tile(X, 60)))
    machine.memory_bytes = 2 * machine.used_bytes - 1  # no room for a copy
    machine.events.clear()
    with fake_cupy.cuda.Stream() as stream:
        fm.Trainer(net, batch_size=4, device="cuda").fit(wide, Y, epochs=2)
        net.predict(wide, device="cuda")
    assert machine.count("graph") > 0
    assert {event.stream for event in machine.events} == {stream}
    assert set(wide.streams) == {stream.ptr}
    assert max(event.detail for event in machine.events if event.kind in ("upload", "download", "copy")) < 20_000


@pytest.mark.parametrize("call", EVERY_CALL)
def test_an_array_in_the_wrong_place_or_form_is_refused(call, machine):
    class NeedsGradient(Foreign):
        def __dlpack__(self, **options):
            raise BufferError("use tensor.detach()")

    on_gpu = fake_cupy.asarray(X)
    for array, device, message in [
        (on_gpu, "cpu", "is on 'cuda:0', but is needed on the host"),
        (on_gpu, "cuda:1", "is on 'cuda:0', but device is 'cuda:1'"),
        (fake_cupy.asarray(X + 1j), "cuda", "must hold real numbers"),
        (NeedsGradient(on_gpu), "cuda", "cannot be shared through DLPack: use tensor.detach"),
        *[(on_gpu[:, :4], "cuda", "must have 5 columns"), (on_gpu[:0], "cuda", "has no rows")] * (call in CALLS),
    ]:
        with pytest.raises(fm.ArgumentError, match=message):
            EVERY_CALL[call](random_network([5, 3]), array, device)


@pytest.mark.parametrize("optimizer", [fm.Adam(0.01), fm.SGD(0.05, momentum=0.9), fm.SGD(0.05)], ids=repr)
def test_training_moves_between_devices(optimizer, cupy):
    settled, moving = make_trainer("cpu", optimizer=optimizer), make_trainer(optimizer=optimizer)
    expected = settled.fit(X, Y, epochs=4).loss
    losses = []
    for moving.device in ("cuda", "cpu", "cuda:0", "cpu"):
        losses.append(moving.partial_fit(X, Y))
        assert_close(moving.net.predict(X, device="cuda"), moving.net.predict(X), "float64")
    assert_close(losses, expected, "float64")
    assert_close(parameters(moving.net), parameters(settled.net), "float64", roundings=1000)


@pytest.mark.parametrize(("training", "other"), [("cuda", "cpu"), ("cpu", "cuda")])
def test_callbacks_see_and_change_the_weights_from_another_device(training, other, cupy):
    def watch_and_halve(trainer, history):
        net = trainer.net
        assert_close(net.predict(X, device=other), copy.copy(net).predict(X), "float64")
        net.weights = [weights / 2 for weights in net.weights]
        assert_close(net.predict(X, device=other), copy.copy(net).predict(X), "float64")

    trainers = make_trainer(training), make_trainer("cpu")
    for trainer in trainers:
        trainer.fit(X, Y, epochs=4, validation=(X, (Y + 1) % 3), patience=9, callbacks=[watch_and_halve])
    assert_close(*(trainer.net.predict(X, device=other) for trainer in trainers), "float64", roundings=1000)


def test_the_device_cannot_change_during_a_fit(cupy):
    trainer = make_trainer()
    with pytest.raises(RuntimeError, match="device cannot change during a fit"):
        trainer.fit(X, Y, epochs=2, callbacks=[lambda trainer, _: setattr(trainer, "device", "cpu")])
    assert (trainer.device, trainer.epochs) == ("cuda", 1)


def test_a_pickled_trainer_carries_on_identically(cupy):
    trainer = make_trainer(dtype="float32")
    trainer.fit(X, Y, epochs=1)
    twin = pickle.loads(pickle.dumps(trainer))
    assert twin.device == "cuda"
    assert twin.fit(X, Y, epochs=2).loss == trainer.fit(X, Y, epochs=2).loss
    assert_same_bits(twin.net, trainer.net)


def test_what_was_trained_on_a_gpu_loads_where_there_is_none(machine):
    trainer = make_trainer()
    trainer.fit(X, Y, epochs=1)
    saved, predictions, next_loss = pickle.dumps(trainer), trainer.net.predict(X), trainer.partial_fit(X, Y)
    remove_the_driver(machine)

    loaded = pickle.loads(saved)
    np.testing.assert_array_equal(loaded.net.predict(X), predictions)
    for call in (lambda: loaded.fit(X, Y, epochs=1), lambda: loaded.net.predict(X, device="cuda")):
        with pytest.raises(DeviceError, match="There is no GPU"):
            call()
    loaded.device = "cpu"
    assert_close(loaded.partial_fit(X, Y), next_loss, "float64")


def test_only_a_loaded_network_falls_back_for_prediction_and_it_says_so_once(machine):
    net = random_network([5, 3])
    loaded = pickle.loads(pickle.dumps(net))
    loaded.replicas.was_loaded = True  # as an estimator's is
    assert loaded.replicas.to_predict("cuda").gpu is open_gpu(0)
    remove_the_driver(machine)
    with pytest.raises(DeviceError):
        net.replicas.to_predict("cuda")
    with pytest.warns(UserWarning, match="saved with device='cuda', but predicts on the CPU.*no NVIDIA driver"):
        assert loaded.replicas.to_predict("cuda") is loaded.replicas.to_write("cpu")
    assert loaded.replicas.to_predict("cuda") is loaded.replicas.to_write("cpu")  # A second warning would fail.


@pytest.mark.parametrize("clip_norm", [None, 1e30])
def test_divergence_undoes_the_call(clip_norm, cupy):
    trainer = make_trainer(dtype="float32", optimizer=fm.SGD(0.01, momentum=0.9), clip_norm=clip_norm)
    trainer.fit(X, Y, epochs=1)
    twin, trainer.optimizer = copy.deepcopy(trainer), fm.SGD(1e30, momentum=0.9)
    with pytest.raises(fm.DivergenceError):
        trainer.fit(X, Y, epochs=3)
    trainer.optimizer = twin.optimizer
    assert trainer.partial_fit(X, Y) == twin.partial_fit(X, Y)
    assert_same_bits(trainer.net, twin.net)


def test_patience_restores_the_best_weights(cupy):
    trainer, noise = make_trainer(), random_data(fm.Network([5, 3]), 40, seed=2)
    history = trainer.fit(X, Y, epochs=200, validation=noise, patience=3)
    assert history.stop_reason == "patience"
    assert trainer.net.gradients(*noise, device="cuda").loss == history.validation_loss[-4]


def test_a_time_limit_ends_a_long_epoch(cupy):
    trainer, start = make_trainer(batch_size=1), time.monotonic()
    history = trainer.fit(np.tile(X, (20_000, 1)), np.tile(Y, 20_000), epochs=1, time_limit=0.2)
    assert (history.stop_reason, len(history.loss)) == ("time_limit", 1)
    assert time.monotonic() - start < 30  # which leaves time to compile


def test_threads_share_a_network_and_train_their_own(cupy):
    net = random_network([5, 9, 3])

    def work(_):
        return [net.predict(X, device="cuda"), make_trainer().fit(X, Y, epochs=3).loss]

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(8)))
    for result in results:
        assert_all_close(result, work(None), "float32", roundings=0)


def test_the_manuals_code_runs(cupy):
    blocks = re.findall(r"```python\n(.*?)```", (Path(__file__).parent.parent / "docs/cuda.md").read_text(), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})

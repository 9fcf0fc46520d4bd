"""Networks and trainers through a file, checkpoints, and the save itself."""

import datetime
import errno
import inspect
import json
import os
import pickle
import signal
import stat
import sys
from dataclasses import dataclass, fields
from types import SimpleNamespace

import fusedmlp as fm
import numpy as np
import pandas as pd
import pytest
from fusedmlp._cuda.gpu import open_gpu
from fusedmlp._file import atomic, container, values
from fusedmlp._file import trainer as trainer_file
from model_files import read, reloaded
from support import HIDDEN, OBJECTIVES, assert_same_bits, objective_id, posix, random_data, random_network, run_python
from test_layers import STACKS, case

IS_ROOT = os.name == "posix" and os.geteuid() == 0
OPTIMIZERS = [
    fm.SGD(fm.schedules.Step(np.float32(0.03), every=1.5, factor=0.5)),
    fm.SGD(fm.schedules.Exponential(0.03, final=0.001, epochs=5), momentum=0.8, nesterov=True),
    fm.Adam(fm.schedules.Cosine(0.03, epochs=5, warmup=1, final=0.01), betas=(0.8, 0.9), weight_decay=0.1),
]


def new_trainer(dtype="float32", **options):
    net = random_network([5, 7, 6, 3], activation=["gelu", "tanh"], dtype=dtype)
    defaults = {"batch_size": 8, "dropout": [0.1, 0.2], "l2": 0.01, "clip_norm": 2, "layer_rates": [0.5, 0, 1]}
    return fm.Trainer(net, **defaults | {"seed": 2**70} | options), *random_data(net, 30)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def test_a_network(dtype, tmp_path):
    net = random_network([3, *range(1, len(HIDDEN) + 1), 2], activation=HIDDEN, output="exp", dtype=dtype)
    loaded = reloaded(net, tmp_path)
    assert repr(loaded) == repr(net)
    assert_same_bits(loaded, net)


def test_any_safetensors_reader_finds_the_weights_in_plain_layout(device, path):
    trainer, X, y = new_trainer(device=device)
    trainer.fit(X, y, epochs=1)
    fm.save(trainer.net, path)
    layers = {"weights": trainer.net.weights, "biases": trainer.net.biases}
    np.testing.assert_equal(read(path)[1], {f"layers.{i}.{k}": a for k, v in layers.items() for i, a in enumerate(v)})


def test_the_same_model_gives_the_same_bytes(path):
    contents = set()
    for _ in range(8):
        fm.save(new_trainer()[0], path)
        contents.add(path.read_bytes())
    assert len(contents) == 1


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=["sgd", "momentum", "adam"])
def test_a_checkpoint_resumes_bit_for_bit(optimizer, device, dtype, path):
    trainer, X, y = new_trainer(dtype, optimizer=optimizer, device=device)
    history = trainer.fit(X, y, epochs=5, callbacks=[fm.Checkpoint(path, every=3)])
    loaded = fm.load(path)
    assert (loaded.epochs, repr(loaded)) == (3, repr(trainer))
    assert loaded.fit(X, y, epochs=2).loss == history.loss[3:]
    assert_same_bits(loaded.net, trainer.net)


@pytest.mark.parametrize("objective", OBJECTIVES, ids=objective_id)
def test_a_weighted_stream_carries_on_with_every_loss(objective, tmp_path):
    net = random_network([4, 5, 2], output=objective[0])
    trainer, (X, y) = fm.Trainer(net, loss=objective[1], batch_size=4), random_data(net, 10, objective[1])
    trainer.partial_fit(X, y, sample_weight=np.arange(10))
    loaded = reloaded(trainer, tmp_path)
    assert loaded.partial_fit(X, y) == trainer.partial_fit(X, y)
    assert_same_bits(loaded.net, net)


def test_the_format_leaves_no_setting_out():
    assert {"net", "seed", *trainer_file.ARGUMENTS} == set(inspect.signature(fm.Trainer).parameters)
    built_in = {fm.Adam, fm.SGD, *fm.losses.BY_NAME.values(), *(getattr(fm.schedules, n) for n in fm.schedules.__all__)}
    expected = {cls: tuple(field.name for field in fields(cls)) for cls in built_in - {fm.schedules.Schedule}}
    assert dict(values.SETTINGS.values()) == expected


def test_a_trainer_from_a_gpu_loads_without_one(machine, path):
    trainer, X, y = new_trainer(device="cuda")
    trainer.fit(X, y, epochs=1, callbacks=[fm.Checkpoint(path)])
    trainer.device = "cpu"
    trainer.fit(X, y, epochs=1)
    machine.driver_status = 35
    open_gpu.cache_clear()
    with pytest.raises(fm.DeviceError, match="no NVIDIA driver"):
        fm.load(path).fit(X, y, epochs=1)
    loaded = fm.load(path, device="cpu")
    loaded.fit(X, y, epochs=1)
    assert_same_bits(loaded.net, trainer.net)


def test_functions_are_named_and_passed_again(path):
    def my_loss(raw, y):
        return (raw**2).sum(axis=1), 2 * raw

    class MySchedule(fm.schedules.Step):
        pass

    rate = MySchedule(0.01, every=1)
    trainer, X, y = new_trainer(loss=my_loss, optimizer=fm.Adam(rate, epsilon=1e-3))
    trainer.fit(X, y, epochs=3, callbacks=[fm.Checkpoint(path, every=2)])
    with pytest.raises(fm.ArgumentError, match=r"loss \(it was 'my_loss'\) and learning_rate \(it was 'MySchedule'\)"):
        fm.load(path)
    with pytest.raises(fm.ArgumentError, match="lacks learning_rate"):
        fm.load(path, loss=my_loss)
    with pytest.raises(fm.ArgumentError, match=r"^loss must be"):  # and the file is not blamed
        fm.load(path, loss="poisson", learning_rate=rate)
    with pytest.raises(fm.ArgumentError, match="but no los"):
        fm.load(path, los=my_loss)
    loaded = fm.load(path, loss=my_loss, learning_rate=rate)
    loaded.fit(X, y, epochs=1)
    assert_same_bits(loaded.net, trainer.net)


def test_what_cannot_be_stored_is_named_and_nothing_is_written(path):
    class Network(fm.Network):
        pass

    @dataclass(frozen=True)
    class MyAdam(fm.Adam):
        pass

    net = fm.Network([2, 2])
    for model, message in [
        (Network([2, 2]), "'Network', a subclass of Network"),
        (fm.Trainer(Network([2, 2])), "a subclass of Network"),
        (fm.Trainer(net, optimizer=MyAdam()), "optimizer cannot be stored .* 'MyAdam'"),
        ([net], "not 'list'"),
    ]:
        with pytest.raises(fm.ArgumentError, match=message):
            fm.save(model, path)
    with pytest.raises(fm.ArgumentError, match="path must be"):
        fm.save(path, net)
    assert not list(path.parent.iterdir())


@pytest.mark.parametrize(
    "value",
    [
        [None, True, 1, 1.0, -0.0, 5e-324, 2**53 + 1, -(10**30), np.nan, np.inf, -np.inf, "", "é\0\n\ud800", b"\xff"],
        {"$tensor": "x", "a.b": np.ones(1), "a": {"b": np.zeros(1)}, 1: (), None: {}, (1, "1"): [()]},
        [np.float32(0.1), np.uint64(2**64 - 1), np.True_, np.str_("é"), np.datetime64("2020-02-29T01", "ns")],
        [datetime.date(2020, 2, 29), datetime.datetime(2020, 1, 1, 0, 0, 0, 1), datetime.timedelta(-1, 2, 3)],
        [np.arange(6.0).reshape(2, 3).T, np.arange(9)[::-2], np.empty((0, 2), np.float16), np.array(1.5)],
        [np.array([["a", "😀😀"]]), np.array([b"", b"\xff"]), np.array([10**30, "a"], object), np.array([], "U3")],
        [
            pd.Interval(0, 1),
            pd.Interval(-np.inf, np.float32(0.5), "left"),
            *pd.interval_range(pd.Timedelta(1), periods=2),
        ],
        [pd.Interval(pd.Timestamp("2020-02-29"), pd.Timestamp("2021-01-01 00:00:00.000000001"), "neither")],
    ],
)
def test_values_keep_their_types(value, path):
    atomic.write(path, container.pack(*values.encode({"value": value})))
    text, tensors = container.unpack(path)
    assert repr(values.decode(json.loads(text), tensors)["value"]) == repr(value)


def test_an_overflowed_model_does_not_replace_a_checkpoint(path):
    def overflow(trainer, history):
        if len(history.loss) == 2:
            trainer.optimizer = fm.SGD(1e300)

    trainer, X, y = new_trainer(optimizer=fm.SGD(), batch_size=None)
    with pytest.raises(fm.DivergenceError):
        trainer.fit(X, y, epochs=3, callbacks=[fm.Checkpoint(path), overflow])
    assert fm.load(path).epochs == 2


def test_a_checkpoints_path_is_settled_before_the_fit(tmp_path, monkeypatch):
    for path in (tmp_path / "missing" / "model", tmp_path):
        with pytest.raises(fm.ArgumentError, match="a file in a folder that exists"):
            fm.Checkpoint(path)
    monkeypatch.chdir(tmp_path)
    checkpoint, (trainer, X, y) = fm.Checkpoint("model"), new_trainer()
    monkeypatch.chdir(tmp_path.parent)
    trainer.fit(X, y, epochs=1, callbacks=[checkpoint])
    assert fm.load(tmp_path / "model").epochs == 1


@posix
def test_a_full_disk_leaves_the_old_file(path):
    fm.save(fm.Network([2, 2]), path)
    old = path.read_bytes()
    code = f"""
        import resource, safetensors.numpy
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        fm.save(fm.Network([100, 100]), {str(path)!r})
    """
    assert run_python(code, check=False).stderr.strip().endswith(f"{os.strerror(errno.EFBIG)}: {str(path)!r}")
    assert (path.read_bytes(), list(path.parent.iterdir())) == (old, [path])


@posix
def test_a_kill_in_the_middle_of_the_write_leaves_the_old_file(path):
    fm.save(fm.Network([2, 2]), path)
    old = path.read_bytes()
    code = f"""
        import resource, safetensors.numpy, signal
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))
        fm.save(fm.Network([100, 100]), {str(path)!r})
    """
    assert run_python(code, check=False).returncode == -signal.SIGXFSZ
    assert path.read_bytes() == old
    assert [part.stat().st_size for part in path.parent.glob(".*.tmp")] == [4096]


@posix
def test_the_content_reaches_the_disk_before_the_name_does(path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor), path.exists())))
    fm.save(fm.Network([2, 2]), path)
    (file, named_then), (folder, named_later) = synced
    assert (file.st_ino, file.st_size, named_then) == (path.stat().st_ino, path.stat().st_size, False)
    assert (folder.st_ino, named_later) == (path.parent.stat().st_ino, True)


@posix
@pytest.mark.parametrize("refusal", [None, errno.ENOTSUP, errno.EIO])
def test_macos_empties_the_drives_cache_where_it_can(refusal, path, monkeypatch):
    calls = []

    def control(descriptor, command):
        calls.append((command, path.exists()))
        if refusal:
            raise OSError(refusal, os.strerror(refusal))

    monkeypatch.setattr(atomic, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setitem(sys.modules, "fcntl", SimpleNamespace(fcntl=control, F_FULLFSYNC="full"))
    if refusal == errno.EIO:
        with pytest.raises(OSError, match=path.name):
            atomic.write(str(path), b"new")
        assert list(path.parent.iterdir()) == []
    else:
        atomic.write(str(path), b"new")
        assert (calls, path.read_bytes()) == ([("full", False), ("full", True)], b"new")


@pytest.mark.skipif(os.name != "nt", reason="elsewhere an open file can be replaced")
def test_windows_waits_a_moment_for_a_reader_of_the_old_file(path, monkeypatch):
    fm.save(fm.Network([2, 2]), path)
    with path.open("rb") as reader:
        monkeypatch.setattr(atomic, "time", SimpleNamespace(sleep=lambda seconds: None))
        with pytest.raises(PermissionError, match=path.name):
            fm.save(fm.Network([2, 3]), path)
        assert (fm.load(path).sizes, list(path.parent.iterdir())) == ((2, 2), [path])
        atomic.time.sleep = lambda seconds: reader.close()
        fm.save(fm.Network([2, 3]), path)
    assert fm.load(path).sizes == (2, 3)


@posix
def test_a_new_file_heeds_the_umask_and_an_old_one_keeps_its_permissions(path):
    umask = os.umask(0o027)
    try:
        fm.save(fm.Network([2, 2]), path)
        assert stat.S_IMODE(path.stat().st_mode) == 0o640
        for mode in (0o600, 0o664):
            path.chmod(mode)
            fm.save(fm.Network([2, 2]), path)
            assert stat.S_IMODE(path.stat().st_mode) == mode
    finally:
        os.umask(umask)


@pytest.mark.skipif(not IS_ROOT, reason="only root can give a file away")
def test_an_old_file_keeps_its_owner_and_group(path):
    path.touch()
    os.chown(path, 1234, 5678)
    fm.save(fm.Network([2, 2]), path)
    assert (path.stat().st_uid, path.stat().st_gid) == (1234, 5678)


@posix
def test_a_groups_permissions_do_not_pass_to_another_group(path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    path.touch()
    path.chmod(0o660)
    monkeypatch.setattr(os, "chown", refuse)
    fm.save(fm.Network([2, 2]), path)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


def test_a_read_only_file_is_not_replaced(path, monkeypatch):
    path.write_text("keep")
    path.chmod(0o444)
    if IS_ROOT:  # to whom nothing is read-only
        monkeypatch.setattr(os, "access", lambda *_: False)
    with pytest.raises(PermissionError, match=path.name):
        fm.save(fm.Network([2, 2]), path)
    assert path.read_text() == "keep"


@posix
def test_a_link_is_followed_and_stays_a_link(path):
    link = path.with_name("latest")
    link.symlink_to(path.name)
    for size in (2, 3):
        fm.save(fm.Network([2, size]), link)
        assert (link.is_symlink(), fm.load(path).sizes) == (True, (2, size))


@posix
def test_only_a_regular_file_is_replaced(path):
    os.mkfifo(path)
    for target in (path, path.parent):
        with pytest.raises(fm.ArgumentError, match="regular file"):
            fm.save(fm.Network([2, 2]), target)
    assert path.is_fifo()


@pytest.mark.parametrize("name", ["modèle 模型", "x" * 255, "😀" * 63], ids=["accents", "long", "wide"])
def test_any_name_will_do(name, tmp_path):
    fm.save(fm.Network([2, 3]), str(tmp_path / name))
    assert (fm.load(tmp_path / name).sizes, os.listdir(tmp_path)) == ((2, 3), [name])


def test_a_missing_file_or_folder_is_named(path):
    for call in (lambda: fm.load(path / "a"), lambda: fm.save(fm.Network([2, 2]), path / "a")):
        with pytest.raises(FileNotFoundError) as caught:
            call()
        assert caught.value.filename == str(path / "a")


def test_other_packages_load_on_first_use(path):
    code = f"""
        import sys
        loaded = lambda: print(*sorted({{"safetensors", "sklearn", "onnx", "torch"}} & set(sys.modules)), end=";")
        loaded()
        fm.save(fm.Trainer(fm.Network([2, 2])), {str(path)!r})
        fm.load({str(path)!r})
        loaded()
    """
    assert run_python(code).stdout == ";safetensors;"


@pytest.mark.parametrize("stack", STACKS)
def test_every_kind_of_layer_is_saved_and_pickled_with_its_training(stack, tmp_path):
    net, X, y = case(*STACKS[stack], "float32", 20)
    trainer = fm.Trainer(net, batch_size=8, seed=0)
    trainer.fit(X, y, epochs=1)
    twins = reloaded(trainer, tmp_path), pickle.loads(pickle.dumps(trainer))
    trainer.fit(X, y, epochs=1)
    for twin in twins:
        twin.fit(X, y, epochs=1)
        assert repr(twin.net) == repr(net)
        np.testing.assert_equal(dict(twin.net.parameters), dict(net.parameters))

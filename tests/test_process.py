"""Living in a process: threads, fork, Ctrl-C, the floating-point mode and the machine's limits."""

import contextlib
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import fusedmlp as fm
import numpy as np
import pytest
from fusedmlp._utils import machine
from support import parameters, posix, random_data, random_network, run_python
from threadpoolctl import threadpool_limits

linux = pytest.mark.skipif(sys.platform != "linux", reason="counts threads through /proc")

SET_UP = """
import os, signal, sys, threading, time
X = np.random.default_rng(0).normal(size=(1024, 256))
y = np.arange(1024) % 2
def fit(n_threads=None, **options):
    trainer = fm.Trainer(fm.Network([256, 256, 2], seed=0), seed=0, n_threads=n_threads)
    return trainer.fit(X, y, **{"epochs": 2} | options).loss
def threads():
    return {int(name) for name in os.listdir("/proc/self/task")}
before = threads() if sys.platform == "linux" else None
"""


def printed(code, **environment):
    return run_python(SET_UP + code, **environment).stdout.split()


@linux
def test_an_explicit_count_is_used_exactly_and_threads_are_reused():
    code = "for n in 1, 5, 2, 5: fit(n); print(len(threads() - before))"
    assert printed(code, OMP_NUM_THREADS="1") == ["0", "4", "4", "4"]


@linux
@pytest.mark.parametrize(
    ("code", "environment"),
    [
        ("", {"OMP_NUM_THREADS": "1"}),
        ("import threadpoolctl; threadpoolctl.threadpool_limits(1)", {}),
        ("os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})", {}),
    ],
)
def test_one_cpu_means_no_extra_thread(code, environment):
    assert printed(f"{code}\nfit(); print(len(threads() - before))", **environment) == ["0"]


@linux
@pytest.mark.skipif(min(len(machine.affinity()), machine.cpu_quota()) < 2, reason="needs two CPUs")
def test_only_work_that_is_worth_it_gets_threads():
    code = "fm.Trainer(fm.Network([4, 16, 2]), batch_size=32).fit(X[:, :4], y, epochs=2); print(threads() == before)"
    assert printed(code + "\nfit(); print(threads() == before)") == ["True", "False"]


@linux
def test_workers_follow_a_change_of_affinity():
    code = """
fit(3)
cpu = {min(os.sched_getaffinity(0))}
os.sched_setaffinity(0, cpu)
fit(3)
print(*(os.sched_getaffinity(thread) == cpu for thread in threads() - before))
"""
    assert printed(code) == ["True", "True"]


@linux
def test_idle_workers_sleep():
    code = """
fit(4)
time.sleep(0.5)
print(*(open(f"/proc/self/task/{thread}/stat").read().split()[2] for thread in threads() - before))
"""
    assert printed(code) == ["S"] * 3


def test_far_more_threads_than_cores_give_the_same_result():
    assert printed("print(fit(64, epochs=5) == fit(1, epochs=5))") == ["True"]


@posix
@pytest.mark.parametrize(
    "meanwhile", ["", "threading.Thread(target=lambda: fit(3, epochs=10**6), daemon=True).start()"]
)
def test_fit_fork_fit(meanwhile):
    code = f"""
expected = fit(3)
{meanwhile}
for _ in range(10):
    if (child := os.fork()) == 0:
        signal.alarm(30)
        os._exit(fit(3) != expected or (before is not None and len(threads()) != 3))
    print(os.waitpid(child, 0)[1])
print(fit(3) == expected)
"""
    assert printed(code) == ["0"] * 10 + ["True"]


@pytest.mark.parametrize("call", ["fit(128)", "fit(None)", "net.predict(X)", "net.gradients(X, y, inputs=False)"])
def test_ctrl_c_ends_a_long_call_and_leaves_a_usable_model(call):
    # Left alone, each call would run for many minutes, far past run_python's limit. bench/ times the delay.
    code = f"""
net = fm.Network([1, 2048, 2048, 2], seed=0)
trainer = fm.Trainer(net, seed=0, n_threads=2)
X, y = np.ones((20_000_000, 1), np.uint8), np.zeros(20_000_000, np.uint8)
def fit(batch_size):
    trainer.batch_size = batch_size
    trainer.fit(X, y, epochs=1)
def interrupt_native_code():
    while sys._current_frames()[threading.main_thread().ident].f_code.co_filename.split(os.sep)[-2:-1] != ["_cpu"]:
        time.sleep(0.01)
    time.sleep(0.3)
    signal.raise_signal(signal.SIGINT)
threading.Thread(target=interrupt_native_code, daemon=True).start()
try:
    {call}
except KeyboardInterrupt:
    print(np.isfinite(trainer.fit(X[:9], y[:9], epochs=1).loss[0]), np.float32(1e-38) / 4 > 0)
"""
    assert printed(code) == ["True", "True"]


def test_the_gil_is_released():
    # With switches all but off, the other thread can run only while native code has let go of the GIL.
    code = """
net, ticks = fm.Network([256, 1024, 1024, 2]), []
net.predict(X[:1])
sys.setswitchinterval(1000)
def tick():
    while True:
        time.sleep(0.0005)
        ticks.append(sys._current_frames()[threading.main_thread().ident].f_code.co_name)
threading.Thread(target=tick, daemon=True).start()
net.predict(X), fm.Trainer(net).fit(X, y, epochs=1)
print(ticks.count("forward") > 1, ticks.count("take") > 1)
"""
    assert printed(code) == ["True", "True"]


def test_python_threads_predict_with_one_model_and_fit_their_own():
    shared = random_network([30, 100, 4])
    X, y = random_data(shared, 500)
    start = threading.Barrier(4)

    def work(seed):
        net = random_network([30, 100, 4], seed=seed)
        fm.Trainer(net, seed=seed, n_threads=seed + 1).fit(X, y, epochs=20)
        return parameters(net).tobytes(), {shared.predict(X[seed:], n_threads=2).tobytes() for _ in range(50)}

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda seed: (start.wait(), work(seed))[1], range(4)))
    assert together == [work(seed) for seed in range(4)]


def keeps_subnormals():
    return bool((np.array([1e-38], np.float32) / 4).view(np.int32)[0])


def test_the_floating_point_mode_is_left_alone(build):
    seen = []

    def loss(raw, y):
        seen.append(keeps_subnormals())
        if len(seen) == 3:
            raise ValueError
        return raw[:, 0], raw

    net = random_network([5, 4, 2])
    X, y = random_data(net, 20)
    for action in (
        lambda: net.predict(X),
        lambda: net.predict(X * np.inf),
        lambda: net.gradients(X, y),
        lambda: fm.Trainer(net).fit(X, y, epochs=1),
        lambda: fm.Trainer(net, optimizer=fm.SGD(1e30)).fit(X, y, epochs=9),
        lambda: fm.Trainer(net, loss=loss, batch_size=1).fit(X, y, epochs=1),
    ):
        with contextlib.suppress(ValueError):
            action()
        assert keeps_subnormals()
    assert seen == [True] * 3


@pytest.mark.parametrize("optimizer", [fm.Adam(betas=(0.9, 0.9)), fm.SGD(momentum=0.9)])
def test_dead_units_leave_no_subnormal_moments(optimizer, build):
    trainer = fm.Trainer(random_network([60, 130, 2]), optimizer=optimizer, batch_size=2, n_threads=2)
    X, y = random_data(trainer.net, 100)
    trainer.fit(X, y, epochs=1)
    trainer.net.biases = [np.full(130, -100), [0, 0]]
    trainer.fit(X, y, epochs=20)
    for moment in trainer._state.learner.get_state().moments:
        sizes = abs(moment["0.weights"])
        assert not ((sizes > 0) & (sizes < np.finfo(np.float32).tiny)).any()
        assert sizes.max() < 1e-36


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A 64-core machine whose /proc and /sys are the files given."""

    def set_up(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")

    monkeypatch.setattr(machine, "_ROOT", tmp_path)
    monkeypatch.setattr(machine, "affinity", lambda: set(range(64)))
    monkeypatch.setattr(machine, "cpu_quota", machine.cpu_quota.__wrapped__)
    monkeypatch.setattr(machine, "memory_limit", machine.memory_limit.__wrapped__)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    return set_up


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("", {}, 64),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "100000 100000"}, 1),
        ("0::/", {"cpu.max": "5000 100000"}, 1),
        ("0::/a/b", {"a/cpu.max": "250000 100000", "a/b/cpu.max": "800000 100000"}, 2),
        ("3:cpu,cpuacct:/docker/f00", {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ("3:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64),
    ],
)
def test_container_quotas(host, groups, files, expected):
    host({"proc/self/cgroup": groups} | {f"sys/fs/cgroup/{name}": text for name, text in files.items()})
    assert machine.allowed_threads() == expected


@pytest.mark.parametrize(("value", "expected"), [("3", 3), (" 4,2", 4), ("100", 64), ("", 64), ("0", 64), ("all", 64)])
def test_omp_num_threads(host, monkeypatch, value, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert machine.allowed_threads() == expected


@pytest.mark.parametrize("user_api", [None, "blas"])
def test_threadpoolctl_limits_hold_within_their_block(host, monkeypatch, user_api):
    with threadpool_limits(3, user_api):
        with threadpool_limits(1, user_api):
            assert machine.allowed_threads() == 1
        assert machine.allowed_threads() == 3
    monkeypatch.setattr(machine, "affinity", lambda: set(range(100)))
    assert machine.allowed_threads() == 100


def test_a_containers_memory_limit_stops_what_would_not_fit(host):
    host({"proc/self/cgroup": "0::/", "sys/fs/cgroup/memory.max": str(100 << 20)})
    trainer = fm.Trainer(fm.Network([3000, 3000]))
    with pytest.raises(MemoryError, match="Training a network"):
        trainer.fit(np.ones((1, 3000)), [0], epochs=1)
    with pytest.raises(MemoryError, match="A network"):
        fm.Network([6000, 6000])

import signal
import zlib
from itertools import combinations

import gpus
import hypothesis
import pytest
from fusedmlp._cpu import isa

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.function_scoped_fixture, hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")
# A shell's background job starts out ignoring Ctrl-C, and the tests that send it would wait for ever.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    """Thin out the cases of the emulator, which is slow. The CPU's builds and a real GPU take every combination.

    The forced paths run in float64 only in the tests that have no other type. Of the rest, a case runs only if it
    brings together two of a test's arguments that no earlier case has. A path and a float type count as one argument.
    """
    covered = set()

    def is_needed(item):
        case = dict(item.callspec.params) if hasattr(item, "callspec") else {}
        kind, _, path = str(case.pop("device", None)).partition("_")
        if kind != "emulator":
            return True
        dtype = case.pop("dtype", None)
        arguments = [(path, dtype), *((name, id(value)) for name, value in case.items())]
        pairs = {(item.function, *pair) for pair in combinations(arguments, min(len(arguments), 2))}
        if (path != "planned" and dtype == "float64") or pairs <= covered:
            return False
        covered.update(pairs)
        return True

    shuffled = sorted(items, key=lambda item: zlib.crc32(item.nodeid.encode()))  # In order, more would be needed.
    needed = set(filter(is_needed, shuffled))
    items[:] = [item for item in items if item in needed]


@pytest.fixture(params=isa.runnable())
def build(request, monkeypatch):
    """Each build of the engine that this CPU runs. Networks made in the test use it."""
    monkeypatch.setattr(isa, "selected", request.param)
    return request.param


@pytest.fixture(params=gpus.backends())
def device(request, monkeypatch):
    """Every backend, as a `device` argument: each build for the CPU, and each path of the kernels on each GPU."""
    if request.param in isa.runnable():
        monkeypatch.setattr(isa, "selected", request.param)
        yield "cpu"
        return
    kind, _, path = request.param.partition("_")
    with gpus.using(kind, monkeypatch):
        gpus.force(path, monkeypatch)
        yield "cuda"


@pytest.fixture(params=gpus.KINDS)
def cupy(request, monkeypatch):
    """The emulator's stand-in for CuPy, and CuPy itself if there is a GPU. In the test, "cuda" means that one."""
    with gpus.using(request.param, monkeypatch) as module:
        yield module


@pytest.fixture
def machine(monkeypatch):
    """The emulator's GPUs, for tests that change them or watch what they are asked to do."""
    with gpus.using("emulator", monkeypatch) as module:
        yield module.machine


@pytest.fixture
def tiny_effort(monkeypatch):
    """Let the tabular estimators take `effort="tiny"`."""
    from fusedmlp._tabular.efforts import EFFORTS
    from raw_tables import tiny

    monkeypatch.setitem(EFFORTS, "tiny", tiny(15, 60))


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    return request.param

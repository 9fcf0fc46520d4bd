"""Options, and the bridge from alternating rounds to pytest-benchmark, which knows one library at a time."""

import shutil
import subprocess
import sys
from dataclasses import replace
from importlib import metadata
from pathlib import Path

import pytest
from arena import Arena
from cases import ADULT, GAUSSIAN
from fusedmlp._cpu import isa
from libraries import OURS
from training_data import DEBIAN_FASHION

VERSIONED = ("fusedmlp", "numpy", "scikit-learn", "torch", "jax", "onnxruntime", "pandas", "polars", "catboost")


class ReplayClock:
    """A timer that moves only when told to, by the seconds that a worker measured."""

    __name__ = "the workers' perf_counter"

    def __init__(self) -> None:
        self.now = 0.0

    def __call__(self) -> float:
        """Return the time."""
        return self.now


CLOCK = ReplayClock()


def pytest_addoption(parser):
    parser.addoption("--rounds", type=int, default=sys.maxsize, help="the most rounds of any contest")
    parser.addoption("--peer", action="append", help="run only this peer, such as JAX; it can be given again")
    parser.addoption("--fashion", type=Path, default=DEBIAN_FASHION, help="the folder of Fashion-MNIST's four files")
    parser.addoption("--base", help="the Python of another build of fusedmlp, to compare with")
    parser.addoption("--tables", type=Path, help="a folder of tables: see tables.py")
    parser.addoption("--models", type=Path, help="a folder that keeps test_tabular_prediction's models between runs")
    parser.addoption("--split", choices=["thirds", "four_fifths"], default="thirds", help="for test_tabular.py")


def pytest_configure(config):
    # As an error, its warning that no benchmark has run would hide the failures that say why.
    config.addinivalue_line("filterwarnings", "default::pytest_benchmark.logger.PytestBenchmarkWarning")


def pytest_generate_tests(metafunc):
    if "table" in metafunc.fixturenames:
        import tables  # It needs pandas, which the other benchmarks do not.

        folder = metafunc.config.getoption("tables")
        skipped = pytest.param(None, marks=pytest.mark.skip("no folder of tables was named"), id="none")
        listed = [pytest.param(entry, id=entry["name"]) for entry in tables.index(folder)] if folder else [skipped]
        metafunc.parametrize("table", listed)


def pytest_collection_modifyitems(items):
    for item in items:
        item.add_marker(pytest.mark.benchmark(timer=CLOCK))


def pytest_benchmark_update_machine_info(machine_info):
    installed = {distribution.name: distribution.version for distribution in metadata.distributions()}
    machine_info["versions"] = {name: installed[name] for name in VERSIONED if name in installed}
    machine_info["instruction_set"] = isa.selected
    if shutil.which("nvidia-smi"):
        names = subprocess.run(
            ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], capture_output=True, text=True
        )
        machine_info["gpu"] = names.stdout.partition("\n")[0]


@pytest.fixture(scope="session")
def arena(pytestconfig):
    arena = Arena({"base": pytestconfig.getoption("base") or sys.executable})
    yield arena
    arena.close()


@pytest.fixture(scope="session")
def with_data(pytestconfig):
    """Tell a case the folder of its real data, or skip the test if that is absent."""

    def locate(case):
        if case.data_name == GAUSSIAN:
            return case
        if case.data_name == ADULT:
            import tables

            folder = pytestconfig.getoption("tables")
            if not folder or all(entry["name"] != "adult" for entry in tables.index(folder)):
                pytest.skip("adult is absent: name a folder of tables that has it, with TABLES= or --tables=")
        elif not ((folder := pytestconfig.getoption("fashion")) / "train-images-idx3-ubyte.gz").exists():
            pytest.skip(
                f"Fashion-MNIST is not in {folder}: install Debian's dataset-fashion-mnist, "
                "or name its folder with FASHION= or --fashion="
            )
        return replace(case, folder=folder)

    return locate


@pytest.fixture(scope="session")
def contest(arena, pytestconfig):
    """Hold a contest for the first test that asks, and give each test its own entry's timing."""
    held, peers = {}, pytestconfig.getoption("peer")

    def timing_of(name, label, entries, rounds, seconds, with_peers=True):
        if with_peers and peers:
            entries = {label: entry for label, entry in entries.items() if label in (OURS, *peers)}
        if label not in entries:
            pytest.skip("--peer leaves this library out")
        if name not in held:
            rounds = min(rounds, pytestconfig.getoption("rounds"))
            held[name] = arena.contest(entries, rounds, seconds, OURS if with_peers else None)
        if isinstance(outcome := held[name][label], Exception):
            raise outcome
        return outcome

    return timing_of


@pytest.fixture
def record(benchmark):
    """Hand pytest-benchmark some rounds' seconds, and what the report needs to know of them."""

    def record(group, label, seconds, **info):
        remaining = iter(seconds)

        def one_round():
            CLOCK.now += next(remaining)

        benchmark.group = group
        benchmark.extra_info.update(label=label, **info)
        benchmark.pedantic(one_round, rounds=len(seconds))

    return record

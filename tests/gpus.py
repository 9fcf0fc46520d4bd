"""What "cuda" means in a test: the emulator or the hardware, on the plan's own path or a forced one."""

import os
import sys
import warnings
from contextlib import contextmanager

import pytest
from emulator import fake_cublas, fake_cupy
from fusedmlp._cpu import isa
from fusedmlp._cuda import cublas, gpu, plan
from fusedmlp._errors import DeviceError


def has_hardware():
    with warnings.catch_warnings(action="ignore"):  # CuPy warns about a missing toolkit
        try:
            gpu.open_gpu(0)
        except DeviceError:
            return False
    return True


KINDS = ["emulator"] + ["hardware"] * has_hardware()

# Small networks would all take the narrow kernel, so these move the plan's thresholds.
PATHS = {
    "planned": {},
    "small_tiles": {"_MOST_NARROW_WIDTH": 0},
    "large_tiles": {"_MOST_NARROW_WIDTH": 0, "_LEAST_LARGE_TILES": 0},
    "cublas": {"_MOST_NARROW_WIDTH": 0, "_LEAST_CUBLAS_PRODUCT": 0},
}


def backends(paths=PATHS):
    """Parameters for the `device` fixture: each build for the CPU, and these paths on each kind of GPU."""
    return [*isa.runnable(), *(f"{kind}_{path}" for kind in KINDS for path in paths)]


def force(path, monkeypatch):
    for name, value in PATHS[path].items():
        monkeypatch.setattr(plan, name, value)


@contextmanager
def using(kind, monkeypatch):
    """Yield the module that the library will take for CuPy."""
    if kind == "emulator":
        if sys.platform != "linux":
            pytest.skip("the emulator needs Linux")
        monkeypatch.setattr(fake_cupy, "machine", fake_cupy.Machine())
        monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
        monkeypatch.setattr(cublas, "load_library", lambda: fake_cublas)
        monkeypatch.setattr(plan, "CUBLAS_SCRATCH_BYTES", 256)  # The emulator fills all that it allocates.
    gpu.open_gpu.cache_clear()
    try:
        yield sys.modules["cupy"]
    finally:
        gpu.open_gpu.cache_clear()
        if kind == "hardware":
            leave_if_broken(sys.modules["cupy"])


def leave_if_broken(cupy):
    """After an illegal address every call in the process fails, and would bury the one test that shows the cause."""
    try:
        cupy.cuda.runtime.deviceSynchronize()
    except cupy.cuda.runtime.CUDARuntimeError as error:
        if "PYTEST_XDIST_WORKER" in os.environ:
            os._exit(1)  # The failure has been reported, and xdist starts another worker.
        pytest.exit(f"This process can no longer use the GPU: {error}", returncode=1)

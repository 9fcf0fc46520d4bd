"""A report of how the library will run here."""

import platform

import numpy as np

from fusedmlp._cpu import isa
from fusedmlp._errors import DeviceError
from fusedmlp._native import runtime
from fusedmlp._utils import machine
from fusedmlp._version import __version__


def show_config() -> None:
    """Print the versions, the instruction set, the threads allowed, and the GPUs or why there are none."""
    print(
        f"fusedmlp {__version__} (Python {platform.python_version()}, NumPy {np.__version__}, {platform.machine()})\n"
        f"instruction set: {isa.selected} (this CPU runs {', '.join(runtime.cpu_instruction_sets())})\n"
        f"threads: {machine.allowed_threads()} allowed\n"
        f"CUDA: {_describe_cuda()}"
    )


def _describe_cuda() -> str:
    from fusedmlp._cuda.gpu import find_gpus, open_gpu

    try:
        cupy, count = find_gpus()
    except DeviceError as error:
        return f"unavailable. {error}"
    gpus = (f"\n  cuda:{g.index}: {g.name}, {g.memory_bytes / 2**30:,.1f} GiB" for g in map(open_gpu, range(count)))
    return f"CuPy {cupy.__version__}{''.join(gpus)}"

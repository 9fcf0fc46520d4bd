"""A report of how the library will run here."""

import platform

import numpy as np

from fusedmlp import _machine
from fusedmlp._cpu import isa
from fusedmlp._native import runtime
from fusedmlp._version import __version__


def show_config() -> None:
    """Print the versions, the instruction set, the threads allowed and the state of CUDA."""
    print(
        f"fusedmlp {__version__} (Python {platform.python_version()}, NumPy {np.__version__}, {platform.machine()})\n"
        f"instruction set: {isa.selected} (this CPU runs {', '.join(runtime.cpu_instruction_sets())})\n"
        f"threads: {_machine.allowed_threads()} allowed\n"
        "CUDA: not supported by this version"
    )

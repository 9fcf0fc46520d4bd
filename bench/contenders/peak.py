"""The machine's float32 multiply-add peak, on every core at once."""

import ctypes
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

_ROUNDS = 10_000_000


@cache
def _multiply_add() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, "peak.so"), Path(__file__).with_suffix(".c")
        flags = ["-O3", "-march=native", "-ffp-contract=fast", "-shared", "-fPIC"]
        subprocess.run(["cc", *flags, source, "-o", library], check=True)
        function = ctypes.CDLL(str(library)).multiply_add
    function.argtypes = [ctypes.c_long, ctypes.c_float, ctypes.POINTER(ctypes.c_float)]
    function.restype = ctypes.c_double
    return function


def flops() -> Callable[[], float]:
    """Return a function that measures the operations a second, summed over the cores."""
    cores, multiply_add = os.sched_getaffinity(0), _multiply_add()

    def on_core(core: int) -> float:
        os.sched_setaffinity(0, {core})  # of this thread
        start = time.perf_counter()
        return multiply_add(_ROUNDS, 0.5, ctypes.c_float()) / (time.perf_counter() - start)

    def measure() -> float:
        with ThreadPoolExecutor(len(cores)) as pool:
            return sum(pool.map(on_core, cores))

    return measure

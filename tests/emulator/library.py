"""Compiles CUDA source for the CPU, and launches its kernels."""

import ctypes
import hashlib
import os
import platform
import re
import subprocess
from functools import cache
from pathlib import Path

from fusedmlp._native import runtime

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
COMPILER = [os.environ.get("CXX", "g++"), "-std=c++17", "-x", "c++"]
FLAGS = [
    *("-O2", "-shared", "-fPIC", "-Wl,-Bsymbolic", f"-I{ROOT / 'csrc'}", "-include", str(HERE / "cuda.h")),
    *("-ffp-contract=off", "-fno-math-errno", "-fno-strict-aliasing", "-fno-gnu-unique"),
    # A GPU faults on a misaligned access.
    *("-fsanitize=alignment,integer-divide-by-zero", "-fsanitize-undefined-trap-on-error"),
    # These would take a jump between fibers for a corrupted stack.
    "-U_FORTIFY_SOURCE",
    *(["-fcf-protection=none"] if platform.machine() == "x86_64" else []),
]


class KernelError(Exception):
    """A kernel did something that is undefined on a GPU."""


class Request(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint * 3),
        ("threads", ctypes.c_int),
        ("shared_bytes", ctypes.c_int),
        ("flushes_subnormals", ctypes.c_int),
        ("skipped_file", ctypes.c_char_p),
        ("skipped_line", ctypes.c_int),
        ("argument_count", ctypes.c_int),
        ("arguments", ctypes.POINTER(ctypes.c_char_p)),
        ("argument_bytes", ctypes.POINTER(ctypes.c_int)),
    )


@cache
def load(code):
    """Compile source that declares `shared`. The result is kept under build/, named for all that went into it."""
    flags = FLAGS + ["-mavx2", "-mfma"] * ("avx2" in runtime.cpu_instruction_sets())
    headers = [path.read_text() for path in (*sorted(HERE.glob("*.h")), ROOT / "csrc/runtime/platform.h")]
    digest = hashlib.sha256(repr([code, headers, COMPILER, flags]).encode()).hexdigest()[:20]
    path = ROOT / "build/emulator" / f"{digest}.so"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        exports = "\nDEFINE_SHARED" + "".join(f"\nEMULATE({name})" for name in kernel_names(code))
        unfinished = path.with_suffix(f".{os.getpid()}")
        subprocess.run([*COMPILER, *flags, "-", "-o", unfinished], input=code + exports, text=True, check=True)
        unfinished.rename(path)
    return ctypes.PyDLL(str(path))  # which keeps the GIL, so that one kernel runs at a time


def kernel_names(code):
    expanded = subprocess.run([*COMPILER, "-E", "-"], input=code, text=True, check=True, capture_output=True).stdout
    return re.findall(r"__global__ void (?:__launch_bounds__\(.*?\) )?(\w+)\(", expanded)


def launch(library, name, grid, threads, shared_bytes, arguments, flushes_subnormals=False, skipped_barrier=("", 0)):
    """Run a kernel on arguments given as bytes."""
    count = len(arguments)
    pointers, sizes = (ctypes.c_char_p * count)(*arguments), (ctypes.c_int * count)(*map(len, arguments))
    file, line = skipped_barrier
    request = Request(grid, threads, shared_bytes, flushes_subnormals, file.encode(), line, count, pointers, sizes)
    function = getattr(library, f"emulate_{name}")
    function.restype = ctypes.c_char_p
    if failure := function(ctypes.byref(request)):
        raise KernelError(f"{name}: {failure.decode()}")

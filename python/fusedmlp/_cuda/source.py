"""The kernels' source, and the constants, codes and structs that it declares."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from fusedmlp._native import runtime
from fusedmlp._utils.typing import Array

FOLDER = Path(runtime.__file__).with_name("cuda")
FILES = (
    "real.cuh",
    "coefficients.h",
    "arguments.cuh",
    "block.cuh",
    "activations.cuh",
    "losses.cuh",
    "epilogues.cuh",
    "optimizers.cuh",
    "product.cuh",
    "layers.cu",
    "rows.cu",
    "tangents.cu",
    "narrow.cu",
    "update.cu",
    "input_layers.cu",
    "arrays.cu",
)
# Without contraction every rounding is one that the source spells out, as on the CPU.
OPTIONS = ("--std=c++17", "--fmad=false")

_DECLARATIONS = re.sub(r"//.*", "", (FOLDER / "arguments.cuh").read_text())
_SCALARS = {"int": "i4", "long long": "i8", "unsigned long long": "u8", "double": "f8"}

CONSTANTS = {name: int(value) for name, value in re.findall(r"constexpr int (\w+) = (\d+);", _DECLARATIONS)}
THREADS = CONSTANTS["THREADS"]
# Such as CODES["Activation"]["relu"].
CODES = {
    name: {member.lower(): code for code, member in enumerate(re.findall(r"\w+", members))}
    for name, members in re.findall(r"enum (\w+) \{(.*?)\}", _DECLARATIONS, re.DOTALL)
}


@cache
def text(dtype: np.dtype[Any]) -> str:
    """Return all the kernels for one float type, as one translation unit."""
    files = (f'#line 1 "{name}"\n{(FOLDER / name).read_text()}' for name in FILES)
    return f"#define FM_FLOAT64 {int(dtype == np.float64)}\n" + "".join(files).replace("#pragma once", "")


@cache
def structs(dtype: np.dtype[Any]) -> dict[str, np.dtype[np.void]]:
    """Return each struct's layout for one float type. A pointer is a uint64."""
    known: dict[str, Any] = {**_SCALARS, **dict.fromkeys(CODES, "i4"), "real": dtype}
    layouts = {}
    for name, body in re.findall(r"struct (\w+) \{(.*?)\}", _DECLARATIONS, re.DOTALL):
        members = re.findall(r"(\S.*) (\w+);", body)
        fields = [(member, "u8" if kind.endswith("*") else known[kind]) for kind, member in members]
        known[name] = layouts[name] = np.dtype(fields, align=True)
    return layouts


def fill(struct: Array, **members: Any) -> Array:
    """Set some members of an array of structs, and return it."""
    for name, value in members.items():
        struct[name] = value
    return struct


def new(name: str, dtype: np.dtype[Any], count: int = 1, /, **members: Any) -> Array:
    """Return an array of structs, whose other members are zero."""
    return fill(np.zeros(count, structs(dtype)[name]), **members)

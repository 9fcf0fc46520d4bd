"""Choosing the build of the engine that suits this CPU."""

import importlib
import importlib.util
import os
from functools import cache
from typing import Any

from fusedmlp._native import runtime

TEST_BUILD = "avx512_geometry"  # AVX-512's widths and tiles from the portable header; not in wheels


def runnable() -> list[str]:
    """Return the builds that are installed and that this CPU can run, fastest first."""
    has_test_build = importlib.util.find_spec(f"fusedmlp._native.{TEST_BUILD}_float32") is not None
    return runtime.cpu_instruction_sets() + [TEST_BUILD] * has_test_build


def _choose() -> str:
    forced = os.environ.get("FUSEDMLP_ISA", "").strip().lower()
    if not forced:
        return runtime.cpu_instruction_sets()[0]
    if forced not in runnable():
        options = ", ".join(runtime.cpu_instruction_sets())
        raise RuntimeError(
            f"FUSEDMLP_ISA is {forced!r}, which is no build that runs here. Unset it, or use: {options}."
        )
    return forced


# Replicas keep the build that they were made with, since their parameters are in its layout.
selected = _choose()


@cache
def engine(build: str, dtype: Any) -> Any:
    """Import one build of the engine. `_native/engine.pyi` describes it."""
    return importlib.import_module(f"fusedmlp._native.{build}_{dtype.name}")

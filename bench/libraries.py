"""Who competes, by the names that the report uses."""

import math

from arena import Entry, Timing
from cases import Case

OURS = "fusedmlp"
OURS_ON_GPU = f"{OURS}, GPU"
OURS_WITH_TF32 = f"{OURS} with TF32, GPU"

# The module in `contenders`, and its options.
ON_CPU = {
    OURS: ("ours", {}),
    "JAX": ("jax_scan", {}),
    "JAX on one core": ("jax_scan", {}),  # which it finds from the affinity; small networks can be faster so
    "PyTorch": ("pytorch", {}),
    "PyTorch compiled": ("pytorch", {"mode": "compiled"}),
    "scikit-learn": ("scikit_learn", {}),
    "ONNX Runtime": ("onnx_runtime", {}),
}
ON_GPU = {
    OURS_ON_GPU: ("ours", {"device": "cuda"}),
    OURS_WITH_TF32: ("ours", {"device": "cuda", "tf32": True}),
    "JAX, GPU": ("jax_scan", {"device": "cuda"}),
    "JAX with TF32, GPU": ("jax_scan", {"device": "cuda", "tf32": True}),
    "PyTorch, GPU": ("pytorch", {"device": "cuda"}),
    "PyTorch with graphs, GPU": ("pytorch", {"device": "cuda", "mode": "graph"}),
    "PyTorch with graphs and TF32, GPU": ("pytorch", {"device": "cuda", "mode": "graph", "tf32": True}),
}
TRAINERS = [label for label in ON_CPU if label != "ONNX Runtime"]
COMPILED = "PyTorch compiled"  # It takes seconds to compile each shape, so it runs only on the typical networks.


def entry(label: str, function: str, case: Case) -> Entry:
    """Return a library's entry for one of its module's functions, such as "train" or "predict"."""
    module, options = (ON_CPU | ON_GPU)[label]
    return Entry(label, f"{module}.{function}", {"case": case} | options)


def assert_learnt(timing: Timing, case: Case | None = None) -> None:
    """Check that a timed training's loss fell, or else is below chance's: a warm network's may have levelled off."""
    assert timing.results[-1] < max(timing.first_result, math.log(case.sizes[-1]) if case else 0)

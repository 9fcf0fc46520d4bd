"""Who competes, by the names that the report uses."""

from arena import Entry, Timing
from cases import Case

OURS = "fusedmlp"
PEAK = Entry("peak", "peak.flops")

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
    f"{OURS}, GPU": ("ours", {"device": "cuda"}),
    "JAX, GPU": ("jax_scan", {"device": "cuda"}),
    "PyTorch, GPU": ("pytorch", {"device": "cuda"}),
    "PyTorch with graphs, GPU": ("pytorch", {"device": "cuda", "mode": "graph"}),
}
TRAINERS = [label for label in ON_CPU if label != "ONNX Runtime"]


def entry(label: str, work: str, case: Case, **options: object) -> Entry:
    """Return a library's entry for "train" or "predict"."""
    module, own = (ON_CPU | ON_GPU)[label]
    return Entry(label, f"{module}.{work}", {"case": case} | own | options)


def assert_learnt(timing: Timing) -> None:
    """Check that a timed training's loss fell."""
    assert timing.results[-1] < timing.first_result

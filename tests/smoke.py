"""The first thing to run on a GPU. It goes from the simplest call to whole fits, and stops at the first failure.

Run it with CUDA_LAUNCH_BLOCKING=1, so that a launch reports its own fault, where otherwise some later call would.
"""

import faulthandler
import sys
import time
import traceback
from functools import partial

import fusedmlp as fm
import gpus
import numpy as np
import pytest
import small_case
from emulator import library
from fusedmlp._cuda import feed, source
from fusedmlp._cuda.cublas import Gemm
from fusedmlp._cuda.gpu import Launch, open_gpu
from support import assert_close, parameters, random_data, random_network
from test_cuda_steps import lively_trainer, train_together

STEP_SECONDS = 90  # after which a step counts as hung


def load_kernels(dtype):
    gpu = open_gpu(0)
    with gpu.active():
        module = gpu.compile(np.dtype(dtype))
        for name in library.kernel_names(source.text(np.dtype(dtype))):
            kernel = module.get_function(name)
            print(f"  {name}: {kernel.num_regs} registers, {kernel.shared_size_bytes} static shared bytes")


def launch_one_kernel():
    x = np.arange(-500, 500, dtype=np.float32)
    np.testing.assert_array_equal(fm.kernels.relu(x, device="cuda"), np.maximum(x, 0))


def run_small_case(path, dtype):
    with pytest.MonkeyPatch.context() as monkeypatch:
        gpus.force(path, monkeypatch)
        small_case.run(sys.modules["cupy"], dtype)


def replay_graphs(is_streamed=False, path="planned"):
    trainers = [fm.Trainer(random_network([7, 19, 3]), batch_size=2, seed=0, device=each) for each in ("cuda", "cpu")]
    X, y = random_data(trainers[0].net, 141)
    with pytest.MonkeyPatch.context() as monkeypatch:
        gpus.force(path, monkeypatch)
        if is_streamed:
            monkeypatch.setattr(feed, "_MOST_OF_FREE_MEMORY", 0)
        assert_close(*(trainer.fit(X, y, epochs=3).loss for trainer in trainers), "float32")
    assert_close(*(parameters(trainer.net) for trainer in trainers), "float32", roundings=1000)


def replay_graphs_on_another_stream():
    cuda = sys.modules["cupy"].cuda
    previous, stream = cuda.get_current_stream(), cuda.Stream(non_blocking=True).use()
    replay_graphs(is_streamed=True)
    assert cuda.get_current_stream() is stream
    previous.use()


def train_side_by_side():
    groups = [[lively_trainer(batch_size=rows) for rows in (2, 3)] for _ in range(2)]
    for trainers, together in zip(groups, (True, False), strict=True):
        train_together(trainers, (70, 50), (3, 2), together)
    for pair in zip(*groups, strict=True):
        assert_close(*(parameters(trainer.net) for trainer in pair), "float32", roundings=1000)


STEPS = {
    "Open the GPU": partial(open_gpu, 0),
    "Compile and load the float32 kernels": partial(load_kernels, "float32"),
    "Launch one kernel": launch_one_kernel,
    **{f"Predict and train on the path {path!r}": partial(run_small_case, path, "float32") for path in gpus.PATHS},
    "Capture and replay graphs": replay_graphs,
    "Capture and replay cuBLAS": partial(replay_graphs, path="cublas"),
    "Stream the data": partial(replay_graphs, is_streamed=True),
    "Use a stream of the caller's": replay_graphs_on_another_stream,
    "Train networks side by side": train_side_by_side,
    "Predict and train in float64": partial(run_small_case, "planned", "float64"),
}


def describe(error):
    """Print the traceback, and the launch or product that was being made."""
    traceback.print_exception(error, file=sys.stdout)
    while error:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            call = frame.f_locals.get("call")
            if isinstance(call, Launch):
                print(f"The launch: {call}")
            elif isinstance(call, Gemm):
                print(f"The product: {call.transposes}, of shapes {[array.shape for array in call[1:4]]}")
        error = error.__cause__


def main():
    faulthandler.enable()
    for name, step in STEPS.items():
        print(f"{name}...")
        start = time.monotonic()
        faulthandler.dump_traceback_later(STEP_SECONDS, exit=True)
        try:
            step()
        except Exception as error:
            describe(error)
            print(f"FAILED: {name}. For a stray address or wrong numbers, the sanitizer part may name the line.")
            return 1
        print(f"  passed in {time.monotonic() - start:.1f} s")
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""The emulator catches the faults that it is there to catch."""

import fusedmlp as fm
import gpus
import numpy as np
import pytest
import small_case
from emulator import fake_cupy, library
from fusedmlp._cuda import gpu, launches, source
from support import random_data, random_network

BARRIERS = [
    (name, number)
    for name in source.FILES
    for number, line in enumerate((source.FOLDER / name).read_text().splitlines(), 1)
    if "__syncthreads()" in line
]

FAULTY = """
extern __shared__ double shared[];
extern "C" __global__ void write_at(char* memory, long long offset) { *(double*)(memory + offset) = 1; }
extern "C" __global__ void write_shared_at(int index) { shared[index] = 1; }
extern "C" __global__ void wait_if_below(int count) { if (threadIdx.x < count) __syncthreads(); }
extern "C" __global__ void shuffle_if_below(int count, unsigned mask) {
    if (threadIdx.x < count) __shfl_xor_sync(mask, 1.0, 4);
}
"""


def launch(name, *arguments, shared_mem=0):
    fake_cupy.RawKernel(FAULTY, name)((1, 1, 1), (64, 1, 1), arguments, shared_mem=shared_mem)


def train_a_little():
    net = random_network([5, 9, 3])
    fm.Trainer(net, device="cuda").fit(*random_data(net, 20), epochs=1)


def test_the_small_case_passes_and_reaches_every_kernel(machine, dtype):
    small_case.main(dtype)
    launched = {event.detail for event in machine.events if event.kind == "kernel"}
    assert launched == set(library.kernel_names(source.text(np.dtype(dtype))))


@pytest.mark.parametrize("barrier", BARRIERS, ids=lambda barrier: f"{barrier[0]}:{barrier[1]}")
def test_leaving_out_any_barrier_is_caught(barrier, machine, monkeypatch):
    gpus.force("planned" if barrier[0] == "narrow.cu" else "large_tiles", monkeypatch)
    machine.skipped_barrier = barrier
    with pytest.raises((AssertionError, fm.ArgumentError, fm.DivergenceError), match=r"Not equal|not finite|diverged"):
        small_case.run(fake_cupy, "float32")


def test_a_write_past_a_buffer_is_caught(machine, monkeypatch):
    def with_the_hidden_layer_a_row_short(self, shape, dtype):
        return fake_cupy.empty((1, 19, 12) if shape == (1, 20, 12) else shape, dtype)

    monkeypatch.setattr(gpu.Gpu, "empty", with_the_hidden_layer_a_row_short)
    with pytest.raises(library.KernelError, match="propagate_narrow: access out of bounds"):
        train_a_little()


def test_memory_that_has_been_freed_is_caught(machine):
    library.load(FAULTY)  # first, or it might be mapped where the array was
    pointer = np.uint64(fake_cupy.zeros(10, float).data.ptr)
    with pytest.raises(library.KernelError, match="out of bounds"):
        launch("write_at", pointer, np.int64(0))


def test_too_little_shared_memory_is_caught(machine, monkeypatch):
    gpus.force("small_tiles", monkeypatch)
    enough = launches.product_shared_bytes
    monkeypatch.setattr(launches, "product_shared_bytes", lambda *arguments: enough(*arguments) - 32)
    with pytest.raises(library.KernelError, match="forward_small: access out of bounds"):
        train_a_little()


def test_an_argument_of_the_wrong_width_is_caught(machine, monkeypatch):
    def with_python_integers(kernel, grid, shared_bytes, arguments):
        return gpu.Launch(kernel, grid, shared_bytes, tuple(int(a) if type(a) is np.int32 else a for a in arguments))

    monkeypatch.setattr(launches, "Launch", with_python_integers)
    with pytest.raises(library.KernelError, match="propagate_narrow: argument 1 has 8 bytes, but the kernel takes 4"):
        train_a_little()


@pytest.mark.parametrize(("offset", "message"), [(80, "out of bounds"), (-8192, "out of bounds"), (4, "misaligned")])
def test_a_stray_write_is_caught(offset, message, machine):
    array = fake_cupy.zeros(10, float)
    launch("write_at", np.uint64(array.data.ptr), np.int64(72))
    assert array.get().tolist() == [0] * 9 + [1]
    with pytest.raises(library.KernelError, match=message):
        launch("write_at", np.uint64(array.data.ptr), np.int64(offset))


@pytest.mark.parametrize(
    ("kernel", "sound", "faulty", "message"),
    [
        ("write_shared_at", [1], [2], "out of bounds"),
        ("write_shared_at", [1], [1, 1], "2 arguments, but the kernel takes 1"),
        ("wait_if_below", [64], [63], "do not all reach the barrier"),
        ("shuffle_if_below", [8, 0xFF], [7, 0xFF], "do not all reach the shuffle"),
        ("shuffle_if_below", [8, 0xFF], [4, 0xF], "outside its mask"),
    ],
)
def test_other_faults_are_caught(kernel, sound, faulty, message, machine):
    with pytest.raises(library.KernelError, match=message):
        launch(kernel, *np.int32(faulty), shared_mem=16)
    launch(kernel, *np.int32(sound), shared_mem=16)

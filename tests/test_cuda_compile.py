"""The kernels under NVIDIA's own compiler, and the emulator's CuPy beside the real one. Neither needs a driver."""

import ctypes
import inspect
import re
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from emulator import fake_cublas, fake_cupy, library
from fusedmlp._cuda import source
from fusedmlp._cuda.cublas import ARGUMENT_TYPES

with warnings.catch_warnings(action="ignore"):  # CuPy warns about a missing toolkit
    cupy = pytest.importorskip("cupy", reason="CuPy has wheels only for Linux and Windows")
    import nvmath
    from cupy.cuda import nvrtc
    from nvmath.bindings import cublas

CSRC = Path(__file__).parent.parent / "csrc"
ARCHITECTURES = ["sm_75", "sm_80", "sm_90"]
CUPY_OPTIONS = ["-ftz=true", "--device-as-default-execution-space"]  # which RawModule adds to ours


def layout_assertions(dtype):
    """C++ that compiles only if each member is where Python puts it, and as wide."""
    lines = []
    for name, struct in source.structs(dtype).items():
        lines.append(f"static_assert(sizeof({name}) == {struct.itemsize});")
        for member, (kind, offset) in struct.fields.items():
            lines.append(f"static_assert(sizeof({name}::{member}) == {kind.itemsize});")
            lines.append(f"static_assert((unsigned long long)__INTADDR__(&(({name}*)0)->{member}) == {offset});")
    return "\n".join(lines)


def compile_with_nvrtc(dtype, architecture):
    """Return the compiler's log, and its machine code unless it failed."""
    program = nvrtc.createProgram(source.text(dtype) + layout_assertions(dtype), "kernels.cu", [], [])
    try:
        nvrtc.compileProgram(program, [*source.OPTIONS, *CUPY_OPTIONS, f"-arch={architecture}", "--ptxas-options=-v"])
        return nvrtc.getProgramLog(program), nvrtc.getCUBIN(program)
    except nvrtc.NVRTCError:
        return nvrtc.getProgramLog(program), None
    finally:
        nvrtc.destroyProgram(program)


@pytest.fixture(scope="module")
def compiled():
    cases = [(np.dtype(dtype), architecture) for dtype in ("float32", "float64") for architecture in ARCHITECTURES]
    with ThreadPoolExecutor() as pool:
        return dict(zip(cases, pool.map(lambda case: compile_with_nvrtc(*case), cases), strict=True))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_kernel_compiles_and_in_float32_without_spills(architecture, dtype, compiled):
    log, cubin = compiled[np.dtype(dtype), architecture]
    assert cubin, log
    assert "warning" not in log
    usage = dict(re.findall(r"Function properties for (\w+)\n\D*(.*)", log))
    assert set(usage) == set(library.kernel_names(source.text(np.dtype(dtype))))
    if dtype == "float32":
        assert usage == dict.fromkeys(usage, "0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads")
    assert "bytes smem" not in log  # The plans leave room for no static shared memory but the compiler's own.


def test_the_installed_source_is_this_source():
    originals = [*(CSRC / "cuda").iterdir(), CSRC / "kernels/coefficients.h"]
    installed = {name: (source.FOLDER / name).read_text() for name in source.FILES}
    assert installed == {path.name: path.read_text() for path in originals}


def test_cupy_still_adds_the_options_that_are_assumed_here():
    compiler = inspect.getsource(cupy.cuda.compiler)
    assert all(repr(option) in compiler for option in CUPY_OPTIONS)


def members(fake, real, path):
    """Yield the functions and methods of the fake with their originals, which must exist."""
    for name, member in vars(fake).items():
        if name.startswith("_") and name not in ("__call__", "__enter__", "__exit__", "__dlpack_device__"):
            continue
        assert hasattr(real, name), f"CuPy has no {path}.{name}"
        if isinstance(member, type | SimpleNamespace):
            yield from members(member, getattr(real, name), f"{path}.{name}")
        elif inspect.isfunction(member) and not name.startswith("_"):
            yield f"{path}.{name}", member, getattr(real, name)


def parameter_names(function):
    try:
        return list(inspect.signature(function).parameters)
    except ValueError:  # Cython puts the signature on the first line of the docstring.
        inside = re.match(r"[\w.]+\((.*?)\)( ->.*)?$", function.__doc__.splitlines()[0])[1]
        return [part.partition("=")[0].partition(":")[0].split()[-1].lstrip("*") for part in inside.split(",") if part]


def test_the_emulators_errors_are_related_as_cupys_are():
    def errors(cuda):
        drivers = cuda.runtime.CUDARuntimeError, cuda.driver.CUDADriverError
        return *drivers, cuda.memory.OutOfMemoryError, cuda.compiler.CompileException, RuntimeError, MemoryError

    ours, theirs = ([issubclass(a, b) for a in errors(c) for b in errors(c)] for c in (fake_cupy.cuda, cupy.cuda))
    assert ours == theirs


def test_the_emulators_cupy_takes_the_arguments_that_cupy_does():
    public = SimpleNamespace(**{name: getattr(fake_cupy, name) for name in fake_cupy.__all__})
    compared = list(members(public, cupy, "cupy"))
    assert len(compared) >= 20
    for path, fake, real in compared:
        ours, theirs = ([name for name in parameter_names(f) if name != "self"] for f in (fake, real))
        assert ours == theirs[: len(ours)], path


def test_cublas_is_called_with_the_types_and_codes_of_nvidias_own_bindings():
    declarations = Path(cublas.__file__).with_name("cycublas.pxd").read_text()

    def c_type(name):
        if name in ("void*", "cublasHandle_t", "cudaStream_t"):
            return ctypes.c_void_p
        return {"cublasHandle_t*": ctypes.POINTER(ctypes.c_void_p), "size_t": ctypes.c_size_t}.get(name, ctypes.c_int)

    for name, types in ARGUMENT_TYPES.items():
        declared = re.search(rf" {name.removesuffix('_v2')}\((.*?)\)", declarations)[1].split(", ")
        assert types == tuple(c_type(each.split()[-2]) for each in declared)
        assert len(parameter_names(getattr(fake_cublas, name))) == len(types)
    for codes in (fake_cublas.Operation, fake_cublas.ComputeType, fake_cublas.GemmAlgo):
        assert [getattr(cublas, codes.__name__)[code.name] for code in codes] == list(codes)
    assert [nvmath.CudaDataType(code).name for code in fake_cublas.DATA_TYPES] == ["CUDA_R_32F", "CUDA_R_64F"]

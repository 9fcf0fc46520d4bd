"""The instruction sets: their headers, and the choice among them."""

import os
import pickle
import subprocess
from pathlib import Path

import fusedmlp as fm
import pytest
from fusedmlp._cpu import isa
from fusedmlp._native import runtime
from support import assert_all_close, assert_same_bits, posix, random_data, random_network, run_python

HERE = Path(__file__).parent
HEADERS = {
    "avx512": ("avx512.h", 64, "-mavx512f -mavx512dq -mfma"),
    "avx2": ("avx2.h", 32, "-mavx2 -mfma"),
    "portable": ("portable.h", 16, ""),
    isa.TEST_BUILD: ("portable.h", 64, "-DVECTOR_BYTES=64 -DTILE_VECTORS=4"),
}


@posix
@pytest.mark.parametrize("name", HEADERS)
def test_vector_operations_match_scalar_code(name, dtype, tmp_path):
    header, vector_bytes, flags = HEADERS[name]
    if header != "portable.h" and name not in runtime.cpu_instruction_sets():
        pytest.skip(f"this CPU lacks {name}")
    wide = dtype == "float64"
    command = [os.environ.get("CC", "cc"), "-O1", "-Wno-psabi", *flags.split(), f"-I{HERE.parent / 'csrc/simd'}"]
    command += [f'-DFM_SIMD_HEADER="{header}"', f"-DFM_FLOAT64={wide:d}", HERE / "check_simd.c", "-lm"]
    subprocess.run(command, cwd=tmp_path, check=True)
    result = subprocess.run([tmp_path / "a.out"], capture_output=True, text=True)
    assert result.stdout == f"0 failures in {vector_bytes // (8 if wide else 4)} lanes\n"


@pytest.mark.parametrize("name", isa.runnable())
def test_a_build_can_be_forced(name):
    code = "fm.show_config(); fm.Network([2, 2]).predict([[1, 2]]); import sys; print(*sys.modules)"
    output = run_python(code, FUSEDMLP_ISA=name).stdout
    assert f"instruction set: {name} " in output
    assert [word for word in output.split() if word.endswith("_float32")] == [f"fusedmlp._native.{name}_float32"]


def test_the_fastest_build_is_the_default():
    assert f"instruction set: {isa.runnable()[0]} " in run_python("fm.show_config()", FUSEDMLP_ISA="").stdout


def test_an_unknown_build_is_refused():
    result = run_python("", check=False, FUSEDMLP_ISA="sse9")
    assert "FUSEDMLP_ISA is 'sse9', which is no build that runs here" in result.stderr


def test_a_build_that_the_cpu_lacks_is_refused(monkeypatch):
    monkeypatch.setattr(runtime, "cpu_instruction_sets", lambda: ["portable"])
    monkeypatch.setenv("FUSEDMLP_ISA", "avx2")
    with pytest.raises(RuntimeError, match=r"'avx2', which is no build that runs here.*use: portable"):
        isa._choose()


def test_every_module_imports_or_says_that_the_cpu_cannot_run_it():
    code = """
        import importlib, os, pkgutil
        for module in pkgutil.iter_modules([os.path.dirname(fm._native.runtime.__file__)]):
            try:
                importlib.import_module(f"fusedmlp._native.{module.name}")
                print(module.name, "runs")
            except ImportError as error:
                print(module.name, error)
    """
    outcomes = dict(line.split(maxsplit=1) for line in run_python(code).stdout.splitlines())
    assert outcomes.pop("runtime") == outcomes[f"{isa.selected}_float32"] == "runs"
    for module, outcome in outcomes.items():
        name = module.rpartition("_")[0]
        refusal = f"this CPU cannot run the {name} build of fusedmlp's engine"
        assert outcome == ("runs" if name in isa.runnable() else refusal)


def test_training_resumes_under_another_build(build, monkeypatch):
    trainer = fm.Trainer(random_network([20, 70, 3], dtype="float64"), batch_size=16, dropout=0.2, seed=0)
    X, y = random_data(trainer.net, 50)
    trainer.fit(X, y, epochs=2)
    monkeypatch.setattr(isa, "selected", "portable")
    moved = pickle.loads(pickle.dumps(trainer))
    assert_same_bits(moved.net, trainer.net)
    for one in (trainer, moved):
        one.fit(X, y, epochs=2)
    assert_all_close(moved.net.weights, trainer.net.weights, "float64")


def test_importing_loads_numpy_alone():
    loaded = run_python("import sys; print(*(m.partition('.')[0] for m in sys.modules))").stdout.split()
    assert not {"scipy", "tqdm", "sklearn", "pandas", "cupy"} & set(loaded)

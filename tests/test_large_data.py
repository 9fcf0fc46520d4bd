"""The page on large data, and its Parquet example. Each changes its process for good, so it gets a new one."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def output_of(code, folder):
    (folder / "script.py").write_text(code)
    result = subprocess.run([sys.executable, "script.py"], cwd=folder, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_the_pages_code_runs(tmp_path):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/large-data.md").read_text(), re.DOTALL)
    check = "    print(history.validation_loss[-1], search.best_score_, model.score(*read(0)))"
    loss, *scores = map(float, output_of("\n".join([*blocks, check]), tmp_path).split())
    assert loss < 0.1
    assert min(scores) > 0.8


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the cap")
def test_parquet_files_of_four_times_the_memory(tmp_path):
    code = f"""
import runpy, sys
sys.argv[1:] = "--data-mib=768", "--cap-mib=192", "--epochs=1"
runpy.run_path({str(ROOT / "examples/parquet_files.py")!r}, run_name="__main__")
try:
    bytearray(192 * 2**20)
except MemoryError:
    print("The cap is real.")
"""
    printed = output_of(code, tmp_path)
    assert int(re.search(r"(\d+) MiB of files", printed)[1]) >= 768
    assert float(re.search(r"([\d.]+)%", printed)[1]) > 97
    assert "The cap is real." in printed

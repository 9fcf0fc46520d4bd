"""The pages on large data and clusters, and the Parquet example. Each changes its process for good, so gets its own."""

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


def output_of_page(name, check, folder):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / name).read_text(), re.DOTALL)
    return output_of("\n".join([*blocks, check]), folder)


def test_the_code_of_the_page_on_large_data_runs(tmp_path):
    assert float(output_of_page("large-data.md", "print(history.validation_loss[-1])", tmp_path)) < 0.1


def test_the_code_of_the_page_on_clusters_runs(tmp_path):
    check = "    print(model.best_validation_score_, search.best_score_, tabular.score(X, y))"
    assert min(map(float, output_of_page("cluster.md", check, tmp_path).split()[-3:])) > 0.9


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

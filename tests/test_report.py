"""The benchmarks' report, on made-up times. No machine that runs the tests has a GPU to give it real ones."""

import json

import pytest
import report
from results import crossover


@pytest.mark.parametrize(
    ("gpu", "expected"), [([9, 1, 1, 1], 2), ([1, 9, 1, 1], 4), ([1, 1, 1, 1], 1), ([1, 1, 1, 9], None)]
)
def test_the_crossover_is_where_the_gpu_leads_for_good(gpu, expected):
    assert crossover(dict.fromkeys([1, 2, 4, 8], 5), dict(zip([1, 2, 4, 8], gpu, strict=True))) == expected


def write_run(path, benchmarks):
    """Each benchmark is its group, its seconds and its information."""
    machine = {"cpu": {"count": 2, "brand_raw": "A CPU"}, "gpu": "A GPU", "instruction_set": "avx2"}
    machine |= {"python_version": "3", "versions": {}}
    saved = [{"group": group, "stats": {"data": seconds}, "extra_info": info} for group, seconds, info in benchmarks]
    path.write_text(json.dumps({"machine_info": machine, "benchmarks": saved}))
    return str(path)


def test_a_gpu_run_rewrites_its_own_part_of_the_page(tmp_path, monkeypatch):
    seconds = {"fusedmlp": 2.0, "fusedmlp, GPU": 1.0, "JAX, GPU": 4.0, "PyTorch, GPU": 5.0, "JAX with TF32, GPU": 0.5}
    benchmarks = [
        (f"{work} {batch}", [time], {"suite": "gpu", "work": work, "label": label, "network": "4-2", "batch": batch})
        for work in ("train", "step", "predict")
        for batch in (4096, 16)
        for label, time in seconds.items()
        if batch == 16 or "TF32" not in label
    ]
    monkeypatch.setattr(report, "DOCS", tmp_path)
    (tmp_path / "pictures").mkdir()
    (tmp_path / "performance.md").write_text(
        "<!-- calls -->\nkept\n<!-- end -->\n<!-- gpu -->\nreplaced\n<!-- end -->\n"
    )
    report.main([write_run(tmp_path / "gpu.json", benchmarks)])

    page = (tmp_path / "performance.md").read_text()
    assert page.startswith("<!-- calls -->\nkept\n<!-- end -->\n<!-- gpu -->\n\nMeasured on 2 cores of A CPU")
    assert page.endswith(
        "| 4-2 | 16 | 2 s | 1 s | 4 s (JAX) | 4.00 | 500 ms (JAX with TF32) | **0.50** |\n"
        "| 4-2 | 4,096 | 2 s | 1 s | 4 s (JAX) | 4.00 |  |  |\n\n<!-- end -->\n"
    )
    assert (tmp_path / "pictures/gpu.png").read_bytes().startswith(b"\x89PNG")


def test_a_speed_up_is_the_ratio_of_the_printed_medians_and_only_a_loss_is_bold(tmp_path, capsys):
    rounds = {
        "ahead": {"fusedmlp": [1.004e-3, 1e-4, 9.0], "NumPy": [9.0] * 3, "PyTorch": [8e-3] * 3},
        "behind": {"fusedmlp": [0.9999], "NumPy": [0.25]},
    }
    benchmarks = [
        (name, seconds, {"suite": "matmul", "label": label})
        for name, contest in rounds.items()
        for label, seconds in contest.items()
    ]
    report.main(["--print", write_run(tmp_path / "run.json", benchmarks)])
    assert "| ahead | 1 ms | 9 s | 8 ms | 8.00 |\n| behind | 1 s | 250 ms |  | **0.25** |" in capsys.readouterr().out

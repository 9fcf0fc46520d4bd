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


def test_a_gpu_run_rewrites_its_own_part_of_the_page(tmp_path, monkeypatch):
    seconds = {"fusedmlp": 2.0, "JAX": 3.0, "fusedmlp, GPU": 1.0, "JAX, GPU": 4.0, "PyTorch with graphs, GPU": 0.5}
    benchmarks = [
        {
            "group": f"{work} {batch}",
            "stats": {"data": [time] * 3},
            "extra_info": {"suite": work, "label": label, "network": "wide", "batch": batch, "rows": batch},
        }
        for work in ("train", "predict")
        for batch in (4096, 16)
        for label, time in seconds.items()
        if batch == 16 or "graphs" not in label
    ]
    machine = {"cpu": {"count": 2, "brand_raw": "A CPU"}, "gpu": "A GPU", "instruction_set": "avx2"}
    machine |= {"python_version": "3", "versions": {}}
    (tmp_path / "gpu.json").write_text(json.dumps({"machine_info": machine, "benchmarks": benchmarks}))
    monkeypatch.setattr(report, "DOCS", tmp_path)
    (tmp_path / "pictures").mkdir()
    (tmp_path / "performance.md").write_text(
        "<!-- sweep -->\nkept\n<!-- end -->\n<!-- gpu -->\nreplaced\n<!-- end -->\n"
    )
    report.main([tmp_path / "gpu.json"])

    page = (tmp_path / "performance.md").read_text()
    assert page.startswith("<!-- sweep -->\nkept\n<!-- end -->\n<!-- gpu -->\n\nMeasured on 2 cores of A CPU")
    assert page.endswith("| 16 | **0.50** | **0.50** |\n| 4,096 | 4.00 | 4.00 |\n\n<!-- end -->\n")
    assert (tmp_path / "pictures/gpu.png").read_bytes().startswith(b"\x89PNG")

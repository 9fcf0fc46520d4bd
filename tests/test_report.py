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
    machine |= {"python_version": "3", "versions": {"scikit-learn": "1", "catboost": "1"}}
    saved = [{"group": group, "stats": {"data": seconds}, "extra_info": info} for group, seconds, info in benchmarks]
    path.write_text(json.dumps({"machine_info": machine, "benchmarks": saved}))
    return str(path)


def test_a_gpu_run_rewrites_its_own_part_of_the_page(tmp_path, monkeypatch):
    seconds = {"fusedmlp": 2.0, "fusedmlp, GPU": 1.0, "JAX, GPU": 4.0, "PyTorch, GPU": 5.0, "JAX with TF32, GPU": 0.5}
    seconds["fusedmlp with TF32, GPU"] = 0.8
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
        "| 4-2 | 16 | 2 s | 1 s | 4 s (JAX) | 4.00 | 800 ms | 500 ms (JAX with TF32) | **0.62** |\n"
        "| 4-2 | 4,096 | 2 s | 1 s | 4 s (JAX) | 4.00 |  |  |  |\n\n<!-- end -->\n"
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


def test_the_readme_gets_its_chart_and_its_table_with_the_worst_case(tmp_path, monkeypatch):
    ours = {report.README_CASES[0]: 1.0, "worst": 4.0, "left out": 2.0}
    steps = [
        (case, [seconds], {"suite": "training", "label": label, "network": case, "batch": 8, "data": "Gaussian"})
        for case, our_seconds in ours.items()
        for label, seconds in {"fusedmlp": our_seconds, "JAX": 9.0, "JAX on one core": 3.0, "PyTorch": 8.0}.items()
    ]
    fits = [
        ("adult", [1.0], {"suite": "tables", "label": label, "shape": [9, 2], "error": 0.1, "credit": ""})
        for label in ("fusedmlp", "scikit-learn")
    ]
    for _, _, info in steps:
        info["nonzero"] = [1, 0.5]
    monkeypatch.setattr(report, "DOCS", tmp_path / "docs")
    (tmp_path / "docs/pictures").mkdir(parents=True)
    (tmp_path / "README.md").write_text("<!-- speed-ups -->\n<!-- end -->\n")
    report.main([write_run(tmp_path / "run.json", steps + fits)])

    assert (
        f"| --- |\n| {report.README_CASES[0]} | 8 | Gaussian | 3.00 | 8.00 |  |\n"
        "| worst | 8 | Gaussian | **0.75** | 2.00 |  |\n\nMeasured on"
    ) in (tmp_path / "README.md").read_text()
    assert (tmp_path / "docs/pictures/fits.png").read_bytes().startswith(b"\x89PNG")


def test_the_tabular_estimators_errors_and_times_are_over_catboosts(tmp_path, capsys):
    figures = {"one": {"CatBoost": (0.1, 2.0), "fast": (0.2, 1.0)}, "two": {"CatBoost": (8, 1.0), "fast": (1, 5.0)}}
    benchmarks = [
        (table, [seconds], {"suite": "tabular", "label": label, "error": error, "brier": 1, "credit": "Its maker"})
        for table, contest in figures.items()
        for label, (error, seconds) in contest.items()
    ]
    report.main(["--print", write_run(tmp_path / "run.json", benchmarks)])
    printed = capsys.readouterr().out
    assert "| one | 0.1 | **2.000** | 1 | 1.000 |\n" in printed
    assert "| Geometric mean |  | 0.500 |  | 1.000 |\n" in printed
    assert "| two | 1 s | **5.00** | Its maker |\n| Total | 3 s | **2.00** |  |\n" in printed


def test_a_tabular_prediction_has_its_speed_over_catboosts(tmp_path, capsys):
    benchmarks = [
        (form, [seconds], {"suite": "tabular prediction", "label": label, "table": "one", "form": form})
        for form, times in {"dict": (1e-4, 3e-4), "text": (0.02, 0.01)}.items()
        for label, seconds in zip(("fusedmlp", "CatBoost"), times, strict=True)
    ]
    report.main(["--print", write_run(tmp_path / "run.json", benchmarks)])
    assert "| one | 100 µs (3.00) |  |  | 20 ms (**0.50**) |  |\n" in capsys.readouterr().out

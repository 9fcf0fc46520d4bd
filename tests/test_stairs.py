"""The data set, and every figure of the walk-through."""

import re
from pathlib import Path

import fusedmlp as fm
import numpy as np
import pytest
import stairs

PAGE = (Path(__file__).parent.parent / "docs/stairs.md").read_text()
ARTICLE_ROWS = [
    [252, 4, 155, 175],
    [175, 10, 186, 200],
    [82, 131, 230, 100],
    [36, 187, 43, 249],
    [1, 160, 169, 242],
    [198, 134, 22, 188],
]
ARTICLE_LABELS = [1, 1, 0, 0, 1, 0]


def is_staircase(X, low, high):
    shaded = (low <= X) & (high >= X)
    return shaded[:, 2] & shaded[:, 3] & ((shaded[:, 0] & (X[:, 1] <= 10)) | (shaded[:, 1] & (X[:, 0] <= 10)))


@pytest.mark.parametrize(("shade", "low", "high"), [("dark", 150, 255), ("light", 50, 110)])
def test_staircases(shade, low, high):
    X, y = fm.datasets.make_stairs(shade=shade)
    assert (X.shape, X.min(), X.max(), y.sum()) == ((500, 4), 0, 255, 250)
    assert is_staircase(X[y == 1], low, high).all()
    assert (X[y == 1, 2:].min(), X[y == 1].max()) == (low, high)
    assert np.bincount(stairs.direction(X, y)).tolist() == [250, 125, 125]
    assert 35 < y[400:].sum() < 65


def test_the_other_images_among_light_stairs():
    X, y = fm.datasets.make_stairs(6000, shade="light")
    others = X[y == 0]
    assert is_staircase(others, 150, 255).mean() == pytest.approx(1 / 3, abs=0.01)
    assert (others <= 10).all(axis=1).mean() == pytest.approx(1 / 3)


def test_arguments():
    assert not np.array_equal(fm.datasets.make_stairs(seed=1)[0], fm.datasets.make_stairs()[0])
    assert [len(fm.datasets.make_stairs(n, shade="light")[0]) for n in (1, 7)] == [1, 7]
    with pytest.raises(fm.ArgumentError, match="shade must be one of 'dark', 'light'"):
        fm.datasets.make_stairs(shade="grey")


def test_the_perceptron_is_linear(build):
    scores = stairs.perceptron().predict([[100, 0, x3, 125] for x3 in (0, 60, 120)], raw=True)[:, 0]
    assert np.diff(scores) == pytest.approx([0.12, 0.12])


def test_the_sigmoid_perceptron_saturates(build):
    chances = stairs.sigmoid_perceptron().predict([[100, 0, x3, 100] for x3 in (0, 50, 100)])[:, 0]
    assert chances == pytest.approx([0.0081, 0.7759, 0.9993], abs=5e-5)


@pytest.mark.parametrize(
    ("model", "shade", "units"),
    [(stairs.left_or_right, "dark", 2), (stairs.base_and_step, "dark", 3), (stairs.shaded_but_not_dark, "light", 6)],
)
def test_the_wired_networks_work_on_any_draw(model, shade, units, build):
    assert model().sizes == (4, units, 1)
    for seed in range(5):
        assert stairs.accuracy(model(), *fm.datasets.make_stairs(shade=shade, seed=seed)) >= 0.95
    if shade == "dark":
        assert stairs.accuracy(model(), ARTICLE_ROWS, ARTICLE_LABELS) == 1


def test_training_needs_a_hidden_layer():
    for scores in (stairs.dark_scores(), stairs.light_scores()):
        for name, score in scores.items():
            assert score < 0.87 if name in ("single layer", "perceptron rule") else score >= 0.95, name


def test_the_page_shows_what_the_example_prints(capsys):
    stairs.main()
    printed = capsys.readouterr().out
    shown = "\n".join(re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL))
    scores = re.compile(r"^  (.*?) +([\d.]+)%$", re.MULTILINE)
    for (name, value), (shown_name, shown_value) in zip(scores.findall(printed), scores.findall(shown), strict=True):
        # Another instruction set rounds otherwise, which may move a test image or two across the border.
        assert (name, float(value)) == (shown_name, pytest.approx(float(shown_value), abs=2))
    assert scores.sub("", printed).split() == scores.sub("", shown).split()

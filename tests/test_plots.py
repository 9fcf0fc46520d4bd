"""What the plots draw, read back from their artists."""

import io
import itertools
import math
import re
from pathlib import Path
from xml.etree import ElementTree

import fusedmlp as fm
import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import stairs
import stairs_pictures
from fusedmlp import plots
from fusedmlp.layers import Activation, Dense, Embedding, LayerNorm, Residual
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from sklearn.exceptions import NotFittedError
from sklearn.neural_network import MLPClassifier
from support import random_network, run_python

DOCS = Path(__file__).parent.parent / "docs"
X, Y = fm.datasets.make_stairs(200)
HISTORY = fm.History([3.0, 2.0, 1.0, 0.5], [4.0, 2.5, math.inf, 2.6], best_epoch=1)
AWKWARD = ["$5 to $9", "_hidden", r"$\frac$", r"a\$ <b> & 50%"]

matplotlib.use("agg")
pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def curves(ax):
    return {line.get_label(): line.get_xydata() for line in ax.lines}


def drawn_texts(ax):
    """The texts as a renderer gets them. Mathematics would come in pieces."""
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(svg := io.StringIO(), format="svg")
    return [element.text for element in ElementTree.fromstring(svg.getvalue()).iterfind(".//{*}text")]


def classifier(hidden=(3,), **options):
    return fm.MLPClassifier(hidden, **{"max_iter": 12, "learning_rate_init": 0.1, "random_state": 0} | options)


@pytest.mark.parametrize("draw", [plots.loss_curves, plots.diagram, plots.weight_images])
def test_each_takes_and_returns_an_axes(draw):
    model, ax = classifier().fit(X, Y), Figure().subfigures(1, 2)[0].subplots()
    assert draw(model, ax) is ax
    assert ax.has_data()
    assert plt.get_fignums() == []
    assert draw(model).figure is plt.gcf()
    with pytest.raises(fm.ArgumentError, match="ax must be one Matplotlib Axes"):
        draw(model, Figure().subplots(2))
    with pytest.raises(NotFittedError):
        draw(classifier())
    with pytest.raises(fm.ArgumentError, match="or a fitted MLPClassifier"):
        draw(fm.Trainer(fm.Network([4, 2])))


def test_matplotlib_is_loaded_by_a_call_and_named_if_missing():
    code = """
    import sys
    from fusedmlp import plots
    assert not {"matplotlib", "sklearn"} & set(sys.modules)
    sys.modules["matplotlib"] = None
    plots.diagram(fm.Network([2, 2]))
    """
    assert "pip install 'fusedmlp[plots]'" in run_python(code, check=False).stderr.splitlines()[-1]


def test_the_curves_of_a_history():
    expected = {
        "training": [[1, 3], [2, 2], [3, 1], [4, 0.5]],
        "validation": [[1, 4], [2, 2.5], [3, np.nan], [4, 2.6]],
        "lowest loss: epoch 2": [[2, 2.5]],
    }
    np.testing.assert_equal({name: xy.tolist() for name, xy in curves(plots.loss_curves(HISTORY)).items()}, expected)
    alone = curves(plots.loss_curves(fm.History([3.0])))
    assert {name: xy.tolist() for name, xy in alone.items()} == {"training": [[1, 3]], "lowest loss: epoch 1": [[1, 3]]}
    with pytest.raises(fm.ArgumentError, match="no epoch was recorded"):
        plots.loss_curves(fm.History())


def test_the_scale_is_logarithmic_only_if_it_hides_nothing():
    ax = None
    for losses, scale in [([2.0, 1.0], "linear"), ([50.0, 0.01], "log"), ([1.0, 0.0], "linear")]:
        ax = plots.loss_curves(fm.History(losses), ax)
        assert ax.get_yscale() == scale
    assert ax.get_ylim()[0] <= 0


def test_the_mark_of_an_estimator_is_on_the_weights_that_it_kept():
    model = classifier(early_stopping=True, warm_start=True).fit(X, Y)
    earlier = model.n_iter_
    drawn = curves(plots.loss_curves(model.fit(X, Y)))
    best = model.validation_scores_.index(model.best_validation_score_, earlier)
    assert drawn["training"][:, 1].tolist() == model.loss_curve_
    assert drawn["validation"][:, 1].tolist() == model.validation_loss_curve_
    assert drawn[f"best score: epoch {best + 1}"].tolist() == [[best + 1, model.validation_loss_curve_[best]]]


def test_an_estimator_with_validation_in_some_calls_only():
    model = classifier(max_iter=3, warm_start=True).fit(X, Y).fit(X, Y, X_val=X, y_val=Y)
    np.testing.assert_equal(
        curves(plots.loss_curves(model))["validation"][:, 1], [np.nan] * 3 + model.validation_loss_curve_
    )
    drawn = curves(plots.loss_curves(model.fit(X, Y)))
    assert list(drawn) == ["training", f"lowest loss: epoch {np.argmin(model.loss_curve_) + 1}"]


def test_estimators_without_validation_rows():
    for model in (
        classifier(solver="lbfgs").fit(X, Y),
        classifier().partial_fit(X, Y, classes=[0, 1]).partial_fit(X, Y),
    ):
        training, mark = curves(plots.loss_curves(model)).values()
        assert (training[:, 1].tolist(), mark[0, 1]) == (model.loss_curve_, min(model.loss_curve_))


def test_a_converted_estimator_has_validation_scores_but_no_such_loss():
    theirs = MLPClassifier((3,), max_iter=5, early_stopping=True, random_state=0).fit(X, Y)
    best = np.argmax(theirs.validation_scores_)
    assert list(curves(plots.loss_curves(fm.from_sklearn(theirs)))) == ["training", f"best score: epoch {best + 1}"]


def test_a_diagram_has_each_weight_between_its_own_units():
    net = random_network([3, 4, 2], activation="tanh", dtype="float64")
    ax = plots.diagram(net)
    layers = [each for each in ax.collections if isinstance(each, LineCollection)]
    columns = [each.get_offsets()[:, 1].tolist() for each in ax.collections if each not in layers]
    assert [sorted(column, reverse=True) for column in columns] == columns
    for index, (lines, weights) in enumerate(zip(layers, net.weights, strict=True)):
        ends = [(columns[index].index(a[1]), columns[index + 1].index(b[1])) for a, b in lines.get_segments()]
        assert sorted(ends) == list(np.ndindex(weights.shape))
        values = np.array([weights[end] for end in ends])
        assert [blue > red for red, _, blue, _ in lines.get_colors()] == (values > 0).tolist()
        assert np.corrcoef(lines.get_linewidths(), abs(values))[0, 1] == pytest.approx(1)

    names = [text.get_text() for text in ax.texts if text.get_text().isalpha()]
    numbers = {text.xy: float(text.get_text().replace("\N{MINUS SIGN}", "-")) for text in ax.texts if text.xy[1]}
    assert (names, len(numbers)) == (["inputs", "tanh", "softmax"], net.n_parameters)
    for (x, y), number in numbers.items():
        layer, along = int(x), x % 1
        if along:
            heights = np.add.outer((1 - along) * np.array(columns[layer]), along * np.array(columns[layer + 1]))
            (expected,) = net.weights[layer][np.isclose(heights, y)]
        else:
            expected = net.biases[layer - 1][columns[layer].index(y)]
        assert number == pytest.approx(expected, rel=0.05)


@pytest.mark.parametrize("net", [stairs.left_or_right(), stairs.shaded_but_not_dark(), random_network([4, 4, 3])])
def test_no_text_of_a_diagram_covers_another(net):
    ax = plots.diagram(net)
    ax.figure.draw_without_rendering()
    boxes = [text.get_window_extent() for text in ax.texts]
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


def test_weights_of_zero():
    net = fm.Network.from_weights([np.zeros((4, 1))], [[0]], output="step")
    assert drawn_texts(plots.diagram(net)) == ["inputs", "step", "0"]
    assert plots.weight_images(net).images[0].norm(0) == 0.5


def test_weight_images_are_the_columns_on_one_scale():
    net = random_network([6, 5, 2])
    ax = plots.weight_images(net, shape=(2, 3), units=np.array([4, 1]))
    limit = abs(net.weights[0][:, [4, 1]]).max()
    assert [text.get_text() for text in ax.texts] == ["4", "1"]
    for image, unit in zip(ax.images, [4, 1], strict=True):
        np.testing.assert_array_equal(image.get_array(), net.weights[0][:, unit].reshape(2, 3))
        assert image.get_clim() == (-limit, limit)
        *_, bottom, top = image.get_extent()
        assert (image.origin, bottom > top, ax.yaxis_inverted()) == ("upper", True, True)


def test_one_huge_weight_does_not_wash_out_the_images():
    weights = np.resize([1.0, -1.0], (64, 4))
    weights[0, 0] = 1000
    image = plots.weight_images(fm.Network.from_weights([weights], [np.zeros(4)])).images[-1]
    assert (image.get_clim(), image.colorbar.extend) == ((-1, 1), "both")


def test_an_estimator_is_drawn_in_the_users_units():
    model = fm.MLPRegressor(hidden_layer_sizes=(2,), max_iter=3, random_state=0).fit(X, 1000 * Y)
    np.testing.assert_array_equal(plots.weight_images(model).images[1].get_array().ravel(), model.coefs_[0][:, 1])
    assert drawn_texts(plots.diagram(model)) == drawn_texts(plots.diagram(model.to_network()))


def test_labels_are_plain_text():
    net, ax = random_network([4, 4]), plt.subplots()[1]
    assert set(AWKWARD) <= set(drawn_texts(plots.diagram(net, input_labels=AWKWARD)))
    assert set(AWKWARD) <= set(drawn_texts(plots.diagram(net, output_labels=iter(AWKWARD))))
    assert set(AWKWARD) <= set(drawn_texts(plots.weight_images(net, labels=pd.Index(AWKWARD))))
    ax.plot([1], label="$x^2$")
    for label in AWKWARD:
        plots.loss_curves(HISTORY, ax, label=label)
    texts = set(drawn_texts(ax))
    assert {f"{kind} ({label})" for kind in ("training", "validation") for label in AWKWARD} <= texts
    assert "$x^2$" not in texts


def test_an_estimator_lends_its_columns_and_classes():
    frame, names = pd.DataFrame(X, columns=AWKWARD), np.array(["$1 or $2", "_b", "c"])
    three = classifier(()).fit(frame, names[stairs.direction(X, Y)])
    assert {*AWKWARD, *names} <= set(drawn_texts(plots.diagram(three)))
    assert [text.get_text() for text in plots.weight_images(three, units=[2, 0]).texts] == ["c", "$1 or $2"]
    assert set(drawn_texts(plots.diagram(classifier().fit(frame, names[Y])))) & set(names) == {"_b"}


@pytest.mark.parametrize(
    ("draw", "sizes", "options", "message"),
    [
        (plots.diagram, [4, 33, 2], {}, "room for 32 units"),
        (plots.diagram, [4, 2], {"input_labels": ["a"]}, "input_labels must be a list of length 4"),
        (plots.diagram, [4, 2], {"output_labels": "ab"}, "output_labels must be a list of length 2"),
        (plots.weight_images, [6, 2], {}, "shape must be .* 6 inputs, but is None"),
        (plots.weight_images, [6, 2], {"shape": (2, 2)}, "shape must be"),
        (plots.weight_images, [6, 2], {"shape": (-2, -3)}, r"shape\[0\] must be"),
        (plots.weight_images, [4, 2], {"units": [2]}, r"units\[0\] must be"),
        (plots.weight_images, [4, 2], {"units": 1}, "units must be a list"),
        (plots.weight_images, [4, 2], {"labels": ["a"]}, "labels must be a list of length 2"),
    ],
)
def test_bad_arguments_open_no_figure(draw, sizes, options, message):
    with pytest.raises(fm.ArgumentError, match=message):
        draw(fm.Network(sizes), **options)
    assert plt.get_fignums() == []


def test_a_networks_repr_says_how_to_build_its_like():
    net = fm.Network([4, 8, 6, 1], activation=["tanh", "gelu"], output="exp", dtype="float64")
    assert eval(repr(net), vars(fm).copy()).architecture == net.architecture


def test_the_walk_through_shows_every_picture_that_its_script_draws(tmp_path):
    stairs_pictures.main(tmp_path)
    shown = set(re.findall(r"\(pictures/(.*?)\)", (DOCS / "stairs.md").read_text()))
    assert shown == {path.name for path in tmp_path.iterdir()} == {path.name for path in DOCS.glob("pictures/stairs-*")}


def test_the_pages_code_runs():
    (code,) = re.findall(r"```python\n(.*?)```", (DOCS / "plots.md").read_text(), re.DOTALL)
    exec(code, names := {})
    assert names["left"].has_data()
    assert names["right"].has_data()


def test_a_diagram_of_other_layers_shows_each_one_and_each_skip():
    block = Residual([LayerNorm(), Residual([Dense(64, "gelu")]), Activation("relu")])
    net = fm.Network.from_layers(4, [Dense(64), block, Dense(2)])
    ax = plots.diagram(net, input_labels=AWKWARD)
    captions = ["Dense 64", "LayerNorm", "Dense 64, gelu", "+", "relu", "+", "Dense 2", "output: softmax"]
    assert [text.get_text() for text in ax.texts] == [f"inputs 4 ({', '.join(AWKWARD)})", *captions]
    assert ax.texts[0].get_text() in drawn_texts(ax)
    _, inner, outer = (line.get_xydata() for line in ax.lines)
    assert (inner[[0, -1], 1].tolist(), outer[[0, -1], 1].tolist()) == ([2.5, 4], [1.5, 6])
    assert inner[1, 0] < outer[1, 0]


def test_weight_images_show_the_first_dense_layer():
    net = fm.Network.from_layers(4, [LayerNorm(), Dense(3)])
    np.testing.assert_array_equal(
        plots.weight_images(net).images[1].get_array().ravel(), net.parameters["1.weights"][:, 1]
    )
    with pytest.raises(fm.ArgumentError, match=r"Embedding.*replaces the inputs"):
        plots.weight_images(fm.Network.from_layers(4, [Embedding(3, 2), Dense(3)]))

"""The metrics in a trainer's history, against scikit-learn's."""

import pickle
import re
from functools import partial

import fusedmlp as fm
import numpy as np
import pytest
from fusedmlp._training import evaluation
from sklearn import metrics
from support import assert_same_bits, random_data, random_network


def rmse(y, predictions, sample_weight):
    return metrics.mean_squared_error(y, predictions, sample_weight=sample_weight) ** 0.5


def of_each_label(y, predictions, sample_weight):
    return np.average(((predictions > 0.5) == y).mean(axis=1), weights=sample_weight)


def of_the_class(y, predictions, sample_weight):
    return metrics.accuracy_score(y, predictions.argmax(axis=1), sample_weight=sample_weight)


OF_NUMBERS = {"mae": metrics.mean_absolute_error, "rmse": rmse, "r2": metrics.r2_score}
CASES = [
    ("softmax", 3, {"accuracy": of_the_class, "auc": partial(metrics.roc_auc_score, multi_class="ovr")}),
    ("sigmoid", 1, {"accuracy": of_each_label, "auc": metrics.roc_auc_score}),
    ("sigmoid", 3, {"accuracy": of_each_label, "auc": metrics.roc_auc_score}),
    ("identity", 1, OF_NUMBERS),
    ("exp", 2, OF_NUMBERS),
]


@pytest.mark.parametrize(("output", "outputs", "expected"), CASES)
def test_each_metric_is_that_of_the_predictions_after_the_epoch(output, outputs, expected):
    net = random_network([4, 6, outputs], output=output, dtype="float64")
    (X, y), weights = random_data(net, 90), np.arange(90) % 3
    X[:30] = X[30:60]  # so that some scores tie
    training, validation = (X[:60], y[:60], weights[:60]), (X[60:], y[60:], None)

    def check(trainer, history):
        for curves, (X, y, weights) in ((history.metrics, training), (history.validation_metrics, validation)):
            wanted = {name: metric(y, net.predict(X), sample_weight=weights) for name, metric in expected.items()}
            assert {name: curve[-1] for name, curve in curves.items()} == pytest.approx(wanted, rel=1e-12)

    trainer = fm.Trainer(net, metrics=list(expected), dropout=0.5, batch_size=16)
    history = trainer.fit(*training[:2], sample_weight=training[2], epochs=3, validation=validation, callbacks=[check])
    assert [len(curve) for curve in history.metrics.values()] == [3] * len(expected)


def test_metrics_change_no_bit_of_the_training(device):
    nets = [random_network([4, 6, 3]) for _ in range(2)]
    X, y = random_data(nets[0], 50)
    without, scored = (
        fm.Trainer(net, metrics=asked, batch_size=16, seed=0, device=device).fit(X, y, epochs=2, validation=(X, y))
        for net, asked in zip(nets, [(), ["accuracy"]], strict=True)
    )
    assert_same_bits(*nets)
    assert without.metrics == without.validation_metrics == {}
    assert scored.metrics["accuracy"][-1] == of_the_class(y, nets[1].predict(X, device=device), None)


def test_functions_are_called_as_scikit_learn_calls_them(capsys):
    def careless(y, predictions):
        assert y.shape == predictions.shape == (20,)
        y[:] = predictions[:] = np.nan
        return np.float32(7)

    net = random_network([4, 1], output="identity")
    (X, y), weights = random_data(net, 20), np.arange(20)
    trainer = fm.Trainer(net, metrics=[careless, metrics.mean_absolute_error, "mae"])
    history = trainer.fit(X, y, epochs=2, sample_weight=weights, validation=(X, y), progress=True)
    assert history.metrics["careless"] == [7, 7]
    assert history.metrics["mean_absolute_error"] == pytest.approx(history.metrics["mae"])
    assert re.search("loss .*, careless 7, .*, validation careless 7, ", capsys.readouterr().err)


@pytest.mark.parametrize("sample_rows", [1000, 300])
def test_chunks_are_scored_as_they_arrive_and_sampled_evenly(sample_rows, monkeypatch):
    monkeypatch.setattr(evaluation, "_SAMPLE_ROWS", sample_rows)
    net = random_network([4, 3])
    X, y = random_data(net, 1000)
    y = np.sort(y)
    seen = {"accuracy": "accuracy", "rows": lambda y, _: len(y), "first": lambda y, _: np.mean(y == 0)}
    chunks = [(X[rows], y[rows]) for rows in np.array_split(np.arange(1000), 7)]
    history = fm.Trainer(net, metrics=seen, layer_rates=[0], seed=0).fit(chunks, epochs=2)
    slack = 0.06 * (sample_rows < 1000)
    assert history.metrics["rows"] == [sample_rows] * 2
    assert history.metrics["first"] == pytest.approx([np.mean(y == 0)] * 2, abs=slack)
    assert history.metrics["accuracy"] == pytest.approx([of_the_class(y, net.predict(X), None)] * 2, abs=slack)


def test_dask_arrays_are_scored_in_full():
    from_array = pytest.importorskip("dask.array").from_array
    net = random_network([4, 3])
    X, y = random_data(net, 100)
    data = from_array(X, (30, 4)).map_blocks(np.copy), from_array(y, 30)
    history = fm.Trainer(net, metrics=["accuracy"]).fit(*data, epochs=1, validation=data)
    assert history.metrics == history.validation_metrics == {"accuracy": [of_the_class(y, net.predict(X), None)]}


def test_metrics_are_saved(tmp_path):
    path, net = tmp_path / "trainer", fm.Network([4, 3])
    fm.save(fm.Trainer(net, metrics={"top 1": "accuracy"}), path)
    assert fm.load(path).metrics == {"top 1": "accuracy"}
    trainer = fm.Trainer(net, metrics=["auc", of_the_class])
    fm.save(trainer, path)
    with pytest.raises(fm.ArgumentError, match=r"lacks metrics \(it was 'of_the_class'\)"):
        fm.load(path)
    assert fm.load(path, metrics=trainer.metrics).metrics == pickle.loads(pickle.dumps(trainer)).metrics


@pytest.mark.parametrize(
    ("asked", "message"),
    [
        ("mae", "metrics must be a list"),
        (["error"], "must be one of 'accuracy', 'auc', 'mae'"),
        (["accuracy"], "is for classes, but this network has output='identity'"),
        ([lambda y, p: 0, lambda y, p: 1], "Pass a dict to name the functions"),
        ({"errors": lambda y, p: y - p}, "The result of the metric 'errors' must be one number"),
    ],
)
def test_refusals_change_nothing(asked, message):
    net = random_network([4, 1], output="identity")
    before = pickle.dumps(net)
    with pytest.raises(fm.ArgumentError, match=message):
        fm.Trainer(net, metrics=asked).fit(*random_data(net, 20), epochs=1)
    assert pickle.dumps(net) == before


@pytest.mark.parametrize(("metric", "y"), [("mae", [0.3, 1.7]), ("r2", [0, 1]), ("accuracy", [-1, 1]), ("auc", [0, 2])])
def test_one_target_for_two_outputs_is_not_taken_for_a_class(metric, y):
    trainer = fm.Trainer(fm.Network([2, 2], output="identity"), loss=lambda raw, y: (raw[:, 0], raw), metrics=[metric])
    with pytest.raises(fm.ArgumentError, match="unless y holds class numbers"):
        trainer.fit(np.eye(2), y, epochs=1)
    assert trainer.epochs == 0

"""One fit on Dask collections: on a cluster whose workers are threads of this process, and without a client."""

import copy
import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import fusedmlp as fm
import numpy as np
import pandas as pd
import pytest
from clusters import cluster
from dask.distributed import get_worker
from fusedmlp._backend.protocols import OptimizerState
from fusedmlp._dask import reading, streamed
from fusedmlp._training.partitioned import averaging, data, plan, shards
from scipy import sparse
from simulated_cluster import simulate
from sklearn.metrics import f1_score
from support import run_python

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

ROWS = 2400
X = np.random.default_rng(0).normal(size=(ROWS, 6))
Y = X[:, :3].argmax(axis=1)
NAMES = np.array(["ant", "bee", "cicada"])
RAW = X * [1, 50, 1e-3, 1, 1e4, 1] + [0, 900, 0, 5, 0, 0]
FRAME = pd.DataFrame(RAW, columns=list("abcdef"))


@pytest.fixture(scope="module")
def client():
    with cluster(processes=False, threads_per_worker=1) as client, dask.config.set({"fusedmlp.copies": 2}):
        yield client


@pytest.fixture(params=["cluster", "in memory", "streamed"])
def anywhere(request, client, monkeypatch):
    """Each way of training on partitions."""
    if request.param == "cluster":
        yield
        return
    monkeypatch.setattr(reading, "current_client", lambda: None)
    if request.param == "streamed":
        monkeypatch.setattr(streamed, "MOST_CACHED_BYTES", 0)
    with dask.config.set(scheduler="sync"):
        yield


def cut(*arrays, rows=600):
    return [da.from_array(array, (rows, *array.shape[1:])) for array in arrays]


def trainer(sizes=(6, 16, 3), output="softmax", **settings):
    settings = {"optimizer": fm.Adam(0.02), "batch_size": 32} | settings
    return fm.Trainer(fm.Network(sizes, output=output, seed=0), seed=0, **settings)


def classifier(**parameters):
    defaults = {"max_iter": 3, "learning_rate_init": 0.02, "batch_size": 32, "random_state": 0}
    return fm.MLPClassifier(16, **defaults | parameters)


def accuracy(model):
    return np.mean(model.net.predict(X).argmax(axis=1) == Y)


def assert_same(first, second):
    np.testing.assert_array_equal(first.net.predict(X), second.net.predict(X))


def test_partitions_sorted_by_label_train_well(anywhere):
    order = np.argsort(Y)
    model = trainer()
    model.fit(*cut(X[order], Y[order], rows=1200), epochs=3)
    assert accuracy(model) > 0.96


@pytest.mark.parametrize("unlike", [None, "input", "weight", "relation"])
def test_only_partitions_that_are_unlike_are_shuffled(client, monkeypatch, unlike):
    dealt = []
    monkeypatch.setattr(shards, "deal", lambda *each, deal=shards.deal: dealt.append(each) or deal(*each))
    inputs = X[np.argsort(X[:, 5])] if unlike == "input" else X
    y = inputs[:, 0] * (np.repeat([1, -1], 1200) if unlike == "relation" else 1)
    weights = np.repeat([1, 9], 1200) if unlike == "weight" else np.arange(ROWS) % 3
    inputs, y, weights = cut(inputs, y, weights, rows=1200)
    trainer([6, 1], "identity").fit(inputs, y, sample_weight=weights, epochs=1)
    assert len(dealt) == (4 if unlike else 0)


def squared_error(outputs, targets):
    return ((outputs - targets) ** 2).sum(axis=1) / 2, outputs - targets


@pytest.mark.parametrize("loss", ["squared_error", squared_error])
def test_the_rows_of_partitions_smaller_than_a_batch_count_as_much_as_others(client, monkeypatch, loss):
    monkeypatch.setattr(data, "differ", lambda shards: False)
    given = np.zeros((ROWS, 1)), np.repeat([[0.0], [100.0]], [2370, 30], axis=0)
    local, spread = (trainer([1, 1], "identity", optimizer=fm.SGD(1e-5), loss=loss, l2=0.5) for _ in "ab")
    expected = local.fit(*given, epochs=1).loss
    with dask.config.set({"fusedmlp.copies": 1}):
        assert spread.fit(*cut(*given, rows=(2370,) + (3,) * 10), epochs=1).loss == pytest.approx(expected, rel=1e-3)
    assert spread.net.biases[0] == pytest.approx(local.net.biases[0], rel=0.01)
    assert spread.net.weights[0] == pytest.approx(local.net.weights[0], rel=1e-5)


def test_uneven_partitions_and_sample_weights_give_the_weighted_mean(client, monkeypatch):
    monkeypatch.setattr(data, "differ", lambda shards: False)  # so that the weights alone must get it right
    y = np.repeat([10.0, 0.0], [400, 2000])
    weights = np.repeat([2.0, 1.0], [400, 2000])
    model = trainer([1, 1], "identity", optimizer=fm.SGD(fm.schedules.Cosine(0.3, epochs=8)), batch_size=None)
    model.net.biases = [np.array([2.5])]
    inputs, y, weights = cut(np.zeros((ROWS, 1)), y, weights, rows=(400, 0, 2000))
    model.fit(inputs, y, sample_weight=weights, epochs=8)
    assert model.net.biases[0][0] == pytest.approx(8000 / 2800, abs=0.1)


def test_one_step_of_sgd_on_uneven_workers_is_the_local_step(client):
    weights = np.random.default_rng(1).uniform(size=ROWS)
    local, spread = (
        fm.MLPRegressor(hidden_layer_sizes=8, solver="sgd", batch_size=ROWS, alpha=500, max_iter=1, random_state=0)
        for _ in "ab"
    )
    local.fit(RAW, X[:, 0], weights)
    spread.fit(*cut(RAW, X[:, 0], weights, rows=(500, 1900)))
    assert spread.loss_ == pytest.approx(local.loss_, rel=1e-5)
    np.testing.assert_allclose(spread.predict(RAW), local.predict(RAW), atol=1e-5)


def test_a_checkpoint_carries_on_exactly(client, tmp_path):
    whole, halves = trainer(dropout=0.1), trainer(dropout=0.1)
    whole.fit(*cut(X, Y), epochs=3)
    inputs, labels = cut(X, Y)
    halves.fit(inputs, labels, epochs=2, callbacks=[fm.Checkpoint(tmp_path / "model.fmlp")])
    resumed = fm.load(tmp_path / "model.fmlp")
    resumed.fit(inputs, labels, epochs=1)
    assert_same(resumed, whole)


def test_rows_stay_on_their_worker_and_never_reach_the_client(client):
    wide = np.tile(X, 100)
    halves = zip(np.split(wide, 2), sorted(client.nthreads(), reverse=True), strict=True)
    held = [da.from_delayed(client.scatter(half, workers=[worker]), half.shape, float) for half, worker in halves]
    workers = client.cluster.workers.values()
    received = sum(worker.transfer_outgoing_bytes_total for worker in workers)  # by the client and by other workers
    fm.MLPRegressor(hidden_layer_sizes=2, max_iter=1, early_stopping=True).fit(da.concatenate(held), X[:, 0])
    assert sum(worker.transfer_outgoing_bytes_total for worker in workers) - received < wide.nbytes / 8


def test_a_lazy_partition_is_read_once_by_the_worker_that_trains_on_it(client):
    def read(first):
        get_worker().reads = [*getattr(get_worker(), "reads", []), first]
        return FRAME[first : first + 1200].assign(label=Y[first : first + 1200])

    table = dd.from_map(read, [0, 1200], meta=FRAME.assign(label=Y)[:0])
    classifier(max_iter=1).fit(table[list("abcdef")], table.label)
    assert sorted(worker.reads for worker in client.cluster.workers.values()) == [[0], [1200]]


def test_layers_metrics_and_the_weight_average_carry_over(client):
    net = fm.Network([6, 16, 16, 3], norm="layer", residual=True, seed=0)
    model = fm.Trainer(net, optimizer=fm.Adam(0.01), batch_size=32, ema=0.9, metrics=["accuracy"], seed=0)
    history = model.fit(*cut(X, Y), epochs=2, validation=cut(X[:900], Y[:900]))
    right = model.averaged_net.predict(X).argmax(axis=1) == Y
    assert history.metrics["accuracy"][-1] == pytest.approx(right.mean())
    assert history.validation_metrics["accuracy"][-1] == pytest.approx(right[:900].mean())
    assert right.mean() > 0.93


def test_the_loops_options_work_over_several_rounds_an_epoch(client, monkeypatch, capsys):
    monkeypatch.setattr(plan, "_MOST_ROUND_STEPS", 19)
    model, seen = trainer(layer_rates=[0, 1]), []
    frozen = model.net.weights[0]
    validation = cut(X[:500], (Y[:500] + 1) % 3, np.arange(500.0), rows=200)
    callbacks = [lambda trainer, history: seen.append(copy.deepcopy(trainer))]
    history = model.fit(*cut(X, Y), epochs=9, validation=validation, patience=1, callbacks=callbacks, progress=True)
    assert (history.stop_reason, history.best_epoch, len(seen)) == ("patience", 0, 2)
    assert_same(model, seen[0])
    expected = model.net.gradients(X[:500], (Y[:500] + 1) % 3, sample_weight=np.arange(500.0)).loss
    assert history.validation_loss[0] == pytest.approx(expected, rel=1e-5)
    np.testing.assert_array_equal(seen[1].net.weights[0], frozen)
    assert "epoch 2.0/9" in capsys.readouterr().err


def test_a_time_limit_ends_the_first_epoch(anywhere):
    history = trainer(batch_size=1).fit(*cut(X, Y), epochs=9, time_limit=1e-9)
    assert (history.stop_reason, len(history.loss)) == ("time_limit", 1)


def test_divergence_undoes_the_call(client):
    model = trainer([6, 16, 1], "identity")
    model.fit(*cut(X, X[:, 0]), epochs=1)
    model.optimizer = fm.SGD(1e9)
    before = pickle.dumps(model)
    with pytest.raises(fm.DivergenceError):
        model.fit(*cut(X, X[:, 0]), epochs=2)
    assert pickle.dumps(model) == before


def test_a_scalar_weight_suits_an_empty_partition(anywhere):
    assert classifier(max_iter=1).fit(*cut(X, Y, rows=(1200, 0, 1200)), sample_weight=np.float64(2)).t_ == ROWS


@pytest.mark.parametrize("kind", [trainer, classifier])
def test_a_bad_partition_is_named_and_changes_nothing(anywhere, kind):
    model, options = kind(), {"epochs": 1} if kind is trainer else {}
    model.fit(X, Y, **options)
    before = pickle.dumps(model)
    bad = X.copy()
    bad[[607, 1300], 2] = np.nan
    with pytest.raises(fm.ArgumentError, match=r"In partition 1 of X, counting from 0: X\[7, 2\] must be finite"):
        model.fit(*cut(bad, Y), **options)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize(
    ("inputs", "labels", "parameters", "message"),
    [
        (cut(X)[0], Y[1:], {}, "each of 2400 rows, but has 2399"),
        (cut(X[:0])[0], Y[:0], {}, "X has no rows"),
        (cut(X[:, 0])[0], Y, {}, r"shape \(rows, columns\)"),
        (cut(X)[0], Y, {"solver": "lbfgs"}, "for a Dask collection"),
        (cut(X[:9])[0], Y[:9], {"early_stopping": True}, "too small for early_stopping"),
        (dd.from_pandas(FRAME, 2), da.from_array(Y, (1000, 1400)), {}, "In partition 0 of X.*inconsistent numbers"),
        (dd.from_pandas(FRAME.assign(b="x"), 2), Y, {}, "In partition 0 of X.*Column 'b' of X must hold numbers"),
    ],
)
def test_refusals(client, inputs, labels, parameters, message):
    with pytest.raises(fm.ArgumentError, match=message):
        classifier(**parameters).fit(inputs, labels)


@pytest.fixture
def shuffled():
    """A frame whose rows come in another order whenever it is computed, and whose column y is its column a."""

    def shuffle(part):
        return part.sample(frac=1)

    frame = FRAME[:240].assign(y=FRAME.a[:240], row=range(240))
    return dd.from_pandas(frame, 4).clear_divisions().map_partitions(shuffle, meta=frame[:0])


def test_targets_in_other_partitions_stay_with_their_rows(anywhere, shuffled):
    kept = shuffled[shuffled.row >= 70]  # which leaves an empty partition
    pairs = reading.read_partitions(kept[["a"]], kept.y.repartition(npartitions=3), None)
    assert sum(pairs.collect(lambda _, part: np.sum(part.X.a.to_numpy() == part.y.to_numpy())).values()) == 170


def test_calls_that_compute_a_frame_keep_the_targets_with_their_rows(shuffled, tiny_effort):
    inputs, targets, whole = shuffled[["a", "c"]], shuffled.y, shuffled.compute()
    given = whole[["a", "c"]], whole.y
    losses = [trainer((2, 1), "identity", batch_size=240).partial_fit(*each) for each in (given, (inputs, targets))]
    assert losses[1] == pytest.approx(losses[0], rel=1e-5)
    options = {"batch_size": 2, "learning_rate_init": 0.02, "max_iter": 1, "random_state": 0}
    assert fm.MLPRegressor(**options).partial_fit(inputs, targets).score(*given) > 0.9
    assert fm.MLPRegressor(**options).fit(*given, X_val=inputs, y_val=targets).validation_scores_[0] > 0.9
    tabular = fm.TabularRegressor(effort="tiny", random_state=0, n_threads=1).fit(inputs, targets)
    assert tabular.score(inputs, targets) > 0.9
    np.testing.assert_array_equal(tabular.predict(dd.from_pandas(given[0], 2, sort=False)), tabular.predict(given[0]))


def test_fits_inside_tasks_that_fill_the_cluster_read_their_own_partitions(client, monkeypatch):
    monkeypatch.setattr(streamed, "MOST_CACHED_BYTES", 0)
    fits = [client.submit(lambda: trainer().fit(*cut(X, Y), epochs=1).loss, pure=False) for _ in range(2)]
    assert fits[0].result(timeout=20) == fits[1].result(timeout=20)


def test_a_small_data_set_without_a_client_gives_the_local_result(monkeypatch):
    monkeypatch.setattr(reading, "current_client", lambda: None)
    local, lazy = trainer(), trainer()
    local.fit(X, Y, epochs=2)
    with dask.config.set(scheduler="sync"):
        lazy.fit(da.from_array(X, (700, 4)), da.from_array(Y, 1000), epochs=2)
    assert_same(lazy, local)


def test_statistics_from_the_parts_are_those_of_the_whole(client):
    order = np.argsort(RAW[:, 1])
    inputs, y, weights = RAW[order], RAW[order, 4] + 7e4, np.arange(ROWS) % 3.0
    inputs[::7, 3] = -999
    local, spread = (fm.MLPRegressor(hidden_layer_sizes=4, max_iter=1) for _ in "ab")
    local.fit(inputs, y, weights)
    spread.fit(*cut(inputs, y, weights, rows=(100, 1500, 800)))
    for name in ("feature_offset_", "feature_scale_", "target_offset_", "target_scale_"):
        np.testing.assert_allclose(getattr(spread, name), getattr(local, name), rtol=1e-9)
    assert list(spread.placeholders_[3]) == [-999]


def test_a_classifier_on_a_frame_whose_partitions_each_lack_classes(anywhere):
    table = dd.from_pandas(FRAME.assign(label=NAMES[Y]).sort_values("label", ignore_index=True), 4)
    table = table.map_partitions(lambda part: part[part.index >= 600])  # which empties a partition
    model = classifier(early_stopping=True, class_weight="balanced").fit(table[list("abcdef")], table.label)
    assert (model.classes_.tolist(), model.feature_names_in_.tolist()) == (NAMES.tolist(), list("abcdef"))
    assert model.best_validation_score_ > 0.9
    score = model.score(table[list("abcdef")], table.label)
    rows = table.compute()
    assert score == model.score(rows[list("abcdef")], rows.label) > 0.9
    np.testing.assert_array_equal(model.predict(table[list("abcdef")]).compute(), model.predict(rows[list("abcdef")]))


@pytest.mark.parametrize("scoring", [None, "f1_macro"])
def test_a_partitioned_validation_set_scores_as_one_in_memory(client, scoring):
    inputs, labels = cut(X[:700], Y[:700], rows=300)
    model = classifier(max_iter=1, scoring=scoring).fit(*cut(X, Y), X_val=inputs, y_val=labels)
    expected = f1_score(Y[:700], model.predict(X[:700]), average="macro") if scoring else model.score(X[:700], Y[:700])
    assert model.validation_scores_ == [pytest.approx(expected)]


def test_a_regressor_on_sparse_partitions_with_a_validation_set_in_memory(anywhere):
    dense = np.maximum(X[np.argsort(X[:, 0])], 0)
    matrix, y = sparse.csr_matrix(dense), 1e3 * dense[:, 0]
    model = fm.MLPRegressor(hidden_layer_sizes=16, max_iter=3, learning_rate_init=0.02, batch_size=32, random_state=0)
    model.fit(da.from_array(matrix, (1200, 6), asarray=False), y, X_val=matrix, y_val=y)
    assert model.validation_scores_[-1] == pytest.approx(model.score(matrix, y), abs=1e-5)
    assert model.validation_scores_[-1] > 0.97


def test_a_warm_estimator_carries_on_exactly(client):
    whole, halves = classifier(max_iter=2), classifier(max_iter=1, warm_start=True)
    whole.fit(*cut(RAW, Y))
    halves.fit(*cut(RAW, Y))
    halves = pickle.loads(pickle.dumps(halves)).fit(*cut(RAW, Y))
    assert (halves.loss_curve_, halves.t_) == (whole.loss_curve_, 2 * ROWS)


def test_a_partitions_warning_reaches_the_caller_once(client):
    with pytest.warns(UserWarning, match="column-vector y.*partition 0") as caught:
        classifier(max_iter=1).fit(*cut(X, Y[:, np.newaxis]))
    assert sum("column-vector" in str(each.message) for each in caught) == 1


def test_predictions_are_lazy_and_of_the_model_as_it_was(client):
    model = classifier(max_iter=1).fit(X, NAMES[Y])
    net = fm.Network([6, 3])
    (inputs,) = cut(X, rows=1000)
    methods = (model.predict, model.predict_proba, model.predict_log_proba, net.predict)
    lazy, expected = [method(inputs) for method in methods], [method(X) for method in methods]
    model.partial_fit(X, NAMES[Y])
    fm.Trainer(net).partial_fit(X, Y)
    for result, computed, wanted in zip(lazy, dask.compute(*lazy), expected, strict=True):
        assert (result.chunks[0], result.shape, result.dtype) == (inputs.chunks[0], wanted.shape, wanted.dtype)
        np.testing.assert_array_equal(computed, wanted)
    with pytest.raises(ValueError, match="6 features"):
        model.predict(inputs[:, :2])
    with pytest.raises(fm.ArgumentError, match="In partition 0 of X"):
        model.predict(inputs * np.nan).blocks[0].compute()


def test_averaging_weighs_every_part_of_the_optimizers_state():
    def outcome(weight, value):
        full = np.full(2, value, np.float32)
        return averaging.Outcome(weight, {"w": full}, OptimizerState([{"w": 2 * full}], 3 * full), value, True)

    mean = averaging.average([averaging.average([outcome(1, 8.0), outcome(3, 0.0)]), outcome(4, 4.0)])
    assert (mean.weight, mean.loss) == (8, 3)
    assert (mean.change["w"][0], mean.optimizer.moments[0]["w"][0], mean.optimizer.beta_sums[0]) == (3, 6, 9)


def test_a_tree_of_averages_over_many_workers_takes_the_local_steps():
    local, spread = (trainer(optimizer=fm.SGD(0.5, momentum=0.9), batch_size=None) for _ in range(2))
    local.fit(X, Y, epochs=3)
    simulate(spread, (X, Y), 19, epochs=3)
    np.testing.assert_allclose(spread.net.predict(X), local.net.predict(X), atol=1e-6)


@pytest.mark.parametrize("steps", [2, 8])
def test_short_rounds_of_sgd_with_momentum_converge(steps):
    y = X[:, 0] * X[:, 1] + X[:, 2]
    model = trainer([6, 16, 1], "identity", optimizer=fm.SGD(0.05, momentum=0.9), batch_size=300 // steps)
    simulate(model, (X, y), 8, epochs=40)
    assert model.net.gradients(X, y).loss < 0.06


def test_the_outer_momentum_gains_on_a_plain_average(monkeypatch):
    def loss():
        simulate(model := trainer(optimizer=fm.Adam(0.003)), (X, Y), 8, epochs=8)
        return model.net.gradients(X, Y).loss

    with_momentum = loss()
    monkeypatch.setattr(averaging, "outer_momentum", lambda *_: 0)
    assert with_momentum < loss() / 2


@pytest.mark.parametrize(("rows", "hands"), [(2, 5), (10, 5), (103, 4)])
def test_dealing_uses_each_row_once(rows, hands):
    dealt = np.concatenate([shards.deal(rows, hands, hand, 7) for hand in range(hands)])
    assert sorted(dealt) == list(range(rows))


@pytest.mark.parametrize("rows", [1, 2, 30, 1000])
def test_scattering_uses_each_row_once(rows):
    assert list(shards.scattered(np.arange(rows), rows, 2**64 - 1)) == list(range(rows))


def test_a_run_of_scattered_rows_is_an_even_sample():
    sample = shards.scattered(np.arange(5000, 6000), 30_000, 7)
    assert np.bincount(sample // 3000) == pytest.approx([100] * 10, abs=10)


def test_nothing_for_dask_is_imported_until_a_collection_comes():
    loaded = run_python("import sys; print(*sys.modules)").stdout.split()
    assert [name for name in loaded if "_dask." in name or ".partitioned." in name or name == "dask"] == []

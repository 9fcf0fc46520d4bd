"""Carrying on, stopping, callbacks, divergence and the trainer's arguments."""

import copy
import pickle
import time
from types import SimpleNamespace

import fusedmlp as fm
import numpy as np
import pytest
from fusedmlp._training import epochs as _epochs
from fusedmlp._training.early_stopping import LowestLoss
from support import assert_same_bits, parameters, random_data, random_network

X, Y = random_data(fm.Network([5, 3]), 60)
NOISE = random_data(fm.Network([5, 3]), 40, seed=2)  # training can only make its loss worse


def make_trainer(output="softmax", **options):
    return fm.Trainer(random_network([5, 32, 3], output=output), **{"batch_size": 16, "seed": 0} | options)


def lively_trainer():
    """One with every kind of state."""
    return make_trainer(optimizer=fm.Adam(fm.schedules.Cosine(0.01, epochs=5, warmup=1)), dropout=0.2, l2=0.01)


def test_five_fits_of_one_epoch_are_one_fit_of_five():
    once, warm, pieces = lively_trainer(), lively_trainer(), lively_trainer()
    weights = np.linspace(0.1, 3, 60)
    history = once.fit(X, Y, epochs=5, sample_weight=weights)
    assert [warm.fit(X, Y, epochs=1, sample_weight=weights, validation=NOISE).loss[0] for _ in range(5)] == history.loss
    assert [pieces.partial_fit(X, Y, sample_weight=weights) for _ in range(5)] == history.loss
    assert_same_bits(warm.net, once.net)
    assert (history.stop_reason, history.validation_loss, warm.epochs) == ("epochs", [], 5)


def test_where_an_epoch_returns_to_python_changes_nothing(monkeypatch):
    whole, cut = (fm.Trainer(random_network([5, 2000, 3]), batch_size=16, dropout=0.2, seed=0) for _ in range(2))
    expected = whole.fit(X, Y, epochs=2).loss
    monkeypatch.setattr(_epochs, "_STRETCH_STEPS", 3)
    monkeypatch.setattr(_epochs, "_SECONDS_PER_CALL", 0)
    assert cut.fit(X, Y, epochs=2).loss == expected
    assert_same_bits(cut.net, whole.net)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda trainer: pickle.loads(pickle.dumps(trainer))])
@pytest.mark.parametrize("optimizer", [lively_trainer().optimizer, fm.SGD(0.1, momentum=0.9), fm.SGD()])
@pytest.mark.parametrize("warm", [False, True])
def test_a_copy_trains_on_identically(clone, optimizer, warm):
    trainer = make_trainer(optimizer=optimizer, dropout=0.2, seed=None)
    if warm:
        trainer.fit(X, Y, epochs=2, sample_weight=np.arange(60))
    twin = clone(trainer)
    assert twin.net is not trainer.net
    assert twin.partial_fit(X, Y) == trainer.partial_fit(X, Y)
    assert twin.fit(X, Y, epochs=2).loss == trainer.fit(X, Y, epochs=2).loss
    assert_same_bits(twin.net, trainer.net)


def test_a_copy_made_by_a_callback_trains_on_identically():
    trainer, copies = lively_trainer(), []
    trainer.fit(X, Y, epochs=4, callbacks=[lambda trainer, _: copies.append(copy.deepcopy(trainer))])
    copies[1].fit(X, Y, epochs=2)
    assert_same_bits(copies[1].net, trainer.net)


def test_a_batch_larger_than_the_data_is_clipped():
    trainers = [make_trainer(batch_size=size) for size in (60, 10**30, None)]
    assert len({trainer.fit(X, Y, epochs=2).loss[1] for trainer in trainers}) == 1


@pytest.mark.parametrize(
    "change",
    [
        {"optimizer": fm.SGD(0.1)},
        {"optimizer": fm.Adam(0.1)},
        {"batch_size": 7},
        {"shuffle": False},
        {"l2": 0.1},
        {"dropout": 0.5},
        {"clip_norm": 0.01},
        {"layer_rates": [0, 1]},
    ],
    ids=repr,
)
def test_assigning_a_setting_takes_effect(change):
    ((name, value),) = change.items()
    given, assigned, by_callback, unchanged = make_trainer(**change), make_trainer(), make_trainer(), make_trainer()
    setattr(assigned, name, value)
    assert assigned.fit(X, Y, epochs=1).loss == given.fit(X, Y, epochs=1).loss

    between_fits = make_trainer()
    between_fits.fit(X, Y, epochs=1)
    setattr(between_fits, name, value)
    between_fits.fit(X, Y, epochs=1)
    by_callback.fit(X, Y, epochs=2, callbacks=[lambda trainer, _: setattr(trainer, name, value)])
    unchanged.fit(X, Y, epochs=2)
    assert_same_bits(by_callback.net, between_fits.net)
    assert not np.array_equal(parameters(by_callback.net), parameters(unchanged.net))


def test_what_cannot_take_effect_is_refused():
    trainer = make_trainer()
    for owner, name in [(trainer, "learning_rate"), (trainer, "loss"), (trainer, "seed"), (trainer.optimizer, "betas")]:
        with pytest.raises(AttributeError, match=name):
            setattr(owner, name, 1)
    with pytest.raises(fm.ArgumentError, match="batch_size"):
        trainer.batch_size = 0
    assert trainer.batch_size == 16
    with pytest.warns(UserWarning, match="tol=1 has no effect without patience"):
        assert len(trainer.fit(X, Y, epochs=4, tol=1).loss) == 4


def test_a_thawed_layer_starts_its_own_bias_correction():
    trainer = make_trainer(batch_size=None, layer_rates=[0, 1])
    frozen = trainer.net.weights[0]
    trainer.fit(X, Y, epochs=50)
    np.testing.assert_array_equal(trainer.net.weights[0], frozen)
    trainer.layer_rates = None
    trainer.fit(X, Y, epochs=1)
    assert np.median(abs(trainer.net.weights[0] - frozen)) == pytest.approx(1e-3, rel=1e-3)


@pytest.mark.parametrize(("epochs", "patience", "reason"), [(500, 5, "patience"), (40, 100, "epochs")])
def test_patience_restores_the_best_weights(epochs, patience, reason):
    trainer = make_trainer(optimizer=fm.Adam(0.01))
    history = trainer.fit(X, Y, epochs=epochs, validation=NOISE, patience=patience)
    assert history.stop_reason == reason
    assert history.best_epoch == np.argmin(history.validation_loss) < len(history.loss) - 1
    assert len(history.loss) == len(history.validation_loss) == min(epochs, history.best_epoch + 1 + patience)
    assert trainer.net.gradients(*NOISE).loss == history.validation_loss[history.best_epoch]


def test_restore_best_needs_no_patience():
    trainer = make_trainer(optimizer=fm.Adam(0.01))
    history = trainer.fit(X, Y, epochs=40, validation=NOISE, restore_best=True)
    assert (history.stop_reason, len(history.loss)) == ("epochs", 40)
    assert trainer.net.gradients(*NOISE).loss == min(history.validation_loss) < history.validation_loss[-1]


@pytest.mark.parametrize("options", [{}, {"patience": 100, "restore_best": False}])
def test_otherwise_the_last_weights_stay(options):
    trainer, weights = make_trainer(optimizer=fm.Adam(0.01), l2=0.001, dropout=0.1), np.arange(40)
    history = trainer.fit(X, Y, epochs=40, validation=(*NOISE, weights), **options)
    assert trainer.net.gradients(*NOISE, sample_weight=weights).loss == history.validation_loss[-1]
    assert history.best_epoch < 39


def one_weight_trainer(rate, output="identity"):
    net = fm.Network.from_weights([[[0]]], [[0]], output=output)
    return fm.Trainer(net, optimizer=fm.SGD(rate), batch_size=None)


def test_a_full_batch_ends_with_the_weights_that_earned_the_best_loss():
    trainer = one_weight_trainer(lambda epoch: 0.5 if epoch < 2 else 5)
    history = trainer.fit([[0]], [8], epochs=9, patience=2)
    assert (history.loss, history.best_epoch) == ([32, 8, 2, 32, 512], 2)
    assert trainer.net.gradients([[0]], [8]).loss == 2


def test_a_full_batch_keeps_a_last_step_that_nothing_spoke_against():
    trainer = one_weight_trainer(0.5)
    trainer.fit([[0]], [8], epochs=1, patience=2)
    assert trainer.net.predict([[0]]) == 4


def test_a_full_batch_drops_a_last_step_that_did_harm():
    trainer = one_weight_trainer(lambda epoch: 0.5 if epoch < 2 else 5)
    trainer.fit([[0]], [8], epochs=3, patience=9)
    assert trainer.net.gradients([[0]], [8]).loss == 2


@pytest.mark.parametrize(("batch_size", "epochs"), [(None, 1), (None, 99), (1, 99)])
def test_patience_does_not_pass_off_divergence_as_convergence(batch_size, epochs):
    trainer = one_weight_trainer(4)
    trainer.batch_size = batch_size
    with pytest.raises(fm.DivergenceError, match="never fell below its first value"):
        trainer.fit([[0], [0]], [8, 8], epochs=epochs, patience=2)


def test_a_later_fit_that_only_does_harm_keeps_the_trained_weights():
    trainer = one_weight_trainer(lambda epoch: 0.5 if epoch < 2 else 5)
    trainer.fit([[0]], [8], epochs=2)
    trainer.fit([[0]], [8], epochs=9, patience=2)
    assert trainer.net.predict([[0]]) == 6


def test_a_perceptron_does_not_go_back_to_its_zero_weights():
    trainer = one_weight_trainer(1, "step")
    trainer.fit([[-1], [1]], [0, 1], epochs=20, patience=5)
    assert trainer.net.predict([[-1], [1]])[:, 0].tolist() == [0, 1]


@pytest.mark.parametrize("row", [0, 70])
def test_a_last_step_that_overflows_any_row_of_a_batch_is_divergence(row):
    outlier = np.arange(100) == row
    with pytest.raises(fm.DivergenceError, match="the last step"):
        one_weight_trainer(1, "exp").fit(30 * outlier[:, None], 1 + 49 * outlier, epochs=1)


def test_our_errors_from_inside_a_users_function_keep_the_training():
    misused = one_weight_trainer(lambda epoch: 0.5 if epoch < 1 else fm.Network([]))
    with pytest.raises(fm.ArgumentError, match="sizes"):
        misused.fit([[0]], [8], epochs=2)
    nested = one_weight_trainer(0.5)
    with pytest.raises(fm.DivergenceError):
        nested.fit([[0]], [8], epochs=2, callbacks=[lambda *_: one_weight_trainer(1e30).fit([[1]], [8], epochs=9)])
    assert misused.net.predict([[0]]) == nested.net.predict([[0]]) == 4


def test_a_validation_row_that_overflows_only_spoils_its_epochs():
    history = one_weight_trainer(0.01, "exp").fit([[1]], [3], epochs=60, validation=([[300]], [1]))
    assert (history.best_epoch, history.validation_loss[-1]) == (0, np.inf)
    with pytest.raises(fm.DivergenceError, match=r"validation loss became inf.*outlying rows"):
        one_weight_trainer(0.01, "exp").fit([[1]], [3], epochs=60, validation=([[1e6]], [1]))


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_an_interruption_keeps_the_best_weights_so_far(error):
    def rate(epoch):
        if epoch >= 30:
            raise error
        return 0.01

    trainer, expected = make_trainer(optimizer=fm.Adam(rate)), make_trainer(optimizer=fm.Adam(0.01))
    with pytest.raises(error):
        trainer.fit(X, Y, epochs=99, validation=NOISE, patience=99)
    assert expected.fit(X, Y, epochs=30, validation=NOISE, patience=99).best_epoch < 29
    assert_same_bits(trainer.net, expected.net)


def test_an_interruption_never_keeps_overflowed_weights():
    trainer = one_weight_trainer(1e30)
    with pytest.raises(ZeroDivisionError):
        trainer.fit([[1]], [1e15], epochs=2, callbacks=[lambda *_: 1 / 0])
    assert trainer.net.predict([[1]]) == 0


def test_divergence_also_undoes_a_callbacks_settings():
    trainer = one_weight_trainer(0.1)
    with pytest.raises(fm.DivergenceError):
        trainer.fit([[1]], [1], epochs=9, callbacks=[lambda t, _: setattr(t, "optimizer", fm.SGD(1e30))])
    assert trainer.optimizer == fm.SGD(0.1)


def test_convergence_and_a_fresh_start_on_new_targets():
    trainer = make_trainer(optimizer=fm.Adam(0.03), batch_size=None)
    history = trainer.fit(X, Y, epochs=5000, patience=3, tol=1e-3)
    assert history.stop_reason == "converged"
    gains = -np.diff(np.minimum.accumulate(history.loss))
    assert gains[-3:].max() <= 1e-3 < gains[-4]
    again = trainer.fit(X, (Y + 1) % 3, epochs=5000, patience=10, tol=1e-3)
    assert min(again.loss) < again.loss[0] / 10


@pytest.mark.parametrize("rows", [60, 2_000_000])
def test_time_limit_between_and_within_epochs(rows):
    trainer = fm.Trainer(fm.Network([5, 512, 512, 3]), batch_size=1)
    history = trainer.fit(np.broadcast_to(X[0], (rows, 5)), np.zeros(rows, int), epochs=10**9, time_limit=0.2)
    assert history.stop_reason == "time_limit"
    assert history.seconds[-1] > 0.19
    assert np.isfinite(history.loss).all()


def test_time_that_is_already_up_allows_exactly_one_step():
    limited, one_step = (fm.Trainer(random_network([5, 2000, 3]), batch_size=20, shuffle=False) for _ in range(2))
    limited.fit(X, Y, epochs=5, time_limit=1e-9)
    one_step.fit(X[:20], Y[:20], epochs=1)
    assert_same_bits(limited.net, one_step.net)


def test_time_limit_leaves_room_for_the_last_validation(monkeypatch):
    now = [0.0]

    def loss(raw, y):  # An epoch takes 1 second, and its validation 3.
        now[0] += 1 if len(raw) == len(X) else 3
        return np.zeros(len(raw)), 0 * raw

    monkeypatch.setattr(time, "perf_counter", lambda: now[0])
    history = make_trainer(loss=loss, batch_size=None).fit(X, Y, epochs=9, validation=NOISE, time_limit=9)
    assert (history.stop_reason, history.seconds) == ("time_limit", [4, 8])


def test_an_epoch_cut_short_is_not_the_best_on_its_few_rows():
    history = fm.History(loss=[2.0])
    best = LowestLoss(SimpleNamespace(history=history))
    best.end_epoch(is_whole=True)
    history.loss.append(0.1)
    best.end_epoch(is_whole=False)
    assert history.best_epoch == 0


def test_an_epoch_cut_short_reports_the_rows_that_it_met():
    def slow(raw, y):
        time.sleep(0.01)
        return np.full(len(raw), 3.0), 0 * raw

    history = make_trainer(loss=slow, batch_size=1).fit(X, Y, epochs=1, time_limit=0.001)
    assert (history.loss, history.stop_reason) == ([3], "time_limit")


def test_callbacks_see_each_epoch_and_only_true_stops():
    trainer, seen = make_trainer(), []
    callbacks = [
        lambda _, history: np.bool_(len(history.loss) == 3),
        lambda trainer, history: seen.append((trainer.epochs, history.stop_reason)) or 17,
    ]
    assert trainer.fit(X, Y, epochs=9, callbacks=callbacks).stop_reason == "callback"
    assert seen == [(1, None), (2, None), (3, None)]


def test_an_error_in_a_callback_keeps_the_training():
    trainer, expected = make_trainer(), make_trainer()
    with pytest.raises(ZeroDivisionError):
        trainer.fit(X, Y, epochs=3, callbacks=[lambda *_: 1 / 0])
    trainer.fit(X, Y, epochs=1)
    expected.fit(X, Y, epochs=2)
    assert_same_bits(trainer.net, expected.net)


def test_one_network_trains_in_one_fit_at_a_time():
    trainer = make_trainer()
    with pytest.raises(RuntimeError, match="already being trained"):
        trainer.fit(X, Y, epochs=1, callbacks=[lambda *_: fm.Trainer(trainer.net).fit(X, Y, epochs=1)])


@pytest.mark.parametrize(
    ("output", "scale", "settings", "epochs"),
    [
        ("identity", 1, {"optimizer": fm.SGD(10)}, 20),
        ("exp", 1, {"optimizer": fm.SGD(1000, momentum=0.5)}, 20),
        ("softmax", 1, {"optimizer": fm.Adam(1e30)}, 20),
        ("identity", 1, {"optimizer": fm.SGD(1e20), "batch_size": None}, 1),  # only after the last step
        ("softmax", 1e25, {}, 2),  # Adam's sum of squares overflows, which would stop every weight
        ("identity", 1e30, {"clip_norm": 1}, 2),
    ],
)
def test_divergence_is_an_error_that_undoes_the_call(output, scale, settings, epochs):
    trainer = make_trainer(output)
    y = random_data(trainer.net, 60)[1]
    trainer.fit(X, y, epochs=1)
    for name, value in settings.items():
        setattr(trainer, name, value)
    before = pickle.dumps(trainer)
    with pytest.raises(fm.DivergenceError, match=r"Training diverged.*lower learning_rate"):
        trainer.fit(X * scale, y, epochs=epochs)
    assert pickle.dumps(trainer) == before


def test_clipping_tames_a_gradient_whose_square_overflows():
    trainer = make_trainer(optimizer=fm.SGD(1), clip_norm=0.5, batch_size=None)
    before = parameters(trainer.net)
    trainer.fit(X * 1e25, Y, epochs=1)
    assert np.linalg.norm(parameters(trainer.net) - before) == pytest.approx(0.5, rel=1e-5)


def test_a_tiny_epsilon_does_not_divide_zero_by_zero():
    history = make_trainer(optimizer=fm.Adam(epsilon=1e-300)).fit(X, Y, epochs=5)
    assert history.loss[-1] < history.loss[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "mse"}, "loss must be one of 'cross_entropy', .*but is 'mse'"),
        ({"loss": "squared_error"}, "must be 'cross_entropy' for a network with output='softmax'.*output='identity'"),
        ({"output": "identity", "loss": "poisson"}, "build the network with output='exp'"),
        ({"output": "identity", "loss": fm.losses.Huber}, r"Write Huber\(\)"),
        ({"output": "identity", "loss": fm.losses.Huber([1, 2])}, "one for each of the network's 3 outputs"),
        ({"optimizer": "adam"}, r"optimizer must be an optimizer object, such as fm.Adam\(\)"),
        ({"optimizer": fm.Adam}, "optimizer must be"),
        ({"batch_size": 0}, "batch_size must be an integer of at least 1, but is 0"),
        ({"shuffle": "no"}, "shuffle must be True or False, but is 'no'"),
        ({"l2": -1}, "l2 must be a finite number of at least 0, but is -1"),
        ({"l2": np.nan}, "l2 must be"),
        ({"dropout": 1}, "dropout must be a finite number of at least 0 and below 1, but is 1"),
        ({"dropout": [0.1, 0.1]}, "one for each of the network's 1 hidden layers"),
        ({"clip_norm": 0}, "clip_norm must be a finite number above 0"),
        ({"layer_rates": [1]}, "one for each of the network's 2 layers"),
        ({"layer_rates": [1, -1]}, r"layer_rates\[1\]"),
        ({"n_threads": -1}, "n_threads must be at least 1, but is -1. Pass None"),
        ({"n_threads": 10**6}, "at most 1,024"),
        ({"seed": 1.5}, "seed must be an integer"),
        ({"device": "gpu"}, "device must be 'cpu', 'cuda'"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(fm.ArgumentError, match=message):
        make_trainer(**options)


def test_dropout_needs_a_hidden_layer():
    with pytest.raises(fm.ArgumentError, match="no hidden layer"):
        fm.Trainer(fm.Network([5, 3]), dropout=0.5)


@pytest.mark.parametrize(
    "options",
    [
        {"epochs": 0},
        {"epochs": 2.0},
        {"patience": 0},
        {"tol": -1},
        {"restore_best": "yes"},
        {"time_limit": 0},
        {"validation": 0.1},
        {"callbacks": print},
        {"callbacks": [3]},
        {"callbacks": [lambda history: None]},
        {"progress": "yes"},
    ],
    ids=lambda options: next(iter(options)),
)
def test_bad_arguments_of_fit(options):
    trainer = make_trainer()
    before = pickle.dumps(trainer)
    with pytest.raises(fm.ArgumentError, match=f"{next(iter(options))}.* must be"):
        trainer.fit(X, Y, **{"epochs": 1} | options)
    assert pickle.dumps(trainer) == before


def test_an_unusable_chunk_is_refused_with_the_public_error():
    with pytest.raises(fm.ArgumentError, match="In chunk 1") as refusal:
        fm.Trainer(fm.Network([2, 2])).fit(lambda: iter([(np.eye(2), [0, 1]), (np.eye(3), [0, 1, 0])]), epochs=1)
    assert refusal.type is fm.ArgumentError

"""Training from a source of chunks: the numbers. `test_reader.py` has the thread that reads them."""

import io
import pickle
import sys

import fusedmlp as fm
import numpy as np
import pandas as pd
import pytest
from fusedmlp._training import progress
from scipy import sparse
from support import assert_all_close, assert_same_bits, random_data, random_network

X, Y = random_data(fm.Network([5, 3]), 60)
WEIGHTS = np.geomspace(100, 0.1, 60)
NOISE = random_data(fm.Network([5, 3]), 40, seed=2)  # training can only make its loss worse
COSINE = fm.schedules.Cosine(0.01, epochs=5, warmup=1)


def cut(*arrays, at=(10, 40)):
    return list(zip(*(np.split(array, at) for array in arrays), strict=True))


def make_trainer(**options):
    return fm.Trainer(random_network([5, 32, 3], dtype="float64"), **{"batch_size": 10, "seed": 0} | options)


def lively_trainer(**options):
    return make_trainer(optimizer=fm.Adam(COSINE), dropout=0.2, l2=0.01, **options)


def refused(trainer, message, *arguments, error=fm.ArgumentError, **options):
    before = pickle.dumps(trainer)
    with pytest.raises(error, match=message):
        trainer.fit(*arguments, **options)
    assert pickle.dumps(trainer) == before


def test_one_chunk_is_the_whole_data_set():
    whole, chunked = lively_trainer(), lively_trainer()
    expected = whole.fit(X, Y, sample_weight=WEIGHTS, epochs=4, validation=NOISE)
    history = chunked.fit([(X, Y, WEIGHTS)], epochs=4, validation=NOISE)
    assert_same_bits(chunked.net, whole.net)
    assert history.loss == pytest.approx(expected.loss, rel=1e-14)
    assert (history.validation_loss, history.stop_reason, chunked.epochs) == (expected.validation_loss, "epochs", 4)


@pytest.mark.parametrize("rate", [0.01, COSINE, lambda epoch: 0.01 / (1 + epoch)], ids=["fixed", "schedule", "own"])
def test_unshuffled_chunks_of_whole_batches_train_as_the_whole_does(rate):
    whole, chunked = (make_trainer(optimizer=fm.Adam(rate), shuffle=False, l2=0.01) for _ in range(2))
    assert chunked.fit(cut(X, Y), epochs=3).loss == pytest.approx(whole.fit(X, Y, epochs=3).loss, rel=1e-12)
    assert_all_close(chunked.net.weights, whole.net.weights, "float64")


class Source:
    def __init__(self, chunks):
        self.chunks, self.passes = chunks, 0

    def __iter__(self):
        self.passes += 1
        return iter(self.chunks)


@pytest.mark.parametrize(
    "form",
    [
        Source,
        lambda chunks: lambda: iter(chunks),
        lambda chunks: [[X.tolist(), y.tolist(), None] for X, y in chunks],
        lambda chunks: [(pd.DataFrame(X), pd.Series(y)) for X, y in chunks],
        lambda chunks: [(X[:0], Y[:0]), chunks[0], ([], []), *chunks[1:], (pd.DataFrame(X[:0]), Y[:0], None)],
    ],
    ids=["iterable", "function", "lists", "frames", "empty chunks"],
)
def test_every_form_of_source_gives_the_same(form):
    trainer, expected = lively_trainer(), lively_trainer()
    assert trainer.fit(form(cut(X, Y)), epochs=2).loss == expected.fit(cut(X, Y), epochs=2).loss
    assert_same_bits(trainer.net, expected.net)


def test_sparse_chunks():
    trainer, expected = lively_trainer(), lively_trainer()
    trainer.fit([(sparse.csr_array(X), y) for X, y in cut(X, Y)], epochs=2)
    expected.fit(cut(X, Y), epochs=2)
    assert_all_close(trainer.net.weights, expected.net.weights, "float64")


def test_fits_carry_on_through_a_pickle():
    once, warm, chunks = lively_trainer(), lively_trainer(), cut(X, Y, WEIGHTS, at=(7, 33))
    for loss in once.fit(chunks, epochs=4).loss:
        warm = pickle.loads(pickle.dumps(warm))
        assert warm.fit(chunks, epochs=1).loss == [loss]
    assert_same_bits(warm.net, once.net)
    assert warm.epochs == once.epochs == 4


@pytest.mark.parametrize(("n_rows", "passes"), [(None, 3), (60, 2)])
def test_a_schedule_sees_fractions_of_a_pass(n_rows, passes):
    asked, source = [], Source(cut(X, Y))
    make_trainer(optimizer=fm.SGD(lambda epoch: asked.append(epoch) or 0.1)).fit(source, epochs=2, n_rows=n_rows)
    assert asked == pytest.approx(np.arange(12) / 6)
    assert source.passes == passes


def test_a_wrong_n_rows_stays_within_the_epoch_and_is_corrected_after_it():
    asked = []
    make_trainer(optimizer=fm.SGD(lambda epoch: asked.append(epoch) or 0.1)).fit(cut(X, Y), epochs=2, n_rows=20)
    assert asked == pytest.approx([0, 0.5, 1, 1, 1, 1, *(1 + np.arange(6) / 6)])


def test_a_fixed_rate_reads_the_source_once_an_epoch_even_if_a_callback_changes_it():
    asked, source = [], Source(cut(X, Y))
    falling = fm.Adam(lambda epoch: asked.append(epoch) or 0.01 / epoch)
    make_trainer().fit(source, epochs=2, callbacks=[lambda trainer, _: setattr(trainer, "optimizer", falling)])
    assert (source.passes, asked) == (2, pytest.approx(1 + np.arange(6) / 6))


def test_each_chunk_of_each_epoch_has_its_own_shuffle_and_dropout():
    def met(**options):
        batches = []

        def spy(raw, y):
            batches.append((raw.tobytes(), sorted(y)))
            return np.zeros(len(raw)), 0 * raw

        make_trainer(loss=spy, **options).fit([(X[:20], np.arange(20))] * 3, epochs=2)
        return batches

    assert len({raw for raw, _ in met(shuffle=False)}) == 2
    assert len({raw for raw, _ in met(shuffle=False, dropout=0.5)}) == 12
    halves = [rows for _, rows in met()]
    assert len(set(map(tuple, halves))) == 12
    assert all(sorted(one + other) == list(range(20)) for one, other in zip(halves[::2], halves[1::2], strict=True))


def test_weights_are_divided_by_their_running_mean():
    chunks = cut(X, Y, WEIGHTS * (np.arange(60) >= 10))  # The first weighs nothing.
    chunked, pieces = (make_trainer(optimizer=fm.SGD(0.1), shuffle=False) for _ in range(2))
    chunked.fit(chunks, epochs=2)
    for inputs, labels, weights in chunks * 2:
        pieces.partial_fit(inputs, labels, sample_weight=weights)
    assert_same_bits(chunked.net, pieces.net)


def test_the_loss_is_the_weighted_mean_however_the_running_mean_drifts():
    trainer = make_trainer(optimizer=fm.SGD(0))
    expected = trainer.net.gradients(X, Y, sample_weight=WEIGHTS).loss
    assert trainer.fit(cut(X, Y, WEIGHTS), epochs=3).loss == pytest.approx([expected] * 3, rel=1e-12)


def test_patience_restores_the_best_epoch():
    trainer, expected = (make_trainer(optimizer=fm.Adam(0.01)) for _ in range(2))
    history = trainer.fit(cut(X, Y), epochs=99, validation=NOISE, patience=3)
    assert (history.stop_reason, len(history.loss)) == ("patience", history.best_epoch + 4)
    expected.fit(cut(X, Y), epochs=history.best_epoch + 1)
    assert_same_bits(trainer.net, expected.net)


def test_callbacks_see_each_pass_and_no_further_one_is_begun():
    source, seen = Source(cut(X, Y)), []
    callbacks = [lambda trainer, history: seen.append((trainer.epochs, source.passes)) or len(history.loss) == 2]
    assert make_trainer().fit(source, epochs=9, callbacks=callbacks).stop_reason == "callback"
    assert (seen, source.passes) == ([(1, 1), (2, 2)], 2)


def test_a_time_limit_is_not_spent_on_counting_rows():
    refused(lively_trainer(), "half of time_limit. Pass n_rows", cut(X, Y), epochs=5, time_limit=1e-9)


def test_pieces_that_are_told_the_length_of_an_epoch_train_as_chunks_do():
    chunked, pieces = lively_trainer(), lively_trainer()
    chunked.fit(cut(X, Y), epochs=4, n_rows=60)
    for number, piece in enumerate(4 * cut(X, Y)):
        pieces = pickle.loads(pickle.dumps(pieces))
        pieces.partial_fit(*piece, n_rows=60)
        assert pieces.epochs == number // 3 + 1
    assert_same_bits(pieces.net, chunked.net)


def test_a_piece_may_cross_epochs_and_any_other_call_begins_a_new_one():
    seen = []
    trainer = make_trainer(optimizer=fm.SGD(lambda epoch: seen.append(epoch) or 0.01))
    for rows, n_rows in ((30, 40), (20, 40), (10, None), (10, 40), (30, 10)):
        trainer.partial_fit(X[:rows], Y[:rows], n_rows=n_rows)
    trainer.partial_fit(X[:10], Y[:10], n_rows=40)
    trainer.fit(X[:10], Y[:10], epochs=1)
    trainer.partial_fit(X[:10], Y[:10], n_rows=40)
    assert seen == pytest.approx([0, 0.25, 0.5, 0.75, 1, 2, 3, 4, 5, 6, 7, 8, 9])
    with pytest.raises(fm.ArgumentError, match="n_rows must be an integer"):
        trainer.partial_fit(X, Y, n_rows=0)


def falling_line(epoch):
    return max(0.01 - epoch / 500, 0)


@pytest.mark.parametrize("rate", [COSINE, falling_line])
def test_a_call_past_the_end_of_its_schedule_is_refused(rate):
    trainer = make_trainer(optimizer=fm.Adam(rate))
    trainer.fit(X, Y, epochs=4)
    trainer.fit(X, Y, epochs=3)  # which still learns in its first epoch
    refused(trainer, "schedule has ended: it is 0 from epoch 7", X, Y, epochs=50)
    refused(trainer, "schedule has ended", cut(X, Y), epochs=1)
    with pytest.raises(fm.ArgumentError, match="unless you pass n_rows"):
        trainer.partial_fit(X, Y)
    assert trainer.epochs == 7


@pytest.mark.parametrize(
    "rate",
    [
        lambda epoch: 0.01 * (epoch >= 2),
        lambda epoch: epoch % 1 / 100,
        fm.schedules.Cosine(0.01, epochs=1, final=0.001),
    ],
)
def test_a_schedule_that_rises_later_or_ends_above_zero_carries_on(rate):
    trainer = make_trainer(optimizer=fm.Adam(rate))
    losses = [trainer.partial_fit(X, Y) for _ in range(5)]
    assert losses[-1] < losses[-2]


@pytest.mark.parametrize("rows", [20, 60])
def test_time_that_is_already_up_allows_one_step_of_an_endless_source(rows):
    def endless():
        while True:
            yield X[:rows], Y[:rows]

    options = {"batch_size": 20, "shuffle": False}
    limited, one_step = (fm.Trainer(random_network([5, 2000, 3]), **options) for _ in range(2))
    history = limited.fit(endless, epochs=5, time_limit=1e-9)
    assert (history.stop_reason, limited.epochs) == ("time_limit", 1)
    assert history.loss == pytest.approx(one_step.fit(X[:20], Y[:20], epochs=1).loss)
    assert_same_bits(limited.net, one_step.net)


@pytest.mark.parametrize(("n_rows", "first_epoch"), [(None, set()), (60, {"0.2", "0.7"})])
def test_the_bar_moves_within_an_epoch_once_its_length_is_known(n_rows, first_epoch, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    monkeypatch.setattr(progress, "_REFRESH", 0)
    make_trainer().fit(cut(X, Y), epochs=2, n_rows=n_rows, progress=True)
    shown = {frame.split("epoch ")[1].split("/")[0] for frame in stream.getvalue().split("\r") if "epoch" in frame}
    assert shown == {"0.0", "1.0", "1.2", "1.7", "2.0"} | first_epoch


def test_divergence_undoes_the_call_and_reads_no_further():
    trainer, read = fm.Trainer(fm.Network([1, 1], output="identity"), optimizer=fm.SGD(0.1)), []

    def source():
        for index, value in enumerate([1, 1, 1e30, 1, 1, 1]):
            read.append(index)
            yield [[value]], [1], [index + 1]

    trainer.fit([([[1]], [1])], epochs=1)
    refused(trainer, "the loss became inf in epoch 1", source, epochs=2, error=fm.DivergenceError)
    assert max(read) <= 3


def test_a_last_step_that_overflows_is_seen_past_an_empty_chunk():
    trainer = fm.Trainer(fm.Network([1, 1], output="identity"), optimizer=fm.SGD(1e25))
    refused(trainer, "the last step", [([[1]], [9]), ([], [])], epochs=1, error=fm.DivergenceError)


@pytest.mark.parametrize(
    ("chunk", "message"),
    [
        ((np.where(X[7, 2] == X, np.nan, X), Y), r"X\[7, 2\] must be finite"),
        ((X[:, :4], Y), "X must have 5 columns"),
        ((X, Y[:0]), "y must have one value"),
        ((X[:0], Y), "X has no rows"),
        ((X, Y + 1), r"y\[\d+\] must be a class index"),
        ((X, Y, -WEIGHTS), r"sample_weight\[0\] must be at least 0"),
        (X, "A chunk must be a tuple"),
        ((X,), "A chunk must be a tuple"),
        (None, "A chunk must be a tuple"),
    ],
)
def test_a_bad_chunk_is_named_and_undoes_the_call(chunk, message):
    refused(
        make_trainer(), f"In chunk 2 of the source, counting from 0: {message}", [(X, Y), ([], []), chunk], epochs=1
    )


def test_a_source_with_nothing_to_train_on():
    for source in ([], lambda: iter(()), [(X[:0], Y[:0])]):
        for trainer in (make_trainer(), lively_trainer()):
            refused(trainer, "gave no rows", source, epochs=1)
    refused(make_trainer(), "sample_weight of every chunk is 0", cut(X, Y, 0 * WEIGHTS), epochs=1)


def test_an_iterator_serves_for_one_epoch_only():
    trainer, expected, once = lively_trainer(), lively_trainer(), iter(cut(X, Y))
    refused(trainer, "would be empty in epoch 2", once, epochs=2, n_rows=60)
    refused(trainer, "Pass n_rows", once, epochs=1)
    assert trainer.fit(once, epochs=1, n_rows=60).loss == expected.fit(cut(X, Y), epochs=1).loss


def test_an_iterator_in_disguise_is_found_out():
    for trainer in (make_trainer(), lively_trainer()):
        refused(trainer, "used up by an earlier pass", Source(iter(cut(X, Y))), epochs=2)


def test_bad_arguments():
    trainer = make_trainer()
    for inputs in (X, pd.DataFrame(X), sparse.csr_array(X)):
        refused(trainer, "y must have one value .* but is None", inputs, epochs=1)
    for source in ("rows.parquet", 3, None):
        refused(trainer, "Without y, X must be an iterable of", source, epochs=1)
    refused(trainer, "the source returns must be an iterable", lambda: None, epochs=1)
    refused(trainer, "weights go in each chunk", cut(X, Y), epochs=1, sample_weight=WEIGHTS)
    refused(trainer, "n_rows must be an integer", cut(X, Y), epochs=1, n_rows=0)
    refused(trainer, "n_rows must be None", X, Y, epochs=1, n_rows=60)
    bad_rate = make_trainer(optimizer=fm.SGD(lambda epoch: 0.1 if epoch < 0.45 else -1))
    with pytest.raises(fm.ArgumentError, match=r"learning_rate\(0.5\) must be"):
        bad_rate.fit(cut(X, Y), epochs=1)


@pytest.mark.parametrize("on_gpu", [False, True])
def test_a_gpu_trains_as_the_cpu_does(cupy, on_gpu):
    chunks, place = cut(X, Y, WEIGHTS), cupy.asarray if on_gpu else np.asarray
    gpu, cpu = lively_trainer(device="cuda"), lively_trainer()
    history = gpu.fit([tuple(map(place, chunk)) for chunk in chunks], epochs=2, validation=NOISE)
    expected = cpu.fit(chunks, epochs=2, validation=NOISE)
    assert history.loss + history.validation_loss == pytest.approx(expected.loss + expected.validation_loss, rel=1e-10)
    assert_all_close(gpu.net.weights, cpu.net.weights, "float64", roundings=4096)


def test_a_gpu_lets_go_of_each_chunk(machine, monkeypatch):
    used = []
    monkeypatch.setattr(progress.ProgressBar, "show", lambda *_: used.append(machine.used_bytes))
    make_trainer(device="cuda", batch_size=None).fit([(X, Y)] * 6, epochs=2)
    assert min(used) == max(used) > X.nbytes

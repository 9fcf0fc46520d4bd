"""Which columns are scaled, and that nothing public shows it but the scaling itself."""

from functools import cache

import fusedmlp as fm
import numpy as np
import pytest
from problems import (
    KINDS,
    assert_near,
    assert_same_model,
    by_hand,
    estimator,
    few_epochs,
    outputs,
    problem,
    raw_problem,
)
from problems import partial_fit as piece
from scipy import sparse
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA, TruncatedSVD
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import MinMaxScaler, StandardScaler, normalize

pytestmark = few_epochs


@cache
def unit_scale_matrices():
    generator = np.random.default_rng(0)
    normal = generator.standard_normal((400, 300))
    words = generator.poisson(3 / np.arange(1, 301), (400, 300))
    digits = load_digits().data[:400] / 16
    sensors = normal[:, :3] @ normal[:3, :12] / 2 + 0.01 * normal[:, 3:15]
    return {
        "standardised": StandardScaler().fit_transform(generator.lognormal(size=(400, 20))),
        "one-hot": np.eye(40)[np.minimum(generator.geometric(0.2, 400), 39)],
        "flags, nearly all set": (generator.random((400, 3)) < 0.97).astype(float),
        "embeddings": normalize(normal),
        "embeddings with a falling spectrum": normalize(normal / np.arange(1, 301) ** 0.7),
        "TF-IDF": TfidfTransformer().fit_transform(words).toarray(),
        "sparse TF-IDF": TfidfTransformer().fit_transform(words),
        "sparse word counts": sparse.csr_array(generator.poisson(40 / np.arange(1, 301), (400, 300))),
        "images in 0-1": digits,
        "scaled to 0-1": MinMaxScaler().fit_transform(normal[:, :6]),
        "components of images": PCA().fit_transform(digits),
        "components in float32": PCA().fit_transform(digits.astype(np.float32)),
        "components that end in noise": PCA().fit_transform(sensors),
        "components of TF-IDF": TruncatedSVD(40, random_state=0).fit_transform(TfidfTransformer().fit_transform(words)),
    }


@pytest.mark.parametrize("name", unit_scale_matrices())
def test_data_at_unit_scale_is_left_alone(name):
    X, y = unit_scale_matrices()[name], np.arange(400) % 3
    model = estimator("multiclass").fit(X, y)
    assert (model.feature_scale_ == 1).all()
    assert_same_model(model, estimator("multiclass", standardize=False).fit(X, y))


@pytest.mark.parametrize("name", ["standardised", "embeddings", "sparse TF-IDF", "components that end in noise"])
@pytest.mark.parametrize("every", [400, 50, 8])
def test_sentinels_leave_data_at_unit_scale_alone(name, every):
    X = unit_scale_matrices()[name]
    marked = X.toarray() if sparse.issparse(X) else X.copy()
    marked[::every, 0], marked[3::every, 1] = 99_999, -999
    model = estimator("multiclass").fit(sparse.csr_array(marked) if sparse.issparse(X) else marked, np.arange(400) % 3)
    assert (model.feature_scale_ == 1).all()
    assert not model.feature_offset_.any()


@pytest.mark.filterwarnings("ignore:y holds 1e")
@pytest.mark.parametrize("rows", [2000, 100, 1])
def test_outliers_do_not_set_the_scale_of_raw_columns_or_targets(rows):
    generator = np.random.default_rng(0)
    clean = generator.normal([40, 2000, 5e4, 300], [12, 8, 2e4, 50], (2000 if rows > 1 else 300, 4))
    dirty = clean.copy()
    dirty[::20, 0], dirty[1::30, 1], dirty[5, 3] = 999, 0, 1e9
    dirty[7::60, 2] *= 1e4  # Unlike sentinels, these all differ.
    model = estimator("regression")
    for part in np.split(dirty, len(dirty) // rows):
        (model.fit if rows == 2000 else model.partial_fit)(part[:, :3], part[:, 3])
    scales, offsets = [*model.feature_scale_, *model.target_scale_], [*model.feature_offset_, *model.target_offset_]
    np.testing.assert_allclose(scales, clean.std(axis=0), rtol=0.05 if rows == 2000 else 0.4)
    assert (abs(offsets - clean.mean(axis=0)) < 0.5 * clean.std(axis=0)).all()


def test_centred_columns_in_different_units_are_no_components():
    X = np.random.default_rng(0).standard_normal((400, 20)) * 10.0 ** (np.arange(20) * 3 % 5 + 1)
    np.testing.assert_allclose(estimator("binary").fit(X, X[:, 0] > 0).feature_scale_, X.std(axis=0))


def test_a_long_tail_is_not_taken_for_outliers():
    generator = np.random.default_rng(0)
    topic = np.where(np.arange(2000) % 400 == 399, 0.9, 1e-3) + 1e-6 * generator.random(2000)
    X = np.column_stack([10 ** generator.uniform(0, 9, 2000), topic])
    model = estimator("binary").fit(X, np.arange(2000) % 2)
    np.testing.assert_allclose(model.feature_scale_, X.std(axis=0))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_rounding_noise_is_not_magnified(dtype):
    generator = np.random.default_rng(0)
    parts = generator.normal(size=(300, 2))
    X = PCA().fit_transform(np.column_stack([parts, parts.sum(axis=1)]).astype(dtype))
    assert 0 < X[:, -1].std() < 1e-6
    assert estimator("regression").fit(X, X[:, 0]).feature_scale_[-1] == 1


@pytest.mark.parametrize(("unit", "order"), [(1e-3, np.arange(40)), (255, np.arange(40) * 7 % 40)])
def test_components_in_other_units_come_to_unit_scale_in_order(unit, order):
    X = unit_scale_matrices()["components of images"][:, order] * unit
    spreads = (X.std(axis=0) / estimator("binary").fit(X, np.arange(400) % 2).feature_scale_)[np.argsort(order)]
    assert 0.99 < spreads[0] < 4.01
    assert (np.diff(spreads) < 0).all()
    assert spreads[-1] < spreads[0] / 3


@pytest.mark.parametrize("name", ["standardised", "scaled to 0-1", "components of images", "images in 0-1"])
@pytest.mark.parametrize("rows", [4, 50])
def test_a_sorted_stream_at_unit_scale_is_left_alone(name, rows):
    X = unit_scale_matrices()[name]
    X = X[np.argsort(X[:, 2])]
    models = [estimator("multiclass", standardize=how) for how in ("auto", False)]
    for model in models:
        for span in np.arange(400).reshape(-1, rows):
            piece(model, X[span], span % 3, "multiclass")
    assert_same_model(*models)


def test_a_stream_at_unit_scale_magnifies_a_tiny_column_but_not_a_drifting_one():
    X, y = problem("binary", 600)
    X[:, 0], X[:, 1] = 0.998 + 0.004 * X[:, 0], np.arange(600) / 1e5
    model = estimator("binary")
    for span in np.arange(600).reshape(-1, 20):
        piece(model, X[span], y[span], "binary")
    assert model.feature_scale_ == pytest.approx([0.004, 1, 1, 1, 1], rel=0.1)


@pytest.mark.parametrize("rows", [1, 50])
def test_a_lasting_jump_in_a_stream_is_not_taken_for_outliers(rows):
    X, y = problem("regression", 400)
    X[200:, 0] = 5e4 + 1e4 * X[200:, 0]
    model = estimator("regression")
    for span in np.arange(400).reshape(-1, rows):
        model.partial_fit(X[span], y[span])
    assert X[:, 0].std() / 3 < model.feature_scale_[0] < X[:, 0].std() * 3


@pytest.mark.parametrize("background", [0, 255])
def test_images_in_0_to_255_with_a_border_that_is_blank_only_in_training(background):
    digits, generator = load_digits(), np.random.default_rng(0)
    images = np.pad(digits.images * 255 / 16, ((0, 0), (1, 1), (1, 1))).reshape(-1, 100)
    images[generator.integers(900, size=10), generator.integers(10, size=10)] = 2
    images[np.arange(900, len(images)), generator.integers(10, size=len(images) - 900)] = 255
    X, y = abs(background - images), digits.target
    options = {"hidden_layer_sizes": 64, "max_iter": 60}
    model = estimator("multiclass", **options).fit(X[:900], y[:900])
    expert = estimator("multiclass", standardize=False, **options).fit(images[:900] / 255, y[:900])
    assert model.feature_scale_[:10].min() > 50
    assert model.score(X[900:], y[900:]) > expert.score(images[900:] / 255, y[900:]) - 0.01


@pytest.mark.parametrize(("mean", "deviation"), [(0.998, 0.004), (0, 1e-6), (5e4, 3e4), (1.7e9, 20), (1e200, 1e199)])
@pytest.mark.parametrize("beside", ["standardised", "one-hot", "embeddings"])
def test_a_column_in_its_own_units_is_rescued(mean, deviation, beside):
    signal = np.random.default_rng(1).standard_normal(400)
    scores = []
    for column, standardize in ((signal, False), (mean + deviation * signal, "auto")):
        X = np.column_stack([column, unit_scale_matrices()[beside]])
        model = estimator("binary", learning_rate_init=0.01, max_iter=40, standardize=standardize)
        scores.append(model.fit(X[:300], signal[:300] > 0).score(X[300:], signal[300:] > 0))
    assert scores[1] > scores[0] - 0.04 > 0.8
    assert (model.feature_scale_[1:] == 1).all()


@pytest.mark.parametrize("kind", KINDS)
def test_raw_units_do_as_well_as_standardised_ones(kind):
    scores = []
    for X, y in (raw_problem(kind, 1000), problem(kind, 1000)):
        model = estimator(kind, learning_rate_init=0.02, max_iter=60).fit(X[:700], y[:700])
        scores.append(model.score(X[700:], y[700:]))
    assert scores[0] > scores[1] - 0.03 > 0.25


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("float64", 1e-11)])
@pytest.mark.parametrize("hidden", [(), (8, 5)])
def test_public_weights_are_in_the_users_units(kind, dtype, tolerance, hidden):
    X, y = raw_problem(kind)
    model = estimator(kind, dtype=dtype, hidden_layer_sizes=hidden).fit(X, y)
    expected, net = by_hand(model, X), model.to_network()
    assert {array.dtype.name for array in (*model.coefs_, *model.intercepts_, outputs(model, X), net)} == {"float64"}
    assert_near(outputs(model, X), expected, tolerance)
    assert_near(net.predict(X), expected.reshape(len(X), -1)[:, kind == "binary" :], 1e-11)
    for ours, theirs in zip(model.hidden_activations(X), net.activations(X)[:-1], strict=True):
        np.testing.assert_allclose(ours, theirs, atol=tolerance)


def test_it_is_the_standardised_problem_that_is_trained():
    X, y = raw_problem("multioutput")
    model = estimator("multioutput", alpha=1, dtype="float64", standardize=True).fit(X, y)
    np.testing.assert_allclose([model.feature_offset_, model.feature_scale_], [X.mean(axis=0), X.std(axis=0)])
    np.testing.assert_allclose([model.target_offset_, model.target_scale_], [y.mean(axis=0), y.std(axis=0)])
    plain = estimator("multioutput", alpha=1, dtype="float64", standardize=False)
    plain.fit((X - X.mean(axis=0)) / X.std(axis=0), (y - y.mean(axis=0)) / y.std(axis=0))
    np.testing.assert_allclose(model.loss_curve_, plain.loss_curve_, rtol=1e-9)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_statistics_follow_the_weights(form):
    X, y = raw_problem("regression")
    X[np.arange(len(X)) % 3 > 0, 1] = 0
    counts = np.arange(len(y)) % 4
    X[counts == 0], y[counts == 0] = 1e12, -1e12
    weighted = estimator("regression").fit(form(X), y, counts)
    repeated = estimator("regression").fit(form(X.repeat(counts, axis=0)), y.repeat(counts))
    for name in ("feature_offset_", "feature_scale_", "target_offset_", "target_scale_"):
        np.testing.assert_allclose(getattr(weighted, name), getattr(repeated, name), rtol=0.01)
    column = X[:, 1].repeat(counts)
    assert weighted.feature_scale_[1] == pytest.approx(np.sqrt(np.mean(column[column != 0] ** 2)))


def test_validation_rows_are_not_in_the_statistics():
    X, y = raw_problem("regression")
    held = []
    model = estimator("regression", early_stopping=True, scoring=lambda _, X, y: held.append(y) or 0).fit(X, y)
    training = ~np.isin(y, held[0])
    assert model.target_offset_ == pytest.approx(y[training].mean(), rel=1e-12)
    assert model.feature_offset_[1] == pytest.approx(X[training, 1].mean(), rel=1e-12)


def test_sparse_columns_and_poisson_targets_are_not_centred():
    X, y = raw_problem("poisson")
    model = estimator("poisson").fit(sparse.csr_array(X), y)
    assert not model.feature_offset_.any()
    assert model.target_offset_ == 0
    assert model.target_scale_ > 100
    assert model.feature_scale_[1] > 1e4


def test_a_centred_model_takes_sparse_rows():
    X, y = raw_problem("regression")
    model = estimator("regression", dtype="float64").fit(X, y)
    before = model.predict(X)
    np.testing.assert_array_equal(model.predict(sparse.csr_array(X)), before)
    model.set_params(learning_rate_init=1e-18).partial_fit(sparse.csr_array(X), y)
    assert not model.feature_offset_.any()
    assert_near(model.predict(X), before, 1e-10)


def test_later_calls_keep_the_scaling():
    model = estimator("regression", warm_start=True).fit(*raw_problem("regression"))
    before = [*model.feature_offset_, *model.feature_scale_, *model.target_scale_]
    for seed in range(1, 6):
        model.partial_fit(*raw_problem("regression", 30, seed)).fit(*raw_problem("regression", 200, seed))
    assert [*model.feature_offset_, *model.feature_scale_, *model.target_scale_] == before


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("began_with", ["fit", "lbfgs", "partial_fit"])
def test_renewing_the_scaling_changes_no_prediction(kind, began_with):
    X, y = raw_problem(kind)
    model = estimator(kind, dtype="float64", solver="lbfgs" if began_with == "lbfgs" else "adam")
    (piece(model, X, y, kind) if began_with == "partial_fit" else model.fit(X, y)).set_params(solver="adam")
    before, scale = outputs(model, X), model.feature_scale_
    piece(model.set_params(learning_rate_init=1e-20), X * 30 + 1, y if kind in KINDS[:3] else y * 30, kind)
    assert (model.feature_scale_ > 10 * scale).all()
    assert kind in KINDS[:3] or (model.target_scale_ > 10 * y.std(axis=0)).all()
    assert_near(outputs(model, X), before, 1e-9)


@pytest.mark.parametrize("kind", ["multiclass", "regression", "poisson"])
@pytest.mark.parametrize("rows", [1, 20])
def test_a_stream_that_starts_with_one_row_learns(kind, rows):
    late, scores = (np.arange(2500) > 100) & (np.arange(2500) % 7 == 0), []
    for (X, y), unit, standardize in (
        (problem(kind, 2500, seed=1), 1, False),
        (raw_problem(kind, 2500, seed=1), 99_999, "auto"),
    ):
        X = np.column_stack([X, unit * late])
        model = estimator(kind, hidden_layer_sizes=32, learning_rate_init=0.002 * rows**0.5, standardize=standardize)
        for span in np.split(np.arange(2000), range(1, 2000, rows)):
            piece(model, X[span], y[span], kind)
        scores.append(model.score(X[2000:], y[2000:]))
    assert scores[1] > scores[0] - 0.03 > 0.2


def test_a_fitted_model_keeps_what_it_knows_when_wider_rows_come():
    X, y = raw_problem("regression", 1000)
    model = estimator("regression", learning_rate_init=0.01, max_iter=50, batch_size=10_000).fit(X, y)
    before, wider = model.predict(X), X.mean(axis=0) + 10 * (X - X.mean(axis=0))
    model.set_params(learning_rate_init=1e-4).partial_fit(wider, model.predict(wider))
    assert (model.feature_scale_ > 5 * X.std(axis=0)).all()
    assert np.std(model.predict(X) - before) < 0.02 * y.std()


def test_a_raw_sorted_stream_does_as_well_as_one_standardised_beforehand():
    X, y = problem("regression", 10_000)
    order, scores = np.argsort(X[:, 0]), []
    for columns, standardize in ((X, False), (raw_problem("regression", 10_000)[0], "auto")):
        model = estimator("regression", hidden_layer_sizes=100, standardize=standardize)
        for rows in np.array_split(order, 300):
            model.partial_fit(columns[rows], y[rows])
        scores.append(model.score(columns, y))
    assert scores[1] > scores[0] - 0.05 > 0.8


def test_one_outlier_does_not_renew_a_scaling():
    X, y = problem("regression", 1000)
    model = estimator("regression").fit(X, y).partial_fit(X[:1] * 1e5, y[:1] * 1e5)
    assert [*model.feature_scale_, *model.target_scale_] == [1] * 6


@pytest.mark.parametrize(("scale", "offset"), [(0.001, 0), (1, 1000), (1e4, 0)])
def test_new_targets_in_other_units_are_learnt(scale, offset):
    X, y = problem("multioutput", 1000)
    model = estimator("regression", warm_start=True, early_stopping=True, learning_rate_init=0.01, max_iter=300)
    new = scale * y[:, 1] + offset
    assert model.fit(X, y[:, 0]).fit(X, new).score(X, new) > 0.98


def test_a_rare_flag_and_an_odd_small_column_keep_their_say():
    normal = np.random.default_rng(0).standard_normal((3000, 40))
    flag = np.arange(3000) % 500 == 0
    assert estimator("binary").fit(np.column_stack([1e4 * normal[:, :4], flag]), flag).feature_scale_[-1] == 1
    scales = estimator("binary").fit(normal * ([0.02] + [0.3] * 39), flag).feature_scale_
    assert scales == pytest.approx([0.02] + [1] * 39, rel=0.05)


@pytest.mark.parametrize("fitted_rows", [0, 2000])
def test_a_stream_with_a_timestamp_learns(fitted_rows):
    X, y = raw_problem("multiclass", 20_000)
    X, model = np.column_stack([X, 1.7e9 + np.arange(20_000)]), estimator("multiclass", hidden_layer_sizes=100)
    if fitted_rows:
        model.fit(X[:fitted_rows], y[:fitted_rows])
    for rows in np.arange(19_200).reshape(-1, 32):
        piece(model, X[rows], y[rows], "multiclass")
    assert model.score(X[19_200:], y[19_200:]) > 0.96


def test_assigned_weights_survive_a_young_models_renewals():
    X, y = raw_problem("regression")
    trained = estimator("regression", dtype="float64").fit(X, y)
    model = estimator("regression", dtype="float64", learning_rate_init=1e-20).partial_fit(X[:1], y[:1])
    model.coefs_, model.intercepts_ = trained.coefs_, trained.intercepts_
    assert_near(model.partial_fit(X, y).predict(X), trained.predict(X), 1e-8)


def test_hubers_delta_is_in_the_users_units():
    X, y = problem("regression")
    small, large = (
        estimator("regression", loss=fm.losses.Huber(0.5 * unit), standardize=True).fit(X, y * unit)
        for unit in (1, 1e4)
    )
    np.testing.assert_allclose(large.loss_curve_, small.loss_curve_, rtol=1e-5)
    assert_near(large.predict(X), 1e4 * small.predict(X), 1e-5)


def test_a_delta_that_is_tiny_beside_the_target_still_trains():
    X, y = raw_problem("regression", 1000)
    assert estimator("regression", loss="huber", learning_rate_init=0.005, max_iter=200).fit(X, y).score(X, y) > 0.99

"""How a tabular fit spends its time limit, by a clock that only training advances."""

from types import SimpleNamespace

import fusedmlp as fm
import numpy as np
import pytest
from fusedmlp._tabular import pilot, search, stages, time_limit, training
from fusedmlp._tabular.efforts import EFFORTS
from raw_tables import tiny
from sklearn.model_selection import TimeSeriesSplit

X = np.random.default_rng(0).standard_normal((30_000, 2))
Y = np.sin(2 * X[:, 0]) + X[:, 1]
ALL_STEPS = 10 * (27 + 90 + 297)  # of a fit on 2,560 rows


@pytest.fixture
def clock(monkeypatch):
    """Charges `price` seconds for each 256 rows that a member trains on."""
    clock, run = SimpleNamespace(now=0.0, price=1.0), training.StageRun.run_here

    def charge(self, device, n_threads, deadline, show):
        rows = sum(fold.problem.rows * epochs for fold, epochs in zip(self._folds, self._epochs, strict=True))
        clock.now = min(clock.now + clock.price * rows / 256, deadline)
        return clock.now < deadline and run(self, device, n_threads, np.inf, show)

    for module in (pilot, search, stages, time_limit):
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(training.StageRun, "run_here", charge)
    monkeypatch.setitem(EFFORTS, "tiny", tiny(25, 90, 300, members=10))
    return clock


def fit(seconds, rows=2560, **options):
    model = fm.TabularRegressor(effort="tiny", time_limit=seconds, n_threads=1, random_state=0, **options)
    return model.fit(X[:rows], Y[:rows])


@pytest.mark.parametrize("cv", [None, TimeSeriesSplit(2)])
@pytest.mark.parametrize(("seconds", "rows"), [(200, 2560), (700, 2560), (2500, 2560), (200, 30_000)])
def test_a_limit_that_binds_is_kept_and_gives_a_trained_model(clock, seconds, rows, cv):
    model = fit(seconds, rows, cv=cv)
    assert seconds / 3 < clock.now <= seconds
    assert model.stop_reason_ == "time_limit"
    assert model.score(X, Y) > 0.8
    assert model.oof_score_ == pytest.approx(model.score(X, Y), abs=0.1)


def test_the_longest_stage_loses_members_and_not_steps(clock, monkeypatch):
    monkeypatch.setattr(search.Pruner, "prune", lambda self, ensemble, novelty: ensemble)
    model = fit(2500)
    assert 1 < len(model._fitted.ensemble.stages[-1].members) < 10
    assert model.oof_score_ == pytest.approx(fit(None).oof_score_, abs=0.002)
    assert 0.2 < np.isnan(model.oof_prediction_).mean() < 0.8


def test_less_than_an_epoch_trains_on_a_sample(clock):
    model = fit(80, 30_000)
    assert clock.now <= 80
    assert model.score(X, Y) > 0.8


@pytest.mark.parametrize(("seconds", "differences"), [(300, 0), (3000, 1)])
def test_derived_features_are_tried_only_if_there_is_time(clock, seconds, differences):
    twins = np.c_[1000 * X[:2560, 0], 1000 * X[:2560, 0] + X[:2560, 1]]
    model = fm.TabularRegressor(effort="tiny", time_limit=seconds, n_threads=1, random_state=0).fit(twins, X[:2560, 1])
    assert clock.now <= seconds
    assert len(model._fitted.features.derived) == differences


def test_a_limit_that_does_not_bind_changes_nothing(clock):
    model = fit(1.2 * ALL_STEPS)
    assert model.stop_reason_ == "effort"
    np.testing.assert_array_equal(model.predict(X[:50]), fit(None).predict(X[:50]))


def test_a_machine_that_slows_down_keeps_the_members_that_finished(clock, monkeypatch):
    measure = stages.StageTrainer.measure

    def measure_and_slow_down(self, *arguments):
        measure(self, *arguments)
        clock.price = 1.8

    monkeypatch.setattr(stages.StageTrainer, "measure", measure_and_slow_down)
    monkeypatch.setitem(EFFORTS, "tiny", tiny(90, members=10))
    model = fit(1100)
    assert clock.now <= 1100
    assert len(model._fitted.ensemble.stages[0].members) == 6


@pytest.mark.parametrize(("seconds", "reason"), [(5, "in the first steps"), (35, "fewer than 25 steps")])
def test_a_limit_in_which_nothing_can_be_learnt_is_refused(clock, seconds, reason):
    with pytest.raises(ValueError, match=f"time_limit={seconds} is too short.*{reason}"):
        fit(seconds)
    assert clock.now <= seconds


def test_reading_the_table_counts():
    with pytest.raises(ValueError, match="while the table was being read"):
        fm.TabularRegressor(time_limit=1e-9).fit(X, Y)

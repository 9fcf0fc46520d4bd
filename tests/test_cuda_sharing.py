"""Views of one host matrix share one upload."""

import fusedmlp as fm
import numpy as np
import pytest
from fusedmlp._backend.problem import make_problem
from fusedmlp._cuda import feed
from fusedmlp._cuda.replica import CudaReplica
from fusedmlp._utils.arrays import View
from support import assert_close
from test_input_layers import INPUTS, LOSS, case, flat, train

ROWS = 200
FOLDS = [np.arange(first, ROWS, 5)[::-1].copy() for first in range(3)]


def member(dtype="float32"):
    architecture, replica, _, X, y = case(INPUTS["plain"], dtype, ROWS, "cuda")
    return architecture, replica, X, y


def predict(replica, inputs):
    return replica.forward(inputs, "softmax", False, None)[0]


def test_members_share_one_upload_until_the_last_problem_goes(machine):
    architecture, _, X, y = member()
    replicas = [member()[1] for _ in FOLDS]
    problems = [make_problem(architecture, LOSS, View(X, rows), y[rows], None) for rows in FOLDS]
    idle_bytes, machine.events = machine.used_bytes, []
    for replica, problem, rows in zip(replicas, problems, FOLDS, strict=True):
        replica.mean_loss(problem, None)
        train(architecture, replica, View(X, rows), y[rows], batch_size=20)
        for inputs in (View(X), View(X, rows + 1), replica.inputs_of(problem)):
            predict(replica, inputs)
    uploads = [event.detail for event in machine.events if event.kind == "upload"]
    assert [size for size in uploads if size >= X[FOLDS[0]].nbytes] == [X.nbytes]

    del problems[:2]
    replica.gpu.clear_caches()
    assert X.nbytes < machine.used_bytes - idle_bytes < 2 * X.nbytes
    del problems, problem
    replica.gpu.clear_caches()
    assert machine.used_bytes == idle_bytes


@pytest.mark.parametrize("columns", ["plain", "mixed"])
@pytest.mark.parametrize("room", [None, 0.5, 0], ids=["for the matrix", "for the rows", "for neither"])
def test_a_view_gives_the_bits_of_its_rows(columns, room, cupy, monkeypatch):
    rows, outcomes = FOLDS[1], []
    for as_view in (False, True):
        architecture, replica, _, X, y = case(INPUTS[columns], "float32", ROWS, "cuda")
        if room is not None:
            monkeypatch.setattr(replica.gpu, "free_bytes", lambda X=X: room * X.nbytes / feed._MOST_OF_FREE_MEMORY)
        inputs = View(X, rows) if as_view else X[rows]
        problem = make_problem(architecture, LOSS, inputs, y[rows], rows % 3)
        losses = replica.mean_loss(problem, None), train(architecture, replica, inputs, y[rows], batch_size=16)[1]
        outcomes.append((losses, flat(replica.get_parameters()).tobytes(), predict(replica, inputs).tobytes()))
    assert outcomes[0] == outcomes[1]


def test_other_types_and_scaled_views_read_their_own_values(cupy):
    architecture, replica, X, y = member()
    problem = make_problem(architecture, LOSS, View(X, np.arange(ROWS)), y, None)
    replica.mean_loss(problem, None)
    wide, scaled = member("float64")[1], View(X, None, np.ones(17), np.full(17, 0.5))
    assert_close(predict(wide, View(X)), predict(wide, X), "float64")
    assert_close(predict(replica, scaled), predict(replica, (X - 1) / 2), "float32")
    with pytest.raises(ValueError, match="invalid entry"):
        predict(replica, View(X, np.array([ROWS])))


def test_a_change_shows_once_no_problem_lives(cupy):
    architecture, replica, X, y = member()
    for _ in range(2):
        X *= 2
        both = View(X, np.arange(ROWS)), X
        losses = [replica.mean_loss(make_problem(architecture, LOSS, inputs, y, None), None) for inputs in both]
        assert losses[0] == losses[1]


def test_an_estimator_sees_a_change_though_an_old_problem_lives(cupy, monkeypatch):
    kept, find = [], CudaReplica.data_set  # as a saved traceback would keep them
    monkeypatch.setattr(
        CudaReplica, "data_set", lambda replica, problem: kept.append(problem) or find(replica, problem)
    )
    _, _, X, y = member()

    def fitted(X):
        options = {"standardize": False, "tol": 10, "n_iter_no_change": 1, "random_state": 0, "device": "cuda"}
        return fm.MLPClassifier(hidden_layer_sizes=(5,), **options).fit(X, y)

    first = fitted(X)
    assert isinstance(kept[0].inputs, View)
    X *= 2
    np.testing.assert_array_equal(first.predict_proba(X), first.predict_proba(X.copy()))
    assert fitted(X).loss_curve_ == fitted(X.copy()).loss_curve_

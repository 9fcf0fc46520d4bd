"""A worker's part of a round: training one copy of the model on those pieces of its route that lie there."""

import math
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from fusedmlp._backend.protocols import OptimizerState
from fusedmlp._backend.settings import Settings
from fusedmlp._native.runtime import derive_key
from fusedmlp._network.network import new_network
from fusedmlp._training.epochs import Epochs, Span, key_from_row
from fusedmlp._training.partitioned.averaging import Outcome
from fusedmlp._training.partitioned.plan import Piece
from fusedmlp._training.partitioned.shards import Shard, scattered
from fusedmlp._training.state import TrainingState
from fusedmlp._utils import machine
from fusedmlp._utils.typing import Parameters


@dataclass(frozen=True, slots=True)
class Round:
    """What every copy starts from."""

    parameters: Parameters
    optimizer: OptimizerState
    settings: Settings
    key: int
    epoch: int
    span: Span
    total_rows: int
    gain: float  # a factor on the loss


@dataclass(frozen=True, slots=True)
class Visit:
    """Consecutive pieces of a route that lie on one worker. How a route is cut into visits changes no result."""

    pieces: list[Piece]
    route_rows: int
    route_weight: float  # the sum of the sample weights
    seconds: float  # that the whole route may take
    tasks: int  # that the worker is likely to have at once


@dataclass(frozen=True, slots=True)
class Progress:
    """A copy that is on its way from one worker to the next."""

    parameters: Parameters
    optimizer: OptimizerState
    rows: int = 0
    summed_loss: float = 0.0
    seconds: float = 0.0


def train(
    visit: Visit, round_: Round, shards: Mapping[int, Shard], before: Progress | Outcome | None = None
) -> Progress | Outcome:
    """Carry a copy on from `before`, or from the round's start. Return its outcome once its route has ended."""
    if isinstance(before, Outcome):
        return before
    before = before or Progress(round_.parameters, round_.optimizer)
    start = time.perf_counter() - before.seconds
    deadline = start + visit.seconds
    net = new_network(round_.settings.architecture, before.parameters.items())
    state = TrainingState(net, 0, round_.settings, round_.key)
    state.learner.set_state(before.optimizer)
    rows, summed_loss = before.rows, before.summed_loss
    with machine.shared_dask_worker(visit.tasks):
        for piece in visit.pieces:
            loss, is_whole = _train_piece(state, round_, visit, piece, shards[piece.partition], rows, deadline)
            rows += piece.rows
            summed_loss += loss * piece.rows
            is_whole = is_whole and (rows == visit.route_rows or time.perf_counter() < deadline)
            if not is_whole or not math.isfinite(loss):
                break
    parameters, optimizer = net.replicas.home.get_parameters(), state.learner.get_state()
    if is_whole and math.isfinite(loss) and rows < visit.route_rows:
        return Progress(parameters, optimizer, rows, summed_loss, time.perf_counter() - start)
    with np.errstate(all="ignore"):
        change = {name: parameters[name] - old for name, old in round_.parameters.items()}
    return Outcome(visit.route_weight, change, optimizer, summed_loss / rows, is_whole)


def _train_piece(
    state: TrainingState, round_: Round, visit: Visit, piece: Piece, shard: Shard, done: int, deadline: float
) -> tuple[float, bool]:
    """Return the mean loss, and whether every row was reached. `done` rows of the route come before this piece."""
    settings, span, route_rows = round_.settings, round_.span, visit.route_rows
    key = derive_key(key_from_row(round_.key, 1), piece.partition)
    problem = _rows_of(piece, shard, derive_key(key, round_.epoch) if settings.shuffle else None).problem
    whole_batch = settings.batch_rows(round_.total_rows)
    batch = math.ceil(problem.rows / max(round(problem.rows / whole_batch), 1))
    # A batch ends with its partition. A small one counts for less, so that its rows count as much as any others.
    share = batch / min(whole_batch, route_rows)
    problem = replace(problem, mean_weight=visit.route_weight / route_rows / round_.gain / share)
    penalty = settings.l2 + settings.batch_l2 / whole_batch
    epochs = Epochs(state.learner, problem, replace(settings, batch_size=batch, l2=share * penalty, batch_l2=0.0))
    first, length = span.start + span.length * done / route_rows, span.length * piece.rows / route_rows
    own_span = Span(first, length, call_end=None if done else span.call_end)
    loss, is_whole = epochs.run(round_.epoch, key_from_row(key, piece.first + 1), deadline, None, own_span)
    if done + piece.rows == route_rows and math.isfinite(loss) and epochs.overflows():
        loss = math.inf
    return loss / share, is_whole


def _rows_of(piece: Piece, shard: Shard, key: int | None) -> Shard:
    """Return a piece's rows: in order without a key, and otherwise an even sample of its partition."""
    if piece.rows == piece.total:
        return shard
    rows = shard.problem.rows  # A random partition that was computed again may have changed its length.
    places = np.arange(piece.first * rows // piece.total, -(-piece.end * rows // piece.total))
    return shard.select(places if key is None else scattered(places, rows, key))

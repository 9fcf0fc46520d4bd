"""Epochs on a cluster. In each round every worker trains a copy on some of its rows, and the copies are averaged.

The optimizer's state is averaged too, so between rounds the client's `TrainingState` is all that there is to know. A
checkpoint is then complete, and a round that loses its worker can run again anywhere, with the same result.
"""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from fusedmlp._backend.protocols import OptimizerState
from fusedmlp._backend.settings import Settings
from fusedmlp._dask.workers import Future, Workers
from fusedmlp._native.runtime import derive_key
from fusedmlp._network.network import new_network
from fusedmlp._training.epochs import Epochs, Report, Span, key_from_row
from fusedmlp._training.partitioned import averaging
from fusedmlp._training.partitioned.averaging import EpochPlan, Outcome
from fusedmlp._training.partitioned.shards import Shard, deal
from fusedmlp._training.state import TrainingState, WeightSeen
from fusedmlp._utils import machine
from fusedmlp._utils.typing import Array, Parameters

_FAN_IN = 4  # the most results that one process averages


@dataclass(frozen=True, slots=True)
class Round:
    """All that a worker needs to know, besides its own rows."""

    parameters: Parameters
    optimizer: OptimizerState
    settings: Settings
    key: int
    epoch: int
    plan: EpochPlan
    number: int  # within the epoch
    call_end: float | None  # as in `Span`
    seconds: float  # that are left of a time limit
    total_rows: int
    gain: float  # a factor on the loss


@dataclass(slots=True)
class Rounds:
    """The loop's `TrainingData` for a cluster. `shards` lie on the `workers`, by slot."""

    workers: Workers
    shards: dict[int, Future]
    shares: Sequence[float]  # of the sample weights, for each shard
    size: WeightSeen
    gain: float  # a factor on the loss
    latest: Epochs | None = None  # always None, since the workers check their own last steps

    def run_epoch(self, state: TrainingState, deadline: float, report: Report, call_epochs: int) -> tuple[float, bool]:
        epoch, settings, replicas = state.epochs, state.settings, state.net.replicas
        batch_rows = settings.batch_rows(self.size.rows)
        plan = averaging.plan_epoch(self.size.rows / len(self.shards), batch_rows, state.net.n_parameters)
        momentum = averaging.outer_momentum(self.shares)
        total_loss = total_weight = 0.0
        for number in range(plan.rounds):
            parameters = replicas.home.get_parameters()
            start = averaging.look_ahead(parameters, state.outer_velocity, momentum)
            call_end = epoch + call_epochs if call_epochs and not number else None
            seconds = deadline - time.perf_counter()
            optimizer = state.learner.get_state()
            outcome = self._run(
                Round(
                    start,
                    optimizer,
                    settings,
                    state.key,
                    epoch,
                    plan,
                    number,
                    call_end,
                    seconds,
                    self.size.rows,
                    self.gain,
                )
            )
            if outcome is None:
                continue
            state.advance_to(epoch + 1)
            state.weight_seen = self.size
            parameters, velocity = averaging.outer_step(parameters, start, outcome.change)
            replicas.assign(parameters.items())
            state.learner.set_state(outcome.optimizer)
            state.outer_velocity = velocity if momentum else None
            total_loss += outcome.loss * outcome.weight
            total_weight += outcome.weight
            is_late = number + 1 < plan.rounds and time.perf_counter() >= deadline
            if is_late or not outcome.is_whole or not math.isfinite(outcome.loss):
                return total_loss / total_weight, False
            report((number + 1) / plan.rounds)
        return total_loss / total_weight, True

    def _run(self, round_: Round) -> Outcome | None:
        workers = self.workers
        workers.replace_lost()
        slots = list(self.shards)
        shared = workers.share(round_)
        outcomes = [
            workers.submit(slot, "train", train_round, shared, self.shards[slot], slot, share)
            for slot, share in zip(slots, self.shares, strict=True)
        ]
        while len(outcomes) > _FAN_IN:
            firsts = range(0, len(outcomes), _FAN_IN)
            outcomes = [
                workers.submit(slots[i], "average", averaging.average, outcomes[i : i + _FAN_IN]) for i in firsts
            ]
            slots = slots[::_FAN_IN]
        return averaging.average(workers.gather(outcomes))


@machine.whole_dask_worker()
def train_round(round_: Round, shard: Shard, slot: int, share: float) -> Outcome | None:
    """Do a worker's part of a round. `share` is its shard's share of the sample weights."""
    deadline = time.perf_counter() + round_.seconds
    epoch, rounds, settings = round_.epoch, round_.plan.rounds, round_.settings
    key = derive_key(key_from_row(round_.key, 1), slot)
    part = shard if rounds == 1 else shard.select(_rows_of(round_, shard.problem.rows, derive_key(key, epoch)))
    if (rows := part.problem.rows) == 0:
        return None
    problem = replace(part.problem, mean_weight=shard.weight / shard.problem.rows / round_.gain)
    batch_rows = math.ceil(rows / round_.plan.steps)
    # This penalty is divided by the rows of a batch, and must come out as it would in one process.
    batch_l2 = settings.batch_l2 * batch_rows / settings.batch_rows(round_.total_rows)
    settings = replace(settings, batch_size=batch_rows, batch_l2=batch_l2)

    state = TrainingState(new_network(settings.architecture, round_.parameters.items()), 0, settings, key)
    state.learner.set_state(round_.optimizer)
    span = Span(epoch + round_.number / rounds, 1 / rounds, call_end=round_.call_end)
    epochs = Epochs(state.learner, problem, settings)
    loss, is_whole = epochs.run(epoch, key_from_row(key, round_.number), deadline, None, span)
    if math.isfinite(loss) and epochs.overflows():
        loss = math.inf
    trained = state.net.replicas.home.get_parameters()
    with np.errstate(all="ignore"):
        change = {name: trained[name] - start for name, start in round_.parameters.items()}
    return Outcome(share * rows / shard.problem.rows, change, state.learner.get_state(), loss, is_whole)


def _rows_of(round_: Round, rows: int, key: int) -> Array:
    rounds, number = round_.plan.rounds, round_.number
    if round_.settings.shuffle:
        return deal(rows, rounds, number, key)
    return np.arange(rows * number // rounds, rows * (number + 1) // rounds)

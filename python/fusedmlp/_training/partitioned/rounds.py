"""Epochs on a cluster. In each round, copies of the model train on different rows, and are then averaged.

The rows stay where they are, and a copy travels to them. The optimizer's state travels and is averaged with it, so
between rounds the client's `TrainingState` is all that there is to know. A checkpoint is then complete, and a round
that loses a worker can run again anywhere, with the same result.
"""

import itertools
import math
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial

from fusedmlp._dask.placed import PlacedPartitions
from fusedmlp._training.epochs import Epochs, Report, Span
from fusedmlp._training.partitioned import averaging, routes
from fusedmlp._training.partitioned.averaging import Outcome
from fusedmlp._training.partitioned.plan import Route, plan_epoch
from fusedmlp._training.partitioned.routes import Round, Visit
from fusedmlp._training.state import TrainingState, WeightSeen

_FAN_IN = 4  # the most results that one process averages


@dataclass(slots=True)
class Rounds:
    """The loop's `TrainingData` for a cluster. The values of `partitions` are shards, and have been kept."""

    partitions: PlacedPartitions
    sizes: dict[int, WeightSeen]  # of the partitions to train on
    copies: int
    size: WeightSeen
    gain: float  # a factor on the loss
    latest: Epochs | None = None  # always None, since the workers check their own last steps

    def run_epoch(self, state: TrainingState, deadline: float, report: Report, call_epochs: int) -> tuple[float, bool]:
        epoch, settings, replicas = state.epochs, state.settings, state.net.replicas
        rows = {index: size.rows for index, size in self.sizes.items()}
        batch_rows = settings.batch_rows(self.size.rows)
        plan = plan_epoch(rows, self.copies, batch_rows, state.net.n_parameters)
        batches = sum(rows.values()) / batch_rows / len(plan)
        momentum = averaging.outer_momentum(list(map(self._weight_of, plan[0])), batches, settings.optimizer)
        total_loss = total_weight = 0.0
        for number, round_routes in enumerate(plan):
            parameters = replicas.home.get_parameters()
            start = averaging.look_ahead(parameters, state.outer_velocity, momentum)
            call_end = epoch + call_epochs if call_epochs and not number else None
            span = Span(epoch + number / len(plan), 1 / len(plan), call_end=call_end)
            optimizer = state.learner.get_state()
            round_ = Round(start, optimizer, settings, state.key, epoch, span, self.size.rows, self.gain)
            outcome = self._run(round_, round_routes, deadline)
            state.advance_to(epoch + 1)
            state.weight_seen = self.size
            parameters, velocity = averaging.outer_step(parameters, start, outcome.change)
            replicas.assign(parameters.items())
            state.learner.set_state(outcome.optimizer)
            state.outer_velocity = velocity if momentum else None
            total_loss += outcome.loss * outcome.weight
            total_weight += outcome.weight
            is_late = number + 1 < len(plan) and time.perf_counter() >= deadline
            if is_late or not outcome.is_whole or not math.isfinite(outcome.loss):
                return total_loss / total_weight, False
            report((number + 1) / len(plan))
        return total_loss / total_weight, True

    def _weight_of(self, route: Route) -> float:
        return sum(piece.rows * self.sizes[piece.partition].mean for piece in route)

    def _run(self, round_: Round, round_routes: list[Route], deadline: float) -> Outcome:
        workers, groups, slots = self.partitions.workers, self.partitions.groups, self.partitions.slots
        workers.replace_lost()
        first_slots = [slots[route[0].partition] for route in round_routes]
        queues = Counter(first_slots)
        # Machines share no clock, so copies that must take turns on a worker share the time that is left.
        turns = max(math.ceil(count / workers.threads(slot)) for slot, count in queues.items())
        seconds = (deadline - time.perf_counter()) / turns
        shared = workers.share(first_slots[0], round_)
        outcomes = []
        for route in round_routes:
            rows, weight = sum(piece.rows for piece in route), self._weight_of(route)
            result = None
            for slot, pieces in itertools.groupby(route, lambda piece: slots[piece.partition]):
                visit = Visit(list(pieces), rows, weight, seconds, max(queues.values()))
                result = workers.submit(slot, "train", partial(routes.train, visit), shared, groups[slot], result)
            assert result is not None
            outcomes.append((slot, result))
        while len(outcomes) > _FAN_IN:
            branches = [outcomes[first : first + _FAN_IN] for first in range(0, len(outcomes), _FAN_IN)]
            outcomes = [
                (each[0][0], workers.submit(each[0][0], "average", averaging.average, [result for _, result in each]))
                for each in branches
            ]
        return averaging.average(workers.gather([result for _, result in outcomes]))

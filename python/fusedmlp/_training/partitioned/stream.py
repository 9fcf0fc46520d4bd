"""Epochs in one process over shards that do not fit in memory together."""

import math
import pickle
import shutil
import tempfile
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from fusedmlp._backend.problem import Problem
from fusedmlp._training.epochs import Epochs, Report, Span, key_from_row
from fusedmlp._training.partitioned.shards import Shard, dealt, join
from fusedmlp._training.reader import END, Reader
from fusedmlp._training.state import TrainingState, WeightSeen


@dataclass(slots=True)
class Stream:
    """The loop's `TrainingData` without a cluster. It trains on one shard while a second thread reads the next."""

    read: Callable[[int], Shard]
    indices: Sequence[int]  # of the shards
    size: WeightSeen
    gain: float  # a factor on the loss
    latest: Epochs | None = None

    def run_epoch(self, state: TrainingState, deadline: float, report: Report, call_epochs: int) -> tuple[float, bool]:
        epoch, settings = state.epochs, state.settings
        order = (
            np.random.default_rng([state.key, epoch]).permutation(self.indices) if settings.shuffle else self.indices
        )
        done = 0
        total_loss = 0.0

        def report_share(of_shard: float) -> None:
            report((done + of_shard * rows) / self.size.rows)

        with Reader(self._problems(order)) as reader:
            while (problem := reader.take()) is not END:
                if done and time.perf_counter() >= deadline:
                    return total_loss / done, False
                rows = problem.rows
                self.latest = Epochs(state.learner, problem, settings)
                reader.advance()
                report_share(0.0)
                state.advance_to(epoch + 1)
                state.weight_seen = self.size
                call_end = epoch + call_epochs if call_epochs and not done else None
                span = Span(epoch + done / self.size.rows, rows / self.size.rows, call_end=call_end)
                loss, is_whole = self.latest.run(epoch, key_from_row(state.key, done), deadline, report_share, span)
                total_loss += loss * rows
                done += rows
                if not is_whole or not math.isfinite(loss):
                    return total_loss / done, False
        return total_loss / done, True

    def _problems(self, order: Any) -> Iterator[Problem]:
        for index in order:
            yield replace(self.read(int(index)).problem, mean_weight=self.size.mean / self.gain)


class MixedFiles:
    """Temporary files, each with an even sample of the rows of every partition. They last as long as this object."""

    def __init__(self, count: int, dtype: np.dtype[Any]) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="fusedmlp-"))
        weakref.finalize(self, shutil.rmtree, self._folder, ignore_errors=True)
        self._dtype = dtype
        self.rows = [0] * count  # in each file

    def add(self, index: int, partition: Shard) -> None:
        """Deal a partition's rows out to the files."""
        for hand in range(len(self.rows)):
            piece = dealt(self._dtype, len(self.rows), hand, index, partition)
            self.rows[hand] += piece.problem.rows
            with (self._folder / str(hand)).open("ab") as file:
                # The loss stays in memory, since a user's function may not pickle.
                pickle.dump((piece.problem.inputs, piece.problem.targets, piece.problem.sample_weight), file)
        self._form = replace(partition.problem, inputs=np.empty(0), targets=np.empty(0), sample_weight=None)

    def read(self, index: int) -> Shard:
        """Return the rows of one file."""
        pieces = []
        with (self._folder / str(index)).open("rb") as file:
            while file.peek(1):
                inputs, targets, weights = pickle.load(file)
                pieces.append(Shard(replace(self._form, inputs=inputs, targets=targets, sample_weight=weights)))
        return join(self._dtype, pieces)

"""Epochs over a data set that is read a chunk at a time."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fusedmlp import _devices
from fusedmlp._backend.problem import Problem
from fusedmlp._errors import ArgumentError, UnusableResultError
from fusedmlp._training.epochs import Epochs, Report, Span, key_from_row
from fusedmlp._training.reader import END, Reader, Source
from fusedmlp._training.state import TrainingState
from fusedmlp._utils import arrays, checks
from fusedmlp._utils.arrays import Csr

_AFRESH = "Pass a function that starts reading afresh at each call, such as the generator function itself."


def check_source(source: Source, n_rows: int | None, epochs: int, rate_changes: bool) -> None:
    """Refuse a source of chunks that could not serve this call."""
    if isinstance(source, str | bytes) or not (isinstance(source, Iterable) or callable(source)):
        checks.refuse("Without y, X", source, "an iterable of (X, y) chunks, or a function that returns one")
    if isinstance(source, Iterator) and epochs > 1:
        raise ArgumentError(f"The chunks come from an iterator, which would be empty in epoch 2. {_AFRESH}")
    if isinstance(source, Iterator) and n_rows is None and rate_changes:
        raise ArgumentError(
            "A learning rate that changes needs the length of an epoch, and counting an iterator's rows would "
            "use it up. Pass n_rows."
        )


class Chunks:
    """The loop's `TrainingData` for a source of chunks. It trains on a copy of one while the source reads the next.

    `to_problem` checks a chunk's X, y and sample weights.
    """

    def __init__(
        self, source: Source, n_rows: int | None, to_problem: Callable[..., Problem], dtype: np.dtype[Any], device: str
    ) -> None:
        self.latest: Epochs | None = None  # It holds our copy of a chunk.
        self.before_chunk: Callable[[Problem], None] | None = None
        self._source = source
        self._expected_rows = None if n_rows is None else checks.integer("n_rows", n_rows)
        self._to_problem = to_problem
        self._dtype = dtype
        self._device = device

    def run_epoch(self, state: TrainingState, deadline: float, report: Report, call_epochs: int) -> tuple[float, bool]:
        epoch = state.epochs
        settings = state.settings
        if self._expected_rows is None and callable(settings.optimizer.learning_rate):
            self._expected_rows = self._count_rows(deadline)
        epoch_rows = self._expected_rows or math.inf
        rows = 0
        total_loss = total_weight = 0.0

        def report_share(of_chunk: float) -> None:
            report(min((rows + of_chunk * size) / epoch_rows, 1))

        with Reader(self._source) as reader:
            for chunk in self._problems(reader):
                if rows and time.perf_counter() >= deadline:
                    return total_loss / (total_weight or 1), False
                if self.before_chunk:
                    self.before_chunk(chunk)
                size = chunk.rows
                weight = size * chunk.mean_weight
                state.advance_to(epoch + 1)  # Only now, so that a missing file does not use up an epoch.
                state.weight_seen = state.weight_seen.including(size, chunk.mean_weight)
                chunk.mean_weight = state.weight_seen.mean or 1.0
                self.latest = Epochs(state.learner, chunk, settings)
                del chunk  # before the next copy is made
                report_share(0.0)
                call_end = epoch + call_epochs if call_epochs and not rows else None
                span = Span(epoch + rows / epoch_rows, size / epoch_rows, epoch + 1, call_end)
                loss, is_whole = self.latest.run(epoch, key_from_row(state.key, rows), deadline, report_share, span)
                if not math.isfinite(loss):
                    return loss, False
                if is_whole or not rows:  # A chunk that is cut short does not say how many rows it reached.
                    # The running mean is multiplied out again, or its drift would look like progress.
                    total_loss += loss * size * state.weight_seen.mean
                    total_weight += weight
                    rows += size
                if not is_whole:
                    return total_loss / (total_weight or 1), False
        if total_weight == 0:
            raise UnusableResultError("The sample_weight of every chunk is 0. Give some row a weight.")
        self._expected_rows = rows
        return total_loss / total_weight, True

    def _count_rows(self, deadline: float) -> int:
        rows = 0
        halfway = (time.perf_counter() + deadline) / 2  # After that, the time left could not even read them again.
        with Reader(self._source) as reader:
            for chunk in self._problems(reader):
                rows += chunk.rows
                del chunk
                if time.perf_counter() >= halfway:
                    raise UnusableResultError(
                        "A learning rate that changes needs the length of an epoch, and counting the source's rows "
                        "has taken half of time_limit. Pass n_rows, or allow more time."
                    )
        return rows

    def _problems(self, reader: Reader) -> Iterator[Problem]:
        """Yield a checked copy of each chunk that has rows, once the reader has started on the next."""
        found_rows = False
        for index in itertools.count():
            if (chunk := reader.take()) is END:
                break
            if _is_empty(chunk):  # as a filter may leave it
                reader.advance()
                continue
            found_rows = True
            self.latest = None
            chunk = _copied(self._checked(chunk, index), self._dtype, self._device)
            reader.advance()
            yield chunk
        if not found_rows:
            raise UnusableResultError(
                f"The source of chunks gave no rows. Was it used up by an earlier pass? {_AFRESH}"
            )

    def _checked(self, chunk: Any, index: int) -> Problem:
        try:
            if not isinstance(chunk, tuple | list) or len(chunk) not in (2, 3):
                checks.refuse("A chunk", chunk, "a tuple: (X, y) or (X, y, sample_weight)")
            X, y, weights = (*chunk, None)[:3]
            return self._to_problem(X, y, weights)
        except ArgumentError as error:
            raise UnusableResultError(f"In chunk {index} of the source, counting from 0: {error}") from None


def _is_empty(chunk: Any) -> bool:
    if not isinstance(chunk, tuple | list) or len(chunk) not in (2, 3):
        return False
    shapes = (
        (len(part),) if isinstance(part, list) else getattr(part, "shape", ()) for part in chunk if part is not None
    )
    return {tuple(shape[:1]) for shape in shapes} == {(0,)}


def _copied(chunk: Problem, dtype: np.dtype[Any], device: str) -> Problem:
    """Return a chunk that shares no memory with the source, which may fill one buffer again and again."""
    inputs: Any = chunk.inputs
    if isinstance(inputs, Csr):
        inputs = Csr(inputs.values.copy(), inputs.indices.copy(), inputs.starts.copy(), inputs.shape)
    elif isinstance(inputs, np.ndarray):
        inputs = arrays.compact_copy(inputs, dtype)
    else:
        gpu = _devices.find_gpu(device)
        assert gpu is not None
        with gpu.active():
            inputs = inputs.astype(dtype, order="C")
            gpu.wait()  # The source may write on another stream.
    weights = None if chunk.sample_weight is None else chunk.sample_weight.copy()
    return replace(chunk, inputs=inputs, targets=chunk.targets.copy(), sample_weight=weights)

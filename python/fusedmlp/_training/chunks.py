"""Epochs over a data set that is read a chunk at a time."""

from __future__ import annotations

import itertools
import math
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from fusedmlp import _devices
from fusedmlp._backend.problem import Problem
from fusedmlp._backend.settings import Settings
from fusedmlp._errors import ArgumentError, UnusableResultError
from fusedmlp._training.epochs import Epochs, Span, piece_key
from fusedmlp._training.reader import END, Reader, Source
from fusedmlp._utils import arrays, checks
from fusedmlp._utils.arrays import Csr

if TYPE_CHECKING:
    from fusedmlp._training.trainer import Trainer

_AFRESH = "Pass a function that starts reading afresh at each call, such as the generator function itself."


class Chunks:
    """Runs epochs as `Epochs` does, training on a copy of one chunk while the source reads the next."""

    is_one_step = False  # There is no telling before the epoch has run.

    def __init__(self, trainer: Trainer, source: Source, n_rows: int | None, epochs: int) -> None:
        if isinstance(source, str | bytes) or not (isinstance(source, Iterable) or callable(source)):
            checks.refuse("Without y, X", source, "an iterable of (X, y) chunks, or a function that returns one")
        if isinstance(source, Iterator) and epochs > 1:
            raise ArgumentError(f"The chunks come from an iterator, which would be empty in epoch 2. {_AFRESH}")
        if isinstance(source, Iterator) and n_rows is None and callable(trainer.optimizer.learning_rate):
            raise ArgumentError(
                "A learning rate that changes needs the length of an epoch, and counting an iterator's rows would "
                "use it up. Pass n_rows."
            )
        self._trainer, self._source = trainer, source
        self._expected_rows = None if n_rows is None else checks.integer("n_rows", n_rows)
        self._latest: Epochs | None = None  # which holds our copy of a chunk

    @property
    def settings(self) -> Settings:
        """The trainer's own, which each epoch takes up afresh."""
        return self._trainer._settings

    def overflows(self) -> bool:
        """Tell whether the current weights give the last chunk's first rows no finite loss."""
        return self._latest is not None and self._latest.overflows()

    def run(
        self, epoch: int, key: int, deadline: float, report: Callable[[float], None], span: Span
    ) -> tuple[float, bool]:
        """Make one pass. Return the mean loss of the rows met, and whether those were all."""
        trainer, settings = self._trainer, self.settings
        trainer._epochs = epoch  # An epoch counts only once a chunk has been read, so a missing file costs none.
        if self._expected_rows is None and callable(settings.optimizer.learning_rate):
            self._expected_rows = self._count_rows(deadline)
        epoch_rows = self._expected_rows or math.inf
        rows, total_loss, total_weight = 0, 0.0, 0.0

        def report_share(of_chunk: float) -> None:
            report(min((rows + of_chunk * size) / epoch_rows, 1))

        with Reader(self._source) as reader:
            for chunk in self._problems(reader):
                if rows and time.monotonic() >= deadline:
                    return total_loss / (total_weight or 1), False
                size, weight = chunk.rows, chunk.rows * chunk.mean_weight
                trainer._epochs = epoch + 1
                trainer._weight_seen = trainer._weight_seen_with(size, chunk.mean_weight)
                chunk.mean_weight = trainer._weight_seen[1] or 1.0
                self._latest = Epochs(trainer._learner, chunk, settings)
                del chunk  # before the next copy is made
                report_share(0.0)
                part = Span(epoch + rows / epoch_rows, size / epoch_rows, epoch + 1, None if rows else span.call_end)
                loss, whole = self._latest.run(epoch, piece_key(key, rows), deadline, report_share, part)
                if not math.isfinite(loss):
                    return loss, False
                if whole or not rows:  # A chunk that is cut short does not say how many rows it met.
                    # The running mean is multiplied out again, or its drift would pass for progress.
                    total_loss += loss * size * trainer._weight_seen[1]
                    rows, total_weight = rows + size, total_weight + weight
                if not whole:
                    return total_loss / (total_weight or 1), False
        if total_weight == 0:
            raise UnusableResultError("The sample_weight of every chunk is 0. Give some row a weight.")
        self._expected_rows = rows
        return total_loss / total_weight, True

    def _count_rows(self, deadline: float) -> int:
        rows = 0
        halfway = (time.monotonic() + deadline) / 2  # After that, the time left could not even read them again.
        with Reader(self._source) as reader:
            for chunk in self._problems(reader):
                rows += chunk.rows
                del chunk
                if time.monotonic() >= halfway:
                    raise UnusableResultError(
                        "A learning rate that changes needs the length of an epoch, and counting the source's rows "
                        "has taken half of time_limit. Pass n_rows, or allow more time."
                    )
        return rows

    def _problems(self, reader: Reader) -> Iterator[Problem]:
        """Yield a checked copy of each chunk that has rows, once the reader has been sent for the next."""
        found_rows = False
        for index in itertools.count():
            if (chunk := reader.take()) is END:
                break
            if _is_empty(chunk):  # as a filter may leave it
                reader.advance()
                continue
            found_rows, self._latest = True, None
            chunk = _copied(self._checked(chunk, index), self._trainer)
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
            return self._trainer._problem(X, y, weights, weightless_allowed=True)
        except ArgumentError as error:
            raise UnusableResultError(f"In chunk {index} of the source, counting from 0: {error}") from None


def _is_empty(chunk: Any) -> bool:
    if not isinstance(chunk, tuple | list) or len(chunk) not in (2, 3):
        return False
    shapes = (
        (len(part),) if isinstance(part, list) else getattr(part, "shape", ()) for part in chunk if part is not None
    )
    return {tuple(shape[:1]) for shape in shapes} == {(0,)}


def _copied(chunk: Problem, trainer: Trainer) -> Problem:
    """Return a chunk that shares no memory with the source, which may fill one buffer again and again."""
    inputs: Any = chunk.inputs
    dtype = trainer.net.dtype
    if isinstance(inputs, Csr):
        inputs = Csr(inputs.values.copy(), inputs.indices.copy(), inputs.starts.copy(), inputs.shape)
    elif isinstance(inputs, np.ndarray):
        compact = arrays.cast(inputs, inputs.dtype if inputs.itemsize < dtype.itemsize else dtype)
        inputs = compact.copy() if compact is inputs else compact
    else:
        gpu = _devices.find_gpu(trainer.device)
        assert gpu is not None
        with gpu.active():
            inputs = inputs.astype(dtype, order="C")
            gpu.wait()  # The source may write on another stream.
    weights = None if chunk.sample_weight is None else chunk.sample_weight.copy()
    return replace(chunk, inputs=inputs, targets=chunk.targets.copy(), sample_weight=weights)

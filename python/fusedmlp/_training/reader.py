"""One pass over a user's source of chunks, on a thread of its own."""

import contextvars
import threading
from collections.abc import Callable, Iterable
from queue import Empty, SimpleQueue
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np

from fusedmlp._errors import checking_a_result
from fusedmlp._utils import checks

Source = Iterable[Any] | Callable[[], Iterable[Any]]

END = object()
_SIGNAL_SECONDS = 0.1  # between checks for Ctrl-C, which cannot wake a wait that began just after it
# Each source's last reader, by the source's id. Ctrl-C may have left it in the middle of a read.
_last_readers: WeakValueDictionary[int, threading.Thread] = WeakValueDictionary()


class Reader(threading.Thread):
    """A context that starts on the first chunk at once, and on each other when told to `advance`.

    Between `take` and `advance` the source stands still, so a chunk can be copied before its memory is reused.
    """

    def __init__(self, source: Source) -> None:
        super().__init__(name="fusedmlp reader", daemon=True)  # A stuck read must not keep the process alive.
        self._source = source
        self._source_id = id(getattr(source, "__self__", source))  # A bound method is a new object at each access.
        self._callers_context = contextvars.copy_context()
        self._requests: SimpleQueue[bool] = SimpleQueue()
        self._results: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def __enter__(self) -> Self:
        if (earlier := _last_readers.get(self._source_id)) and earlier.is_alive():
            earlier.join()  # Otherwise its last read could overwrite the buffer of our first.
        try:
            self.start()
        except BaseException:  # Ctrl-C, after which the thread may be running
            self._stop_reading()
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        """Let the read in progress finish, so that the source is idle afterwards. Only Ctrl-C does not wait for it."""
        self._stop_reading()
        if error is None or isinstance(error, Exception):
            self.join()

    def _stop_reading(self) -> None:
        _last_readers[self._source_id] = self
        self._requests.put(False)

    def take(self) -> Any:
        """Wait for a chunk, or `END`. Raise whatever the source raised."""
        while True:
            try:
                chunk, error = self._results.get(timeout=_SIGNAL_SECONDS)
            except Empty:
                continue
            if error is not None:
                raise error
            return chunk

    def advance(self) -> None:
        """Start reading the next chunk."""
        self._requests.put(True)

    def run(self) -> None:
        try:
            self._callers_context.run(self._read)
        except BaseException as error:
            self._results.put((None, error))

    def _read(self) -> None:
        chunks = self._source if isinstance(self._source, Iterable) else self._source()
        with checking_a_result():
            if not isinstance(chunks, Iterable):
                checks.refuse("What the source returns", chunks, "an iterable of chunks", "Should it yield them?")
        for chunk in chunks:
            self._results.put((_loaded(chunk), None))
            del chunk
            if not self._requests.get():
                return
        self._results.put((END, None))


def _loaded(chunk: Any) -> Any:
    """Read slices of memory-mapped files now. Left alone, they would be read by the thread that trains."""
    if not isinstance(chunk, tuple | list):
        return chunk
    return [np.array(part) if isinstance(part, np.memmap) else part for part in chunk]

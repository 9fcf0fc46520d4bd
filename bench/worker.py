"""A library in a process of its own, so that no two share a thread pool or a floating-point mode.

Run as a script, this is that process: it sets up the calls that it is asked to, and times them itself.
"""

import contextlib
import importlib
import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from typing import Any

import numpy as np
from contenders import SelfTimed

# Whatever would hold a peer back, or hand it all of a GPU's memory.
_UNSET = ("OPENBLAS_CORETYPE", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_SET = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_KEPT_VALUES = 64  # of a result, for comparing libraries
_WARM_UP_CALLS = 3


class Worker:
    """The process is stopped while it has no request, so that its spinning threads slow nobody else."""

    def __init__(self, python: str = sys.executable, one_core: bool = False) -> None:
        environment = {name: value for name, value in os.environ.items() if name not in _UNSET} | _SET
        command = [python, __file__, *["one core"] * one_core]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment)

    def send(self, request: str, *arguments: object) -> None:
        """Start one of `Server`'s methods."""
        self._process.send_signal(signal.SIGCONT)
        with contextlib.suppress(BrokenPipeError):  # `receive` tells of it.
            self._process.stdin.write(pickle.dumps((request, arguments)))
            self._process.stdin.flush()

    def receive(self) -> Any:
        """Wait for the result of what was sent."""
        try:
            succeeded, result = pickle.load(self._process.stdout)
        except EOFError:
            raise RuntimeError(f"the process ended with status {self._process.wait()}") from None
        self._process.send_signal(signal.SIGSTOP)
        if not succeeded:
            raise RuntimeError(result)
        return result

    def ask(self, request: str, *arguments: object) -> Any:
        """Send and receive."""
        self.send(request, *arguments)
        return self.receive()

    def close(self) -> None:
        """End the process."""
        self._process.send_signal(signal.SIGCONT)
        try:
            self._process.communicate(timeout=2)
        except subprocess.TimeoutExpired:  # It is in the middle of a request.
            self._process.kill()
            self._process.communicate()


class Server:
    """Holds the calls that are being timed."""

    def __init__(self) -> None:
        self._calls: dict[str, tuple[Callable[[], Any], int]] = {}

    def call(self, path: str, keywords: dict[str, Any]) -> Any:
        """Call a function in `contenders`, such as "ours.train"."""
        module, name = path.split(".")
        return getattr(importlib.import_module(f"contenders.{module}"), name)(**keywords)

    def set_up(self, entries: dict[str, tuple[str, dict[str, Any]]]) -> dict[str, Any]:
        """Replace the calls with what these functions return. Run each, so that it compiles, and give its result."""
        self._calls.clear()
        for label, entry in entries.items():
            self._calls[label] = self.call(*entry), 1
        return {label: _summary(function()) for label, (function, _) in self._calls.items()}

    def calibrate(self, label: str, seconds: float) -> None:
        """Finish warming a call up, and choose how often to repeat it, so that a round takes at least this long."""
        function = self._calls[label][0]
        for _ in range(_WARM_UP_CALLS - 2):  # The first was in `set_up`, and the last is below.
            function()
        repeats, start = 0, time.perf_counter()
        while time.perf_counter() < start + seconds:
            function()
            repeats += 1
        self._calls[label] = function, repeats

    def time(self, label: str) -> tuple[float, Any]:
        """Run a round. Return the seconds of one call, and the last one's result."""
        function, repeats = self._calls[label]
        for _ in range(repeats // 4):  # A short call would mostly measure caches that the last library emptied.
            function()
        start = time.perf_counter()
        for _ in range(repeats):
            result = function()
        seconds = (time.perf_counter() - start) / repeats
        return result.seconds if isinstance(result, SelfTimed) else seconds, _summary(result)

    def inspect(self, label: str) -> Any:
        """Return what a call's attribute `inspect` says of the state that the rounds have left."""
        return self._calls[label][0].inspect()


def _summary(result: Any) -> Any:
    if isinstance(result, SelfTimed):
        return result.result
    if result is None:
        return None
    if not np.ndim(result):
        return float(result)
    return result.reshape(-1)[:_KEPT_VALUES].tolist()


def _serve() -> None:
    if sys.argv[1:] == ["one core"]:
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    replies, server = os.fdopen(os.dup(1), "wb"), Server()
    os.dup2(2, 1)  # Libraries may print.
    while sys.stdin.buffer.peek(1):
        request, arguments = pickle.load(sys.stdin.buffer)
        try:
            reply = True, getattr(server, request)(*arguments)
        except Exception:
            reply = False, traceback.format_exc()
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()

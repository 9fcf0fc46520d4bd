"""fusedmlp, through its public interface and with its defaults."""

import time
from collections.abc import Callable
from itertools import cycle
from typing import Any

import fusedmlp as fm
import numpy as np
from cases import RATE, Case, Layers

from contenders import SelfTimed

_WARM_EPOCHS = 3
_UNSETTLED_EPOCHS = 2  # On a GPU, a fit's first epoch is plain launches, and its second captures the graphs.


def network(case: Case, **options: Any) -> fm.Network:
    """Return the network with its starting weights."""
    return fm.Network.from_weights(*zip(*case.layers(), strict=True), activation=case.activation, **options)


def _trainer(case: Case, dtype: str = "float32", **options: Any) -> fm.Trainer:
    return fm.Trainer(network(case, dtype=dtype), optimizer=fm.Adam(RATE), batch_size=case.batch, seed=0, **options)


def train(case: Case, n_threads: int | None = None, dtype: str = "float32") -> Callable[[], float]:
    """Make a whole call to `Trainer.fit`, with its checks of the input and of the result.

    Our speed depends on how many values are zero, so the warm-up is three passes over every part of the data.
    """
    trainer = _trainer(case, dtype, n_threads=n_threads)
    data = [(X.astype(dtype, copy=False), y) for X, y in case.data()]
    parts = cycle(data)

    def epoch() -> float:
        return trainer.fit(*next(parts), epochs=1, progress=False).loss[0]

    def nonzero_shares() -> list[float]:
        X = data[0][0][:2000]
        return [np.count_nonzero(values) / values.size for values in (X, *trainer.net.activations(X)[:-1])]

    for _ in range(_WARM_EPOCHS * (case.parts - 1)):  # The worker makes the last three calls, as for every library.
        epoch()
    epoch.inspect = nonzero_shares
    return epoch


def settled_epoch(case: Case, device: str = "cpu", tf32: bool = False) -> Callable[[], SelfTimed]:
    """Time the third epoch of one call to `Trainer.fit`, as the peers are timed after they have compiled."""
    trainer, [(X, y)] = _trainer(case, device=device), case.data()
    X = _on(device, X)

    def fit() -> SelfTimed:
        history = trainer.fit(X, y, epochs=_UNSETTLED_EPOCHS + 1, progress=False)
        return SelfTimed(history.seconds[-1] - history.seconds[-2], history.loss[-1])

    return _at_precision(tf32, fit)


def step(case: Case, device: str = "cpu", tf32: bool = False) -> Callable[[], float]:
    """Make a whole call to `Trainer.partial_fit` on one batch."""
    trainer, [(X, y)] = _trainer(case, device=device), case.data()
    X = _on(device, X)
    return _at_precision(tf32, lambda: trainer.partial_fit(X, y))


def fit(case: Case, epochs: int, test: Case) -> tuple[float, float]:
    """Make one call to `Trainer.fit`."""
    [(X, y)], [(X_test, y_test)] = case.data(), test.data()
    start = time.perf_counter()
    trainer = _trainer(case)
    trainer.fit(X, y, epochs=epochs, progress=False)
    return time.perf_counter() - start, float(np.mean(trainer.net.predict(X_test).argmax(axis=1) == y_test))


def trained_layers(case: Case, epochs: int) -> Layers:
    """Return weights for every library to predict with."""
    trainer, [(X, y)] = _trainer(case), case.data()
    trainer.fit(X, y, epochs=epochs, progress=False)
    return list(zip(trainer.net.weights, trainer.net.biases, strict=True))


def predict(case: Case, device: str = "cpu", tf32: bool = False) -> Callable[[], Any]:
    """Call `Network.predict`, which checks that its input and output are finite, and so waits for the device."""
    net, batches = network(case), cycle([_on(device, X) for X, _ in case.data()])
    return _at_precision(tf32, lambda: net.predict(next(batches), device=device))


def has_gpu() -> bool:
    """Tell whether CuPy finds a device."""
    import cupy

    return cupy.cuda.runtime.getDeviceCount() > 0


def _at_precision(tf32: bool, call: Callable[[], Any]) -> Callable[[], Any]:
    return fm.allow_tf32()(call) if tf32 else call


def _on(device: str, array: Any) -> Any:
    if device == "cpu":
        return array
    import cupy

    return cupy.asarray(array)

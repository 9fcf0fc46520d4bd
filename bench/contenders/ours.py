"""fusedmlp, through its public interface and with its defaults."""

from collections.abc import Callable
from typing import Any

import fusedmlp as fm
from cases import RATE, Case


def _network(case: Case, **options: Any) -> fm.Network:
    return fm.Network.from_weights(*zip(*case.layers(), strict=True), **options)


def train(
    case: Case, device: str = "cpu", n_threads: int | None = None, activation: str = "relu", dtype: str = "float32"
) -> Callable[[], float]:
    """Make a whole call to `Trainer.fit`, with its checks of the input and of the result."""
    X, y = case.data()
    X = _on(device, X.astype(dtype, copy=False))
    net = _network(case, activation=activation, dtype=dtype)
    trainer = fm.Trainer(
        net, optimizer=fm.Adam(RATE), batch_size=case.batch, seed=0, n_threads=n_threads, device=device
    )
    return lambda: trainer.fit(X, y, epochs=1, progress=False).loss[0]


def predict(case: Case, device: str = "cpu") -> Callable[[], Any]:
    """Call `Network.predict`, which checks that its input and output are finite, and so waits for the device."""
    net, X = _network(case), _on(device, case.data()[0])
    return (lambda: net.predict(X)) if device == "cpu" else lambda: net.predict(X, device=device)


def has_gpu() -> bool:
    """Tell whether CuPy finds a device."""
    import cupy

    return bool(cupy.cuda.is_available())


def _on(device: str, array: Any) -> Any:
    if device == "cpu":
        return array
    import cupy

    return cupy.asarray(array)

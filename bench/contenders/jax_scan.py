"""JAX, jitted, with full float32 products unless TF32 is asked for."""

import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from typing import Any

import jax
import numpy as np
import optax
from cases import RATE, Case
from training_data import Data


def set_precision(tf32: bool) -> None:
    """Choose the precision of every product."""
    jax.config.update("jax_default_matmul_precision", "tensorfloat32" if tf32 else "highest")


def _logits(case: Case, parameters: Any, values: Any) -> Any:
    for weights, biases in parameters[:-1]:
        values = getattr(jax.nn, case.activation)(values @ weights + biases)
    return values @ parameters[-1][0] + parameters[-1][1]


class Training:
    """One `lax.scan` over the epoch, with Optax's Adam, donated state, and the shuffle drawn by NumPy."""

    def __init__(self, case: Case, data: list[Data], device: str, start: Any = None, logits: Any = None) -> None:
        self._case, start = case, start or case.layers()
        self._logits = logits or partial(_logits, case)
        self._generator = np.random.default_rng(0)
        self._optimizer = optax.adam(RATE)
        target = jax.devices(device)[0]
        self._parts = cycle(jax.device_put(data, target))
        self.state = jax.device_put((start, self._optimizer.init(start)), target)
        self._compiled_scan = jax.jit(self._scan, donate_argnums=0)
        self._compiled_step = jax.jit(self._step, donate_argnums=0)

    def _loss(self, parameters: Any, values: Any, labels: Any) -> Any:
        return optax.softmax_cross_entropy_with_integer_labels(self._logits(parameters, values), labels).mean()

    def _step(self, state: Any, batch: Any) -> Any:
        parameters, moments = state
        loss, gradient = jax.value_and_grad(self._loss)(parameters, *batch)
        updates, moments = self._optimizer.update(gradient, moments)
        return (optax.apply_updates(parameters, updates), moments), loss

    def _scan(self, state: Any, part: Any, batches: Any) -> Any:
        def gather(rows: Any) -> Any:
            return [array.at[rows].get(mode="promise_in_bounds") for array in part]

        if self._case.sizes[0] < 256:  # Measured: gathering first is faster for narrow rows, and slower for wide ones.
            state, losses = jax.lax.scan(self._step, state, gather(batches))
        else:
            state, losses = jax.lax.scan(lambda state, rows: self._step(state, gather(rows)), state, batches)
        return state, losses.mean()

    def __call__(self) -> float:
        """Train for an epoch on the next part, and return the mean loss."""
        case = self._case
        if case.steps == 1:  # One batch needs no shuffle.
            self.state, loss = self._compiled_step(self.state, next(self._parts))
        else:
            batches = self._generator.permutation(case.rows).astype(np.int32).reshape(-1, case.batch)
            self.state, loss = self._compiled_scan(self.state, next(self._parts), batches)
        return float(loss)


def train(case: Case, device: str = "cpu", tf32: bool = False) -> Callable[[], float]:
    """Return the compiled epoch."""
    set_precision(tf32)
    return Training(case, case.data(), device)


def fit(case: Case, epochs: int, test: Case) -> tuple[float, float]:
    """Compile the epoch and run it."""
    set_precision(tf32=False)
    data, [(X_test, y_test)] = case.data(), test.data()
    start = time.perf_counter()
    epoch = Training(case, data, "cpu")
    for _ in range(epochs):
        epoch()
    return time.perf_counter() - start, float(np.mean(_logits(case, epoch.state[0], X_test).argmax(axis=1) == y_test))


def predict(case: Case, device: str = "cpu", tf32: bool = False) -> Callable[[], Any]:
    """Call one jitted function."""
    set_precision(tf32)
    [(X, _)], target = case.data(), jax.devices(device)[0]
    parameters = jax.device_put(case.layers(), target)
    compiled = jax.jit(lambda parameters, values: jax.nn.softmax(_logits(case, parameters, values)))
    if device == "cpu":
        return lambda: np.asarray(compiled(parameters, X))
    values = jax.device_put(X, target)
    return lambda: compiled(parameters, values).block_until_ready()


def has_gpu() -> bool:
    """Tell whether a plugin finds a device."""
    return jax.default_backend() == "gpu"
